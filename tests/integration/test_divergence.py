"""A run that cannot learn fails early, and one whose loss scale is settling goes on."""

import json

import numpy as np
import pytest
from tiny import Run, samples, the_error, warnings

from support import lockstep, write_h5

LINEAR = "model.layers=[flatten, {linear: 6}]", "data.train_transform=null", "data.std=[0.25]"


def spoilt(path, count, rows, value=3e38):
    """By default those rows are finite, until they are normalised."""
    images, labels = samples(count)
    images = images.astype("f4") / 255
    images[rows] = value
    return write_h5(path, images, labels)


def assert_failed(run, step, *parts):
    error = the_error(run.process)
    assert [part for part in parts if part not in error] == [], error
    assert (run.summary["status"], run.summary["step"]) == ("failed", step)
    assert not (run.out / "final.safetensors").exists()


@pytest.mark.parametrize(
    ("precision", "steps", "ranks"), [("fp32", 28, 2), ("fp16", 28, 1), ("bf16", 2, 1)]
)
def test_a_run_whose_every_step_is_skipped(tmp_path, precision, steps, ranks):
    data = f"data.train={spoilt(tmp_path / 'huge.h5', 48, slice(None))}", "data.val=null"
    run = Run(tmp_path, "run", *LINEAR, *data, f"precision={precision}", f"train.steps={steps}")
    for _ in range(1 if ranks > 1 else 2):
        assert_failed(run.train(status=1, ranks=ranks), min(steps, 8), "the loss", "data.std")


def test_a_run_most_of_whose_steps_are_skipped(tmp_path):
    """Two steps of three are, and the count goes on across a stop."""
    data = f"data.train={spoilt(tmp_path / 'some.h5', 48, [0, 16])}", "data.val=null"
    run = Run(tmp_path, "run", *LINEAR, *data, "data.shuffle=false", "train.epochs=100")
    assert_failed(run.stop_at(30).train(status=1), 47, "32 of its 47 steps")


def test_a_run_that_diverges_keeps_a_checkpoint_from_before(tmp_path):
    run = Run(tmp_path, "run", "train.epochs=100", "checkpoint={every_steps: 1, keep: 2}")
    run.stop_at(6).train("optimizer.lr=1e30", "--allow-changes", status=1)
    assert_failed(run, 15, "diverged", "optimizer.lr")
    assert run.saved_steps() == [6, 7, 8]


def test_a_loss_scale_may_take_long_to_come_down(tmp_path):
    run = Run(tmp_path, "run", "precision=fp16", "scaler.init_scale=1e18", "train.steps=60")
    assert 40 < run.train().summary["skipped_steps"] < 60
    assert not [line for line in warnings(run.process) if "skipped" in line]
    short = Run(tmp_path, "short", *run.overrides[1:], "train.steps=28").train(status=1)
    assert_failed(short, 28, "28 of its 28 steps", "scaler.init_scale")


@pytest.mark.parametrize(("steps", "last"), [(12, 12), (1000, 102 + 3)])
def test_a_validation_that_stays_infinite(tmp_path, steps, last):
    train, val = spoilt(tmp_path / "a.h5", 48, []), spoilt(tmp_path / "b.h5", 11, [3])
    run = Run(tmp_path, "run", *LINEAR, f"data.train={train}", f"data.val={val}")
    run.train(f"train.steps={steps}", status=1)
    assert_failed(run, last, "b.h5", "not finite")
    assert all(np.isfinite(tensor).all() for tensor in run.saved_tensors(last).values())
    if steps == last:
        assert_failed(run.train(f"train.steps={steps}", status=1), last, "b.h5")
        assert "b.h5" in the_error(lockstep("eval", run.out, "--weights", last, status=1))


def test_a_nan_in_the_validation_data_is_named_and_costs_no_step(tmp_path):
    train, val = spoilt(tmp_path / "a.h5", 48, []), spoilt(tmp_path / "b.h5", 11, [3], np.nan)
    run = Run(tmp_path, "run", *LINEAR, f"data.train={train}", f"data.val={val}")
    assert_failed(run.train(status=2, ranks=2), 3, "b.h5", "sample 3")
    assert run.saved_steps() == [3]


@pytest.mark.parametrize(("scale", "skipped"), [(1, 0), (1e18, 3)])
def test_bench_counts_the_timed_steps_that_were_skipped(tmp_path, scale, skipped):
    words = Run(tmp_path).recipe, "precision=fp16", f"scaler.init_scale={scale}", "--steps", 3
    result = json.loads(lockstep("bench", *words, "--brief", "--json").stdout)
    assert result["skipped_steps"] == skipped
    assert ("were skipped" in lockstep("bench", *words, "--brief").stdout) == bool(skipped)
