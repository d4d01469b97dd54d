"""The sizes, containers and ownership of batches."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import feedrail as fr
from support import all_ids, flat, ids
from support.tables import BIG, assert_same, every_type


@pytest.mark.parametrize("batch_size", [1, 7, 25, 60, 100, 1000])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("prefetch", [None, 0, 3])
def test_batches_have_their_size_whatever_the_blocks(batch_size, drop_last, prefetch):
    loader = fr.range(100, override_num_blocks=4).iter_batches(
        batch_size=batch_size, drop_last=drop_last, prefetch_batches=prefetch
    )
    expected = [list(range(i, min(i + batch_size, 100))) for i in range(0, 100, batch_size)]
    if drop_last:
        expected = [batch for batch in expected if len(batch) == batch_size]
    assert ids(loader) == expected
    assert len(loader) == len(expected)
    assert loader.stats().to_dict()["iterator"]["rows_dropped"] == 100 - len(flat(expected))


@pytest.mark.parametrize("collate", [None, dict])
@pytest.mark.parametrize("prefetch", [None, 0, 3])
def test_large_batches_that_span_blocks_keep_their_order_on_many_threads(prefetch, collate):
    dataset = fr.range_tensor(1000, shape=(2048,), override_num_blocks=23).with_options(threads=16)
    loader = dataset.iter_batches(batch_size=30, prefetch_batches=prefetch, collate_fn=collate)
    batches = [batch["data"] for batch in loader]
    assert [len(batch) for batch in batches] == [30] * 33 + [10]
    assert (np.concatenate(batches) == np.arange(1000)[:, None]).all()


def test_no_batch_size_gives_whole_blocks():
    tables = [pa.table({"id": range(n)}) for n in (3, 0, 5000, 1)]
    assert [len(b) for b in ids(fr.from_arrow(tables).iter_batches(batch_size=None))] == [
        3,
        5000,
        1,
    ]


def test_a_column_has_one_dtype_and_container_at_every_batch_size():
    dataset = fr.from_arrow(every_type(300))
    seen = {
        (name, type(array), array.dtype, array.shape[1:])
        for size in (1, 2, 1000)
        for batch in dataset.iter_batches(batch_size=size)
        for name, array in batch.items()
    }
    assert len(seen) == len(dataset.columns())


def test_numpy_batches_show_each_type_as_documented():
    batch = fr.from_arrow(every_type()).take_batch(4)
    assert type(batch["int"]) is np.ndarray and batch["int"].dtype == np.int32
    assert batch["big"].tolist() == [BIG, None, -BIG, 0]
    assert repr(batch["bool"].tolist()) == "[True, None, False, True]"
    np.testing.assert_array_equal(
        batch["float"], np.array([1.5, np.nan, 2.5, 0], "f4"), strict=True
    )
    assert batch["time"].dtype == "M8[ms]" and np.isnat(batch["time"]).tolist() == [0, 1, 0, 0]
    assert batch["date"].dtype == "M8[D]" and str(batch["date"][0]) == "2020-01-02"
    assert batch["text"].tolist() == ["a", None, "", "é\0z"]
    assert batch["bytes"].tolist() == [b"\0\xff", None, b"", b"x\0"]
    assert batch["category"].tolist() == ["x", "y", None, "x"]
    assert batch["ragged"].dtype == object and batch["ragged"][0].dtype == np.int16
    assert [None if row is None else row.tolist() for row in batch["ragged"]] == [
        [1, 2],
        [3, 4],
        None,
        [],
    ]
    assert batch["fixed"].tolist() == [[1, 2], [None, None], [5, None], [7, 8]]
    np.testing.assert_array_equal(
        batch["tensor"], np.arange(24, dtype="f4").reshape(4, 2, 3), strict=True
    )
    assert batch["struct"].tolist()[:2] == [{"a": 1, "b": "x"}, None]
    assert batch["nothing"].tolist() == [None] * 4


def test_a_permuted_tensor_comes_in_its_logical_order():
    stored = np.arange(48).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[2, 0, 1])
    storage = pa.array(stored.reshape(2, -1).tolist(), kind.storage_type)
    table = pa.table({"x": pa.ExtensionArray.from_storage(kind, storage)})
    dataset = fr.from_arrow(table)
    np.testing.assert_array_equal(dataset.take_batch(2)["x"], stored.transpose(0, 3, 1, 2))
    assert_same(dataset.map_batches(lambda batch: batch).to_arrow(), table)


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_arrow_batches_hold_the_source_rows(batch_size):
    table = every_type(5)
    loader = fr.from_arrow(table, override_num_blocks=3).iter_batches(
        batch_size=batch_size, batch_format="pyarrow"
    )
    assert_same(pa.concat_tables(loader), table)


def test_pandas_batches_keep_large_integers_beside_nulls():
    frame = fr.from_arrow(every_type()).take_batch(4, batch_format="pandas")
    assert frame["big"].tolist() == [BIG, pd.NA, -BIG, 0]
    assert frame["tensor"][1].shape == (2, 3)
    assert frame["category"].dtype == "category"


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize("batch_format", ["numpy", "pandas"])
def test_changing_a_batch_changes_nothing_else(kept, batch_format):
    source = np.arange(100)
    dataset = fr.from_numpy({"id": source, "twin": source}, override_num_blocks=3)
    loader = (
        (dataset.materialize() if kept else dataset)
        .repeat(2)
        .iter_batches(batch_size=8, batch_format=batch_format)
    )
    for _ in range(2):
        seen = []
        for batch in loader:
            seen += batch["id"].tolist()
            with warnings.catch_warnings(action="error"):
                if batch_format == "numpy":
                    batch["id"][:] = -1
                else:
                    batch.loc[:, "id"] = -1
            assert batch["twin"].tolist() == seen[-len(batch["id"]) :]
        assert seen == 2 * list(range(100))
    assert source.tolist() == list(range(100))


def test_an_array_that_a_function_reuses_or_returns_twice_is_not_shared():
    constant = np.zeros(10, np.int64)
    dataset = fr.range(40, override_num_blocks=4).map_batches(
        lambda b: {"a": b["id"], "b": b["id"], "c": constant}
    )
    for batch in dataset.iter_batches(batch_size=10):
        batch["a"] += 1
        batch["c"] += 1
        assert (batch["a"] == batch["b"] + 1).all() and (batch["c"] == 1).all()
    assert not constant.any()


@pytest.mark.parametrize(
    "empty",
    [
        lambda: fr.range(0),
        lambda: fr.from_items([]),
        lambda: fr.from_arrow([]),
        lambda: fr.from_arrow(every_type().slice(0, 0)),
        lambda: fr.from_generator(lambda shard: [], 3),
        lambda: fr.range(10).limit(0),
        lambda: fr.range(10).filter(lambda row: False),
        lambda: fr.range(10).map_batches(lambda batch: {"id": batch["id"][:0]}),
    ],
)
def test_an_empty_dataset_works_everywhere(empty, tmp_path):
    dataset = empty().map_batches(lambda batch: batch).shuffle().repeat()
    assert list(dataset.iter_batches()) == dataset.take_all() == []
    assert empty().count() == len(empty().to_pandas()) == empty().to_arrow().num_rows == 0
    assert empty().materialize().take() == []
    assert all_ids(empty().shard(1, 2, remainder="keep")) == []
    assert "Loop" in str(dataset.stats())


def test_an_empty_result_keeps_its_known_columns():
    assert fr.range(10).filter(lambda row: False).to_arrow().schema == pa.schema({"id": pa.int64()})


@pytest.mark.parametrize("shuffled", [False, True])
def test_more_than_two_gibibytes_of_one_column_make_a_batch(shuffled):
    size, count = 2**24, 130

    def blobs(shard):
        for number in range(count):
            yield {"id": [number], "blob": [bytes([number]) * size]}

    dataset = fr.from_generator(blobs, 1).with_options(memory_limit="6GiB")
    if shuffled:
        dataset = dataset.shuffle(window=count)
    (table,) = dataset.iter_batches(batch_size=count, batch_format="pyarrow")
    assert sorted(table["id"].to_pylist()) == list(range(count))
    for number, blob in zip(table["id"].to_pylist(), table["blob"], strict=True):
        data = blob.as_buffer()
        assert (data.size, data[0] % 256, data[size - 1] % 256) == (size, number, number)
