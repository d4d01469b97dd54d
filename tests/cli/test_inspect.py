"""`feedrail inspect`."""

import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import feedrail as fr
from formats.zarr.reference import numbers, write


def test_files_have_a_format_a_size_rows_splits_and_columns(feedrail, tmp_path):
    pq.write_table(pa.table({"id": range(1200), "x": [[0.5]] * 1200}), "t", row_group_size=500)
    assert feedrail.json("inspect", "t") == {
        "path": str(tmp_path / "t"),
        "format": "parquet",
        "compression": None,
        "files": 1,
        "bytes": os.path.getsize("t"),
        "rows": 1200,
        "estimated_rows": 1200,
        "splits": 3,
        "columns": [{"name": "id", "type": "int64"}, {"name": "x", "type": "list<float64>"}],
    }
    lines = [" ".join(line.split()) for line in feedrail("inspect", "t").splitlines()]
    assert {"Format parquet", "Rows 1,200", "Splits 3", "x list<float64>"} <= set(lines)


def test_large_files_without_a_count_are_read_only_if_asked(feedrail, monkeypatch):
    fr.range(1000).write_tfrecords("t")
    assert feedrail.json("inspect", "t")["rows"] == 1000
    monkeypatch.setattr("feedrail._cli.inspect._COUNTED_BYTES", 100)
    facts = feedrail.json("inspect", "t")
    assert (facts["rows"], facts["estimated_rows"]) == (None, pytest.approx(1000, rel=0.1))
    assert "--count" in feedrail("inspect", "t")
    assert feedrail.json("inspect", "t", "--count")["rows"] == 1000


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("form", ["plain", "consolidated", "zip"])
@pytest.mark.parametrize("version", [2, 3])
def test_a_groups_arrays_are_listed_with_their_chunks(feedrail, version, form):
    write("s", numbers(8, 6), "g/u", chunks=(2, 3), zarr_format=version)
    write("s", numbers(5), "t", chunks=(5,), zarr_format=version)
    if form == "consolidated":
        zarr.consolidate_metadata("s")
    store = shutil.make_archive("z", "zip", "s") if form == "zip" else "s"
    found = feedrail.json("inspect", store)["arrays"]
    assert [(each["path"], each["shape"], each["chunks"], each["codecs"]) for each in found] == [
        ("g/u", [8, 6], [2, 3], ["zstd"]),
        ("t", [5], [5], ["zstd"]),
    ]
    one = feedrail.json("inspect", store, "--array", "g/u", "--select", "2:, :3")
    assert (one["rows"], one["splits"]) == (6, 3)
    assert one["columns"] == [{"name": "u", "type": "tensor<float32>[3]"}]
    assert "--array" in feedrail.refusal("head", store)


def test_the_limit_on_metadata_comes_from_its_variable(feedrail, monkeypatch):
    write("s", numbers(5), "t")
    monkeypatch.setenv("FEEDRAIL_MAX_METADATA_BYTES", "200")
    assert "max_metadata_bytes" in feedrail.refusal("inspect", "s")


def test_shards_are_told_from_the_chunks_inside_them(feedrail):
    write("s", numbers(8, 6), chunks=(2, 3), shards=(4, 6))
    *_, line = feedrail("inspect", "s").splitlines()
    assert " ".join(line.split()) == "/ float32 [8, 6] [2, 3] [4, 6] zstd 192 B"
    assert feedrail.json("inspect", "s")["bytes"] > 192
