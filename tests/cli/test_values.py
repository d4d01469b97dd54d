"""What `head` prints of each type, as JSON and as text."""

import datetime
import decimal
import json
import re
import sys
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from feedrail._report.values import json_values, preview, type_name

NAN, INF = float("nan"), float("inf")
NOON = datetime.datetime(2024, 2, 29, 12)
MATRICES = np.arange(12, dtype="int8").reshape(2, 2, 3)
TENSORS = pa.FixedShapeTensorArray.from_numpy_ndarray(MATRICES)
ESCAPES = "\x1b]0;owned\x07\x9b2J\r\x7f\u202e"

CASES = [
    (pa.nulls(1), [None]),
    (pa.array([True, None]), [True, None]),
    (pa.array([2**64 - 1, None], pa.uint64()), [2**64 - 1, None]),
    (pa.array([NAN, INF, -INF, None, 0.1]), ["NaN", "Infinity", "-Infinity", None, 0.1]),
    (pa.array([0.1, NAN], pa.float32()), [0.1, "NaN"]),
    (pa.array(np.array([0.1, INF], "float16")), [0.1, "Infinity"]),
    (pa.array([decimal.Decimal("0.00000010")]), ["0.00000010"]),
    (pa.array([decimal.Decimal("9" * 50)]), ["9" * 50]),
    (pa.array([decimal.Decimal("1.5")], pa.decimal32(3, 1)), ["1.5"]),
    *((pa.array(["é", None], kind), ["é", None]) for kind in ("string", "large_string")),
    (pa.array(["é"], pa.string_view()), ["é"]),
    (pa.array([b"a\xff"]).view(pa.string()), ["a\ufffd"]),
    *(
        (pa.array([b"\x00\xff", None], kind), ["AP8=", None])
        for kind in (pa.binary(), pa.large_binary(), pa.binary(2), pa.binary_view())
    ),
    (pa.array([1, None], pa.timestamp("ns")), ["1970-01-01T00:00:00.000000001", None]),
    (pa.array([0], pa.timestamp("s", "No/Where")), ["1970-01-01T00:00:00Z"]),
    (pa.array([-719893], pa.date32()), ["-0001-01-01"]),
    (pa.array([NOON.date()], pa.date64()), ["2024-02-29"]),
    (pa.array([1], pa.time64("ns")), ["00:00:00.000000001"]),
    (pa.array([NOON.time()], pa.time32("s")), ["12:00:00"]),
    (pa.array([1500, None], pa.duration("ms")), ["1500ms", None]),
    (pa.array([pa.MonthDayNano([1, 2, 3])]), [{"months": 1, "days": 2, "nanoseconds": 3}]),
    *(
        (pa.array([[NAN, None], None], kind(pa.float32())), [["NaN", None], None])
        for kind in (pa.list_, pa.large_list, pa.list_view, lambda item: pa.list_(item, 2))
    ),
    (
        pa.array([{"t": NOON.date(), "b": [b"a"], "x": INF, "n": 1, "y": True}, None]),
        [{"t": "2024-02-29", "b": ["YQ=="], "x": "Infinity", "n": 1, "y": True}, None],
    ),
    (pa.array([[(1, NAN)]], pa.map_(pa.int8(), pa.float64())), [[{"key": 1, "value": "NaN"}]]),
    (pa.array([b"a", None, b"a"]).dictionary_encode(), ["YQ==", None, "YQ=="]),
    (pa.RunEndEncodedArray.from_arrays([2], [NAN]), ["NaN", "NaN"]),
    (
        pa.UnionArray.from_sparse(
            pa.array([0, 1], "int8"), [pa.array([1, 2]), pa.array(["a", "b"])]
        ),
        [1, "b"],
    ),
    (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), [str(uuid.UUID(int=1))]),
    (pa.array([0, 2], pa.int8()).cast(pa.bool8()), [False, True]),
    (TENSORS.slice(1), MATRICES[1:].tolist()),
    (
        pa.FixedShapeTensorArray.from_numpy_ndarray(MATRICES.transpose(0, 2, 1)),
        MATRICES.transpose(0, 2, 1).tolist(),
    ),
]


@pytest.mark.parametrize(("array", "expected"), CASES, ids=[str(a.type) for a, _ in CASES])
def test_every_type_is_strict_json_and_has_a_short_text(array, expected):
    assert json.dumps(json_values(array), allow_nan=False) == json.dumps(expected)
    assert all(0 < len(preview(value, 12)) <= 12 for value in array)
    assert type_name(array.type)


def test_ragged_tensors_keep_their_shapes():
    rows = [np.ones((1, 2), "int8"), np.zeros((2, 1), "int8")]
    column = fr.from_numpy({"x": np.array([*rows, None], object)[:2]}).to_arrow()["x"].chunk(0)
    assert json_values(column) == [row.tolist() for row in rows]


def test_head_prints_a_table_with_long_values_cut(feedrail):
    columns = {"n": [5, 100], "名前": ["東京", None], "t": TENSORS, "b": [b"\0" * 999, b"ok"]}
    pq.write_table(pa.table(columns), "t")
    assert feedrail("head", "t", "--width", 20).splitlines() == [
        "  n  名前  t                     b",
        "  5  東京  2×3 [0, 1, 2, 3, 4,…  999 bytes b'\\x00\\x0…",
        "100  null  2×3 [6, 7, 8, 9, 10…  b'ok'",
    ]


def test_a_narrow_terminal_gets_a_line_for_each_value(feedrail, monkeypatch):
    pq.write_table(pa.table({"first": ["x" * 15], "second": [2]}), "t")
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert feedrail("head", "t").splitlines() == ["row 0", f"  first   {'x' * 15}", "  second  2"]


@pytest.mark.parametrize("count", [0, 3, 1000])
def test_head_gives_as_many_rows_as_were_asked_for_and_exist(feedrail, count):
    fr.range(600, override_num_blocks=3).write_parquet("t")
    assert feedrail.json("head", "t", "-n", count) == [{"id": n} for n in range(min(count, 600))]


def test_control_characters_never_reach_the_terminal(feedrail):
    name = f"file{ESCAPES}"
    pq.write_table(pa.table({ESCAPES: [ESCAPES], "nested": [{ESCAPES: [ESCAPES]}]}), name)
    commands = [
        *([command, name] for command in ("head", "inspect", "profile")),
        *([command, name, "--json"] for command in ("head", "inspect", "profile")),
        ["head", name, "--columns", "absent"],
        ["head", f"absent{ESCAPES}"],
        ["head", name, f"--{ESCAPES}"],
        ["convert", name, f"{ESCAPES}.parquet"],
    ]
    for command in commands:
        _, out, err = feedrail.run(*command)
        assert out + err and not re.search("[\0-\t\v-\x1f\x7f-\x9f\u202e]", out + err), command
    assert feedrail.json("head", name)[0][ESCAPES] == ESCAPES
    assert r"\x1b]0;owned\x07\x9b2J\r\x7f\u202e" in feedrail("head", name)
