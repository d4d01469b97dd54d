"""What readers read, in a form that can be pickled."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from .. import _core
from .._plan.planned import Portable
from .locating import Path, Paths, locate, path_list
from .options import StorageOptions


class Root(Portable):
    """The storage of a Zarr store, and the store's path in it."""

    def __init__(
        self,
        store: Path,
        storage_options: Mapping[str, Any] | None,
        filesystem: Any,
        commits: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(store, str | os.PathLike):
            raise TypeError(
                f"store must be a path or a URL, not {type(store).__name__}. For other storage, "
                "pass a pyarrow or fsspec filesystem as filesystem=."
            )
        pinned = dict(commits or {})
        location = locate(path_list(store), storage_options, filesystem, pinned)
        self._arguments = (location.portable[0], storage_options, filesystem, pinned)
        self.storage, self.path = location.storage, location.paths[0]
        is_local = self.storage.show(self.path) == self.path and filesystem is None
        if is_local and os.path.isfile(self.path):
            self.storage, self.path = _zipped(self.path), ""

    def slot(self) -> _core.Slot:
        return _core.FileSet(self.storage, [self.path]).slot()

    def __reduce__(self) -> tuple[Any, ...]:
        return Root, self._arguments


def _zipped(path: str) -> _core.Storage:
    from .zipped import ZipStore

    return StorageOptions(None).storage(ZipStore(path), f"{path}/", "")


class Files(Portable):
    """A reader's files. They are listed once, and a pickled copy reads the same ones.

    `listing` adds to the format's `ListOptions`: `underscores`, `classes`, `ignores_tables`.
    """

    def __init__(
        self,
        paths: Paths,
        storage_options: Mapping[str, Any] | None,
        filesystem: Any,
        commits: Mapping[str, str] | None = None,
        /,
        **listing: bool,
    ) -> None:
        pinned = dict(commits or {})
        location = locate(path_list(paths), storage_options, filesystem, pinned)
        self._arguments = (location.portable, storage_options, filesystem, pinned)
        is_list = not isinstance(paths, str | os.PathLike)
        self._files = _core.FileSet(location.storage, location.paths, is_list, **listing)

    def slot(self) -> _core.Slot:
        return self._files.slot()

    def entries(self) -> list[tuple[bytes, int, bytes, bool, bytes]]:
        return self._files.entries()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Files, *self._arguments), (), self._files.listing()

    def __setstate__(self, listing: Any) -> None:
        self._files.fix(listing)
