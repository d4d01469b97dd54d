"""The float types of machine learning, and byte orders around filters."""

import json

import ml_dtypes
import numcodecs
import numpy as np
import pytest
import tensorstore
import zarr
from zarr.codecs import BytesCodec
from zarr.codecs import numcodecs as filters

import feedrail as fr
from formats.zarr.reference import read, write

pytestmark = pytest.mark.filterwarnings("ignore")

IN_TENSORSTORE = ["bfloat16", "float4_e2m1fn", "float8_e3m4", "float8_e4m3b11fnuz", "float8_e4m3fn"]
IN_TENSORSTORE += ["float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]


def every_value(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)


def assert_widened(found, expected):
    expected = expected.astype("f4")
    np.testing.assert_array_equal(found, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


def by_hand(path, name, values, fill=0, endian="little", attributes=None):
    """The values in one chunk, and then an absent one."""
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [len(values) + 1],
        "data_type": name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [len(values)]}},
        "chunk_key_encoding": {"name": "v2"},
        "fill_value": fill,
        "codecs": [{"name": "bytes", "configuration": {"endian": endian}}],
        "attributes": attributes or {},
    }
    (path / "zarr.json").write_text(json.dumps(document))
    codes = values.view(f"u{values.itemsize}")
    (path / "0").write_bytes((codes.byteswap() if endian == "big" else codes).tobytes())
    return path


@pytest.mark.parametrize("driver", ["zarr", "zarr3"])
@pytest.mark.parametrize("fill", [2.0, np.nan])
@pytest.mark.parametrize("name", IN_TENSORSTORE)
def test_every_small_float_and_its_fill_value_read_as_in_tensorstore(tmp_path, driver, fill, name):
    values = every_value(name).reshape(-1, 4)
    array = tensorstore.open(
        {"driver": driver, "kvstore": f"file://{tmp_path}/"},
        create=True,
        dtype=getattr(tensorstore, name),
        shape=[2 * len(values), 4],
        chunk_layout=tensorstore.ChunkLayout(chunk_shape=[len(values), 2]),
        fill_value=np.array(fill, values.dtype),
    ).result()
    array[: len(values)].write(values).result()
    assert_widened(read(tmp_path), array.read().result())
    mark = fr.read_zarr(tmp_path).schema().field("data").metadata.get(b"feedrail:dtype")
    assert mark == (b"bfloat16" if name == "bfloat16" else None)


@pytest.mark.parametrize("name", ["float8_e4m3", "float6_e2m3fn", "float6_e3m2fn"])
def test_the_other_registered_floats_read_as_in_ml_dtypes(tmp_path, name):
    values = every_value(name)
    assert_widened(read(by_hand(tmp_path, name, values))[:-1], values)


@pytest.mark.parametrize("endian", ["little", "big"])
@pytest.mark.parametrize(
    ("fill", "meant"),
    [(0.1, 0.1), (257, 256), (259, 260), (-0.0, -0.0), ("-Infinity", -np.inf), ("0x3fc0", 1.5)],
)
def test_a_bfloat16_fill_value_is_rounded_or_given_by_its_bits(tmp_path, endian, fill, meant):
    values = np.array([1.25, -3, meant], ml_dtypes.bfloat16)
    assert_widened(read(by_hand(tmp_path, "bfloat16", values[:2], fill, endian)), values)


def test_scaled_bfloat16_is_masked_and_is_bfloat16_no_more(tmp_path):
    values = np.array([1.5, -999], ml_dtypes.bfloat16)
    by_hand(tmp_path, "bfloat16", values, attributes={"missing_value": -999, "scale_factor": 0.1})
    np.testing.assert_array_equal(read(tmp_path, decode_cf=True), [1.5 * 0.1, np.nan, 0])
    field = fr.read_zarr(tmp_path, decode_cf=True).schema().field("data")
    assert b"feedrail:dtype" not in field.metadata


@pytest.mark.parametrize("endian", ["little", "big"])
@pytest.mark.parametrize("stored", "<>")
@pytest.mark.parametrize("own", "<>")
@pytest.mark.parametrize("kind", ["scale", "delta", "quantize", "astype", "two"])
def test_filters_give_the_written_values_in_any_byte_order(tmp_path, kind, own, stored, endian):
    values = np.array([1, 20, 300, -7, 513], own + ("i4" if kind == "delta" else "f4"))
    scale = filters.FixedScaleOffset(offset=0, scale=10, dtype=own + "f4", astype=stored + "i2")
    chain = {
        "scale": [scale],
        "delta": [filters.Delta(dtype=own + "i4", astype=stored + "i4")],
        "quantize": [filters.Quantize(digits=1, dtype=own + "f4", astype=stored + "f4")],
        "astype": [filters.AsType(decode_dtype=own + "f4", encode_dtype=stored + "f2")],
        "two": [scale, filters.Delta(dtype=stored + "i2")],
    }[kind]
    write(tmp_path, values, filters=chain, serializer=BytesCodec(endian=endian))
    np.testing.assert_array_equal(read(tmp_path), values)
    if (stored == ">") == (endian == "big"):  # Otherwise it misreads what it wrote.
        np.testing.assert_array_equal(zarr.open_array(tmp_path)[:], values)


def test_version_2_filters_pass_on_big_endian_bytes(tmp_path):
    values = np.array([1.5, 20, 300], ">f4")
    scale = numcodecs.FixedScaleOffset(offset=0, scale=10, dtype=">f4", astype=">i2")
    write(tmp_path, values, zarr_format=2, filters=[scale])
    np.testing.assert_array_equal(read(tmp_path), values)
