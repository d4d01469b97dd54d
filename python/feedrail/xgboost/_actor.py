"""A trainer inside its Ray actor, which shares no disk and no terminal with the driver.

It runs on a thread of its own. Each of the driver's calls returns its next message: a call to the
`Driver`, whose result the following one brings, or its end.
"""

import functools
import pickle
import queue
import shutil
import tempfile
from concurrent import futures
from typing import Any, Literal, cast

import cloudpickle
import pyarrow as pa
import threadpoolctl

from feedrail._functions.workers.failure import Failure
from feedrail.xgboost._driver import Driver
from feedrail.xgboost._matrix import temp_folder
from feedrail.xgboost._shard import Tracker, train_shard

Message = tuple[Literal["call", "done", "failed"], Any]

_messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
_results: queue.SimpleQueue[Any] = queue.SimpleQueue()
# The thread outlasts a failure: the collective is bound to it, and would wait for the others.
_thread = futures.ThreadPoolExecutor(1)


class _DriverProxy:
    def __getattr__(self, method: str) -> Any:
        return functools.partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        _messages.put(("call", (method, arguments)))
        return _results.get()


def make_folder(temp_dir: str | None) -> str:
    return tempfile.mkdtemp(prefix="feedrail-xgboost-", dir=temp_folder(temp_dir))


def begin(
    pickled_job: bytes,
    rank: int,
    workers: int,
    tracker: Tracker,
    threads: int,
    sharers: int,
    folder: str,
) -> Message:
    """`sharers` is the number of the job's trainers on this node."""

    def run() -> None:
        message: Message
        try:
            # Ray may have run tasks in this process, whose libraries were sized for those.
            pa.set_cpu_count(threads)
            threadpoolctl.threadpool_limits(threads)
            job = pickle.loads(pickled_job).on_machine(threads, sharers, folder)
            result = train_shard(job, cast(Driver, _DriverProxy()), rank, workers, tracker, False)
            message = "done", cloudpickle.dumps(result)
        except BaseException as error:
            message = "failed", Failure.of(error)
        shutil.rmtree(folder, ignore_errors=True)
        _messages.put(message)

    _thread.submit(run)
    return _messages.get()


def resume(value: Any) -> Message:
    _results.put(value)
    return _messages.get()
