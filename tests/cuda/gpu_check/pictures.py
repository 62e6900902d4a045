"""Made-up JPEG files, converted once for all rows."""

import json
import os
import random
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trial import Skipped, Trial

COLOURS = {
    "blue": (50, 50, 210),
    "green": (50, 190, 50),
    "grey": (120, 120, 120),
    "red": (210, 50, 50),
}
CAPTIONS = {
    "blue": "a blue sky with no clouds",
    "green": "some green grass in a wide field",
    "grey": "a wall of grey stone",
    "red": "a red door at the end of a street",
}


def pillow() -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise Skipped("making pictures takes Pillow") from None
    return Image


def texture(seed: int, size: tuple[int, int]) -> Any:
    """Noise at several scales, which makes a JPEG file as large as a photograph's."""
    image, draw = pillow(), random.Random(seed)
    picture = None
    for side, weight in (4, 1), (32, 0.35), (max(size) // 2, 0.2):
        layer = image.frombytes("RGB", (side, side), draw.randbytes(3 * side * side))
        layer = layer.resize(size, image.BICUBIC)
        picture = image.blend(picture, layer, weight) if picture else layer
    return picture


def save_coloured(path: Path, number: int) -> None:
    picture = texture(number, (40, 36))
    plain = pillow().new("RGB", picture.size, COLOURS[colour_of(number)])
    path.parent.mkdir(parents=True, exist_ok=True)
    pillow().blend(picture, plain, 0.5).save(path, quality=90)


def colour_of(number: int) -> str:
    return list(COLOURS)[number % len(COLOURS)]


def numbers(trial: Trial) -> dict[str, range]:
    """The training split ends in a short step."""
    train, val = (20, 4) if trial.options.small else (200, 40)
    return {"train": range(train), "val": range(train, train + val)}


def shared(make: Callable[[Trial, Path], None]) -> Callable[[Trial], Path]:
    """The folder has the files in `source`, and what they were converted to beside it."""

    def find(trial: Trial) -> Path:
        folder = trial.check.folder / "data" / make.__name__
        with trial.check.data_lock:
            if not folder.exists():
                draft = trial.folder / make.__name__
                (draft / "source").mkdir(parents=True)
                make(trial, draft)
                folder.parent.mkdir(exist_ok=True)
                draft.rename(folder)
        return folder

    return find


def convert(trial: Trial, command: str, source: Path, out: Path, *options: object) -> None:
    trial.run(trial.program("lockstep-data"), command, source, "--out", out, *options)


@shared
def classes(trial: Trial, folder: Path) -> None:
    for split, members in numbers(trial).items():
        for number in members:
            save_coloured(folder / f"source/{split}/{colour_of(number)}/{number}.jpg", number)
        convert(trial, "folder", folder / "source" / split, folder, "--split", split)


@shared
def captions(trial: Trial, folder: Path) -> None:
    for split, members in numbers(trial).items():
        for number in members:
            save_coloured(folder / f"source/{split}/{number}.jpg", number)
        listing = {
            "images": [{"id": i, "file_name": f"{i}.jpg"} for i in members],
            "annotations": [
                {"id": i, "image_id": i, "caption": CAPTIONS[colour_of(i)]} for i in members
            ],
        }
        (folder / f"source/captions_{split}.json").write_text(json.dumps(listing))
    convert(trial, "coco", folder / "source", folder, "--min-count", 1)


@shared
def photographs(trial: Trial, folder: Path) -> None:
    """Twenty steps of them, at the size to which ImageNet is commonly scaled for storing."""
    height = trial.options.pixels * 8 // 7
    paths = [folder / f"source/class{i % 10}/{i}.jpg" for i in range(20 * trial.options.batch)]
    for number, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        if number < 100:
            texture(number, (height * 4 // 3, height)).save(path, quality=90)
        else:
            os.link(paths[number % 100], path)
    convert(trial, "folder", folder / "source", folder)


@shared
def one_batch(trial: Trial, folder: Path) -> None:
    """As pixels and in a known order, so that PyTorch can be given the same bytes."""
    side, count = trial.options.pixels, trial.options.batch
    pixels = b"".join(texture(number, (side, side)).tobytes() for number in range(count))
    files = {
        "train-images-idx3-ubyte": struct.pack(">5I", 0x804, count, side, side, 3) + pixels,
        "train-labels-idx1-ubyte": struct.pack(">2I", 0x801, count)
        + bytes(7 * number % 10 for number in range(count)),
    }
    for name, content in files.items():
        (folder / "source" / name).write_bytes(content)
    convert(trial, "mnist", folder / "source", folder, "--keep-order")
