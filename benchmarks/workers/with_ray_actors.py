"""Ray actors on a local cluster, which starts on import."""

import logging
import os
import time

import ray

from benchmarks.workers.work import WORKERS, import_torch

CORES = len(os.sched_getaffinity(0))
_actors = []
_pids = []

ray.init(
    address="local",
    num_cpus=CORES,
    include_dashboard=False,
    log_to_driver=False,
    logging_level=logging.ERROR,
)


@ray.remote(num_cpus=CORES / WORKERS if CORES < WORKERS else 1)
class Actor:
    def run(self):
        return import_torch()


def start():
    _actors[:] = [Actor.remote() for _ in range(WORKERS)]
    _pids[:] = ray.get([actor.run.remote() for actor in _actors])
    return _pids


def stop():
    while _actors:
        ray.kill(_actors.pop())
    while any(os.path.exists(f"/proc/{pid}") for pid in _pids):
        time.sleep(0.05)
