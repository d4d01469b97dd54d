"""Whatever zarr-python and TensorStore write, and whatever zarr-python reads, reads the same."""

import contextlib
import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import tensorstore
import zarr
from zarr import codecs

import feedrail as fr
from formats.zarr.reference import assert_same, numbers, read, write

CORPUS = Path(os.environ.get("FEEDRAIL_CORPUS", Path(__file__).parents[4] / "shared/corpus"))
NUMBERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
TYPES = [*NUMBERS, "?", "M8[s]", "M8[10ms]", "M8[D]", "M8[M]", "m8[ns]", "m8[h]", "U3", "S3", "T"]

pytestmark = pytest.mark.filterwarnings("ignore")


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_values(rng, shape, dtype):
    if dtype.kind in "UST":
        words = ["", "a", "b c", "xyz"] + (["é", "漢𝄞"] if dtype.kind != "S" else [])
        return np.array(words, dtype)[rng.integers(len(words), size=shape)]
    if dtype.kind in "mM":
        values = rng.integers(-20_000, 20_000, shape)
        return np.where(values % 7 == 0, np.iinfo("int64").min, values).astype(dtype)
    if dtype.kind in "fc":
        values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
        return values.astype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)


def draw_slice(rng, length):
    start, stop = (pick(rng, [None, int(rng.integers(-length - 1, length + 2))]) for _ in range(2))
    return slice(start, stop, pick(rng, [None, None, 1, 2, 3, 7, -1, -2, -5]))


def draw_index(rng, shape):
    index = [
        int(rng.integers(-length, length)) if rng.random() < 0.2 else draw_slice(rng, length)
        for length in shape
    ]
    kept = int(rng.integers(len(shape)))
    index[kept] = draw_slice(rng, shape[kept])
    if rng.random() < 0.2:
        index.insert(int(rng.integers(kept, len(index))) + 1, None)
    elif rng.random() < 0.3:
        index[kept : kept + int(rng.integers(1, 3))] = [...]
    return tuple(index)


def draw_v2(rng, shape, dtype):
    compressors = [
        None,
        numcodecs.Blosc(
            pick(rng, ["lz4", "zstd", "zlib", "blosclz"]), shuffle=pick(rng, [0, 1, 2])
        ),
        numcodecs.Zstd(checksum=True),
        numcodecs.GZip(),
        numcodecs.Zlib(),
        numcodecs.LZ4(),
        numcodecs.BZ2(),
    ]
    settings = {
        "zarr_format": 2,
        "chunks": [int(rng.integers(1, length + 3)) for length in shape],
        "compressors": pick(rng, compressors),
        "order": pick(rng, "CF"),
        "chunk_key_encoding": {"name": "v2", "separator": pick(rng, "./")},
    }
    if dtype.kind in "iu" and dtype.isnative and rng.random() < 0.5:
        filters = [numcodecs.Delta(dtype), numcodecs.Shuffle(dtype.itemsize), numcodecs.CRC32()]
        settings |= {"filters": [pick(rng, filters)], "order": "C"}
    return settings


def draw_v3(rng, shape, dtype):
    def chain():
        turn = [codecs.TransposeCodec(order=rng.permutation(len(shape)).tolist())]
        compressors = [
            codecs.BloscCodec(cname="lz4", shuffle=pick(rng, ["shuffle", "bitshuffle"])),
            codecs.ZstdCodec(),
            codecs.GzipCodec(),
            codecs.Crc32cCodec(),
        ]
        plain = codecs.BytesCodec(endian=pick(rng, ["little", "big"]))
        return (
            turn if rng.random() < 0.3 else [],
            codecs.VLenUTF8Codec() if dtype.kind == "T" else plain,
            [pick(rng, compressors) for _ in range(rng.integers(3))],
        )

    chunks = [int(rng.integers(1, length // 2 + 3)) for length in shape]
    filters, serializer, compressors = chain()
    for level in range(pick(rng, [0, 0, 1, 1, 2])):
        serializer = codecs.ShardingCodec(
            chunk_shape=chunks,
            codecs=[*filters, serializer, *compressors],
            index_codecs=[codecs.BytesCodec(), codecs.Crc32cCodec()][: rng.integers(1, 3)],
            index_location=pick(rng, ["start", "end"]),
        )
        chunks = [length * int(rng.integers(1, 4 - level)) for length in chunks]
        filters, compressors = [], [codecs.GzipCodec()] if rng.random() < 0.1 else []
    return {
        "chunks": chunks,
        "filters": filters,
        "serializer": serializer,
        "compressors": compressors,
        "chunk_key_encoding": {"name": pick(rng, ["default", "v2"]), "separator": pick(rng, "./")},
    }


@pytest.mark.parametrize("seed", range(int(os.environ.get("FEEDRAIL_ZARR_SEEDS", 150))))
def test_random_arrays_and_selections_agree_with_zarr_python(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 5))
    shape = tuple(int(n) for n in rng.integers(1, [0, 40, 14, 8, 5][rank], rank))
    dtype = np.dtype(TYPES[seed % len(TYPES)])
    draw = pick(rng, [draw_v2, draw_v3, draw_v3])
    if draw is draw_v2 and dtype.kind != "T" and rng.random() < 0.4:
        dtype = dtype.newbyteorder(">")
    values = draw_values(rng, shape, dtype)
    array = zarr.create_array(
        tmp_path, shape=shape, dtype=dtype, fill_value=values.flat[0], **draw(rng, shape, dtype)
    )
    written = tuple(slice(0, int(rng.integers(length // 2, length)) + 1) for length in shape)
    array[written] = values[written]  # leaves chunks, and inner chunks, absent
    whole = zarr.open_array(tmp_path)[...]

    assert_same(read(tmp_path), whole)
    for _ in range(4):
        index = draw_index(rng, shape)
        if len(whole[index]) == 0:
            assert fr.read_zarr(tmp_path, select=index).take_all() == []
        else:
            assert_same(read(tmp_path, select=index), whole[index])


@pytest.mark.parametrize("compressor", ["lz4", "zstd"])
@pytest.mark.parametrize(
    "index", [np.s_[...], np.s_[3:29, 1:4], np.s_[::5, 2, 10:60:3], np.s_[::-1, :, :, 1:]], ids=str
)
def test_chunks_of_many_blosc_blocks_read_in_any_part(tmp_path, compressor, index):
    values = numbers(30, 6, 70, 90)
    blosc = codecs.BloscCodec(cname=compressor, shuffle="shuffle", blocksize=20_000)
    write(tmp_path, values, chunks=(16, 4, 64, 90), compressors=blosc)
    assert_same(read(tmp_path, select=index), values[index])


def corpus_arrays():
    documents = [*CORPUS.rglob(".zarray"), *CORPUS.rglob("zarr.json")]
    return sorted(
        str(d.parent.relative_to(CORPUS)) for d in documents if b'"shape"' in d.read_bytes()
    )


def without_bitround(document):
    return document | {"codecs": [c for c in document["codecs"] if c["name"] != "bitround"]}


# zarr-python reads these once their metadata is spelt its way.
RESPELT = {
    "netcdf-c/ref_byte_fill_value_null.zarr/byt": lambda document: document | {"dtype": "|u1"},
    "zarr_implementations/z5py.zr/gzip": lambda document: document | {"compressor": {"id": "zlib"}},
    "zarrs/codec/bitround/bitround_float32.zarr": without_bitround,
    "zarrs/codec/bitround/bitround_uint8.zarr": without_bitround,
}
# For a word in an array's name, what its refusal says. The codecs are read if they are installed.
REFUSALS = {
    "json2": 'objects encoded by "json2"',
    "consolidated": "is a Zarr group",
    "optional": 'the data type "optional"',
    "pcodec": 'the codec "pcodec"',
    "zfpy": 'the codec "zfpy"',
}


@pytest.mark.parametrize("name", corpus_arrays())
def test_arrays_by_other_programs_agree_with_zarr_python(tmp_path, name):
    reference = CORPUS / name
    if name in RESPELT:
        reference = shutil.copytree(reference, tmp_path / "copy", copy_function=shutil.copyfile)
        (path,) = [*reference.glob(".zarray"), *reference.glob("zarr.json")]
        path.write_text(json.dumps(RESPELT[name](json.loads(path.read_text()))))
    try:
        expected = zarr.open_array(reference, mode="r")[...]
    except Exception:
        (cause,) = [cause for word, cause in REFUSALS.items() if word in name]
        with pytest.raises(fr.Error, match=f"{re.escape(name)}.*{cause}"):
            read(CORPUS / name)
    else:
        assert_same(read(CORPUS / name), expected)


def test_a_zipped_store_agrees_with_zarr_python(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "own.zip", mode="w") as store:
        zarr.create_array(store, name="a/b", data=numbers(9, 4), chunks=(2, 2), shards=(4, 4))
    compared = []
    for path in [tmp_path / "own.zip", *CORPUS.rglob("*.zarr.zip")]:
        with zarr.storage.ZipStore(path) as store:
            keys = [key for key in zipfile.ZipFile(path).namelist() if "/" in key]
            for name in {key.rpartition("/")[0] for key in keys if key.endswith(("y", "json"))}:
                with contextlib.suppress(ValueError, TypeError, KeyError):
                    expected = None
                    expected = zarr.open_array(store, path=name, mode="r")[...]
                if expected is not None:
                    assert_same(read(path, name), expected)
                    compared.append(name)
    assert "a/b" in compared


def sharding(location, checksum, *inner):
    plain = {"name": "bytes", "configuration": {"endian": "little"}}
    settings = {"chunk_shape": [2, 3, 4], "codecs": [plain, *inner], "index_location": location}
    settings["index_codecs"] = [plain, {"name": "crc32c"}][: 1 + checksum]
    return {"name": "sharding_indexed", "configuration": settings}


TURN = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}


@pytest.mark.parametrize(
    "metadata",
    [
        {"compressor": {"id": "blosc"}, "order": "F", "dtype": ">i4"},
        {"compressor": {"id": "zstd"}, "dimension_separator": "/", "dtype": "<i4"},
        {"compressor": {"id": "bz2"}, "dtype": "<i4"},
        {"codecs": [TURN, {"name": "bytes", "configuration": {"endian": "big"}}, {"name": "gzip"}]},
        {"codecs": [sharding("end", True, {"name": "zstd"})]},
        {"codecs": [sharding("end", False, {"name": "blosc"})]},
        {"codecs": [sharding("start", True)]},
        {"codecs": [sharding("start", False, {"name": "crc32c"})]},
        {"codecs": [TURN, sharding("end", True, {"name": "zstd"})]},
    ],
)
def test_stores_by_tensorstore_read_with_their_absent_chunks(tmp_path, metadata):
    if "codecs" in metadata:
        grid = {"name": "regular", "configuration": {"chunk_shape": [6, 12, 8]}}
        driver, metadata = "zarr3", metadata | {"chunk_grid": grid, "data_type": "int32"}
    else:
        driver, metadata = "zarr", metadata | {"chunks": [4, 6, 8]}
    spec = {"driver": driver, "kvstore": f"file://{tmp_path}/"}
    spec["metadata"] = metadata | {"shape": [13, 14, 9], "fill_value": -7}
    array = tensorstore.open(spec, create=True).result()
    array[:9, 3:].write(numbers(9, 11, 9, dtype="int32")).result()
    expected = array.read().result()

    assert (expected == -7).any()
    assert_same(read(tmp_path), expected)
    assert_same(read(tmp_path, select=np.s_[11:2:-2, 2:8, 5]), expected[11:2:-2, 2:8, 5])
