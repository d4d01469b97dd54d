"""Turns the user's paths and storage arguments into the engine's storage."""

import dataclasses
import functools
import os
import re
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote

from . import _core
from ._arguments import error_policy, split_count
from ._errors import UsageError
from ._recipe import Constant, Portable
from ._storage_options import StorageOptions

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]

_SYNONYMS = {
    "abfss": "abfs",
    "az": "abfs",
    "file": "",
    "gcs": "gs",
    "https": "http",
    "local": "",
    "s3a": "s3",
}


@dataclasses.dataclass(frozen=True)
class Location:
    """Paths as their filesystem knows them, and that filesystem."""

    storage: _core.Storage
    paths: list[str]
    portable: list[str]  # For `locate` in another process, whatever its working directory.


def path_list(paths: Paths) -> list[str]:
    items = (
        list(paths)
        if isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
        else [paths]
    )
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise TypeError(
                f"a path must be a str or PathLike, or a list of them, not {type(item).__name__}."
            )
    if not items or "" in items:
        raise UsageError("no path was given.")
    # A PathLike for a bucket or a web server may download its file when asked for a local path.
    return [str(item) if _scheme(str(item)) else os.fspath(item) for item in items]


def locate(
    paths: list[str], storage_options: Mapping[str, Any] | None, filesystem: Any
) -> Location:
    """Finds the storage that holds the paths. Makes no request, unless fsspec's filesystem does."""
    options = StorageOptions(storage_options)
    if filesystem is not None:
        options.refuse_others("a filesystem that is given")
        return _on_filesystem(paths, filesystem, options)
    schemes = {_SYNONYMS.get(scheme, scheme) for scheme in map(_scheme, paths)}
    if len(schemes) > 1:
        raise UsageError("the paths must all be in the same storage. Join datasets with union().")
    scheme = schemes.pop()
    if scheme == "":
        if options.given:
            raise UsageError("storage_options was given, but the paths are local.")
        return _local(paths)
    if scheme == "http":
        from ._http import HttpStore

        native = options.native("", "", has_folders=True)
        return Location(_core.Storage.python(HttpStore(options), native), paths, paths)
    if scheme in ("s3", "gs", "abfs"):
        return _in_cloud(scheme, paths, options)
    return _through_fsspec(scheme, paths, options)


def _scheme(path: str) -> str:
    """All of it for a chain such as "simplecache::s3"; empty for a plain path."""
    found = re.match(r"([A-Za-z][\w+.:-]*)://", path)
    return found[1].lower() if found else ""


def _without_scheme(path: str) -> str:
    return path.partition("://")[2] if _scheme(path) else path


def _local(paths: list[str]) -> Location:
    def plain(path: str) -> str:
        if not _scheme(path):
            return os.path.expanduser(path)
        # Path.as_uri() escapes characters; fsspec and many people do not.
        literal = re.sub("^localhost/", "/", _without_scheme(path))
        return literal if os.path.exists(literal) else unquote(literal)

    absolute = [os.path.abspath(plain(path)) for path in paths]
    return Location(_core.Storage.local(), absolute, absolute)


def _in_cloud(scheme: str, paths: list[str], options: StorageOptions) -> Location:
    from . import _cloud

    keys, accounts = [], set()
    for path in paths:
        top, slash, rest = _without_scheme(path).partition("/")
        if scheme == "abfs":  # container@account.dfs.core.windows.net
            top, _, host = top.partition("@")
            accounts.add(host.partition(".")[0])
        if not top or "@" in top or ":" in top or len(accounts) > 1:
            raise UsageError(
                f"a path must look like {scheme}://bucket/key, and all must be of one account. "
                "Credentials go in storage_options."
            )
        keys.append(top + slash + rest)
    if scheme == "s3":
        storage = _cloud.s3(options, keys[0].partition("/")[0])
    else:
        storage = _cloud.gcs(options) if scheme == "gs" else _cloud.azure(options, accounts.pop())
    return Location(storage, keys, paths)


def _through_fsspec(scheme: str, paths: list[str], options: StorageOptions) -> Location:
    settings = {name: value for name, value in options.given.items() if name != "retries"}
    try:
        from fsspec.core import url_to_fs

        filesystems, inner = zip(*(url_to_fs(path, **settings) for path in paths), strict=True)
    except ImportError as error:
        raise UsageError(f"{scheme}:// needs fsspec and its package for that: {error}") from None
    except ValueError as error:
        if "not known" not in str(error):
            raise
        raise UsageError(f"neither Feedrail nor fsspec knows {scheme}://.") from None
    return Location(_fsspec_storage(filesystems[0], options), list(inner), paths)


def _fsspec_storage(filesystem: Any, options: StorageOptions, shown: str = "") -> _core.Storage:
    from ._stores import FsspecStore

    names = [filesystem.protocol] if isinstance(filesystem.protocol, str) else filesystem.protocol
    scheme = _SYNONYMS.get(names[0], names[0])
    if not shown and scheme not in ("", "http", "abstract"):
        shown = f"{scheme}://"
    # The filesystem's own options hold the credentials to blank, and tell it from others.
    own = StorageOptions({"": filesystem.storage_options, "retries": options.retries})
    native = own.native(shown, filesystem._fs_token, has_folders=scheme not in ("s3", "gs", "abfs"))
    return _core.Storage.python(FsspecStore(filesystem, options.retries), native)


def _on_filesystem(paths: list[str], filesystem: Any, options: StorageOptions) -> Location:
    if hasattr(filesystem, "_strip_protocol"):
        inner = [filesystem._strip_protocol(path) for path in paths]
        # Not its subclasses, which are there to do something else.
        if type(filesystem).__module__ == "fsspec.implementations.local":
            return _local(inner)
        return Location(_fsspec_storage(filesystem, options), inner, paths)

    import pyarrow.fs

    from . import _cloud
    from ._stores import ArrowStore

    if not isinstance(filesystem, pyarrow.fs.FileSystem):
        raise TypeError(
            f"filesystem must be a pyarrow or fsspec filesystem, not {type(filesystem).__name__}."
        )
    if type(getattr(filesystem, "handler", None)) is pyarrow.fs.FSSpecHandler:
        return _on_filesystem(paths, filesystem.handler.fs, options)
    if isinstance(filesystem, pyarrow.fs.LocalFileSystem):
        return _local(paths)
    inner = [_without_scheme(path) for path in paths]
    if isinstance(filesystem, pyarrow.fs.SubTreeFileSystem):
        below = [filesystem.base_path + path.lstrip("/") for path in inner]
        found = _on_filesystem(below, filesystem.base_fs, options)
        return Location(found.storage, found.paths, paths)
    storage = _cloud.given(filesystem, options) or _core.Storage.python(
        ArrowStore(filesystem, options.retries),
        # Nothing tells two such filesystems apart, so they share no cache entries.
        options.native("", uuid.uuid4().hex, has_folders=True),
    )
    return Location(storage, inner, paths)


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
    from ._stores import ZipStore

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
