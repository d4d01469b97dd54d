"""Reading TFRecord files."""

from collections.abc import Mapping
from typing import Any, Literal

import pyarrow as pa

from .._arguments import explains_ray_arguments
from .._dataset import Dataset
from .._storage import Paths
from .files import read_files


@explains_ray_arguments
def read_tfrecords(
    paths: Paths,
    *,
    schema: pa.Schema | None = None,
    infer: Literal["sample", "all"] = "sample",
    raw: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads a row for each Example or SequenceExample in plain, gzip or zlib TFRecord files.

    Args:
        paths: A file, folder or glob, or a list of them. Files are taken in sorted order.
        schema: The features to read, and their types. Without it they are inferred: one value in
            every record is a scalar, always the same number a fixed-size list, else a list.
        infer: From a "sample" spread over the files, or from "all" records.
        raw: Give each payload, whatever it is, in the column `bytes`.
        storage_options: fsspec's keys for an object store, such as `anon` and `endpoint_url`.
        filesystem: A pyarrow or fsspec filesystem that holds the paths.
        include_paths: Add the column `path`.
        include_row_ids: Add the int64 column `row_id`: each row's number in the source.
        on_error: "skip" drops a bad record, or the rest of a file whose framing is lost, warns
            and counts, up to `max_errors` times.
        override_num_blocks: Cut the data into about this many splits.
    """
    return read_files(read_tfrecords, locals())
