"""Feedrail reading Parquet, with its defaults."""

from functools import cache

import feedrail as fr
from benchmarks.harness.consume import consume
from benchmarks.parquet.data import FEATURES, WINDOW


def _new_loader(folder, batch_size, shuffle):
    data = fr.read_parquet(folder)
    if shuffle:
        data = data.shuffle(seed=7, window=WINDOW).stack_columns(FEATURES, "X")
    return data.iter_batches(batch_size=batch_size)


_LOADERS = {"new loader": _new_loader, "same loader": cache(_new_loader)}


def columns(folder, batch_size, layout, verify=False):
    return consume(_LOADERS[layout](folder, batch_size, False), verify)


def shuffled(folder, batch_size, layout, verify=False):
    return consume(_LOADERS[layout](folder, batch_size, True), verify)
