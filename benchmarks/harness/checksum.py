"""A digest of rows that depends on neither their order nor their division into batches."""

import functools
import zlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

Batch = Mapping[str, np.ndarray]

NARROW_BYTES = 16  # rows up to this size are hashed a column at a time
JOINED_BYTES = 2**23


def digest(batches: Iterable[Batch]) -> dict[str, int]:
    """Counts the rows, and adds up a hash of each: of its columns' names, dtypes and values."""
    rows = checksum = 0
    for batch in _joined(batches):
        hashes = sum(_hash_rows(name, column) for name, column in batch.items())
        rows += len(hashes)
        checksum += int(_mix(hashes).sum())
    return {"rows": rows, "checksum": checksum % 2**64}


def combine(digests: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """The digest of all the rows behind `digests`."""
    rows, checksums = zip(*((each["rows"], each["checksum"]) for each in digests), strict=True)
    return {"rows": sum(rows), "checksum": sum(checksums) % 2**64}


def _joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Joins small batches of scalars, whose hashing would be all overhead."""
    waiting: list[Batch] = []
    size = 0
    for batch in batches:
        if any(column.ndim > 1 or column.dtype == object for column in batch.values()):
            yield batch
            continue
        waiting.append({name: column.copy() for name, column in batch.items()})  # may be reused
        size += sum(column.nbytes for column in batch.values())
        if size >= JOINED_BYTES:
            yield _join(waiting)
            waiting, size = [], 0
    if waiting:
        yield _join(waiting)


def _join(batches: list[Batch]) -> Batch:
    names = dict.fromkeys(name for batch in batches for name in batch)  # each must have them all
    return {
        name: np.concatenate([batch[name] for batch in batches], casting="no") for name in names
    }


def _hash_rows(name: str, column: np.ndarray) -> np.ndarray:
    seed = zlib.crc32(f"{name} {column.dtype} {column.shape[1:]}".encode())
    return _mix(_crc_of_rows(column) + np.uint64(seed << 32))


def _crc_of_rows(column: np.ndarray) -> np.ndarray:
    if column.dtype != object:  # which holds byte strings
        column = np.ascontiguousarray(column).reshape(len(column), -1).view(np.uint8)
        if (width := column.shape[1]) <= NARROW_BYTES:
            crcs = np.full(len(column), zlib.crc32(bytes(width)), np.uint64)
            for place, table in enumerate(_crc_changes(width)):
                crcs ^= table.take(column[:, place])
            return crcs
    return np.fromiter(map(zlib.crc32, column), np.uint64, len(column))


@functools.cache
def _crc_changes(width: int) -> np.ndarray:
    """The bits that each byte at each place flips in the CRC of zeros. They combine by XOR."""
    crcs = [
        [zlib.crc32(bytes([0] * place + [byte]).ljust(width, b"\0")) for byte in range(256)]
        for place in range(width)
    ]
    return np.array(crcs, np.uint64) ^ np.uint64(zlib.crc32(bytes(width)))


def _mix(words: np.ndarray) -> np.ndarray:
    """Scrambles each word, so that sums notice values that have moved between rows or columns."""
    for _ in range(2):
        words = (words ^ (words >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return words
