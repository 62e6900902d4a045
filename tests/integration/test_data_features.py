"""lockstep-data features, and what training asks of caption sets."""

import io
import json

import numpy as np
import pytest

from support import lockstep, lockstep_data, write_recipe
from support.captions import make_caption_set, read_caption_set
from support.datasets import flipped, write_files, zip_bytes

FEATURES = np.random.default_rng(0).normal(size=(6, 8))


def saved(save=np.save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def npy(array):
    return saved(np.save, array)


def convert(folder, files, *options, **launch):
    """Image number i is called "image<i>.jpg", and has the id i."""
    images = [{"id": i, "file_name": f"image{i}.jpg"} for i in range(len(files))]
    annotations = [{"image_id": i, "caption": "a b"} for i in range(len(files))]
    text = json.dumps({"images": images, "annotations": annotations})
    source = write_files(folder / "source", files | {"captions_train.json": text.encode()})
    words = ["features", source, "--out", folder, "--min-count", 1, *options]
    return lockstep_data(*words, **launch).stderr


def test_every_way_to_save_features(tmp_path):
    single = FEATURES.astype("f4")
    cases = {
        "0.npy": (npy(single[:2]), single[:2]),
        "image1.npy": (npy(FEATURES), single),
        "image2.jpg.npy": (npy(FEATURES[:3].astype("f2")), FEATURES[:3].astype("f2")),
        "3.npy": (npy(np.asfortranarray(single.reshape(2, 3, 8)).astype(">f4")), single),
        "4.npy": (saved(np.lib.format.write_array, single[0], version=(2, 0)), single[:1]),
        "5.npz": (saved(np.savez, single[:4]), single[:4]),
        "6.npz": (saved(np.savez_compressed, info=np.array({}), bbox=single, x=-single), -single),
    }
    convert(tmp_path, {name: data for name, (data, _) in cases.items()}, "--shard-samples", 2)
    images = sorted(read_caption_set(tmp_path / "train")[1], key=lambda image: image["id"])
    for image, (_, expected) in zip(images, cases.values(), strict=True):
        np.testing.assert_array_equal(image["data"], expected)
    assert "regions  1 to 6" in lockstep_data("inspect", tmp_path / "train").stdout
    lockstep_data("verify", tmp_path / "train")


def test_choosing_the_array(tmp_path):
    files = {"0.npz": saved(np.savez, pooled=FEATURES, boxes=FEATURES[:, :4])}
    assert "its arrays are pooled, boxes" in convert(tmp_path, files, status=2)
    convert(tmp_path, files, "--array", "boxes")
    assert read_caption_set(tmp_path / "train")[1][0]["data"].shape == (6, 4)


def test_a_split_shares_no_features_with_an_earlier_one(tmp_path):
    files = {"0.npy": npy(FEATURES)}
    convert(tmp_path, files)
    assert "0.npy would be in both" in convert(tmp_path, files, "--split", "val", status=2)
    convert(tmp_path, {"0.npy": npy(FEATURES[1:])}, "--split", "val")


BAD = {
    "pickled objects are never loaded": npy(np.array({"feat": FEATURES})),
    "of type '<i8'": npy(np.ones((2, 8), "i8")),
    "needs 384 bytes, but it has 383": npy(FEATURES)[:-1],
    "beyond the limit": npy(FEATURES).replace(
        b"(6, 8), }" + b" " * 18, b"(" + b"9" * 19 + b", 8), }"
    ),
    "needs 384 bytes, but it has 1000384": zip_bytes({"x.npy": npy(FEATURES) + bytes(10**6)}),
    "the array is empty": npy(FEATURES[:0]),
    "region 5 has a value that is not a finite": npy(FEATURES * ([[1]] * 5 + [[1e300]])),
    "its regions have 4 features": npy(FEATURES[:, :4]),
    "damaged .npz file: ZIP bad CRC": flipped(saved(np.savez, FEATURES), 304),
    "a damaged .npz file": saved(np.savez, FEATURES)[:-40],
    "not an .npy": b"\x80\x04}.",
}


@pytest.mark.parametrize("message", BAD)
def test_bad_features_are_named(tmp_path, message):
    said = convert(tmp_path, {"0.npy": npy(FEATURES), "1.npz": BAD[message]}, status=2)
    assert "source/1.npz: " in said and message in said


def test_splits_must_fit_each_other(tmp_path):
    features = make_caption_set(tmp_path / "features", regions=(2, 3))
    others = {
        "has another vocabulary": {"regions": (2, 3), "images": (1, 1)},
        "a region has 16 features": {"regions": (2, 3), "width": 8},
        "holds images with captions": {},
    }
    recipe = {
        "out": str(tmp_path / "run"),
        "model": {"name": "butd"},
        "data": {"train": str(features / "train")},
        "train": {"steps": 1, "batch": 2},
    }
    path = write_recipe(tmp_path / "recipe.yaml", recipe)
    lockstep("plan", path)
    for number, (message, options) in enumerate(others.items()):
        other = make_caption_set(tmp_path / str(number), **options)
        assert message in lockstep("plan", path, f"data.val={other}/val", status=2).stderr
    said = lockstep("plan", path, "data.train_transform=[random_flip]", status=2).stderr
    assert "data.train_transform" in said and "take no transforms" in said
