"""Image files of any depth, written from their formats' specifications and not by Pillow."""

import struct
import zlib

import numpy as np


def png(values, **chunks):
    height, width, bands = np.atleast_3d(values).shape
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[bands]
    rows = values.astype(values.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    # Filter 1: each byte less that of the pixel to its left.
    step = bands * values.itemsize
    filtered = np.hstack(
        [np.ones((height, 1), np.uint8), rows[:, :step], rows[:, step:] - rows[:, :-step]]
    )
    parts = {
        "IHDR": struct.pack(">2I2B3x", width, height, 8 * values.itemsize, colour),
        **chunks,
        "IDAT": zlib.compress(filtered.tobytes()),
        "IEND": b"",
    }
    content = b"\x89PNG\r\n\x1a\n"
    for name, body in parts.items():
        named = name.encode() + body
        content += len(body).to_bytes(4) + named + zlib.crc32(named).to_bytes(4)
    return content


def tiff(values, order="<", *, deflate=False, planar=False, extra=0, tags=()):
    """Bands after the first, or after the third, are `extra`: 0 for data and 2 for alpha."""
    stored = np.atleast_3d(values).astype(values.dtype.newbyteorder(order))
    height, width, bands = stored.shape
    strips = [part.tobytes() for part in (np.moveaxis(stored, 2, 0) if planar else [stored])]
    strips = [zlib.compress(strip) if deflate else strip for strip in strips]
    colours = 3 if bands >= 3 else 1
    fields = {
        256: [width],
        257: [height],
        258: [8 * values.itemsize] * bands,
        259: [8 if deflate else 1],
        262: [2 if colours == 3 else 1],
        273: np.cumsum([8, *map(len, strips[:-1])]).tolist(),
        277: [bands],
        278: [height],
        279: [len(strip) for strip in strips],
        284: [2 if planar else 1],
        338: [] if extra is None else [extra] * (bands - colours),
        339: [" uif".index(values.dtype.kind)] * bands,
        **dict(tags),
    }
    heap, entries = b"".join(strips), []
    for tag, numbers in sorted(fields.items()):
        packed = struct.pack(f"{order}{len(numbers)}H", *numbers)
        if len(packed) > 4:
            packed, heap = struct.pack(f"{order}I", 8 + len(heap)), heap + packed
        if numbers:
            entries.append(struct.pack(f"{order}HHI4s", tag, 3, len(numbers), packed))
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(heap))
    return start + heap + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


def netpbm(values, white, plain=False):
    magic = (2 if plain else 5) + (values.ndim == 3)
    head = b"P%d\n# a remark\n%d %d\n%d\n" % (magic, values.shape[1], values.shape[0], white)
    body = " ".join(map(str, values.flat)).encode() if plain else values.astype(">u2").tobytes()
    return head + body
