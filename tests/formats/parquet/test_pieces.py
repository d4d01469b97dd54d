"""A shuffle enters row groups at their pages."""

import decimal
import os
import shutil

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import settle

ROWS = 12_000


def all_kinds(seed, rows=ROWS):
    """Rows of about 400 bytes, with nulls and empty lists at every depth."""
    rng = np.random.default_rng(seed)

    def sparse(values, kind=None):
        return pa.array(values, kind, mask=rng.random(len(values)) < 0.2)

    def lists(make, count, longest):
        lengths = rng.integers(0, longest, count) * (rng.random(count) < 0.8)
        missing = pa.array((lengths == 0) & (rng.random(count) < 0.5))
        offsets = np.concatenate([[0], lengths.cumsum()]).astype("i4")
        return pa.ListArray.from_arrays(offsets, make(offsets[-1]), mask=missing)

    def numbers(count):
        return sparse(rng.integers(0, 5000, count))

    def words(count):
        return sparse(np.char.add("word ", rng.zipf(1.3, count).astype(str)))

    def pairs(count):
        members = {"n": numbers(count), "words": lists(words, count, 4)}
        missing = pa.array(rng.random(count) < 0.1)
        return pa.StructArray.from_arrays(members.values(), list(members), mask=missing)

    return pa.table(
        {
            "id": np.arange(rows),
            "blob": pa.array(rng.bytes(size) for size in rng.integers(0, 400, rows)),
            "number": numbers(rows),
            "float": sparse(rng.random(rows)),
            "flag": sparse(rng.random(rows) < 0.5),
            "word": words(rows),
            "money": sparse([decimal.Decimal(int(x)) for x in rng.integers(0, 10**12, rows)]),
            "tokens": lists(numbers, rows, 30),
            "flags": lists(lambda count: sparse(rng.random(count) < 0.5), rows, 9),
            "matrix": lists(lambda count: lists(numbers, count, 4), rows, 4),
            "pair": pairs(rows),
            "pairs": lists(pairs, rows, 3),
        }
    )


def by_pyarrow(**options):
    options = {"data_page_size": 30_000, "write_batch_size": 77} | options
    return lambda table, path: pq.write_table(table, path, row_group_size=7000, **options)


def by_duckdb(options):
    def write(table, path):
        duckdb.from_arrow(table).query("t", f"copy t to '{path}' (format parquet, {options})")

    return write


ENCODINGS = {
    "id": "DELTA_BINARY_PACKED",
    "blob": "DELTA_LENGTH_BYTE_ARRAY",
    "float": "BYTE_STREAM_SPLIT",
    "flag": "RLE",
    "word": "DELTA_BYTE_ARRAY",
    "money": "DELTA_BYTE_ARRAY",
    "tokens.list.element": "DELTA_BINARY_PACKED",
    "pair.words.list.element": "DELTA_BYTE_ARRAY",
}
WRITERS = {
    "version 1": by_pyarrow(data_page_version="1.0", dictionary_pagesize_limit=9000),
    "version 2": by_pyarrow(data_page_version="2.0", compression="zstd", write_page_checksum=True),
    "offset index": by_pyarrow(data_page_version="1.0", write_page_index=True, compression="none"),
    "encodings": by_pyarrow(use_dictionary=False, column_encoding=ENCODINGS),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path, data_page_size=30_000),
    "duckdb": by_duckdb("row_group_size 4096"),
    "duckdb 2": by_duckdb("parquet_version v2"),
}


def stretches(ids, most):
    """The places, `most` rows apart, that rows were drawn from."""
    return len(set(np.asarray(ids) // most))


@pytest.mark.ray_sample(every=4)
@pytest.mark.parametrize("writer", WRITERS)
def test_shuffled_rows_are_pyarrows(tmp_path, backend, writer):
    path = tmp_path / "a.parquet"
    WRITERS[writer](all_kinds(1), path)
    expected = pq.read_table(path)
    found = fr.read_parquet(path).shuffle(seed=1, window=6000).to_arrow()
    assert found.take(np.argsort(found["id"])).equals(expected)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_row_group_is_entered_at_any_row(tmp_path, writer):
    path = tmp_path / "a.parquet"
    WRITERS[writer](all_kinds(2), path)
    expected = pq.read_table(path)
    assert fr.read_parquet(path, override_num_blocks=37).to_arrow().equals(expected)
    shards = [fr.read_parquet(path).shard(rank, 5).to_arrow() for rank in range(5)]
    assert pa.concat_tables(shards).equals(expected)


@pytest.mark.parametrize("ordering", [1, 2])
def test_lists_that_run_on_into_later_pages_stay_whole(tmp_path, ordering):
    """Older writers made such pages. Here, the rows' starts are moved about in lists of two."""
    path, rows = tmp_path / "a.parquet", 3200
    lists = pa.ListArray.from_arrays(np.arange(rows + 1) * 2, np.arange(2 * rows))
    pages = {"max_rows_per_page": 32, "data_page_version": "1.0", "use_dictionary": False}
    pq.write_table(pa.table({"id": np.arange(rows), "x": lists}), path, compression="none", **pages)
    levels = np.ones(2 * rows, "u1")
    places = np.r_[1:1000, 1300 : 2 * rows]  # One list spans several pages.
    levels[[0, *np.random.default_rng(0).choice(places, rows - 1, replace=False)]] = 0
    content, *later = path.read_bytes().split(b"\x11" + b"\xaa" * 8)
    for run, rest in zip(np.packbits(levels, bitorder="little").reshape(-1, 8), later, strict=True):
        content += b"\x11" + run.tobytes() + rest
    path.write_bytes(content)
    expected = pq.read_table(path)
    assert pc.max(pc.list_value_length(expected["x"])).as_py() > 300
    for dataset in (
        fr.read_parquet(path, override_num_blocks=400),
        fr.read_parquet(path).shuffle(seed=0, window=1000),
    ):
        for limit in "64KiB", "1GiB":
            limited = dataset.with_options(memory_limit=limit)
            found = limited._then("with_options", ordering=ordering).to_arrow()
            assert found.sort_by("id").equals(expected)


def write_sorted(path, rows=16_384, **options):
    """One row group, in pages of 256 rows of 1 KiB."""
    blobs = pa.py_buffer(np.random.default_rng(0).bytes(rows << 10))
    table = pa.table(
        {
            "id": np.arange(rows),
            "name": np.char.add("class ", (np.arange(rows) // 100).astype(str)),
            "blob": pa.Array.from_buffers(pa.binary(1024), rows, [None, blobs]).cast(pa.binary()),
        }
    )
    options = {"data_page_size": 256 << 10, "dictionary_pagesize_limit": 256 << 10} | options
    pq.write_table(table, path, write_batch_size=256, **options)
    return table


def bytes_read(dataset):
    dataset.to_arrow()
    return dataset.stats().to_dict()["io"]["bytes"]


@pytest.mark.parametrize("page_index", [False, True])
def test_a_window_draws_from_all_over_one_row_group_and_reads_each_page_once(tmp_path, page_index):
    path = tmp_path / "a.parquet"
    write_sorted(path, write_page_index=page_index)
    shuffled = fr.read_parquet(path).shuffle(seed=0, window=4096)
    assert stretches(shuffled.take_batch(256)["id"], 2048) >= 7
    assert bytes_read(shuffled) < 1.15 * path.stat().st_size


def test_the_order_is_the_same_whichever_columns_are_read(tmp_path):
    write_sorted(tmp_path / "a.parquet")
    shuffled = fr.read_parquet(tmp_path).shuffle(seed=0, window=4096)
    assert shuffled.select_columns(["id"]).to_arrow()["id"].equals(shuffled.to_arrow()["id"])


def test_walks_are_kept_and_a_damaged_index_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = tmp_path / "a.parquet"
    by_pyarrow(data_page_version="1.0")(all_kinds(3).select(["id", "tokens"]), path)
    settle()

    def read():
        shuffled = fr.read_parquet(path).shuffle(seed=0, window=3000)
        return shuffled.to_arrow(), shuffled.stats().to_dict()["io"]["bytes"]

    (first, walked), (second, indexed) = read(), read()
    assert second.equals(first) and indexed < walked - path.stat().st_size / 3
    entries = [each for each in (tmp_path / "cache").rglob("*") if each.is_file()]
    for entry in entries:
        os.truncate(entry, entry.stat().st_size // 2)
    assert entries and read()[0].equals(first)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert read()[0].equals(first)


def test_counting_a_shard_reads_no_page(tmp_path):
    write_sorted(tmp_path / "a.parquet")
    content = bytearray((tmp_path / "a.parquet").read_bytes())
    content[4 : 15 << 20] = bytes((15 << 20) - 4)
    (tmp_path / "a.parquet").write_bytes(content)
    shard = fr.read_parquet(tmp_path).shuffle(seed=0, window=4096).shard(1, 8)
    assert len(shard.iter_batches(batch_size=1)) == 16_384 // 8


def test_statistics_rule_out_the_pieces_of_a_row_group(tmp_path):
    write_sorted(tmp_path / "a.parquet", row_group_size=8192)
    kept = (
        fr.read_parquet(tmp_path).filter(expr=pc.field("id") >= 8192).shuffle(seed=0, window=2048)
    )
    assert sorted(kept.to_arrow()["id"].to_pylist()) == list(range(8192, 16_384))
    assert stretches(kept.take_batch(256)["id"], 2048) == 4
    assert bytes_read(kept) < 0.6 * (tmp_path / "a.parquet").stat().st_size


@pytest.mark.parametrize("page_index", [False, True])
def test_a_damaged_page_costs_only_its_own_rows(tmp_path, page_index):
    path = tmp_path / "a.parquet"
    table = write_sorted(path, write_page_checksum=True, write_page_index=page_index)
    content = bytearray(path.read_bytes())
    content[content.index(table["blob"][5000].as_py()[:20])] ^= 1
    path.write_bytes(content)
    with pytest.raises(fr.DataError, match="a.parquet, row group 0, column 'blob'.*checksum"):
        fr.read_parquet(path).shuffle(seed=0, window=4096).to_arrow()
    with pytest.warns(UserWarning, match="checksum"):
        found = fr.read_parquet(path, on_error="skip").shuffle(seed=0, window=4096).to_arrow()
    assert found.sort_by("id").equals(pa.concat_tables([table[:4864], table[5120:]]))


def test_a_damaged_offset_index_is_passed_over(tmp_path):
    path = tmp_path / "a.parquet"
    table = write_sorted(path, write_page_index=True)
    content = bytearray(path.read_bytes())
    footer = len(content) - 8 - pq.read_metadata(path).serialized_size
    content[footer - 400 : footer] = b"\xff" * 400
    path.write_bytes(content)
    assert fr.read_parquet(path).shuffle(window=4096).to_arrow().sort_by("id").equals(table)
