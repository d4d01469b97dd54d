"""Reading files of tokens."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from .._arguments import explains_ray_arguments, optional_integer
from .._dataset import Dataset
from .._errors import UsageError
from .._storage import Paths
from .files import read_files


@explains_ray_arguments
def read_tokens(
    paths: Paths,
    *,
    dtype: npt.DTypeLike | pa.DataType | None = None,
    separator: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads a row for each document in files of tokens, as the int32 list column `input_ids`.

    A Megatron .bin has its documents in its .idx. Any other file is flat: bare tokens, a .npy, or
    a .bin with llm.c's header. Without a `separator`, that comes in rows of 4,096 tokens and a
    shorter last one, or in the rows of a .npy with two axes.

    Args:
        paths: A file, folder or glob, or a list of them. Megatron's pair is named by its prefix
            or by either file. Of a folder, the .bin and .npy files are read.
        dtype: The type of bare tokens, such as "uint16". It is never guessed, and a file that
            states its own must agree.
        separator: The token that ends or begins each document. Flat files are cut at it, and
            Megatron's documents lose it from their end. It is in no row, so that
            `pack(..., separator=...)` puts it back once.
        on_error: "skip" drops a bad document or a damaged file, warns and counts, up to
            `max_errors` times.

    The other arguments are those of `read_tfrecords`.
    """
    dtype = None if dtype is None else _type_name(dtype)
    separator = optional_integer("separator", separator)
    return read_files(read_tokens, locals())


def _type_name(dtype: Any) -> str:
    try:
        found = np.dtype(dtype.to_pandas_dtype() if isinstance(dtype, pa.DataType) else dtype)
    except (TypeError, NotImplementedError):
        found = None
    if found is None or found.kind not in "iu" or not found.isnative:
        raise UsageError(
            f"dtype must be a type of little-endian integers, such as 'uint16', not {dtype!r}."
        )
    return str(found.name)
