"""`to_dict` holds what the API promises, in seconds and bytes."""

import contextlib
import json
import socket
import time

import numpy as np
import pytest

import feedrail as fr

SUMMARY = {"min", "max", "mean", "total"}
STAGES = {"data_transfer", "batching", "format", "collate", "finalize"}
MIB = 1 << 20


def same(batch):
    return batch


def test_every_promised_figure_is_there(tmp_path):
    fr.range(1000, override_num_blocks=4).write_tfrecords(tmp_path / "rows")
    dataset = fr.read_tfrecords(tmp_path / "rows").map_batches(same).cast({"id": "int32"})
    assert len(list(dataset.iter_batches(batch_size=300, drop_last=True))) == 3
    figures = dataset.stats().to_dict()
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures

    names = [operator["name"] for operator in figures["operators"]]
    assert names == ["read_tfrecords", "map_batches(same)", "cast"]
    for operator in figures["operators"]:
        for key in ("wall_s", "cpu_s", "rows", "bytes"):
            summary = operator[key]
            assert summary.keys() == SUMMARY
            assert 0 <= summary["min"] <= summary["mean"] <= summary["max"] <= summary["total"]
        assert operator["rows"]["total"] == 1000
        assert operator["tasks_per_node"] == {socket.gethostname(): operator["blocks"]}
        assert operator["skipped"] == 0
        assert min(operator["elapsed_s"], operator["peak_memory_bytes"]) > 0
        assert operator["blocked_s"] >= 0

    loop = figures["iterator"]
    assert (loop["batches"], loop["rows"]) == (3, 900)
    assert (loop["rows_dropped"], loop["rows_repeated"], loop["prefetched_bytes"]) == (100, 0, 0)
    assert (loop["blocks_local"], loop["blocks_remote"], loop["blocks_unknown"]) == (4, 0, 0)
    assert 0 < loop["first_batch_s"] <= loop["blocked_s"] <= loop["total_s"]
    assert loop["blocked_by"].keys() == STAGES | {"production_wait", "other"}
    assert loop["work_s"].keys() == STAGES
    assert all(work.keys() == SUMMARY for work in loop["work_s"].values())
    assert figures["io"].keys() >= {"requests", "bytes", "retries", "missing_chunks"}
    assert figures["io"]["bytes"] >= sum(f.stat().st_size for f in tmp_path.glob("rows/part*"))
    assert figures["memory"].keys() >= {"limit_bytes", "peak_bytes", "spilled_bytes"}
    bottleneck = figures["bottleneck"]
    assert bottleneck["name"] in {*names, *STAGES, "other", "consumer"}
    assert bottleneck["predicted_speedup"] >= 1
    assert str(dataset.stats()).splitlines()[0] == bottleneck["advice"]


def test_memory_figures_are_in_the_unit_they_state():
    values = np.zeros((8, MIB), np.uint8)
    dataset = fr.from_numpy([values] * 3).map_batches(same).with_options(memory_limit="64MiB")
    for _ in dataset.iter_batches(batch_size=None):
        pass
    figures = dataset.stats().to_dict()
    assert figures["memory"]["limit_bytes"] == 64 * MIB
    assert 8 * MIB <= figures["memory"]["peak_bytes"] <= 64 * MIB
    for operator in figures["operators"]:
        assert operator["bytes"]["total"] == pytest.approx(24 * MIB, rel=0.01)
        assert 8 * MIB <= operator["peak_memory_bytes"] <= 64 * MIB
    report = str(dataset.stats())
    assert "24.0 MiB" in report
    assert f"peak {figures['memory']['peak_bytes'] / MIB:.1f} MiB of 64.0 MiB" in report


def test_statistics_follow_a_run_and_stop_with_it():
    dataset = fr.range(10_000)
    start = time.monotonic()
    with dataset.iter_batches(batch_size=10) as loader:
        batches = iter(loader)
        next(batches)
        stats = dataset.stats()
        assert stats.to_dict()["iterator"]["rows"] == 10
        next(batches)
        earlier, later = (stats.to_dict()["iterator"] for _ in range(2))
        assert earlier["rows"] == 20 and earlier["total_s"] < later["total_s"]
    wall = time.monotonic() - start
    at_close = stats.to_dict()
    list(loader)
    assert stats.to_dict() == at_close
    assert at_close["iterator"]["rows"] == 20
    assert later["total_s"] < at_close["iterator"]["total_s"] <= wall
    assert dataset.stats().to_dict()["iterator"]["rows"] == 10_000


@pytest.mark.parametrize("fails", [False, True])
def test_a_run_without_rows_has_every_view(tmp_path, fails):
    dataset = fr.range(5).map(lambda row: 1 / 0) if fails else fr.range(0)
    with pytest.raises(ZeroDivisionError) if fails else contextlib.nullcontext():
        assert list(dataset.iter_batches()) == []
    stats = dataset.stats()
    assert stats.to_dict()["iterator"]["batches"] == 0
    assert 1 <= stats.to_dict()["bottleneck"]["predicted_speedup"] < 1000
    assert "nan" not in str(stats)
    stats.save_html(tmp_path / "page.html")
    assert "0 rows in 0 batches" in (tmp_path / "page.html").read_text()
    stats.save_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_a_mix_reports_the_bytes_of_its_values():
    loader = fr.mix([fr.range(100), fr.range(100)], [1, 1]).iter_batches()
    rows = sum(len(batch["id"]) for batch in loader)
    assert loader.stats().to_dict()["operators"][-1]["bytes"]["total"] == 8 * rows
