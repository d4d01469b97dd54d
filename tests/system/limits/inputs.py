"""Input for each limit in each format. A maker writes `path`, and returns the dataset.

`SOUND` is valid input, with the lowest value of the limit that could admit it. `BOMBS` would take
gigabytes or minutes, and is refused at the default limit unless a lower one is given.
"""

import gzip
import io
import json
import os
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import feedrail as fr
from formats.tfrecord.reference import example, frame, header

MIB, GIB = 2**20, 2**30


def written(reader, content, **options):
    def make(path):
        path.write_bytes(content() if callable(content) else content)
        return reader(path, **options)

    return make


def sparse(reader, size, head=b"", tail=b""):
    def make(path):
        with path.open("wb") as file:
            file.write(head)
            file.truncate(size - len(tail))
            file.seek(0, os.SEEK_END)
            file.write(tail)
        return reader(path)

    return make


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def endless(head, filler):
    """16 GiB in 1 MiB or so."""
    return lambda: zstd(head) + zstd(filler * (4 * MIB // len(filler))) * 4096


def saved(save, *arguments, **keywords):
    out = io.BytesIO()
    save(out, *arguments, **keywords)
    return out.getvalue()


def parquet(columns, **options):
    def save(out):
        pq.write_table(pa.table(columns()), out, compression="zstd", **options)

    return written(fr.read_parquet, lambda: saved(save))


def member(name, size):
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT)


def tar(*suffixes, size=512):
    return b"".join(member(f"a.{suffix}", size) + bytes(size) for suffix in suffixes) + bytes(1024)


def npy_header(descr, shape):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    return saved(np.lib.format.write_array_header_2_0, fields)


def zipped(out, content):
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", content)


def zarr(shape, chunks, codecs=("bytes",), chunk=None, **fields):
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": "uint8",
        "fill_value": 0,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "v2"},
        "codecs": codecs,
    }

    def make(path):
        path.mkdir()
        (path / "zarr.json").write_text(json.dumps(document | fields))
        if chunk is not None:
            (path / ".".join("0" * len(shape))).write_bytes(chunk() if callable(chunk) else chunk)
        return fr.read_zarr(path)

    return make


def grown(make, name):
    def make_and_grow(path):
        dataset = make(path)
        os.truncate(path / name, 64 * GIB)
        return dataset

    return make_and_grow


def shards(inner):
    settings = {"chunk_shape": inner, "codecs": ["bytes"], "index_codecs": ["bytes"]}
    return [{"name": "sharding_indexed", "configuration": settings}]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def png(width, height):
    """A header and no pixels."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


NAMES = [f"c{n}" for n in range(20)]
RECORD = frame(bytes(1000))
TEXT = {"data_type": "string", "fill_value": ""}
ONE_STRING = struct.pack("<II", 1, 5000) + b"a" * 5000
FIELDS = np.zeros(1, [(name, "u1") for name in NAMES])
ARRAYS = saved(np.savez, **dict.fromkeys(NAMES, (1,)))
IMAGE = saved(Image.new("L", (40, 25)).save, "PNG")

# Each is refused below the first number, and admitted at the second, or the first if it is alone.
SOUND = {
    "max_record_bytes": {
        "tfrecord": (written(fr.read_tfrecords, RECORD, raw=True), 1000),
        "tfrecord-gzip": (written(fr.read_tfrecords, gzip.compress(RECORD), raw=True), 1000),
        "tar": (written(fr.read_webdataset, tar("x", "y")), 1024),
        "tar-gzip": (written(fr.read_webdataset, gzip.compress(tar("x"))), 512),
        "npy": (written(fr.read_numpy, saved(np.save, np.zeros((1, 125)))), 1000),
        "file": (written(fr.read_binary_files, bytes(1000)), 1000),
        "zarr": (zarr([1], [1], chunk=bytes(100), data_type="r800"), 100),
    },
    "max_line_bytes": {
        "text": (written(fr.read_text, b"a" * 999 + b"\n"), 1000),
        "csv": (written(fr.read_csv, b'a,b\n1,"' + b"x\n" * 500 + b'"\n'), 1005),
        "json": (written(fr.read_json, b'[{"a": "' + b"x" * 991 + b'"}]'), 1000),
    },
    "max_chunk_bytes": {
        "parquet-flat": (parquet(lambda: {"a": np.arange(10**5)}), 800_000, 8 * MIB),
        "parquet-arrow": (parquet(lambda: {"a": ["x" * MIB]}), MIB, 8 * MIB),
        "npz-fortran": (
            written(fr.read_numpy, saved(np.savez_compressed, x=np.zeros((50, 50), order="F"))),
            20_128,
        ),
        "zarr-chunk": (zarr([1], [5000], chunk=bytes(5000)), 5000, 6000),
        "zarr-step": (zarr([1, 5000], [1, 1000], chunk=bytes(1000)), 5000),
        "zarr-text": (zarr([1], [1], ["vlen-utf8", "zstd"], zstd(ONE_STRING), **TEXT), 5008),
    },
    "max_metadata_bytes": {
        "parquet": (parquet(lambda: dict.fromkeys(NAMES, (1,))), 1000, 10_000),
        "npy": (written(fr.read_numpy, saved(np.save, np.zeros(1))), 128),
        "npz": (written(fr.read_numpy, ARRAYS), 1000, 20 * 128),
        "zarr-document": (zarr([1], [1], chunk=b"a", attributes={"a": "x" * 1000}), 1000, 2000),
        "zarr-index": (zarr([1], [100], shards([1]), b"a" + struct.pack("<QQ", 0, 1) * 100), 1600),
    },
    "max_columns": {
        "tfrecord": (written(fr.read_tfrecords, frame(example(**{n: [1] for n in NAMES}))), 20),
        "tfrecords": (written(fr.read_tfrecords, frame(*[example(**{n: [1]}) for n in NAMES])), 20),
        "parquet": (parquet(lambda: dict.fromkeys(NAMES, (1,))), 20),
        "csv": (written(fr.read_csv, f"{','.join(NAMES)}\n{'1,' * 19}1\n".encode()), 20),
        "json": (written(fr.read_json, json.dumps({"a": dict.fromkeys(NAMES, 1)}).encode()), 21),
        "tar": (written(fr.read_webdataset, tar(*NAMES)), 20),
        "npy": (written(fr.read_numpy, saved(np.save, FIELDS)), 20),
        "npz": (written(fr.read_numpy, ARRAYS), 20),
    },
    "max_nesting": {
        "json": (written(fr.read_json, json.dumps(nested(10)).encode()), 10),
        "parquet": (parquet(lambda: {"a": [nested(10)]}), 10, 13),
        "zarr": (zarr([1], [1], chunk=b"a", attributes=nested(150)), 151),
    },
    "max_image_pixels": {"png": (written(fr.read_images, IMAGE), 1000)},
}

DEEP = b"[" * MIB
BOMBS = {
    "max_record_bytes": {
        "tfrecord": (sparse(fr.read_tfrecords, 2 * GIB, header(GIB)), MIB),
        "tfrecord-gzip": (
            written(
                fr.read_tfrecords,
                lambda: gzip.compress(header(GIB)) + gzip.compress(bytes(MIB)) * 1025,
            ),
            MIB,
        ),
        "tar": (sparse(fr.read_webdataset, GIB + 2048, member("a.x", GIB + 1)),),
        "tar-zstd": (written(fr.read_webdataset, endless(member("a.x", 15 * GIB), b"\0")),),
        "tar-hidden": (written(fr.read_webdataset, endless(member(".x", 15 * GIB), b"\0")),),
        "npy": (sparse(fr.read_numpy, 8 * GIB + 128, npy_header("<f8", (1, GIB))),),
        "file": (sparse(fr.read_binary_files, 64 * GIB),),
    },
    "max_line_bytes": {
        "text": (written(fr.read_text, endless(b"a\n", b"a")), 16 * MIB),
        "csv": (written(fr.read_csv, endless(b"a,b\n" + b"1,2\n" * 9, b"a")), 16 * MIB),
        "json": (written(fr.read_json, endless(b'[{"a": "', b"a")), 16 * MIB),
    },
    "max_chunk_bytes": {
        "parquet": (parquet(lambda: {"a": [bytes(32 * MIB)]}), MIB),
        "zarr-chunk": (zarr([1], [64 * GIB], ["bytes", "zstd"], endless(b"", b"\0")),),
        "zarr-step": (zarr([MIB, MIB], [MIB, 1]),),
        "zarr-tiny-chunks": (zarr([1, 16 * MIB], [1, 1]), GIB),
        "zarr-stored": (grown(zarr([1], [1], chunk=b""), "0"),),
        "zarr-text": (zarr([1], [1], ["vlen-utf8", "zstd"], endless(b"", b"\0"), **TEXT), MIB),
        "zarr-fill": (zarr([MIB], [MIB], ["vlen-utf8"], **TEXT | {"fill_value": "a" * MIB}),),
    },
    "max_metadata_bytes": {
        "parquet": (sparse(fr.read_parquet, 4 * GIB, b"PAR1", b"\0\0\0\x7fPAR1"),),
        "npy": (sparse(fr.read_numpy, 4 * GIB, b"\x93NUMPY\2\0\0\0\0\xf0"),),
        "npz-header": (written(fr.read_numpy, saved(zipped, b"\x93NUMPY\2\0\0\0\0\xf0")),),
        "npz-directory": (
            sparse(fr.read_numpy, 4 * GIB, b"PK", b"PK\5\6" + struct.pack("<8xIIH", 3 * GIB, 0, 0)),
        ),
        "zarr-document": (grown(zarr([1], [1]), "zarr.json"),),
        "zarr-index": (zarr([1], [GIB], shards([1]), b""),),
    },
    "max_columns": {
        "csv-header": (written(fr.read_csv, lambda: zstd(b"a," * 4 * MIB + b"\n")),),
        "csv-row": (
            written(fr.read_csv, lambda: zstd(b"a,b\n" + b"1,2\n" * 9 + b"1," * 16 * MIB + b"\n")),
        ),
        "json": (
            written(fr.read_json, lambda: json.dumps(dict.fromkeys(range(10**5 + 1))).encode()),
        ),
    },
    "max_nesting": {
        "json": (written(fr.read_json, b'{"a": ' + DEEP + b"]" * MIB + b"}\n"),),
        "zarr": (zarr([1], [1], attributes=nested(200)),),
    },
    "max_image_pixels": {
        "png": (written(fr.read_images, png(13_300, 13_300)),),
        "png-past-pillow": (written(fr.read_images, png(10**6, 10**6)),),
    },
}


def cases(table):
    return {
        f"{option}-{name}": (option, *case)
        for option, by_name in table.items()
        for name, case in by_name.items()
    }
