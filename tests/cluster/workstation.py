"""jobs/workstation. A terminal sends its keys' signals to the foreground process group."""

import json
import os
import signal
from pathlib import Path

import pytest
import yaml

from cluster.long_run import AWKWARD, ENVIRONMENT, JOBS, LongRun, is_paused, until
from integration.tiny import STOPPED
from support import finish, start
from support.programs import session_of, signal_session


@pytest.fixture
def launch():
    started = []

    def launch(*arguments, **variables):
        variables = ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": ""} | variables
        started.append(start(JOBS / "workstation", *arguments, env=variables))
        return started[-1]

    yield launch
    for process in started:
        signal_session(process)


def test_ctrl_c_and_a_closed_terminal_save(launch, tmp_path):
    run = LongRun(tmp_path, AWKWARD)
    step = 0
    for ranks, number in (2, signal.SIGINT), (1, signal.SIGINT), (2, signal.SIGHUP):
        process = launch(f"--ranks={ranks}", *run.words())
        run.await_training(beyond=step)
        run.signal(signal.SIGSTOP)  # so that the second press cannot come as the script exits
        for _ in range(2):
            os.killpg(process.pid, number)
        run.signal(signal.SIGCONT)
        assert '"status": "stopped"' in finish(process, status=STOPPED).stdout
        step = run.stopped_at("SIGUSR2")
    run.end_at(step + 10)
    assert "on 3 ranks" in finish(launch(*run.words(), CUDA_VISIBLE_DEVICES="0,2,5")).stderr
    run.assert_unbroken()


def test_ctrl_z_pauses_and_ctrl_backslash_leaves_without_saving(launch, tmp_path):
    run = LongRun(tmp_path)
    process = launch("--ranks=2", *run.words(), TMPDIR=str(tmp_path))
    run.await_training()
    os.killpg(process.pid, signal.SIGTSTP)
    until(lambda: is_paused(process.pid) and is_paused(run.first_rank()))
    os.killpg(process.pid, signal.SIGCONT)
    run.await_training(beyond=run.logged_step())
    os.killpg(process.pid, signal.SIGQUIT)
    assert finish(process, status=None).returncode not in (0, STOPPED)
    until(lambda: not session_of(process))
    assert not list(run.out.glob("checkpoints/*"))


def test_a_stop_file_that_comes_during_the_last_save_is_used_up(tmp_path):
    (tmp_path / "STOP").touch()
    script = 'source "$0"; reason=SIGUSR1; decide "$1" ""'
    process = finish(start("bash", "-c", script, JOBS / "lib/job.sh", tmp_path))
    assert "stopped on request" in process.stderr
    assert not (tmp_path / "STOP").exists()


@pytest.mark.parametrize(
    "before, after, error",
    [
        (["--ranks=0"], [], "--ranks takes"),
        (["--stag"], [], "unknown option --stag"),
        (["--stage=disk"], [], "absolute path"),
        (["--stage=/a\nb"], [], "no line break"),
        (["--stage"], ["data.val=nowhere"], "nowhere: neither a file nor a converted split"),
        ([], ["out=null"], "needs `out`"),
    ],
)
def test_a_mistake_is_named(launch, tmp_path, before, after, error):
    process = launch(*before, *LongRun(tmp_path).words(*after), TMPDIR=str(tmp_path))
    assert error in finish(process, status=2).stderr
    assert not list(tmp_path.glob("lockstep-*"))


@pytest.mark.parametrize("name", ["a\nb", "end\n", 'a \r\n\t"b" \\n &\x85 \u2028 \x7f'])
def test_staging_keeps_every_path_as_it_is(launch, tmp_path, name):
    """The data is in a folder of that name and has it too, and so has `out`."""
    folder = tmp_path / name
    folder.mkdir()
    run = LongRun(tmp_path, "run", "train.steps=2")
    data = (tmp_path / "train.h5").rename(folder / name)
    (tmp_path / "link").symlink_to(folder)
    out = folder / f"out{name}"
    paths = {"data.train": tmp_path / "link" / name, "out": out}
    words = [f"{key}={json.dumps(str(path))}" for key, path in paths.items()]
    finish(launch(f"--stage={tmp_path}/disk", *run.words(*words)))
    assert yaml.safe_load((out / "recipe.yaml").read_text())["data"]["train"] == str(data)
    assert not list((tmp_path / "disk").iterdir())


def test_a_group_is_staged_as_its_file(tmp_path):
    (tmp_path / "all.h5").write_text("both splits")
    finish(start(JOBS / "lib/stage", tmp_path / "disk", tmp_path / "all.h5/sets/train"))
    assert Path(f"{tmp_path}/disk{tmp_path}/all.h5").read_text() == "both splits"


def test_nodes_may_stage_into_one_shared_folder(tmp_path):
    """A `cp` in the PATH holds each node's copy open until both have begun theirs."""
    source, disk, tools = tmp_path / "train.h5", tmp_path / "disk", tmp_path / "bin"
    source.write_bytes(bytes(range(256)))
    tools.mkdir()
    (tools / "cp").write_text(
        '#!/bin/bash\necho "${@: -1}" >>"$0.log"\n'
        'until [[ $(wc -l <"$0.log") == 2 ]]; do sleep 0.01; done\nPATH=${PATH#*:} exec cp "$@"\n'
    )
    (tools / "cp").chmod(0o755)
    path = {"PATH": f"{tools}:{os.environ['PATH']}"}
    for node in [start(JOBS / "lib/stage", disk, source, env=path) for _ in range(2)]:
        finish(node)
    assert len(set((tools / "cp.log").read_text().splitlines())) == 2
    files = [file for file in disk.rglob("*") if file.is_file()]
    assert files == [disk / source.relative_to("/")]
    assert files[0].read_bytes() == source.read_bytes()
