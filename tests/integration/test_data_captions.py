"""lockstep-data coco, flickr and karpathy."""

import csv
import io
import json
import random
import unicodedata

import h5py
import pytest
import xxhash
from PIL import Image

from support import lockstep_data
from support.captions import make_caption_set, read_caption_set
from support.datasets import contents, picture, tar_bytes, under, write_files, zip_bytes

CAPTIONS = {
    "a.jpg": ["A dog runs .", "Two dogs , one black , run ."],
    "b.jpg": ['A sign says " Stop " .', '" Hello "'],
    "c.jpg": ['"Go", says a dog', "A café"],
}
ROWS = [(name, i, text) for name, texts in CAPTIONS.items() for i, text in enumerate(texts)]
IMAGES = {name: picture(seed, kind="JPEG") for seed, name in enumerate(CAPTIONS)}
TOKENS = "".join(f"{name}#{i}\t{text}\n" for name, i, text in ROWS)
IDS = {"a.jpg": 9, "b.jpg": 2**40, "c.jpg": 0}
SPECIAL = ["<pad>", "<start>", "<end>", "<unk>"]


def coco(rows=ROWS, **options):
    annotations = [{"image_id": IDS[name], "caption": text} for name, _, text in rows]
    images = [{"id": number, "file_name": name} for name, number in IDS.items()]
    return json.dumps({"info": {"a": [1]}, "annotations": annotations, "images": images}, **options)


def table(heading, rows, **options):
    file = io.StringIO()
    csv.writer(file, **options).writerows([heading, *rows])
    return file.getvalue()


def convert(folder, text, *options, images=IMAGES, **launch):
    """Converts the images with these captions to folder/out, and gives what it said."""
    write_files(folder / "images", images)
    (folder / "text").write_bytes(text if isinstance(text, bytes) else text.encode())
    words = ["flickr", folder / "images", "--captions", folder / "text", "--out", folder / "out"]
    least = [] if "--min-count" in options else ["--min-count", 1]
    return lockstep_data(*words, *least, *options, **launch).stderr


def texts(split):
    return {image["name"]: image["texts"] for image in read_caption_set(split)[1]}


def words(split):
    vocabulary, images = read_caption_set(split)
    return [[vocabulary[i] for i in caption] for image in images for caption in image["words"]]


PIPES = "image_name| comment_number| comment\n" + "".join(f"{n}| {i}| {t}\n" for n, i, t in ROWS)
EDITIONS = {
    "tokens": TOKENS,
    "tokens from Windows": ("\ufeff" + TOKENS).replace("\n", "\r\n"),
    "tokens in UTF-16": TOKENS.encode("utf-16"),
    "tokens in UTF-32": ("\ufeff" + TOKENS).encode("utf-32-be"),
    "tokens from an old Mac": TOKENS.replace("\n", "\r"),
    "two files joined": "\ufeffimage;caption\n".join(
        ["", *(f"{name};{text};;\n" for name, _, text in ROWS)]
    ),
    "tokens with spaces": "".join(f"{name}#zhc#{i} {text}\n" for name, i, text in ROWS),
    "csv": table(["image", "caption"], [(name, text) for name, _, text in ROWS]),
    "csv without quoting": "".join(f"{name},{text}\n" for name, _, text in ROWS),
    "csv with a title": "Set 1\n\n"
    + table(
        ["", "Caption", "File name"], [row[::-1][1::-1] + row[:1] for row in ROWS], delimiter=";"
    ),
    "csv with ids": table(["image_id", "file_name", "caption"], [(7, n, t) for n, _, t in ROWS]),
    "pipes": PIPES,
    "pipes with one missing": PIPES.replace("a.jpg| 1|", "a.jpg| 1  "),
    "coco": coco(),
    "coco in UTF-16": coco(ensure_ascii=False).encode("utf-16"),
    "coco, indented": coco(indent=1, sort_keys=True, ensure_ascii=False),
}


@pytest.mark.parametrize("edition", EDITIONS)
def test_every_edition_gives_the_same_captions(tmp_path, edition):
    assert "warning" not in convert(tmp_path, EDITIONS[edition])
    _, images = read_caption_set(tmp_path / "out/train")
    assert texts(tmp_path / "out/train") == CAPTIONS
    assert [image["data"] for image in images] == list(IMAGES.values())
    ids = list(IDS.values()) if "coco" in edition else [-1] * 3
    assert [image["id"] for image in images] == ids


BROKEN = [("a.jpg", 0, "A dog\nruns, fast"), ("b.jpg", 0, '"An open quote'), ("c.jpg", 0, 'Of 12"')]


@pytest.mark.parametrize(
    "text",
    [
        coco(BROKEN),
        table(["image", "number", "caption"], BROKEN),
        "".join(f"{name},{text}\n" for name, _, text in BROKEN),
        "".join(f"{name}#0\t{text}\n" for name, _, text in BROKEN),
    ],
    ids=["coco", "csv", "unquoted", "tokens"],
)
def test_a_caption_with_a_line_break_stays_with_its_image(tmp_path, text):
    convert(tmp_path, text)
    assert texts(tmp_path / "out/train") == {name: [text] for name, _, text in BROKEN}
    assert words(tmp_path / "out/train")[0] == ["a", "dog", "runs", "fast"]


SENTENCES = {
    "A Man's T-shirt, (3.5 m)... it\u2019s red/blue!": "a man's t-shirt 3.5 m it's red blue",
    "The dog 's 'ball' - here\u00a0now": "the dog 's ball here now",
    "ÉTÉ à Москва": "été à москва",
    "一只 狗 在\u3000草地 上 奔跑 。": "一只 狗 在 草地 上 奔跑",
    "कुत्ता दौड़ता है।": "कुत्ता दौड़ता है",
    "Շուն վազում է։ ȺȺ": "շուն վազում է ⱥⱥ",
    "ジョン・スミス። 5€ 🐕": "ジョン スミス 5 🐕",
    "Foot\u00adball می\u200cدود۔": "football می\u200cدود",
}


def test_text_is_made_into_words(tmp_path):
    text = coco([("a.jpg", 0, sentence) for sentence in [*SENTENCES, "<end> Of <pad>"]])
    convert(tmp_path, text)
    assert words(tmp_path / "out/train")[:-1] == [wanted.split() for wanted in SENTENCES.values()]
    convert(tmp_path, text, "--segmented")
    expected = [sentence.split() for sentence in SENTENCES] + [["<unk>", "Of", "<unk>"]]
    assert words(tmp_path / "out/train") == expected


def test_words_are_the_same_in_every_normal_form(tmp_path):
    rng = random.Random(0)
    letters = "aÉñÅßǅệ한글がパЙёΆ -,。"
    texts = ["x " + "".join(rng.choices(letters, k=12)) for _ in range(100)]
    found = []
    for form in ("NFC", "NFD"):
        convert(tmp_path, coco([("a.jpg", 0, unicodedata.normalize(form, t)) for t in texts]))
        found.append(words(tmp_path / "out/train"))
    assert found[0] == found[1]
    assert all(unicodedata.is_normalized("NFC", word) for row in found[1] for word in row)


@pytest.mark.parametrize(("listed", "stored"), [("NFC", "NFD"), ("NFD", "NFC"), ("NFD", "NFD")])
def test_names_match_in_every_normal_form(tmp_path, listed, stored):
    name = unicodedata.normalize(listed, "é개.jpg")
    images = {unicodedata.normalize(stored, name): IMAGES["a.jpg"]}
    convert(tmp_path, f"{name},x\n", images=images)
    assert texts(tmp_path / "out/train") == {name: ["x"]}


# What version 0.1 made of each: it knew fewer capitals and marks, and did not normalise.
EARLIER = {
    "Շուն շուն է։": "Շուն շուն է։",
    "Cafe\u0301 col·legi, 5€": "cafe\u0301 col·legi 5€",
    "ジョン・スミス 〒1 ÉTÉ": "ジョン・スミス 1 été",
    "E\u0301te\u0301": "e\u0301te\u0301",
}


def test_a_vocabulary_keeps_the_rules_that_made_it(tmp_path):
    convert(tmp_path, TOKENS)
    manifest = json.loads((tmp_path / "out/train.json").read_text())
    manifest["vocabulary"] = SPECIAL + " ".join(EARLIER.values()).split()
    (tmp_path / "earlier.json").write_text(json.dumps(manifest))
    text = coco([("a.jpg", 0, sentence) for sentence in [*EARLIER, "CAFÉ"]])
    convert(tmp_path, text, "--vocabulary", tmp_path / "earlier")
    expected = [wanted.split() for wanted in EARLIER.values()]
    assert words(tmp_path / "out/train") == [*expected, ["cafe\u0301"]]
    options = ("--vocabulary", tmp_path / "earlier", "--segmented")
    assert "leave --segmented out" in convert(tmp_path, text, *options, status=2)


def test_the_vocabulary_comes_from_the_training_split(tmp_path):
    val = "c.jpg,y new x z\n"
    assert "convert that first" in convert(tmp_path, val, "--split", "val", status=2)
    convert(tmp_path, "a.jpg,y x z cut\nb.jpg,x y x cut\n", "--min-count", 2, "--max-words", 3)
    assert texts(tmp_path / "out/train")["a.jpg"] == ["y x z cut"]
    assert words(tmp_path / "out/train") == [["y", "x", "<unk>"], ["x", "y", "x"]]
    convert(tmp_path, val, "--split", "val")
    convert(tmp_path / "elsewhere", val, "--vocabulary", tmp_path / "out/train")
    for split in ("out/val", "elsewhere/out/train"):
        assert read_caption_set(tmp_path / split)[0] == [*SPECIAL, "x", "y"]
        assert words(tmp_path / split) == [["y", "<unk>", "x"]]


def karpathy(splits):
    images = [
        {
            "filepath": "val2014",
            "filename": name,
            "cocoid": IDS[name],
            "split": split,
            "sentences": [{"raw": text, "tokens": []} for text in CAPTIONS[name]],
        }
        for name, split in zip(CAPTIONS, splits, strict=True)
    ]
    return json.dumps({"images": images, "dataset": "coco"}).encode()


DOWNLOADS = {
    "coco": {
        "images.tar.gz": tar_bytes(under("2017/", dict(reversed(IMAGES.items()))), "gz"),
        "annotations.zip": zip_bytes(
            {"captions_train2017.json": coco(ROWS[:4]), "captions_val2017.json": coco(ROWS[4:])}
        ),
    },
    "flickr": {
        "images.zip": zip_bytes(under("Flicker8k_Dataset/", IMAGES)),
        "Flickr8k.token.txt": (TOKENS + "c.jpg.1#0\tIn no list, and not there\n").encode(),
        "Flickr8k.lemma.token.txt": b"",
        "Flickr_8k.trainImages.txt": b"a.jpg\nb\n",
        "Flickr_8k.devImages.txt": b"c.jpg\n",
    },
    "karpathy": under("val2014/", IMAGES)
    | {"dataset_coco.json": karpathy(["train", "restval", "val"])},
}


@pytest.mark.parametrize("command", DOWNLOADS)
def test_a_download_converts_as_it_is(tmp_path, command):
    source = write_files(tmp_path / "source", DOWNLOADS[command])
    lockstep_data(command, source, "--out", tmp_path, "--min-count", 1)
    assert texts(tmp_path / "train") == {name: CAPTIONS[name] for name in ("a.jpg", "b.jpg")}
    assert texts(tmp_path / "val") == {"c.jpg": CAPTIONS["c.jpg"]}
    assert words(tmp_path / "val")[1] == ["a", "<unk>"]
    for image in read_caption_set(tmp_path / "train")[1]:
        assert image["data"] == IMAGES[image["name"]]


def test_a_list_or_a_name_picks_one_split(tmp_path):
    (tmp_path / "list").write_text("Chosen by hand\nphotos\\a.png\n")
    assert "needs --split" in convert(tmp_path, TOKENS, "--list", tmp_path / "list", status=2)
    convert(tmp_path, TOKENS, "--list", tmp_path / "list", "--split", "train")
    convert(tmp_path, karpathy(["train", "test", "test"]), "--split", "test")
    assert list(texts(tmp_path / "out/train")) == ["a.jpg"]
    assert list(texts(tmp_path / "out/test")) == ["b.jpg", "c.jpg"]


def test_a_listed_image_needs_captions(tmp_path):
    (tmp_path / "list").write_text("a.jpg\nd.jpg\n")
    options = ("--list", tmp_path / "list", "--split", "train")
    assert "d.jpg has no captions" in convert(tmp_path, TOKENS, *options, status=2)
    convert(tmp_path, TOKENS, *options, "--skip-bad")
    assert list(texts(tmp_path / "out/train")) == ["a.jpg"]


SPLITS = {"a.jpg": "train", "b.jpg": "train", "c.jpg": "val"}


def rows(pattern):
    return "".join(
        pattern.format(name=name, split=split, valid=split == "val", stem=name[0]) + "\n"
        for name, split in SPLITS.items()
    )


def assert_divided(out):
    assert [name[-5:] for name in texts(out / "train")] == ["a.jpg", "b.jpg"]
    assert [name[-5:] for name in texts(out / "val")] == ["c.jpg"]


SEVERAL_SPLITS = {
    "split": ("image,caption,split\n" + rows("{name},x,{split}"), None),
    "set": ("Set;File;Text\n" + rows("{split};{name};x").replace("train", "Training"), None),
    "is_valid": ("is_valid,image,caption\n" + rows("{valid},{name},x"), None),
    "is_train": ("image,is_train,caption\na.jpg,1,x\nb.jpg,1.0,x\nc.jpg,0,x\n", None),
    "paths with years": (rows("{split}2017/{name},x"), None),
    "list with any heading": (TOKENS, "photo;usage\n" + rows("{name};{split}")),
    "paths": (rows("set/{split}/{name},x"), None),
    "list with a heading": (TOKENS, "n,path,is_valid\n" + rows("7,{name},{valid}")),
    "list without": (TOKENS, rows("{split}\t{stem}")),
    "list with spaces": (TOKENS, rows("{name}   {split}")),
    "list of paths": (TOKENS, rows("{split}/train/{name}")),
}


@pytest.mark.parametrize("form", SEVERAL_SPLITS)
def test_one_file_covers_several_splits(tmp_path, form):
    text, listed = SEVERAL_SPLITS[form]
    options = ("--list", write_files(tmp_path, {"l": listed.encode()}) / "l") if listed else ()
    convert(tmp_path, text, *options)
    assert_divided(tmp_path / "out")
    for split in ("train", "val"):
        convert(tmp_path / "apart", text, *options, "--split", split)
    assert_divided(tmp_path / "apart/out")


def test_a_file_named_for_a_split_is_that_split(tmp_path):
    convert(tmp_path, "c.jpg,x\n")
    write_files(tmp_path, {"val.csv": TOKENS.encode(), "test.txt": b"train/a.jpg\nval/b.jpg\n"})
    words = ["flickr", tmp_path / "images", "--captions", tmp_path / "val.csv", "--out"]
    lockstep_data(*words, tmp_path / "out", "--list", tmp_path / "test.txt", "--split", "test")
    assert list(texts(tmp_path / "out/test")) == ["a.jpg", "b.jpg"]
    lockstep_data(*words, tmp_path / "other", "--vocabulary", tmp_path / "out/train")
    assert texts(tmp_path / "other/val") == CAPTIONS


@pytest.mark.parametrize("stored", [(), ("--short-side", 4), ("--size", 6)], ids=str)
def test_a_split_shares_no_image_with_an_earlier_one(tmp_path, stored):
    convert(tmp_path, "a.jpg,x\nb.jpg,x\n", *stored)
    before = contents(tmp_path / "out")
    val = "images/b.jpg,another caption\nc.jpg,x\n"
    said = convert(tmp_path, val, "--split", "val", status=2)
    assert "images/b.jpg would be in both train and val" in said
    assert contents(tmp_path / "out") == before
    convert(tmp_path, "a.jpg,x\n", "--split", "train_small")
    convert(tmp_path, val, "--split", "val", images={"b.jpg": picture(9, kind="JPEG")})


def test_the_splits_of_a_download_share_no_image(tmp_path):
    files = {"captions_train.json": coco(ROWS[:3]), "captions_val.json": coco(ROWS[3:])}
    source = write_files(tmp_path / "source", IMAGES | {n: t.encode() for n, t in files.items()})
    said = lockstep_data("coco", source, "--out", tmp_path / "out", status=2).stderr
    assert "b.jpg would be in both train and val" in said
    assert not (tmp_path / "out").exists()


def test_a_source_may_be_divided_anew(tmp_path):
    convert(tmp_path, karpathy(["val", "train", "train"]))
    convert(tmp_path, karpathy(["train", "train", "val"]))
    assert_divided(tmp_path / "out")


def test_folders_do_not_divide_what_is_named_as_one_split(tmp_path):
    text = rows("{split}/{name},x")
    convert(tmp_path, text)
    convert(tmp_path, text, "--split", "trainval")
    named = write_files(tmp_path, {"train.csv": text.encode()}) / "train.csv"
    options = ("--captions", named, "--out", tmp_path / "whole", "--min-count", 1)
    lockstep_data("flickr", tmp_path / "images", *options)
    assert len(texts(tmp_path / "out/trainval")) == len(texts(tmp_path / "whole/train")) == 3


MARKED = [
    ("a.jpg", "a cup", False, False),
    ("a.jpg", "spam", True, False),
    ("b.jpg", "too dark", False, True),
    ("c.jpg", "", True, True),
]
MARKS = ["is_rejected", "is_precanned"]
NOTES = [dict(zip(["name", "caption", *MARKS], row, strict=True)) for row in MARKED]
REJECTING = {
    "coco": json.loads(coco())
    | {"annotations": [note | {"image_id": IDS[note["name"]]} for note in NOTES]},
    "karpathy": {
        "images": [
            {"filename": n["name"], "split": "train", "sentences": [n | {"raw": n["caption"]}]}
            for n in NOTES
        ]
    },
    "csv": table(["image", "caption", *MARKS], MARKED),
}


@pytest.mark.parametrize("form", REJECTING)
def test_rejected_captions_are_left_out(tmp_path, form):
    text = REJECTING[form]
    said = convert(tmp_path, text if isinstance(text, str) else json.dumps(text))
    assert "3 rejected or precanned captions" in said
    assert texts(tmp_path / "out/train") == {"a.jpg": ["a cup"]}
    assert read_caption_set(tmp_path / "out/train")[0] == [*SPECIAL, "a", "cup"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOKENS + "d.jpg#0\tA cat\n", 'text:7: the caption "A cat" is of d.jpg, which is not in'),
        (TOKENS + "a.jgp\tA cat\n", "is of a.jgp"),
        (coco().replace('"image_id": 9', '"image_id": 8', 1), '"A dog runs ." is of (image_id 8)'),
        (coco().replace('"id": 0', '"id": 9'), "images[2]: 'a.jpg' and 'c.jpg' have the same id"),
        (coco().replace("c.jpg", "a.jpg"), "two ids"),
        (coco()[:-30], "text:1: not valid JSON"),
        (coco().replace("caption", "bbox"), "annotations[0]: it has no 'caption'"),
        ('[{"image_id": 9, "caption": "A dog"}]', "a list, as of results"),
        (karpathy(["train", "extra", "val"]), "the split 'extra'"),
        ("image,split,caption\na.jpg,train,x\na.jpg,test,y\n", "text:3: a.jpg is in both"),
        (TOKENS + "a.jpg#2\t.\n", "text:7: a caption of a.jpg has no words"),
        ("a.jpg\tworker\tA dog\n", "text:1: which column is the caption?"),
        ("a.jpg,x\nb.jpg,一只 狗\n".encode("gbk"), "text:2: this is not UTF-8"),
        (TOKENS.encode("utf-16-le"), "text:1: this is not UTF-8 text; save the file as UTF-8"),
        (coco(indent=1, ensure_ascii=False).encode("cp1252"), "text:30: this is not UTF-8"),
        (b"a.jpg,x\rb.jpg,\xf4\x90\x80\x80", "text:2: this is not UTF-8"),
        (TOKENS.encode("utf-16")[:-1], "text:6: this is not UTF-16LE"),
        ("a.jpg,train,A dog\n", "text:1: which column is the caption?"),
        ("image,split\na.jpg,train\n", "text:2: which column is the caption?"),
        ("image,is_valid\na.jpg,False\n", "text:2: which column is the caption?"),
        ("Bild,Satz 1,Satz 2\na.jpg,x,y\n", "text:2: which column is the caption?"),
        (TOKENS + "6 captions in all\n", "text:7: this line at the end names no image"),
        ('image,caption\na.jpg,"x\n\ny"\n,z\n', "text:5: this row lacks its 'image'"),
        ("image,caption,is_rejected\na.jpg,x,WAHR\n", "text:2: 'WAHR' is neither true nor false"),
        ("a.jpg,一只狗在草地上、奔跑。\n", "text:1: most captions have no spaces"),
        ("a.jpg," + "x " * 40000, "longer than the limit"),
        ("", "no captions"),
    ],
    ids=range(27),
)
def test_bad_captions_are_named(tmp_path, text, message):
    assert message in convert(tmp_path, text, status=2)
    assert not (tmp_path / "out").exists()


def test_a_json_file_is_read_as_json(tmp_path):
    source = write_files(tmp_path, IMAGES | {"captions_val.json": b"// ours\n" + coco().encode()})
    said = lockstep_data("coco", source, "--out", tmp_path / "out", status=2).stderr
    assert "captions_val.json:1: not valid JSON" in said


def test_what_converts_can_be_scored(tmp_path):
    longest = "x " * 1000
    convert(tmp_path, f"a.jpg,{longest}\n")
    # The scorer makes two words of "dog's".
    text = "a.jpg,x\na.jpg," + "dog's " * 501
    said = convert(tmp_path, text, status=2)
    assert "text:2: a.jpg: a caption is longer than the limit of 1000 words" in said
    assert texts(tmp_path / "out/train") == {"a.jpg": [longest.strip()]}
    assert "skipped" in convert(tmp_path, text, "--skip-bad")
    assert texts(tmp_path / "out/train") == {"a.jpg": ["x"]}


def test_skipped_images_take_their_captions_with_them(tmp_path):
    text = "0.jpg#0\tMissing\nc.jpg#2\t.\n" + TOKENS
    images = IMAGES | {"a.jpg": IMAGES["a.jpg"][:200]}
    convert(tmp_path, text, "--skip-bad", "--shard-samples", 2, images=images)
    vocabulary, kept = read_caption_set(tmp_path / "out/train")
    assert [(image["data"], image["texts"]) for image in kept] == [
        (IMAGES[name], CAPTIONS[name]) for name in ("b.jpg", "c.jpg")
    ]
    assert not {"missing", "runs"} & set(vocabulary)
    listed = (tmp_path / "out/train.skipped.txt").read_text().splitlines()
    assert [line.split(":")[0] for line in listed] == ["0.jpg", "a.jpg"]


def test_a_failed_conversion_continues_on_other_ranks(tmp_path):
    options = ("--shard-samples", 1, "--short-side", 4)
    convert(tmp_path, TOKENS, *options)
    fresh = contents((tmp_path / "out").rename(tmp_path / "fresh"))
    convert(tmp_path, TOKENS, *options, images=IMAGES | {"c.jpg": b"bad"}, status=2)
    said = convert(tmp_path, TOKENS, *options, images={"c.jpg": IMAGES["c.jpg"]}, ranks=2)
    assert "2 of 3 shards are finished" in said
    assert contents(tmp_path / "out") == fresh
    _, images = read_caption_set(tmp_path / "out/train")
    assert Image.open(io.BytesIO(images[0]["data"])).size == (4, 4)


def test_inspect_and_verify(tmp_path):
    make_caption_set(tmp_path)
    split = tmp_path / "val"
    facts = json.loads(lockstep_data("inspect", split, "--json", "--sheet", f"{split}.png").stdout)
    lengths = [len(caption) for caption in words(split)]
    assert (facts["samples"], facts["captions"]["count"]) == (4, len(lengths))
    assert facts["captions"]["words"]["most"] == max(lengths)
    assert lockstep_data("verify", tmp_path).stdout.count(": ok") == 3
    with h5py.File(tmp_path / "val-captions.h5", "r+") as file:
        file["words"][0] = facts["captions"]["vocabulary"]
    assert "val-captions.h5: its checksum" in lockstep_data("verify", split, status=2).stderr
    manifest = json.loads((tmp_path / "val.json").read_text())
    changed = (tmp_path / "val-captions.h5").read_bytes()
    manifest["captions"]["xxh3"] = xxhash.xxh3_64_hexdigest(changed)
    (tmp_path / "val.json").write_text(json.dumps(manifest))
    assert "/words has impossible values" in lockstep_data("inspect", split, status=2).stderr


@pytest.mark.parametrize(
    ("command", "folder", "counts"),
    [("flickr", "flickr8k", {"train": 648, "val": 93, "test": 109}), ("coco", "coco", {"val": 79})],
)
def test_real_downloads(tmp_path, real_data, command, folder, counts):
    lockstep_data(command, real_data("captions") / folder, "--out", tmp_path)
    for split, count in counts.items():
        assert [len(captions) for captions in texts(tmp_path / split).values()] == [5] * count
