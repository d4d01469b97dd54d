"""Every file format, behind one interface. A new format adds an entry to FORMATS.

Each stores the same rows, a line of text and, where it has columns, the line's number. The files
are written by other libraries, except TFRecord, whose writer has tests of its own.
"""

import dataclasses
import gzip
import io
import json
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from extending.methods import read_records
from PIL import Image

import feedrail as fr
from formats.tokens.reference import write_megatron


def line(number, width):
    return f"row{number:06}".ljust(width, "abcdefghijklmnopqrstuvwxyz"[number % 26])


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 7])


@dataclasses.dataclass(frozen=True)
class Format:
    name: str
    reader: Callable[..., fr.Dataset]
    save: Callable[[Path, range, int], None]  # some rows of one width, to a path with no extension
    text: str = "text"  # the column that holds the lines
    number: str | None = "id"
    damage: Callable[[Path], None] | None = cut_short  # None where any bytes are valid
    cuts_files: bool = True  # override_num_blocks can give more splits than there are files

    def write(self, folder, counts, width):
        """Consecutive rows, in a part for each of the counts."""
        folder.mkdir(parents=True)
        for part, end in enumerate(np.cumsum(counts).tolist()):
            self.save(folder / f"part {part}", range(end - counts[part], end), width)
        return folder

    def read(self, folder, **options):
        return self.reader(folder, **options)

    def file_with(self, folder, part):
        """A file that holds rows of this part and of no other."""
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        return next(path for path in files if f"part {part}" in str(path))

    def numbers(self, table):
        """The rows' numbers, once each row is found to be intact."""
        column = table[self.text].combine_chunks()
        if isinstance(column, pa.ExtensionArray):
            lists = column.storage
            lists = lists.field("data") if pa.types.is_struct(lists.type) else lists
            values = [row.values.to_numpy().tobytes() for row in lists]
        elif pa.types.is_list(column.type):
            values = [row.values.to_numpy().astype("u1").tobytes() for row in column]
        else:
            values = column.to_pylist()
        lines = [value if isinstance(value, str) else value.decode() for value in values]
        numbers = [int(text[3:9]) for text in lines]
        assert all(text == line(n, len(text)) for n, text in zip(numbers, lines, strict=True))
        assert len(set(map(len, lines))) <= 1
        if self.number in table.column_names:
            assert table[self.number].to_pylist() == numbers
        return numbers


def as_table(rows, width):
    return pa.table({"id": rows, "text": [line(n, width) for n in rows]})


def as_matrix(rows, width):
    return np.frombuffer("".join(line(n, width) for n in rows).encode(), "u1").reshape(-1, width)


def store(path, ending, content):
    if ending.endswith(".gz"):
        content = gzip.compress(content, compresslevel=1)
    path.with_name(path.name + ending).write_bytes(content)


def save_tfrecord(ending, path, rows, width):
    fr.from_arrow(as_table(rows, width)).write_tfrecords(path)
    files = sorted(path.iterdir())
    store(path, ending, b"".join(file.read_bytes() for file in files))
    for file in files:
        file.unlink()
    path.rmdir()


def save_parquet(path, rows, width):
    # Pages are closed between batches, which by default have 1,024 rows however long they are.
    options = {"use_dictionary": False, "write_batch_size": 16}
    pq.write_table(as_table(rows, width), f"{path}.parquet", **options)


def save_csv(ending, path, rows, width):
    store(path, ending, "".join(["id,text\n", *(f"{n},{line(n, width)}\n" for n in rows)]).encode())


def save_json_lines(path, rows, width):
    lines = (f'{{"id": {n}, "text": "{line(n, width)}"}}\n' for n in rows)
    store(path, ".jsonl", "".join(lines).encode())


def save_json_array(path, rows, width):
    store(path, ".json", json.dumps(as_table(rows, width).to_pylist()).encode())


def save_text(path, rows, width):
    store(path, ".txt", "".join(line(n, width) + "\n" for n in rows).encode())


def append(content, path):
    path.write_bytes(path.read_bytes() + content)


def save_files(path, rows, width):
    path.mkdir()
    for n in rows:
        (path / f"{n:06}.bin").write_text(line(n, width))


def save_images(path, rows, width):
    path.mkdir()
    for n in rows:
        Image.fromarray(as_matrix([n], width).reshape(4, -1)).save(path / f"{n:06}.bmp")


def save_shard(ending, path, rows, width):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for n in rows:
            for suffix, text in (("cls", str(n)), ("txt", line(n, width))):
                member = tarfile.TarInfo(f"{n:06}.{suffix}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
    store(path, ending, content.getvalue())


def save_npy(path, rows, width):
    np.save(path, as_matrix(rows, width))


def save_npz(save, path, rows, width):
    save(path, id=np.array(rows), text=as_matrix(rows, width))


def save_megatron(path, rows, width):
    write_megatron(path, [[row] for row in as_matrix(rows, width)], "u1")


def save_flat_tokens(path, rows, width):
    store(path, ".bin", np.pad(as_matrix(rows, width), [(0, 0), (0, 1)]).astype("u2").tobytes())


def save_feather(path, rows, width):
    """In one record batch, however many rows there are."""
    table, options = as_table(rows, width), pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(f"{path}.feather", table.schema, options=options) as writer:
        writer.write(table)


def save_records(path, rows, width):
    store(path, ".recs", b"RECS" + width.to_bytes(4, "little") + as_matrix(rows, width).tobytes())


class Zarr(Format):
    """One store for all the parts, in chunks of the last part's size at most."""

    def write(self, folder, counts, width):
        import zarr

        rows, chunk = range(sum(counts)), min(counts[-1], 20)
        for name, values in (("id", np.array(rows)), ("text", as_matrix(rows, width))):
            chunks = (chunk, *values.shape[1:])
            settings = {"chunks": chunks, "config": {"write_empty_chunks": True}}
            zarr.create_array(str(folder), name=name, data=values, **settings)
        return folder

    def read(self, folder, **options):
        return self.reader(folder, ["id", "text"], **options)

    def file_with(self, folder, part):
        return folder / f"text/c/{part}/0"


READ_FLAT_TOKENS = partial(fr.read_tokens, dtype="uint16", separator=0)

FORMATS = [
    Format("tfrecord", fr.read_tfrecords, partial(save_tfrecord, ".tfrecord")),
    Format("tfrecord.gz", fr.read_tfrecords, partial(save_tfrecord, ".gz"), cuts_files=False),
    Format("parquet", fr.read_parquet, save_parquet),
    Zarr("zarr", fr.read_zarr, None),
    Format("csv", fr.read_csv, partial(save_csv, ".csv"), damage=partial(append, b"1,a,b\n")),
    Format("csv.gz", fr.read_csv, partial(save_csv, ".csv.gz"), cuts_files=False),
    Format("json lines", fr.read_json, save_json_lines),
    Format("json array", fr.read_json, save_json_array, cuts_files=False),
    Format("text", fr.read_text, save_text, number=None, damage=partial(append, b"\xff\x81\n")),
    Format("binary", fr.read_binary_files, save_files, "bytes", None, damage=None),
    Format("images", fr.read_images, save_images, "image", None),
    Format("tar", fr.read_webdataset, partial(save_shard, ".tar"), "txt", "cls"),
    Format(
        "tar.gz", fr.read_webdataset, partial(save_shard, ".tar.gz"), "txt", "cls", cuts_files=False
    ),
    Format("npy", fr.read_numpy, save_npy, "data", None),
    Format("npz", fr.read_numpy, partial(save_npz, np.savez)),
    Format("npz deflated", fr.read_numpy, partial(save_npz, np.savez_compressed), cuts_files=False),
    Format("megatron", fr.read_tokens, save_megatron, "input_ids", None),
    Format("tokens", READ_FLAT_TOKENS, save_flat_tokens, "input_ids", None),
    Format("feather", fr.read_arrow, save_feather),
    Format("records", read_records, save_records, "bytes", None, cuts_files=False),
]
