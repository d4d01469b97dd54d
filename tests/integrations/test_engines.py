"""DuckDB and polars read datasets, and datasets read theirs."""

import datetime
import decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import run_script

ROWS = [
    {
        "id": n,
        "text": f"more than twelve bytes of text, {n}" if n % 5 else None,
        "blob": bytes([n]),
        "words": ["a"] * (n % 3),
        "point": {"name": f"p{n}", "x": n / 2},
        "day": datetime.date(2024, 1, 1 + n),
        "price": decimal.Decimal(n) / 4,
    }
    for n in range(30)
]
TABLE = pa.Table.from_pylist(ROWS)


@pytest.fixture
def database():
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 2}) as opened:
        yield opened


@pytest.fixture(params=["duckdb", "polars"])
def consume(request, database):
    """The rows as the other engine sees them."""

    def by_duckdb(dataset):
        relation = database.sql("SELECT * FROM dataset")
        return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]

    return by_duckdb if request.param == "duckdb" else lambda rows: pl.DataFrame(rows).to_dicts()


def test_they_read_every_block_in_order_and_again(consume, tmp_path):
    pq.write_table(TABLE, tmp_path / "t", row_group_size=7)
    dataset = fr.read_parquet(tmp_path / "t")
    assert consume(dataset) == consume(dataset) == ROWS
    assert consume(dataset.shuffle(3)) == dataset.shuffle(3).take_all() != ROWS
    assert consume(dataset.limit(0)) == []


def test_they_read_a_column_that_begins_with_blocks_of_nulls(consume):
    dataset = fr.range(9, override_num_blocks=3).map(lambda row: {"x": row["id"] // 7 or None})
    assert [row["x"] for row in consume(dataset)] == [None] * 7 + [1, 1]


def test_they_read_tensors_flat_and_categories_that_differ_between_blocks(consume):
    tensors = fr.from_numpy(np.arange(8).reshape(2, 2, 2))
    assert [list(row["data"]) for row in consume(tensors)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    parts = [pa.table({"c": pa.array(each).dictionary_encode()}) for each in (["a"], ["b", "a"])]
    assert [row["c"] for row in consume(fr.from_arrow(parts))] == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("late", "message"), [(lambda: 1 / 0, "by zero"), (lambda: 0.5, "schema=")]
)
def test_a_late_failure_fails_their_query(consume, late, message):
    dataset = fr.range(9, override_num_blocks=3).map(
        lambda row: {"x": 1 if row["id"] < 6 else late()}
    )
    with pytest.raises((duckdb.Error, pl.exceptions.PolarsError), match=message):
        consume(dataset)


def test_duckdb_joins_a_dataset_with_itself(database):
    database.register("numbers", fr.range(5000, override_num_blocks=5))
    query = "SELECT count(*) FROM numbers a JOIN numbers b ON a.id = 2 * b.id WHERE a.id >= 10"
    assert database.sql(query).fetchall() == [(2495,)]


def test_looking_at_the_columns_runs_a_function_once(database):
    calls = []
    dataset = fr.range(4, override_num_blocks=1).map_batches(lambda b: calls.append(1) or b)
    assert database.from_arrow(dataset).sum("id").fetchall() == [(6,)]
    assert len(calls) == 2


def test_a_script_that_leaves_endless_streams_open_ends_cleanly():
    source = """
        import duckdb, polars as pl, feedrail as fr
        endless = fr.range(1000).repeat().map_batches(lambda batch: batch)
        rows = duckdb.sql("SELECT * FROM endless LIMIT 2").fetchall()
        unfinished = duckdb.execute("SELECT * FROM endless")
        print(rows, unfinished.fetchone(), pl.scan_arrow_c_stream(endless).head(2).collect().rows())
    """
    assert run_script(source) == "[(0,), (1,)] (0,) [(0,), (1,)]"


@pytest.mark.parametrize("kind", ["relation", "frame", "lazy frame", "slice"])
def test_their_rows_survive_shuffling_functions_and_writing(database, tmp_path, kind):
    frame = pl.from_arrow(TABLE)
    given = {
        "relation": database.from_arrow(TABLE),
        "frame": frame,
        "lazy frame": frame.lazy(),
        "slice": pl.concat([frame, frame], rechunk=True)[len(ROWS) :],
    }[kind]
    dataset = fr.from_arrow(given)
    assert dataset.take_all() == dataset.take_all() == ROWS
    dataset.shuffle().map_batches(lambda batch: batch).write_parquet(tmp_path)
    assert pq.read_table(tmp_path).sort_by("id").to_pylist() == ROWS


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["a", "b"])])
def test_polars_text_works_in_batches_expressions_unions_and_tfrecords(kind, tmp_path):
    dataset = fr.from_arrow(pl.DataFrame({"c": ["a", "b", None, "a"]}, {"c": kind}))
    assert next(iter(dataset.iter_batches()))["c"].tolist() == ["a", "b", None, "a"]
    assert dataset.filter(expr=pc.field("c").isin(["a"])).count() == 2
    assert dataset.cast({"c": "string"}).union(fr.from_items([{"c": "z"}])).count() == 5
    dataset.write_tfrecords(tmp_path)
    assert fr.read_tfrecords(tmp_path).count() == 4


def test_a_query_over_a_dataset_is_a_dataset_and_keeps_its_columns_when_empty(database):
    database.register("numbers", fr.range(4))
    assert fr.from_arrow(database.sql("SELECT max(id) AS m FROM numbers")).take_all() == [{"m": 3}]
    assert fr.from_arrow(database.sql("FROM numbers WHERE false")).columns() == ["id"]


def test_a_series_is_one_column():
    assert fr.from_arrow(pl.Series("x", [1])).take_all() == [{"x": 1}]


def test_what_is_no_arrow_table_is_refused_with_a_remedy(database):
    with pytest.raises(fr.SchemaError, match="Cast the columns"):
        fr.from_arrow(pl.DataFrame({"x": [1]}, {"x": pl.Int128}))
    with pytest.raises(TypeError, match=r"sql\(...\)"):
        fr.from_arrow(database.execute("SELECT 1"))
