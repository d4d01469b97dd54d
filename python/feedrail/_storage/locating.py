"""Turns the user's paths and storage arguments into the engine's storage."""

import dataclasses
import os
import re
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote

from .. import _core
from .._errors import UsageError
from .options import StorageOptions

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
    paths: list[str],
    storage_options: Mapping[str, Any] | None,
    filesystem: Any,
    commits: dict[str, str] | None = None,
) -> Location:
    """Finds the storage that holds the paths. Makes no request, unless fsspec's filesystem does.

    A reader passes `commits`, in which the Hub's store keeps the one that it reads of each
    repository. Without them, as for a write, hf:// goes through fsspec.
    """
    options = StorageOptions(storage_options)
    if filesystem is not None:
        timeout = options.seconds("read_timeout")
        options.refuse_others("a filesystem that is given")
        return _on_filesystem(paths, filesystem, options, timeout)
    schemes = {_SYNONYMS.get(scheme, scheme) for scheme in map(_scheme, paths)}
    if len(schemes) > 1:
        raise UsageError("the paths must all be in the same storage. Join datasets with union().")
    scheme = schemes.pop()
    if scheme == "":
        if options.given:
            raise UsageError("storage_options was given, but the paths are local.")
        return _local(paths)
    if scheme == "http":
        from .web import web_storage

        return Location(web_storage(options), paths, paths)
    if scheme in ("s3", "gs", "abfs"):
        return _in_cloud(scheme, paths, options)
    inner = [_without_scheme(path) for path in paths]
    if scheme == "hf" and commits is not None and not inner[0].startswith("buckets/"):
        from .hub import HubStore

        return Location(HubStore(inner, options, commits).storage(), inner, paths)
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
    keys, hosts = [], {}
    for path in paths:
        top, slash, rest = _without_scheme(path).partition("/")
        if scheme == "abfs":  # container@account.dfs.core.windows.net
            top, _, host = top.partition("@")
            hosts[host.replace(".dfs.", ".blob.")] = host
        if not top or "@" in top or ":" in top or len(hosts) > 1:
            raise UsageError(
                f"a path must look like {scheme}://bucket/key, and all must be of one account. "
                "Credentials go in storage_options."
            )
        keys.append(top + slash + rest)
    if scheme == "s3":
        from .s3 import s3_storage

        return Location(s3_storage(options), keys, paths)
    if scheme == "gs":
        from .gcs import gcs_storage

        return Location(gcs_storage(options), keys, paths)
    from .azure import azure_storage

    return Location(azure_storage(options, hosts.popitem()[1]), keys, paths)


def _through_fsspec(scheme: str, paths: list[str], options: StorageOptions) -> Location:
    settings = options.for_others()
    try:
        from fsspec import available_protocols
        from fsspec.core import url_to_fs
        from fsspec.registry import registry

        if scheme.rpartition("::")[2] not in {*available_protocols(), *registry}:
            raise UsageError(f"neither Feedrail nor fsspec knows {scheme}://.")
        filesystems, inner = zip(*(url_to_fs(path, **settings) for path in paths), strict=True)
    except ImportError as error:
        raise UsageError(f"{scheme}:// needs fsspec and its package for that: {error}") from None
    return Location(_fsspec_storage(filesystems[0], options, None), list(inner), paths)


def _fsspec_storage(
    filesystem: Any, options: StorageOptions, timeout: float | None
) -> _core.Storage:
    from .filesystems import FsspecStore

    names = [filesystem.protocol] if isinstance(filesystem.protocol, str) else filesystem.protocol
    scheme = _SYNONYMS.get(names[0], names[0])
    shown = "" if scheme in ("", "http", "abstract") else f"{scheme}://"
    own = options.beside(filesystem.storage_options)
    return own.storage(FsspecStore(filesystem, timeout), shown, filesystem._fs_token)


def _on_filesystem(
    paths: list[str], filesystem: Any, options: StorageOptions, timeout: float | None
) -> Location:
    if hasattr(filesystem, "_strip_protocol"):
        inner = [filesystem._strip_protocol(path) for path in paths]
        # Not its subclasses, which are there to do something else.
        if type(filesystem).__module__ == "fsspec.implementations.local":
            return _local(inner)
        return Location(_fsspec_storage(filesystem, options, timeout), inner, paths)

    import pyarrow.fs

    if not isinstance(filesystem, pyarrow.fs.FileSystem):
        raise TypeError(
            f"filesystem must be a pyarrow or fsspec filesystem, not {type(filesystem).__name__}."
        )
    if type(getattr(filesystem, "handler", None)) is pyarrow.fs.FSSpecHandler:
        return _on_filesystem(paths, filesystem.handler.fs, options, timeout)
    if isinstance(filesystem, pyarrow.fs.LocalFileSystem):
        return _local(paths)
    inner = [_without_scheme(path) for path in paths]
    if isinstance(filesystem, pyarrow.fs.SubTreeFileSystem):
        below = [filesystem.base_path + path.lstrip("/") for path in inner]
        found = _on_filesystem(below, filesystem.base_fs, options, timeout)
        return Location(found.storage, found.paths, paths)
    return Location(_arrow_storage(filesystem, inner, options, timeout), inner, paths)


def _arrow_storage(
    filesystem: Any, paths: list[str], options: StorageOptions, timeout: float | None
) -> _core.Storage:
    from .filesystems import ArrowStore

    scheme = {"s3": "s3://", "gcs": "gs://", "abfs": "abfs://"}.get(filesystem.type_name, "")
    store = ArrowStore(filesystem, timeout, is_cloud=bool(scheme))
    if not scheme:
        # Nothing tells two such filesystems apart, so they share no cache entries.
        return options.storage(store, "", uuid.uuid4().hex)
    settings = filesystem.__reduce__()[1][0]  # The only way to see where it points.
    is_directory_bucket = any(path.partition("/")[0].endswith("--x-s3") for path in paths)
    if scheme == "s3://" and not is_directory_bucket:
        from .s3 import options_of_arrow_s3, s3_storage

        # Arrow's client tells neither versions nor a refusal from any other failure.
        if (same := options_of_arrow_s3(settings)) is not None:
            return s3_storage(StorageOptions(same | options.given))
    places = ("endpoint_override", "account_name", "blob_storage_authority")
    origin = " ".join(str(settings.get(name)) for name in places)
    return options.beside(settings).storage(store, scheme, origin)
