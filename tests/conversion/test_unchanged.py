"""A column keeps its type where a function left it unchanged, and only there."""

import copy
import datetime as dt
import itertools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import feedrail as fr
from support.tables import assert_same, every_type

TOKYO = pd.to_datetime(["2025-01-01 09:00", "2025-06-01 00:30"]).tz_localize("Asia/Tokyo")


@pytest.mark.parametrize(
    ("before", "change"),
    [
        (TOKYO, lambda x: x.dt.tz_localize(None)),
        (TOKYO, lambda x: x.dt.tz_convert("Europe/Oslo")),
        (TOKYO.tz_localize(None), lambda x: x.dt.tz_localize("Asia/Tokyo")),
        (pd.Categorical(["b", "a"]), lambda x: x.map({"a": 0, "b": 1})),
        (pd.Categorical(["b", "a"]), lambda x: x.cat.codes),
        (pd.Categorical(["1", "2"]), lambda x: x.astype(int)),
        (pd.array([1, None], "Int8"), lambda x: x.astype("Int64") * 1000),
        (np.array([1, 2], "f4"), lambda x: x.astype("f8") / 3),
    ],
)
def test_a_frame_comes_out_as_the_function_returned_it(compute, before, change):
    frame = pd.DataFrame({"x": before})
    changed = fr.from_pandas(frame).map_batches(
        lambda batch: batch.assign(x=change(batch["x"])), batch_format="pandas", compute=compute
    )
    pd.testing.assert_series_equal(changed.to_pandas()["x"], change(frame["x"]), check_names=False)


def test_a_named_index_is_a_column():
    frame = pd.DataFrame({"shop": ["a", "b", "a"], "day": [1, 1, 2], "sales": [1.0, 2.0, 4.0]})
    totals = fr.from_pandas(frame).map_batches(
        lambda batch: batch.groupby("shop")[["sales"]].sum(), batch_format="pandas"
    )
    assert totals.take_all() == [{"shop": "a", "sales": 5}, {"shop": "b", "sales": 2}]
    for indexed in (frame.set_index(["shop", "day"]), frame.set_index("shop", drop=False)):
        pd.testing.assert_frame_equal(fr.from_pandas(indexed).to_pandas(), frame)
    assert fr.from_pandas(frame[::-1]).columns() == list(frame)
    with pytest.raises(fr.SchemaError, match="an index and a column called 'day'"):
        fr.from_pandas(frame.rename_axis("day"))


def test_numpy_times_keep_their_zone_until_they_are_computed_with():
    times = fr.from_pandas(pd.DataFrame({"t": TOKYO}))
    changed = times.map_batches(
        lambda b: {"picked": b["t"][::-1], "t": b["t"] + np.timedelta64(9, "h")}
    ).to_pandas()
    assert changed["picked"].tolist() == TOKYO[::-1].tolist()
    assert changed["t"].tolist() == TOKYO.tz_localize(None).tolist()


def test_renaming_and_picking_rows_keep_every_value_and_null(compute):
    table = every_type(2)

    def pick(batch):
        return {name: values[[5, 0, 2, 1]] for name, values in batch.items()}

    def rename(batch):
        return {name.upper(): values for name, values in batch.items()}

    source = fr.from_arrow(table.drop_columns(["fixed", "fixed_floats"]))
    picked = source.map_batches(pick, compute=compute).to_arrow()
    assert picked.to_pylist() == source.to_arrow().take([5, 0, 2, 1]).to_pylist()
    renamed = fr.from_arrow(table).map_batches(rename, compute=compute).to_arrow()
    assert_same(renamed, table.rename_columns([name.upper() for name in table.column_names]))


def test_nan_and_null_stay_apart_when_rows_move():
    source = fr.from_arrow(pa.table({"x": [None, float("nan"), 1.0]}))
    for moved in (
        source.map_batches(lambda batch: {"x": batch["x"][::-1] * 2}),
        source.map_batches(lambda batch: batch.iloc[::-1] * 2, batch_format="pandas"),
    ):
        assert repr(moved.to_arrow()["x"].to_pylist()) == "[2.0, nan, None]"


def test_a_block_of_nulls_does_not_hold_a_column_to_its_former_type(compute):
    blocks = [pa.table({"x": pa.array(each, pa.string())}) for each in ([None], ["7"], [None])]
    source = fr.from_arrow(blocks)
    parsed = source.map(lambda row: {"x": row["x"] and int(row["x"])}, compute=compute)
    assert parsed.to_arrow()["x"].to_pylist() == [None, 7, None]
    assert source.map(lambda row: row, compute=compute).schema().field("x").type == pa.string()


def test_a_change_in_place_is_not_forced_into_the_former_type():
    table = pa.table({"x": pa.array([{"n": 1, "day": dt.date(2020, 1, 1)}])})

    def change(row):
        row["x"].update(n=1.0, day=dt.datetime(2020, 1, 1, 12))
        return row

    (row,) = fr.from_arrow(table).map(change).take_all()
    assert repr(row["x"]) == repr({"n": 1.0, "day": dt.datetime(2020, 1, 1, 12)})


def test_json_is_shown_as_values_and_text_made_of_it_is_text():
    texts = ['{"n":3}', '{"n":2.5,"city":7}', '"plain"', None]
    table = pa.table({"x": pa.array(texts, pa.json_())})
    source = fr.from_arrow(table)
    expected = "[{'n': 3}, {'n': 2.5, 'city': 7}, 'plain', None]"
    for dataset in (source, source.map(lambda row: row), source.map(copy.deepcopy)):
        assert repr([row["x"] for row in dataset.take_all()]) == expected
        assert repr(dataset.take_batch()["x"].tolist()) == expected
        assert repr(dataset.to_pandas()["x"].tolist()) == expected
    assert source.map(lambda row: {"x": str(row["x"])}).schema().field("x").type == pa.string()
    assert source.cast({"x": "string"}).to_arrow()["x"].to_pylist() == texts


def test_a_named_range_index_in_an_arrow_table_is_a_column():
    frame = pd.DataFrame({"a": [1, 2]}, pd.RangeIndex(7, 11, 2, name="user"))
    rows = fr.from_arrow(pa.Table.from_pandas(frame)).take_all()
    assert rows == [{"a": 1, "user": 7}, {"a": 2, "user": 9}]


def test_renumbered_labels_lose_their_class_names():
    classes = {"names": ["bad", "good"], "_type": "ClassLabel"}
    said = json.dumps({"info": {"features": {"kept": classes, "flipped": classes}}})
    table = pa.table({"kept": [0, 1], "flipped": [0, 1]}, metadata={"huggingface": said})
    schema = fr.from_arrow(table).map_batches(lambda b: {**b, "flipped": 1 - b["flipped"]}).schema()
    assert json.loads(schema.metadata[b"huggingface"])["info"]["features"] == {"kept": classes}


def test_times_that_share_a_frame_keep_their_own_zones():
    zones = {"naive": None, "tokyo": "Asia/Tokyo", "paris": "Europe/Paris"}
    table = pa.table(
        {
            name: pa.array([hours * 3600 * 10**6], pa.timestamp("us", zone))
            for hours, (name, zone) in enumerate(zones.items())
        }
    )
    for names in itertools.permutations(zones):
        source = fr.from_arrow(table.select(names))
        framed = source.map_batches(lambda batch: pd.DataFrame(batch))
        assert framed.to_arrow().equals(table.select(names))


@pytest.mark.parametrize(
    "values",
    [
        pd.array([2**53 + 1, None], "Int64"),
        pd.array([True, None], "boolean"),
        pd.array(["a", None], "string"),
        pd.Categorical(["a", None]),
        pd.date_range("2024", periods=2, tz="Asia/Tokyo"),
    ],
    ids=lambda values: str(values.dtype),
)
def test_pandas_arrays_and_indexes_are_taken_as_a_series_is(values):
    column = fr.range(2, override_num_blocks=1).map_batches(lambda _: {"x": values}).to_arrow()["x"]
    assert repr(column.to_pylist()) == repr(pa.array(pd.Series(values)).to_pylist())


@pytest.mark.parametrize(
    "values",
    [
        pd.array([pd.Period("2024-01"), None]),
        pd.arrays.IntervalArray.from_breaks([0, 1, 5], closed="left"),
        pd.cut([1, 7], [0, 5, 10]),
    ],
    ids=["period", "interval", "cut"],
)
def test_periods_and_intervals_are_shown_as_themselves(values):
    frame = pd.DataFrame({"x": values})
    expected = [None if pd.isna(each) else each for each in values]
    source = fr.from_pandas(frame)
    pd.testing.assert_frame_equal(source.to_pandas(), frame)
    for dataset in source, source.map(copy.deepcopy), fr.from_items([{"x": x} for x in expected]):
        assert [row["x"] for row in dataset.take_all()] == expected
        assert dataset.take_batch()["x"].tolist() == expected


def test_a_period_is_not_written_as_its_count_nor_mixed_with_other_lengths(tmp_path):
    months, days = (fr.from_items([{"x": pd.Period("2024", unit)}]) for unit in "MD")
    for write in months.write_csv, months.write_json:
        with pytest.raises(fr.SchemaError, match="periods"):
            write(tmp_path / write.__name__)
    with pytest.raises(fr.SchemaError, match=r'"M".*"D"'):
        months.union(days).take_all()


def test_json_that_passes_through_takes_a_declared_type_as_its_values_would():
    source = fr.from_items([{"x": {"a": 1}}, {"x": {"b": 2}}])
    kind = pa.struct({"a": pa.int8(), "b": pa.int8()})
    column = source.map(lambda row: row, schema=pa.schema({"x": kind})).to_arrow()["x"]
    assert column.to_pylist() == [{"a": 1, "b": None}, {"a": None, "b": 2}]
    with pytest.raises(fr.SchemaError, match="schema="):
        source.cast({"x": kind}).to_arrow()


@pytest.mark.parametrize("blocks", [1, 3])
def test_none_is_not_taken_for_an_absent_key(blocks):
    rows = [{"a": b"x", "b": None}, {"a": b"y"}, {"a": b"z", "b": 1}]
    made = fr.range(3, override_num_blocks=blocks).map(lambda row: {"x": rows[row["id"]]})
    found = [row["x"] for row in fr.from_arrow(made.to_arrow()).take_all()]
    assert (found[0], found[2]) == (rows[0], rows[2])
