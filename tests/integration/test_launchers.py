"""Ranks that would each run alone are refused, and a process that is meant to be alone is not."""

import os
import pty
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from tiny import Run, the_error

from support import BUILD, lockstep, run

SBATCH = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_NODELIST": "n1"}
SRUN = {**SBATCH, "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
PTY = SRUN | {"SLURM_PTY_PORT": "1"}
HYDRA = {"MPI_LOCALNRANKS": "4", "PMI_SIZE": "4", "PMI_RANK": "0"}
VERSION = shlex.join([str(BUILD / "lockstep"), "--version"])


@pytest.mark.parametrize("command", ["train", "doctor"])
@pytest.mark.parametrize(
    ("env", "words"),
    [
        (SRUN, "srun started 4 ranks.*--mpi=pmix"),
        (PTY, "srun started 4 ranks"),
        (PTY | {"SLURM_TASK_PID": "1"}, "srun started 4 ranks"),
        (HYDRA, "mpiexec started 4 ranks.*build Lockstep again"),
        (SRUN | HYDRA, "mpiexec started 4 ranks"),
        ({"MV2_COMM_WORLD_SIZE": "4", "MV2_COMM_WORLD_RANK": "0"}, "MVAPICH.* 4 ranks"),
        ({"RANK": "0", "WORLD_SIZE": "4"}, "4 ranks .going by RANK"),
        ({"LORA_RANK": "4", "LORA_SIZE": "64"}, "no launcher set LORA_RANK, unset it"),
        (
            SRUN | {"SLURM_STEP_NUM_TASKS": "1", "NEW_RANK": "0", "NEW_SIZE": "3"},
            "3 ranks.*NEW_RANK",
        ),
    ],
)
def test_lone_ranks_are_refused(tmp_path, command, env, words):
    job = Run(tmp_path)
    process = lockstep(command, *job.arguments()[1:], env=env, status=2)
    assert re.search(words, the_error(process))
    assert not job.out.exists()


def test_only_the_first_that_knows_of_the_others_says_so():
    cases = [SRUN | {"SLURM_PROCID": "3"}, {"ALPS_APP_PE": "2"}, {"ALPS_APP_PE": "1"}]
    with ThreadPoolExecutor() as pool:
        errors = list(pool.map(lambda env: lockstep("--version", env=env, status=2).stderr, cases))
    assert errors[:2] == ["", ""]
    assert "aprun started several ranks" in errors[2]


@pytest.mark.parametrize("env", [{}, {"LORA_RANK": "8"}, {"WORLD_SIZE": "4"}])
def test_one_process_in_a_larger_allocation_is_no_mismatch(tmp_path, env):
    assert Run(tmp_path).train(env=SBATCH | env).summary["job_id"] == "7"


def as_task(*command, **options):
    """Runs a command as the first task of 'srun -n 4 --pty'."""
    task = 'SLURM_TASK_PID=$$ exec "$@"'
    return run("bash", "-c", task, "-", *command, env=PTY | {"PMIX_RANK": "0"}, **options)


def test_a_command_typed_into_sruns_shell_is_alone_but_its_task_is_not():
    ours, terminal = pty.openpty()
    as_task("bash", "-c", f"set -m; {VERSION}; exit", stdin=terminal)
    as_task("bash", "-c", f"unset PMIX_RANK; {VERSION}; exit", stdin=terminal, status=2)
    inner = as_task(
        "bash", "-c", f"set -m; RANK=0 WORLD_SIZE=2 {VERSION}; exit", stdin=terminal, status=2
    )
    assert "started 2 ranks" in the_error(inner)
    os.close(terminal)
    os.close(ours)


def test_so_is_one_in_a_batch_script_that_was_submitted_from_there(tmp_path):
    (tmp_path / "slurm_script").write_text(f"{VERSION}; exit")
    as_task("bash", tmp_path / "slurm_script")
