"""User functions, wherever they run."""

import functools
import pickle
import time
import traceback
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import feedrail as fr
from support import all_ids, ids
from support.tables import assert_same, every_type

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("batch_format", ["numpy", "pandas", "pyarrow"])
@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_an_identity_function_returns_what_it_was_given(compute, batch_format, batch_size):
    table = every_type(2)
    dataset = fr.from_arrow(table).map_batches(
        lambda batch: batch, batch_format=batch_format, batch_size=batch_size, compute=compute
    )
    assert_same(dataset.to_arrow(), table)


def test_identity_row_functions_return_what_they_were_given(compute):
    table = every_type(2)
    dataset = fr.from_arrow(table)
    assert_same(dataset.map(lambda row: row, compute=compute).to_arrow(), table)
    assert_same(dataset.filter(lambda row: True, compute=compute).to_arrow(), table)
    doubled = dataset.flat_map(lambda row: [row, row], compute=compute).to_arrow()
    assert_same(doubled, table.take(np.arange(16) // 2))


def test_changes_in_place_reach_the_output(compute):
    def fill(batch):
        batch["float"][np.isnan(batch["float"])] = 9
        batch["big"][1] = 7
        batch["ragged"][0][0] = -1
        batch["struct"][0]["c"] = True
        batch["text"][0] = "new"
        return batch

    rows = fr.from_arrow(every_type()).map_batches(fill, compute=compute).take_all()
    assert (rows[1]["float"], rows[1]["big"]) == (9, 7)
    assert (rows[0]["ragged"], rows[0]["struct"]["c"], rows[0]["text"]) == ([-1, 2], True, "new")


@pytest.mark.parametrize(
    "make",
    [
        lambda values: {"x": values},
        lambda values: {"x": values.tolist()},
        lambda values: {"x": values.astype(">i8")[::-1][::-1]},
        lambda values: {"x": pa.array(values)},
        lambda values: pd.DataFrame({"x": values}),
        lambda values: pa.table({"x": values}),
        lambda values: pa.record_batch({"x": values}),
    ],
)
def test_any_kind_of_batch_may_be_returned(compute, make):
    dataset = fr.range(50, override_num_blocks=3).map_batches(
        lambda b: make(b["id"] * 2), compute=compute
    )
    assert all_ids(dataset, "x") == list(range(0, 100, 2))


def test_an_array_is_a_fixed_shape_and_a_list_of_arrays_is_ragged(compute):
    def shapes(batch):
        return {
            "fixed": np.ones((len(batch["id"]), 2, 3), "f4"),
            "alike": [np.ones(2, "i2") for _ in batch["id"]],
            "images": [np.full((n + 1, 2 * n), n, "u1") for n in batch["id"]],
        }

    dataset = fr.range(4).map_batches(shapes, compute=compute).shuffle().map_batches(lambda b: b)
    batch = dataset.take_batch(4)
    assert (batch["fixed"].shape, batch["fixed"].dtype) == ((4, 2, 3), "f4")
    assert batch["alike"].shape == (4,) and batch["alike"][0].dtype == "i2"
    assert sorted(image.shape for image in batch["images"]) == [(1, 0), (2, 2), (3, 4), (4, 6)]


def test_a_schema_fixes_the_types(compute):
    schema = pa.schema(
        {"x": pa.list_(pa.float32(), 2), "y": pa.list_(pa.list_(pa.int8())), "z": pa.int8()}
    )

    def make(batch):
        n = len(batch["id"])
        return {"z": [None] * n, "y": np.ones((n, 2, 2), int), "x": [np.array([1.0, 2.0])] * n}

    dataset = fr.range(3).map_batches(make, schema=schema, compute=compute)
    assert dataset.schema() == dataset.to_arrow().schema == schema
    assert dataset.take(1) == [{"x": [1, 2], "y": [[1, 1], [1, 1]], "z": None}]


def test_each_batch_but_the_last_has_its_size(compute):
    def measure(batch):
        return {"size": [len(batch["id"])]}

    tables = [pa.table({"id": range(n)}) for n in (10, 3, 8)]
    dataset = fr.from_arrow(tables).map_batches(measure, batch_size=4, compute=compute)
    assert all_ids(dataset, "size") == [4, 4, 4, 4, 4, 1]


def test_a_generator_yields_any_number_of_batches(compute):
    def spread(batch):
        reused = np.empty(1, np.int64)
        for number in batch["id"]:
            for _ in range(number % 3):
                reused[0] = number
                yield {"id": reused}

    dataset = fr.range(30, override_num_blocks=4).map_batches(spread, compute=compute)
    assert all_ids(dataset) == [n for n in range(30) for _ in range(n % 3)]


def test_row_functions_map_filter_and_multiply(compute):
    def twice(row):
        yield row
        yield {"id": -row["id"], "note": "negated"}

    dataset = (
        fr.range(200)
        .map(lambda row, by: {"id": row["id"] + by}, fn_args=(1,), compute=compute)
        .filter(lambda row, *, of: row["id"] % of == 0, fn_kwargs={"of": 100}, compute=compute)
        .flat_map(twice, compute=compute)
    )
    assert [tuple(row.values()) for row in dataset.iter_rows()] == [
        (100, None),
        (-100, "negated"),
        (200, None),
        (-200, "negated"),
    ]


def test_a_function_may_filter_some_blocks_to_nothing(compute):
    dataset = fr.range(100, override_num_blocks=10).map_batches(
        lambda batch: {"id": [n for n in batch["id"] if n // 10 in (3, 7)]}, compute=compute
    )
    assert ids(dataset.iter_batches(batch_size=20)) == [[*range(30, 40), *range(70, 80)]]


def test_a_type_widens_when_a_later_block_needs_it(compute):
    dataset = fr.range(4, override_num_blocks=4).map(
        lambda row: {"x": [None, 1, 2.5, None][row["id"]]}, compute=compute
    )
    assert dataset.to_arrow()["x"].to_pylist() == [None, 1, 2.5, None]


def test_blocks_that_disagree_are_an_error_that_names_the_function(compute):
    def fickle(batch):
        return {"x": ["text"] if batch["id"][0] else [1]}

    with pytest.raises(fr.SchemaError, match=r"map_batches\(fickle\).*'x'.*int64.*string"):
        fr.range(2, override_num_blocks=2).map_batches(fickle, compute=compute).take_all()


@pytest.mark.parametrize("concurrency", [None, 3])
def test_a_class_has_one_instance_a_worker_that_lasts_across_epochs(compute, concurrency):
    class Tag:
        def __init__(self, prefix, *, suffix):
            self.name = prefix + uuid.uuid4().hex + suffix
            self.busy = False

        def __call__(self, batch):
            assert not self.busy
            self.busy = True
            time.sleep(0.001)
            self.busy = False
            return {"name": [self.name]}

    dataset = fr.range(20, override_num_blocks=20).map_batches(
        Tag,
        fn_constructor_args=("<",),
        fn_constructor_kwargs={"suffix": ">"},
        concurrency=concurrency,
        compute=compute,
    )
    names = {name for _ in range(3) for name in all_ids(dataset, "name")}
    assert 1 <= len(names) <= (concurrency or 1)
    assert all(name[0] + name[-1] == "<>" for name in names)


def test_concurrency_one_is_serial_and_in_order(compute):
    class RunningTotal:
        total = 0

        def __call__(self, batch):
            self.total += batch["id"].sum()
            return {"total": [self.total]}

    dataset = fr.range(50, override_num_blocks=50).map_batches(
        RunningTotal, concurrency=1, compute=compute
    )
    totals = [
        n for batch in ids(dataset.iter_batches(preserve_order=False), "total") for n in batch
    ]
    assert sorted(totals) == np.cumsum(range(50)).tolist()


def test_an_exception_arrives_as_itself_with_its_traceback_operator_and_file(compute, tmp_path):
    def fussy(batch):
        raise KeyError("no such thing")

    fr.range(5).write_parquet(tmp_path)
    with pytest.raises(KeyError, match="no such thing") as caught:
        fr.read_parquet(tmp_path).map_batches(functools.partial(fussy), compute=compute).take_all()
    (note,) = [note for note in caught.value.__notes__ if "map_batches(fussy)" in note]
    assert str(next(tmp_path.iterdir())) in note
    assert 'raise KeyError("no such thing")' in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("retries", [0, 1])
def test_a_row_functions_exception_shows_the_row_in_brief(compute, retries):
    rows = fr.from_items([{"id": n, "text": "line\n" * 1000} for n in range(9)])
    inverted = rows.map(
        lambda row: {"x": 1 / (row["id"] - 5)}, max_retries=retries, compute=compute
    )
    with pytest.raises(ZeroDivisionError) as caught:
        inverted.shuffle().take_all()
    (note,) = [note for note in caught.value.__notes__ if "the row {'id': 5, 'text': 'line" in note]
    assert len(note) < 200 and note.isprintable()


def test_the_batches_before_an_error_are_delivered(compute):
    def fail_late(batch):
        return {"id": batch["id"], "ratio": [1 / int(5 - batch["id"][0])]}

    seen = []
    with pytest.raises(ZeroDivisionError):
        for batch in (
            fr.range(9, override_num_blocks=9)
            .map_batches(fail_late, compute=compute)
            .iter_batches(batch_size=1)
        ):
            seen += batch["id"].tolist()
    assert seen == [0, 1, 2, 3, 4]


def test_stop_iteration_in_a_function_does_not_end_the_loop_quietly(compute):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(fr.range(5).map(lambda row: next(iter([])), compute=compute).iter_batches())


def test_skipping_drops_the_row_warns_and_counts(compute):
    def invert(row):
        return {"id": row["id"], "inverse": 1 / (row["id"] % 5)}

    dataset = fr.range(20).map(invert, on_error="skip", compute=compute)
    with pytest.warns(
        UserWarning, match=r"map\(invert\).*the row \{'id': \d+\} raised ZeroDivisionError"
    ):
        assert all_ids(dataset) == [n for n in range(20) if n % 5]
    assert dataset.stats().to_dict()["operators"][1]["skipped"] == 4


@pytest.mark.filterwarnings("ignore:.*skipped bad input")
def test_skipping_ends_at_max_errors(compute):
    dataset = fr.range(20).map_batches(
        lambda b: 1 / 0, batch_size=2, on_error="skip", max_errors=3, compute=compute
    )
    with pytest.raises(ZeroDivisionError) as caught:
        dataset.take_all()
    assert "max_errors=3" in "".join(caught.value.__notes__)


def test_a_retry_gets_unchanged_input_and_the_same_random_numbers(compute, tmp_path):
    def flaky(batch, failures):
        batch["id"] += 1
        draw = fr.rng().random(len(batch["id"]))
        if len(list(tmp_path.iterdir())) < failures:
            (tmp_path / uuid.uuid4().hex).touch()
            raise OSError("try again")
        return {**batch, "draw": draw}

    def run(failures, max_retries):
        return (
            fr.range(4)
            .map_batches(flaky, fn_args=(failures,), max_retries=max_retries, compute=compute)
            .take_all()
        )

    expected = run(0, 0)
    assert run(2, 2) == expected
    with pytest.raises(OSError, match="try again"):
        run(5, 2)


@pytest.mark.parametrize(
    ("result", "error", "complaint"),
    [
        (None, TypeError, "not NoneType"),
        ({"a": [1, 2], "b": [1]}, fr.SchemaError, "'b' has 1 rows, but 'a' has 2"),
        ({"a": 5}, fr.SchemaError, "'a'.*single int"),
        ({"a": [object()]}, fr.SchemaError, "'a' cannot be stored"),
        ({0: [1]}, fr.SchemaError, "name must be a str"),
    ],
)
def test_a_result_that_is_no_batch_is_explained(compute, result, error, complaint):
    with pytest.raises(error, match=complaint):
        fr.range(2).map_batches(lambda batch: result, compute=compute).take_all()


def test_random_draws_differ_across_blocks_ranks_and_epochs_and_repeat(compute):
    def draws(*, seed=0, rank=0, epoch=0, concurrency=None):
        dataset = fr.range(40, override_num_blocks=8).with_options(seed=seed).shard(rank, 2)
        dataset = dataset.map_batches(
            lambda batch: {"x": fr.rng().integers(2**62, size=len(batch["id"]))},
            concurrency=concurrency,
            compute=compute,
        ).map(lambda row: {**row, "y": fr.rng().integers(2**62)}, compute=compute)
        return [
            n for batch in dataset.iter_batches(epoch=epoch) for n in (*batch["x"], *batch["y"])
        ]

    assert draws() == draws(concurrency=1) == draws(concurrency=3)
    assert len({*draws(), *draws(rank=1), *draws(epoch=1), *draws(seed=1)}) == 4 * 40


def test_a_pickled_dataset_gives_the_same_rows(compute):
    offset = 3
    dataset = fr.range(20).map(lambda row: {"id": row["id"] + offset}, compute=compute).shuffle(5)
    assert all_ids(pickle.loads(pickle.dumps(dataset))) == all_ids(dataset)


@pytest.mark.parametrize("batch_format", ["numpy", "pandas"])
def test_picking_rows_keeps_the_types_that_python_values_do_not_show(batch_format):
    table = every_type().select(["int", "digest", "decimal", "struct", "map"])

    def pick(batch):
        keep = batch["int"] != 3
        return batch[keep] if batch_format == "pandas" else {n: v[keep] for n, v in batch.items()}

    picked = fr.from_arrow(table).map_batches(pick, batch_format=batch_format)
    assert_same(picked.to_arrow(), table.take([0, 1, 3]))


def test_a_map_column_can_be_changed():
    table = every_type().select(["map"])
    longer = fr.from_arrow(table).map(lambda row: {"map": [*(row["map"] or []), ("z", 9)]})
    assert longer.take(2) == [{"map": [("k", 1), ("z", 9)]}, {"map": [("z", 9)]}]


def test_row_functions_and_retries_take_string_views():
    words = ["a", None, "longer than an inline view"]
    dataset = fr.from_arrow(pa.table({"word": pa.array(words, pa.string_view())}))
    for changed, expected in [
        (dataset.filter(lambda row: row["word"]), words[::2]),
        (dataset.filter(lambda row: False), []),
        (dataset.flat_map(lambda row: [row, row]), np.repeat(words, 2).tolist()),
        (dataset.map_batches(lambda batch: batch, max_retries=1), words),
    ]:
        assert changed.to_arrow()["word"].to_pylist() == expected


def test_a_row_may_hold_a_numpy_date():
    days = fr.range(2).map(lambda row: {"day": np.datetime64("2020-01-02") if row["id"] else None})
    assert [str(row["day"]) for row in days.take_all()] == ["None", "2020-01-02"]


def test_a_function_that_leaves_no_rows_still_gives_its_columns():
    empty = fr.range(5).map_batches(lambda batch: {"x": batch["id"][:0]})
    assert empty.schema() == empty.to_arrow().schema == pa.schema({"x": pa.int64()})
    assert list(empty.to_pandas()["x"]) == []


def test_a_filter_leaves_a_later_function_whole_batches():
    halved = fr.range(1200).filter(lambda row: row["id"] % 2)
    sizes = halved.map_batches(lambda batch: {"id": [len(batch["id"])]}, batch_size=100)
    assert all_ids(sizes) == [100] * 6
