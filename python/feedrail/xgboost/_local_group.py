"""A job's trainers as worker processes on this machine."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator

from feedrail._functions.workers.pool import Pool
from feedrail._functions.workers.resources import Needs, thread_share
from feedrail.xgboost import _shard
from feedrail.xgboost._driver import Driver
from feedrail.xgboost._shard import Tracker, start_tracker, train_shard
from feedrail.xgboost._trainer import Job, Result
from feedrail.xgboost._worker_group import WorkerGroup


@contextlib.contextmanager
def local_group(job: Job, workers: int, needs: Needs) -> Iterator[WorkerGroup]:
    with (
        # The folder is ours, since a killed trainer cannot remove its own.
        tempfile.TemporaryDirectory(prefix="feedrail-xgboost-", dir=job.temp_folder()) as folder,
        contextlib.closing(Pool(workers, needs, [_shard.__name__])) as pool,
    ):
        job = job.on_machine(thread_share(needs, workers), workers, folder)
        driver = Driver(job.checkpoint_dir)

        def train(rank: int, tracker: Tracker) -> Result | None:
            task = functools.partial(
                train_shard, job, driver, rank, workers, tracker, job.progress and rank == 0
            )
            return pool.run(task, f"XGBoost trainer {rank}")

        def track() -> Tracker:
            task = functools.partial(start_tracker, workers, "127.0.0.1")
            return pool.run(task, "XGBoost's tracker")

        yield WorkerGroup(workers, track, train, pool.close, failure_timeout_s=2)
