"""Random sources of every format and cut, whose column `id` holds the given numbers in order."""

import io
import itertools
import json
import math
import tarfile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import feedrail as fr
from formats.tfrecord.reference import example, frame

SCHEMA = pa.schema({"id": pa.int64()})
PADDED = SCHEMA.append(pa.field("padding", pa.string()))


class Source(NamedTuple):
    dataset: fr.Dataset
    rows: list[int]
    uncounted_splits: float = math.inf  # How many splits it has, if they cannot be counted.
    skips: bool = False


class Parts(NamedTuple):
    """What a source is made from: a list of numbers for each file or table."""

    numbers: list[list[int]]
    folder: object
    rng: object
    options: dict
    padding: str  # for each row of a file, so that it is large enough to be cut and not counted

    @property
    def rows(self):
        return [n for part in self.numbers for n in part]

    def write(self, ending, content):
        """`content(numbers)` gives a file's bytes. The ending tells the compression."""
        self.folder.mkdir()
        for number, part in enumerate(self.numbers):
            with pa.output_stream(self.folder / f"{number:03}{ending}") as file:
                file.write(content(part))
        return self.folder

    def table(self, numbers):
        return pa.table([numbers, [self.padding] * len(numbers)], schema=PADDED)

    def unpadded(self, dataset):
        return Source(dataset.drop_columns("padding"), self.rows)

    def without_empty(self):
        """For formats in which a file without rows has no columns."""
        return self._replace(numbers=[part for part in self.numbers if part])

    def with_cut(self):
        return self.options | {"override_num_blocks": self.rng.choice([None, None, 1, 3, 8])}


def _table(numbers):
    return pa.table({"id": numbers}, SCHEMA)


def _lines(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def _saved(save):
    content = io.BytesIO()
    save(content)
    return content.getvalue()


def counting(parts):
    rows = parts.rows
    dataset = fr.range(len(rows), **parts.with_cut())
    if rows and rows[0] > 0:
        dataset = dataset.with_column("id", pc.field("id") + rows[0])
    return Source(dataset, rows)


def array(parts):
    return Source(fr.from_numpy({"id": np.array(parts.rows, int)}, **parts.with_cut()), parts.rows)


def tables(parts):
    return Source(fr.from_arrow([*map(_table, parts.numbers)], **parts.options), parts.rows)


def parquet(parts):
    layout = {
        "row_group_size": parts.rng.choice([7, 40, 10_000]),
        "max_rows_per_page": parts.rng.choice([3, 16, None]),
        "write_page_index": parts.rng.random() < 0.5,
        "use_dictionary": parts.rng.random() < 0.5,
        "data_page_version": parts.rng.choice(["1.0", "2.0"]),
    }
    folder = parts.write(
        ".parquet", lambda part: _saved(lambda to: pq.write_table(parts.table(part), to, **layout))
    )
    return parts.unpadded(fr.read_parquet(folder, **parts.with_cut()))


def tfrecords(parts):
    def content(part):
        """By our own writer, since the reference's checksums are slow."""
        scratch = parts.folder.with_name(f"{parts.folder.name} scratch")
        table = fr.from_arrow(parts.table(part)).with_options(backend="local")
        table.write_tfrecords(scratch, mode="overwrite")
        return b"".join(file.read_bytes() for file in sorted(scratch.iterdir()))

    folder = parts.write(parts.rng.choice([".tfrecords", ".tfrecords", ".gz"]), content)
    return parts.unpadded(fr.read_tfrecords(folder, schema=PADDED, **parts.with_cut()))


def _records(part):
    return frame(*(example(id=[n]) for n in part))


def damaged_tfrecords(parts):
    """In each file of some length, the fourth record has a wrong checksum."""
    lost = {part[3] for part in parts.numbers if len(part) >= 7}

    def content(part):
        data = bytearray(_records(part))
        if len(part) >= 7:
            data[len(_records(part[:3])) + 13] ^= 1
        return data

    folder = parts.write(".tfrecords", content)
    dataset = fr.read_tfrecords(
        folder, schema=SCHEMA, on_error="skip", max_errors=None, **parts.options
    )
    return Source(dataset, [n for n in parts.rows if n not in lost], skips=True)


def csv(parts):
    ending = parts.rng.choice([".csv", ".csv", ".csv.gz"])
    folder = parts.write(
        ending, lambda part: _lines(["id,padding", *(f"{n},{parts.padding}" for n in part)])
    )
    return parts.unpadded(fr.read_csv(folder, schema=PADDED, **parts.with_cut()))


def json_lines(parts):
    ending = parts.rng.choice([".jsonl", ".jsonl", ".jsonl.zst"])
    folder = parts.write(
        ending, lambda part: _lines(map(json.dumps, parts.table(part).to_pylist()))
    )
    return parts.unpadded(fr.read_json(folder, schema=PADDED, **parts.with_cut()))


def text(parts):
    dataset = fr.read_text(parts.write(".txt", _lines), **parts.with_cut())
    return Source(dataset.rename_columns({"text": "id"}).cast({"id": "int64"}), parts.rows)


def tar(parts):
    def save(part, to):
        with tarfile.open(fileobj=to, mode="w") as archive:
            for n in part:
                for ending, content in (("cls", str(n)), ("txt", parts.padding)):
                    member = tarfile.TarInfo(f"{n:07}.{ending}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content.encode()))

    if not parts.rows:
        return tables(parts)
    ending = parts.rng.choice([".tar", ".tar", ".tar.gz"])
    folder = parts.without_empty().write(ending, lambda part: _saved(lambda to: save(part, to)))
    dataset = fr.read_webdataset(folder, **parts.with_cut())
    dataset = dataset.rename_columns({"cls": "id"}).drop_columns(["__key__", "__url__", "txt"])
    return Source(dataset, parts.rows)


def npy(parts):
    folder = parts.write(".npy", lambda part: _saved(lambda to: np.save(to, np.array(part, int))))
    dataset = fr.read_numpy(folder, **parts.with_cut())
    return Source(dataset.rename_columns({"data": "id"}), parts.rows)


def npz(parts):
    save = parts.rng.choice([np.savez, np.savez_compressed])
    folder = parts.write(".npz", lambda part: _saved(lambda to: save(to, id=np.array(part, int))))
    return Source(fr.read_numpy(folder, **parts.with_cut()), parts.rows)


def zarr_store(parts):
    import zarr

    values, chunk = np.array(parts.rows, int), parts.rng.choice([5, 32, 1000])
    zarr.create_array(str(parts.folder), name="id", data=values, chunks=(chunk,))
    return Source(fr.read_zarr(parts.folder, ["id"], **parts.with_cut()), parts.rows)


def generator(parts):
    def halves(part):
        yield from ({"id": half} for half in np.array_split(np.array(part, int), 2))

    dataset = fr.from_generator(halves, parts.numbers, **parts.options)
    return Source(dataset, parts.rows, uncounted_splits=len(parts.numbers))


class UncountedSplits:
    schema = SCHEMA

    def __init__(self, numbers):
        self.numbers, self.num_splits = numbers, len(numbers)

    def read(self, split, first_row):
        for start in range(first_row, len(self.numbers[split]), 11):
            yield _table(self.numbers[split][start : start + 11])


class CountedSplits(UncountedSplits):
    def count(self, split):
        return len(self.numbers[split])


def users_source(parts):
    kind = parts.rng.choice([UncountedSplits, CountedSplits])
    dataset = fr.from_source(kind(parts.numbers), **parts.options)
    return Source(dataset, parts.rows, math.inf if kind is CountedSplits else len(parts.numbers))


KINDS = [
    *(counting, array, tables, parquet, parquet, tfrecords, damaged_tfrecords, csv, json_lines),
    *(text, tar, npy, npz, zarr_store, generator, users_source),
]
ROW_ID_SHARE = 0.2


def random_source(rng, folder, first):
    """Its numbers count up from `first`, and are fewer than 10,000."""
    sizes = [rng.choice([0, 1, 7, 30, 90]) for _ in range(rng.randint(1, 5))]
    if rng.random() < 0.05:
        sizes[rng.randrange(len(sizes))] = 1500
    edges = itertools.accumulate(sizes, initial=first)
    numbers = [list(range(start, end)) for start, end in itertools.pairwise(edges)]
    kind, has_row_ids = rng.choice(KINDS), rng.random() < ROW_ID_SHARE
    width = min(rng.choice([2, 2, 2, 2000, 2000, 60_000]), 6_000_000 // max(1, sum(sizes)))
    options = {"include_row_ids": True} if has_row_ids else {}
    print(f"{kind.__name__} of {sizes} rows from {first}, padded by {width}, {options}")
    source = kind(Parts(numbers, folder, rng, options, rng.randbytes(width // 2).hex()))
    if not has_row_ids:
        return source
    # A wrong row id gives a number that no source has.
    error = pc.field("row_id") + first - pc.field("id")
    checked = source.dataset.with_column("id", pc.field("id") + error * 10**9)
    return source._replace(dataset=checked.drop_columns("row_id"))
