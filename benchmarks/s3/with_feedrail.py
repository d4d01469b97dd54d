"""Feedrail reading a folder of objects, with its defaults."""

import feedrail as fr
from benchmarks.s3.data import BATCH_SIZE, measure


def read(bucket, folder, access, verify=False, step=None):
    """Without a step it takes the blocks as they come, as obstore takes objects."""
    batch_size = BATCH_SIZE if step else None

    def epoch(consume):
        data = fr.read_binary_files(f"s3://{bucket}/{folder}", storage_options=access)
        for batch in data.iter_batches(batch_size=batch_size, batch_format="pyarrow"):
            consume(batch["bytes"].to_pylist() if verify else batch)

    return measure(epoch, verify, step)
