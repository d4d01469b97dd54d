"""Where `convert` writes: one file, a folder of them, or standard output."""

import os
import posixpath
import shutil
import sys
import tempfile
from typing import Any

from .. import _core
from .._dataset import Dataset
from .._errors import SchemaError, UsageError
from .._report.stats import Stats
from .._storage import Location
from .finding import location_of, refusing_wrong_types
from .formats import Name, is_note

_FOLDER_OPTIONS = ("partition_cols", "target_file_size", "max_rows_per_file")


def check_overwrite(folder: Location) -> None:
    """Refuses a folder from which a writer's mode="overwrite" would remove more than a dataset."""
    if _core.kind_at(folder.storage, folder.paths[0]) == "folder":
        _core.check_writable(folder.storage, folder.paths[0], replaced=True)


class Destination:
    def __init__(self, path: str, storage_options: dict[str, Any], mode: str) -> None:
        self._given, self._storage_options, self._mode = path, storage_options, mode
        self.is_stream = path == "-"
        self._location = location = location_of(path, storage_options)
        self._storage, self._path = location.storage, location.paths[0]
        self.shown = self._storage.show(self._path).rstrip("/")
        self._is_local = "://" not in self.shown
        self._kind = "" if self.is_stream else _core.kind_at(self._storage, self._path)
        name = Name.of(path)
        looks_like_file = bool(name.extension or name.compression)
        self.is_file = (
            self.is_stream or self._kind == "file" or (looks_like_file and self._kind != "folder")
        )

    def check(self, written: str, arguments: dict[str, Any]) -> None:
        """Refuses, before any work, what would lose data or leave a folder unreadable."""
        if self.is_stream and sys.stdout.isatty():
            raise UsageError("- is a terminal. Redirect it, or look at rows with 'feedrail head'.")
        is_special = not (self._kind or self.is_stream) and self._is_local
        if is_special and os.path.exists(self._path):
            raise UsageError(f"{self.shown} is neither a file nor a folder. - is standard output.")
        if self._kind == "file" and self._given.endswith("/"):
            raise UsageError(f"{self.shown} is a file, not a folder.")
        if self.is_file:
            self._check_file(arguments)
        elif self._kind == "folder":
            self._check_folder(written)

    def _check_file(self, arguments: dict[str, Any]) -> None:
        if any(arguments.get(name) for name in _FOLDER_OPTIONS):
            raise UsageError("partitions and file sizes need a folder: end DST with a slash.")
        if self._mode == "append":
            raise UsageError("--mode append adds files to a folder: end DST with a slash.")
        if not self.is_stream:
            _core.check_writable(self._storage, posixpath.dirname(self._path), replaced=False)
        if self._kind and self._mode == "error":
            raise self._exists()

    def _exists(self) -> FileExistsError:
        return FileExistsError(f"{self.shown} exists. Pass --overwrite to replace it.")

    def _check_folder(self, written: str) -> None:
        if self._mode == "overwrite":
            check_overwrite(self._location)
            return
        _core.check_writable(self._storage, self._path, replaced=False)
        for entry in _core.FileSet(self._storage, [self._path], ignores_tables=True).entries():
            file = os.fsdecode(entry[2])
            if self._mode == "error":
                raise FileExistsError(
                    f"{self.shown} already holds data ({file}). Name another folder or a file, or "
                    "pass --overwrite or --mode append."
                )
            if not is_note(entry[2], written) and Name.of(file).format not in (written, None):
                raise UsageError(
                    f"{self.shown} holds {file}, so adding {written} would mix formats. Pass --to, "
                    "or name another folder."
                )

    def write(self, dataset: Dataset, writer: str, arguments: dict[str, Any]) -> Stats:
        if not self.is_file:
            with refusing_wrong_types():
                getattr(dataset, writer)(
                    self._given, mode=self._mode, storage_options=self._storage_options, **arguments
                )
            return dataset.stats()
        # Beside a local file, so that renaming is all that is left to do.
        target = os.path.realpath(self._path) if self._is_local and not self.is_stream else None
        beside = target and os.path.dirname(target)
        while beside and not os.path.exists(beside):
            beside = os.path.dirname(beside)
        try:
            staging = tempfile.TemporaryDirectory(prefix="_feedrail-convert-", dir=beside)
        except OSError as error:
            raise OSError(f"{beside or tempfile.gettempdir()}: {error.strerror}.") from None
        with staging as folder:
            single = dataset.with_options(backend="local")  # No other node sees the folder.
            with refusing_wrong_types():
                getattr(single, writer)(folder, **arguments | {"max_rows_per_file": 2**62})
            file, *others = os.listdir(folder)
            if others:
                raise SchemaError(
                    "a column's type changes from some row on, so the rows do not fit one file. "
                    "Pass --schema, or write to a folder."
                )
            self._publish(os.path.join(folder, file), target)
        return single.stats()

    def _publish(self, file: str, target: str | None) -> None:
        if self.is_stream:
            with open(file, "rb") as content:
                shutil.copyfileobj(content, sys.stdout.buffer)
            return
        if self._mode == "error" and _core.kind_at(self._storage, self._path):
            raise self._exists()  # It appeared meanwhile.
        if target is None:
            _core.publish_file(file, self._storage, self._path)
            return
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.exists(target):
            shutil.copymode(target, file)
        os.replace(file, target)
