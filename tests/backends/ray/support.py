"""What the tests of the Ray back end share."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedrail as fr


def on_ray(dataset, **options):
    return dataset.with_options(backend="ray", **options)


def blocks(count, rows=1):
    return on_ray(fr.range(count * rows, override_num_blocks=count))


def wide_files(folder, files, rows, width=8):
    """Numbered rows of `width` int64 columns, a row group to a file."""
    folder.mkdir(exist_ok=True)
    for file in range(files):
        ids = np.arange(file * rows, (file + 1) * rows)
        table = pa.table({"id": ids} | {f"x{n}": ids * n for n in range(1, width)})
        pq.write_table(table, folder / f"{file:03}.parquet", rows, use_dictionary=False)
    return fr.read_parquet(folder)


def this_node():
    import ray

    return ray.get_runtime_context().get_node_id()


def tasks_of(dataset):
    """Each operator's tasks on each node, in the last run."""
    return [op["tasks_per_node"] for op in dataset.stats().to_dict()["operators"]]
