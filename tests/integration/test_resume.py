"""A run that is stopped, killed or damaged ends as an unbroken one does."""

import csv
import json
import shutil
from signal import SIGKILL

import h5py
import numpy as np
import pytest
from faults import FaultyRun, fault
from tiny import Run, assert_same_run, samples, the_error, warnings

from support import lockstep, write_h5


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("whole")).train()


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_stop_in_the_middle_of_epoch_two(tmp_path, precision, ranks):
    settings = [f"precision={precision}", "scaler.growth_interval=3", "log.every_steps=4"]
    unbroken = Run(tmp_path, "unbroken", *settings).train(ranks=ranks)
    broken = Run(tmp_path, "broken", *settings).stop_at(6, ranks=ranks)
    assert (broken.summary["status"], broken.summary["step"]) == ("stopped", 6)
    assert not (broken.out / "final.safetensors").exists()
    assert_same_run(broken.train(ranks=ranks), unbroken)
    assert unbroken.summary["skipped_steps"] < 6


def test_resnet_18_resumes_on_three_ranks(tmp_path):
    settings = ["model.name=resnet18", "train.steps=3", "data.train_samples=24", "train.batch=12"]
    unbroken = Run(tmp_path, "unbroken", *settings).train(ranks=3)
    broken = Run(tmp_path, "broken", *settings).stop_at(1, ranks=3)
    assert_same_run(broken.train(ranks=3), unbroken)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("optimizer", ["adam", "lars"])
def test_a_stop_after_every_step(tmp_path, optimizer):
    broken = Run(tmp_path, "broken", f"optimizer.name={optimizer}")
    for step in range(1, 12):
        broken.stop_at(step)
    unbroken = Run(tmp_path, "unbroken", f"optimizer.name={optimizer}").train()
    assert_same_run(broken.train(), unbroken)


def test_the_same_command_goes_past_its_stop(tmp_path, whole):
    assert_same_run(Run(tmp_path).stop_at(5).train("stop.at_step=5"), whole)


def test_the_loss_scale_grows_on_time_across_a_stop(tmp_path):
    run = Run(tmp_path, "run", "precision=fp16", "scaler={init_scale: 4, growth_interval: 5}")
    scales = [scale for _, scale in run.stop_at(3).train().series("loss_scale")]
    assert scales == [4] * 5 + [8] * 5 + [16] * 2


def test_every_sample_is_seen_once_an_epoch_on_changing_ranks(tmp_path):
    """Sample i is pixel i alone, so column i of the weights records how often it was seen."""
    count, rate = 48, 1e-3
    images = np.eye(count, dtype=np.float32).reshape(count, 6, 8)
    data = write_h5(tmp_path / "pixels.h5", images, np.arange(count) % 2)
    run = Run(
        tmp_path,
        "run",
        f"data={{train: {data}, val: null, train_transform: []}}",
        "model.layers=[flatten, {linear: {out: 2, bias: false}}]",
        "train={epochs: 2, batch: 8, micro_batch: 2}",
        f"optimizer={{lr: {rate}, momentum: 0, weight_decay: 0}}",
        "schedule.name=constant",
        "checkpoint={every_steps: 6}",
    )
    run.stop_at(2).stop_at(5, ranks=2).stop_at(7, ranks=3).stop_at(9, ranks=2)
    first = run.saved_tensors(6)["model/1.weight"].astype(np.float64)
    last = run.train(ranks=4).weights()["1.weight"]
    gradient = np.exp(first) / np.exp(first).sum(0) - np.eye(2)[:, np.arange(count) % 2]
    np.testing.assert_allclose((first - last) / (gradient * rate / 8), 1, atol=0.01)
    # The first epoch must have been right too, for the end to be an unbroken run's.
    unbroken = Run(tmp_path, "unbroken", *run.overrides[1:]).train()
    np.testing.assert_array_equal(last, unbroken.weights()["1.weight"])


def test_automatic_sizes_are_kept_on_other_ranks(tmp_path):
    settings = ["train.batch_per_rank=8", "train.micro_batch=auto"]
    unbroken = Run(tmp_path, "unbroken", *settings).train(ranks=2)
    broken = Run(tmp_path, "broken", *settings).stop_at(3, ranks=2).train()
    assert_same_run(broken, unbroken)  # a sum of two has only one order


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1])


def flip_a_weight(path):
    with h5py.File(path) as file:
        offset = file["model/4.weight"].id.get_offset() + 100
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def kill_the_save(path):
    path.rename(f"{path}.tmp")


@pytest.mark.parametrize("damage", [cut_short, flip_a_weight, kill_the_save])
def test_the_checkpoint_before_a_damaged_one_is_used(tmp_path, whole, damage):
    run = Run(tmp_path, "run", "checkpoint.every_steps=3").stop_at(9)
    damage(run.checkpoint(9))
    named = [line for line in warnings(run.train().process) if "step-00000009.h5" in line]
    assert len(named) == (damage is not kill_the_save)
    assert_same_run(run, whole)
    assert run.saved_steps() == [6, 9, 12]


def test_with_no_sound_checkpoint_nothing_starts_afresh(tmp_path):
    run = Run(tmp_path).stop_at(5)
    flip_a_weight(run.checkpoint(5))
    before = run.files()
    assert "step-00000005.h5" in the_error(run.train(status=2, ranks=2).process)
    assert run.files() == before


def test_a_crash_after_a_new_best_never_brings_back_a_worse_one(tmp_path):
    run = Run(tmp_path, "run", "validate={every_steps: 2, best: loss}", "checkpoint.every_steps=2")
    run.stop_at(11, "checkpoint.keep=20")
    losses = dict(run.series("val_loss"))
    assert losses[10] < losses[4] < losses[2]
    best = run.weight_bytes("best")
    for step in run.saved_steps()[1:]:
        run.checkpoint(step).unlink()
    run.stop_at(5)
    assert run.weight_bytes("best") == best
    assert run.summary["best"]["loss"] == pytest.approx(losses[10])


@pytest.mark.parametrize("metric", ["top1", "top5"])
def test_a_tie_for_the_best_goes_to_the_lower_loss(tmp_path, metric):
    settings = ["train.epochs=8", f"validate={{every_steps: 2, best: {metric}}}"]
    settings += ["model.layers=[flatten, {linear: 6}]", "data.mean=[0.5]"]
    run = Run(tmp_path, "run", *settings).train()
    scores, losses = dict(run.series(f"val_{metric}")), dict(run.series("val_loss"))
    tied = [step for step in scores if scores[step] == max(scores.values())]
    best = min(tied, key=losses.get)
    assert tied[0] < best == run.summary["best"]["step"]
    [row] = csv.DictReader(lockstep("report", run.out, "--csv", "-").stdout.splitlines())
    assert int(row["best_step"]) == best
    assert_same_run(Run(tmp_path, "broken", *settings).stop_at(tied[0]).stop_at(31).train(), run)


def test_after_a_kill_no_step_is_logged_twice(tmp_path):
    settings = ["train.epochs=100", "checkpoint.every_steps=7"]
    killed = FaultyRun(tmp_path, "killed", *settings)
    for step in (21, 154):
        faults = fault(0, "allocate", f"step-{step:08}", "signal", SIGKILL)
        killed.train(faults=faults, ranks=1, status=-SIGKILL)
        assert killed.series("loss")[-1][0] == step
    killed.train(ranks=1)
    assert [step for step, _ in killed.series("loss")] == list(range(1, 401))
    assert_same_run(killed, FaultyRun(tmp_path, "unbroken", *settings).train(ranks=1))


def test_a_finished_run_is_left_as_it_is(tmp_path):
    run = Run(tmp_path).train()
    before = run.files()
    assert "finished" in run.train(ranks=2).process.stderr
    assert run.files() == before


def test_a_finished_run_scores_the_splits_that_it_is_given_later(tmp_path):
    run = Run(tmp_path, "run", "data.val=null").train()
    weights = run.weight_bytes()
    run.overrides.pop()
    val = run.train(ranks=2).summary["val"]
    assert val["samples"] == 11
    other = write_h5(tmp_path / "other.h5", *samples(11, seed=2))
    for test, same in ((tmp_path / "val.h5", True), (other, False), (tmp_path / "val.h5", True)):
        loss = run.train(f"data.test={test}").summary["test"]["loss"]
        assert (loss == pytest.approx(val["loss"])) == same
    assert run.weight_bytes() == weights


def test_a_finished_run_can_be_given_more_epochs(tmp_path):
    longer = Run(tmp_path, "longer", "schedule.name=constant").train("train.epochs=2")
    shorter = longer.weight_bytes()
    assert not (longer.stop_at(9).out / "final.safetensors").exists()
    assert longer.weight_bytes("final.earlier") == shorter
    assert_same_run(longer.train(), Run(tmp_path, "direct", "schedule.name=constant").train())


def test_data_may_move_between_launches(tmp_path, whole):
    run = Run(tmp_path).stop_at(5)
    moved = (tmp_path / "train.h5").rename(tmp_path / "staged.h5")
    assert_same_run(run.train(f"data.train={moved}"), whole)


def test_old_checkpoints_are_pruned(tmp_path):
    run = Run(tmp_path).train("checkpoint={every_steps: 1, keep: 2, keep_every_steps: 5}")
    assert run.saved_steps() == [5, 10, 11, 12]


def test_h5py_reads_a_checkpoint(whole):
    with h5py.File(whole.checkpoint(12)) as file:
        assert dict(file.attrs) == {"lockstep_checkpoint_version": 1, "step": 12}
        assert isinstance(json.loads(file["state.json"][()]), dict)
        for name, tensor in whole.weights().items():
            np.testing.assert_array_equal(file["model"][name][()], tensor, strict=True)


def test_a_fork_goes_on_as_its_source_would(tmp_path, whole):
    source = Run(tmp_path, "source").stop_at(5)
    before = source.files()
    fork = Run(tmp_path, "fork", f"train.from={source.checkpoint(5)}").stop_at(7)
    assert source.files() == before
    other = Run(tmp_path, "other", fork.overrides[1], "optimizer.lr=0.001").train()
    shutil.rmtree(source.out)
    assert fork.train().weight_bytes() == whole.weight_bytes()
    assert other.series("lr")[0] == (6, pytest.approx(dict(whole.series("lr"))[6] / 20))
