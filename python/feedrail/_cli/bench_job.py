"""One job of `feedrail bench startup`: starts workers, and prints each time taken as it goes."""

import importlib.util
import json
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import feedrail as fr

_MARK = "FEEDRAIL_BENCH_STARTUP"
_LAST_RUN = "FEEDRAIL_BENCH_STARTUP_RUN"
_PAUSE_S = 0.05
_TIMEOUT_S = 300
PREFIX = "seconds: "
DESCRIBE = "describe"  # in place of a job: describes the Ray cluster
DESCRIBE_PREFIX = "cluster: "


class Job(NamedTuple):
    backend: Literal["local", "ray"]
    actors: bool
    torch: bool
    runtime_env: bool
    workers: int
    num_cpus: float
    num_gpus: float
    warm_ups: int
    runs: int


def _report(batch: object, run: str) -> dict[str, list[bool]]:
    is_first = os.environ.get(_LAST_RUN) != run
    os.environ[_LAST_RUN] = run
    if not is_first:
        time.sleep(_PAUSE_S)  # Ray starts no worker while one that it has keeps up
    return {"first": [is_first], "marked": [_MARK in os.environ]}


def _report_with_torch(batch: object, run: str) -> dict[str, list[bool]]:
    import torch  # noqa: F401

    return _report(batch, run)


def _function(job: Job) -> Any:
    """Imports torch inside the function, as a user's script would that has no other use for it."""
    report = _report_with_torch if job.torch else _report

    class Actor:
        def __call__(self, batch: object, run: str) -> object:
            return report(batch, run)

    return Actor if job.actors else report


def _start_workers(job: Job, folder: str) -> float:
    runtime_env = {"env_vars": {_MARK: "1"}, "working_dir": folder}
    began = time.perf_counter()
    blocks = fr.range(job.workers, override_num_blocks=job.workers)
    dataset = blocks.with_options(backend=job.backend).map_batches(
        _function(job),
        fn_args=(uuid.uuid4().hex,),
        compute="processes",
        concurrency=job.workers,
        num_cpus=job.num_cpus,
        num_gpus=job.num_gpus,
        runtime_env=runtime_env if job.runtime_env else None,
    )
    # One pass is enough here. Ray gives a block to whichever worker is up, so it may need more.
    ran, last_news = 0, began
    while ran < job.workers:
        rows = dataset.take_all()
        now = time.perf_counter()
        if new := sum(row["first"] and row["marked"] == job.runtime_env for row in rows):
            ran, last_news = ran + new, now
        elif job.backend == "local" or now > last_news + _TIMEOUT_S:
            raise fr.WorkerError(f"{ran} workers ran as asked, not {job.workers}")
    return now - began


def _connect() -> Any:
    ray = importlib.import_module("ray")
    ray.init(logging_level="WARNING")
    return ray


def describe() -> dict[str, Any]:
    nodes = [node["Resources"] for node in _connect().nodes() if node["Alive"]]
    return {
        "version": fr.__version__,
        "nodes": [{kind: node.get(kind, 0) for kind in ("CPU", "GPU")} for node in nodes],
        "torch": importlib.util.find_spec("torch") is not None,
    }


def measure(job: Job) -> Iterator[float]:
    if job.backend == "ray":
        _connect()
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(job.warm_ups):
            _start_workers(job, folder)
        for _ in range(job.runs):
            yield _start_workers(job, folder)


if __name__ == "__main__":
    if sys.argv[1] == DESCRIBE:
        print(f"{DESCRIBE_PREFIX}{json.dumps(describe())}", flush=True)
    else:
        for seconds in measure(Job(**json.loads(sys.argv[1]))):
            print(f"{PREFIX}{seconds}", flush=True)
