"""Merging files and writing them keep each value, or raise."""

import datetime as dt
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr

NAMES = [f"shop {number}" for number in range(300)]


def categories(names, ordered=False, order=None):
    indices = pa.array([(order or names).index(name) for name in names], pa.int8())
    return pa.DictionaryArray.from_arrays(indices, order or names, ordered=ordered)


def in_lists(values):
    return pa.ListArray.from_arrays(range(len(values) + 1), values)


def in_structs(values):
    return pa.StructArray.from_arrays([values], ["part"])


def in_maps(values):
    return pa.MapArray.from_arrays(range(len(values) + 1), ["key"] * len(values), values)


def tensors(values, shape, **options):
    kind = pa.fixed_shape_tensor(values.type, shape, **options)
    size = int(np.prod(shape))
    return pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(values, size))


def variable_tensors(rows):
    storage = pa.struct({"data": pa.list_(pa.int8()), "shape": pa.list_(pa.int32(), 2)})
    name = {"ARROW:extension:name": "arrow.variable_shape_tensor", "ARROW:extension:metadata": "{}"}
    schema = pa.ipc.read_schema(pa.schema([pa.field("", storage, metadata=name)]).serialize())
    return pa.ExtensionArray.from_storage(schema.types[0], pa.array(rows, storage))


def read_files(folder, *columns):
    for number, values in enumerate(columns):
        pq.write_table(pa.table({"x": values}), folder / f"{number}.parquet")
    return fr.read_parquet(folder)


def written(folder, table):
    fr.from_arrow(table).write_parquet(folder / "out")
    return fr.read_parquet(folder / "out").to_arrow()


HUNDREDS = [categories(NAMES[start : start + 100]) for start in (0, 100, 200)]
NESTINGS = [lambda values: values, in_lists, in_structs]


@pytest.mark.parametrize("nest", NESTINGS)
def test_a_row_group_with_more_categories_than_its_indices_count_is_read(tmp_path, nest):
    values = pa.chunked_array([nest(chunk) for chunk in HUNDREDS])
    dataset = read_files(tmp_path, values, nest(HUNDREDS[0]))
    expected = values.to_pylist() + values[:100].to_pylist()
    assert dataset.to_arrow()["x"].to_pylist() == expected
    assert (
        fr.read_parquet(tmp_path, schema=dataset.schema()).to_arrow()["x"].to_pylist() == expected
    )
    shuffled = dataset.shuffle(seed=1).iter_batches(batch_size=150, batch_format="pyarrow")
    found = [value for batch in shuffled for value in batch["x"].to_pylist()]
    assert sorted(found, key=str) == sorted(expected, key=str)


def test_outgrown_categories_can_be_filtered_and_written(tmp_path, backend):
    dataset = read_files(tmp_path, HUNDREDS[0], pa.chunked_array(HUNDREDS))
    assert dataset.filter(expr=pc.field("x") >= "shop 299").count() == 2 * 77 + 1
    dataset.write_parquet(tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out")["x"].tolist() == NAMES[:100] + NAMES


@pytest.mark.parametrize("nest", NESTINGS)
@pytest.mark.parametrize("most_rows", [None, 150])
def test_overwriting_files_with_their_own_categories_leaves_readable_ones(
    tmp_path, nest, most_rows
):
    dataset = read_files(tmp_path, *map(nest, HUNDREDS))
    dataset.write_parquet(tmp_path, mode="overwrite", max_rows_per_file=most_rows)
    expected = nest(pa.array(NAMES)).to_pylist()
    assert pq.read_table(tmp_path)["x"].to_pylist() == expected
    assert pd.read_parquet(tmp_path).shape == (300, 1)
    assert fr.read_parquet(tmp_path).to_arrow()["x"].to_pylist() == expected


def test_ordered_categories_are_written_in_their_order(tmp_path):
    orders = [["low", "high"], ["low", "middle", "high", "unused"]]
    dataset = read_files(tmp_path, *(categories(["high", "low"], True, order) for order in orders))
    dataset.write_parquet(tmp_path / "out")
    chunks = pq.read_table(tmp_path / "out")["x"].chunks
    assert [chunk.dictionary.to_pylist() for chunk in chunks] == orders
    assert [(chunk.type.ordered, chunk.to_pylist()) for chunk in chunks] == [
        (True, ["high", "low"])
    ] * 2


@pytest.mark.parametrize("nest", NESTINGS)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([2**53 + 1], [0.5]),
        (pa.array([2**63], pa.uint64()), [-1]),
        ([decimal.Decimal("0.1")], [0.5]),
        ([dt.datetime(2024, 1, 1)], [dt.datetime(2024, 1, 1, tzinfo=dt.UTC)]),
        ([dt.datetime(9999, 1, 1)], pa.array([1], pa.timestamp("ns"))),
    ],
    ids=["integer", "unsigned", "decimal", "zone", "unit"],
)
def test_files_that_no_type_holds_together_are_an_error(tmp_path, nest, first, second):
    with pytest.raises(fr.SchemaError, match=r"0\.parquet"):
        read_files(tmp_path, nest(pa.array(first)), nest(pa.array(second))).to_arrow()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([2**24 + 1], pa.int32()), pa.array([0.5], pa.float32())),
        ([decimal.Decimal("1" * 38)], [decimal.Decimal("0.00001")]),
        ([2**53 + 1], [decimal.Decimal("0.25")]),
    ],
    ids=["float", "decimals", "integer and decimal"],
)
def test_merged_numbers_keep_their_digits(tmp_path, first, second):
    first, second = pa.array(first), pa.array(second)
    found = read_files(tmp_path, first, second).to_arrow()["x"]
    assert found.to_pylist() == first.to_pylist() + second.to_pylist()


def test_text_beside_json_stays_text(tmp_path):
    dataset = read_files(tmp_path, pa.array(["[1]"]), pa.array(["[1]"], pa.json_()))
    assert dataset.to_arrow()["x"].to_pylist() == ['"[1]"', "[1]"]


def test_tensors_of_other_shapes_and_permutations_keep_their_own(tmp_path):
    six = pa.array(range(6), pa.int8())
    turned = tensors(six, [2, 3], permutation=[1, 0])
    dataset = read_files(tmp_path, tensors(six, [2, 3]), tensors(six, [3, 2]), turned)
    rows = dataset.to_arrow()["x"].to_pylist()
    found = [np.reshape(row["data"], row["shape"]).tolist() for row in rows]
    grid = np.arange(6).reshape(2, 3)
    assert found == [grid.tolist(), grid.reshape(3, 2).tolist(), grid.T.tolist()]


@pytest.mark.parametrize("nest", [*NESTINGS, in_maps, lambda values: in_lists(in_structs(values))])
@pytest.mark.parametrize(
    "values",
    [
        pa.array(['{"a": [1, "x"]}', None, "null"], pa.json_()),
        variable_tensors([{"data": [1, 2], "shape": [2, 1]}, None, {"data": [], "shape": [0, 4]}]),
        tensors(pa.array([1, 2, 3, 4], pa.int8()), [1, 2]),
        pa.ExtensionArray.from_storage(
            pa.fixed_shape_tensor(pa.int8(), [0, 4]), pa.array([[], None], pa.list_(pa.int8(), 0))
        ),
        pa.array([1, None], pa.duration("s")),
        pa.array([1, None], pa.timestamp("ns", "Asia/Tokyo")),
    ],
    ids=["json", "variable tensors", "tensors", "empty tensors", "durations", "zoned times"],
)
def test_types_survive_writing_and_reading(tmp_path, nest, values):
    table = pa.table({"x": nest(values)})
    assert written(tmp_path, table).equals(table)


def test_metadata_of_nested_fields_survives_writing_and_reading(tmp_path):
    def marked(name, kind):
        return pa.field(name, kind, metadata={"of": name})

    inner = pa.struct([marked("part", pa.list_(marked("element", pa.float32()), 1))])
    schema = pa.schema([marked("x", pa.large_list(marked("element", inner)))])
    found = written(tmp_path, pa.table([[[{"part": [0.5]}]]], schema)).schema
    assert found.equals(schema, check_metadata=True)


def test_times_keep_their_meaning_in_tensors_and_dictionaries(tmp_path):
    seconds = pa.array([1, 2], pa.timestamp("s", "Asia/Tokyo"))
    spans = pa.array([5], pa.duration("s"))
    columns = {
        "tensor": tensors(seconds, [2, 1]),
        "time": seconds[:1].dictionary_encode(),
        "span": spans.dictionary_encode(),
    }
    millis = seconds.cast(pa.timestamp("ms", "Asia/Tokyo"))
    expected = pa.table({"tensor": tensors(millis, [2, 1]), "time": millis[:1], "span": spans})
    assert written(tmp_path, pa.table(columns)).equals(expected)


@pytest.mark.parametrize("nest", [*NESTINGS, in_maps])
@pytest.mark.parametrize(
    "values",
    [
        pa.array([86_400_001], pa.date64()),
        pa.array([86_400_000 * 2**32], pa.date64()),
        pa.array([2**30], pa.time32("s")),
        pa.array([2**62], pa.timestamp("s")),
        pa.array([decimal.Decimal(10**15)], pa.decimal128(20)).view(pa.decimal128(3)),
        pa.StructArray.from_arrays(
            [pa.nulls(1, pa.list_(pa.int8()))], fields=[pa.field("a", pa.list_(pa.int8()), False)]
        ),
    ],
    ids=["part of a day", "far day", "time", "timestamp", "decimal", "undeclared null"],
)
def test_a_value_that_parquet_would_change_is_refused(tmp_path, nest, values):
    with pytest.raises(fr.SchemaError, match="Parquet.*column 'x'"):
        written(tmp_path, pa.table({"x": nest(values)}))
    assert not list(tmp_path.rglob("*.parquet"))


def test_rows_without_columns_are_refused(tmp_path):
    with pytest.raises(fr.SchemaError, match="no columns"):
        fr.range(3).drop_columns(["id"]).write_parquet(tmp_path / "out")
