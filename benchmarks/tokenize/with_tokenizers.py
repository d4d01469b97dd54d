"""The library alone, on texts that are in memory. Only the check takes the ids out."""

import functools
import shutil

import pyarrow.parquet as pq
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.tokenize import data


def generate(folder):
    shutil.copy(hf_hub_download("gpt2", "tokenizer.json"), folder)
    data.generate(folder)


@functools.cache
def _load(file, tokenizer):
    return pq.read_table(file)["text"].to_pylist(), Tokenizer.from_file(tokenizer)


def read(file, tokenizer, method, verify=False):
    texts, loaded = _load(file, tokenizer)
    encode = getattr(loaded, method)
    encodings = (
        each for at in range(0, len(texts), 1000) for each in encode(texts[at : at + 1000])
    )
    if verify:
        return data.consume([[*each.ids, data.SEPARATOR] for each in encodings], verify)
    return sum(len(each) + 1 for each in encodings)
