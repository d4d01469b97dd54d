"""What runs in a trainer's worker, here or on Ray: the tracker, and training on one shard."""

import contextlib
from typing import Any

import xgboost
from xgboost import collective

from feedrail._dataset import Dataset
from feedrail.xgboost._driver import Driver
from feedrail.xgboost._trainer import Job, Result, run_trainer

# A trainer may wait long for a slower one's reading, and a dead one is noticed without a timeout.
_TIMEOUT_S = 7 * 24 * 3600

Tracker = dict[str, Any]  # what a trainer needs to join

_trackers: list[xgboost.RabitTracker] = []


def start_tracker(workers: int, host_ip: str) -> Tracker:
    """In a worker, because a tracker that has lost a trainer can be ended only with its process."""
    tracker = xgboost.RabitTracker(workers, host_ip=host_ip, sortby="task")
    tracker.start()
    _trackers.append(tracker)
    return dict(tracker.worker_args())


def train_shard(
    job: Job, driver: Driver, rank: int, workers: int, tracker: Tracker, shows_reading: bool
) -> Result | None:
    """A worker's whole part. It reads with its own engine, whatever the datasets' back end."""

    def shard(ds: Dataset) -> Dataset:
        ds = ds.shard(rank, workers, remainder="keep") if workers > 1 else ds
        return ds.with_options(backend="local", progress=shows_reading)

    job = job.with_datasets(shard)
    if workers == 1:
        return run_trainer(job, driver)
    with contextlib.redirect_stdout(None):  # it announces each rank
        collective.init(**tracker, dmlc_task_id=f"{rank:06}", dmlc_timeout=_TIMEOUT_S)
    return run_trainer(job, driver, collective.finalize)
