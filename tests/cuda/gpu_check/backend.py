"""The rows that need only the back end. ../check has them, in C."""

import re

from trial import Output, Trial


def run(trial: Trial, name: str, precision: str, **variables: str) -> Output:
    trial.need_gpu()
    options = trial.options
    sizes = options.model, options.pixels, options.batch, options.steps
    command = options.backend_check, options.library, name, precision, *sizes
    return trial.run(*command, expect=0, **variables)


def device(trial: Trial) -> str:
    try:
        return run(trial, "device", "auto").last_line()
    finally:
        trial.appendix = "\n".join(re.findall("^loaded .*", trial.log, re.M))


def operations(trial: Trial, precision: str) -> str:
    return run(trial, "operations", precision).last_line()


def training(trial: Trial, precision: str) -> str:
    return run(trial, "training", precision).last_line()


def replay(trial: Trial) -> str:
    return run(trial, "replay", "fp16").last_line()


def one_rank(trial: Trial) -> str:
    return run(trial, "one-rank", "fp16").last_line()


def two_ranks(trial: Trial) -> str:
    return trial.on_two_ranks(lambda nccl: run(trial, "two-ranks", "auto", **nccl).last_line())
