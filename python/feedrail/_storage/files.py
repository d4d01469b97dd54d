"""What readers read, in a form that can be pickled."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from .. import _core
from .._arguments import error_policy, split_count
from .._plan.recipe import Constant, Portable
from .locating import Path, Paths, locate, path_list
from .options import StorageOptions


class Root(Portable):
    """The storage of a Zarr store, and the store's path in it."""

    def __init__(
        self, store: Path, storage_options: Mapping[str, Any] | None, filesystem: Any
    ) -> None:
        if not isinstance(store, str | os.PathLike):
            raise TypeError(
                f"store must be a path or a URL, not {type(store).__name__}. For other storage, "
                "pass a pyarrow or fsspec filesystem as filesystem=."
            )
        location = locate(path_list(store), storage_options, filesystem)
        self._arguments = (location.portable[0], storage_options, filesystem)
        self._storage, self.path = location.storage, location.paths[0]
        is_local = self._storage.show(self.path) == self.path and filesystem is None
        if is_local and os.path.isfile(self.path):
            self._storage, self.path = _zipped(self.path), ""

    def native(self) -> _core.Storage:
        return self._storage

    def __reduce__(self) -> tuple[Any, ...]:
        return Root, self._arguments


def _zipped(path: str) -> _core.Storage:
    from .zipped import ZipStore

    native = StorageOptions(None).native(f"{path}/", "", has_folders=True)
    return _core.Storage.python(ZipStore(path), native)


class Files(Portable):
    """A reader's files. They are listed once, and a pickled copy reads the same ones.

    `listing` is what the engine's `ListOptions` has: `underscores`, `classes`, `ignores_tables`.
    """

    def __init__(
        self,
        paths: Paths,
        storage_options: Mapping[str, Any] | None,
        filesystem: Any,
        **listing: bool,
    ) -> None:
        location = locate(path_list(paths), storage_options, filesystem)
        self._arguments = (location.portable, storage_options, filesystem)
        is_list = not isinstance(paths, str | os.PathLike)
        self._files = _core.FileSet(location.storage, location.paths, is_list, **listing)

    def native(self) -> _core.FileSet:
        return self._files

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Files, *self._arguments), (), self._files.listing()

    def __setstate__(self, listing: Any) -> None:
        self._files.fix(listing)


def read_options(
    on_error: str, max_errors: int | None, override_num_blocks: int | None, include_paths: bool
) -> Constant:
    policy = error_policy(on_error, max_errors)
    return Constant("ReadOptions", (*policy, split_count(override_num_blocks), bool(include_paths)))
