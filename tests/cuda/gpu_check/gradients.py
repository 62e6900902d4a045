"""A full-size step's gradients, with the engines that a default run picks, against PyTorch's."""

import json

import pictures
from trial import Trial, require

RATE = 1024  # one step of plain SGD then shows the gradient, far above the weights' rounding
NORM_BATCH = 32

# A wrong gradient is about as far from the right one as that is from zero. Rounding alone moves
# some tensors by a good part of that, as it flips ReLUs, so the measure is PyTorch's own error.
TIMES_PYTORCH, FLOOR, CEILING = 3, 0.01, 0.75


def compare(trial: Trial, precision: str) -> str:
    options, data = trial.options, pictures.one_batch(trial)
    norm_batch = min(NORM_BATCH, options.batch)
    recipe = {
        "out": "run",
        "precision": precision,
        "model": {"name": options.model, "classes": 1000, "weights": "first.safetensors"},
        "data": {"train": data / "train", "shuffle": False, "mean": [0.45], "std": [0.25]},
        "train": {"steps": 1, "batch": options.batch, "norm_batch": norm_batch},
        "optimizer": {"name": "sgd", "lr": RATE},
    }
    sizes = f"--model={options.model}", f"--norm-batch={norm_batch}", f"--rate={RATE}"
    setting = f"--precision={precision}", f"--idx={data / 'source'}"
    command = trial.program("lockstep"), "train", trial.write_recipe(recipe)
    errors = json.loads(trial.peer("peer_gradients.py", *sizes, *setting, "--", *command))

    def share(name: str) -> float:
        ours, theirs = errors[name]
        return float(ours / min(TIMES_PYTORCH * theirs + FLOOR, CEILING))

    worst = sorted(errors, key=share, reverse=True)
    lines = [f"{errors[name][0]:9.2g} {errors[name][1]:9.2g}  {name}" for name in worst[:5]]
    trial.appendix = "\n".join([" Lockstep   PyTorch  error against float64, worst first", *lines])
    ours, theirs = (sorted(pair[i] for pair in errors.values())[len(errors) // 2] for i in (0, 1))
    wrong = [name for name in worst if not share(name) <= 1]
    require(not wrong, f"{len(wrong)} of {len(errors)} gradients are wrong, as in {worst[0]}")
    return (
        f"{len(errors)} tensors; median error {ours:.2g}, PyTorch's {theirs:.2g}; "
        f"the worst is at {share(worst[0]):.0%} of its bound"
    )
