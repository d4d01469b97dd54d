"""Feedrail's pack, with its defaults."""

import itertools

import feedrail as fr
from benchmarks.packed.data import BATCH_SIZE, LENGTH, PAD, consume, write_megatron
from benchmarks.padded.data import COLUMN, LONG, write_files

_seeds = itertools.count()


def generate(folder):
    write_files(folder, LONG)
    write_megatron(folder)


def read(paths, strategy="concat", verify=False):
    if paths[0].endswith(".bin"):
        documents = fr.read_tokens(paths).shuffle(next(_seeds), window="all")
    else:
        documents = fr.read_parquet(paths).shuffle(next(_seeds))
    packed = documents.pack(COLUMN, LENGTH, strategy=strategy, pad_value=PAD)
    return consume((batch[COLUMN] for batch in packed.iter_batches(batch_size=BATCH_SIZE)), verify)
