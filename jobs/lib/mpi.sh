#!/bin/bash
# What differs between MPI libraries. It is sourced by job.sh, and sets:
#   mpi              open, cray, or mpich for that and its like, such as Intel MPI and MVAPICH
#   mpirun           the words that start its launcher
#   passes_signals   whether the launcher hands SIGUSR1 and SIGUSR2 to the ranks
# shellcheck disable=SC2034,SC2154 # job.sh sets and uses these

case $("$build/lockstep" --version 2>/dev/null) in
*CRAY*) mpi=cray ;;
*MPICH* | *Intel* | *MVAPICH*) mpi=mpich ;;
*) mpi=open ;;
esac

# Where set-up brought an MPI, that one's launcher is in the install or in the checkout.
if [[ ${LOCKSTEP_MPIRUN:-} ]]; then
    read -ra mpirun <<<"$LOCKSTEP_MPIRUN"
elif [[ $mpi != open ]]; then
    mpirun=(mpiexec)
elif [[ -x $build/lockstep-mpirun ]]; then
    mpirun=("$build/lockstep-mpirun")
elif [[ -x $home/.deps/native/bin/mpirun ]]; then
    mpirun=("$home/.deps/native/bin/mpirun")
else
    mpirun=(mpirun)
fi
# Spares the log its remarks on a status such as 75. This is -q, which Open MPI 5 would refuse.
[[ ${LOCKSTEP_MPIRUN:-} ]] || export OMPI_MCA_orte_execute_quiet=1

# Unbound ranks share out the cores, where a launcher might give each only one. MPICH's binds none,
# and Intel's shares them out itself.
passes_signals='' unbound=()
case $mpi in
open) passes_signals=yes unbound=(--bind-to none) ;;
cray) unbound=(--cpu-bind none) ;;
esac

# per_node COUNT: sets `placed` to the options that put so many ranks on each node in turn.
per_node() {
    case $mpi in
    open) placed=(--map-by "ppr:$1:node") ;;
    cray) placed=(--ppn "$1") ;;
    mpich) placed=(-ppn "$1") ;;
    esac
}
