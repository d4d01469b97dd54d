"""Each library reading strings into Arrow batches, or what it has in their place."""

import pyarrow as pa

from benchmarks.embeddings.contenders import polars_frames
from benchmarks.harness.checksum import combine
from benchmarks.strings.data import BATCH_SIZE, digest_of


def _consume(batches, verify):
    if verify:
        return combine(digest_of(pa.table(batch)) for batch in batches)
    return {"rows": sum(len(batch["url"]) for batch in batches)}


def feedrail(files, way, verify=False):
    import feedrail as fr

    batches = fr.read_parquet(files).iter_batches(batch_size=BATCH_SIZE, batch_format="pyarrow")
    return _consume(batches, verify)


def polars(files, way, verify=False):
    import polars as pl

    views = pl.CompatLevel.newest()
    tables = (frame.to_arrow(compat_level=views) for frame in polars_frames(files, way))
    return _consume((batch for table in tables for batch in table.to_batches(BATCH_SIZE)), verify)


def hugging_face(files, way, verify=False):
    import datasets

    data = datasets.IterableDataset.from_parquet(files).with_format("arrow")
    return _consume(data.iter(BATCH_SIZE), verify)


def grain(files, way, verify=False):
    import numpy as np
    from grain.experimental import ParquetIterDataset

    def join(rows):
        return {name: np.array([row[name] for row in rows], object) for name in rows[0]}

    return _consume(ParquetIterDataset(*files).batch(BATCH_SIZE, batch_fn=join), verify)
