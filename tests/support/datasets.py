"""Makes sources for lockstep-data, and reads what it writes with h5py alone."""

import gzip
import io
import json
import struct
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
from PIL import Image


def write_idx_files(folder, count):
    """Noise, as the four files of MNIST."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    for split in "train", "t10k":
        images = random.integers(256, size=(count, 28, 28))
        for kind, array in ("images-idx3", images), ("labels-idx1", np.arange(count) % 10):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            content = gzip.compress(header + array.astype(np.uint8).tobytes())
            (folder / f"{split}-{kind}-ubyte.gz").write_bytes(content)
    return folder


def picture(seed, height=8, width=8, kind="PNG", **options):
    """The bytes of an image file of seeded noise."""
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def class_files(classes=("cat", "dog", "émeu"), each=4, **options):
    """{"cat/0.png": bytes, ...}, all different and in the order of their names."""
    names = [f"{name}/{index}.png" for name in classes for index in range(each)]
    return {name: picture(seed, **options) for seed, name in enumerate(sorted(names))}


def under(prefix, files):
    return {prefix + name: data for name, data in files.items()}


def flipped(data, place):
    """With one bit of that byte changed."""
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def tar_bytes(files, compression=""):
    """A value of `files` is bytes, or (tarfile type, target) for a link."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=f"w:{compression}") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (entry.type, entry.linkname), data = data, b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


def zip_bytes(files, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def cut(items, offsets):
    return np.split(items[:], offsets[1:-1])


def read_shards(split):
    """The manifest, labels and images (arrays, or files' bytes) of DIR/SPLIT."""
    manifest = json.loads(Path(f"{split}.json").read_text())
    labels, images = [], []
    for shard in manifest["shards"]:
        with h5py.File(split.parent / shard["file"]) as file:
            assert len(file["labels"]) == shard["samples"]
            labels += file["labels"][:].tolist()
            if manifest["storage"] == "raw":
                images += list(file["images"][:])
            else:
                images += [part.tobytes() for part in cut(file["encoded"], file["offsets"])]
    return manifest, labels, images


def read_split(split):
    """As read_shards, with the classes' names."""
    manifest, labels, images = read_shards(split)
    classes = manifest["classes"]
    assert manifest["class_counts"] == np.bincount(labels, minlength=len(classes)).tolist()
    names = [classes[label] for label in labels]
    return SimpleNamespace(
        manifest=manifest, classes=classes, labels=labels, names=names, images=images
    )


def contents(folder):
    """Every file of a directory, hidden ones too."""
    return {path.name: path.read_bytes() for path in folder.iterdir()}
