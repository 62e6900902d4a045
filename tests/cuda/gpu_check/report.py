"""The report. It is written again after each row, so that even a killed check leaves one."""

import argparse
import functools
import os
import re
import subprocess
import threading
import time
from collections import Counter
from typing import NamedTuple

TITLE = "Lockstep's GPU check"
LOG_LINES = 40


class Finding(NamedTuple):
    verdict: str
    detail: str
    seconds: float = 0
    appendix: str = ""
    log: str = ""


@functools.cache
def gpu_facts() -> str:
    query = "--query-gpu=name,memory.total,driver_version,compute_mode"
    command = ["nvidia-smi", query, "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


class Report:
    def __init__(self, options: argparse.Namespace, names: list[str]) -> None:
        self.path = options.report
        old = self.path.read_bytes() if self.path.is_file() else b""
        if old and not old.startswith(TITLE.encode()):
            raise FileExistsError(f"{self.path} is not a report; name another with --report")
        self.findings = dict.fromkeys(names, Finding("FAIL", "not run"))
        self.lock = threading.Lock()
        self.heading = [
            f"{TITLE}, {time.strftime('%Y-%m-%d %H:%M')}, on device={options.device}",
            f"{gpu_facts() or 'no GPU found by nvidia-smi'}; {len(os.sched_getaffinity(0))} cores",
            f"gradients and speed: {options.model}, {options.pixels} px, batch {options.batch}",
        ]
        self.write()

    def line(self, name: str) -> str:
        found = self.findings[name]
        return f"{name:<28} {found.verdict} {found.seconds:4.0f} s  {found.detail}"

    def verdicts(self) -> Counter[str]:
        return Counter(found.verdict for found in self.findings.values())

    def passed(self) -> bool:
        verdicts = self.verdicts()
        return verdicts["pass"] > 0 and verdicts["FAIL"] + verdicts["SLOW"] == 0

    def summary(self) -> str:
        counts = self.verdicts()
        failed = counts["FAIL"] + counts["SLOW"]
        total = f"{counts['pass']} passed, {failed} failed, {counts['skip']} skipped"
        return "\n".join([*self.heading, "", *map(self.line, self.findings), "", total])

    def write(self) -> None:
        logs = "\n".join(found.log for found in self.findings.values())
        notes = dict.fromkeys(re.findall("^loaded .*|^.*: passing over .*", logs, re.M))
        parts = [self.summary(), *(["\n".join(notes)] if notes else [])]
        for name, found in self.findings.items():
            if found.appendix:
                parts.append(f"== {name}\n{found.appendix}")
            if found.verdict == "FAIL" and found.log:
                end = "\n".join(found.log.splitlines()[-LOG_LINES:])
                parts.append(f"== {name}: the end of its log\n{end}")
        self.path.write_text("\n\n".join(parts) + "\n", "utf-8", "replace")

    def add(self, name: str, finding: Finding) -> None:
        with self.lock:
            self.findings[name] = finding
            self.write()
