"""Label lists and class lists, as people save them."""

import unicodedata

import pytest

from support import lockstep_data
from support.datasets import picture, read_split, write_files

CLASSES = ["golden retriever", "émeu", "cat", "yak"]
ROWS = [("b 1.png", "cat"), ("café, à l'eau.png", "émeu"), ("a.PNG", "golden retriever")]
ROWS += [("c.png", "yak")]
IMAGES = [picture(seed) for seed in range(4)]
LABELS = [CLASSES.index(name) for _, name in ROWS]
WNIDS = ["n01440764", "n01751748", "n02105855", "n09193705"]


def lines(pattern, rows=ROWS, end="\n"):
    return "".join(
        pattern.format(file=file, stem=file[:-4], name=name, label=CLASSES.index(name), row=row)
        + end
        for row, (file, name) in enumerate(rows)
    )


CLEAN = lines("{file}\t{name}")
CLEAN_CLASSES = "\n".join(CLASSES)


@pytest.fixture
def convert(tmp_path):
    """convert(labels, classes, ...) gives the split, or with a status the message."""

    def run(labels, classes=CLEAN_CLASSES, *options, files=None, status=0):
        files = files or [file for file, _ in ROWS]
        write_files(tmp_path / "flat", dict(zip(files, IMAGES, strict=True)))
        for option, text in [("labels", labels), ("classes", classes)]:
            if text is not None:
                data = text if isinstance(text, bytes) else text.encode()
                options += (f"--{option}", write_files(tmp_path, {option: data}) / option)
        command = ["folder", tmp_path / "flat", "--out", tmp_path / "out", "--keep-order", *options]
        result = lockstep_data(*command, status=status)
        if status:
            assert not (tmp_path / "out").exists()
            return result.stderr
        split = read_split(tmp_path / "out/train")
        split.said = result.stderr
        return split

    return run


LABEL_LISTS = {
    "tabs": CLEAN,
    "commas and quotes": lines('"{file}","{name}"'),
    "spaces": lines("{file} {name}"),
    "aligned": lines("  {file:30}   {label}  "),
    "spaces and quotes": lines('"{file}" "{name}"'),
    "label first": lines("{label} {file}"),
    "Excel": "\ufeffsep=;\r\nFile;Label\r\n" + lines("{file};{name};;", end="\r\n") + ";;;\r\n",
    "old Mac": lines("{file};{name}", end="\r"),
    "Python on Windows": lines("{file};{label}", end="\r\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-32": CLEAN.encode("utf-32"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "title": "Pets, 2024\nexported by hand\n\nimage\tclass\n" + lines("{file}\t{name}", end="\n\n"),
    "comment": "# file label\n" + CLEAN + "# the end",
    "pandas": ",path,width,label\n" + lines('{row},"{file}",8,{label}.0'),
    "pandas unnamed": "0;1\n" + lines("{file};{label}"),
    "no extension": "id;breed\n" + lines("{stem};{name}"),
    "through the source": lines("C:\\data\\flat\\{file}\t{name}"),
    "dotted": lines("./{file} | {name}"),
}


@pytest.mark.parametrize("form", LABEL_LISTS)
def test_label_lists(convert, form):
    split = convert(LABEL_LISTS[form])
    assert (split.labels, split.images) == (LABELS, IMAGES)


def classes(pattern, first=0, end="\n", order=range(4)):
    return "".join(pattern.format(name=CLASSES[i], number=i + first) + end for i in order)


CLASS_LISTS = {
    "Windows": "\ufeff" + classes('"{name}" ', end="\r\n\r\n"),
    "UTF-16": CLEAN_CLASSES.encode("utf-16"),
    "header": "Class Name\n" + CLEAN_CLASSES,
    "title and header": "Our pets\n\nclass;\n" + classes("{name};"),
    "described": "name,description\n" + classes("{name},an animal"),
    "numbered": "id,name\n" + classes("{number},{name}", order=[2, 0, 3, 1]),
    "numbered from 1": "Our pets\n" + classes("{number} {name}", first=1),
    "numbered with colons": classes("{number}: '{name}',"),
    "numbers last": classes('"{name}";"{number}"', order=[3, 2, 1, 0]),
}


@pytest.mark.parametrize("form", CLASS_LISTS)
def test_class_lists(convert, form):
    split = convert(CLEAN, CLASS_LISTS[form])
    assert (split.classes, split.labels) == (CLASSES, LABELS)


def test_files_named_on_macos(convert):
    files = [unicodedata.normalize("NFD", file) for file, _ in ROWS]
    assert convert(CLEAN, files=files).images == IMAGES


def test_without_a_class_list_names_are_sorted_and_numbers_kept(convert):
    assert convert(CLEAN, None).classes == sorted(CLASSES)
    split = convert("c.png 11\na.PNG 2", None)
    assert (split.labels, len(split.classes)) == ([11, 2], 12)
    assert "images left out as not in the list: 2" in split.said
    assert convert("c.png é\na.PNG É", None).classes == ["É", "é"]


def test_classes_named_by_numbers_are_matched_by_name(convert):
    assert convert("c.png 10\na.PNG 02", "0\n1\n10\n2").labels == [2, 3]
    assert convert("c.png group 2", "group 1\ngroup 2").labels == [1]


def test_choosing_the_column(convert):
    labels = "file;mood;species\n" + lines("{file};calm;{name}")
    assert "give --label-column" in convert(labels, status=2)
    for column in ("species", "3"):
        assert convert(labels, CLEAN_CLASSES, "--label-column", column).labels == LABELS


REFUSED = {
    "labels:5: 'd.png' is not in": (CLEAN + "d.png\tcat", CLEAN_CLASSES),
    "labels:1: 'd' is not in": ("d\tcat\n" + lines("{stem}\t{name}"), CLEAN_CLASSES),
    "labels:1: 'val/c.png' is not in": ("val/c.png cat", CLEAN_CLASSES),
    "labels:5: 'c.png' is listed on line 4 already": (CLEAN + "c.png\tcat", CLEAN_CLASSES),
    "labels:2: a file and its label are expected": ("c.png,cat\na.PNG,", None),
    "labels:2: the row has more columns": ("c.png,cat\na.PNG,dog, small", None),
    "labels:3: most labels are numbers, but 'n/a'": ("c.png,1\na.PNG,0\nb 1.png,n/a", None),
    "labels:1: most labels are numbers, but '-1'": ("c.png,-1", None),
    "labels:1: 'dog' is not one of the 4 classes": ("c.png,dog", CLEAN_CLASSES),
    "labels:2: the label 4 is not from 0 to 3": ("c.png,0\na.PNG,4", CLEAN_CLASSES),
    "'Émeu.' and 'émeu' are spelt nearly alike": ("c.png émeu\na.PNG Émeu.", None),
    "it is in no class folder; give --labels FILE that has": ("c.png\na.PNG", None),
    "labels:1: this is not UTF-8 text": (b"PK\3\4\0\0\0", None),
    "labels:2: this is not UTF-8 text": ("c.png,cat\na.PNG,café".encode("cp1252"), None),
    "labels:1: a quote is not closed": ('c.png,"tabby\ncat"\na.PNG,dog', None),
    "labels: the list is empty": ("\n\n", None),
    "classes:1: 'Our pets' looks like a title": (CLEAN, "Our pets\n" + CLEAN_CLASSES),
    "classes:1: 'Pets' looks like a title": (lines("{file} {label}"), "Pets\n\n" + CLEAN_CLASSES),
    "the class 'cat' is there twice": (CLEAN, CLEAN_CLASSES + "\ncat"),
    "classes:2: its class number is repeated": (CLEAN, "0,cat\n0,yak"),
    "classes:2: the row has no number": (CLEAN, "0,cat\nyak\n1,dog"),
    "classes: this looks like JSON": (CLEAN, '{"0": "cat"}'),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_doubtful_list_is_refused_with_its_cause(convert, cause):
    assert cause in convert(*REFUSED[cause], status=2)


def test_a_name_that_fits_two_files(convert):
    files = ["x/0.png", "y/0.png", "1.png", "x/1.png"]
    assert "'0.png' could be x/0.png or y/0.png" in convert("0.png 0", files=files, status=2)
    assert convert("1.png 0\ny/0.png 0", None, files=files).images == [IMAGES[2], IMAGES[1]]


def test_skip_bad_lists_missing_files(convert, tmp_path):
    assert convert("d.png\tcat\n" + CLEAN, CLEAN_CLASSES, "--skip-bad").labels == LABELS
    assert (tmp_path / "out/train.skipped.txt").read_text().startswith("d.png: no such file")


VALIDATION = [f"ILSVRC2012_val_0000000{number}.JPEG" for number in (1, 2, 3, 4)]
TRUTH = [1, 3, 2, 1]


def test_imagenet_validation_lists(convert):
    words = "".join(f"{wnid} sea snake, snake\n" for wnid in WNIDS)
    rows = [
        f"{file[:-5]},{WNIDS[label]} 1 2 30 40 {WNIDS[label]} 5 6 70 80 "
        for file, label in zip(VALIDATION, TRUTH, strict=True)
    ]
    solution = "\n".join(["ImageId,PredictionString", *reversed(rows)])
    split = convert(solution, words, files=VALIDATION)
    assert (split.labels[::-1], split.images[::-1]) == (TRUTH, IMAGES)
    assert split.classes[0] == "n01440764 sea snake, snake"
    ids = "\n".join(WNIDS[label] for label in TRUTH)
    split = convert(ids, "\n".join(WNIDS), files=VALIDATION)
    assert (split.labels, split.images) == (TRUTH, IMAGES)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("490\n361\n171\n822\n", "devkit"),
        (f"{VALIDATION[0]} 490\n{VALIDATION[1]} 361", "devkit"),
        (f"{VALIDATION[0]} 489\n{VALIDATION[1]} 360", "devkit"),
        (f"{VALIDATION[2]} 1000", "devkit"),
        ("\n".join(WNIDS[:3]), "one WordNet id for each image, but has 3 for 4"),
    ],
)
def test_imagenet_lists_that_would_mislead(convert, labels, cause):
    assert cause in convert(labels, None, files=VALIDATION, status=2)
