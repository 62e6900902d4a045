"""Checks Lockstep on this machine's GPU, and writes one report.

Each row runs in processes of its own, so a crash or a hang costs only that row. The status is 0 if
a row passed and none failed or was slow. docs/gpu.md explains the rows.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from report import Report
from rows import ROWS, Row
from schedule import run_rows
from trial import Check

FULL = {"model": "resnet50", "pixels": 224, "batch": 256, "steps": 50}
SMALL = {"model": "resnet18", "pixels": 32, "batch": 8, "steps": 4}


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def absolute(text: str) -> Path:
    return Path(text).absolute()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="check", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="WORD", help="runs the rows whose names have one of these")
    add("--only", action="append", default=[], metavar="WORD", help="the same")
    add("--except", action="append", default=[], metavar="WORD", dest="unwanted", help="but these")
    add("--list", action="store_true", help="names the rows, in their order")
    add("--data", type=absolute, help="a real data set to train on, as downloaded or converted")
    add("--report", type=absolute, default="gpu-check.txt", help="default: %(default)s")
    add("--keep", type=absolute, metavar="DIR", help="a new folder in which runs and logs stay")
    add("--seconds", type=count, default=510, help="for all rows; default: %(default)s")
    add("--row-seconds", type=count, help="for each row, in place of its own limit")
    add("--jobs", type=count, help="rows side by side; default: one for 4 cores, at most 4")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses without a GPU")
    add("--peer-device", choices=["cuda", "cpu"], help="PyTorch's, if it is another")
    add("--small", action="store_true", help="sizes for a rehearsal, too small to learn or to time")
    add("--model", help="a ResNet, for gradients and speed; default: resnet50")
    for name in "pixels", "batch", "steps":
        add(f"--{name}", type=count, help=f"likewise; default: {FULL[name]}")
    add("--python", default=sys.executable, help="the one with PyTorch; default: this one")
    for name in "programs", "backend-check", "library":
        add(f"--{name}", type=absolute, required=True, help=argparse.SUPPRESS)
    add("--mpirun", default="", help=argparse.SUPPRESS)
    return parser


def has_word(row: Row, word: str) -> bool:
    return word.lower().replace(" ", "-") in row.name


def pick_rows(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[Row]:
    wanted = options.words + options.only
    for word in wanted + options.unwanted:
        if not any(has_word(row, word) for row in ROWS):
            parser.error(f"no row has '{word}' in its name; --list names them")
    return [
        row
        for row in ROWS
        if any(has_word(row, word) for word in wanted or [""])
        and not any(has_word(row, word) for word in options.unwanted)
    ]


def main() -> int:
    started = time.monotonic()
    parser = make_parser()
    options = parser.parse_args()
    rows = pick_rows(parser, options)
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return 0
    for name, size in (SMALL if options.small else FULL).items():
        setattr(options, name, getattr(options, name) or size)
    if options.data and not options.data.exists():
        parser.error(f"{options.data} does not exist")
    if os.sep in options.python:
        options.python = absolute(options.python)
    try:
        report = Report(options, [row.name for row in rows])
        if options.keep:
            options.keep.mkdir(parents=True)
    except OSError as error:
        parser.error(str(error))

    folder = options.keep or Path(tempfile.mkdtemp(prefix="lockstep-check-"))
    check = Check(options, folder, started + options.seconds)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: check.end_now())
    try:
        run_rows(check, rows, report)
    finally:
        if not options.keep:
            shutil.rmtree(folder, ignore_errors=True)
    print(report.summary())
    print(f"The whole report is in {options.report}", file=sys.stderr)
    return 0 if report.passed() else 1


if __name__ == "__main__":
    sys.exit(main())
