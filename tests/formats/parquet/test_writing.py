"""What is written, as pyarrow reads it."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import feedrail as fr

pytestmark = pytest.mark.usefixtures("backend")


def files_in(folder):
    return sorted(folder.rglob("*.parquet"))


def noise(rows):
    return fr.from_numpy({"id": np.arange(rows), "x": np.random.default_rng(0).random(rows)})


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "brotli", "lz4", None])
def test_each_compression_is_applied_and_keeps_the_rows(tmp_path, compression):
    table = pa.table({"x": [1.5, None], "tags": [["a"], None], "day": [datetime.date.min, None]})
    fr.from_arrow(table).write_parquet(tmp_path, compression=compression)
    [file] = files_in(tmp_path)
    assert pq.read_table(file, page_checksum_verification=True).to_pylist() == table.to_pylist()
    used = pq.read_metadata(file).row_group(0).column(0).compression
    assert used.startswith((compression or "uncompressed").upper())


@pytest.mark.parametrize("compression", ["zstd", None])
def test_files_come_close_to_the_target_size_on_disk(tmp_path, compression):
    ds = noise(600_000).with_column("zero", pc.field("x") * 0)
    ds.write_parquet(tmp_path, target_file_size="1MiB", compression=compression)
    sizes = [file.stat().st_size / 2**20 for file in files_in(tmp_path)]
    assert len(sizes) > 3 and all(0.75 < size < 1.25 for size in sizes[:-1]), sizes
    assert pq.read_table(tmp_path).equals(ds.to_arrow())


def test_a_row_limit_cuts_files_exactly(tmp_path):
    noise(1000).write_parquet(tmp_path, max_rows_per_file=300)
    assert [pq.read_metadata(file).num_rows for file in files_in(tmp_path)] == [300, 300, 300, 100]


def test_partitions_go_to_folders_that_both_readers_understand(tmp_path):
    cities = ["Oslo", "a/b", "../up", "50% = ½", "", None, "_hidden"]
    table = pa.table({"id": range(70), "n": [i % 2 for i in range(70)], "_city": cities * 10})
    out = tmp_path / "out"
    fr.from_arrow([table[:30], table[30:]]).write_parquet(out, partition_cols=["n", "_city"])
    assert len(files_in(tmp_path)) == len(list(out.glob("n=[01]/*/*.parquet"))) == 14
    assert pq.read_schema(files_in(out)[0]).names == ["id"]
    assert fr.read_parquet(out).to_arrow().sort_by("id").equals(table)
    hive = pyarrow.dataset.dataset(out, partitioning="hive").to_table()
    assert hive.sort_by("id").to_pylist() == table.to_pylist()


def test_many_partitions_are_written_in_little_memory_and_in_order(tmp_path):
    ds = fr.range(3_000_000).with_column("key", pc.bit_wise_and(pc.field("id"), 63))
    ds = ds.with_options(memory_limit="24MiB", threads=2)
    ds.write_parquet(tmp_path, partition_cols="key", compression=None)
    assert ds.stats().to_dict()["memory"]["peak_bytes"] < 40 * 2**20
    assert len(files_in(tmp_path)) > 64
    ids = pq.read_table(tmp_path / "key=5")["id"].to_numpy()
    np.testing.assert_array_equal(ids, np.arange(5, 3_000_000, 64))


def test_partitions_can_be_appended_to_and_overwritten(tmp_path):
    def write(keys, mode):
        ds = fr.from_arrow(
            pa.table({"x": range(len(keys)), "k": pa.array(keys).dictionary_encode()})
        )
        ds.write_parquet(tmp_path, partition_cols=["k"], mode=mode, max_rows_per_file=1)
        return fr.read_parquet(tmp_path).to_arrow()["k"].to_pylist(), len(files_in(tmp_path))

    assert write(["a", "b", "a"], "error") == (["a", "a", "b"], 3)
    assert write(["b"], "append") == (["a", "a", "b", "b"], 4)
    assert write(["c"], "overwrite") == (["c"], 1)


def test_no_rows_still_keep_their_columns(tmp_path):
    noise(5).filter(expr=pc.field("id") < 0).write_parquet(tmp_path, partition_cols=["id"])
    assert fr.read_parquet(tmp_path).columns() == ["id", "x"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition_cols": ["nope"]}, "no column 'nope'"),
        ({"partition_cols": ["x"]}, "cannot name a folder"),
        ({"partition_cols": ["id", "id"]}, "twice"),
        ({"partition_cols": ["long"]}, "too long"),
        ({"compression": "zip"}, "compression must be"),
        ({"target_file_size": 0}, "target_file_size"),
        ({"max_rows_per_file": 0}, "max_rows_per_file"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        noise(5).with_column("long", pc.scalar("a" * 300)).write_parquet(tmp_path, **options)
    assert not list(tmp_path.iterdir())
