"""Documents whose every token tells where it is from, and plain Python that packs them."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedrail as fr


def documents_of(lengths):
    """No token comes twice, and none is below 1."""
    tokens = itertools.count(1)
    return [None if n is None else list(itertools.islice(tokens, n)) for n in lengths]


def word_tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


def log_normal(count, mean, sigma):
    lengths = np.random.default_rng(0).lognormal(np.log(mean) - sigma**2 / 2, sigma, count)
    offsets = np.cumsum([0, *np.ceil(lengths)], dtype="i4")
    return pa.table({"ids": pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], "i4"))})


def stored(folder, documents, row_group_size=7):
    ids = pa.array(documents, pa.list_(pa.int32()))
    table = pa.table({"ids": ids, "n": range(len(documents))})
    pq.write_table(table, folder / "documents.parquet", row_group_size=row_group_size)
    return fr.read_parquet(folder / "documents.parquet")


def concatenated(documents, length):
    """Each row as its documents' parts."""
    tokens = [(n, token) for n, document in enumerate(documents) for token in document]
    rows = [tokens[at : at + length] for at in range(0, len(tokens), length)]
    return [
        [[token for _, token in part] for _, part in itertools.groupby(row, lambda pair: pair[0])]
        for row in rows
    ]


def fitted_best(documents, length):
    """The same for best-fit decreasing. Of equally full rows, the one that waited longest wins."""
    parts = [each[at : at + length] for each in documents for at in range(0, len(each), length)]
    rows = []
    for n in sorted(range(len(parts)), key=lambda n: -len(parts[n])):
        fitting = [row for row in rows if sum(len(parts[i]) for i in [*row, n]) <= length]
        row = max(fitting, key=lambda row: sum(len(parts[i]) for i in row), default=[])
        rows = [other for other in rows if other is not row] + [[*row, n]]
    return [[parts[n] for n in sorted(row)] for row in sorted(rows)]


def steps(ds, state=None, most=None, **batching):
    """Each batch as a dict of lists, and the state after it."""
    with ds.iter_batches(batch_format="pyarrow", epoch=0, **batching) as loader:
        if state is not None:
            loader.load_state_dict(state)
            loader.set_epoch(0)
        return [
            (batch.to_pydict(), json.loads(json.dumps(loader.state_dict())))
            for batch in itertools.islice(loader, most)
        ]


def batches(ds, state=None, most=None, **batching):
    return [batch for batch, _ in steps(ds, state, most, **batching)]


def check_resumes_at_every_step(ds, most=None, **batching):
    whole = steps(ds, most=most, **batching)
    for done, (_, state) in enumerate(whole[:-1], 1):
        rest = steps(ds, state, most and most - done, **batching)
        assert [batch for batch, _ in rest] == [batch for batch, _ in whole[done:]], done
        if len(rest) > 1:  # A resumed loader's own states hold too.
            assert batches(ds, rest[0][1], 1, **batching) == [rest[1][0]], done
    return [batch for batch, _ in whole]


def tokens_in(given):
    """Without padding and separators."""
    return [token for batch in given for row in batch["ids"] for token in row or [] if token > 0]
