"""Feedrail, with its defaults."""

import functools

import feedrail as fr
from benchmarks.tokenize.data import BATCH_SIZE, LENGTH, SEPARATOR, consume


@functools.cache
def _dataset(file, tokenizer):
    tokens = fr.read_parquet(file).tokenize("text", tokenizer)
    return tokens.pack("input_ids", LENGTH, separator=SEPARATOR)


def read(file, tokenizer, verify=False):
    batches = _dataset(file, tokenizer).iter_batches(batch_size=BATCH_SIZE)
    return consume((batch["input_ids"] for batch in batches), verify)
