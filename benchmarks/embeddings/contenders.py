"""Each library reading embeddings into NumPy matrices."""

import pyarrow as pa

from benchmarks.embeddings.data import BATCH_SIZE, GROUP_ROWS, WIDTH, matrices
from benchmarks.harness.consume import consume
from benchmarks.parquet.by_hand import rebatch


def feedrail(files, way, verify=False):
    import feedrail as fr

    schema = pa.schema({"embedding": pa.list_(pa.float32(), WIDTH), "label": pa.int64()})
    return consume(
        fr.read_parquet(files, schema=schema).iter_batches(batch_size=BATCH_SIZE), verify
    )


def polars_frames(files, way):
    import polars as pl

    if way == "streamed":
        return pl.scan_parquet(files).collect_batches()
    return [pl.read_parquet(files)] if way == "all at once" else map(pl.read_parquet, files)


def polars(files, way, verify=False):
    def blocks(frame):
        lists, labels, start = frame["embedding"], frame["label"].to_numpy(), 0
        for chunk in lists.get_chunks():
            matrix = chunk.to_arrow().flatten().to_numpy().reshape(-1, WIDTH)
            yield {"embedding": matrix, "label": labels[start : (start := start + len(chunk))]}

    frames = polars_frames(files, way)
    return consume(
        rebatch((each for frame in frames for each in blocks(frame)), BATCH_SIZE), verify
    )


def hugging_face(files, way, verify=False):
    import datasets

    data = datasets.IterableDataset.from_parquet(files).with_format("arrow")
    blocks = (each for table in data.iter(GROUP_ROWS) for each in matrices(table))
    return consume(rebatch(blocks, BATCH_SIZE), verify)


def grain(files, way, verify=False):
    from grain.experimental import ParquetIterDataset

    return consume(ParquetIterDataset(*files).batch(BATCH_SIZE), verify)
