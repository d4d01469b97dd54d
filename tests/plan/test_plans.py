"""Sources, native operators, and what a plan says about itself."""

import pickle
from copy import copy

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import all_ids
from support.tables import assert_same, every_type

TABLE = pa.table({"a": [1, 2, None, 4], "b": [0.5, None, 2.5, 3.5], "c": ["w", "x", None, "z"]})


def test_range_tensor_fills_each_row_with_its_number():
    data = fr.range_tensor(3, shape=(2, 2)).take_batch()["data"]
    np.testing.assert_array_equal(data, np.arange(3).repeat(4).reshape(3, 2, 2), strict=True)


def test_items_may_be_values_or_dicts_with_differing_keys():
    assert fr.from_items(["a", "b"]).take_all() == [{"item": "a"}, {"item": "b"}]
    assert fr.from_items([{"x": 1}, {"y": [2]}]).take_all() == [
        {"x": 1, "y": None},
        {"x": None, "y": [2]},
    ]


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", ">i4", "f2", "f8", "M8[s]", "m8[ms]", "U3"])
@pytest.mark.parametrize("shape", [(6,), (3, 2), (3, 1, 2), (3, 0)])
def test_numpy_arrays_come_back_equal(dtype, shape):
    array = np.asfortranarray(np.arange(np.prod(shape)).reshape(shape).astype(dtype))
    found = fr.from_numpy(array).take_batch()["data"]
    assert found.shape == shape and found.tolist() == array.tolist()


def test_a_dataframe_comes_back_equal():
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None], "Int64"),
            "x": [0.5, np.nan],
            "s": ["a", None],
            "c": pd.Categorical(["u", "v"]),
            "t": pd.to_datetime(["2020-01-01", None], utc=True),
        }
    )
    pd.testing.assert_frame_equal(fr.from_pandas(frame).to_pandas(), frame)


def test_arrow_streams_go_in_and_out():
    table = every_type(3)
    assert_same(pa.table(fr.from_arrow(table.to_reader(max_chunksize=5))), table)


def test_a_generator_gives_its_shards_in_order_and_is_closed_when_the_loop_ends():
    closed = []

    def count(start):
        try:
            for number in range(start, start + 10**9):
                yield {"id": [number]}
        finally:
            closed.append(start)

    assert all_ids(fr.from_generator(lambda n: [{"id": [n] * n}], [3, 1, 2])) == [3, 3, 3, 1, 2, 2]
    assert fr.from_generator(count, [5]).take(2) == [{"id": 5}, {"id": 6}]
    assert closed == [5]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda ds: ds.select_columns(["c", "a"]), TABLE.select(["c", "a"])),
        (lambda ds: ds.drop_columns("b"), TABLE.drop_columns("b")),
        (lambda ds: ds.rename_columns({"a": "b", "b": "a"}), TABLE.rename_columns(["b", "a", "c"])),
        (
            lambda ds: ds.rename_columns(["x", "y", "z"]).select_columns("y"),
            pa.table({"y": TABLE["b"]}),
        ),
        (
            lambda ds: ds.filter(expr=pc.field("a") > 1).drop_columns("a"),
            TABLE.take([1, 3]).drop_columns("a"),
        ),
        (
            lambda ds: ds.with_column("d", pc.field("a") * 2),
            TABLE.append_column("d", pc.multiply(TABLE["a"], 2)),
        ),
        (
            lambda ds: ds.with_column("a", pc.field("b")).select_columns(["a", "c"]),
            pa.table({"a": TABLE["b"], "c": TABLE["c"]}),
        ),
        (
            lambda ds: ds.cast({"a": "float32", "b": np.float32}).drop_columns("c"),
            TABLE.select(["a", "b"]).cast(pa.schema({"a": pa.float32(), "b": pa.float32()})),
        ),
        (
            lambda ds: ds.fill_null(0),
            pa.table({"a": [1, 2, 0, 4], "b": [0.5, 0, 2.5, 3.5], "c": TABLE["c"]}),
        ),
        (
            lambda ds: ds.fill_null({"c": "?"}).select_columns("c"),
            pa.table({"c": ["w", "x", "?", "z"]}),
        ),
        (lambda ds: ds.limit(3), TABLE.slice(0, 3)),
        (lambda ds: ds.limit(1).repeat(3), TABLE.take([0, 0, 0])),
        (lambda ds: ds.repeat().limit(6), TABLE.take([0, 1, 2, 3, 0, 1])),
        (
            lambda ds: ds.union(ds.select_columns(["c", "b", "a"]), fr.from_items([])),
            TABLE.take([0, 1, 2, 3] * 2),
        ),
    ],
)
@pytest.mark.parametrize("schema_is_known", [True, False])
def test_native_operators_agree_with_pyarrow(transform, expected, schema_is_known):
    dataset = fr.from_arrow(TABLE, override_num_blocks=2)
    dataset = transform(dataset if schema_is_known else dataset.map_batches(lambda batch: batch))
    assert_same(dataset.to_arrow(), expected)
    assert dataset.schema() == expected.schema
    assert dataset.count() == expected.num_rows
    assert_same(pickle.loads(pickle.dumps(dataset.materialize())).to_arrow(), expected)


def test_stacked_columns_make_one_matrix():
    batch = fr.from_arrow(TABLE).stack_columns(["b", "a"], "x").take_batch()
    expected = np.array([[0.5, 1], [np.nan, 2], [2.5, np.nan], [3.5, 4]], "f4")
    assert list(batch) == ["c", "x"]
    np.testing.assert_array_equal(batch["x"], expected, strict=True)


@pytest.mark.parametrize(
    ("transform", "complaint"),
    [
        (
            lambda ds: ds.select_columns("nope").select_columns([]),
            "no column 'nope'.*'a', 'b', 'c'",
        ),
        (lambda ds: ds.drop_columns("nope"), "no column 'nope'"),
        (lambda ds: ds.rename_columns({"a": "b"}), "several columns are called 'b'"),
        (lambda ds: ds.filter(expr=pc.field("a") + 1), "not true or false"),
        (lambda ds: ds.cast({"b": "int64"}), "'b'"),
        (lambda ds: ds.union(fr.range(1)), "union.*columns"),
    ],
)
def test_a_step_that_does_not_fit_the_columns_is_explained(transform, complaint):
    with pytest.raises(fr.DataError, match=complaint):
        transform(fr.from_arrow(TABLE)).take_all()


def test_nothing_is_read_until_needed_and_then_the_files_are_fixed(tmp_path):
    dataset = fr.read_parquet(tmp_path / "data").select_columns("id")
    with pytest.raises(FileNotFoundError, match="data"):
        dataset.count()
    fr.range(3).write_parquet(tmp_path / "data")
    assert dataset.count() == 3
    fr.range(3).write_parquet(tmp_path / "data", mode="append")
    assert dataset.count() == pickle.loads(pickle.dumps(dataset)).count() == 3
    assert fr.read_parquet(tmp_path / "data").count() == 6


def test_unused_columns_are_not_read_and_steps_are_fused(tmp_path):
    wide = np.random.default_rng(0).random(100_000)
    pq.write_table(
        pa.table({"id": np.zeros(len(wide), int), "flag": wide > 0.5, "wide": wide}),
        tmp_path / "t.parquet",
    )
    dataset = (
        fr.read_parquet(tmp_path)
        .rename_columns({"id": "key"})
        .select_columns("key")
        .map_batches(copy)
    )
    source, steps = dataset.explain().splitlines()
    assert source.endswith("columns [id]")
    assert steps == "rename_columns(id -> key) -> select_columns(key) -> map_batches(copy)  (fused)"
    assert dataset.count() == len(wide)
    assert dataset.stats().to_dict()["io"]["bytes"] < wide.nbytes / 10


def test_taking_a_few_rows_runs_the_function_on_few():
    calls = []
    dataset = fr.range(1000, override_num_blocks=100).map_batches(
        lambda batch: calls.append(1) or batch
    )
    assert dataset.take(3) == [{"id": 0}, {"id": 1}, {"id": 2}]
    assert len(calls) == 1


def test_materialize_runs_once_and_spills_past_the_limit():
    calls = []
    dataset = fr.range_tensor(3000, shape=(1000,), override_num_blocks=30)
    kept = (
        dataset.map_batches(lambda batch: calls.append(1) or batch)
        .with_options(memory_limit="8MiB")
        .materialize()
    )
    memory = kept.stats().to_dict()["memory"]
    assert memory["spilled_bytes"] > 16 * 2**20 and memory["peak_bytes"] <= 8 * 2**20
    for _ in range(2):
        assert [n for batch in kept.iter_batches() for n in batch["data"][:, -1]] == list(
            range(3000)
        )
    assert (len(calls), kept.count()) == (30, 3000)


def test_an_endless_dataset_is_not_counted_kept_or_written(tmp_path):
    endless = fr.range(3).repeat()
    for action in (endless.count, endless.materialize, lambda: endless.write_parquet(tmp_path)):
        with pytest.raises(ValueError, match="for ever"):
            action()
    with pytest.raises(TypeError, match="no length"):
        len(endless.iter_batches())


def test_repr_names_the_steps_without_reading():
    assert (
        repr(fr.read_parquet("/missing").limit(3).shard())
        == "Dataset(read_parquet -> limit(3) -> shard)"
    )


@pytest.mark.parametrize(
    ("call", "error", "complaint"),
    [
        (lambda: fr.range(3, parallelism=2), TypeError, "parallelism.*override_num_blocks"),
        (lambda: fr.read_tfrecords("x", tf_schema=1), TypeError, "tf_schema.*schema="),
        (lambda: fr.range(3).map_batches(copy, zero_copy_batch=True), TypeError, "zero_copy_batch"),
        (lambda: fr.range(3).map_batches(copy, concurrency=(1, 2)), TypeError, "not a range"),
        (
            lambda: fr.range(3).map_batches(copy, compute=object()),
            ValueError,
            "'threads' or 'processes'",
        ),
        (
            lambda: fr.range(3).map_batches(copy, num_gpus=1).take(),
            ValueError,
            "compute='processes'",
        ),
        (lambda: fr.range(3).iter_batches(_collate_fn=dict), TypeError, "use collate_fn="),
        (lambda: fr.range(3).iter_batches(batch_size=0), ValueError, "batch_size"),
        (lambda: fr.range(3).iter_batches(batch_size=1.5), TypeError, "batch_size"),
        (lambda: fr.range(3).iter_batches(batch_format="torch"), ValueError, "batch_format"),
        (
            lambda: fr.range(3).filter(expr=pc.field("id") > 0, concurrency=2),
            ValueError,
            "concurrency",
        ),
        (lambda: fr.range(3).filter(), ValueError, "either"),
        (lambda: fr.range(-1), ValueError, "n must be at least 0"),
        (lambda: fr.range(3).shard(2, 2), ValueError, "rank"),
        (lambda: fr.range(3).shard().shard(), ValueError, "already sharded"),
        (lambda: fr.range(3).with_options(memory_limit="lots"), ValueError, "memory_limit"),
        (lambda: fr.mix([fr.range(1)], [1, 2]), ValueError, "one weight for each"),
    ],
)
def test_a_bad_argument_is_refused_at_once_by_name(call, error, complaint):
    with pytest.raises(error, match=complaint):
        call()


def test_options_default_to_the_environment(monkeypatch):
    def limit(dataset):
        dataset.take_all()
        return dataset.stats().to_dict()["memory"]["limit_bytes"]

    monkeypatch.setenv("FEEDRAIL_MEMORY_LIMIT", "1.5MiB")
    assert limit(fr.range(1)) == 1.5 * 2**20
    assert limit(fr.range(1).with_options(memory_limit="2MB").with_options(seed=1)) == 2e6
    monkeypatch.setenv("FEEDRAIL_THREADS", "many")
    with pytest.raises(ValueError, match="FEEDRAIL_THREADS"):
        fr.range(1).count()


def test_a_union_built_in_a_loop_is_one_step():
    dataset = fr.range(1)
    for _ in range(400):
        dataset = dataset.union(fr.range(2))
    assert dataset.explain().count("union") == 1
    assert all_ids(pickle.loads(pickle.dumps(dataset))) == [0] + [0, 1] * 400


def test_a_plan_of_hundreds_of_steps_can_be_pickled():
    dataset = fr.range(2).materialize()
    for _ in range(400):
        dataset = dataset.with_column("id", pc.field("id") + 1)
    assert all_ids(pickle.loads(pickle.dumps(dataset))) == [400, 401]


def test_spilling_changes_neither_the_order_nor_the_split_of_materialized_rows():
    table = every_type(500).append_column("id", pa.array(range(2000)))
    rows = fr.from_arrow(table).map_batches(copy, batch_format="pyarrow", batch_size=300)
    kept, spilled = (
        rows.with_options(memory_limit=limit).materialize() for limit in ("1GiB", "1KiB")
    )
    assert spilled.stats().to_dict()["memory"]["spilled_bytes"] > 0
    found, expected = (
        dataset.with_options(memory_limit="1GiB").train_test_split(0.5)[0].shuffle(window=100)
        for dataset in (spilled, kept)
    )
    assert_same(found.to_arrow(), expected.to_arrow())


@pytest.mark.parametrize("blocks", [None, 5])
def test_a_pickled_copy_of_materialized_rows_splits_alike(blocks):
    kept = fr.range(1000, override_num_blocks=blocks).materialize()
    _, test = kept.train_test_split(0.2)
    assert all_ids(pickle.loads(pickle.dumps(test))) == all_ids(test)
