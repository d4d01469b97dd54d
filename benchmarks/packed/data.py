"""The long documents of `padded`, in Parquet and in Megatron's files, and their batches."""

import struct
from pathlib import Path

import numpy as np

from benchmarks.padded.data import FILES, LONG, row_groups

LENGTH, BATCH_SIZE = 2048, 8
PAD = -1
_INT32 = 4  # Megatron's code for the type


def write_megatron(folder):
    """Also keeps the offsets as a NumPy file, for the peer."""
    lengths = []
    with Path(folder, "tokens.bin").open("wb") as tokens:
        for group in (group for file in range(FILES) for group in row_groups(LONG, file)):
            group.values.to_numpy().tofile(tokens)
            lengths.append(np.diff(group.offsets))
    lengths = np.concatenate(lengths).astype("<i4")
    offsets = np.cumsum([0, *lengths], dtype="<i8")
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, _INT32, len(lengths), len(offsets))
    arrays = (lengths, 4 * offsets[:-1], np.arange(len(offsets), dtype="<i8"))
    Path(folder, "tokens.idx").write_bytes(header + b"".join(map(bytes, arrays)))
    np.save(Path(folder, "offsets.npy"), offsets)


def into_batches(stretches):
    """Cuts stretches of tokens into batches. It copies only those that span two."""
    size = BATCH_SIZE * LENGTH
    left = np.empty(0, np.int32)
    for tokens in stretches:
        left, tokens = np.append(left, tokens[: size - len(left)]), tokens[size - len(left) :]
        if len(left) == size:
            yield left.reshape(BATCH_SIZE, LENGTH)
            whole = len(tokens) // size * size
            yield from tokens[:whole].reshape(-1, BATCH_SIZE, LENGTH)
            left = tokens[whole:]
    yield np.pad(left, (0, -len(left) % LENGTH), constant_values=PAD).reshape(-1, LENGTH)


def consume(batches, verify):
    """Counts the tokens, with padding. With `verify`, adds up a hash of the real ones instead."""
    if not verify:
        return sum(batch.size for batch in batches)
    return sum(int(((batch.astype(np.int64) - PAD) ** 2).sum()) for batch in batches)
