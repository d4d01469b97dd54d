"""Feedrail with its defaults, on a local Ray cluster that starts on first use."""

import logging
import os
import time
from functools import cache

import psutil

import feedrail as fr
from benchmarks.harness.consume import consume
from benchmarks.tfrecord.data import BATCH_SIZE
from benchmarks.workers.work import featurise, records, total

CORES = len(os.sched_getaffinity(0))


@cache
def _start():
    import ray

    ray.init(
        address="local",
        num_cpus=CORES,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
    )


def _on_ray(dataset):
    _start()
    return dataset.with_options(backend="ray")


@cache
def _loader(reader, paths, batch_size):
    return _on_ray(reader(paths)).iter_batches(batch_size=batch_size)


def read(shape, files, verify=False):
    return consume(_loader(fr.read_tfrecords, tuple(files), BATCH_SIZE), verify)


def columns(folder, batch_size, verify=False):
    return consume(_loader(fr.read_parquet, folder, batch_size), verify)


@cache
def _featurised(backend):
    rows = fr.from_items(records()).map(featurise, compute="processes")
    return (_on_ray(rows) if backend == "ray" else rows).iter_batches(batch_size=BATCH_SIZE)


def epoch(backend):
    return total(_featurised(backend))


@cache
def _costly(kind):
    if kind == "bytes":
        return _on_ray(fr.range_tensor(250_000, shape=(1000,))).iter_batches(batch_size=None)
    # Each split takes as long as a task should, so none share one.
    slow = fr.range(200, override_num_blocks=200).map_batches(lambda b: time.sleep(0.06) or b)
    return _on_ray(slow).iter_batches(batch_size=None)


def _others_cpu():
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def driver_cost(kind):
    """Processor time of this process with Ray's threads, and of the cluster beyond reading."""
    loader = _costly(kind)
    others, own = _others_cpu(), time.process_time()
    for _ in loader:
        pass
    own, others = time.process_time() - own, _others_cpu() - others
    stats = loader.stats().to_dict()
    return {
        "cpu_s": own,
        "worker_s": others - stats["operators"][0]["cpu_s"]["total"],
        "tasks": sum(stats["operators"][-1]["tasks_per_node"].values()),
        "bytes": stats["iterator"]["bytes"],
    }
