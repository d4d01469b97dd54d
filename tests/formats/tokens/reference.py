"""Files of tokens as their usual writers lay them out, and their rows in plain Python."""

import struct
from pathlib import Path

import numpy as np

CODES = {"u1": 1, "i1": 2, "i2": 3, "i4": 4, "i8": 5, "f8": 6, "f4": 7, "u2": 8, "u4": 9, "u8": 10}


def write_megatron(prefix, documents, dtype, *, code=None, marks=None, modes=False):
    """Each document is a list of sequences."""
    sequences = [np.asarray(each, dtype) for document in documents for each in document]
    lengths = np.array([len(each) for each in sequences], "<i4")
    pointers = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    marks = np.cumsum([0, *map(len, documents)]) if marks is None else marks
    parts = [
        b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code or CODES[dtype], len(lengths), len(marks)),
        lengths.tobytes(),
        pointers.tobytes(),
        np.array(marks, "<i8").tobytes(),
        bytes([1] * len(lengths) * modes),
    ]
    Path(f"{prefix}.idx").write_bytes(b"".join(parts))
    Path(f"{prefix}.bin").write_bytes(b"".join(each.tobytes() for each in sequences))
    return prefix


def with_llmc_header(tokens, magic=20240520, version=1):
    return np.pad(np.array([magic, version, len(tokens)], "<i4"), (0, 253)).tobytes() + bytes(
        tokens
    )


def separated(tokens, separator):
    rows = [[]]
    for token in tokens:
        if token == separator:
            rows.append([])
        else:
            rows[-1].append(token)
    return [row for n, row in enumerate(rows) if row or 0 < n < len(rows) - 1]
