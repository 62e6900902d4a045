"""The programs and the table of operations under compute-sanitizer."""

import os
import shutil

import backend
from programs import captioner_recipe, classifier_recipe
from trial import Skipped, Trial, require


def find() -> str:
    toolkits = os.environ.get("CUDA_HOME", "/usr/local/cuda"), "/usr/local/cuda"
    folders = [os.environ.get("PATH", os.defpath), *(f"{each}/bin" for each in toolkits)]
    found = shutil.which("compute-sanitizer", path=":".join(folders))
    if not found:
        raise Skipped("there is no compute-sanitizer")
    return found


def watch(trial: Trial, tool: str, *command: object) -> None:
    """Libraries probe the driver with calls that fail, and synchronise in ways of their own."""
    options = ["--tool", tool, "--error-exitcode", "86", "--report-api-errors", "no"]
    options += ["--print-limit", "3", "--show-backtrace", "device"]
    options += ["--kernel-name", "kns=lockstep"] if tool == "racecheck" else []
    output = trial.run(find(), *options, *command, expect=None)
    remarks = [line.strip("= ") for line in output.stdout.splitlines() if line.startswith("=====")]
    if any("Device not supported" in remark for remark in remarks):
        raise Skipped("compute-sanitizer does not support this device")
    # A bad access also ends the program, whose status is then the one given.
    summary = [remark for remark in remarks if "SUMMARY: " in remark]
    clean = all("SUMMARY: 0 " in each for each in summary)
    require(output.status != 86 and (clean or not output.status), "; ".join(remarks[1:4]))
    require(output.status == 0, output.cause())
    require(summary, "compute-sanitizer gave no summary")


def steps(trial: Trial, tool: str) -> str:
    trial.need_gpu()
    for make in classifier_recipe, captioner_recipe:
        recipe = make(trial, "auto")
        recipe["data"] |= {"val_samples": 4}
        path = trial.write_recipe(recipe | {"train": {"steps": 3, "batch": 4}})
        watch(trial, tool, trial.program("lockstep"), "train", path, f"out={make.__name__}")
    return "no finding in 3 steps of the classifier and of the captioner"


def operations(trial: Trial) -> str:
    """In a step all tensors share one allocation, so an overrun lands unseen in the next."""
    watch(trial, "memcheck", *backend.command(trial, "operations", "bf16"))
    return "no finding, with each tensor in an allocation of its own"
