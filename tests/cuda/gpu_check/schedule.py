"""Runs the rows in their order: several at a time, but those that are timed alone."""

import os
import sys
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait

from report import Finding, Report, gpu_facts
from rows import Row
from trial import Check, Failed, OutOfTime, Skipped, Slow, Trial


def judge(row: Row, trial: Trial) -> tuple[str, str]:
    try:
        if trial.is_late():
            raise OutOfTime("no time was left")
        return "pass", row.run(trial)
    except Skipped as reason:
        return "skip", str(reason)
    except Slow as reason:
        return "SLOW", str(reason)
    except OutOfTime as reason:
        return "skip" if row.optional else "FAIL", str(reason)
    except Failed as reason:
        return "FAIL", str(reason)
    except Exception as error:  # such as a result of another form than the row expects
        trial.log += traceback.format_exc()
        return "FAIL", repr(error)


def run_row(check: Check, row: Row, report: Report) -> None:
    trial = Trial(check, row.name, check.options.row_seconds or row.seconds)
    verdict, detail = judge(row, trial)
    (trial.folder / "log").write_text(trial.log, "utf-8")
    seconds = time.monotonic() - trial.started
    finding = Finding(verdict, " ".join(detail.split()), seconds, trial.appendix, trial.log)
    report.add(row.name, finding)
    print(report.line(row.name), file=sys.stderr, flush=True)


def run_rows(check: Check, rows: list[Row], report: Report) -> None:
    shared = "Exclusive" not in gpu_facts()  # a GPU in that mode takes one process
    jobs = check.options.jobs or (min(4, len(os.sched_getaffinity(0)) // 4) if shared else 1)
    started: list[Future[None]] = []
    with ThreadPoolExecutor(max(1, jobs)) as pool:
        for row in rows:
            if row.alone:
                wait(started)
                run_row(check, row, report)
            else:
                started.append(pool.submit(run_row, check, row, report))
    for each in started:
        each.result()
