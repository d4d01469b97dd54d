"""Grain, which tokenises batches on threads and packs with its concat-then-split."""

import functools

import grain
import numpy as np
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from benchmarks.tokenize.data import BATCH_SIZE, LENGTH, SEPARATOR, consume


@functools.cache
def _load(file, tokenizer):
    return pq.read_table(file)["text"].to_pylist(), Tokenizer.from_file(tokenizer)


class _Unbatch(grain.experimental.FlatMapTransform):
    def flat_map(self, element):
        return element


def read(file, tokenizer, verify=False):
    texts, loaded = _load(file, tokenizer)

    def tokenize(some):
        encodings = loaded.encode_batch_fast(some)
        return [{"input_ids": np.array([*each.ids, SEPARATOR], np.int32)} for each in encodings]

    batched = grain.MapDataset.source(texts).batch(128, batch_fn=list).map(tokenize)
    ahead = batched.to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=4))
    documents = grain.experimental.FlatMapIterDataset(ahead, _Unbatch())
    packed = grain.experimental.ConcatThenSplitIterDataset(
        documents, length_struct={"input_ids": LENGTH}
    )
    return consume((batch["input_ids"] for batch in packed.batch(BATCH_SIZE)), verify)
