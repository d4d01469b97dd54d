"""Blocks are cut by what their rows decode to, however little the footer tells of that."""

import itertools

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support.memory import assert_bounded

LIGHT, HEAVY = 200_000, 1500
HEAVY_BYTES = 1 << 17


def repeated(value, count):
    """In parts, so that the test holds the value only a few times."""
    return pa.chunked_array([pa.repeat(value, 4)] * (count // 4))


def skewed(light, heavy, **options):
    """Many small rows, then 190 MiB of large ones."""

    def write(path):
        column = pa.chunked_array([pa.repeat(light, LIGHT), *repeated(heavy, HEAVY).chunks])
        table = pa.table({"id": np.arange(len(column)), "x": column})
        pq.write_table(table, path, compression="zstd", **options)

    return write


def by_duckdb(path):
    text = "repeat(['a', 'b', 'c'][1 + range % 3], 4000)"
    duckdb.sql(f"copy (select range as id, {text} as x from range(50000)) to '{path}'")


TEXT = pa.scalar("a"), pa.scalar("b" * HEAVY_BYTES)
LISTS = pa.scalar([1], pa.list_(pa.int64())), pa.scalar([7] * (HEAVY_BYTES // 8))
CASES = {
    "plain strings": skewed(*TEXT, use_dictionary=False),
    "a dictionary with one long string": skewed(*TEXT),
    "shared prefixes": skewed(
        *TEXT, use_dictionary=False, column_encoding={"x": "DELTA_BYTE_ARRAY"}
    ),
    "lists": skewed(*LISTS, data_page_version="1.0"),
    "nested strings": skewed(
        pa.scalar({"a": 1, "b": ["a"]}), pa.scalar({"a": 2, "b": ["b" * (HEAVY_BYTES // 8)] * 8})
    ),
    "no size statistics": by_duckdb,
}


@pytest.fixture(scope="module", params=CASES)
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("skewed") / "a.parquet"
    CASES[request.param](path)
    return path


def blocks(dataset):
    return dataset.iter_batches(batch_size=None, batch_format="pyarrow")


def test_blocks_stay_small_and_hold_pyarrows_values(path):
    theirs = pq.ParquetFile(path).iter_batches(100)
    expected, row = pa.Table.from_batches([next(theirs)]), 0
    for block in blocks(fr.read_parquet(path)):
        assert block.nbytes < 12 << 20
        more = itertools.islice(theirs, max(0, len(block) - len(expected) + 99) // 100)
        expected = pa.Table.from_batches([*expected.to_batches(), *more], expected.schema)
        assert block.equals(expected[: len(block)])
        expected, row = expected[len(block) :], row + len(block)
    assert row == pq.read_metadata(path).num_rows


def test_entering_anywhere_gives_the_same_block_ends(path):
    def ends(dataset):
        return [block["id"][-1].as_py() for block in blocks(dataset)]

    dataset = fr.read_parquet(path)
    rows = dataset.count()
    shard = dataset.shard(400, 401, remainder="keep")
    first = shard.take(1)[0]["id"]
    assert first > rows - HEAVY
    assert ends(shard) == [end for end in ends(dataset) if end >= first]


def test_a_stalled_loop_holds_the_limit(path):
    # The loop stops among the large rows.
    batches = 1 if pq.read_metadata(path).num_rows < LIGHT else 2
    source = f"""
        import pyarrow.compute as pc
        dataset = fr.read_parquet(sys.argv[1])
        dataset = dataset.filter(expr=pc.field("id") >= {LIGHT * (batches - 1)})
    """
    assert_bounded(source, path, batch_size=8, batches=batches)


def test_a_mix_of_hundreds_holds_the_limit(tmp_path):
    rng = np.random.default_rng(0)
    text = np.char.add("some text of no interest ", rng.integers(0, 10**15, 200_000).astype(str))
    pq.write_table(pa.table({"x": rng.random(len(text)), "text": text}), tmp_path / "a.parquet")
    source = "dataset = fr.mix([fr.read_parquet(sys.argv[1]) for _ in range(200)], [1] * 200)"
    assert_bounded(source, tmp_path, limit=128, batch_size=2000, batches=2)
