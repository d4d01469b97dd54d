"""Documents of tokens in Parquet, the same in every process that asks."""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

COLUMN = "input_ids"
VOCABULARY = 50_256  # Tokens are below it, which leaves GPT-2's separator free.
ROW_GROUP = 2_000
FILES = 8
BATCH_SIZE = 32
SIGMA = 0.8  # Of the logarithms of the lengths.


class Corpus(NamedTuple):
    documents: int
    mean_length: float


SHORT = Corpus(400_000, 120)  # 48 M tokens
LONG = Corpus(160_000, 737.5)  # 118 M tokens


def row_groups(corpus: Corpus, file: int) -> Iterator[pa.ListArray]:
    """Log-normal lengths of at least 1, and int32 tokens whose frequencies follow Zipf's law."""
    rng = np.random.default_rng([*map(int, corpus), file])
    # Frequent tokens are spread over the vocabulary, as a tokenizer's are.
    tokens = np.random.default_rng(0).permutation(VOCABULARY).astype(np.int32)
    shares = np.cumsum(1 / np.arange(1, VOCABULARY + 1))
    # Drawing from an urn is many times faster than searching the shares for each token.
    urn = np.repeat(tokens, np.diff((shares / shares[-1] * 2**22).astype(int), prepend=0))
    for _ in range(corpus.documents // FILES // ROW_GROUP):
        lengths = rng.lognormal(np.log(corpus.mean_length) - SIGMA**2 / 2, SIGMA, ROW_GROUP)
        offsets = np.cumsum([0, *np.maximum(1, lengths.round())], dtype=np.int32)
        values = urn[rng.integers(len(urn), size=offsets[-1], dtype=np.int32)]
        yield pa.ListArray.from_arrays(offsets, values)


def digest(documents: Iterable[np.ndarray]) -> dict[str, int]:
    """Counts documents and tokens, and adds up a hash of each document, in any order."""
    rows = tokens = checksum = 0
    for document in documents:
        rows += 1
        tokens += len(document)
        checksum += zlib.crc32(np.ascontiguousarray(document, np.int32))
    return {"rows": rows, "tokens": tokens, "checksum": checksum}


def write_files(folder: Path, corpus: Corpus) -> list[dict[str, int]]:
    """Snappy files with pyarrow's defaults but for the row groups. Returns each file's digest."""
    digests = []
    for file in range(FILES):
        column = pa.chunked_array(row_groups(corpus, file))
        path = Path(folder, f"{file:03}.parquet")
        pq.write_table(pa.table({COLUMN: column}), path, row_group_size=ROW_GROUP)
        digests.append(
            digest(
                document
                for group in column.chunks
                for document in np.split(group.values.to_numpy(), group.offsets.to_numpy()[1:-1])
            )
        )
    return digests
