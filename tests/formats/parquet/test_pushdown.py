"""Filters leave row groups and partitions unread, and never change the result."""

import datetime
import decimal
import operator
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr

ID, YEAR = pc.field("id"), pc.field("year")


@pytest.fixture(scope="module")
def years(tmp_path_factory):
    """4,000 ids in order, in row groups of 100 and a folder for each thousand."""
    folder = tmp_path_factory.mktemp("years")
    for year in range(4):
        (folder / f"year={2020 + year}").mkdir()
        ids = np.arange(1000 * year, 1000 * year + 1000)
        table = pa.table({"id": ids, "x": ids * 0.5, "name": [f"n{i:04}" for i in ids]})
        pq.write_table(table, folder / f"year={2020 + year}/a.parquet", row_group_size=100)
    return folder


def run(ds):
    """The sorted ids, and the rows that the reader produced for them."""
    ids = sorted(ds.to_arrow()["id"].to_pylist())
    return ids, ds.stats().to_dict()["operators"][0]["rows"]["total"]


@pytest.mark.parametrize(
    ("predicate", "read"),
    [
        (ID >= 3850, 200),
        (pc.scalar(150) > ID, 200),
        (ID.isin([5, 1234, 9999]), 200),
        ((ID < 100) | (pc.field("name") == "n2500"), 200),
        (~(ID < 3900), 100),
        (pc.field("x") > 1949.75, 100),
        (ID.is_null(), 0),
        (YEAR == 2021, 1000),
        (pc.bit_wise_and(YEAR, 1) == 0, 2000),
        ((YEAR != 2020) & (ID < 1100) & (ID * 2 > 5), 100),
        (ID * 2 < 10, 4000),
    ],
    ids=str,
)
def test_a_filter_reads_only_the_row_groups_that_may_match(years, predicate, read):
    expected = sorted(pq.read_table(years).filter(predicate)["id"].to_pylist())
    assert run(fr.read_parquet(years).filter(expr=predicate)) == (expected, read)


def test_a_filter_passes_steps_that_leave_its_columns_alone(years):
    ds = fr.read_parquet(years, include_paths=True).rename_columns({"id": "key", "x": "id"})
    ds = ds.shuffle().cast({"id": "float32"}).with_column("y", pc.field("key") + 1)
    ds = ds.drop_columns(["name"]).filter(expr=pc.field("key") < 3)
    assert run(ds) == ([0, 0.5, 1], 100)
    assert "1 of 40 splits" in ds.explain()


@pytest.mark.parametrize(
    "step",
    [
        lambda ds: ds.with_column("id", pc.subtract(pc.scalar(3999), ID)),
        lambda ds: ds.map_batches(lambda batch: {"id": 3999 - batch["id"]}),
        lambda ds: ds.limit(3950),
        lambda ds: fr.mix([ds, ds], [1, 3]).limit(7900),
        lambda ds: ds.filter(expr=ID > 7).limit(50).union(ds).train_test_split(0.5)[0],
        lambda ds: ds.union(ds).repeat(2),
        lambda ds: ds.train_test_split(0.3, seed=5)[0],
        lambda ds: ds.train_test_split(0.3, seed=5)[1],
    ],
)
def test_a_filter_keeps_the_rows_that_it_would_keep_of_everything(years, step):
    ds = step(fr.read_parquet(years))
    assert run(ds.filter(expr=ID >= 3900))[0] == [i for i in run(ds)[0] if i >= 3900]


def test_pruning_moves_no_row_to_the_other_side_of_a_split(years):
    ds = fr.read_parquet(years)
    pruned = ds.filter(expr=YEAR == 2022).train_test_split(0.3)[1]
    assert run(pruned) == ([i for i in run(ds.train_test_split(0.3)[1])[0] if i // 1000 == 2], 1000)


def test_equal_shards_divide_what_a_filter_keeps(years):
    ds = fr.read_parquet(years).filter(expr=ID >= 3850)
    shards = [run(ds.shard(rank, 3))[0] for rank in range(3)]
    assert shards == [list(range(start, start + 50)) for start in (3850, 3900, 3950)]


def test_a_cast_to_text_is_not_judged_by_numeric_bounds(years):
    ds = fr.read_parquet(years, schema=pa.schema({"id": pa.string()}))
    assert ds.filter(expr=ID == "9").count() == ds.filter(expr=ID == "995").count() == 1
    assert ds.filter(expr=ID > "991").count() == sum(str(i) > "991" for i in range(4000))


CHOICES = {
    "int": (pa.int16(), [-3, 0, 1, 7, 300]),
    "big": (pa.uint64(), [0, 5, 2**63, 2**64 - 1]),
    "float": (pa.float32(), [float("-inf"), -0.0, 0.0, 0.1, 2.5, float("nan")]),
    "text": (pa.string(), ["", "a", "ab", "z", "é"]),
    "flag": (pa.bool_(), [False, True]),
    "day": (pa.date32(), [datetime.date(1969, 1, 1), datetime.date(2024, 5, 5)]),
    "time": (pa.timestamp("ms", "Asia/Tokyo"), [-5, 0, 10**12]),
    "money": (pa.decimal128(6, 2), [decimal.Decimal(text) for text in ("-1.5", "0", "9.99")]),
    "part": (pa.int64(), [0, 1, 2]),
}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def random_predicate(rng, depth):
    if depth and rng.random() < 0.7:
        a, b = random_predicate(rng, depth - 1), random_predicate(rng, depth - 1)
        return rng.choice([a & b, a | b, ~a])
    name = rng.choice(list(CHOICES))
    kind, values = CHOICES[name]
    column, value = pc.field(name), pa.scalar(rng.choice([*values, None]), kind)
    if name in ("int", "float") and rng.random() < 0.3:
        value = pa.scalar(rng.choice([0.1, 0.5, 7.0]))
    compare = rng.choice(COMPARISONS)
    return rng.choice(
        [
            compare(column, value),
            compare(pc.scalar(value), column),
            column.isin(pa.array(rng.sample([*values, None], 2), kind)),
            rng.choice([column.is_valid(), column.is_null(), column.is_null(nan_is_null=True)]),
        ]
    )


def test_random_predicates_keep_the_rows_that_they_keep_in_memory(tmp_path):
    rng = random.Random(0)
    for file in range(4):
        columns = {"id": range(60 * file, 60 * file + 60)}
        for name, (kind, values) in CHOICES.items():
            if name != "part" and rng.random() > 0.15:
                runs = [rng.choice([*values, None]) for _ in range(30)]
                columns[name] = pa.array([runs[i // 2] for i in range(60)], kind)
        folder = tmp_path / f"part={file if file < 3 else '__HIVE_DEFAULT_PARTITION__'}"
        folder.mkdir()
        pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=3)
    ds = fr.read_parquet(tmp_path)
    table = ds.to_arrow()
    pruned = 0
    for _ in range(200):
        predicate = random_predicate(rng, 2)
        ids, read = run(ds.filter(expr=predicate).select_columns(["id"]))
        assert ids == sorted(table.filter(predicate)["id"].to_pylist()), predicate
        pruned += read < len(table)
    assert pruned > 100
