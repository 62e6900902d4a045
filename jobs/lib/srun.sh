#!/bin/bash
# Sets `srun` to the command that starts a job's ranks.

# The library needs a PMI of its kind, which is often installed and not the site's default. Cray's
# is the default.
# shellcheck disable=SC2154 # mpi.sh and job.sh set these
if [[ -z ${SLURM_MPI_TYPE:-} && ${mpi:=open} != cray ]]; then
    pmi=pmi2
    [[ $mpi != open && $(ldd "$build/lockstep")${I_MPI_PMI_LIBRARY:-} != *libpmix* ]] || pmi=pmix
    [[ $(srun --mpi=list 2>&1) != *$pmi* ]] || export SLURM_MPI_TYPE=$pmi
fi
# In Slurm 22.05 and 23.02, srun does not inherit the count of cores.
# shellcheck disable=SC2034 # for the script that sources this one
srun=(srun --kill-on-bad-exit "--cpus-per-task=${SLURM_CPUS_PER_TASK:-1}")
