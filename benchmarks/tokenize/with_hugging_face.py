"""A batched map of Hugging Face datasets that tokenises and packs, on Arrow in memory."""

import functools
import itertools

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from benchmarks.tokenize.data import BATCH_SIZE, LENGTH, SEPARATOR, consume

datasets.disable_progress_bars()


@functools.cache
def _load(file, tokenizer):
    table = datasets.table.InMemoryTable(pq.read_table(file))
    return datasets.Dataset(table, fingerprint="texts"), Tokenizer.from_file(tokenizer)


def read(file, tokenizer, verify=False):
    texts, loaded = _load(file, tokenizer)
    left = np.zeros(0, np.int32)

    def pack(table):
        nonlocal left
        encodings = loaded.encode_batch_fast(table["text"].to_pylist())
        ids = itertools.chain.from_iterable([*each.ids, SEPARATOR] for each in encodings)
        tokens = np.concatenate([left, np.fromiter(ids, np.int32)])
        whole, left = np.split(tokens, [len(tokens) // LENGTH * LENGTH])
        return pa.table({"input_ids": pa.FixedSizeListArray.from_arrays(whole, LENGTH)})

    def batches():
        # With a fingerprint, the function and its tokenizer are not hashed.
        packed = texts.with_format("arrow").map(
            pack, batched=True, remove_columns="text", keep_in_memory=True, new_fingerprint="packed"
        )
        for table in packed.iter(BATCH_SIZE):
            yield table["input_ids"].combine_chunks().flatten().to_numpy().reshape(-1, LENGTH)
        yield left

    return consume(batches(), verify)
