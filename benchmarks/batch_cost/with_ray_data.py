"""Ray Data batching rows that are already in memory."""

import pyarrow as pa
import ray

import benchmarks.harness.ray_cluster  # noqa: F401  (starts the cluster)
from benchmarks.harness.consume import consume
from benchmarks.parquet.data import random_columns

_state = {}


def prepare_batches(rows):
    _state["rows"] = ray.data.from_arrow(pa.table(random_columns(rows))).materialize()


def iterate(batch_size, verify=False):
    # With nothing to wait for, prefetching only adds hand-offs between threads: 0 is fastest.
    batches = _state["rows"].iter_batches(batch_size=batch_size, prefetch_batches=0)
    return consume(batches, verify)
