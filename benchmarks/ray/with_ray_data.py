"""Ray Data reading TFRecords and Parquet."""

from functools import cache

import ray

from benchmarks.harness.consume import consume
from benchmarks.tfrecord.with_ray_data import read  # noqa: F401  (also starts the cluster)


@cache
def _parquet(folder):
    return ray.data.read_parquet(folder)


def columns(folder, batch_size, prefetch_batches, verify=False):
    batches = _parquet(folder).iter_batches(
        batch_size=batch_size, prefetch_batches=prefetch_batches
    )
    return consume(batches, verify)
