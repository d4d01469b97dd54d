"""Writes the fuzz targets' seeds with the formats' usual writers: `seeds.py CORPUS`.

The first byte of a seed holds options, whose bits file_targets.cc explains.
"""

import bz2
import gzip
import io
import itertools
import json
import struct
import sys
import tarfile
import warnings
import zipfile
from pathlib import Path

import numcodecs
import numpy as np
import pyarrow as pa
import zarr
from zarr import codecs

SEPARATOR = b"<|>"
MEND = 8
SHAPE = (6, 4)
DTYPES = ["<i2", ">f8", "u1", "?", "<c8", "<f2", "<M8[D]", "<m8[10ms]", "<U3", "S2"]


def values(dtype):
    return np.arange(np.prod(SHAPE)).reshape(SHAPE).astype(dtype)


def zarr_seed(dtype, consolidated=False, **layout):
    store = {}
    group = zarr.create_group(store, zarr_format=layout.pop("version", 3))
    attributes = {"scale_factor": 0.5, "add_offset": [1], "missing_value": [3], "_Unsigned": "true"}
    array = group.create_array("a", shape=SHAPE, dtype=dtype, attributes=attributes, **layout)
    array[:] = values("U2" if dtype is str else dtype)
    is_v2 = "a/.zarray" in store
    name = "a/.zarray" if is_v2 else "a/zarr.json"
    if consolidated:
        zarr.consolidate_metadata(store)
        name = ".zmetadata" if is_v2 else "zarr.json"
    document = json.dumps(json.loads(store[name].to_bytes()), separators=(",", ":"))
    chunk = store["a/0.0" if is_v2 else "a/c/0/0"].to_bytes()
    return 16 * is_v2 + 32 * consolidated, document.encode() + SEPARATOR + chunk


V3_CODECS = [
    None,
    codecs.ZstdCodec(),
    codecs.GzipCodec(),
    codecs.BloscCodec(),
    codecs.Crc32cCodec(),
]


def zarr_plain():
    v2 = [None, numcodecs.Zlib(), numcodecs.LZ4(), numcodecs.BZ2(), numcodecs.Blosc()]
    for n, dtype in enumerate([*DTYPES, str, str, str, str]):
        yield zarr_seed(dtype, n % 4 == 1, chunks=(2, 3), compressors=V3_CODECS[n % 5])
        filters = [numcodecs.Shuffle(2)] if dtype == "<i2" else "auto"
        layout = {"compressors": v2[n % 5], "filters": filters, "order": "CF"[n % 2]}
        yield zarr_seed(dtype, n % 4 == 2, version=2, chunks=(4, 2), **layout)


def zarr_shards():
    plain, summed = [codecs.BytesCodec()], [codecs.BytesCodec(), codecs.Crc32cCodec()]
    for n, (dtype, codec) in enumerate(itertools.product(["<i2", ">f8", str], V3_CODECS)):
        inner = [codecs.VLenUTF8Codec() if dtype is str else codecs.BytesCodec()]
        inner += [codec] if codec else []
        if n % 4 == 3:
            inner = [codecs.ShardingCodec(chunk_shape=(1, 2), codecs=inner, index_codecs=plain)]
        shards = codecs.ShardingCodec(
            chunk_shape=(2, 2),
            codecs=inner,
            index_codecs=summed if n % 7 == 6 else plain,
            index_location=("start", "end")[n % 2],
        )
        filters = [codecs.TransposeCodec(order=(1, 0))] if n % 5 == 2 else None
        yield zarr_seed(dtype, chunks=(4, 4), serializer=shards, compressors=None, filters=filters)


def zarr_metadata():
    for mode, seed in itertools.chain(zarr_plain(), zarr_shards()):
        yield from ((mode + more, seed) for more in (0, 64, 128))


def tar():
    for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        out = io.BytesIO()
        with tarfile.open(fileobj=out, mode="w", format=form) as archive:
            for name in ["a.cls", "a.txt", "d" * 110 + "/é.cls", "c.bin", "c.txt"]:
                member = tarfile.TarInfo(name)
                member.size = 2 if name != "c.bin" else 0
                archive.addfile(member, io.BytesIO(b"12"))
        content = out.getvalue()[: archive.offset]
        yield from ((MEND + more, content) for more in (0, 16, 32))
        yield from ((0, pack(content)) for pack in (gzip.compress, bz2.compress))
        yield 0, numcodecs.Zstd().encode(content)


def arrays():
    yield from (values(dtype) for dtype in [*DTYPES, "V2"])
    yield np.asfortranarray(values("<i4").reshape(2, 3, 4))
    yield np.zeros((3, 0))
    fields = np.dtype([(("title", "a"), "u1"), ("b", "<f4", (2, 2)), ("c", "<U1")], align=True)
    yield from (np.zeros((3, 2), fields, order) for order in "CF")


def npy():
    for array, version in itertools.product(arrays(), [(1, 0), (3, 0)]):
        out = io.BytesIO()
        np.lib.format.write_array(out, array, version)
        yield MEND, out.getvalue()


def npz():
    for n, array in enumerate(arrays()):
        out = io.BytesIO()
        zipfile.ZIP64_LIMIT = 10 if n % 3 == 0 else 2**31 - 1
        (np.savez, np.savez_compressed)[n % 2](out, x=array, y=np.arange(len(array)))
        yield 16 * (n % 5 == 0), out.getvalue()


def tokens():
    ids = np.arange(200) % 9
    lengths = np.array([3, 0, 90, 7, 100], "<i4")
    codes = {1: "u1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
    for (code, dtype), marks in itertools.product(codes.items(), [[0, 2, 2, 5], [0, 3], [0]]):
        pointers = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
        index = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(lengths), len(marks))
        index += lengths.tobytes() + pointers.tobytes() + np.array(marks, "<i8").tobytes()
        index += bytes(len(lengths) * (code % 2))
        yield 16 * (code % 3 == 0), index + SEPARATOR + ids.astype(dtype).tobytes()
    header = np.pad(np.array([20240520, 1, len(ids)], "<i4"), (0, 253)).tobytes()
    for mode in (0, 16):
        yield mode, header + ids.astype("<u2").tobytes()
        yield mode + 32, ids.astype("<u2").tobytes()
        yield mode + 96, ids.astype("<i8").tobytes()
        for array in (ids.astype("<u4"), ids.reshape(20, 10)):
            out = io.BytesIO()
            np.save(out, array)
            yield mode, out.getvalue()


def arrow():
    words = ["a", None, "a value too long to lie in its view", "é"] * 5
    lists = [[1, None], None, [], [3]] * 5
    columns = [
        {"n": range(20), "b": [True, None] * 10, "z": pa.nulls(20), "s": words},
        {"v": pa.array(words, pa.string_view()), "l": pa.array(lists, pa.large_list(pa.int8()))},
        {"d": pa.array(words).dictionary_encode(), "r": [{"x": x} for x in lists]},
        {"m": pa.array([[("k", 1)]] * 20, pa.map_(pa.string(), pa.int8()))},
        {"t": pa.FixedShapeTensorArray.from_numpy_ndarray(np.zeros((20, 2, 2), "f2"))},
        {"w": pa.array(lists, pa.list_view(pa.int8()))},
    ]
    forms = [(pa.ipc.new_stream, None), (pa.ipc.new_file, "lz4"), (pa.ipc.new_stream, "zstd")]
    for table, (new, codec) in itertools.product(map(pa.table, columns), forms):
        out = io.BytesIO()
        with new(out, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
            writer.write_table(table, max_chunksize=13)
        yield from [(0, out.getvalue())] * 3


def text():
    table = 'id,when,x,ok,note\n1,2020-01-02,0.5,true,"a, ""b""\nc"\n2,2020-01-03,NA,false,é\n'
    titled = "# title\n\nsep=;\na;b;t;\r\n1,5;1.000,25;2021-03-04T05:06:07Z;\r\nTotal;2;;\r\n"
    lines = (
        '{"a": 1, "b": [1.5, NaN], "c": {"d": "\\u00e9"}}\n{"a": -2, "b": null, "e": [[true]]}\n'
    )
    flat = json.dumps({"a": -12, "b": 1e-30, "c": 'é\U0001f600"\n', "d": True, "e": None}) + "\n"
    for mode, content in [
        *[(mode, table) for mode in (0, 32, 64)],
        (0, titled),
        (0, 'a,b,c\n24.12.2024,"Fri, 1st Mar 2024 6:05:07.5 PM GMT+01:00",2024/3/1\r\r\n'),
        (0, 'text\tn\n"open\t1\nlone\rreturn\t2\nshut"\t3\n'),
        (0, table.replace(",", "\t")),
        (16, flat * 2 + '{"b": NaN, "\\u0061": 0}'),
        (16, lines),
        (48, lines + flat),
        (16, lines + '{"a": "x", "b": [{"k": 3}, {"k": 2.5, "": null}], "c": {\r"e": 1e300}}'),
        (16, lines + '{"a": 18446744073709551616, "c": [{}]}'),
        (16, "[" + lines.replace("}\n{", "},\n{") + "]"),
    ]:
        yield from ((mode, content.encode(encoding)) for encoding in ("utf-8", "utf-16"))
        yield mode, gzip.compress(content.encode())


def main(corpus):
    warnings.simplefilter("ignore")
    makers = {
        maker.__name__: maker() for maker in (zarr_metadata, tar, npy, npz, tokens, arrow, text)
    }
    makers["zarr_shards"] = itertools.chain(zarr_shards(), zarr_plain())
    for target, seeds in makers.items():
        (corpus / target).mkdir(parents=True, exist_ok=True)
        for n, (mode, seed) in enumerate(seeds):
            (corpus / target / f"seed-{n}").write_bytes(bytes([mode + n % 8]) + seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
