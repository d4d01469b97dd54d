"""The inputs of `scale`. Many files or chunks are hard links to a few, to spare the disk."""

import json
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import feedrail as fr

MOST_LINKS = 10_000
FILE_SHAPE = (16, 8)
WIDE_ROWS = 4_000
CHUNK_VALUES = 256
CHUNKS_IN_SHARD = 1_000


class Case(NamedTuple):
    dimension: str
    size: int
    format: str
    reader: str
    write: Callable[[Path, int], int]  # fills a folder at a size, and returns its rows


def _table(rows: int, columns: int) -> pa.Table:
    rng = np.random.default_rng(0)
    return pa.table(
        {f"x{i:05}": rng.integers(0, 1000, rows).astype(np.float32) / 8 for i in range(columns)}
    )


def _through_feedrail(writer: str, table: pa.Table, path: Path) -> None:
    parts = path.parent / "parts"
    getattr(fr.from_arrow(table), writer)(parts)
    with path.open("wb") as whole:  # these formats can be joined end to end
        for part in sorted(parts.iterdir()):
            whole.write(part.read_bytes())
            part.unlink()
    parts.rmdir()


FORMATS = {
    "Parquet": ("read_parquet", "parquet", pq.write_table),
    "TFRecord": ("read_tfrecords", "tfrecord", partial(_through_feedrail, "write_tfrecords")),
    "CSV": ("read_csv", "csv", pyarrow.csv.write_csv),
    "JSON": ("read_json", "jsonl", partial(_through_feedrail, "write_json")),
}


def _repeat(content: bytes, paths: Iterable[Path]) -> None:
    for number, path in enumerate(paths):
        if number % MOST_LINKS == 0:
            original = path
            original.write_bytes(content)
        else:
            os.link(original, path)


def _one_file(format: str, folder: Path, table: pa.Table) -> Path:
    _, ending, write = FORMATS[format]
    write(table, folder / f"data.{ending}")
    return folder / f"data.{ending}"


def _rows(format: str, folder: Path, size: int) -> int:
    _one_file(format, folder, _table(size, 4))
    return size


def _files(format: str, folder: Path, size: int) -> int:
    model = _one_file(format, folder, _table(*FILE_SHAPE))
    content = model.read_bytes()
    model.unlink()
    _repeat(content, (folder / f"{number:06}{model.suffix}" for number in range(size)))
    return size * FILE_SHAPE[0]


def _columns(format: str, folder: Path, size: int) -> int:
    _one_file(format, folder, _table(WIDE_ROWS, size))
    return WIDE_ROWS


def _chunks(sharded: bool, folder: Path, size: int) -> int:
    """One row of float32 in each chunk."""
    plain = [{"name": "bytes", "configuration": {"endian": "little"}}]
    content, rows, codecs = np.arange(CHUNK_VALUES, dtype="<f4").tobytes(), 1, plain
    if sharded:
        rows = CHUNKS_IN_SHARD
        index = np.array([(i * len(content), len(content)) for i in range(rows)], "<u8")
        content = content * rows + index.tobytes()
        inner = {"chunk_shape": [1, CHUNK_VALUES], "codecs": plain, "index_codecs": plain}
        codecs = [{"name": "sharding_indexed", "configuration": inner}]
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [size, CHUNK_VALUES],
        "data_type": "float32",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [rows, CHUNK_VALUES]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": 0,
        "codecs": codecs,
    }
    (folder / "zarr.json").write_text(json.dumps(metadata))
    _repeat(content, (folder / f"c.{number}.0" for number in range(size // rows)))
    return size


CASES = [
    *(
        Case(dimension, size, format, FORMATS[format][0], partial(write, format))
        for dimension, size, write, formats in (
            ("rows", 20_000_000, _rows, ["Parquet", "TFRecord", "CSV"]),
            ("files", 100_000, _files, ["Parquet", "TFRecord", "CSV"]),
            ("columns", 10_000, _columns, FORMATS),
        )
        for format in formats
    ),
    Case("chunks", 1_000_000, "Zarr", "read_zarr", partial(_chunks, False)),
    Case("chunks", 1_000_000, "Zarr in shards", "read_zarr", partial(_chunks, True)),
]
