"""Runs a job on a group of trainers, here or on Ray, and on a new one if any of them dies."""

import contextlib
from collections.abc import Callable
from concurrent import futures
from typing import NamedTuple

import xgboost

from feedrail._errors import WorkerError, warn
from feedrail.xgboost._shard import Tracker
from feedrail.xgboost._trainer import Job, Result


class WorkerGroup(NamedTuple):
    """The workers of one attempt. Its calls raise WorkerError if theirs dies, or after `close`."""

    size: int
    start_tracker: Callable[[], Tracker]
    train: Callable[[int, Tracker], Result | None]  # by rank; called on a thread for each
    close: Callable[[], None]  # ends the workers
    failure_timeout_s: float  # the longest that a death takes to be reported


class UnfitWorkerError(WorkerError):
    """A worker lacks what it needs, and would at the next attempt too."""


StartGroup = Callable[[], contextlib.AbstractContextManager[WorkerGroup]]


def run_trainers(job: Job, start_group: StartGroup, retries: int) -> Result:
    """After a trainer's death, starts all afresh from the checkpoint, up to `retries` times."""
    while True:
        try:
            return _attempt(start_group)
        except WorkerError as error:
            if not job.resumable:
                error.add_note("With a checkpoint_dir, training would resume from its last round.")
            if not job.resumable or retries == 0 or isinstance(error, UnfitWorkerError):
                raise
            retries -= 1
            warn(f"{str(error).rstrip('.')}. Resuming from the last checkpoint.")


def _attempt(start_group: StartGroup) -> Result:
    with (
        start_group() as group,
        futures.ThreadPoolExecutor(group.size) as waiters,
        contextlib.closing(group),
    ):
        tracker = group.start_tracker() if group.size > 1 else {}
        trainers = [waiters.submit(group.train, rank, tracker) for rank in range(group.size)]
        done, _ = futures.wait(trainers, return_when=futures.FIRST_EXCEPTION)
        with contextlib.suppress(TimeoutError):
            for each in futures.as_completed(trainers, group.failure_timeout_s):
                done.add(each)
                if not _may_be_secondary(each.exception()):
                    break
        errors = [error for each in trainers if each in done and (error := each.exception())]
        if errors:
            raise min(errors, key=_may_be_secondary)
        return next(result for each in trainers if (result := each.result()))


def _may_be_secondary(error: BaseException | None) -> bool:
    """A trainer's death breaks the others' connections, and they may be the first to say so."""
    return error is None or isinstance(error, xgboost.core.XGBoostError)
