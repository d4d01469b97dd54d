"""Workers that die, and exceptions that cross from them."""

import contextlib
import ctypes
import os
import random
import signal
import subprocess
import threading
import traceback

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from functions.workers.support import (
    column,
    first_time,
    is_running,
    on_workers,
    pid_of_worker,
    wait_until,
)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def server_of(worker, owner):
    """An orphan's parent is another program, whose processes no test may kill."""
    server = psutil.Process(worker).parent()
    assert server.ppid() == owner
    return server


def test_each_row_arrives_once_and_in_order_while_workers_are_killed_at_random(
    tmp_path, fresh_server
):
    owner = os.getpid()

    def shoot(batch):
        first = int(batch["id"][0])
        rng = random.Random(first)
        if rng.random() < 0.3 and first_time(tmp_path / str(first)):
            # Any of the three, this one too: idle, starting, or in the middle of a batch.
            with contextlib.suppress(psutil.NoSuchProcess):
                rng.choice(server_of(os.getpid(), owner).children()).kill()
        return pid_of_worker(batch)

    rows = fr.range(6000, override_num_blocks=60)
    table = rows.map_batches(shoot, compute="processes", concurrency=3, max_retries=30).to_arrow()
    assert table["id"].to_pylist() == list(range(6000))
    assert len(table["pid"].unique()) > 3


def test_a_block_that_is_run_again_draws_the_same_numbers(tmp_path):
    def draw(batch, fragile):
        numbers = fr.rng().random(len(batch["id"]))
        if fragile and first_time(tmp_path / str(batch["id"][0])):
            die()
        return {"x": numbers}

    rows = fr.range(40, override_num_blocks=4)
    crashing = rows.map_batches(draw, fn_args=(True,), compute="processes")
    assert column(crashing, "x") == column(rows.map_batches(draw, fn_args=(False,)), "x")


def test_a_generator_that_dies_midway_repeats_no_row(tmp_path):
    def count(_):
        for start in range(0, 3_000_000, 100_000):
            if start == 2_000_000 and first_time(tmp_path / "died"):
                die()
            yield {"n": np.arange(start, start + 100_000)}

    assert np.array_equal(on_workers(count, 1).to_arrow()["n"], np.arange(3_000_000))
    assert (tmp_path / "died").exists()


def test_a_row_skipped_before_a_crash_counts_once(tmp_path):
    def fragile(row):
        if row["id"] == 2:
            raise ValueError("bad row")
        if row["id"] == 5 and first_time(tmp_path / "died"):
            die()
        return row

    rows = fr.range(8, override_num_blocks=1)
    dataset = rows.map(fragile, compute="processes", on_error="skip", max_errors=1)
    with pytest.warns(Warning, match="bad row"):
        assert column(dataset, "id") == [0, 1, 3, 4, 5, 6, 7]
    assert dataset.stats().to_dict()["operators"][-1]["skipped"] == 1


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (die, "SIGKILL"),
        (lambda: ctypes.string_at(0), "SIGSEGV"),
        (lambda: os._exit(3), "status 3"),
    ],
)
def test_a_block_that_always_kills_its_worker_names_cause_operator_and_input(tmp_path, end, cause):
    pq.write_table(pa.table({"id": [1]}), tmp_path / "poison.parquet")

    def doomed(_):
        with open(tmp_path / "attempts", "a") as attempts:
            attempts.write("x")
        end()

    rows = fr.read_parquet(tmp_path / "poison.parquet")
    with pytest.raises(fr.WorkerError) as caught:
        rows.map_batches(doomed, compute="processes", on_error="skip").take_all()
    for part in (cause, "map_batches(doomed)", "poison.parquet"):
        assert part in str(caught.value)
    assert (tmp_path / "attempts").read_text() == "xxxx"


def test_a_death_is_noticed_and_cleaned_up_although_the_worker_had_a_child(tmp_path):
    def leave_a_child(batch):
        if first_time(tmp_path / "died"):
            if (child := os.fork()) == 0:
                signal.pause()
            (tmp_path / "child").write_text(str(child))
            die()
        return batch

    assert column(on_workers(leave_a_child, 1), "id") == [0]
    wait_until(lambda: not is_running(int((tmp_path / "child").read_text())))


def test_a_killed_server_costs_no_worker_and_is_replaced(fresh_server):
    dataset = on_workers(pid_of_worker)
    pids = column(dataset, "pid")
    server = server_of(pids[0], os.getpid())
    server.kill()
    wait_until(lambda: not is_running(server.pid))
    assert set(column(dataset, "pid")) == set(pids)
    os.kill(pids[0], signal.SIGKILL)
    assert column(dataset, "id") == [0, 1]


def test_an_exception_keeps_its_type_frames_and_cause():
    def look_up():
        return {}["absent"]

    def fail(_):
        try:
            look_up()
        except KeyError as error:
            raise OSError(28, "full", "/data") from error

    with pytest.raises(OSError) as caught:
        on_workers(fail).take_all()
    assert (caught.value.errno, caught.value.filename) == (28, "/data")
    frame = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (frame.name, frame.line) == ("fail", 'raise OSError(28, "full", "/data") from error')
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "look_up"
    assert any("map_batches(fail)" in note for note in caught.value.__notes__)


def test_an_exception_that_does_not_pickle_still_arrives_as_itself():
    class Awkward(Exception):
        def __init__(self, row, reason):
            super().__init__(f"row {row}: {reason}")
            self.row, self.lock = row, threading.Lock()

    def fail(_):
        raise Awkward(7, "odd")

    with pytest.raises(Awkward) as caught:
        on_workers(fail).take_all()
    assert (str(caught.value), caught.value.row) == ("row 7: odd", 7)


def test_a_worker_outlives_an_exception(tmp_path):
    def fail_once(batch):
        if first_time(tmp_path / "failed"):
            raise subprocess.CalledProcessError(os.getpid(), "tool")
        return pid_of_worker(batch)

    dataset = on_workers(fail_once, 1)
    with pytest.raises(subprocess.CalledProcessError) as caught:
        dataset.take_all()
    assert column(dataset, "pid") == [caught.value.returncode]
