"""lockstep-data folder: where images and classes come from, and how they are stored."""

import gzip
import io
import struct
import tarfile
import unicodedata
import zipfile
import zlib
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image, ImageOps

from support import lockstep_data
from support.datasets import (
    class_files,
    contents,
    flipped,
    picture,
    read_split,
    tar_bytes,
    under,
    write_files,
    zip_bytes,
)

FILES = class_files()
CLASSES = ["cat", "dog", "émeu"]
NAMES = [name.split("/")[0] for name in FILES]
BACKWARDS = dict(reversed(FILES.items()))


def convert(folder, files, *options, source="", ordered=True, **checks):
    """`source` leads from the folder of `files` to what is converted."""
    path = write_files(folder / "source", files) / source
    order = ["--keep-order"] if ordered else []
    return lockstep_data("folder", path, "--out", folder / "out", *order, *options, **checks)


def by_class(pack, extension):
    return {
        name + extension: pack({k.split("/")[1]: v for k, v in FILES.items() if name in k})
        for name in CLASSES
    }


def piped_zip(files):
    """A zip whose sizes follow the data, as streaming writers make it."""

    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    pipe = Pipe()
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return pipe.getvalue()


JUNK = {
    ".ipynb_checkpoints/0.png": picture(90),
    "cat/.ipynb_checkpoints/0-checkpoint.png": picture(91),
    "cat/._0.png": b"\0\5\26\7",
    "dog/Thumbs.db": b"\xd0\xcf",
    "dog/notes.txt": b"good dogs",
    "__MACOSX/cat/0.png": b"\0\5\26\7",
    "annotations/0.xml": b"<a/>",
    "preview.png": picture(92),
}
SOURCES = {
    "": FILES | JUNK,
    "a.tar": tar_bytes(BACKWARDS | JUNK),
    "dotted.tar": tar_bytes(under("./", FILES)),
    "wrapped.tar": tar_bytes(under("pets/images/", FILES)),
    "climbing.tar": tar_bytes(under("../../", FILES)),
    "absolute.tar": tar_bytes(under("/", FILES)),
    "a.tgz": tar_bytes(FILES | JUNK, "gz"),
    "a.tar.bz2": tar_bytes(FILES, "bz2"),
    "a.tar.xz": tar_bytes(FILES, "xz"),
    "a.zip": zip_bytes(BACKWARDS | JUNK),
    "stored.zip": zip_bytes(FILES, zipfile.ZIP_STORED),
    "piped.zip": piped_zip(BACKWARDS),
    "long.zip": zip_bytes(under("x" * 600 + "/", FILES)),
    "macos.tar": tar_bytes({unicodedata.normalize("NFD", k): v for k, v in FILES.items()}),
    "tars.tar": tar_bytes(by_class(tar_bytes, ".tar")),
    "tars.tar.gz": tar_bytes(by_class(tar_bytes, ".tar"), "gz"),
    "tgzs.tar": tar_bytes(by_class(lambda files: tar_bytes(files, "gz"), ".tar.gz")),
    "zips.tar": tar_bytes(by_class(zip_bytes, ".zip")),
    "nameless.tar": tar_bytes({"inner.tar": tar_bytes({"": picture(0)} | FILES)}),
    "zip.zip": zip_bytes({"train.zip": piped_zip(FILES)}),
    "tars": under("tars/", by_class(tar_bytes, ".tar")),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_packing_gives_the_same_split(tmp_path, source):
    files = SOURCES[source]
    files = files if isinstance(files, dict) else {source: files}
    convert(tmp_path, files, "--shard-samples", 5, source=source, env={"LC_ALL": "C"})
    split = read_split(tmp_path / "out/train")
    assert (split.classes, split.names, split.images) == (CLASSES, NAMES, list(FILES.values()))
    assert split.manifest["shape"] == [8, 8, 3]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "source"]


def test_files_are_read_by_content_and_nested_folders_belong_to_their_class(tmp_path):
    files = {
        "car/a/1.JPEG": picture(1),
        "car/b/2.PNG": picture(2, kind="JPEG"),
        "ship/a/3.Jpg": picture(3, 4, 9),
        "train/steam/4.png": picture(4),
    }
    convert(tmp_path, files)
    split = read_split(tmp_path / "out/train")
    assert (split.names, split.images) == (["car", "car", "ship", "train"], list(files.values()))
    assert "shape" not in split.manifest


def test_later_splits_keep_the_class_numbers(tmp_path):
    files = under("train/", FILES) | under("valid/", class_files(["émeu", "dog"], each=1))
    convert(tmp_path, files)
    convert(tmp_path, files, "--split", "val")
    assert read_split(tmp_path / "out/train").names == NAMES
    val = read_split(tmp_path / "out/val")
    assert (val.classes, val.labels) == (CLASSES, [1, 2])
    assert "none is named 'test'" in convert(tmp_path, {}, "--split", "test", status=2).stderr
    result = convert(tmp_path, {"test/yak/0.png": picture(0)}, "--split", "test", status=2)
    assert "'yak' is not one of the 3 classes of" in result.stderr


def test_a_folder_within_an_archive(tmp_path):
    files = {"a.tar": tar_bytes(under("one/", FILES) | under("two/", class_files(["ant", "bee"])))}
    convert(tmp_path, files, source="a.tar/two")
    assert read_split(tmp_path / "out/train").classes == ["ant", "bee"]
    assert "no folder 'three'" in convert(tmp_path, {}, source="a.tar/three", status=2).stderr


@pytest.mark.parametrize("compression", ["", "gz"])
def test_links_in_a_tar_stand_for_their_targets(tmp_path, compression):
    files = {
        "cat/0.png": picture(0),
        "cat/1.png": picture(1),
        "dog/hard.png": (tarfile.LNKTYPE, "cat/0.png"),
        "dog/soft.png": (tarfile.SYMTYPE, "../cat/1.png"),
        "dog/outside.png": (tarfile.SYMTYPE, str(write_files(tmp_path, FILES) / "cat/2.png")),
    }
    convert(tmp_path, {"a": tar_bytes(files, compression)}, "--skip-bad", source="a")
    split = read_split(tmp_path / "out/train")
    expected = [(label, picture(seed)) for label in (0, 1) for seed in (0, 1)]
    assert sorted(zip(split.labels, split.images, strict=True)) == sorted(expected)
    assert "dog/outside.png" in (tmp_path / "out/train.skipped.txt").read_text()


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    write_files(tmp_path / "source", class_files(["cat"]))
    (tmp_path / "source/dog").symlink_to(write_files(tmp_path / "far", FILES) / "dog")
    convert(tmp_path, {})
    assert read_split(tmp_path / "out/train").manifest["class_counts"] == [4, 4]
    (tmp_path / "source/cat/up").symlink_to("..")
    assert "cat/up: a link to a folder that holds it" in convert(tmp_path, {}, status=2).stderr


def test_names_that_are_not_text_stay_apart_and_harmless(tmp_path):
    names = ["a\x1b[2J", "caf\udce8", "caf\udce9"]
    result = convert(tmp_path, class_files(names) | {"a\x1b[2J/\n.png": b""}, "--skip-bad")
    assert read_split(tmp_path / "out/train").classes == ["a%1B[2J", "caf%E8", "caf%E9"]
    assert "\x1b" not in result.stderr
    assert len((tmp_path / "out/train.skipped.txt").read_text().splitlines()) == 1


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    return picture(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture(0)[33:]


BAD = {
    "cut.jpg": picture(0, 64, 64, "JPEG")[:-600],
    "cut.png": picture(0, 64, 64)[:-600],
    "empty.jpg": b"",
    "huge.png": huge_png(),
    "other.heic": b"\0\0\0\x18ftypheic",
    "page.jpg": b"<html>404</html>",
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_image_is_named_and_fails_the_run(tmp_path, name):
    result = convert(tmp_path, FILES | {f"dog/{name}": BAD[name]}, status=2)
    assert f"source/dog/{name}: " in result.stderr and "--skip-bad" in result.stderr
    assert contents(tmp_path / "out") == {}


def test_skip_bad_lists_what_it_leaves_out(tmp_path):
    result = convert(tmp_path, FILES | under("dog/", BAD), "--skip-bad", "--shard-samples", 2)
    split = read_split(tmp_path / "out/train")
    assert (split.names, split.images) == (NAMES, list(FILES.values()))
    assert [s["file"] for s in split.manifest["shards"]] == [f"train-0000{i}.h5" for i in range(6)]
    listed = (tmp_path / "out/train.skipped.txt").read_text().splitlines()
    assert [line.split(": ")[0] for line in listed] == [f"dog/{name}" for name in BAD]
    assert all(line in result.stderr for line in listed)


def nested(depth):
    return tar_bytes(FILES if depth == 1 else {"inner.tar": nested(depth - 1)})


def bomb():
    entry = tarfile.TarInfo("cat/big.png")
    entry.size = 2**40
    return gzip.compress(entry.tobuf(tarfile.GNU_FORMAT) + bytes(2**20))


STORED = zip_bytes(FILES, zipfile.ZIP_STORED)
REFUSED = {
    "nested deeper than the limit of 4": nested(5),
    "cat/big.png: larger than the limit": bomb(),
    "Truncated": tar_bytes(FILES)[:2700],
    "its end mark is missing": tar_bytes(FILES)[:2048],
    "gzip data ends too early": tar_bytes(FILES, "gz")[:-4],
    "not a whole tar or zip": zip_bytes(FILES)[:-100],
    "bad CRC": flipped(STORED, STORED.index(FILES["dog/1.png"]) + len(FILES["dog/1.png"]) - 1),
    "in no class folder; give --labels": tar_bytes({"0.png": picture(0)}),
    "a: no images": tar_bytes({"cat/0.txt": b""}),
    "2.png: it is in no class folder": tar_bytes(dict.fromkeys(["2.png", "3.png", "a/1.png"], b"")),
    "lies beside class folders": tar_bytes(FILES | {"backup.zip": zip_bytes(FILES)}),
    "every image is bad": tar_bytes(under("dog/", BAD)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_source_is_refused(tmp_path, cause):
    options = ["--skip-bad"] if "every" in cause else []
    result = convert(tmp_path, {"a": REFUSED[cause]}, *options, source="a", status=2)
    assert cause in result.stderr
    assert not (tmp_path / "out/train.json").exists()


def test_nesting_up_to_the_limit(tmp_path):
    convert(tmp_path, {"a": nested(4)}, source="a")
    assert read_split(tmp_path / "out/train").names == NAMES


def upright(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")


def turned(seed, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(seed, 40, 60, kind, exif=exif)


def test_short_side_scales_only_what_is_larger(tmp_path):
    files = {"a/0.png": picture(0, 40, 90), "a/1.png": picture(1, 20, 90)}
    files["b/2.jpg"] = turned(2, "JPEG")
    convert(tmp_path, files, "--short-side", 20, "--quality", 80)
    split = read_split(tmp_path / "out/train")
    assert split.manifest["exif_orientation"] == "on_decode"
    lossless = upright(files["a/0.png"]).resize((45, 20), Image.BILINEAR)
    assert np.array_equal(upright(split.images[0]), lossless)
    assert split.images[1] == files["a/1.png"]
    lossy = io.BytesIO()
    upright(files["b/2.jpg"]).resize((20, 30), Image.BILINEAR).save(lossy, "JPEG", quality=80)
    difference = np.asarray(upright(split.images[2]), int) - upright(lossy.getvalue())
    assert np.abs(difference).mean() < 1


@pytest.mark.parametrize("kind", ["TIFF", "WEBP", "BMP", "GIF", "PPM"])
def test_other_formats_are_kept_and_scaled_without_loss(tmp_path, kind):
    data = picture(0, 40, 60, kind, lossless=True)
    convert(tmp_path, {f"a/0.{kind}": data})
    assert read_split(tmp_path / "out/train").images == [data]
    convert(tmp_path, {}, "--short-side", 20)
    scaled = upright(read_split(tmp_path / "out/train").images[0])
    assert np.array_equal(scaled, upright(data).resize((30, 20), Image.BILINEAR))


def test_twelve_bits_in_sixteen_are_neither_black_nor_clipped(tmp_path):
    values = np.linspace(0, 4095, 64).astype(np.uint16).reshape(8, 8)
    file = io.BytesIO()
    Image.fromarray(values).save(file, "TIFF")
    assert "--white 4095" in convert(tmp_path, {"a/0.tif": file.getvalue()}, status=2).stderr
    assert "4095, above --white 1023" in convert(tmp_path, {}, "--white", 1023, status=2).stderr
    convert(tmp_path, {}, "--white", 4095)
    grey = np.asarray(upright(read_split(tmp_path / "out/train").images[0]))[..., 0]
    assert np.array_equal(grey, np.round(values / 4095 * 255))


def test_raw_pixels(tmp_path):
    convert(tmp_path, FILES, "--raw")
    split = read_split(tmp_path / "out/train")
    assert np.array_equal(split.images, [upright(data) for data in FILES.values()])
    assert split.manifest["exif_orientation"] == "applied"
    odd = {"dog/9.jpg": turned(9, "JPEG")}
    result = convert(tmp_path, odd, "--raw", "--skip-bad", status=2)
    assert "dog/9.jpg: it is 60 x 40" in result.stderr and "--size" in result.stderr
    convert(tmp_path, {}, "--size", 12)
    square = upright(odd["dog/9.jpg"]).resize((12, 18), Image.BILINEAR).crop((0, 3, 12, 15))
    assert np.abs(read_split(tmp_path / "out/train").images[8].astype(int) - square).max() <= 1


@pytest.mark.parametrize(
    ("split", "options", "mixed"),
    [("train", [], True), ("extra", [], True), ("val", [], False), ("test", ["--shuffle"], True)],
)
def test_what_may_be_trained_on_is_shuffled(tmp_path, split, options, mixed):
    convert(tmp_path, FILES, "--split", split, *options, ordered=False)
    split = read_split(tmp_path / "out" / split)
    assert (sum(a != b for a, b in pairwise(split.names)) > 4) == mixed
    pairs = sorted(zip(split.names, split.images, strict=True))
    assert pairs == sorted(zip(NAMES, FILES.values(), strict=True))


def test_a_compressed_tar_keeps_its_order(tmp_path):
    convert(tmp_path, {"a": tar_bytes(FILES, "gz")}, source="a", ordered=False)
    assert read_split(tmp_path / "out/train").images == list(FILES.values())
    result = convert(tmp_path, {}, "--shuffle", source="a", ordered=False, status=2)
    assert "can be read only in order" in result.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--split", "../train"], "--split takes a name"),
        (["--size", "8", "--short-side", "8"], "either --size or --short-side"),
        (["--labels", "absent.csv"], "absent.csv: no such file"),
        (["--shuffle"], "either --shuffle or --keep-order"),
        (["--where", "fold=1"], "--where needs --labels"),
        (["--quality", "50"], "--quality is for"),
        (["--shard-mb", "0"], "--shard-mb takes a whole number"),
    ],
)
def test_wrong_options(tmp_path, options, cause):
    assert cause in convert(tmp_path, FILES, *options, status=2).stderr


def test_real_photos(tmp_path, real_data):
    photos = real_data("photos")
    rows = [line.split() for line in (photos / "labels.txt").read_text().splitlines()]
    command = ["folder", photos / "photos.tar", "--out", tmp_path, "--keep-order"]
    lockstep_data(*command, "--classes", photos / "synset_words.txt")
    lockstep_data(*command, "--split", "val")
    lockstep_data(*command, "--split", "all", "--labels", photos / "labels.txt")
    for split, folder in [("train", "samples/"), ("val", "val/"), ("all", "")]:
        expected = [int(label) for name, label in rows if name.startswith(folder)]
        assert read_split(tmp_path / split).labels == expected
