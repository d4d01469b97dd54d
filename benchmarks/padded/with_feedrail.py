"""Feedrail, with its default shuffle and memory limit."""

import torch

import feedrail as fr
from benchmarks.padded.batches import MASK, consume
from benchmarks.padded.data import BATCH_SIZE, COLUMN


def read(files, verify=False):
    loader = (
        fr.read_parquet(files)
        .shuffle(seed=7)
        .iter_torch_batches(
            batch_size=BATCH_SIZE,
            pad_value=0,
            mask_columns={COLUMN: MASK},
            dtypes={COLUMN: torch.int64},
        )
    )
    return consume(loader, verify)
