"""How much work goes into a task, how far it runs ahead, and what the statistics say of it."""

import gzip
import itertools
import json
import time
from copy import copy

import numpy as np
import pyarrow.parquet as pq
import pytest
import ray

import feedrail as fr
from backends.ray.support import blocks, on_ray, tasks_of, this_node, wide_files
from functions.workers.support import wait_until
from support import all_ids, eventually, run_script


def test_small_splits_and_blocks_share_tasks():
    for dataset in (blocks(2000), on_ray(fr.from_items(range(2000), override_num_blocks=2000))):
        copied = dataset.map_batches(copy)
        assert len(copied.take_all()) == 2000
        assert sum(tasks_of(copied)[1].values()) < 500


def test_a_function_runs_in_its_readers_task_where_there_are_splits_enough():
    fused = blocks(64, 10).map_batches(copy)
    fused.take_all()
    assert tasks_of(fused)[0] == tasks_of(fused)[1]


def test_the_blocks_of_one_split_go_to_every_node_and_the_statistics_say_so(tmp_path):
    def meet(batch):
        (tmp_path / this_node()).touch()
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        time.sleep(0.01)
        return {"id": [this_node()]}

    dataset = on_ray(fr.range(40).map_batches(meet, batch_size=1))
    nodes = all_ids(dataset)
    stats = dataset.stats().to_dict()
    function, loop = stats["operators"][1], stats["iterator"]
    assert set(function["tasks_per_node"]) == set(nodes)
    assert function["blocks"] == 40 and function["wall_s"]["min"] >= 0.01
    assert loop["blocks_local"] == nodes.count(this_node())
    assert (loop["blocks_local"] + loop["blocks_remote"], loop["blocks_unknown"]) == (40, 0)
    assert loop["work_s"]["data_transfer"]["total"] > 0
    assert sum(loop["blocked_by"].values()) == pytest.approx(loop["blocked_s"])
    assert function["blocked_s"] > 0
    assert "Cluster: 4 CPUs, tasks on 2 nodes" in str(dataset.stats())


def test_a_stalled_loop_stops_the_workers_within_the_memory_limit():
    dataset = on_ray(fr.range_tensor(10**6, shape=(1000,)), memory_limit="64MiB")
    with dataset.iter_batches() as loader:
        batches = iter(loader)
        next(batches)

        def read():
            return loader.stats().to_dict()["operators"][0]["bytes"]["total"]

        def has_stopped():
            before = read()
            time.sleep(0.3)
            return read() == before

        assert eventually(has_stopped)
        assert read() <= 64 * 2**20
        assert loader.stats().to_dict()["memory"]["peak_bytes"] <= 64 * 2**20


@pytest.mark.parametrize("kind", ["source", "function"])
def test_an_endless_generator_pauses_and_is_closed_when_the_loop_ends(tmp_path, kind):
    def count(_):
        try:
            with open(tmp_path / "starts", "a") as starts:
                starts.write("+")
            for start in itertools.count(0, 500_000):
                yield {"id": np.arange(start, start + 500_000)}
        finally:
            (tmp_path / "closed").touch()

    endless = fr.from_generator(count, 1) if kind == "source" else fr.range(1).map_batches(count)
    found = on_ray(endless, memory_limit="64MiB").take_batch(6_000_000)
    np.testing.assert_array_equal(found["id"], np.arange(6_000_000))
    assert eventually((tmp_path / "closed").exists)
    assert (tmp_path / "starts").read_text() == "+"


@pytest.mark.parametrize(
    "options", [{}, {"max_rows_per_file": 7000}, {"partition_cols": "odd"}], ids=str
)
def test_written_rows_do_not_pass_through_the_driver(tmp_path, options):
    dataset = on_ray(wide_files(tmp_path / "in", 4, 10_000)).limit(39_000)
    dataset = dataset.map_batches(lambda batch: batch | {"odd": batch["id"] % 2})
    dataset.write_parquet(tmp_path / "out", **options)
    assert sorted(pq.read_table(tmp_path / "out")["x2"].to_pylist()) == list(range(0, 78_000, 2))
    stats = dataset.stats().to_dict()
    assert stats["iterator"]["work_s"]["data_transfer"]["total"] == 0
    assert stats["operators"][-1]["rows"]["total"] == 39_000
    assert set(tasks_of(dataset)[-1]) <= {node["NodeID"] for node in ray.nodes()}


def test_files_come_close_to_a_target_size_from_one_sample(tmp_path):
    noise = blocks(12, 50_000).map_batches(lambda b: {"x": fr.rng().random(len(b["id"]))})
    noise.write_parquet(tmp_path, target_file_size="1MiB")
    sizes = [file.stat().st_size / 2**20 for file in sorted(tmp_path.iterdir())]
    assert len(sizes) > 3 and all(0.75 < size < 1.25 for size in sizes[:-1]), sizes


def test_predictions_are_made_and_written_by_the_workers(tmp_path):
    import xgboost

    x = np.random.default_rng(0).random((2000, 2))
    fr.from_numpy({"a": x[:, 0], "b": x[:, 1]}, override_num_blocks=4).write_parquet(tmp_path / "x")
    model = xgboost.train({}, xgboost.DMatrix(x, x.sum(axis=1), feature_names=["a", "b"]), 3)
    predicted = fr.xgboost.predict(model, on_ray(fr.read_parquet(tmp_path / "x")))
    predicted.write_parquet(tmp_path / "y")
    found = pq.read_table(tmp_path / "y")["predictions"].to_numpy()
    np.testing.assert_array_equal(found, model.inplace_predict(x))
    assert predicted.stats().to_dict()["iterator"]["work_s"]["data_transfer"]["total"] == 0


def test_a_script_connects_by_itself_refuses_a_fork_and_may_end_in_mid_epoch():
    output = run_script("""
        import logging, os, warnings, feedrail as fr
        from copy import copy
        logging.disable(logging.INFO)
        warnings.simplefilter("ignore")
        ds = fr.range(10**9).map_batches(copy).with_options(backend="ray")
        batches = iter(ds.iter_batches())
        print(next(batches)["id"][-1], flush=True)
        made_before = ds.iter_batches()
        if os.fork() == 0:
            for read in (ds.take, lambda: next(iter(made_before))):
                try:
                    read()
                except ValueError as error:
                    print("fork" in str(error), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output.split() == ["255", "True", "True"]


def test_looking_for_nodes_after_a_shutdown_does_not_connect_again():
    output = run_script("""
        import logging, warnings, pytest, ray
        from feedrail._backends.ray.session import Session
        logging.disable(logging.INFO)
        warnings.simplefilter("ignore")
        session = Session.current()
        ray.shutdown()
        with pytest.raises(ray.exceptions.RaySystemError):
            session.nodes(fresh=True)
        print(ray.is_initialized())
    """)
    assert output == "False"


def test_a_call_that_its_own_abandonment_overtakes_begins_nothing(monkeypatch):
    from feedrail._backends.ray import worker

    begun = []
    monkeypatch.setattr(worker, "_begin", lambda *arguments: begun.append(arguments))
    worker.abandon("overtaken")
    (reply,) = worker.serve({"job": "overtaken"}, ())
    assert "failure" in reply and not begun


@pytest.mark.filterwarnings("ignore:.*skipped bad input")
@pytest.mark.parametrize("is_split", [False, True])
def test_a_task_that_takes_over_inside_a_file_counts_no_skip_again(tmp_path, is_split):
    lines = [json.dumps({"id": n, "text": "x" * 20_000}) for n in range(2000)]
    lines[5::7] = ["{damaged"] * len(lines[5::7])
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))
    local = fr.read_json(tmp_path, on_error="skip", max_errors=None)
    local = local.train_test_split(0.1)[0] if is_split else local
    local = local.map_batches(lambda batch: batch, batch_size=16)
    remote = on_ray(local, memory_limit="16MiB")
    assert all_ids(remote) == all_ids(local)
    assert sum(tasks_of(remote)[0].values()) > 1
    assert remote.stats().to_dict()["operators"][0]["skipped"] == len(lines[5::7])
