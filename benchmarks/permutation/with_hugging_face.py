"""Hugging Face datasets, on its own Arrow file, as NumPy batches or as Arrow ones made so."""

import datasets
import pyarrow as pa

from benchmarks.harness.consume import consume
from benchmarks.permutation.data import BATCH_SIZE, WIDTH, parts


def generate(folder):
    schema = pa.schema({"data": pa.list_(pa.float32(), WIDTH)})
    with pa.ipc.new_stream(f"{folder}/rows.arrow", schema) as writer:
        for part in parts():
            writer.write(
                pa.table([pa.FixedSizeListArray.from_arrays(part.ravel(), WIDTH)], schema=schema)
            )


def _matrix(table):
    return table["data"].combine_chunks().flatten().to_numpy().reshape(-1, WIDTH)


def read(folder, form, verify=False):
    data = datasets.Dataset.from_file(f"{folder}/rows.arrow").shuffle(keep_in_memory=True)
    batches = data.with_format(form).iter(BATCH_SIZE)
    if form == "arrow":
        batches = ({"data": _matrix(table)} for table in batches)
    return consume(batches, verify)
