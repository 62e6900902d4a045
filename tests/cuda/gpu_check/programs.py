"""The real programs, as a user runs them, on small models."""

import json
import shlex
import shutil
from pathlib import Path
from typing import Any

import pictures
from trial import STOPPED, Skipped, Trial, require

LEARNT = 0.9  # both tasks can be learnt without a mistake


def convolution(outputs: int, stride: int = 1) -> list[Any]:
    sizes = {"out": outputs, "kernel": 3, "stride": stride, "padding": 1}
    return [{"conv": sizes | {"bias": False}}, "batch_norm"]


def recipe_on(trial: Trial, data: Path, precision: str, steps: int) -> dict[str, Any]:
    side = 8 if trial.options.small else 32
    return {
        "precision": precision,
        "data": {
            "train": data / "train",
            "val": data / "val",
            "train_transform": [{"random_resized_crop": side}, "random_flip"],
            "eval_transform": [{"resize": [side, side]}],
            "mean": [0.45],
            "std": [0.25],
        },
        "train": {"steps": 5, "batch": 8} if trial.options.small else {"steps": steps, "batch": 32},
        "optimizer": {"name": "adamw", "lr": 0.003},
        "schedule": {"name": "cosine"},
        "validate": {"every_steps": steps // 2},
        "log": {"every_steps": 1},
        "cuda": {"deterministic": True},
    }


def classifier_recipe(trial: Trial, precision: str) -> dict[str, Any]:
    body = [*convolution(32, 2), "relu", *convolution(32)]
    layers = [
        *convolution(16),
        "relu",
        {"max_pool": {"kernel": 3, "stride": 2, "padding": 1}},
        {"residual": {"body": body, "shortcut": convolution(32, 2)}},
        "relu",
        "global_avg_pool",
        "flatten",
        {"dropout": 0.1},
        {"linear": len(pictures.COLOURS)},
    ]
    model = {"name": "sequential", "layers": layers}
    return recipe_on(trial, pictures.classes(trial), precision, 80) | {"model": model}


def captioner_recipe(trial: Trial, precision: str) -> dict[str, Any]:
    model: dict[str, Any] = {"name": "sat", "embedding": 32, "hidden": 64, "attention": 24}
    model |= {"encoder": {"name": "resnet18"}, "dropout": 0.1, "doubly_stochastic": 0.01}
    recipe = recipe_on(trial, pictures.captions(trial), precision, 120)
    if trial.options.small:
        model["freeze"] = ["encoder"]
    else:
        recipe["optimizer"]["groups"] = [{"layers": ["encoder"], "lr": 0.0003}]
    return recipe | {"model": model, "generate": {"beam": 2, "max_length": 10}}


def same_weights(trial: Trial, *runs: str) -> bool:
    return len({(trial.folder / run / "final.safetensors").read_bytes() for run in runs}) == 1


def train_and_use(trial: Trial, recipe: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """Trains with a stop and without. Gives the scores, and predictions of the same pictures."""
    path, stop = trial.write_recipe(recipe), recipe["train"]["steps"] // 3 + 1
    trial.lockstep("train", path, "out=unbroken")
    trial.lockstep("train", path, "out=resumed", f"stop.at_step={stop}", expect=STOPPED)
    summary = trial.lockstep("train", path, "out=resumed").json()
    require(same_weights(trial, "unbroken", "resumed"), "a resumed run ends with other weights")
    skipped = summary["skipped_steps"]
    require(skipped <= summary["step"] // 10, f"{skipped} steps were skipped")

    scores = trial.lockstep("eval", "resumed", "--weights", "final").json()
    losses = scores["loss"], summary["val"]["loss"]
    require(
        abs(losses[0] - losses[1]) <= 0.02 * losses[1] + 1e-4,
        "eval's loss is {:.5g}, but validation's was {:.5g}".format(*losses),
    )
    files = (recipe["data"]["val"].parent / "source/val").rglob("*.jpg")
    in_order = sorted(files, key=lambda file: int(file.stem))
    printed = trial.lockstep("predict", "resumed", *in_order, "--weights", "final").stdout
    return scores, [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


def judge(trial: Trial, name: str, score: float, answers: list[str], truth: dict[str, str]) -> str:
    wanted = [truth[pictures.colour_of(number)] for number in pictures.numbers(trial)["val"]]
    right = sum(answer == each for answer, each in zip(answers, wanted, strict=True))
    detail = f"resuming keeps the bits; {name} {score:.3f}, {right} of {len(wanted)} predicted"
    learnt = min(score, right / len(wanted)) >= LEARNT
    require(learnt or trial.options.small, f"{detail} (at least {LEARNT})")
    return detail


def classifier(trial: Trial, precision: str) -> str:
    scores, lines = train_and_use(trial, classifier_recipe(trial, precision))
    answers = [line["top"][0]["name"] for line in lines]
    return judge(trial, "top-1", scores["top1"], answers, {each: each for each in pictures.COLOURS})


def captioner(trial: Trial, precision: str) -> str:
    scores, lines = train_and_use(trial, captioner_recipe(trial, precision))
    answers = [line["caption"] for line in lines]
    return judge(trial, "BLEU-4", scores["bleu4"], answers, pictures.CAPTIONS)


def first_step(trial: Trial, run: str) -> Any:
    return json.loads((trial.folder / run / "metrics.jsonl").read_text().partition("\n")[0])


def two_ranks(trial: Trial) -> str:
    """Only the order of sums may differ from one rank's, and a graph may change no bit."""
    mpirun = shlex.split(trial.options.mpirun)
    recipe = classifier_recipe(trial, "fp32")
    if not mpirun or not shutil.which(mpirun[0]):
        raise Skipped("there is no mpirun")
    recipe["train"] = {"steps": 7, "batch": 8, "micro_batch": 2}
    path = trial.write_recipe(recipe | {"threads": 1, "comm": {"bucket_mb": 0.02}})
    open_mpi = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
        "OMPI_MCA_oob_tcp_if_include": "lo",
    }
    own_host = 'NCCL_HOSTID=process-$$ exec "$@"'

    def attempt(nccl: dict[str, str]) -> str:
        launch = [*mpirun, "--bind-to", "none", "-n", "2"]
        launch += ["sh", "-c", own_host, "sh"] if "NCCL_HOSTID" in nccl else []
        for out, graphs in ("replayed", "true"), ("launched", "false"):
            words = "train", path, f"out={out}", f"cuda.graphs={graphs}"
            trial.run(*launch, trial.program("lockstep"), *words, expect=0, **open_mpi, **nccl)
        require(same_weights(trial, "replayed", "launched"), "replaying changes the weights")
        trial.lockstep("train", path, "out=alone")
        ours, alone = (first_step(trial, run)["grad_norm"] for run in ("replayed", "alone"))
        apart = abs(ours - alone) / alone
        detail = f"gradient norm within {apart:.1g} of one rank's (at most 0.0001)"
        require(apart <= 1e-4, detail)
        return f"{detail}; the same bits without graphs"

    return trial.on_two_ranks(attempt)
