"""What a row works with: a folder, a log, a deadline, and the commands that it starts."""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

STOPPED = 75
UNAVAILABLE = 3  # the status of a peer's script that has no PyTorch or no GPU


class Failed(Exception):
    """The row fails, for this reason."""


class OutOfTime(Failed):
    pass


class Slow(Exception):
    """All is right but the speed."""


class Skipped(Exception):
    """This machine lacks something that the row needs."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


@dataclass
class Check:
    """What all rows share."""

    options: argparse.Namespace
    folder: Path
    deadline: float
    speeds: dict[str, float] = field(default_factory=dict)  # images a second, by row
    data_lock: threading.Lock = field(default_factory=threading.Lock)

    def end_now(self) -> None:
        self.deadline = 0


class Output(NamedTuple):
    status: int
    stdout: str
    stderr: str

    def last_line(self) -> str:
        return self.stdout.strip().rpartition("\n")[2]

    def json(self) -> Any:
        """NCCL and launchers write to stdout too."""
        objects = [line for line in self.stdout.splitlines() if line.startswith("{")]
        require(objects, "it printed no result")
        return json.loads(objects[-1])

    def cause(self) -> str:
        lines = self.stderr.strip().splitlines()
        named = [line for line in lines if line.startswith(("lockstep", "backend-check: "))]
        if named:
            return named[-1].removeprefix("backend-check: ")
        if self.status < 0:
            return f"crashed: {signal.strsignal(-self.status)}"
        raised = [line for line in lines if re.match(r"[\w.]+(Error|Exception): ", line)]
        return f"status {self.status}: {(raised or lines or ['no message'])[-1]}"


def end_session(leader: int) -> None:
    """Ranks leave their launcher's process group, but not its session."""
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(entry.name)) == leader:
                os.kill(int(entry.name), signal.SIGKILL)


def wheel_folders() -> str:
    wheels = importlib.util.find_spec("nvidia")
    return ":".join(wheels.submodule_search_locations or []) if wheels else ""


class Trial:
    """One run of one row."""

    def __init__(self, check: Check, name: str, seconds: float) -> None:
        self.check, self.options, self.name = check, check.options, name
        self.started = time.monotonic()
        self.seconds = seconds
        self.folder = check.folder / name
        self.folder.mkdir()
        self.log = ""
        self.appendix = ""  # for the report, under the table

    def is_late(self) -> bool:
        return time.monotonic() > min(self.started + self.seconds, self.check.deadline)

    def run(self, *words: object, expect: int | None = 0, **variables: str) -> Output:
        """Output goes to files, as a pipe would keep us waiting for whatever inherited it."""
        command = [str(word) for word in words]
        self.log += f"$ {shlex.join(command)}\n"
        variables = {"CUDA_WHEELS": wheel_folders(), **os.environ, **variables}
        paths = self.folder / "stdout", self.folder / "stderr"
        with paths[0].open("wb") as stdout, paths[1].open("wb") as stderr:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.folder,
                env=variables,
                start_new_session=True,
            )
        while process.poll() is None and not self.is_late():
            time.sleep(0.02)
        status = process.returncode
        end_session(process.pid)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)  # one that is stuck in the driver may never end
        printed, said = (path.read_text(errors="replace") for path in paths)
        self.log += printed + said
        if status is None:
            raise OutOfTime(f"did not end within {time.monotonic() - self.started:.0f} s")
        output = Output(status, printed, said)
        require(expect in (None, status), output.cause())
        return output

    def program(self, name: str) -> Path:
        path: Path = self.options.programs / name
        if not path.exists():
            raise Skipped(f"{name} is not built; make gpu-bundle brings it to a node without MPI")
        return path

    def lockstep(self, *words: object, expect: int = 0) -> Output:
        return self.run(self.program("lockstep"), *words, expect=expect)

    def peer(self, script: str, *words: object) -> str:
        """Runs a script that needs PyTorch, and gives its last line."""
        path = Path(__file__).with_name(script)
        words = f"--device={self.options.peer_device or self.options.device}", *words
        try:
            output = self.run(self.options.python, "-B", path, *words, expect=None)
        except FileNotFoundError:
            raise Skipped(f"there is no {self.options.python}") from None
        if output.status == UNAVAILABLE:
            raise Skipped(output.last_line())
        require(output.status == 0, output.cause())
        return output.last_line()

    def write_recipe(self, recipe: dict[str, Any]) -> Path:
        path = self.folder / "recipe.yaml"
        common = {"device": self.options.device, "scaler": {"init_scale": 1024}}
        # Within the row's time, so that the program itself says what it was waiting for.
        common["comm"] = {"timeout_minutes": self.seconds * 0.7 / 60} | recipe.pop("comm", {})
        path.write_text(json.dumps(common | recipe, default=str, ensure_ascii=False), "utf-8")
        return path

    def need_gpu(self) -> None:
        if self.options.device != "cuda":
            raise Skipped("only for a GPU")

    def on_two_ranks(self, attempt: Callable[[dict[str, str]], str]) -> str:
        """With one GPU, NCCL is told that the ranks are on two hosts, which meet over loopback."""
        try:
            return attempt({"NCCL_DEBUG": "WARN"})
        except Failed as refusal:
            if "would share one GPU" not in str(refusal):
                raise
        loopback = {"NCCL_NET": "Socket", "NCCL_SOCKET_IFNAME": "lo", "NCCL_MNNVL_ENABLE": "0"}
        return (
            attempt({"NCCL_HOSTID": "the first rank", "NCCL_DEBUG": "WARN", **loopback})
            + ", on one GPU"
        )
