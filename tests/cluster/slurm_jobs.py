"""The scripts of jobs/slurm, submitted to a real Slurm."""

import os
import pty
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from cluster.long_run import AWKWARD, JOBS, LongRun, text_of, until, write_photos
from cluster.scaling import BATCHES, assert_swept
from cluster.slurm import NODES, Slurm
from integration.tiny import STOPPED
from support import BUILD, ROOT, lockstep, lockstep_data


@pytest.fixture(scope="module")
def cluster():
    # pytest's own folders have paths too long for a socket.
    with tempfile.TemporaryDirectory() as folder, Slurm(Path(folder)) as slurm:
        slurm.boot()
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.clear()


def training(slurm, run, *options, script="cpu", before=()):
    job = slurm.submit(script, *before, *run.words(), cwd=run.folder, options=options)
    run.await_training(job.explain)
    return job


def see_through(job, run, step, restarts=1):
    run.end_at(step + 10)
    job.release()
    job.settle("COMPLETED", restarts)
    run.assert_unbroken()


def test_a_signalled_job_is_requeued_and_ends_as_an_unbroken_run(slurm, tmp_path):
    run = LongRun(tmp_path, AWKWARD)
    job = training(slurm, run)
    job.warn()
    job.settle("PENDING", restarts=1)
    step = run.stopped_at("SIGUSR1")
    see_through(job, run, step)
    assert job.log().count("sequential on 2 ranks") == 2 and f"from step {step}\n" in job.log()
    assert run.summary["job_id"] == job.number


def test_the_time_limit_requeues_with_or_without_a_warning(slurm, tmp_path):
    """Slurm looks at the clock twice a minute, so both wait at once, and are frozen meanwhile."""
    warned, surprised = LongRun(tmp_path, "warned"), LongRun(tmp_path, "surprised")
    # The script's own warning, due so long before the limit that the limit cannot overtake it.
    warning = re.search(r"--signal=\S+@", (JOBS / "slurm/cpu.sbatch").read_text())[0]
    first = training(slurm, warned, "--nodes=1", f"{warning}3600")
    warned.signal(signal.SIGSTOP)
    second = training(slurm, surprised, "--nodes=1", "--signal=B:CONT@1")
    surprised.signal(signal.SIGSTOP)
    slurm("scontrol", "update", f"JobId={first.number}", "TimeLimit=60")
    slurm("scontrol", "update", f"JobId={second.number}", "EndTime=now+1")
    first.await_warning()
    warned.signal(signal.SIGCONT)
    first.settle("PENDING", restarts=1)
    second.settle("PENDING", restarts=1)
    assert warned.stopped_at("SIGUSR1") and surprised.stopped_at("SIGTERM", "SIGUSR1")
    assert "DUE TO TIME LIMIT" in second.log()


@pytest.mark.parametrize("partition", ["all", "graceful", "requeueing"])
def test_preemption_requeues_once_and_a_later_scancel_holds(slurm, tmp_path, partition):
    run = LongRun(tmp_path)
    # Staged, as cleaning up must not hold up a job that Slurm is ending.
    job = training(slurm, run, f"--partition={partition}", before=[f"--stage={tmp_path}/disk"])
    urgent = slurm.preempt()
    job.settle("PENDING", restarts=1)
    urgent.settle("COMPLETED")
    step = run.stopped_at("SIGTERM", "SIGUSR1")
    job.release()
    run.await_training(job.explain, beyond=step)
    slurm("scancel", job.number)
    job.settle("CANCELLED", restarts=1)
    assert run.stopped_at("SIGTERM", "SIGUSR1") > step
    assert not list((tmp_path / "disk").iterdir())


def test_scancel_holds_even_in_the_grace_time_of_a_preemption(slurm, tmp_path):
    run = LongRun(tmp_path)
    job = training(slurm, run, "--partition=graceful")
    job.freeze_script()
    slurm.preempt()
    until((run.out / "summary.json").exists, job.explain)
    job.await_no_step()
    slurm("scancel", job.number)
    job.settle("CANCELLED")
    assert run.stopped_at("SIGTERM") and "the job was cancelled" in job.log()


def test_scancel_holds_even_after_the_warning(slurm, tmp_path):
    run = LongRun(tmp_path)
    job = training(slurm, run)
    run.signal(signal.SIGSTOP)  # until scancel's SIGCONT
    job.warn()
    slurm("scancel", job.number)
    job.settle("CANCELLED")
    assert run.stopped_at("SIGUSR1", "SIGTERM")


def test_stop_holds_even_with_the_warning(slurm, tmp_path):
    run = LongRun(tmp_path)
    job = training(slurm, run)
    run.signal(signal.SIGSTOP)
    (run.out / "STOP").touch()
    job.warn()
    run.signal(signal.SIGCONT)
    job.settle("FAILED", status=STOPPED)
    assert run.stopped_at("stop_file")


def test_a_failure_is_not_requeued(slurm, tmp_path):
    run = LongRun(tmp_path, "run", "checkpoint.every_steps=5")
    job = training(slurm, run, "--nodes=1")
    run.await_training(job.explain, beyond=10)
    run.signal(signal.SIGSTOP)
    job.warn()
    run.signal(signal.SIGKILL)
    job.settle("FAILED")

    job = slurm.submit("cpu", *run.words("train.epohcs=1"), cwd=tmp_path)
    job.settle("FAILED", status=2)
    assert "did you mean 'epochs'" in job.log()


def test_converted_data_is_staged_to_each_node_and_removed(slurm, tmp_path):
    arguments = "folder", write_photos(tmp_path), "--out", AWKWARD, "--shard-samples=20"
    job = slurm.submit("convert", *arguments, cwd=tmp_path, options=["-N2"])
    job.settle("COMPLETED")
    lockstep_data("verify", tmp_path / AWKWARD)

    split = f"data.train={tmp_path / AWKWARD}/train"
    run = LongRun(tmp_path, "run", split)
    job = training(slurm, run, before=[f"--stage={slurm.disk}"])
    shards = (path.name for path in (tmp_path / AWKWARD).glob("*.h5"))
    wanted = sorted(["val.h5", "train.json", *shards])
    assert len(wanted) > 3 and [slurm.files_on(node) for node in NODES] == [wanted] * 2
    assert (run.out / "recipe.yaml").read_text().count(str(slurm.disk)) == 2
    job.warn()
    job.settle("PENDING", restarts=1)
    run.end_at(run.stopped_at("SIGUSR1") + 10)
    job.release()
    job.settle("COMPLETED", restarts=1)
    run.assert_unbroken(split)
    assert not any(map(slurm.files_on, NODES))
    assert '"samples": 11' in lockstep("eval", run.out).stdout


def test_a_sweep_has_one_out_a_task_and_requeues_a_task_alone(slurm, tmp_path):
    rows = ["seed=1 train.steps=5", "", "# the long ones", "seed=2", "'model.freeze=[0, 1]' seed=3"]
    (tmp_path / "table").write_text("\n".join(rows))
    sweep = LongRun(tmp_path, "sweep")
    array = slurm.submit("sweep", "table", *sweep.words(), cwd=tmp_path, options=["--array=1-3"])
    tasks = {task: array.task(task) for task in (1, 2, 3)}
    runs = {task: LongRun(tmp_path, f"sweep/task-{task}") for task in tasks}
    for task in 2, 3:
        runs[task].await_training(tasks[task].explain)
    runs[2].signal(signal.SIGSTOP)
    tasks[3].warn()
    tasks[3].settle("PENDING", restarts=1)
    tasks[1].settle("COMPLETED")
    assert tasks[2].record()["JobState"] == "RUNNING"
    runs[1].assert_unbroken("seed=1", "train.steps=5")
    runs[3].end_at(runs[3].stopped_at("SIGUSR1") + 10)
    tasks[3].release()
    tasks[3].settle("COMPLETED", restarts=1)
    runs[3].assert_unbroken("model.freeze=[0, 1]", "seed=3")


def test_a_copy_of_the_gpu_script_runs_a_rank_a_gpu(slurm, tmp_path):
    """These nodes' GPUs are only names, so the ranks compute on the CPU."""
    run = LongRun(tmp_path, "run", "train.steps=3")
    copy = Path(shutil.copy(JOBS / "slurm/gpu.sbatch", tmp_path))
    options = {"cwd": tmp_path, "options": ["-N1"], "env": {"LOCKSTEP_HOME": str(ROOT)}}
    job = slurm.submit(copy, *run.words("device=cpu"), **options)
    job.settle("COMPLETED")
    assert "on 4 ranks" in job.log()
    run.assert_unbroken("train.steps=3")


def test_a_scaling_sweep_fills_one_node_and_then_both(slurm, tmp_path):
    """The job has no room for eight ranks, and the points after that one are still measured."""
    arguments = *BATCHES, "--ranks=1,8,2,4", f"--out={AWKWARD}", *LongRun(tmp_path).words()
    options = "--nodes=2", "--ntasks-per-node=2"
    job = slurm.submit(JOBS / "scaling/slurm.sbatch", *arguments, cwd=tmp_path, options=options)
    job.settle("FAILED", status=1)
    assert_swept(tmp_path / AWKWARD, [1, 2, 4], failed=[8])
    for node, steps in ("n1", 6), ("n2", 2):
        launched = rf"task StepId={job.number}\.\d+ request"
        assert len(re.findall(launched, text_of(slurm.folder / f"{node}.log"))) == steps


def test_commands_in_the_shell_of_a_step_get_the_ranks_that_they_ask_for(slurm, tmp_path):
    train = f"{BUILD}/lockstep train {LongRun(tmp_path).recipe} train.steps=1"
    lines = [
        f"{train} out=typed 2>typed.log",
        f"srun --overlap --mpi=pmix -n2 {train} out=joined 2>joined.log </dev/null",
        f"srun --overlap --mpi=none -n2 {train} out=lone 2>lone.log </dev/null",
        f"sbatch --wait --nodes=1 --ntasks=1 --output=batch.log --wrap='{train} out=batch'",
    ]
    (tmp_path / "lines").write_text(
        "\n".join(["((SLURM_PROCID == 0)) || exit 0; set -m; exec >shell.log", *lines, "exit"])
    )
    ours, terminal = pty.openpty()
    shell = "srun", "--mpi=pmix", "-n2", "--pty", "bash", "lines"
    slurm(*shell, stdin=terminal, stdout=terminal, cwd=tmp_path)
    os.close(terminal)
    os.close(ours)
    for name, ranks in ("typed", "1 rank"), ("joined", "2 ranks"), ("batch", "1 rank"):
        assert f"sequential on {ranks}" in text_of(tmp_path / f"{name}.log"), name
    assert text_of(tmp_path / "lone.log").count("srun started 2 ranks") == 1
    assert not (tmp_path / "lone").exists()


def faults(job):
    return [line for line in job.log().splitlines() if line.startswith("FAULT")]


def test_doctor_passes_a_sound_job_and_finds_planted_faults(slurm, tmp_path):
    run = LongRun(tmp_path)
    on_one_node = slurm.disk / "train.h5"
    shutil.copy(tmp_path / "train.h5", slurm.as_seen_by("n1", on_one_node))

    def doctor(*overrides, **options):
        arguments = "--doctor", *run.words(*overrides)
        return slurm.submit("cpu", *arguments, cwd=tmp_path, **options)

    sound = doctor()
    sound.settle("COMPLETED")
    assert not faults(sound) and "n1" in sound.log() and "n2" in sound.log()

    job = doctor(f"data.train={on_one_node}")
    job.settle("FAILED")
    assert any("n2" in fault and str(on_one_node) in fault for fault in faults(job)), job.log()
    slurm.as_seen_by("n1", on_one_node).unlink()

    job = doctor(f"out={slurm.disk}/run")
    job.settle("FAILED")
    assert any("checkpoint" in fault for fault in faults(job)), job.log()

    job = doctor(env={"SLURM_MPI_TYPE": "none"})
    job.settle("FAILED")
    assert "--mpi=pmix" in job.log(), job.log()
