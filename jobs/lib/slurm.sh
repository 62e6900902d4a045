#!/bin/bash
# How the scripts of jobs/slurm launch and requeue.
# shellcheck source=jobs/lib/job.sh
source "$(dirname "${BASH_SOURCE[0]}")/job.sh"

[[ $SLURM_JOB_ID ]] || refuse "this is a batch script: submit it with sbatch"
job=$SLURM_JOB_ID
# shellcheck source=jobs/lib/srun.sh
source "$(dirname "${BASH_SOURCE[0]}")/srun.sh"
launch=("${srun[@]}") passes_signals=yes
each_node=(srun --kill-on-bad-exit --mpi=none "--ntasks=$SLURM_JOB_NUM_NODES" --ntasks-per-node=1)
say "job $job on $SLURM_JOB_NODELIST, launch $((${SLURM_RESTART_COUNT:-0} + 1))"

# field NAME: from `record`, which has them as NAME=VALUE, as the job's command has its overrides
field() { [[ ${record%%Command=*} =~ [[:space:]]$1=([^[:space:]]*) ]] && echo "${BASH_REMATCH[1]}"; }

# A job that ends before its grace time is over has been cancelled meanwhile.
is_preempted() {
    local since grace
    since=$(field PreemptTime)
    [[ $since == [0-9]* ]] || return
    grace=$(record=$(scontrol show partition "$(field Partition)") field GraceTime)
    [[ $(field JobState) == RUNNING ]] || (($(field EndTime) >= since + grace))
}

# A time limit, preemption and scancel all bring SIGTERM, so only the controller can tell them apart.
continue_later() {
    local record id=$job
    # The last task of an array has the whole array's id.
    [[ -z $SLURM_ARRAY_TASK_ID ]] || id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    if ! record=$(SLURM_TIME_FORMAT=%s scontrol show job "$id"); then
        say "cannot ask Slurm why the job was stopped; submit it again to continue"
    elif (($(field Restarts) > ${SLURM_RESTART_COUNT:-0})); then
        say "Slurm has requeued the job"
    elif [[ $(field Reason) == TimeLimit ]] || is_preempted ||
        { [[ $(field JobState) == RUNNING && $1 != SIGTERM ]] && ! had TERM; }; then
        say "requeueing"
        scontrol requeue "$id" || say "Slurm refused; submit the job again to continue"
    else
        say "the job was cancelled; submit it again to continue the run"
    fi
}
