"""Feedrail batching rows that are already in memory."""

import pyarrow as pa

import feedrail as fr
from benchmarks.harness.consume import consume
from benchmarks.parquet.data import random_columns

_state = {}


def prepare_batches(rows):
    _state["rows"] = fr.from_arrow(pa.table(random_columns(rows)))


def iterate(batch_size, verify=False):
    return consume(_state["rows"].iter_batches(batch_size=batch_size), verify)
