"""lockstep-data mnist and cifar."""

import gzip
import os
import pickle
import struct

import numpy as np
import pytest

from support import lockstep_data
from support.datasets import contents, flipped, read_split, tar_bytes, under, write_files, zip_bytes

RANDOM = np.random.default_rng(1)
DIGITS = RANDOM.integers(0, 256, (30, 5, 7), np.uint8)
PLANES = RANDOM.integers(0, 256, (12, 3072), np.uint8)
PIXELS = PLANES.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
LABELS = {"labels": 10, "fine_labels": 100, "coarse_labels": 20}
LABELS = {key: RANDOM.integers(0, count, 12).tolist() for key, count in LABELS.items()}


def idx(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def idx_files(pattern="{}-{}-idx{}-ubyte", test="t10k", pack=bytes, first=0):
    labels = np.arange(30, dtype=np.uint8) % 4 + first
    files = {}
    for split, rows in [("train", slice(20)), (test, slice(20, 30))]:
        files[pattern.format(split, "images", 3)] = pack(idx(DIGITS[rows]))
        files[pattern.format(split, "labels", 1)] = pack(idx(labels[rows]))
    return files


def convert(command, folder, files, *options, **checks):
    source = write_files(folder / "source", files)
    source = source / next(iter(files)) if len(files) == 1 else source
    return lockstep_data(command, source, "--out", folder / "out", *options, **checks)


GZIPPED = idx_files("{}-{}-idx{}-ubyte.gz", pack=gzip.compress)
MNIST_FORMS = {
    "plain": idx_files(),
    "gzipped": GZIPPED,
    "unpacked by a browser": idx_files("{}-{}-idx{}-ubyte.gz"),
    "two gzip streams": idx_files(pack=lambda x: gzip.compress(x[:9]) + gzip.compress(x[9:])),
    "dotted": idx_files("{}-{}.idx{}-ubyte"),
    "prefixed": idx_files("femnist-{}-{}-idx{}-ubyte", test="test"),
    "torchvision": {f"MNIST/raw/{name}": data for name, data in (GZIPPED | idx_files()).items()},
    "zip": {"mnist.zip": zip_bytes(GZIPPED)},
}


@pytest.mark.parametrize("form", MNIST_FORMS)
def test_mnist(tmp_path, form):
    convert("mnist", tmp_path, MNIST_FORMS[form], "--shard-samples", 8, "--keep-order")
    train, test = (read_split(tmp_path / "out" / split) for split in ("train", "test"))
    assert np.array_equal(train.images + test.images, DIGITS[..., None])
    assert train.labels + test.labels == [index % 4 for index in range(30)]
    assert train.classes == test.classes == ["0", "1", "2", "3"]
    assert [shard["samples"] for shard in train.manifest["shards"]] == [8, 8, 4]


def test_mnist_with_one_split_and_class_names_on_two_ranks(tmp_path):
    (tmp_path / "names.txt").write_text("top\ntrouser\npullover\ndress\ncoat\n")
    files = {name: data for name, data in GZIPPED.items() if "t10k" in name}
    convert("mnist", tmp_path, files, "--classes", tmp_path / "names.txt", ranks=2)
    assert sorted(contents(tmp_path / "out")) == ["test-00000.h5", "test.json"]
    assert read_split(tmp_path / "out/test").names[:2] == ["top", "trouser"]


def test_classes_named_by_numbers_are_still_in_the_labels_order(tmp_path):
    (tmp_path / "names.txt").write_text("50\n20\n10\n5\n")
    convert("mnist", tmp_path, idx_files(), "--classes", tmp_path / "names.txt")
    assert read_split(tmp_path / "out/test").names[:4] == ["50", "20", "10", "5"]


@pytest.mark.parametrize("classes", ["1234", "abcd"])
def test_emnist_is_turned_upright_and_its_letters_count_from_one(tmp_path, classes):
    files = idx_files("emnist-letters-{}-{}-idx{}-ubyte", test="test", first=1)
    files |= idx_files("emnist-digits-{}-{}-idx{}-ubyte", test="test")
    assert "--set NAME" in convert("mnist", tmp_path, files, status=2).stderr
    (tmp_path / "names").write_text("\n".join(classes))
    named = ["--classes", tmp_path / "names"] * classes.isalpha()
    convert("mnist", tmp_path, files, "--set", "letters", *named)
    test = read_split(tmp_path / "out/test")
    assert np.array_equal(test.images, DIGITS[20:].transpose(0, 2, 1)[..., None])
    assert (test.classes, test.labels) == (list(classes), [i % 4 for i in range(20, 30)])


def test_the_training_split_is_shuffled(tmp_path):
    convert("mnist", tmp_path, idx_files(), "--shard-samples", 8)
    train = read_split(tmp_path / "out/train")
    order = [
        next(i for i in range(20) if np.array_equal(DIGITS[i], x[..., 0])) for x in train.images
    ]
    assert order != sorted(order) == list(range(20))
    assert train.labels == [i % 4 for i in order]


IMAGES = "t10k-images-idx3-ubyte"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        (IMAGES, idx(DIGITS[:10])[:-1], "promises 350 bytes, but it holds 349"),
        (IMAGES, struct.pack(">4I", 0x803, *[2**32 - 1] * 3), "but it holds 0"),
        (IMAGES, gzip.compress(idx(DIGITS[:10]))[:-20], "damaged or cut short"),
        (IMAGES, b"<html>404</html>", "not an idx file"),
        (IMAGES, idx(DIGITS[:10, 0, 0]), "1 dimensions where 3 are expected"),
        (IMAGES, idx(DIGITS[:9]), "has 9 images, but t10k-labels-idx1-ubyte has 10 labels"),
        (f"other/{IMAGES}", idx(DIGITS[:10]), "differ; name a folder that holds one data set"),
    ],
    ids=lambda value: "data" if isinstance(value, bytes) else None,
)
def test_a_bad_idx_file_is_named_and_nothing_is_written(tmp_path, name, data, cause):
    result = convert("mnist", tmp_path, idx_files() | {name: data}, status=2)
    assert name in result.stderr and cause in result.stderr
    assert not (tmp_path / "out").exists()


def names(count):
    return [f"kind_{index}" for index in range(count)]


def binary(rows, *keys):
    return b"".join(bytes(LABELS[key][row] for key in keys) + PLANES[row].tobytes() for row in rows)


def pickled(rows, *keys, protocol=4):
    labels = {key.encode(): [LABELS[key][row] for row in rows] for key in keys}
    return pickle.dumps({b"batch_label": b"x", b"data": PLANES[rows], **labels}, protocol)


def python2(rows, key):
    """As the published files were written: byte strings, and NumPy's module of that time."""
    data = PLANES[rows].tobytes()
    return (
        b"\x80\x02}q\x01(U\x04dataq\x02cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\n"
        b"q\x04K\x00\x85U\x01b\x87Rq\x05(K\x01K%cM\x00\x0c\x86cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01"
        b"\x87Rq\x07(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T%b%btb"
        b"U\x06%b]q\x08(%beu."
    ) % (
        len(rows),
        struct.pack("<I", len(data)),
        data,
        key.encode(),
        b"".join(b"K%c" % LABELS[key][row] for row in rows),
    )


def cifar10(batch=pickled, suffix="", **options):
    batches = [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]
    files = {
        name + suffix: batch([2 * index, 2 * index + 1], "labels", **options)
        for index, name in enumerate(batches)
    }
    if suffix:
        return files | {"batches.meta.txt": "\n".join([*names(10), "", ""]).encode()}
    return files | {"batches.meta": pickle.dumps({"label_names": names(10)}, **options)}


def cifar100(batch, suffix=""):
    keys = "coarse_labels", "fine_labels"
    files = {"train" + suffix: batch(range(10), *keys), "test" + suffix: batch([10, 11], *keys)}
    lists = {"fine_label_names": names(100), "coarse_label_names": names(20)}
    if suffix:
        return files | {f"{key}.txt": "\n".join(value).encode() for key, value in lists.items()}
    return files | {"meta": pickle.dumps(lists)}


def packed(files):
    inside = under("cifar/", dict(reversed(files.items())))
    return {"cifar.tar.gz": tar_bytes(inside, "gz")}


def resaved(rows, key):
    data = np.asfortranarray(PLANES[rows])
    labels = np.array(LABELS[key])[rows]
    return pickle.dumps({"data": data, key: labels if rows[0] % 4 else list(labels)})


CIFAR_FORMS = {
    "10 binary": (cifar10(binary, ".bin"), "labels"),
    "10 Python 2": (cifar10(python2), "labels"),
    **{f"10 protocol {n}": (cifar10(protocol=n), "labels") for n in (2, 3, 4, 5)},
    "10 with NumPy labels": (cifar10(resaved), "labels"),
    "10 packed": (packed(cifar10(python2)), "labels"),
    "10 beside its download": (cifar10() | packed(cifar10()), "labels"),
    "100 binary fine": (cifar100(binary, ".bin"), "fine_labels"),
    "100 binary coarse": (packed(cifar100(binary, ".bin")), "coarse_labels"),
    "100 Python fine": (packed(cifar100(pickled)), "fine_labels"),
    "100 Python coarse": (cifar100(pickled), "coarse_labels"),
}


@pytest.mark.parametrize("form", CIFAR_FORMS)
def test_cifar(tmp_path, form):
    files, key = CIFAR_FORMS[form]
    convert("cifar", tmp_path, files, "--keep-order", *["--labels", "coarse"] * ("coarse" in key))
    train, test = (read_split(tmp_path / "out" / split) for split in ("train", "test"))
    assert len(test.labels) == 2
    assert np.array_equal(train.images + test.images, PIXELS)
    assert train.names + test.names == [f"kind_{label}" for label in LABELS[key]]


@pytest.mark.filterwarnings("ignore")
def test_python_itself_reads_the_python2_fixture():
    batch = pickle.loads(python2([0, 1], "labels"), encoding="latin1")
    assert np.array_equal(batch["data"], PLANES[:2]) and batch["labels"] == LABELS["labels"][:2]


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_is_never_executed(tmp_path, protocol):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    files = cifar10() | {"test_batch": pickle.dumps({"data": Call()}, protocol)}
    result = convert("cifar", tmp_path, files, status=2)
    assert "test_batch: the pickle calls for posix.mkdir" in result.stderr
    assert not (tmp_path / "executed").exists()


def test_a_damaged_pickle_never_crashes(tmp_path):
    random = np.random.default_rng(2)
    whole = python2([0], "labels")
    places = [*range(180), *range(len(whole) - 20, len(whole))]
    refused = 0
    for _ in range(40):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.choice(places)] = random.choice(list(b"(.)]}abehqRstuNK\x85\x87\x93\xff"))
        files = {"test_batch": damaged.tobytes(), "readme": b""}
        status = convert("cifar", tmp_path, files, status=None).returncode
        assert status in (0, 2)
        refused += status == 2
    assert refused >= 20


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        (cifar10(binary, ".bin") | {"test_batch.bin": bytes(3000)}, [], "not whole records"),
        (cifar10(binary, ".bin") | {"test_batch.bin": b"\x0a" * 3073}, [], "not from 0 to 9"),
        (cifar10() | {"test_batch": pickled([0], "labels")[:-9]}, [], "cut short"),
        ({k: v for k, v in cifar10().items() if "3" not in k}, [], "data_batch_3 is missing"),
        ({k: v for k, v in cifar10().items() if "5" not in k}, [], "data_batch_5 is missing"),
        (cifar10() | cifar100(pickled), [], "are of two data sets"),
        (cifar10(), ["--labels", "coarse"], "CIFAR-10 has no coarse labels"),
        ({"a.txt": b"", "b.txt": b""}, [], "no CIFAR files"),
    ],
)
def test_bad_cifar_is_refused(tmp_path, files, options, cause):
    assert cause in convert("cifar", tmp_path, files, *options, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_flipped_byte_in_a_tar_gz_is_noticed(tmp_path):
    damaged = flipped(gzip.compress(tar_bytes(cifar10(binary, ".bin")), compresslevel=0), 2000)
    result = convert("cifar", tmp_path, {"cifar.tar.gz": damaged}, status=2)
    assert "gzip data is damaged" in result.stderr


def test_real_cifar(tmp_path, real_data):
    lockstep_data("cifar", real_data("cifar"), "--out", tmp_path)
    train = read_split(tmp_path / "train")
    assert train.classes[:2] == ["apple", "aquarium_fish"]
    assert train.manifest["class_counts"] == [50] * 100
    mean = np.mean(train.images, axis=(0, 1, 2)) / 255
    assert mean == pytest.approx([0.5079, 0.4852, 0.4392], abs=5e-5)
