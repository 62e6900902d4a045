"""Mistakes that make a legal run, which would otherwise pass without a word."""

import json

import numpy as np
import pytest
import yaml
from PIL import Image
from safetensors.numpy import save_file
from tiny import Run, samples, the_error, warnings

from support import ROOT, lockstep, lockstep_data, write_h5, write_recipe

POOLED = ["model.layers=[{conv: 6}, global_avg_pool]", "data.train_transform=null"]


def test_a_sound_run_has_no_warning(tmp_path):
    run = Run(tmp_path, "run", *POOLED).train()
    assert warnings(run.process) == warnings(lockstep("eval", run.out)) == []


def derived(run):
    return yaml.safe_load((run.out / "recipe.yaml").read_text())["data"]["eval_transform"]


@pytest.mark.parametrize(
    ("train", "expected"),
    [
        ("[{resize: 16}, random_flip]", "[{resize: 16}]"),
        ("[{resize: 12}, {random_crop: 8}]", "[{resize: 12}, {center_crop: 8}]"),
        ("[{random_crop: {size: 8, padding: 2}}]", "[]"),
        ("[{random_resized_crop: 8}]", "[]"),
        ("[{random_resized_crop: 14}]", "[{resize: 16}, {center_crop: 14}]"),
        ("[{random_resized_crop: {size: [7, 14]}}]", "[{resize: [8, 16]}, {center_crop: [7, 14]}]"),
        ("[{random_resized_crop: {size: 6, scale: [1, 1]}}]", "[{resize: 6}, {center_crop: 6}]"),
    ],
)
def test_images_are_scored_at_the_size_of_training(tmp_path, train, expected):
    settings = *POOLED, f"data.train_transform={train}", "train.epochs=1"
    run = Run(tmp_path, "run", *settings).train()
    given = Run(tmp_path, "given", *settings, f"data.eval_transform={expected}").train()
    assert (derived(run), run.summary, warnings(run.process)) == (derived(given), given.summary, [])
    scored = lockstep("eval", run.recipe, *settings, f"model.weights={run.out}/final.safetensors")
    assert json.loads(scored.stdout)["loss"] == pytest.approx(run.summary["val"]["loss"])


def test_pictures_of_many_sizes_need_no_eval_transform(tmp_path):
    for i in range(8):
        (tmp_path / f"set/{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9 + i, 20 - i), (i % 2 * 200, i, 0)).save(
            tmp_path / f"set/{i % 2}/{i}.png"
        )
    lockstep_data("folder", tmp_path / "set", "--out", tmp_path / "data")
    data = f"data.train={tmp_path}/data/train", "data.val=null"
    run = Run(tmp_path, "run", *POOLED, *data, "data.train_transform=[{random_resized_crop: 7}]")
    pictures = sorted(tmp_path.glob("set/*/*.png"))
    lines = lockstep("predict", run.stop_at(1).train().out, *pictures).stdout
    given = "data.eval_transform=[{resize: 8}, {center_crop: 7}]"
    assert lines == lockstep("predict", run.out, *pictures, given).stdout
    assert len(lines.splitlines()) == 8


def test_images_of_another_size_are_scored_only_on_request(tmp_path):
    images, labels = samples(11, seed=1)
    large = f"data.val={write_h5(tmp_path / 'large.h5', images.repeat(2, 1).repeat(2, 2), labels)}"
    run = Run(tmp_path, "run", POOLED[0])
    assert "[{resize: [8, 8]}]" in the_error(run.train(large, status=2).process)
    assert "[{resize: [8, 8]}]" in the_error(lockstep("eval", run.train().out, large, status=2))
    Run(tmp_path, "asked", POOLED[0], large, "data.eval_transform=[]").train()


def test_a_run_from_before_that_default_is_scored_as_it_was(tmp_path):
    settings = *POOLED, "data.train_transform=[{resize: 16}]"
    old = Run(tmp_path, "old", *settings).stop_at(5, "data.rules=1").train()
    assert old.summary == Run(tmp_path, "new", *settings, "data.eval_transform=[]").train().summary
    [warning] = warnings(lockstep("eval", old.out))
    assert "16 x 16" in warning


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


def test_an_encoder_saved_from_a_wrapper(tmp_path, resnet):
    def captioner(name, weights):
        encoder = {"name": "resnet18", "weights": weights}
        recipe = {
            "out": tmp_path / name,
            "device": "cpu",
            "threads": 1,
            "model": {"name": "nic", "embedding": 8, "hidden": 8, "encoder": encoder},
            "data": {
                "train": ROOT / "tests/fixtures/data-v1/captions/train",
                "train_transform": [{"resize": [8, 8]}],
            },
            "train": {"steps": 1, "batch": 8},
        }
        lockstep("train", write_recipe(tmp_path / f"{name}.yaml", recipe))
        return (tmp_path / name / "final.safetensors").read_bytes()

    weights = wrapped(resnet, tmp_path / "w.safetensors", "model.module.")
    assert captioner("wrapped", weights) == captioner("plain", resnet.out / "final.safetensors")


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
