"""The captioners' losses, gradients and captions, against captioners.py."""

import json

import captioners
import networks
import numpy as np
import peer
import pytest
import torch
import trials
from PIL import Image
from safetensors.torch import save_file
from trials import merged

from support import lockstep, write_recipe
from support.captioning import CAPTIONERS, make_varied_set, narrow_model
from support.captions import read_caption_set

ONE_STEP = {
    "train": {"steps": 1, "batch": 12, "micro_batch": 12},
    "optimizer": {"name": "sgd", "lr": 16.0},  # so that small gradients outweigh weights' rounding
    "scaler": {"init_scale": 64.0},
}


class Data:
    """Samples and their captions, converted for Lockstep and as tensors for PyTorch."""

    def __init__(self, folder, each, **options):
        self.split = make_varied_set(folder, each, **options) / "train"
        self.vocabulary, images = read_caption_set(self.split)
        self.pictures = "regions" not in options
        if self.pictures:
            pixels = [Image.open(folder / "source" / image["name"]) for image in images]
            self.images = peer.normalise(np.stack(pixels), trials.IN_ORDER["data"])
        else:
            files = [folder / "source" / f"{image['id']}.npz" for image in images]
            self.images = captioners.pad_regions(np.load(file)["feat"] for file in files).double()
        self.x = self.images.repeat_interleave(each, 0)
        self.labels = captioners.make_labels(words for image in images for words in image["words"])

    def recipe(self, folder, name, *changes):
        """The decoder's weights are large, so that gates and attention are far from even."""
        model = {**narrow_model(name), "dropout": 0.0}
        recipe = {**trials.IN_ORDER, "out": folder / "run", "model": model}
        if self.pictures:
            model["encoder"] = {"name": "resnet18"}
        else:
            recipe["data"] = {"shuffle": False}
        for change in {"data": {"train": self.split}}, *changes:
            recipe = merged(recipe, change)

        torch.manual_seed(0)
        weights = trials.random_network(recipe["model"], self.x, len(self.vocabulary)).state_dict()
        for key, weight in weights.items():
            if key.startswith("decoder.") and "embedding" not in key:
                weight *= 3
        recipe["model"]["weights"] = folder / "start.safetensors"
        save_file(weights, recipe["model"]["weights"])
        return recipe


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    return Data(tmp_path_factory.mktemp("regions"), each=3, images=[12], regions=(1, 7))


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """The encoder makes a grid of 2 x 2 of each."""
    return Data(tmp_path_factory.mktemp("pictures"), each=2, images=[3], side=36)


def run_pytorch(recipe, precision, samples):
    """The run, and the loss of each token."""
    logits = []

    def adapt(model):
        model.decoder.words.register_forward_hook(lambda _, x, y: logits.append(y.detach()))

    run = peer.train(recipe, precision, samples=samples, adapt=adapt)
    labels = samples[1][: recipe["train"]["batch"]]
    labels = labels[labels != captioners.IGNORED]
    return run, torch.nn.functional.cross_entropy(logits[0].double(), labels, reduction="none")


def check_one_step(data, folder, name, precisions, changes=None):
    recipe = data.recipe(folder, name, ONE_STEP, changes or {})
    trials.condition(recipe, data.x[: recipe["train"]["batch"]])
    exact, exact_losses = run_pytorch(recipe, "fp64", (data.x, data.labels))
    for precision in precisions:
        recipe = merged(recipe, {"out": folder / precision, "precision": precision})
        pytorch, losses = run_pytorch(recipe, precision, (data.x, data.labels))
        trials.assert_as_accurate(recipe, pytorch, exact, losses - exact_losses)


@pytest.mark.parametrize("name", CAPTIONERS)
def test_one_step_over_varying_regions(regions, name, tmp_path):
    check_one_step(regions, tmp_path, name, ["fp32", "bf16", "fp16"])


def test_one_step_with_the_doubly_stochastic_penalty(regions, tmp_path):
    penalty = {"model": {"doubly_stochastic": 0.5}}
    check_one_step(regions, tmp_path, "sat", ["fp32", "bf16", "fp16"], penalty)


@pytest.mark.parametrize("name", CAPTIONERS)
def test_one_step_through_the_encoder(pictures, name, tmp_path):
    changes = {"train": {"batch": 6, "micro_batch": 6}}
    if name == "sat":
        changes["model"] = {"doubly_stochastic": 0.5}
    check_one_step(pictures, tmp_path, name, ["fp32"], changes)


def test_an_encoder_normalises_over_consecutive_samples(tmp_path):
    """Although the decoder takes the longest first."""
    data = Data(tmp_path, each=2, images=[6], side=36)
    lengths = (data.labels != captioners.IGNORED).sum(1)
    assert lengths[4:].max() > lengths[:4].min()
    train = {"micro_batch": "auto", "norm_batch": 4}
    recipe = data.recipe(tmp_path, "sat", ONE_STEP, {"train": train})
    ours = trials.train(recipe)
    exact = peer.train(recipe, "fp64", samples=(data.x, data.labels))
    assert ours.column("loss") == pytest.approx(exact.column("loss"), rel=1e-5)
    for name, error in trials.update_errors(recipe, ours.weights, exact.weights).items():
        behind_relus = name.startswith("encoder.") and "running_" not in name
        assert error < (5e-2 if behind_relus else 2e-4), name  # rounding may tip one over


FROZEN = {
    "nic": ["decoder.embedding"],
    "sat": ["decoder.attention.keys", "decoder.first_h", "decoder.lstm.hidden"],
    "adaatt": ["decoder.regions", "decoder.attention", "decoder.sentinel"],
    "butd": ["decoder.attention_lstm", "decoder.words"],
}


@pytest.mark.parametrize("name", CAPTIONERS)
def test_uneven_micro_batches_and_frozen_layers(regions, name, tmp_path):
    """Two epochs of a full and a short step, which call for many shapes of plan."""
    changes = {
        "model": {"freeze": FROZEN[name], "unfreeze": [{"after_epochs": 1, "layers": ["decoder"]}]},
        "train": {"epochs": 2, "batch": 23, "micro_batch": 10, "label_smoothing": 0.1},
        "optimizer": {"name": "sgd", "lr": 0.5, "momentum": 0.9},
    }
    recipe = regions.recipe(tmp_path, name, changes)
    ours = trials.train(recipe)
    exact = peer.train(recipe, "fp64", samples=(regions.x, regions.labels))
    for key in "loss", "grad_norm":
        assert ours.column(key) == pytest.approx(exact.column(key), rel=1e-4)
    assert max(trials.update_errors(recipe, ours.weights, exact.weights).values()) < 1e-4


SEARCHES = [
    {"beam": 1, "max_length": 8, "length_penalty": 1.0},
    {"beam": 3, "max_length": 8, "length_penalty": 1.0},
    {"beam": 5, "max_length": 6, "length_penalty": 0.5},
]


def check_search(data, recipe, search):
    """Returns the captions. Evaluation's loss is checked on the way."""
    changes = {"generate": search, "data": {"val": data.split}, "train": {"micro_batch": 5}}
    path = write_recipe(recipe["out"].with_suffix(".yaml"), merged(recipe, changes))
    results = path.with_name("results.json")
    scores = json.loads(lockstep("eval", path, "--results", results).stdout)

    model = networks.build(recipe["model"], data.x).double().eval()
    assert scores["loss"] == pytest.approx(model.mean_loss(data.x, data.labels).item(), rel=1e-5)
    captions = [[data.vocabulary[w] for w in model.caption(x, **search)] for x in data.images]
    assert [each["caption"].split() for each in json.loads(results.read_text())] == captions
    return captions


@pytest.mark.parametrize("name", CAPTIONERS)
def test_search_picks_the_same_captions(regions, name, tmp_path):
    """After a little training, so that captions end at various lengths."""
    brief = {"train": {"steps": 12, "batch": 36}, "optimizer": {"name": "adam", "lr": 0.005}}
    recipe = regions.recipe(tmp_path, name, brief)
    trials.launch(recipe)
    recipe["model"]["weights"] = recipe["out"] / "final.safetensors"
    greedy, narrow, wide = (check_search(regions, recipe, search) for search in SEARCHES)
    assert greedy != narrow != wide
    lengths = {len(caption) for caption in greedy + narrow}
    assert len(lengths) > 2 and 8 in lengths


def test_search_through_the_encoder(pictures, tmp_path):
    check_search(pictures, pictures.recipe(tmp_path, "sat", ONE_STEP), SEARCHES[1])
