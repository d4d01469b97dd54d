"""Rows of about 1 KiB, sorted by label, in each format as its usual writer lays them out."""

import base64
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import feedrail as fr

ROWS = 2**20
LABELS = 100
FILES = 4
TEXT_BYTES = 1000


class Format(NamedTuple):
    title: str
    reader: str
    save: Callable[[Path, np.ndarray, np.ndarray], None]  # ids and labels, to a path with no ending


def _letters(ids):
    """A matrix with each row's text, which does not compress."""
    noise = np.random.default_rng(ids[0]).bytes(len(ids) * TEXT_BYTES * 3 // 4)
    return np.frombuffer(base64.b64encode(noise), "u1").reshape(len(ids), TEXT_BYTES)


def _table(ids, labels):
    offsets = np.arange(len(ids) + 1, dtype="i4") * TEXT_BYTES
    text = pa.StringArray.from_buffers(len(ids), *map(pa.py_buffer, (offsets, _letters(ids))))
    return pa.table({"id": ids, "label": labels, "text": text})


def _digits(numbers, width, base=10):
    return (numbers[:, None] // base ** np.arange(width)[::-1] % base + ord("0")).astype("u1")


def _tar_member(ids, ending, contents):
    """A matrix with the member of each sample. `tarfile` would take minutes for them."""
    size = contents.shape[1]
    model = tarfile.TarInfo(f"{0:08}.{ending}")
    model.size = size
    header = np.frombuffer(model.tobuf(tarfile.USTAR_FORMAT), "u1")
    members = np.zeros((len(ids), 512 + -(-size // 512) * 512), "u1")
    members[:, :512] = header
    members[:, :8] = _digits(ids, 8)
    checksums = int(header[148:154].tobytes(), 8) + (members[:, :8] - ord("0")).sum(1, "i8")
    members[:, 148:154] = _digits(checksums, 6, base=8)
    members[:, 512 : 512 + size] = contents
    return members


def _save_tar(path, ids, labels):
    with path.with_suffix(".tar").open("wb") as file:
        for rows in np.array_split(np.arange(len(ids)), 64):
            label = _tar_member(ids[rows], "cls", _digits(labels[rows], 2))
            file.write(np.hstack([label, _tar_member(ids[rows], "txt", _letters(ids[rows]))]))
        file.write(bytes(1024))


def _save_npy(path, ids, labels):
    matrix = np.zeros((len(ids), 256), "i4")
    matrix[:, 0], matrix[:, 1] = ids, labels
    np.save(path, matrix)


FORMATS = {
    "parquet": Format(
        "Parquet", "read_parquet", lambda to, *rows: pq.write_table(_table(*rows), f"{to}.parquet")
    ),
    "tfrecord": Format(
        "TFRecord",
        "read_tfrecords",
        lambda to, *rows: fr.from_arrow(_table(*rows)).write_tfrecords(to),
    ),
    "tar": Format("tar", "read_webdataset", _save_tar),
    "json": Format(
        "JSON Lines", "read_json", lambda to, *rows: fr.from_arrow(_table(*rows)).write_json(to)
    ),
    "csv": Format(
        "CSV", "read_csv", lambda to, *rows: pyarrow.csv.write_csv(_table(*rows), f"{to}.csv")
    ),
    "npy": Format(".npy", "read_numpy", _save_npy),
}


def write(format, rows, folder):
    for number, ids in enumerate(np.array_split(np.arange(rows), FILES)):
        format.save(folder / str(number), ids, ids * LABELS // rows)
