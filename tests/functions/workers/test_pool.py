"""Running any callable in a worker, as distributed training does."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import feedrail as fr
from feedrail._functions.workers.pool import Pool
from feedrail._functions.workers.resources import Needs
from functions.workers.support import is_running, pid_of_worker, wait_until


def test_tasks_run_side_by_side_in_workers_that_last(tmp_path):
    def meet():
        (tmp_path / str(os.getpid())).touch()
        wait_until(lambda: len(list(tmp_path.iterdir())) == 3)
        return os.getpid()

    with closing(Pool(3, Needs())) as pool, ThreadPoolExecutor(3) as threads:
        pids = set(threads.map(lambda _: pool.run(meet, "meeting"), range(3)))
        assert len(pids) == 3
        assert pool.run(os.getpid, "later") in pids
    assert not any(map(is_running, pids))


def test_large_tasks_and_results_arrive_whole():
    data = os.urandom(5 << 20)
    with closing(Pool(1, Needs())) as pool:
        assert pool.run(lambda: data[::-1], "reverse") == data[::-1]


def test_a_task_may_iterate_a_dataset_that_has_workers_of_its_own():
    dataset = fr.range(100).map_batches(pid_of_worker, compute="processes", concurrency=1)
    dataset.take_all()
    with closing(Pool(1, Needs())) as pool:
        assert pool.run(lambda: sum(row["id"] for row in dataset.iter_rows()), "sum") == 4950


def test_a_task_that_fails_or_dies_is_reported_and_the_pool_goes_on():
    with closing(Pool(1, Needs())) as pool:
        with pytest.raises(ZeroDivisionError):
            pool.run(lambda: 1 / 0, "trainer 0")
        with pytest.raises(fr.WorkerError, match="trainer 0: .* SIGTERM"):
            pool.run(lambda: signal.raise_signal(signal.SIGTERM), "trainer 0")
        assert pool.run(lambda: 1, "trainer 0") == 1


def test_closing_kills_a_running_task(tmp_path):
    def stuck():
        (tmp_path / "running").touch()
        signal.pause()

    with ThreadPoolExecutor(1) as threads:
        with closing(Pool(1, Needs())) as pool:
            future = threads.submit(pool.run, stuck, "stuck")
            wait_until((tmp_path / "running").exists)
        with pytest.raises(fr.WorkerError, match="SIGKILL"):
            future.result()
