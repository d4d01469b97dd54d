"""A table with a column of every kind, and nulls at every level."""

import datetime as dt
import decimal

import numpy as np
import pyarrow as pa

BIG = 2**53 + 1


def every_type(repeats=1):
    day = dt.datetime(2020, 1, 2, 3, 4, 5)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(
        np.arange(24, dtype="f4").reshape(4, 2, 3)
    )
    columns = {
        "int": pa.array([1, 2, 3, 4], pa.int32()),
        "big": pa.array([BIG, None, -BIG, 0]),
        "unsigned": pa.array([2**64 - 1, 0, None, 1], pa.uint64()),
        "float": pa.array([1.5, None, 2.5, 0.0], pa.float32()),
        "half": pa.array(np.array([1, 2, 3, 4], "f2")),
        "bool": pa.array([True, None, False, True]),
        "text": pa.array(["a", None, "", "é\0z"]),
        "long_text": pa.array(["a", "b", None, "d"], pa.large_string()),
        "bytes": pa.array([b"\0\xff", None, b"", b"x\0"]),
        "digest": pa.array([b"ab", b"cd", None, b"\0\0"], pa.binary(2)),
        "time": pa.array([day, None, day, day], pa.timestamp("ms", "Europe/Paris")),
        "date": pa.array([day.date(), day.date(), None, day.date()]),
        "clock": pa.array([day.time(), None, day.time(), day.time()]),
        "duration": pa.array([1, 2, None, 4], pa.duration("s")),
        "decimal": pa.array([decimal.Decimal("1.25"), None, 3, 4], pa.decimal128(9, 2)),
        "category": pa.array(["x", "y", None, "x"]).dictionary_encode(),
        "ragged": pa.array([[1, 2], [3, 4], None, []], pa.list_(pa.int16())),
        "holes": pa.array([[BIG, None], [], [None], None]),
        "float_holes": pa.array([[1.0, None], [2.0], None, []]),
        "words": pa.array([["a", None], [], None, ["b"]]),
        "nested": pa.array([[[1], [2, 3]], [], [[], None], None]),
        "fixed": pa.array([[1, 2], None, [5, None], [7, 8]], pa.list_(pa.int64(), 2)),
        "fixed_floats": pa.array([[1, 2], None, [5, None], [7, 8]], pa.list_(pa.float64(), 2)),
        "tensor": tensors,
        "struct": pa.array(
            [{"a": 1, "b": "x"}, None, {"a": None, "b": "y"}, {"a": BIG, "b": None}]
        ),
        "map": pa.array(
            [[("k", 1)], None, [], [("a", 2), ("b", 3)]], pa.map_(pa.string(), pa.int8())
        ),
        "nothing": pa.nulls(4),
    }
    return pa.concat_tables([pa.table(columns)] * repeats).combine_chunks()


def assert_same(found, expected):
    assert found.schema == expected.schema
    for name in expected.column_names:
        assert found[name].to_pylist() == expected[name].to_pylist(), name
