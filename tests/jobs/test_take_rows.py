"""take_rows gives rows by their numbers in the source, and reads little else."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr


def test_functions_see_only_the_wanted_rows():
    seen = []

    def square(row):
        seen.append(row["id"])
        return row | {"square": row["id"] ** 2}

    ds = fr.range(10**9).shuffle().map(square).drop_columns("id").shuffle(window="all")
    assert ds.take_rows(np.array([9, 3, 9])) == [{"square": 81}, {"square": 9}, {"square": 81}]
    assert sorted(seen) == [3, 9, 9]
    assert ds.take_rows(pa.array([2])) == [{"square": 4}] and ds.take_rows([]) == []


def test_a_generator_is_read_as_far_as_needed(backend):
    def rows(shard):
        yield from ({"x": np.arange(5) + 100 * shard + 5 * n} for n in range(3))

    ds = fr.from_generator(rows, 3, include_row_ids=True)
    everything = ds.take_all()
    assert ds.take_rows([31, 0, 14, 15]) == [everything[n] for n in (31, 0, 14, 15)]
    with pytest.raises(fr.UsageError, match="no row 45, since the source has 45 rows"):
        ds.take_rows([45])


@pytest.mark.parametrize("kind", ["numpy", "parquet"])
def test_it_reads_only_what_it_needs(tmp_path, kind):
    values = np.random.default_rng(0).integers(0, 2**62, 1_000_000)
    if kind == "numpy":
        np.save(file := tmp_path / "rows.npy", values)
    else:
        table = pa.table({"data": values, "other": values})
        pq.write_table(table, file := tmp_path / "rows.parquet", row_group_size=20_000)
    ds = getattr(fr, f"read_{kind}")(file).select_columns("data")
    assert [row["data"] for row in ds.take_rows([999_999, 5])] == [values[-1], values[5]]
    assert 0 < ds.stats().to_dict()["io"]["bytes"] < values.nbytes / 10


@pytest.mark.filterwarnings("ignore:.*skipped bad input")
def test_skipped_records_keep_their_numbers(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"x": 0}\n{"x": \n{"x": 2}\n')
    ds = fr.read_json(tmp_path, on_error="skip", include_row_ids=True)
    rows = ds.take_all()
    assert ds.take_rows([row["row_id"] for row in rows]) == rows
    with pytest.raises(fr.DataError, match="row 1 is bad input"):
        ds.take_rows([1])


def test_steps_that_change_the_rows_are_refused():
    ds = fr.range(9)
    for step, changed in {
        "filter": ds.filter(expr=pc.field("id") > 1),
        "limit": ds.limit(5),
        "union": ds.union(ds),
        "repeat": ds.repeat(2),
        "shard": ds.shard(0, 2),
        "train_test_split": ds.train_test_split(0.5)[0],
        "flat_map": ds.flat_map(lambda row: [row]),
    }.items():
        with pytest.raises(fr.UsageError, match=f"cannot follow {step}"):
            changed.select_columns("id").take_rows([0])
    with pytest.raises(fr.UsageError, match="turned 2 rows into 0"):
        ds.map_batches(lambda batch: {"id": batch["id"][:0]}).take_rows([0, 1])


def test_ids_that_name_no_row_are_refused():
    for ids, problem in [([1, 9], "no row 9, since the source has 9"), ([-1], "count from 0")]:
        with pytest.raises(fr.UsageError, match=problem):
            fr.range(9).take_rows(ids)
    for ids in (3, "12", [1.0], [True]):
        with pytest.raises(TypeError, match="ids"):
            fr.range(9).take_rows(ids)
