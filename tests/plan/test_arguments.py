"""How arguments reach a step's options struct, its JSON form and its fingerprint."""

import copy
import inspect
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedrail as fr
from feedrail._arguments import arguments_of
from feedrail._functions.placement import Placed

TABLE = pa.table({"id": range(3), "s": ["a", "null", None], "b": [b"\xff", b"\xfe", None]})


@pytest.mark.parametrize("n", [2, np.uint8(2), np.array(2), pc.sum(pa.array([1, 1]))], ids=repr)
def test_an_integer_may_be_of_any_library(n):
    assert fr.range(9).limit(n).count() == fr.range(n).shuffle(n).count() == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": {"a": pa.int64()}}, "schema must be a pyarrow.Schema, not dict."),
        ({"schema": {"slot": "int64"}}, "schema must be a pyarrow.Schema, not dict."),
        ({"schema": {"shown": pa.int64()}}, "schema must be a pyarrow.Schema, not dict."),
        ({"skip_rows": float("nan")}, "skip_rows must be an integer, not nan."),
        ({"skip_rows": True}, "skip_rows must be an integer, not True."),
        ({"delimiter": b","}, "delimiter must be a string, not b','."),
        ({"null_values": [None]}, "each of null_values must be a value, not None."),
    ],
)
def test_an_argument_of_the_wrong_type_is_named_at_once(options, message):
    with pytest.raises(TypeError) as raised:
        fr.read_csv("absent.csv", **options)
    assert str(raised.value) == message


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(TypeError, match="nested too deeply"):
        fr.range(1).limit(endless)


def test_a_name_that_a_debugger_adds_to_a_frame_is_no_argument():
    given = dict.fromkeys(inspect.signature(fr.read_text).parameters)
    assert arguments_of(fr.read_text, {**given, "x": 1}) == given


def test_a_very_long_chain_is_pickled():
    ds = fr.range(5)
    for _ in range(20_000):
        ds = ds.with_options(seed=1)
    assert type(pickle.loads(pickle.dumps(ds))) is fr.Dataset


def test_a_pickled_copy_lists_the_same_functions():
    first = fr.range(5).map(copy.deepcopy)
    ds = first.union(copy.copy(first), fr.range(5).map(copy.copy))
    for each in (ds, pickle.loads(pickle.dumps(ds))):
        assert [placed.name for placed in each._objects_of(Placed)] == [
            "map(deepcopy)",
            "map(copy)",
        ]


@pytest.mark.parametrize(
    ("step", "saved", "other"),
    [
        (lambda ds, value: ds.filter(expr=pc.field("b") == value), b"\xff", b"\xfe"),
        (lambda ds, value: ds.fill_null({"b": value}), b"\xff", b"\xfe"),
        (lambda ds, value: ds.filter(expr=pc.field("s").isin(["a", value])), "null", None),
        (
            lambda ds, value: ds.filter(expr=pc.field("id").isin([*[0] * 50, value, *[0] * 50])),
            1,
            2,
        ),
    ],
)
def test_a_state_is_refused_for_another_value(step, saved, other):
    state = step(fr.from_arrow(TABLE), saved).iter_batches().state_dict()
    step(fr.from_arrow(TABLE), saved).iter_batches().load_state_dict(state)
    with pytest.raises(fr.UsageError, match="another plan"):
        step(fr.from_arrow(TABLE), other).iter_batches().load_state_dict(state)


def test_a_state_is_refused_where_a_readers_option_numbers_the_rows_otherwise(tmp_path):
    (tmp_path / "a.txt").write_text("a\n\nb\nc\n")
    state = fr.read_text(tmp_path).iter_batches().state_dict()
    fr.read_text(tmp_path, on_error="skip").iter_batches().load_state_dict(state)
    with pytest.raises(fr.UsageError, match="another plan"):
        fr.read_text(tmp_path, drop_empty_lines=False).iter_batches().load_state_dict(state)
