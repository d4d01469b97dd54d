"""A value is stored as it is, or refused."""

import datetime as dt
import decimal
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedrail as fr

NAIVE = dt.datetime(2024, 5, 6, 7, 8, 9)
ZONED = NAIVE.replace(tzinfo=dt.UTC)
TENSOR = pa.fixed_shape_tensor(pa.int64(), (3, 2))


def values_of(dataset, name="x"):
    return [row[name] for row in dataset.take_all()]


def every_way(values, schema=None):
    """Functions that run the values through each conversion, in one block and in several."""
    for blocks in (1, len(values)):
        numbers = fr.range(len(values), override_num_blocks=blocks)
        yield numbers.map(lambda row: {"x": values[row["id"]]}, schema=schema).to_arrow
        yield numbers.map_batches(
            lambda batch: {"x": [values[n] for n in batch["id"]]}, schema=schema
        ).to_arrow
    if schema is None:
        yield lambda: fr.from_items([{"x": value} for value in values]).to_arrow()
        yield fr.from_torch([{"x": value} for value in values]).to_arrow


@pytest.mark.parametrize(
    "values",
    [
        [NAIVE, ZONED],
        [NAIVE.date(), NAIVE],
        [["a", "b"], "cd"],
        [[1], b"\1"],
        ["text", b"bytes"],
        [1.5, True],
        [2**53 + 1, 0.5],
        [-1, 2**63],
        [2**64],
        [decimal.Decimal("0.1"), 0.1],
        [decimal.Decimal("NaN")],
        [dt.time(1, 2, tzinfo=dt.UTC)],
        [np.array([2**53 + 1]), np.array([0.5], "f4")],
        [np.array([1.0]), 1.0],
        [np.array([1j])],
        [{1: "a"}],
        [np.datetime64(1, "ps")],
        [dt.datetime(9999, 1, 1), pd.Timestamp(1)],
    ],
    ids=repr,
)
def test_values_that_no_one_type_holds_are_refused(values):
    for run in every_way(values):
        with pytest.raises(fr.SchemaError, match="'x'"):
            run()


@pytest.mark.parametrize(
    "values",
    [
        [2**60, 0.5],
        [1, 2**64 - 1],
        [NAIVE, pd.Timestamp("2024-01-01 00:00:00.123456789"), None],
        [dt.timedelta(1), pd.Timedelta(1)],
        [ZONED, pd.Timestamp(1, tz="Asia/Tokyo")],
        [decimal.Decimal("1.5"), decimal.Decimal("1000.25"), 2**63 - 1],
        [np.float32(0.1), 0.1],
        [[], None, [None], [1]],
    ],
    ids=repr,
)
def test_types_widen_to_hold_every_value(values):
    for run in every_way(values):
        assert run()["x"].to_pylist() == values


def test_numpys_coarse_times_and_pandas_nulls_are_taken():
    rows = [
        {"hour": np.datetime64("2024-05-06T07"), "span": np.timedelta64(2, "D"), "n": pd.NA},
        {"hour": pd.NaT, "span": np.timedelta64("NaT"), "n": 1},
    ]
    assert fr.from_items(rows).take_all() == [
        {"hour": dt.datetime(2024, 5, 6, 7), "span": dt.timedelta(2), "n": None},
        {"hour": None, "span": None, "n": 1},
    ]


def test_a_time_of_day_keeps_its_nanoseconds():
    column = pa.array([[1001, 2000, None]], pa.list_(pa.time64("ns")))
    source = fr.from_arrow(pa.table({"x": column}))
    fine, coarse, _ = values_of(source)[0]
    assert (fine.microsecond, fine.nanosecond, coarse) == (1, 1, dt.time(microsecond=2))
    copied = source.map(lambda row: pickle.loads(pickle.dumps(row)))
    assert copied.to_arrow()["x"].chunk(0).equals(column)


REFUSED_CASTS = [
    (0.9, pa.int64()),
    (300, pa.int8()),
    (2, pa.bool_()),
    (1e39, pa.float32()),
    (70000, pa.float16()),
    ("1e999", pa.float64()),
    (2**24 + 1, pa.float32()),
    (1.255, pa.decimal128(9, 2)),
    (NAIVE, pa.date32()),
    (NAIVE, pa.time64("us")),
    (NAIVE, pa.timestamp("us", "UTC")),
    (ZONED, pa.timestamp("us")),
    (pd.Timestamp(1), pa.timestamp("us")),
    ("abc", pa.list_(pa.string())),
    ([1e39], pa.list_(pa.float32())),
    ([1, 2, 3], pa.list_(pa.int64(), 2)),
    ({"a": [0.5]}, pa.struct({"a": pa.list_(pa.int8())})),
    (np.ones((2, 3), int), TENSOR),
    (np.ones((2, 3), int), pa.list_(pa.int64(), 6)),
    (np.ones((2, 3), int), pa.list_(pa.list_(pa.int64(), 2), 3)),
    (np.ones(6, int), TENSOR),
    ([[1, 2, 3], [4, 5, 6]], TENSOR),
]


@pytest.mark.parametrize(("value", "kind"), REFUSED_CASTS, ids=str)
def test_a_declared_type_and_a_cast_refuse_what_would_change(value, kind):
    for run in every_way([value, value], pa.schema({"x": kind})):
        with pytest.raises(fr.SchemaError, match="'x'"):
            run()
    with pytest.raises(fr.SchemaError, match="'x'"):
        fr.from_items([{"x": value}]).cast({"x": kind}).to_arrow()


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (2.0, pa.int8(), 2),
        (0.1, pa.float32(), float(np.float32(0.1))),
        (float("-inf"), pa.float16(), float("-inf")),
        (2**30, pa.float32(), 2**30),
        (1, pa.bool_(), True),
        (0.1, pa.decimal128(9, 2), decimal.Decimal("0.10")),
        (7, pa.decimal128(9, 2), 7),
        (dt.datetime(2024, 5, 6), pa.date32(), NAIVE.date()),
        (5, pa.dictionary(pa.int8(), pa.int32()), 5),
        ([[1, 2], [3, 4], [5, 6]], TENSOR, [1, 2, 3, 4, 5, 6]),
        ([1, 2, 3, 4, 5, 6], TENSOR, [1, 2, 3, 4, 5, 6]),
        (np.arange(4).reshape(2, 2), pa.list_(pa.list_(pa.int8(), 2)), [[0, 1], [2, 3]]),
        (
            np.arange(6).reshape(2, 3),
            pa.fixed_shape_tensor(pa.int8(), (3, 2), permutation=[1, 0]),
            [0, 3, 1, 4, 2, 5],
        ),
    ],
    ids=str,
)
def test_a_declared_type_and_a_cast_take_what_fits(value, kind, expected):
    runs = [*every_way([value, None], pa.schema({"x": kind}))]
    runs.append(fr.from_items([{"x": value}, {"x": None}]).cast({"x": kind}).to_arrow)
    for run in runs:
        column = run()["x"]
        assert (column.type, column.to_pylist()) == (kind, [expected, None])


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        ({1: "a"}, pa.map_(pa.int8(), pa.string()), [(1, "a")]),
        ((1, "a"), pa.struct({"n": pa.int8(), "s": pa.string()}), {"n": 1, "s": "a"}),
        (2**70, pa.decimal128(30, 0), 2**70),
        ("text", pa.json_(), "text"),
        (np.datetime64(NAIVE), pa.timestamp("s", "Asia/Tokyo"), ZONED),
    ],
    ids=str,
)
def test_a_declared_type_says_what_python_values_cannot(value, kind, expected):
    for run in every_way([value], pa.schema({"x": kind})):
        assert values_of(fr.from_arrow(run())) == [expected]


def test_a_null_is_refused_where_a_declared_field_forbids_it():
    for run in every_way([1, None], pa.schema([pa.field("x", pa.int64(), nullable=False)])):
        with pytest.raises(fr.SchemaError, match="not nullable"):
            run()


def test_stacking_rounds_but_does_not_overflow():
    rows = fr.from_items([{"a": 2**24 + 1, "b": 1e39}])
    assert rows.stack_columns(["a"], "x").take_batch()["x"].tolist() == [[2**24]]
    with pytest.raises(fr.DataError, match=r"'b'.*infinite"):
        rows.stack_columns(["b"], "x").take_batch()


def test_the_remedies_that_casts_name_work():
    rows = fr.from_items([{"t": NAIVE, "n": 2**24 + 1}])
    rows = rows.with_column("day", pc.field("t").cast(pa.date32()))
    rows = rows.with_column("n", pc.field("n").cast(pa.float32(), safe=False))
    rows = rows.with_column("t", pc.assume_timezone(pc.field("t"), "UTC"))
    assert rows.take_all() == [{"t": ZONED, "n": 2**24, "day": NAIVE.date()}]


def test_categories_outgrow_their_index():
    names = [[f"{part}-{n}" for n in range(100)] for part in range(3)]
    dataset = fr.from_pandas([pd.DataFrame({"x": pd.Categorical(each)}) for each in names])
    expected = [name for each in names for name in each]
    assert dataset.to_pandas()["x"].tolist() == expected
    assert next(iter(dataset.iter_batches(batch_size=300)))["x"].tolist() == expected
    assert sorted(values_of(dataset.shuffle())) == sorted(expected)


@pytest.mark.parametrize(
    ("second", "expected"),
    [(["low", "mid", "high"], ["low", "mid", "high"]), (["high", "low"], None), (["top"], None)],
)
def test_ordered_categories_keep_their_order_or_have_none(second, expected):
    orders = (["low", "high"], second)
    frames = [pd.DataFrame({"x": pd.Categorical(o, o, ordered=True)}) for o in orders]
    column = fr.from_pandas(frames).to_pandas()["x"]
    assert column.tolist() == ["low", "high", *second]
    assert (list(column.cat.categories) if column.cat.ordered else None) == expected


def test_a_null_is_filled_with_the_very_value():
    times = fr.from_arrow(pa.table({"x": pa.array([None], pa.timestamp("ns"))}))
    assert values_of(times.fill_null(pd.Timestamp(1001))) == [pd.Timestamp(1001)]
    with pytest.raises(fr.SchemaError, match="cannot hold"):
        times.fill_null({"x": ZONED}).take_all()


PAIRS = pa.list_(pa.struct({"key": pa.string(), "value": pa.int8()}))
OTHER_NAMES = pa.map_(pa.field("k", pa.string(), False), pa.field("v", pa.int8()))


@pytest.mark.parametrize(
    ("values", "before", "after"),
    [
        ([[("a", 1)], None], pa.map_(pa.string(), pa.int64()), PAIRS),
        ([[("a", 1)], None], pa.map_(pa.string(), pa.int64()), OTHER_NAMES),
        ([[1, 2], None, [3]], pa.list_view(pa.int64()), pa.list_(pa.int8())),
        ([[1, 2], None, [3]], pa.list_(pa.int64()), pa.large_list_view(pa.int8())),
        ([19000, None], pa.int64(), pa.date32()),
        ([5, None], pa.int16(), pa.duration("s")),
    ],
    ids=str,
)
def test_a_cast_to_another_layout_gives_what_pyarrow_builds_in_it(values, before, after):
    source = fr.from_arrow(pa.table({"x": pa.array(values, before)[::-1]}))
    column = source.cast({"x": after}).to_arrow()["x"]
    assert column.equals(pa.chunked_array([pa.array(values[::-1], after)]))


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ([1, None], pa.list_(pa.field("item", pa.int64(), nullable=False))),
        ({"a": None}, pa.struct([pa.field("a", pa.int64(), nullable=False)])),
    ],
    ids=str,
)
def test_a_nested_field_may_forbid_nulls_too(value, kind):
    for run in every_way([value], pa.schema({"x": kind})):
        with pytest.raises(fr.SchemaError, match="not nullable"):
            run()


def test_nan_among_text_gets_its_remedy():
    with pytest.raises(fr.SchemaError, match="text and NaN. Give None"):
        fr.from_items([{"x": "a"}, {"x": float("nan")}]).take_all()


def test_nan_among_text_is_a_number_where_a_float_is_declared():
    for run in every_way(["1.5", float("nan")], pa.schema({"x": pa.float64()})):
        np.testing.assert_array_equal(run()["x"], [1.5, np.nan])
