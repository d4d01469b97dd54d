"""`feedrail convert`: what it writes, and what it refuses to destroy."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr

TABLE = pa.table({"id": range(30), "group": [n % 2 for n in range(30)]})


@pytest.fixture(autouse=True)
def source(feedrail):
    fr.from_arrow(TABLE, override_num_blocks=3).write_parquet("in")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_a_name_with_an_extension_is_one_file(feedrail):
    report = feedrail.json("convert", "in", "new/deep/Out File.PARQUET")
    assert pq.ParquetFile("new/deep/Out File.PARQUET").read() == TABLE
    assert (report["rows"], report["format"], report["single_file"]) == (30, "parquet", True)
    assert (sorted(os.listdir()), os.listdir("new/deep")) == (["in", "new"], ["Out File.PARQUET"])


def test_one_file_holds_more_rows_than_a_part_would(feedrail):
    fr.range_tensor(50, (2**17,)).write_parquet("large")
    feedrail("convert", "large", "out.parquet")
    assert len(os.listdir("large")) > 1 and pq.read_metadata("out.parquet").num_rows == 50


@pytest.mark.parametrize("name", ["out", "out.parquet/", "2024.01"])
def test_any_other_name_is_a_folder_of_parquet(feedrail, name):
    assert "Wrote 30 rows" in feedrail("convert", "in", name)
    assert Path(name).is_dir() and pq.read_table(name) == TABLE


def test_the_writers_options_apply(feedrail):
    feedrail("convert", "in", "out", "--partition-by", "group", "--compression", "zstd",
             "--to-option", "max_rows_per_file=4", "--limit", 16)  # fmt: skip
    files = [pq.read_metadata(path).row_group(0) for path in Path("out/group=1").iterdir()]
    assert [(file.num_rows, file.column(0).compression) for file in files] == [(4, "ZSTD")] * 2


def test_no_rows_still_give_a_file_with_the_columns(feedrail):
    feedrail("convert", "in", "out.parquet", "--limit", 0)
    assert pq.read_table("out.parquet") == TABLE.slice(0, 0)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["old.parquet"], "--overwrite"),
        (["old.parquet", "--mode", "append"], "folder"),
        (["old.parquet/"], "is a file"),
        (["old.parquet/below.parquet"], "old.parquet"),
        (["in"], "--overwrite"),
        ([".", "--overwrite"], "would remove"),
        (["in", "--mode", "append", "--to", "tfrecord"], "mix formats"),
        (["pipe", "--to", "parquet", "--overwrite"], "neither a file nor a folder"),
        (["out.xlsx"], "xlsx cannot be written"),
        (["out.zarr"], "zarr cannot be written"),
        (["out", "--to", "numpy"], "numpy cannot be written"),
        (["out.parquet.gz"], "--compression gzip"),
        (["out.tfrecord.gz", "--compression", "zlib"], "named as gzip"),
        (["out.parquet", "--partition-by", "group"], "need a folder"),
        (["out", "--to", "tfrecord", "--partition-by", "group"], "for parquet"),
        (["out", "--to-option", "colour=red"], "It takes partition_cols"),
        (["out", "--to-option", "max_rows_per_file=many"], "integer"),
        (["out.parquet", "--compression", "best"], "best"),
        (["out.parquet", "--columns", "absent"], "absent"),
        (["out.parquet", "--anon"], "local"),
        (["-"], "--to"),
    ],
)
def test_a_refusal_changes_nothing(feedrail, arguments, advice):
    Path("old.parquet").write_text("precious")
    os.mkfifo("pipe")
    before = contents()
    assert advice in feedrail.refusal("convert", "in", *arguments)
    assert contents() == before


def test_a_failure_halfway_keeps_the_old_file_and_skipping_is_reported(feedrail):
    feedrail("convert", "in", "cut.tfrecord")
    os.truncate("cut.tfrecord", os.path.getsize("cut.tfrecord") - 3)
    Path("out.parquet").write_text("precious")
    before = contents()
    command = ["convert", "cut.tfrecord", "out.parquet", "--overwrite"]
    assert "cut.tfrecord" in feedrail.refusal(*command)
    assert contents() == before

    status, out, err = feedrail.run(*command, "--skip-errors")
    assert status == 0 and "29 rows" in out and "1 error skipped" in out
    assert all(line.startswith("feedrail: warning: ") for line in err.splitlines()) and err


def test_a_file_can_replace_itself_through_a_link_and_stays_private(feedrail):
    pq.write_table(TABLE, "real.parquet")
    os.chmod("real.parquet", 0o600)
    os.symlink("real.parquet", "link.parquet")
    feedrail("convert", "link.parquet", "link.parquet", "--overwrite", "--columns", "id")
    assert os.path.islink("link.parquet") and os.stat("real.parquet").st_mode & 0o777 == 0o600
    assert pq.read_table("real.parquet") == TABLE.select(["id"])


def test_a_folder_is_added_to_or_replaced_when_asked(feedrail):
    feedrail("convert", "in", "out")
    feedrail("convert", "in", "out", "--mode", "append")
    assert pq.read_table("out").num_rows == 60
    feedrail("convert", "out", "out", "--overwrite", "--limit", 7)
    assert pq.read_table("out") == TABLE.slice(0, 7)


def test_an_interrupted_write_can_be_overwritten(feedrail, tmp_path):
    feedrail("convert", "in", "out")
    (tmp_path / "out/_feedrail-publishing-0").touch()
    feedrail("convert", "in", "out", "--overwrite", "--limit", 7)
    assert fr.read_parquet("out").count() == 7


def test_one_file_reaches_an_fsspec_filesystem(feedrail, tmp_path):
    import fsspec

    memory, folder = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    feedrail("convert", "in", f"memory://{folder}/out.parquet")
    assert memory.find(folder) == [f"{folder}/out.parquet"]
    assert feedrail.json("head", f"memory://{folder}", "-n", 30) == TABLE.to_pylist()
    memory.rm(folder, recursive=True)
