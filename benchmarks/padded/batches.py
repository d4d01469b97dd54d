"""What every contender does with its batches, so that all do the same work."""

import torch

from benchmarks.harness.driver import require_same
from benchmarks.padded.data import COLUMN, digest

MASK = "attention_mask"


def consume(batches, verify):
    """Takes every batch, and returns the digest of their documents if `verify`, else the count."""
    if verify:
        return digest(document for batch in batches for document in _documents(batch))
    return {"rows": sum(batch[COLUMN].shape[0] for batch in batches)}


def _documents(batch):
    require_same("a batch", (batch[COLUMN].dtype, batch[MASK].dtype), (torch.int64, torch.bool))
    tokens, mask = batch[COLUMN].numpy(), batch[MASK].numpy()
    lengths = mask.sum(axis=1)
    require_same("a batch", (lengths.max(), tokens[~mask].any()), (tokens.shape[1], False))
    return (row[:length] for row, length in zip(tokens, lengths, strict=True))
