"""TIFF, WebP, BMP, GIF and PNM files decode as they do in Pillow, or are refused with the cause."""

import struct

import numpy as np
import pytest
from image_files import bmp, pillow, pnm, tiff
from PIL import Image

from loading import DRIVER, decode, difference, encode, load, patched, picture, write_split
from support import run

HEIGHT, WIDTH = 37, 53
IMAGE = picture(HEIGHT, WIDTH)
OTHER = picture(HEIGHT, WIDTH, seed=1)
TRANSLUCENT = Image.merge("RGBA", [*IMAGE.split(), OTHER.convert("L")])
INKS = Image.merge("CMYK", TRANSLUCENT.split())
PIXELS = np.asarray(IMAGE)
WHITE, GREY, RGB, PALETTE = range(4)
ORIENTATION, BYTE_COUNTS, EXTRA_SAMPLES, SAMPLE_FORMAT = 274, 279, 338, 339


def noise(limit, *shape):
    return np.random.default_rng(limit).integers(0, limit, shape)


def samples(bits, count=1):
    return noise(2**bits, HEIGHT, WIDTH, count)


def exif(orientation):
    tags = Image.Exif()
    tags[ORIENTATION] = orientation
    return tags


def tiffs():
    modes = [IMAGE, TRANSLUCENT, INKS, IMAGE.quantize(50), TRANSLUCENT.convert("LA")]
    modes += [IMAGE.convert("L"), IMAGE.convert("1")]
    codings = "raw", "tiff_lzw", "tiff_adobe_deflate", "packbits"
    return [
        *(encode(image, "TIFF", compression=coding) for image in modes for coding in codings),
        *(encode(modes[-1], "TIFF", compression=fax) for fax in ("group3", "group4")),
        encode(IMAGE, "TIFF", compression="tiff_lzw", tiffinfo={317: 2}, strip_size=999),
        encode(IMAGE, "TIFF", compression="jpeg"),
        encode(IMAGE.convert("YCbCr"), "TIFF", compression="jpeg"),
        encode(IMAGE.convert("YCbCr"), "TIFF", compression="tiff_lzw"),
        encode(IMAGE, "TIFF", save_all=True, append_images=[OTHER]),
        *(tiff(PIXELS, RGB, tile=tile, planar=planar) for tile in (0, 16) for planar in (0, 1)),
        tiff(PIXELS, RGB, big=True, tile=32),
        tiff(PIXELS, RGB, order=">", tags={40000: [1]}),
        tiff(samples(8, 4), RGB),
        tiff(PIXELS, RGB, tags={BYTE_COUNTS: [5 * WIDTH * 3] * 8}),
        *(tiff(samples(bits), kind, bits, tile=16) for bits in (1, 2, 4) for kind in (WHITE, GREY)),
        tiff(samples(4), PALETTE, 4, tags={320: noise(65536, 48).tolist()}),
        *(tiff(samples(16), GREY, 16, order, tile) for order in "<>" for tile in (0, 16)),
        *(tiff(PIXELS, RGB, tile=16, tags={ORIENTATION: [turn]}) for turn in range(10)),
    ]


def webps():
    frames = {"save_all": True, "append_images": [OTHER]}
    patch = Image.new("RGBA", IMAGE.size)
    patch.paste(IMAGE.crop((0, 0, 20, 10)), (6, 4))
    return [
        *(
            encode(image, "WEBP", lossless=lossless, **options)
            for image, options in [(IMAGE, {}), (TRANSLUCENT, {}), (IMAGE, frames), (patch, frames)]
            for lossless in (False, True)
        ),
        *(encode(IMAGE, "WEBP", exif=exif(turn)) for turn in range(1, 9)),
    ]


def gifs():
    plain = encode(IMAGE, "GIF", interlace=False)
    clear = encode(IMAGE.quantize(9), "GIF", transparency=3, comment=b"words" * 99)
    frame = b"," + struct.pack("<4H", 0, 0, WIDTH, HEIGHT)
    return [
        plain,
        clear,
        encode(IMAGE, "GIF", interlace=True),
        encode(IMAGE.convert("L"), "GIF"),
        encode(IMAGE, "GIF", include_color_table=True),
        encode(IMAGE, "GIF", save_all=True, append_images=[OTHER], loop=0),
        *(patched(data, frame, 1, struct.pack("<2H", 3, 5)) for data in (plain, clear)),
        patched(plain, b"GIF", 6, struct.pack("<2H", 60, 40)),
    ]


def bmps():
    def of(bits, body=None, height=HEIGHT, **options):
        body = samples(bits)[..., 0] if body is None else body
        return bmp(WIDTH, height, bits, body, **options)

    colours = noise(256, 256, 3)
    runs = bytes([20, 0x17, 0, 6, 1, 2, 3, 4, 5, 6, 27, 0x9A, 0, 0]) * HEIGHT + b"\0\1"
    nibbles = bytes([20, 0x17, 0, 6, 0x12, 0x34, 0x56, 0, 27, 0x9A, 0, 0]) * HEIGHT + b"\0\1"
    return [
        *(encode(IMAGE.convert(mode), "BMP") for mode in ("RGB", "RGBA", "P", "L", "1")),
        *(of(bits, palette=colours[: 2**bits]) for bits in (1, 4, 8)),
        of(8, palette=colours, header=12),
        of(24, PIXELS.reshape(HEIGHT, -1), height=-HEIGHT, header=124),
        of(16),
        of(16, compression=3, masks=(0xF800, 0x7E0, 0x1F)),
        of(32, compression=3, masks=(0xFF, 0xFF00, 0xFF0000, 0xFF000000), header=108),
        of(8, runs, compression=1, palette=colours),
        of(4, nibbles, compression=2, palette=colours[:16]),
    ]


def pnms():
    return [
        *(pnm(kind, samples(1), 1) for kind in (1, 4)),
        *(
            pnm(kind, noise(most + 1, HEIGHT, WIDTH, 3 if kind % 3 == 0 else 1), most)
            for kind in (2, 3, 5, 6)
            for most in (1, 100, 255, 65535)
        ),
        pnm(6, noise(4096, HEIGHT, WIDTH, 3), 4095),
        pnm(6, PIXELS, 255, gap=" # a comment\r\n\t"),
    ]


FORMATS = tiffs, webps, gifs, bmps, pnms


@pytest.fixture(autouse=True)
def no_library_prints_anything(tmp_path):
    yield
    assert run(DRIVER, "decode", *tmp_path.glob("*.JPEG")).stderr == ""


@pytest.mark.parametrize("make", FORMATS)
def test_every_kind_equals_pillow_whole_and_in_crops(tmp_path, make):
    files = make()
    crops = load(write_split(tmp_path / "train", files), train_transform=[{"center_crop": 11}])
    results = zip(files, decode(tmp_path, files), crops.images, strict=True)
    for number, (data, pixels, crop) in enumerate(results):
        assert not isinstance(pixels, str), f"{number}: {pixels}"
        assert difference(pixels, pillow(data)) == 0, number
        top, left = (round((side - 11) / 2) for side in pixels.shape[:2])
        assert difference(crop, pixels[top : top + 11, left : left + 11]) == 0, number


def test_kinds_that_pillow_rounds_down_or_misreads(tmp_path):
    deep, twelve, colours = samples(16, 3), samples(12), noise(256, 256, 3)
    alpha = samples(8).clip(1)
    multiplied = PIXELS * alpha // 255
    moves = bytes([2, 7, 0, 2, 1, 1, 1, 9, 0, 1])
    expected = {
        tiff(deep, RGB, 16): deep / 257,
        tiff(deep, RGB, 16, ">", tile=16, planar=True, big=True): deep / 257,
        tiff(deep[..., :1], WHITE, 16): 255 - deep[..., :1] / 257,
        tiff(twelve, GREY, 12): twelve / 4095 * 255,
        tiff(np.dstack([multiplied, alpha]), RGB, tags={EXTRA_SAMPLES: [1]}): multiplied
        / alpha
        * 255,
        tiff(samples(8), PALETTE, tags={320: colours.T.ravel().tolist()}): colours[
            samples(8)[..., 0]
        ],
        bmp(4, 2, 8, moves, compression=1, palette=colours): colours[[[0, 0, 0, 9], [7, 7, 0, 0]]],
        pnm(6, PIXELS, 255).replace(b"\n", b"\r\n", 4): PIXELS,
    }
    for number, pixels in enumerate(decode(tmp_path, list(expected))):
        exact = np.broadcast_to([*expected.values()][number], pixels.shape)
        assert difference(pixels, exact) <= 0.5, number


def test_what_is_no_picture_or_is_damaged_is_refused_with_the_cause(tmp_path):
    def sized(height, width):
        return tiff(PIXELS, RGB, tags={256: [width], 257: [height], 278: [height]})

    def spoiled(data, at=200):
        return data[:at] + b"\xff\x01" * 20 + data[at + 40 :]

    gif, webp = encode(IMAGE, "GIF"), encode(IMAGE, "WEBP", save_all=True, append_images=[OTHER])
    causes = {
        encode(IMAGE.convert("F"), "TIFF"): "32-bit floating-point samples",
        encode(IMAGE.convert("F"), "PPM"): "floating-point samples",
        tiff(samples(16), GREY, 16, tags={SAMPLE_FORMAT: [2]}): "16-bit signed samples",
        tiff(samples(32), GREY, 32): "32-bit unsigned samples",
        tiff(samples(16, 13), GREY, 16): "13 bands",
        tiff(samples(8, 2), GREY): "2 bands",
        tiff(samples(8, 5), RGB): "5 bands",
        tiff(PIXELS, 8): "colour space",
        tiff(PIXELS, RGB, tags={259: [34712]}): "compression 34712",
        sized(60000, 60000): "limit",
        sized(1, 2**32 - 1): "limit",
        sized(16000, 16000): "truncated",
        tiff(PIXELS, RGB, tile=16, tags={322: [2**14], 323: [2**14]}): "tiles",
        tiff(PIXELS, RGB, tile=64, tags={325: [0]}): "sparse",
        spoiled(tiff(PIXELS, RGB, tile=16)): "damaged",
        spoiled(encode(IMAGE, "TIFF", compression="tiff_lzw")): "damaged",
        spoiled(encode(IMAGE, "TIFF", compression="jpeg")): "damaged",
        spoiled(encode(IMAGE.convert("1"), "TIFF", compression="group4")): "damaged",
        patched(webp, b"VP8X", 12, (59999).to_bytes(3, "little") * 2): "limit",
        spoiled(encode(IMAGE, "WEBP", lossless=True), 25): "damaged",
        patched(gif, b"GIF", 6, struct.pack("<2H", 60000, 60000)): "limit",
        spoiled(gif, 800): "damaged",
        bmp(60000, -60000, 24, b""): "limit",
        bmp(1, -(2**31), 24, b""): "limit",
        bmp(16000, 16000, 24, b""): "truncated",
        bmp(0, 1, 24, b""): "no pixels",
        bmp(1, 1, 0, b"a JPEG file", compression=4): "compression 4",
        bmp(4, 1, 8, bytes([9, 1, 0, 1]), compression=1, palette=noise(256, 2, 3)): "damaged",
        b"P6 99999999999999999999 1 255\n": "limit",
        b"P6 16000 16000 255\n": "truncated",
        b"P5 1 1 0\n\0": "maximum",
        b"P2 2 1 9\n3 10": "above its maximum",
        b"P2 2 1 9\n3 -1": "damaged",
    }
    for number, result in enumerate(decode(tmp_path, list(causes))):
        assert isinstance(result, str) and [*causes.values()][number] in result, (number, result)


@pytest.mark.parametrize("make", FORMATS)
def test_a_cut_file_is_refused_or_whole_and_a_spoiled_one_is_survived(tmp_path, make):
    random = np.random.default_rng(1)
    files = make()
    cut = [data[: random.integers(12, len(data) - 8)] for data in files]
    cut += [data[: -random.integers(8, 100)] for data in files]
    for whole, result in zip(decode(tmp_path, files) * 2, decode(tmp_path, cut), strict=True):
        if isinstance(result, str):
            assert "truncated" in result or "damaged" in result
        else:  # only a later frame or a late tag is gone
            assert difference(result, whole) == 0

    spoiled = []
    for data in files:
        for at in [*random.integers(4, 40, 2), *random.integers(-200, 200, 2)]:
            spoiled.append(bytearray(data))
            spoiled[-1][at] = random.integers(256)
    assert any(isinstance(result, str) for result in decode(tmp_path, spoiled))
