"""Batching and shuffling over blocks of NumPy columns, as a careful user would write them."""

import numpy as np


def rebatch(blocks, batch_size):
    """Slices each block, and copies only the batches that span two."""
    rest = None
    for block in blocks:
        rows, start = len(block["label"]), 0
        if rest is not None:
            start = batch_size - len(rest["label"])
            rest = {name: np.concatenate([rest[name], block[name][:start]]) for name in block}
            if len(rest["label"]) < batch_size:
                continue
            yield rest
        items = list(block.items())
        while start + batch_size <= rows:
            stop = start + batch_size
            yield {name: column[start:stop] for name, column in items}
            start = stop
        rest = {name: column[start:] for name, column in items} if start < rows else None
    if rest is not None:
        yield rest


def permuted(windows):
    """Permutes each pair of a row-major matrix and its labels."""
    rng = np.random.default_rng(7)
    for matrix, labels in windows:
        order = rng.permutation(len(labels))
        yield {"X": matrix.take(order, axis=0), "label": labels.take(order)}
