"""A run that goes on until it is stopped, so that no test races against its end."""

import contextlib
import json
import os
import signal
import tempfile
import time
from pathlib import Path

import yaml
from PIL import Image

from integration.tiny import Run, assert_same_run, samples
from support import BUILD, ROOT, read_summary, write_recipe

JOBS = ROOT / "jobs"
# What a shell would act on, and what qsub would split at.
AWKWARD = 'it\'s a "run", $HOME `id` é*'
# Under MPICH's launcher, the scripts stop a run by its STOP file.
SIGNALS_PASS = "mpich" not in os.environ.get("LOCKSTEP_MPIRUN", "")
ENVIRONMENT = {"LOCKSTEP_BUILD": str(BUILD)}


def until(condition, explain=str, seconds=120, pause=0.05):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain\n{explain()}"
        time.sleep(pause)
    return value


def text_of(path):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return path.read_text(errors="replace")
    return ""


def is_paused(process):
    """Whether every one of its threads has stopped."""
    threads = Path(f"/proc/{process}/task").glob("*/stat")
    return all(") T " in text for text in map(text_of, threads) if text)


def write_photos(folder):
    for index, (image, label) in enumerate(zip(*samples(50), strict=True)):
        (folder / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"photos/{label}/{index}.png")
    return folder / "photos"


class LongRun(Run):
    """With a constant rate and exact sums, neither its length nor its ranks change a step."""

    def _recipe(self):
        return super()._recipe() | {
            "train": {"steps": 10**8, "batch": 16, "micro_batch": 4},
            "schedule": {"name": "constant"},
            "validate": {"every_steps": 50},
            "comm": {"wire": "exact"},
        }

    def words(self, *overrides):
        """The arguments of a job script."""
        return self.arguments(*overrides)[1:]

    def logged_step(self):
        lines = text_of(self.out / "metrics.jsonl").split("\n")[-2:-1]
        return json.loads(lines[0])["step"] if lines else 0

    def await_training(self, explain=str, beyond=0):
        until(lambda: self.logged_step() > beyond, explain)

    def first_rank(self):
        return int((self.out / ".claim").read_text().split()[1])

    def signal(self, number=signal.SIGUSR1):
        os.kill(self.first_rank(), number)

    def stopped_at(self, *reasons):
        """The step at which it has stopped, with a checkpoint, for one of these reasons."""
        summary = read_summary(self.out)
        if not SIGNALS_PASS and {"SIGUSR1", "SIGUSR2"} & {*reasons}:
            reasons += ("stop_file",)
        assert summary["status"] == "stopped" and summary["stop_reason"] in reasons, summary
        assert self.checkpoint(summary["step"]).exists()
        return summary["step"]

    def end_at(self, step):
        recipe = yaml.safe_load(self.recipe.read_text())
        recipe["train"]["steps"] = step
        write_recipe(self.recipe, recipe)

    def assert_unbroken(self, *overrides):
        unbroken = LongRun(self.folder, tempfile.mkdtemp(dir=self.folder), *overrides)
        assert_same_run(self, unbroken.train())
