"""The scripts of jobs/pbs, against the stand-in."""

import contextlib
import signal

import pytest

from cluster.long_run import AWKWARD, LongRun, until, write_photos
from cluster.pbs import Pbs
from cluster.scaling import BATCHES, assert_swept
from integration.tiny import STOPPED
from support import lockstep_data

ONE_NODE = [("select=2", "select=1"), ("nodes=2", "nodes=1")]
BRIEF = [*ONE_NODE, ("04:00:00", "00:00:01")]
torque_only = pytest.mark.parametrize("pbs", ["torque"], indirect=True)


@pytest.fixture(params=["pro", "torque"])
def pbs(request, tmp_path):
    with contextlib.closing(Pbs(request.param, tmp_path)) as pbs:
        yield pbs


def see_through(pbs, run, number):
    """Gives the resubmitted job ten steps to make, and time for them as `qalter` would."""
    assert pbs.count() == number
    run.end_at(run.stopped_at("after_minutes") + 10)
    script = pbs.spool / f"{number}.SC"
    script.write_text(script.read_text().replace("walltime=00:", "walltime=01:"))
    pbs.run(number)
    assert pbs.count() == number


def test_a_job_out_of_time_is_resubmitted_and_ends_as_an_unbroken_run(pbs, tmp_path):
    run = LongRun(tmp_path, AWKWARD, "model.freeze=[0, 1]")
    pbs.submit("cpu", f"--stage={tmp_path}/disk", *run.words(), edits=BRIEF)
    pbs.run(1, status=STOPPED)
    assert pbs.directives(2) == pbs.directives(1)
    see_through(pbs, run, 2)
    run.assert_unbroken("model.freeze=[0, 1]")
    assert (tmp_path / "lockstep-1.log").read_text().count("sequential on 2 ranks") == 2
    assert not list((tmp_path / "disk").iterdir())


def test_qdel_saves_and_holds(pbs, tmp_path):
    """With the tests' settings, a launcher that got the SIGTERM would kill the ranks at once."""
    run = LongRun(tmp_path)
    pbs.submit("gpu", *run.words("device=cpu"), edits=ONE_NODE)
    job = pbs.start(1)
    run.await_training(pbs.log)
    pbs.qdel(job)
    pbs.finish(job, STOPPED)
    assert run.stopped_at("SIGTERM", "SIGUSR1") and pbs.count() == 1
    assert "on 4 ranks" in pbs.log()


@torque_only
def test_qdel_holds_while_the_run_is_already_stopping(pbs, tmp_path):
    run = LongRun(tmp_path)
    pbs.submit("cpu", *run.words(), edits=ONE_NODE)
    job = pbs.start(1)
    run.await_training(pbs.log)
    run.signal(signal.SIGSTOP)
    run.signal(signal.SIGUSR1)
    pbs.qdel(job)
    until(lambda: "SIGTERM: stopping" in pbs.log(), pbs.log)
    run.signal(signal.SIGCONT)
    pbs.finish(job, STOPPED)
    assert run.stopped_at("SIGUSR1") and pbs.count() == 1


@torque_only
def test_a_job_without_progress_is_the_last(pbs, tmp_path):
    """The first makes a step. The second finds a validation due, and no time for it."""
    run = LongRun(tmp_path, "run", "validate.every_steps=1", "stop.after_minutes=1e-6")
    pbs.submit("cpu", *run.words(), edits=ONE_NODE)
    for number in 1, 2:
        pbs.run(number, status=STOPPED)
        assert run.stopped_at("after_minutes") == 1 and pbs.count() == 2
    assert "no progress" in pbs.log()


@torque_only
def test_neither_stop_nor_a_failure_is_resubmitted(pbs, tmp_path):
    run = LongRun(tmp_path)
    run.out.mkdir()
    (run.out / "STOP").touch()
    pbs.submit("cpu", *run.words(), edits=BRIEF)
    pbs.run(1, status=STOPPED)
    assert run.stopped_at("stop_file") and pbs.count() == 1
    pbs.submit("cpu", *run.words("seed=4"), edits=BRIEF)
    pbs.run(2, status=2)
    assert "seed was 3" in pbs.log() and pbs.count() == 2


def test_a_sweep_resubmits_one_task_as_a_job_of_its_own(pbs, tmp_path):
    rows = "\ufeff# saved on Windows\r\nseed=1\r\n\r\n  seed=2\t'model.freeze=[0, 1]' \r\nseed='3"
    (tmp_path / "table").write_text(rows)
    pbs.submit("sweep", "table", *LongRun(tmp_path, "sweep").words(), edits=BRIEF)
    pbs.run(1, task=2, status=STOPPED)
    run = LongRun(tmp_path, "sweep/task-2")
    see_through(pbs, run, 2)
    run.assert_unbroken("seed=2", "model.freeze=[0, 1]")
    assert [path.name for path in tmp_path.glob("*.log")] == ["lockstep-1_2.log"]
    for task, error in (3, "row 3 has an unmatched quote"), (4, "there is no row 4"):
        pbs.run(1, task=task, status=2)
        assert error in pbs.log()
    (tmp_path / "table").write_text(rows, encoding="utf-16-le")
    pbs.run(1, task=1, status=2)
    assert "save it as UTF-8" in pbs.log()


def test_conversion(pbs, tmp_path):
    pbs.submit("convert", "folder", write_photos(tmp_path), "--out", AWKWARD)
    pbs.run(1)
    lockstep_data("verify", tmp_path / AWKWARD)


def test_a_scaling_sweep_goes_up_to_the_jobs_ranks(pbs, tmp_path):
    one_node = [("select=4", "select=1"), ("nodes=4", "nodes=1")]
    pbs.submit("scaling", *BATCHES, *LongRun(tmp_path).words(), edits=one_node)
    pbs.run(1)
    assert_swept(tmp_path / "scaling-1", [1, 2])
