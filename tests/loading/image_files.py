"""Pillow as the reference, and the kinds of TIFF, BMP and PNM files that it cannot write."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps


def pillow(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode.startswith("I"):  # convert() would clip 16-bit grey
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    return np.asarray(image.convert("RGBA").convert("RGB"))


def packed(rows, bits, order=">"):
    """Each row of numbers as bytes, from the highest bit down."""
    if bits % 8 == 0:
        return [row.astype(f"{order}u{bits // 8}").tobytes() for row in rows]
    digits = rows[..., None].astype(int) >> np.arange(bits)[::-1] & 1
    return [np.packbits(row.astype(np.uint8)).tobytes() for row in digits]


def tiff(pixels, photometric, bits=8, order="<", tile=0, planar=False, big=False, tags=None):
    """`pixels` are [H, W, samples], deflated in tiles, or plain in strips of 5 rows."""
    height, width, samples = pixels.shape
    down, across = (tile, tile) if tile else (5, width)
    if tile:
        pixels = np.pad(pixels, [(0, -height % tile), (0, -width % tile), (0, 0)])
    blocks = [
        b"".join(packed(block.reshape(len(block), -1), bits, order))
        for plane in np.split(pixels, samples if planar else 1, axis=2)
        for y in range(0, height, down)
        for block in np.split(plane[y : y + down], plane.shape[1] // across, axis=1)
    ]
    blocks = [zlib.compress(block) if tile else block for block in blocks]
    sizes = [len(block) for block in blocks]
    offsets = (16 + np.cumsum([0, *sizes[:-1]])).tolist()
    fields = {256: [width], 257: [height], 258: [bits] * samples, 259: [8 if tile else 1]}
    fields |= {262: [photometric], 277: [samples], 284: [1 + planar]}
    if tile:
        fields |= {322: [tile], 323: [tile], 324: offsets, 325: sizes}
    else:
        fields |= {273: offsets, 278: [down], 279: sizes}
    fields |= tags or {}

    word, size = ("Q", 8) if big else ("I", 4)
    body = b"".join(blocks)
    entries = b""
    for tag, values in sorted(fields.items()):
        kind, code = (4, "I") if max(values) > 65535 else (3, "H")
        value = struct.pack(f"{order}{len(values)}{code}", *values)
        if len(value) > size:
            value, body = struct.pack(order + word, 16 + len(body)), body + value
        entries += struct.pack(f"{order}HH{word}", tag, kind, len(values))
        entries += value.ljust(size, b"\0")
    head = b"II" if order == "<" else b"MM"
    head += struct.pack(order + "HHH", 43, 8, 0) if big else struct.pack(order + "H", 42)
    head += struct.pack(order + word, 16 + len(body))
    count = struct.pack(order + ("Q" if big else "H"), len(fields))
    return head.ljust(16, b"\0") + body + count + entries + bytes(size)


def bmp(width, height, bits, body, compression=0, header=40, masks=(), palette=None):
    """`body` is coded runs, or rows of numbers as they are to be stored."""
    if not isinstance(body, bytes):
        rows = packed(body, 8 if bits == 24 else bits, "<")
        body = b"".join(row + bytes(-len(row) % 4) for row in rows)
    colours = [] if palette is None else palette.tolist()
    if header == 12:
        info = struct.pack("<IHHHH", header, width, height, 1, bits)
    else:
        info = struct.pack(
            "<IiiHHI12xI4x", header, width, height, 1, bits, compression, len(colours)
        )
        info = (info + struct.pack(f"<{len(masks)}I", *masks)).ljust(header, b"\0")
    info += b"".join(bytes(colour[::-1] + [0] * (header > 12)) for colour in colours)
    start = 14 + len(info)
    return b"BM" + struct.pack("<I4xI", start + len(body), start) + info + body


def pnm(kind, pixels, most, gap="\n"):
    """Of kind P1 to P6, with `gap` between the words of its header."""
    words = [f"P{kind}", pixels.shape[1], pixels.shape[0], *[most] * (kind not in (1, 4))]
    rows = pixels.reshape(len(pixels), -1)
    head = (gap.join(map(str, words)) + "\n").encode()
    if kind <= 3:
        return head + "\n".join((" " * (kind > 1)).join(map(str, row)) for row in rows).encode()
    return head + b"".join(packed(rows, 1 if kind == 4 else 16 if most > 255 else 8))
