"""What the readers of all file formats do."""

from collections.abc import Callable
from typing import Any

from .._arguments import arguments_of
from .._dataset.dataset import Dataset
from .._storage import Files


def read_files(reader: Callable[..., Dataset], names: dict[str, Any]) -> Dataset:
    """Hands the reader's arguments, among its `locals()`, to the format that has its name."""
    options = arguments_of(reader, names)
    files = Files(options.pop("paths"), options.pop("storage_options"), options.pop("filesystem"))
    return Dataset._make("read", reader=reader.__name__, files=files, **options)
