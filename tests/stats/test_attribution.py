"""The loop's waiting is charged to the stage and the operator that caused it.

Each bound follows from the order of events or from the test's own clocks, and so holds at any load.
How spans are charged is tested on made-up ones, in C++.
"""

import json
import threading
import time

import numpy as np
import pyarrow as pa
import pytest

import feedrail as fr
from stats.stalls import stalled
from support import eventually


def blocks(count, rows=16):
    return fr.range(count * rows, override_num_blocks=count)


def quick(batch):
    return batch


def waits_of(figures):
    waits = figures["iterator"]["blocked_by"]
    assert sum(waits.values()) == pytest.approx(figures["iterator"]["blocked_s"], abs=1e-6)
    operators = sum(operator["blocked_s"] for operator in figures["operators"])
    assert operators == pytest.approx(waits["production_wait"], abs=1e-6)
    return waits


def work_of(figures, stage):
    return figures["iterator"]["work_s"][stage]["total"]


def first_batch(dataset, **options):
    """The figures of a run that ends there. All the work for that batch lies within its wait."""
    with dataset.iter_batches(prefetch_batches=0, **options) as loader:
        next(iter(loader))
    return loader.stats().to_dict()


def test_a_slow_function_is_production_wait():
    def load(stall):
        return blocks(3).map_batches(stall, concurrency=1).iter_batches(batch_size=16)

    run = stalled(load)
    figures = run.stats.to_dict()
    source, function = figures["operators"]
    assert waits_of(figures)["production_wait"] >= function["blocked_s"] >= run.held
    assert source["blocked_s"] <= run.rest
    assert figures["bottleneck"]["name"] == "map_batches(Stall)"


@pytest.mark.parametrize("prefetch_batches", [0, 1, 2])
@pytest.mark.parametrize("stage", ["collate", "finalize"])
def test_a_slow_hook_gets_the_wait(stage, prefetch_batches):
    def load(stall):
        turn = threading.Condition()
        done = []

        def in_order(batch):
            with turn:
                assert turn.wait_for(lambda: 16 * len(done) == batch["id"][0], 60)
                done.append(stall(batch))
                turn.notify_all()
            return batch

        hook = {f"{stage}_fn": in_order}
        return blocks(3).iter_batches(batch_size=16, prefetch_batches=prefetch_batches, **hook)

    run = stalled(load)
    figures = run.stats.to_dict()
    assert run.held <= waits_of(figures)[stage] <= work_of(figures, stage)
    assert figures["iterator"]["blocked_s"] <= run.held + run.rest
    assert figures["bottleneck"]["name"] == stage


@pytest.mark.parametrize("memory_limit", ["1GiB", "32MiB"])
def test_fetching_materialized_blocks_is_data_transfer(memory_limit):
    source = fr.from_numpy([np.ones((3000, 1024))] * 4)
    kept = source.with_options(memory_limit=memory_limit).materialize()
    assert (kept.stats().to_dict()["memory"]["spilled_bytes"] > 0) == (memory_limit == "32MiB")
    figures = first_batch(kept, batch_size=None)
    assert waits_of(figures)["data_transfer"] > 0
    assert figures["operators"][0]["cpu_s"]["total"] < work_of(figures, "data_transfer")


def test_joining_blocks_into_a_large_batch_is_batching():
    dataset = fr.range_tensor(4000, shape=(1024,), override_num_blocks=8)
    joined = first_batch(dataset, batch_size=4000)
    assert 0 < waits_of(joined)["batching"] == pytest.approx(work_of(joined, "batching"))
    assert waits_of(first_batch(dataset, batch_size=None))["batching"] == 0


def test_making_python_strings_is_format():
    words = fr.from_arrow(pa.table({"word": pa.array(np.arange(400_000)).cast("string")}))
    loader = words.iter_batches(batch_size=20_000, prefetch_batches=0)
    start = time.thread_time()
    batches = list(loader)
    computed = time.thread_time() - start
    figures = loader.stats().to_dict()
    assert len(batches) == 20
    assert computed / 2 < waits_of(figures)["format"] == pytest.approx(work_of(figures, "format"))


def test_work_that_prefetching_hid_is_not_charged(tmp_path):
    def collated():
        loader.stats().save_trace(tmp_path / "trace")
        events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
        return [event["name"] for event in events].count("collate")

    loader = blocks(4).iter_batches(batch_size=16, collate_fn=quick, prefetch_batches=4)
    batches = iter(loader)
    next(batches)
    at_first = waits_of(loader.stats().to_dict())["collate"]
    assert eventually(lambda: collated() == 4)
    assert len(list(batches)) == 3
    figures = loader.stats().to_dict()
    waits = waits_of(figures)
    assert 0 < at_first == waits["collate"] < work_of(figures, "collate")
    assert waits["finalize"] == waits["data_transfer"] == 0


def test_of_a_reader_and_three_fused_functions_only_the_one_that_sleeps_is_charged(tmp_path):
    blocks(1).write_parquet(tmp_path / "rows")

    def load(stall):
        dataset = fr.read_parquet(tmp_path / "rows").map_batches(quick).map_batches(stall)
        return dataset.map_batches(quick).iter_batches()

    run = stalled(load)
    figures = run.stats.to_dict()
    reader, before, slow, after = figures["operators"]
    assert run.held <= slow["wall_s"]["total"] <= slow["elapsed_s"] <= run.held + run.rest
    assert slow["cpu_s"]["total"] < run.held / 4
    for other in (reader, before, after):
        assert other["blocks"] == 1
        assert max(other["wall_s"]["total"], other["blocked_s"]) <= run.rest
    assert figures["bottleneck"]["name"] == "map_batches(Stall)"


def test_a_generator_function_is_not_charged_for_the_function_after_it():
    def load(stall):
        def thrice(batch):
            for number in range(3):
                yield {"x": np.full((1, 1 << 20), number)}

        def slow(batch):
            return stall(batch) if batch["x"][0, 0] == 0 else batch

        dataset = blocks(1).map_batches(thrice).map_batches(slow)
        assert "(fused)" in dataset.explain()
        return dataset.iter_batches()

    run = stalled(load)
    _, generator, slow = run.stats.to_dict()["operators"]
    assert generator["wall_s"]["total"] <= run.rest < run.held <= slow["wall_s"]["total"]


def test_waiting_and_stepping_add_up_and_a_slow_consumer_is_named():
    run = stalled(lambda _: blocks(3).map_batches(quick).iter_batches(batch_size=16), in_step=True)
    figures = run.stats.to_dict()
    loop = figures["iterator"]
    assert loop["user_s"] + loop["blocked_s"] == pytest.approx(loop["total_s"])
    assert run.held <= loop["user_s"] < loop["total_s"] <= run.held + run.rest
    assert figures["bottleneck"]["name"] == "consumer"
    assert figures["bottleneck"]["predicted_speedup"] == 1
