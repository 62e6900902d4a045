"""JPEG and PNG files decode as they do in Pillow."""

import struct

import pytest
from image_files import pillow
from PIL import Image

from loading import (
    decode,
    difference,
    encode,
    load,
    members,
    patched,
    picture,
    png,
    refusal,
    write_split,
)


def with_orientation(orientation, kind, order):
    exif = Image.Exif()
    exif.endian = order
    exif[0x010F] = "a tag before the orientation"
    exif[0x0112] = orientation
    return encode(picture(37, 52), kind, exif=exif)


def test_every_kind_of_jpeg_is_close_to_pillow(tmp_path):
    image = picture(45, 61)
    inks = Image.merge("CMYK", [*image.split(), picture(45, 61, seed=1).convert("L")])
    files = [
        *(encode(image, subsampling=sampling) for sampling in (0, 1, 2)),
        encode(image, progressive=True),
        encode(image, keep_rgb=True, subsampling=0),
        encode(image, restart_marker_blocks=3),
        encode(image.convert("L")),
        encode(inks),
        patched(encode(inks), b"Adobe", 11, b"\x02"),  # declares the same data to be YCCK
        encode(image) + b"bytes after the end",
        encode(image).replace(b"\xff\xda", b"stray\xff\xda"),
    ]
    for data, pixels in zip(files, decode(tmp_path, files), strict=True):
        assert difference(pixels, pillow(data)) <= 1


def test_png_named_jpeg_of_any_mode_is_rgb(tmp_path):
    image = picture(19, 23)
    translucent = Image.merge("RGBA", [*image.split(), image.convert("L")])
    images = [image, translucent, translucent.convert("LA"), translucent.quantize(50)]
    images += [image.convert("L"), image.convert("1"), image.quantize(4)]
    files = [encode(each, "PNG") for each in images]
    for data, pixels in zip(files, decode(tmp_path, files), strict=True):
        assert difference(pixels, pillow(data)) == 0


def test_sixteen_bits_are_scaled(tmp_path):
    row = b"\0" + struct.pack(">3H", 0, 32768, 65535)
    grey, colour = decode(tmp_path, [png(3, 1, 16, 0, row), png(1, 1, 16, 2, row)])
    assert grey.tolist() == [[[0] * 3, [128] * 3, [255] * 3]]
    assert colour.tolist() == [[[0, 128, 255]]]


@pytest.mark.parametrize("kind, order", [("JPEG", "<"), ("JPEG", ">"), ("PNG", ">")])
def test_exif_orientations_come_out_upright(tmp_path, kind, order):
    files = [with_orientation(orientation, kind, order) for orientation in range(10)]
    whole = decode(tmp_path, files)
    assert len({pixels.tobytes() for pixels in whole}) == 8  # 0 and 9 are no orientations
    crops = load(write_split(tmp_path / "train", files), train_transform=[{"center_crop": 10}])
    for data, pixels, crop in zip(files, whole, crops.images, strict=True):
        assert difference(pixels, pillow(data)) <= 1
        top, left = (round((side - 10) / 2) for side in pixels.shape[:2])
        assert difference(crop, pixels[top : top + 10, left : left + 10]) == 0


def test_bad_files_are_refused_with_the_cause(tmp_path):
    jpeg = encode(picture(64, 64))
    whole_png = encode(picture(64, 64), "PNG")
    progressive = encode(picture(16, 16).convert("L"), progressive=True)
    second_scan = b"\xff\xc4" + progressive.split(b"\xff\xc4")[2]
    causes = {
        b"": "empty",
        b"<html>": "not a JPEG, PNG, TIFF, WebP, BMP, GIF or PNM image",
        jpeg[:-400]: "truncated",
        jpeg[:100]: "truncated",
        jpeg[:-400] + b"\xff\xd9": "damaged",
        patched(jpeg, b"\xff\xc0", 4, b"\x0c"): "12-bit JPEG",
        patched(jpeg, b"\xff\xc0", 5, struct.pack(">HH", 60000, 60000)): "limit",
        patched(jpeg, b"\xff\xc0", 5, struct.pack(">HH", 1, 65535)): "limit",
        progressive[:-2] + second_scan * 600 + b"\xff\xd9": "500 scans",
        whole_png[:-400]: "truncated",
        patched(whole_png, b"IDAT", 200, b"flipped"): "damaged",
        png(2**31 - 1, 2**31 - 1, 8, 0, b""): "limit",
    }
    for cause, result in zip(causes.values(), decode(tmp_path, list(causes)), strict=True):
        assert isinstance(result, str) and cause in result, cause


def test_loader_names_a_sample_that_is_truncated_below_its_crop(tmp_path):
    files = [encode(picture(160, 64, seed)) for seed in range(8)]
    files[6] = files[6][:-100]
    split = write_split(tmp_path / "train", files, shards=2)
    message = refusal(split, train_transform=[{"center_crop": 8}])
    assert message == f"{split}-00001.h5: sample 2: the JPEG file is truncated"


def test_real_files_of_every_kind(tmp_path, real_data):
    files = members(real_data("images") / "images.tar", (".jpg", ".jpeg", ".png"))
    assert len(files) == 192
    for name, pixels in zip(files, decode(tmp_path, list(files.values())), strict=True):
        if name.endswith("monkey12.jpg"):
            assert "12-bit JPEG" in pixels
        else:
            assert not isinstance(pixels, str), f"{name}: {pixels}"
            assert difference(pixels, pillow(files[name])) <= 1, name
