"""Data meets weights by the names of its classes, however either numbers them."""

import json
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from tiny import Run, the_error

from support import ROOT, lockstep, lockstep_data, write_h5

COLOURS = {"ant": (200, 0, 0), "bee": (0, 200, 0), "cat": (0, 0, 200), "dog": (99, 99, 99)}
SETS = {
    "sorted": ["ant", "bee", "cat"],
    "turned": ["cat", "ant", "bee"],
    "some": ["bee", "cat"],
    "other": ["ant", "bee", "dog"],
}
LINEAR = "model.layers=[flatten, {linear: 3}]"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """No two sets share a picture."""
    folder = tmp_path_factory.mktemp("classes")
    random = np.random.default_rng(0)
    for key, names in SETS.items():
        for name in names:
            (folder / f"{key}-pictures" / name).mkdir(parents=True)
            for i in range(4):
                pixels = (random.integers(0, 50, (8, 8, 3)) + COLOURS[name]).astype("u1")
                Image.fromarray(pixels).save(folder / f"{key}-pictures" / name / f"{i}.png")
        (folder / f"{key}.txt").write_text("\n".join(names) + "\n")
        source = folder / f"{key}-pictures"
        lockstep_data("folder", source, "--classes", folder / f"{key}.txt", "--out", folder / key)
    return folder


def run_on(folder, out, train, *overrides):
    data = f"data.train={folder}/{train}/train", "data.val=null"
    return Run(folder, out, LINEAR, *data, "train.epochs=6", *overrides)


@pytest.fixture(scope="module")
def trained(folder):
    splits = f"data.val={folder}/turned/train", f"data.test={folder}/some/train"
    return run_on(folder, "run", "sorted", *splits, "checkpoint.every_steps=1").train()


def top1(*words, **options):
    return json.loads(lockstep("eval", *words, **options).stdout)["top1"]


def teacher(run):
    model = "name: sequential, layers: [flatten, {linear: 3}]"
    return f"distill.teacher={{{model}, weights: {run.out}/final.safetensors}}"


def classes(run):
    return json.loads((run.out / "data.json").read_text())["classes"]


def test_validation_and_test_splits(trained):
    assert trained.summary["val"]["top1"] == trained.summary["test"]["top1"] == 1


@pytest.mark.parametrize("data", ["turned", "some"])
def test_eval(trained, folder, tmp_path, data):
    val = f"data.val={folder}/{data}/train"
    lockstep("export", trained.checkpoint(6), tmp_path / "w.safetensors")
    assert top1(trained.out, val, ranks=2 if data == "some" else None) == 1
    assert top1(trained.out, val, "--weights", 5) == 1
    assert top1(trained.recipe, val, LINEAR, f"model.weights={tmp_path}/w.safetensors") == 1


def test_predict_names_the_classes_of_bare_weights(trained, folder, tmp_path):
    weights = f"model.weights={shutil.copy(trained.out / 'final.safetensors', tmp_path)}"
    picture = folder / "some-pictures/cat/0.png"
    line = lockstep("predict", trained.recipe, LINEAR, weights, picture).stdout
    assert json.loads(line)["name"] == "cat"


def test_a_class_that_the_weights_do_not_know(trained, folder, tmp_path):
    other = f"{folder}/other/train"
    fork = run_on(folder, tmp_path / "fork", "other", f"train.from={trained.checkpoint(5)}")
    for process in [
        lockstep("eval", trained.out, f"data.val={other}", status=2),
        run_on(folder, tmp_path / "a", "sorted", f"data.test={other}").train(status=2).process,
        run_on(folder, tmp_path / "b", "other", teacher(trained)).train(status=2).process,
        fork.train(status=2).process,
    ]:
        assert other in the_error(process) and "'dog'" in the_error(process)
    assert classes(fork.train("--allow-changes")) == SETS["other"]


@pytest.mark.parametrize("way", ["fork", "teacher", "weights"])
def test_training_takes_the_numbers_of_the_head_that_it_builds_on(trained, folder, tmp_path, way):
    """Too few steps are left, or the labels weigh too little, to make up for a wrong numbering."""
    weights = trained.out / "final.safetensors"
    settings = {
        "fork": [f"train.from={trained.checkpoint(4)}"],
        "teacher": [teacher(trained), "distill.alpha=1"],
        "weights": [f"model.weights={weights}", "optimizer.lr=1e-6"],
    }[way]
    run = run_on(folder, tmp_path / "run", "turned", f"data.val={folder}/some/train", *settings)
    assert run.stop_at(5).train().summary["val"]["top1"] == 1
    assert classes(run) == SETS["sorted"]


def test_a_head_without_names_must_be_of_the_datas_size(folder, tmp_path):
    weight = np.tile(np.eye(3, dtype="f4"), (2, 1)).repeat(64, 1) * np.float32(
        [[1]] * 3 + [[0]] * 3
    )
    save_file({"1.weight": weight, "1.bias": np.zeros(6, "f4")}, tmp_path / "w.safetensors")
    recipe = Run(tmp_path).recipe
    words = [recipe, "model.layers=[flatten, {linear: 6}]", f"data.val={folder}/sorted/train"]
    words.append(f"model.weights={tmp_path}/w.safetensors")
    assert "has 3 classes" in the_error(lockstep("eval", *words, status=2))
    assert top1(*words, "model.classes=6") == 1
    numbered = Run(tmp_path).train()
    assert "has 3 classes" in the_error(lockstep("eval", numbered.out, words[2], status=2))


def test_a_resnets_head_is_held_to_a_plain_file(tmp_path):
    run = Run(tmp_path, "run", "model.name=resnet18", "train.steps=1", "data.val=null").train()
    save_file(run.weights(), tmp_path / "w.safetensors")
    with h5py.File(tmp_path / "val.h5") as file:
        few = write_h5(tmp_path / "few.h5", file["images"][:], file["labels"][:] % 2)
    words = [run.recipe, "model.name=resnet18", f"data.val={few}"]
    process = lockstep("eval", *words, f"model.weights={tmp_path}/w.safetensors", status=2)
    assert "model.classes=6" in the_error(process)
    top1(*words, f"model.weights={run.out}/final.safetensors")


def test_the_files_of_a_kept_run_go_by_its_data_json(tmp_path):
    fixtures = ROOT / "tests/fixtures"
    kept = fixtures / "checkpoint-v1/classifier"
    data = shutil.copytree(fixtures / "data-v1/raw", tmp_path / "raw")
    manifest = json.loads((data / "train.json").read_text())
    manifest["classes"][1] = "stranger"
    (data / "train.json").write_text(json.dumps(manifest))
    recipe, train = kept / "recipe.yaml", f"data.train={data}/train"
    for words in [
        ["eval", kept],
        ["eval", kept, "--weights", 3],
        ["eval", recipe, f"model.weights={kept}/best.safetensors"],
        [
            "train",
            recipe,
            f"out={tmp_path}/fork",
            f"train.from={kept}/checkpoints/step-00000003.h5",
        ],
    ]:
        assert "'stranger'" in the_error(lockstep(*words, train, status=2))
