"""Trains a ResNet-18 on a data set that the user names, with the engines of a default run."""

import json
from pathlib import Path
from typing import Any

from pictures import convert
from trial import STOPPED, Failed, Skipped, Trial, require

MOST_STEPS, EPOCHS, BATCH = 1500, 12, 128


def converted(trial: Trial, source: Path) -> Path:
    if any(source.glob("*-00000.h5")):
        return source
    out = trial.folder / "data"
    if any(source.glob("*idx3*")):
        convert(trial, "mnist", source, out)
    elif "cifar" in source.name.lower():
        convert(trial, "cifar", source, out)
    elif (source / "train").is_dir():
        for split in "train", "val", "test":
            if (source / split).is_dir():
                convert(trial, "folder", source / split, out, "--split", split, "--size", 32)
    else:
        convert(trial, "folder", source, out, "--size", 32)
    return out


def train(trial: Trial) -> str:
    if not trial.options.data:
        raise Skipped("--data names none")
    folder = converted(trial, trial.options.data)
    splits = [folder / each for each in ("train", "val", "test")]
    splits = [split for split in splits if split.with_suffix(".json").exists()]
    if not splits:
        raise Failed(f"{folder} has no split named train, val or test")
    manifest = json.loads(splits[0].with_suffix(".json").read_text("utf-8"))
    data: dict[str, Any] = {"train": splits[0], "mean": [0.45], "std": [0.25]}
    data |= {"val": splits[1]} if splits[1:] else {"val_fraction": 0.2}
    side = 8 if trial.options.small else 32
    data["eval_transform"] = [{"resize": [side, side]}]
    data["train_transform"] = [
        *data["eval_transform"],
        {"random_crop": {"size": side, "padding": 2}},
    ]
    steps, batch = max(100, min(MOST_STEPS, EPOCHS * manifest["samples"] // BATCH)), BATCH
    if trial.options.small:
        steps, batch, data["val_samples"] = 2, 4, 4
    recipe = {
        "out": "run",
        "model": {"name": "resnet18"},
        "data": data,
        "train": {"steps": steps, "batch": batch},
        "optimizer": {"name": "adamw", "lr": 0.002},
        "schedule": {"name": "cosine", "warmup_steps": steps // 10},
        "validate": {"every_steps": steps},
    }
    path = trial.write_recipe(recipe)
    trial.lockstep("train", path, f"stop.at_step={steps // 2}", expect=STOPPED)
    score = trial.lockstep("train", path).json()["val"]  # with the engines on record
    chance = 1 / len(manifest["classes"])
    least = min(3 * chance, (1 + chance) / 2)
    detail = f"top-1 {score['top1']:.2%} on {score['samples']} held-out samples after {steps} steps"
    require(score["top1"] >= least or trial.options.small, f"{detail} (at least {least:.0%})")
    return detail
