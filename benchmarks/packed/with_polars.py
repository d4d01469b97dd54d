"""By hand: polars reads a file and permutes its documents, on one thread or two that run ahead."""

import random

import polars as pl

from benchmarks.harness.consume import ahead
from benchmarks.packed.data import consume, into_batches
from benchmarks.padded.data import COLUMN


def _tokens(path):
    documents = pl.read_parquet(path)[COLUMN].shuffle()
    return documents.to_arrow().flatten().to_numpy()


def read(paths, threads, verify=False):
    return consume(into_batches(ahead(_tokens, random.sample(paths, len(paths)), threads)), verify)
