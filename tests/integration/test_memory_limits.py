"""Under `ulimit -v`, a run either finishes or is refused before any work."""

import re

import numpy as np
from tiny import STOPPED, Run, the_error

from support import BUILD, lockstep, run, write_h5

MB = 1 << 20
UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}


def wide(folder, width):
    layers = f"model.layers=[flatten, {{linear: {width}}}, {{linear: {width}}}, {{linear: 6}}]"
    return Run(folder, f"wide{width}", layers, "optimizer={name: adam}", "train.steps=2")


def limited(job, limit, *overrides, status):
    shell = "sh", "-c", f'ulimit -v {int(limit) // 1024} && exec "$@"', "sh"
    return run(*shell, BUILD / "lockstep", *job.arguments(*overrides), status=status)


def refusal(job, limit):
    """The bytes that it needs, and those that were free."""
    error = the_error(limited(job, limit, status=2))
    assert "to save the run" in error and "ulimit -v" in error
    assert not job.out.exists()
    needed, _, free = (float(n) * UNITS[unit] for n, unit in re.findall(r"([\d.]+) (.B)", error))
    return needed, free


def test_the_least_room_that_is_accepted_is_enough_to_save_and_resume(tmp_path):
    _, free = refusal(wide(tmp_path, 9000), 2000000 * 1024)
    job = wide(tmp_path, 3200)
    limit = 2000000 * 1024 - free + 260 * MB
    needed, free = refusal(job, limit)
    limit += needed - free + 12 * MB

    # Nor is there room for a cache of this.
    images = np.zeros((200000, 8, 8, 3), np.uint8)
    data = f"data.train={write_h5(tmp_path / 'many.h5', images, np.arange(len(images)) % 6)}"
    limited(job, limit, data, "stop.at_step=1", status=STOPPED)
    limited(job, limit, data, status=0)
    assert job.weights()["2.weight"].shape == (3200, 3200)


def test_plan_counts_saving_and_the_cache(tmp_path):
    shown = lockstep("plan", *wide(tmp_path, 9000).arguments()[1:]).stdout
    assert re.search(r"saving and resuming +1\.3\d? GB", shown)
    assert re.search(r"cache and buffers +[1-9]", shown)
