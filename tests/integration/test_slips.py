"""Mistakes that make a legal run, which would otherwise pass without a word."""

import json

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from tiny import Run, samples, warnings

from support import lockstep, lockstep_data, write_h5

POOLED = ["model.layers=[{conv: 6}, global_avg_pool]", "data.train_transform=null"]


def test_a_sound_run_has_no_warning(tmp_path):
    run = Run(tmp_path, "run", *POOLED).train()
    assert warnings(run.process) == warnings(lockstep("eval", run.out)) == []


@pytest.mark.parametrize("channels", [1, 3])
def test_channels_first(tmp_path, channels):
    images, labels = samples(8)
    data = write_h5(tmp_path / "nchw.h5", images[..., :channels].transpose(0, 3, 1, 2), labels)
    run = Run(tmp_path, "run", *POOLED, f"data.train={data}", "data.val=null")
    [warning] = warnings(run.train("model.layers=[flatten, {linear: 6}]", ranks=2).process)
    assert "transpose(0, 2, 3, 1)" in warning


def test_a_resize_in_training_alone(tmp_path):
    run = Run(tmp_path, "run", *POOLED, "data.train_transform=[{resize: 16}]").train()
    [warning] = warnings(run.process)
    assert "16 x 16" in warning
    assert warnings(lockstep("eval", run.out)) == [warning]
    assert warnings(lockstep("eval", run.out, "data.eval_transform=[{resize: 20}]")) == []


def test_scoring_on_classes_that_are_numbered_otherwise(tmp_path):
    for folder, names in (("all", ["ant", "bee", "cat"]), ("some", ["ant", "cat"])):
        for name in names:
            (tmp_path / folder / name).mkdir(parents=True)
            Image.fromarray(samples(1)[0][0]).save(tmp_path / folder / name / "0.png")
        lockstep_data("folder", tmp_path / folder, "--out", tmp_path / f"{folder}-data")
    run = Run(tmp_path, "run", *POOLED, f"data.train={tmp_path}/all-data/train").train()
    assert warnings(lockstep("eval", run.out, f"data.val={tmp_path}/all-data/train")) == []
    [warning] = warnings(lockstep("eval", run.out, f"data.val={tmp_path}/some-data/train"))
    assert "'bee', but is 'cat'" in warning


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    settings = "model.name=resnet18", "train.steps=1", "train.batch=8"
    return Run(tmp_path_factory.mktemp("resnet"), "run", *settings).train()


def wrapped(run, path, *prefixes):
    tensors = run.weights()
    save_file({prefix + name: tensors[name] for prefix in prefixes for name in tensors}, path)
    return path


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "model._orig_mod.module."])
def test_weights_saved_from_a_wrapper(tmp_path, resnet, prefix):
    weights = f"model.weights={wrapped(resnet, tmp_path / 'w.safetensors', prefix)}"
    scored = lockstep("eval", resnet.recipe, "model.name=resnet18", weights)
    assert scored.stdout == lockstep("eval", resnet.out).stdout


def test_a_teacher_saved_from_a_wrapper(tmp_path, resnet):
    def student(name, teacher):
        distill = f"distill.teacher={{name: resnet18, weights: {teacher}}}"
        return Run(resnet.folder, tmp_path / name, "train.steps=1", distill).train().weight_bytes()

    teacher = wrapped(resnet, tmp_path / "w.safetensors", "module.")
    assert student("wrapped", teacher) == student("plain", resnet.out / "final.safetensors")


def test_two_models_in_one_file(tmp_path):
    run = Run(tmp_path).train()
    both = wrapped(run, tmp_path / "w.safetensors", "model.", "module.")
    assert "a second time" in lockstep("eval", run.out, f"model.weights={both}", status=2).stderr


@pytest.mark.parametrize("size", [1e-2, 1e6, 1e15, 1e36])
def test_a_huge_loss_is_still_a_number(tmp_path, size):
    """The logits are `size` for class 0, and 0 for the other five."""
    bias = np.array([size, 0, 0, 0, 0, 0], "f4")
    weights = tmp_path / "weights.safetensors"
    save_file({"1.weight": np.zeros((6, 192), "f4"), "1.bias": bias}, weights)
    model = "model.layers=[flatten, {linear: 6}]", f"model.weights={weights}"
    scores = json.loads(lockstep("eval", Run(tmp_path).recipe, *model, ranks=2).stdout)
    losses = np.logaddexp.reduce(bias.astype("f8")) - bias[samples(11)[1]]
    assert scores["loss"] == pytest.approx(losses.mean(), rel=1e-6)
