"""Feedrail's default shuffle. Each call opens the files anew, and finds no index of them."""

import contextlib
import os
import tempfile

import numpy as np
import pyarrow as pa

import feedrail as fr

BATCH_SIZE = 256


@contextlib.contextmanager
def _batches(reader, folder, seed, rank=0, world=1):
    """Arrow batches, since making Python strings would hide what the shuffle costs."""
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        ds = getattr(fr, reader)(folder)
        if seed is not None:
            ds = ds.shuffle(seed)
        if world > 1:
            ds = ds.shard(rank, world)
        yield ds.iter_batches(batch_size=BATCH_SIZE, batch_format="pyarrow")


def _ids_and_labels(batch):
    if "data" in batch.column_names:
        return batch["data"].combine_chunks().to_numpy_ndarray()[:, :2].T.copy()
    names = ("__key__", "cls") if "cls" in batch.column_names else ("id", "label")
    return np.array([batch[name].cast(pa.int64()).to_numpy() for name in names])


def epoch(**which):
    with _batches(**which) as batches:
        return sum(batch.num_rows for batch in batches)


def labels(**which):
    """The mean number of labels in a full batch, and how many different rows there were."""
    with _batches(**which) as batches:
        ids, each = zip(*map(_ids_and_labels, batches), strict=True)
    return {
        "labels": np.mean([len(np.unique(batch)) for batch in each if len(batch) == BATCH_SIZE]),
        "rows": len(np.unique(np.concatenate(ids))),
    }


def order(**which):
    with _batches(**which) as batches:
        return [n for batch in batches for n in batch["id"].to_numpy().tolist()]
