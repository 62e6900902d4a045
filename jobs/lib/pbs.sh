#!/bin/bash
# How the scripts of jobs/pbs launch and resubmit, under PBS Pro and Torque alike.
# shellcheck source=jobs/lib/job.sh
source "$(dirname "${BASH_SOURCE[0]}")/job.sh"

# A resubmitted job has a new id and is no part of an array, so it is told what it continues.
array_task=${LOCKSTEP_TASK:-${PBS_ARRAY_INDEX:-$PBS_ARRAYID}}
first=${LOCKSTEP_FIRST_JOB:-${PBS_JOBID%%[!0-9]*}}
job=$first${array_task:+_$array_task}
# PBS itself would deliver one log a job, and only at the job's end.
exec >>"lockstep-$job.log" 2>&1
say "job $PBS_JOBID on $(sort -u "$PBS_NODEFILE" | xargs)"

# PBS sends SIGTERM to every process of the job, and a launcher that gets it kills the ranks before
# they have saved. One that starts with it blocked still takes SIGKILL, and stays the job's own.
if env --block-signal=TERM true 2>/dev/null; then
    shield=(env --block-signal=TERM)
elif command -v perl >/dev/null; then
    # shellcheck disable=SC2016 # Perl expands it
    shield=(perl -MPOSIX -e 'sigprocmask(SIG_BLOCK, POSIX::SigSet->new(SIGTERM)); exec {$ARGV[0]} @ARGV or die "$ARGV[0]: $!\n"' --)
else
    say "warning: without coreutils 8.31 or perl, qdel goes back to the last checkpoint; touch OUT/STOP first"
fi

# PBS Pro lists a node once a rank, and sets the threads. Torque lists it once a core.
mapfile -t nodes < <(awk 'NF && !seen[$1]++ { print $1 }' "$PBS_NODEFILE")
all_ranks=$(grep -c . "$PBS_NODEFILE")
# The options that name the hosts: as PBS lists them, and for so many ranks on each.
listed=(--hostfile "$PBS_NODEFILE")
distinct=("${listed[@]}")
if [[ $mpi == mpich ]]; then
    listed=(-machinefile "$PBS_NODEFILE")
    distinct=(-hosts "$(IFS=, && echo "${nodes[*]}")")
    export I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=0 # or Intel's ignores -ppn
fi
per_node 1
each_node=("${mpirun[@]}" "${unbound[@]}" "${distinct[@]}" "${placed[@]}" -n "${#nodes[@]}")
on_nodes=("${mpirun[@]}" "${unbound[@]}" "${listed[@]}")
if [[ ${ranks_per_node:-} ]]; then
    all_ranks=$((${#nodes[@]} * ranks_per_node))
    per_node "$ranks_per_node"
    on_nodes=("${mpirun[@]}" "${unbound[@]}" "${distinct[@]}" "${placed[@]}")
    cores=$(grep -cxF "${nodes[0]}" "$PBS_NODEFILE")
    export OMP_NUM_THREADS=$((cores > ranks_per_node ? cores / ranks_per_node : 1))
fi

launch_on() { launch=("${on_nodes[@]}" -n "$1"); }
launch_on "$all_ranks"

walltime=$PBS_WALLTIME
pattern='Resource_List.walltime = ([0-9]+):([0-9]+):([0-9]+)'
if [[ -z $walltime && $(qstat -f "$PBS_JOBID") =~ $pattern ]]; then
    walltime=$((10#${BASH_REMATCH[1]} * 3600 + 10#${BASH_REMATCH[2]} * 60 + 10#${BASH_REMATCH[3]}))
fi

# PBS gives no warning, so the run is to have saved a tenth of the time before the limit, or two
# minutes if that is less.
set_budget() {
    if [[ -z $walltime ]]; then
        say "warning: PBS does not tell the walltime; pass stop.after_minutes to stop in time"
        return
    fi
    local left=$((walltime - SECONDS - (walltime < 1200 ? walltime / 10 : 120)))
    local hundredths=$((left > 0 ? left * 100 / 60 : 1))
    defaults+=("$(printf stop.after_minutes=%d.%02d $((hundredths / 100)) $((hundredths % 100)))")
}

# Before the limit, SIGTERM is qdel or preemption. After preemption, the server reruns the job.
continue_later() {
    local next
    if [[ $1 == SIGTERM ]] || had TERM && ((!walltime || SECONDS < walltime)); then
        say "PBS is ending the job, so it is not resubmitted"
    elif next=$(sed '/^#PBS -[Jt] /d' "$0" |
        qsub -v "LOCKSTEP_FIRST_JOB=$first${array_task:+,LOCKSTEP_TASK=$array_task}"); then
        say "resubmitted as $next"
    else
        say "qsub failed on $HOSTNAME; submit the job again to continue"
    fi
}
