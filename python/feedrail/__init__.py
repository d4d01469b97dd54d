"""Fast, reproducible data loading for training loops."""

import atexit as _atexit
import importlib as _importlib
from types import ModuleType as _ModuleType

import pyarrow as _pyarrow

try:
    from . import _core
except ImportError as _error:
    raise ImportError(
        f"Feedrail's engine does not load beside pyarrow {_pyarrow.__version__}: {_error}. It runs "
        "on the major version of pyarrow that it was built with; reinstall Feedrail to get that."
    ) from _error

from ._dataset import Dataset, mix
from ._errors import DataError, Error, SchemaError, StorageError, UsageError, WorkerError
from ._functions.random import rng
from ._functions.workers import preload, shutdown
from ._loader import Loader
from ._readers.arrow import read_arrow
from ._readers.generators import from_generator
from ._readers.media import read_binary_files, read_images, read_numpy, read_webdataset
from ._readers.memory import (
    from_arrow,
    from_items,
    from_numpy,
    from_pandas,
    range,
    range_tensor,
)
from ._readers.parquet import read_parquet
from ._readers.sources import from_source
from ._readers.text import read_csv, read_json, read_text
from ._readers.tfrecord import read_tfrecords
from ._readers.tokens import read_tokens
from ._readers.torch import from_torch
from ._readers.zarr import read_zarr
from ._report.stats import Stats
from ._version import __version__ as __version__

__all__ = [
    "DataError",
    "Dataset",
    "Error",
    "Loader",
    "SchemaError",
    "Stats",
    "StorageError",
    "UsageError",
    "WorkerError",
    "from_arrow",
    "from_generator",
    "from_items",
    "from_numpy",
    "from_pandas",
    "from_source",
    "from_torch",
    "mix",
    "preload",
    "range",
    "range_tensor",
    "read_arrow",
    "read_binary_files",
    "read_csv",
    "read_images",
    "read_json",
    "read_numpy",
    "read_parquet",
    "read_text",
    "read_tfrecords",
    "read_tokens",
    "read_webdataset",
    "read_zarr",
    "rng",
    "shutdown",
]

_atexit.register(_core.shut_down)


def __getattr__(name: str) -> _ModuleType:
    """These are imported on first use, since their packages are optional and slow to load."""
    if name not in ("accelerate", "transformers", "xgboost"):
        raise AttributeError(f"module 'feedrail' has no attribute {name!r}")
    return _importlib.import_module(f"feedrail.{name}")
