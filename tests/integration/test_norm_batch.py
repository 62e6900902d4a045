"""Batch norm's groups follow from the recipe, whatever the ranks and the micro-batch."""

import pytest
import yaml
from tiny import Run, assert_close, assert_same_run, the_error

# 50 samples: a step of three groups of 15, and one of a group of 5.
AUTO = ["train.micro_batch=auto", "train.batch=45", "train.epochs=2"]
FLAT = "model.layers=[{conv: 4}, batch_norm, relu, flatten, {linear: 8}, batch_norm, {linear: 6}]"


def stored(run):
    train = yaml.safe_load((run.out / "recipe.yaml").read_text())["train"]
    return train["norm_batch"], train["micro_batch"]


def test_the_default_run_is_the_same_on_any_ranks(tmp_path):
    runs = [Run(tmp_path, f"on{n}", *AUTO).train(ranks=n) for n in (1, 2, 3)]
    assert [stored(run) for run in runs] == [(15, 45), (15, 30), (15, 15)]
    for run in runs[1:]:
        assert_close(run.weights(), runs[0].weights())


def test_a_last_group_of_one_sample_is_the_same_in_any_micro_batch(tmp_path):
    settings = [*AUTO, FLAT, "train.batch=25", "train.epochs=1", "optimizer.lr=0.002"]
    apart = Run(tmp_path, "apart", *settings).train("train.micro_batch=8")
    for ranks in 1, 2:
        together = Run(tmp_path, f"on{ranks}", *settings).train("train.norm_batch=8", ranks=ranks)
        assert_close(together.weights(), apart.weights())


def test_a_resumed_run_keeps_its_groups_but_not_its_micro_batch(tmp_path):
    whole = Run(tmp_path, "whole", *AUTO).train()
    assert_same_run(Run(tmp_path, "same", *AUTO).stop_at(1).train(), whole)

    moved = Run(tmp_path, "moved", *AUTO).stop_at(1)
    refused = moved.train("train.norm_batch=9", status=2).process
    assert "in which train.norm_batch was 15 and is now 9;" in the_error(refused)
    assert stored(moved.train(ranks=3)) == (15, 15)
    assert_close(moved.weights(), whole.weights())


def test_a_given_size_stays_the_norm_batch(tmp_path):
    """Also when the launch that resumes does not give it."""
    given = Run(tmp_path, "given", *AUTO, "train.batch=20").train("train.micro_batch=5")
    assert stored(given) == ("auto", 5)

    left_out = Run(tmp_path, "left_out", *AUTO, "train.batch=20")
    assert_same_run(left_out.stop_at(2, "train.micro_batch=5").train(), given)

    by_rank = Run(tmp_path, "by_rank", *AUTO, "train.batch_per_rank=5")
    by_rank.stop_at(2, ranks=4).train()
    assert stored(by_rank) == (5, 5)
    assert_close(by_rank.weights(), given.weights())


@pytest.mark.parametrize("micro_batch", [4, 12])
def test_a_micro_batch_cannot_split_a_group(tmp_path, micro_batch):
    run = Run(tmp_path).train("train.norm_batch=8", f"train.micro_batch={micro_batch}", status=2)
    assert "not a multiple of train.norm_batch: 8" in the_error(run.process)
    assert not run.out.exists()
