"""What the readers of all file formats do."""

from collections.abc import Mapping
from typing import Any

from .._dataset.dataset import Dataset
from .._storage import Files, Paths


def read_files(
    reader: str,
    paths: Paths,
    storage_options: Mapping[str, Any] | None,
    filesystem: Any,
    **options: Any,
) -> Dataset:
    """`options` are the common ones, and those of the format that is registered for `reader`."""
    files = Files(paths, storage_options, filesystem)
    return Dataset._make("read", reader=reader, files=files, **options)
