"""Sources laid out as public data sets are: each split gets its own images and classes."""

import functools
import io
import json
import zipfile

import pytest

from support import lockstep_data
from support.datasets import contents, picture, read_split, tar_bytes, write_files, zip_bytes

image = functools.cache(picture)


class Source:
    """Image number i is the i-th path, whatever the order in which a split stores them."""

    def __init__(self, folder):
        self.folder, self.count = folder, 0

    def images(self, *paths):
        files = {path: image(self.count + i) for i, path in enumerate(paths)}
        self.count += len(paths)
        return files

    def write(self, *paths, **texts):
        write_files(self.folder / "set", self.images(*paths))
        write_files(self.folder, {name: text.encode() for name, text in texts.items()})

    def run(self, split, *options, source="set", status=0):
        words = ["folder", source, "--out", "out", "--split", split, *options]
        return lockstep_data(*words, cwd=self.folder, status=status).stderr

    def convert(self, split, *options, **source):
        """{image: (class number, class name)}"""
        self.run(split, *options, **source)
        found = read_split(self.folder / "out" / split)
        self.classes = found.classes
        numbers = {image(i): i for i in range(self.count)}
        samples = zip(found.images, found.labels, found.names, strict=True)
        return {numbers[data]: (label, name) for data, label, name in samples}

    def refusal(self, split, *options, **source):
        said = self.run(split, *options, status=2, **source)
        assert not (self.folder / f"out/{split}.json").exists()
        return said


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path)


def rows(pattern, *columns, header=None):
    return "\n".join([header] * bool(header) + list(map(pattern.format, *columns)))


# Images 0 to 3 are for training, and 4 and 5 are held out. The first class is not among those.
NAMES = ["auk", "crow", "wren", "auk", "wren", "crow"]
PARTS = ["train"] * 4 + ["val"] * 2
HELD = [part == "val" for part in PARTS]
KEPT = [not held for held in HELD]
FLAT = [f"im{i}.png" for i in range(6)]
FILED = [f"{name}/{file}" for name, file in zip(NAMES, FLAT, strict=True)]
APART = [f"{part}/{path}" for part, path in zip(PARTS, FILED, strict=True)]
RIGHT = [(sorted(set(NAMES)).index(name), name) for name in NAMES]


def renamed(train, val, paths=FILED):
    return [(val if held else train).format(p) for held, p in zip(HELD, paths, strict=True)]


SPLIT_SOURCES = {
    "Imagenette": (APART, rows("{},{},{}", APART, NAMES, HELD, header="path,label,is_valid")),
    "list by path": (APART, rows("{} {}", APART, NAMES)),
    "list by path, flat": (renamed("train2017/{}", "val2017/{}", FLAT), rows("{},{}", FLAT, NAMES)),
    "paths alone by path": (APART, rows("/data/set/{}", APART)),
    "paths alone by column": (FILED, rows("{},{}", FILED, PARTS)),
    "split column": (FLAT, rows("{};{};{}", PARTS, FLAT, NAMES, header="split;file;bird")),
    "other words": (
        FLAT,
        rows("{},{},{}", FLAT, NAMES, ["Training", "train", "train.", "TRAIN"] + ["valid"] * 2),
    ),
    "any heading": (FLAT, rows("{},{},{}", FLAT, NAMES, PARTS, header="file,bird,data set")),
    "between spaces": (FLAT, rows("{} {} {}", FLAT, NAMES, PARTS)),
    "is_train": (FLAT, rows("{},{},{:d}", FLAT, NAMES, KEPT, header="a,b,is_train")),
    "between spaces, first": (FLAT, rows("{} {} {}", FLAT, PARTS, NAMES)),
    "paths alone by a flag": (FILED, rows("{},{:d}", FILED, HELD, header="path,valid")),
    "a flag for each": (FILED, rows("{},{},{}", FILED, KEPT, HELD, header="path,train,val")),
    "names that recur": (
        [f"{part}/{i % 4}.png" for i, part in enumerate(PARTS)],
        rows("{}.png,{},{}", "012301", NAMES, PARTS),
    ),
    "column before path": (
        renamed("val/{}", "train/{}"),
        rows("{},{},{}", FILED, NAMES, PARTS),
    ),
    "Intel scenes": (renamed("seg_train/seg_train/{}", "seg_val/seg_val/{}"), None),
    "ImageNet-100": (["train.X2/auk/0.png", *renamed("train.X1/{}", "val.X/{}")[1:]], None),
    "Tiny ImageNet": ([path.replace("/im", "/images/im") for path in APART], None),
    "ModelNet": ([f"{n}/{p}/{f}" for n, p, f in zip(NAMES, PARTS, FLAT, strict=True)], None),
}


@pytest.mark.parametrize("layout", SPLIT_SOURCES)
def test_a_source_of_several_splits(source, layout):
    paths, text = SPLIT_SOURCES[layout]
    source.write(*paths, list=text or "")
    options = ["--labels", "list"] if text else []
    assert source.convert("val", *options) == {i: RIGHT[i] for i in (4, 5)}
    assert source.convert("train", *options) == {i: RIGHT[i] for i in range(4)}
    if layout != "is_train":
        assert "none is named 'test'" in source.refusal("test", *options)


def test_a_flag_for_each_held_out_split(source):
    source.write(
        *FLAT,
        list=rows("{},{},{},{}", FLAT, NAMES, "000010", "000001", header="a,b,is_val,is_test"),
    )
    found = [
        sorted(source.convert(split, "--labels", "list")) for split in ("train", "val", "test")
    ]
    assert found == [[0, 1, 2, 3], [4], [5]]


def test_a_column_of_splits_may_hold_other_words(source):
    phases = ["train"] * 3 + ["ignore", "val", "val"]
    source.write(*FLAT, list=rows("{},{},{}", FLAT, NAMES, phases, header="file,label,phase"))
    assert sorted(source.convert("train", "--labels", "list")) == [0, 1, 2]


def test_a_list_of_held_out_splits(source):
    usage = ["val"] * 4 + ["test"] * 2
    source.write(*FLAT, list=rows("{},{},{}", FLAT, NAMES, usage, header="file,label,usage"))
    assert sorted(source.convert("test", "--labels", "list")) == [4, 5]


@pytest.mark.parametrize("heading", ["set", "train_test"])
def test_numbered_splits_must_be_chosen(source, heading):
    source.write(*FLAT, list=rows("{},{},{:d}", FLAT, NAMES, KEPT, header=f"file,label,{heading}"))
    assert "choose rows with --where" in source.refusal("train", "--labels", "list")


def test_the_plainest_name_is_the_split(source):
    source.write(*renamed("Training/{}", "Test/{}"), "Test_blurred/wren/0.png")
    assert sorted(source.convert("test")) == [4, 5]


WHOLE_LISTS = {
    "FairFace": rows("{},{},{}", FILED, NAMES, HELD, header="file,label,service_test"),
    "ImageNet's train_cls.txt": rows("{} {}", sorted(FILED), range(1, 7)),
    "ids": rows("{},{}", "935817", FILED, header="image_id,path"),
    "Online Products": rows("{} {} 1 {}", range(6), NAMES, FILED, header="n class_id super path"),
    "folds": rows("{},{}", FILED, "010122", header="path,fold"),
    "headed between spaces": rows("{} {} {}", FILED, NAMES, "xyxyzz", header="file label scene"),
}


@pytest.mark.parametrize("form", WHOLE_LISTS)
def test_a_column_that_is_neither_label_nor_split(source, form):
    source.write(*FILED, list=WHOLE_LISTS[form])
    assert source.convert("train", "--labels", "list") == dict(enumerate(RIGHT))


def test_a_score_is_no_part_of_a_label(source):
    source.write(*FLAT, list=rows("{} {} 0.9{}", FLAT, NAMES, range(6)))
    assert "several columns could hold" in source.refusal("train", "--labels", "list")


def test_labels_that_never_recur(source):
    files = [f"{i}.png" for i in range(101)]
    source.write(*files, list=rows("{},photo {}", files, range(101)))
    assert "no two rows have the same label" in source.refusal("train", "--labels", "list")
    assert len(source.convert("train", "--labels", "list", "--label-column", 2)) == 101


def test_two_columns_of_splits(source):
    source.write(*FLAT, list=rows("{},{},{},{}", FLAT, NAMES, PARTS, PARTS[::-1]))
    assert "several columns tell splits apart" in source.refusal("train", "--labels", "list")


def test_a_file_is_missed_only_by_its_own_split(source):
    source.write(*APART[1:], list=rows("{},{}", APART, NAMES))
    assert "list:1: 'train/auk/im0.png' is not in" in source.refusal("train", "--labels", "list")
    assert len(source.convert("val", "--labels", "list")) == 2


def test_one_classes_subfolders_are_no_splits(source):
    source.write(*FILED, "wren/train/0.png", "wren/test/0.png")
    assert len(source.convert("train")) == 8


def test_a_list_named_for_its_split_is_taken_whole(source):
    source.write(*APART, **{"train.txt": rows("{}", APART)})
    assert len(source.convert("train", "--labels", "train.txt")) == 6


def test_folds_are_chosen_with_where(source):
    source.write(*FLAT, list=rows("{},{},{}", FLAT, NAMES, "010122", header="file,label,split"))
    assert "no row has 3=7" in source.refusal("train", "--labels", "list", "--where", "3=7")
    assert "choose rows with --where" in source.refusal("train", "--labels", "list")
    assert sorted(source.convert("train", "--labels", "list", "--where", "split=0,1")) == [
        0,
        1,
        2,
        3,
    ]
    assert sorted(source.convert("val", "--labels", "list", "--where", "3=2")) == [4, 5]


def test_cub_joined_as_the_manual_says(source):
    source.write(*FILED, list=rows("{} {} {:d}", range(1, 7), FILED, KEPT))
    assert source.convert("test", "--labels", "list", "--where", "3=0") == {
        4: RIGHT[4],
        5: RIGHT[5],
    }


def test_a_train_among_other_classes_is_no_split(source):
    source.write("bus/0.png", "train/1.png", list="bus/0.png\ntrain/1.png")
    for options in [], ["--labels", "list"]:
        assert source.convert("train", *options) == {0: (0, "bus"), 1: (1, "train")}


def test_splits_of_other_names_are_no_classes(source):
    source.write(*(f"{part}/{path}" for part in ("train", "query", "gallery") for path in FILED))
    assert "one split's folder as the source" in source.refusal("train")


def test_a_list_named_for_its_split_means_that_folder(source):
    source.write("train/0.png", "test/0.png", **{"test.csv": "0.png,auk", "list": "0.png,auk"})
    assert "could be" in source.refusal("test", "--labels", "list")
    assert source.convert("test", "--labels", "test.csv") == {1: RIGHT[0]}


def test_splits_without_class_folders_are_no_classes(source):
    source.write("train/cat.0.png", "train/dog.1.png", "test1/2.png")
    assert "it is in no class folder" in source.refusal("train")


def test_no_two_splits_share_an_image(source):
    """Food-101: one folder, and lists of paths without their extension."""
    stems = [path[:-4] for path in FILED]
    source.write(*(f"images/{p}" for p in FILED), a=rows("{}", stems[:4]), b=rows("{}", stems[4:]))
    source.convert("train")
    assert "would be in both train and test" in source.refusal("test", source="set/images")
    assert "would be in both train and test" in source.refusal("test", "--labels", "b")
    assert source.convert("train", "--labels", "a") == {i: RIGHT[i] for i in range(4)}
    assert source.convert("test", "--labels", "b") == {i: RIGHT[i] for i in (4, 5)}
    before = contents(source.folder / "out")
    assert "would be in both test and train" in source.run("train", status=2)
    assert contents(source.folder / "out") == before
    assert len(source.convert("all")) == 6
    assert len(source.convert("train_small", "--labels", "a")) == 4


def test_each_sample_can_be_traced_to_its_file(source):
    source.write(*FILED)
    write_files(source.folder, {"set/crow/bad.png": b""})
    source.convert("train", "--skip-bad", "--shard-samples", 2)
    listed = (source.folder / "out/train.files.tsv").read_text().splitlines()[1:]
    files = [(source.folder / line.split("\t")[0]).read_bytes() for line in listed]
    assert files == read_split(source.folder / "out/train").images


@pytest.mark.parametrize(
    ("folders", "numbers", "classes"),
    [
        (range(12), range(12), 12),
        ([f"{i:05}" for i in range(11)], range(11), 11),
        (range(1, 12), range(11), 11),
        ([0, 1, 3], [0, 1, 3], 4),
        ([5, 10, 20, 100], range(4), 4),
    ],
    ids=["ImageNetV2", "GTSRB", "Flowers", "a gap", "banknotes"],
)
def test_numbered_folders(source, folders, numbers, classes):
    source.write(*(f"{folder}/a.png" for folder in folders))
    right = [(number, str(int(name))) for number, name in zip(numbers, folders, strict=True)]
    assert source.convert("train") == dict(enumerate(right))
    assert len(source.classes) == classes


def test_numbered_folders_index_a_class_list(source):
    source.write("0/a.png", "2/a.png", classes="auk\ncrow\nwren")
    assert source.convert("val", "--classes", "classes") == {0: RIGHT[0], 1: RIGHT[2]}


def test_gtsrb_labels_its_test_set_by_the_folders_numbers(source):
    header = "Filename;Width;Height;ClassId"
    source.write("a/00000/0.png", "a/00001/0.png", "b/7.png", list=f"{header}\n7.png;8;8;1")
    source.convert("train", source="set/a")
    assert source.convert("test", "--labels", "list", source="set/b") == {2: (1, "1")}


@pytest.mark.parametrize("classes", [None, "auk\ncrow\nwren", "1 auk\n2 crow\n3 wren"])
def test_labels_from_one_hold_for_splits_that_lack_a_class(source, classes):
    a = rows("{} {}", FLAT[:4], [1, "2.0", "3.000000e+00", 1])
    source.write(*FLAT, a=a, b="im4.png 2", c="im5.png 0", classes=classes or "")
    names = ["auk", "crow", "wren"] if classes else ["1", "2", "3"]
    found = source.convert("train", "--labels", "a", *["--classes", "classes"] * bool(classes))
    assert (found, source.classes) == ({i: (i % 3, names[i % 3]) for i in range(4)}, names)
    assert source.convert("val", "--labels", "b") == {4: (1, names[1])}
    assert "c:1: " in source.refusal("test", "--labels", "c")


def test_indexes_count_from_zero_unless_shown_otherwise(source):
    source.write(*FLAT, list="im0.png 1\nim1.png 3", classes="a\nb\nc\nd\ne")
    found = source.convert("val", "--labels", "list", "--classes", "classes")
    assert found == {0: (1, "b"), 1: (3, "d")}


def test_labels_that_could_count_from_either_end(source):
    source.write(*FLAT, list="im0.png 1\nim1.png 2", a="auk\ncrow\nwren", b="1 auk\n2 crow\n3 wren")
    assert "from 0 or from 1" in source.refusal("train", "--labels", "list", "--classes", "a")
    assert source.convert("train", "--labels", "list", "--classes", "b") == {
        0: RIGHT[0],
        1: RIGHT[1],
    }


@pytest.mark.parametrize("label", ["21.5", "21,5", "NaN", "inf", "NA", "-1", "1e-3"])
def test_a_label_that_is_no_class(source, label):
    source.write(*FLAT, list=rows("{};{}", FLAT, [21.0, 22, 23, 21, label]))
    assert f"list:5: most labels are numbers, but '{label}'" in source.refusal(
        "train", "--labels", "list"
    )


def test_measurements_and_gaps_are_no_classes(source):
    source.write(*FLAT, a=rows("{},{}", FLAT, [21.5, 22.5]), b=rows("{},{}", FLAT, ["auk", "nan"]))
    assert "a:1: most labels are numbers, but '21.5'" in source.refusal("train", "--labels", "a")
    assert "b:2: 'nan' stands for no label" in source.refusal("train", "--labels", "b")


AIRCRAFT = ["707-320", "Cessna 172", "Falcon 900", "DHC-8 Dash 8", "737 MAX", "707-320"]


@pytest.mark.parametrize("labels", [AIRCRAFT, AIRCRAFT[1:3] * 3])
def test_labels_with_spaces(source, labels):
    source.write(
        *(f"{1000 + i}.png" for i in range(6)), list=rows("{} {}", range(1000, 1006), labels)
    )
    found = source.convert("train", "--labels", "list")
    assert [found[i][1] for i in range(6)] == labels


def test_columns_of_numbers_between_spaces(source):
    """Oxford Pets: a class, a species and a breed."""
    text = "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids\nim0 1 1 1\nim1 2 2 1\nim2 3 2 2"
    source.write(*FLAT, list=text)
    assert "give --label-column" in source.refusal("train", "--labels", "list")
    found = source.convert("train", "--labels", "list", "--label-column", 2)
    assert found == {i: (i, str(i + 1)) for i in range(3)}


def test_an_index_column_names_no_files(source):
    source.write("0.png", "1.png", "2.png", list=",id,label\n0,2,wren\n1,0,auk\n2,1,crow")
    assert source.convert("train", "--labels", "list") == {i: RIGHT[i] for i in range(3)}


def one_hot(classes, hot, form="{:.1f}"):
    cells = [",".join(form.format(i == j) for j in range(len(classes))) for i in hot]
    return rows("{},{}", FLAT, cells, header=",".join(["image", *classes]))


@pytest.mark.parametrize(
    ("classes", "hot", "form"),
    [
        (["MEL", "NV", "BCC", "UNK"], [0, 1, 2, 0], "{:.1f}"),
        (["train", "bus"], [1, 0], "{}"),
        (["0", "1", "2"], [1, 0, 2], "{:d}"),
        ([f"breed {i}" for i in range(120)], [119, 0, 70], "{:d}"),
    ],
)
def test_one_hot_rows(source, classes, hot, form):
    source.write(*FLAT, list=one_hot(classes, hot, form))
    found = source.convert("train", "--labels", "list")
    assert (found, source.classes) == ({i: (j, classes[j]) for i, j in enumerate(hot)}, classes)


@pytest.mark.parametrize("row", ["1,1", "0,0"])
def test_rows_that_are_not_one_hot(source, row):
    source.write(*FLAT, list=one_hot("ab", [0, 1]) + f"\nim2.png,{row}")
    assert "list:4: a one-hot row needs one 1" in source.refusal("train", "--labels", "list")


def test_a_first_row_without_its_file_is_no_heading(source):
    source.write(*FLAT[1:], list=one_hot("abc", [0, 1, 2, 0]).replace(".png", ""))
    assert "list:2: 'im0' is not in set" in source.refusal("train", "--labels", "list")


PLACES = ["a/abbey", "a/apartment/indoor", "a/apartment/outdoor", "b/barn"]


@pytest.mark.parametrize(
    "options", [[], ["--labels", "list"], ["--labels", "list", "--classes", "classes"]]
)
def test_classes_filed_under_letters(source, options):
    paths = [f"{place}/sun.png" for place in PLACES]
    source.write(*paths, list=rows("/{}", paths), classes=rows("/{}", PLACES))
    found = source.convert("train", *options)
    assert {i: (n, name.lstrip("/")) for i, (n, name) in found.items()} == {
        i: (i, place) for i, place in enumerate(PLACES)
    }


def test_other_nested_classes_need_their_depth(source):
    """Omniglot: alphabets or characters?"""
    source.write(*(f"{a}/character{c}/0.png" for a in ("Greek", "Latin") for c in (1, 2)))
    assert "could be 'Latin' or 'Latin/character2'" in source.refusal("train")
    assert source.convert("train", "--class-depth", 1)[3] == (1, "Latin")
    assert source.convert("train", "--class-depth", 2)[3] == (3, "Latin/character2")


def shards(source, sidecar, names, compression=""):
    for name in names:
        files = {}
        for i in range(source.count, source.count + 3):
            files |= source.images(f"s{i:04}.png") | sidecar(f"s{i:04}", i % 3)
        write_files(source.folder / "set", {name: tar_bytes(files, compression)})


SIDECARS = {
    "cls": lambda key, label: {f"{key}.cls": b"%d\n" % label, f"{key}.json": b"{}"},
    "class": lambda key, label: {f"{key}.class": b"%d" % label},
    "json": lambda key, label: {f"{key}.json": json.dumps({"label": label}).encode()},
}


@pytest.mark.parametrize(("sidecar", "compression"), [("cls", "gz"), *((s, "") for s in SIDECARS)])
def test_webdataset(source, sidecar, compression):
    names = ["in-train-0000.tar", "in-train-0001.tar", "in-validation-0000.tar"]
    shards(source, SIDECARS[sidecar], names, compression)
    right = [(i, (i % 3, str(i % 3))) for i in range(9)]
    assert source.convert("train") == dict(right[:6])
    assert source.convert("val", source=f"set/{names[2]}") == dict(right[6:])
    assert source.convert("val") == dict(right[6:])


@pytest.mark.parametrize(
    ("sidecar", "cause"),
    [
        (lambda key, _: {f"{key}.txt": b"a caption"}, "a text beside it, but no .cls"),
        (lambda *_: {}, "numbered tars are no classes"),
        (lambda key, _: {f"{key}.json": b"{}"}, "it holds no 'label'"),
        (lambda key, label: {} if label else {f"{key}.cls": b"0"}, "has no .cls file beside it"),
        (lambda key, _: {f"{key}.cls": b"0", f"{key}.seg.png": image(0)}, "several images share"),
        (lambda key, _: {f"{key}.cls": b"0.5"}, "'0.5' is not a whole one"),
    ],
)
def test_webdataset_without_classes(source, sidecar, cause):
    shards(source, sidecar, ["00000.tar", "00001.tar"])
    assert cause in source.refusal("train")


def zip_in(encoding, files):
    class Entry(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in files.items():
            archive.writestr(Entry(name), data)
    return file.getvalue()


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("CP932", ["犬", "表示", "表紙"]), ("GBK", ["狗", "猫"]), ("CP850", ["bär", "émeu"])],
)
def test_zip_names_in_a_local_code_page(source, encoding, names):
    files = source.images(*(f"{name}/0.png" for name in names))
    write_files(source.folder, {"set": zip_in(encoding, files)})
    assert "--name-encoding" in source.refusal("train")
    assert "is no encoding" in source.refusal("train", "--name-encoding", "Klingon")
    found = source.convert("train", "--name-encoding", encoding)
    assert found == {i: (i, name) for i, name in enumerate(names)}


def test_only_names_that_matter_need_an_encoding(source):
    write_files(source.folder, {"set": zip_in("cp850", source.images("a/é.png", "b/ü.png"))})
    assert source.convert("train") == {0: (0, "a"), 1: (1, "b")}


def test_a_folder_beside_the_archive_that_it_came_from(source):
    source.write(*APART)
    write_files(source.folder, {"set/train.zip": zip_bytes({FILED[0]: image(0)})})
    source.run("train")
    assert len(read_split(source.folder / "out/train").labels) == 4
