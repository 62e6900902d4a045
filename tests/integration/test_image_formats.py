"""Both programs take every image format. tests/loading compares the pixels with Pillow's."""

import json

from PIL import Image
from tiny import Run, samples

from support import lockstep, lockstep_data


def test_the_same_picture_in_any_format_converts_and_predicts_alike(tmp_path):
    image = Image.fromarray(samples(1)[0][0])
    paths = [tmp_path / f"set/class/0.{end}" for end in ("png", "tif", "webp", "bmp", "gif", "ppm")]
    paths[0].parent.mkdir(parents=True)
    for path in paths:
        image.save(path, lossless=True)
    lockstep_data("folder", tmp_path / "set", "--out", tmp_path / "shards")
    assert json.loads((tmp_path / "shards/train.json").read_text())["samples"] == len(paths)

    run = Run(tmp_path, "run", "train.epochs=1")
    lockstep("train", run.recipe, *run.overrides)
    lines = lockstep("predict", run.out, *paths).stdout.splitlines()
    first, *others = (json.loads(line)["top"] for line in lines)
    assert others == [first] * 5
