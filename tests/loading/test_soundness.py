"""Training refuses a held-out split that is the training split, and classes that stay together."""

import shutil

import numpy as np
import pytest

from loading import load, refusal, write_split
from support import write_h5

COUNT = 3000
IMAGES = np.random.default_rng(0).integers(0, 256, (2 * COUNT, 4, 4, 1), dtype=np.uint8)
LABELS = np.arange(COUNT) % 10


def warning(train, **settings):
    return load(train, **{"training": True, "samples": 1, **settings}).stderr


def accepts(train, **settings):
    return warning(train, **settings) == ""


@pytest.mark.parametrize("key", ["val", "test"])
def test_the_training_split_under_another_name(tmp_path, key):
    images = IMAGES[:COUNT]
    order = np.random.default_rng(1).permutation(COUNT)
    plain = write_h5(tmp_path / "train.h5", images, LABELS)
    split = write_split(tmp_path / "train", images, LABELS, 3)
    (tmp_path / "link.h5").symlink_to(plain)
    for train, other in [
        (plain, tmp_path / "link.h5"),
        (plain, shutil.copy(plain, tmp_path / "copy.h5")),
        (plain, write_h5(tmp_path / "reversed.h5", images[::-1].transpose(0, 3, 1, 2), LABELS)),
        (plain, split),
        (split, write_split(tmp_path / "shuffled", images[order], LABELS[order], 2, True)),
        (split, write_split(tmp_path / "first-shard", images[:1000], LABELS[:1000])),
    ]:
        message = refusal(train, training=True, **{key: other})
        assert message.startswith(f"data.{key} ({other}) holds the samples of data.train ({train})")
    assert accepts(plain, rules=1, **{key: tmp_path / "link.h5"})
    assert warning(plain, **{key: plain}).startswith(f"warning: data.{key} is data.train")


def test_other_samples_are_accepted_though_some_are_blank(tmp_path):
    images = IMAGES.copy()
    images[::2] = 0
    train = write_split(tmp_path / "train", images[:COUNT], LABELS)
    other = write_split(tmp_path / "other", images[COUNT:], LABELS)
    assert accepts(train, val=other, test=other)
    assert accepts(train, val_fraction=0.5)


def draw(classes, count, seed):
    """Labels with the long tail that real ones have."""
    weights = 1 / np.arange(1, classes + 1) ** 2
    return np.random.default_rng(seed).choice(classes, count, p=weights / weights.sum())


@pytest.mark.parametrize("settings", [{"shuffle": False}, {"shuffle": True, "shuffle_block": 64}])
@pytest.mark.parametrize("classes, count", [(3, 400), (10, 1000), (100, 6000)])
def test_only_data_in_class_order_is_found(tmp_path, settings, classes, count):
    answer = refusal if settings["shuffle"] else warning
    for seed in range(4):
        drawn = draw(classes, count, seed)
        assert accepts(write_h5(tmp_path / "a.h5", IMAGES[:count], drawn), **settings)
    for labels in np.sort(drawn), np.arange(count) * classes // count:
        plain = write_h5(tmp_path / "a.h5", IMAGES[:count], labels)
        for train in plain, write_split(tmp_path / "train", IMAGES[:count], labels, 5):
            message = answer(train, training=True, val_fraction=0.1, **settings)
            assert f"{train} is stored class by class" in message
    assert accepts(plain, shuffle=True)
    assert accepts(plain, rules=1, **settings)


def test_shards_that_each_hold_few_of_many_classes(tmp_path):
    labels = np.random.default_rng(0).integers(0, 40, 6000) + np.arange(6000) // 1000 * 40
    train = write_split(tmp_path / "train", IMAGES, labels, 6)
    assert "with data.shuffle: false" in warning(train)


def test_blocks_mix_a_tiny_set_and_two_even_classes(tmp_path):
    blocks = {"shuffle": True, "shuffle_block": 64}
    for labels in np.arange(256) // 16, np.arange(COUNT) >= 0.4 * COUNT:
        path = write_h5(tmp_path / "a.h5", IMAGES[: len(labels)], labels)
        assert accepts(path, **blocks)
        assert "class by class" in warning(path)
    rare = write_h5(tmp_path / "a.h5", IMAGES[:COUNT], np.arange(COUNT) >= 0.1 * COUNT)
    assert "class by class" in refusal(rare, training=True, **blocks)
