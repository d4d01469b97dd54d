"""Numbered rows in files of chosen sizes."""

import itertools

import pyarrow as pa
import pyarrow.parquet as pq

import feedrail as fr
from formats.tfrecord.reference import example, write


def files(folder, sizes, kind="parquet", first=0):
    """Writes the files, by other libraries than ours, and returns a function that reads them."""
    folder.mkdir(exist_ok=True)
    edges = list(itertools.accumulate(sizes, initial=first))
    for number, (start, end) in enumerate(itertools.pairwise(edges)):
        path = folder / f"{number:03}.{kind}"
        if kind == "parquet":
            pq.write_table(
                pa.table({"id": pa.array(range(start, end), pa.int64())}), path, row_group_size=40
            )
        else:
            write(path, *(example(id=[n]) for n in range(start, end)))
    schema = pa.schema({"id": pa.int64()})
    return lambda **options: getattr(fr, f"read_{kind}")(folder, schema=schema, **options)


def take(loader, batches):
    """The ids of the next epoch's first batches, and the state after them."""
    epoch = iter(loader)
    seen = [batch["id"].tolist() for batch in itertools.islice(epoch, batches)]
    return seen, loader.state_dict()
