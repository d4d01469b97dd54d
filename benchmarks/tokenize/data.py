"""The documents, and what every contender does with its rows of tokens."""

import zlib
from pydoc_data.topics import topics

import numpy as np

DOCUMENTS = 3000
LENGTH = 2048
BATCH_SIZE = 8
SEPARATOR = 50256


def generate(folder):
    """Stretches of Python's manual with log-normal lengths, about 2 KB each, in Parquet."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    manual, draw = " ".join(" ".join(topics.values()).split()), np.random.default_rng(0)
    lengths = draw.lognormal(7.2, 0.9, DOCUMENTS).astype(int).clip(1, len(manual) // 2)
    starts = draw.integers(len(manual) - lengths)
    texts = [manual[start : start + length] for start, length in zip(starts, lengths, strict=True)]
    pq.write_table(pa.table({"text": texts}), f"{folder}/texts.parquet", row_group_size=500)


def consume(batches, verify):
    """The number of tokens or, to verify, a checksum of them in order, without the last padding."""
    if not verify:
        return sum(batch.size for batch in batches)
    tokens = np.trim_zeros(np.concatenate([np.ravel(batch) for batch in batches]), "b")
    return {"tokens": len(tokens), "checksum": zlib.crc32(tokens.astype(np.int32))}
