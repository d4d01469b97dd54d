"""Workers and nodes that are lost."""

import contextlib
import fcntl
import gc
import os
import signal
import subprocess
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
import ray

import feedrail as fr
from backends.ray.support import blocks, on_ray, tasks_of, this_node, wide_files
from backends.ray.traps import Stalling, Trap
from feedrail._backends.ray.pools import Pool
from functions.workers.support import first_time, wait_until
from support import all_ids, eventually, script


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_node_lost_while_reading_costs_no_row(tmp_path, ray_cluster, spare_node):
    trap = Trap(tmp_path, spare_node)

    def draw(batch, hangs):
        if hangs:
            trap.hang_there()
        return {"id": batch["x1"] * 100 + fr.rng().integers(100, size=len(batch["id"]))}

    def plan(hangs):
        return rows.map_batches(draw, fn_args=(hangs,)).shuffle(window=5000)

    rows = wide_files(tmp_path / "in", 30, 1000, width=2)
    with trap.removing(ray_cluster, spare_node):
        assert all_ids(on_ray(plan(True))) == all_ids(plan(False))


@pytest.fixture
def garbage():
    """What only the collector would have freed. Disabling it is no use, as Ray calls it."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    yield gc.garbage
    gc.set_debug(0)
    gc.garbage.clear()


def test_actors_that_lose_their_node_leave_the_work_to_others_who_end_with_the_dataset(
    tmp_path, ray_cluster, spare_node, garbage
):
    trap = Trap(tmp_path, spare_node)

    class Slow:
        def __call__(self, batch):
            if this_node() == trap.node:
                trap.hang_there()
            time.sleep(0 if trap.reached.exists() else 0.1)
            return batch

    # The third has nowhere to start again.
    dataset = blocks(2000).map_batches(Slow, num_cpus=2, concurrency=3)
    with trap.removing(ray_cluster, spare_node):
        assert all_ids(dataset) == list(range(2000))
    del dataset
    assert eventually(lambda: ray.available_resources().get("CPU") == 4, 60)
    assert Pool not in map(type, garbage)


def test_a_node_lost_in_mid_file_leaves_no_half_file_and_no_duplicate(
    tmp_path, ray_cluster, spare_node
):
    trap = Trap(tmp_path, spare_node)

    with trap.removing(ray_cluster, spare_node):
        blocks(24, 100).write_parquet(tmp_path / "out", filesystem=Stalling(trap))
    assert [file.suffix for file in (tmp_path / "out").iterdir()] == [".parquet"] * 24
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == list(range(2400))


def test_rows_that_are_lost_with_their_node_before_they_are_written_are_made_again(
    tmp_path, ray_cluster, spare_node
):
    trap = Trap(tmp_path, spare_node)
    made = tmp_path / "made"
    made.mkdir()

    def draw(batch, waits):
        first = int(batch["id"][0])
        if waits and this_node() == trap.node:
            trap.reached.touch()
        if waits:
            wait_until((trap.removed if first == 29 * 30_000 else trap.reached).exists)
            (made / f"{first}-{this_node()}").touch()
        return {"x": fr.rng().random(len(batch["id"]))}

    def has_returned_rows():
        with contextlib.suppress(ValueError):  # before the run has statistics
            return trap.node in tasks_of(dataset)[1]

    rows = fr.range(30 * 30_000, override_num_blocks=30)
    dataset = on_ray(rows.map_batches(draw, fn_args=(True,), concurrency=6))
    with trap.removing(ray_cluster, spare_node, has_returned_rows):
        dataset.write_parquet(tmp_path / "out", max_rows_per_file=10**6)
    assert pq.read_table(tmp_path / "out").equals(
        rows.map_batches(draw, fn_args=(False,)).to_arrow()
    )
    assert len(list(made.iterdir())) > 30


@pytest.mark.parametrize("kind", ["source", "function"])
def test_a_paused_generator_whose_worker_dies_repeats_no_row(tmp_path, kind):
    def count(_):
        for start in range(0, 8_000_000, 500_000):
            if start == 6_000_000 and first_time(tmp_path / "died"):
                die()
            yield {"id": np.arange(start, start + 500_000)}

    rows = fr.from_generator(count, 1) if kind == "source" else fr.range(1).map_batches(count)
    found = on_ray(rows, memory_limit="64MiB").to_arrow()["id"]
    assert np.array_equal(found, np.arange(8_000_000))
    assert (tmp_path / "died").exists()


def test_a_block_that_kills_every_worker_ends_the_run():
    with pytest.raises(fr.WorkerError, match=r"map\(<lambda>\).*lost 4 times"):
        blocks(1).map(lambda row: die()).take_all()


def test_ctrl_c_ends_a_write_and_leaves_nothing(tmp_path):
    endless = """
        import faulthandler, sys, feedrail as fr
        rows = fr.range(10**8, override_num_blocks=10**6)
        try:
            rows.with_options(backend="ray").write_parquet(sys.argv[1])
        finally:
            faulthandler.dump_traceback_later(50)  # shows where an exit hangs
    """
    with subprocess.Popen(script(endless, tmp_path / "out")) as writer:
        try:
            wait_until(lambda: len(list(tmp_path.rglob("*.tmp"))) >= 5)
            writer.send_signal(signal.SIGINT)
            writer.wait(60)
        finally:
            writer.kill()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("presses", [1, 2])
def test_exit_waits_for_an_interrupted_write_to_clean_up(tmp_path, presses):
    writes = """
        import atexit, sys, feedrail as fr
        from backends.ray.traps import Freezing
        rows = fr.range(9, override_num_blocks=1).with_options(backend="ray")
        try:
            rows.write_parquet(sys.argv[1], filesystem=Freezing(sys.argv[2]))
        except KeyboardInterrupt:
            atexit.register(print, "exiting", flush=True)
    """
    out = tmp_path / "out"
    with open(tmp_path / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with subprocess.Popen(script(writes, out, lock.name), stdout=subprocess.PIPE) as writer:
            try:
                wait_until(lambda: any(out.rglob("*.tmp")))
                writer.send_signal(signal.SIGINT)
                assert writer.stdout.readline() == b"exiting\n"
                with pytest.raises(subprocess.TimeoutExpired):
                    writer.wait(2)
                if presses == 1:
                    fcntl.flock(lock, fcntl.LOCK_UN)
                else:
                    writer.send_signal(signal.SIGINT)
                assert writer.wait(60) == 0
            finally:
                writer.kill()
    assert any(out.rglob("*")) == (presses == 2)
