"""Stores that live in Python, in the form in which the engine calls them."""

import errno
from typing import Any, NamedTuple, TypeAlias

Span: TypeAlias = tuple[int, int] | None  # An offset and a length, or all of a file.


class Info(NamedTuple):
    size: int = -1
    # Changes with the content. It begins with "@" if it is only a time, and is empty if unknown.
    version: str = ""
    is_folder: bool = False


class Page(NamedTuple):
    entries: list[tuple[str, Info]]
    next: str = ""  # Asks for the following page.
    is_deep: bool = False  # It reaches into the folders below.


class Failure(Exception):
    """`kind` is "missing", "exists", "cancelled", "failed" or one of the engine's StoreFailures."""

    def __init__(self, kind: str, text: str, wait: float = 0.0) -> None:
        super().__init__(kind, text, wait)


class Answering:
    """Makes single attempts at requests. Any number of the engine's threads call it at once."""

    def answer(self, request: tuple[Any, ...]) -> tuple[tuple[Any, ...] | None, Any]:
        """Calls a method. Returns None and its result, or a Failure's arguments and None."""
        method, *arguments = request
        try:
            return None, getattr(self, method)(*arguments)
        except Exception as error:
            return failure_of(error).args, None


class Upload(Answering):
    """As the engine's Upload."""

    has_numbered_parts = True

    def send(self, part: int, data: bytes) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        raise NotImplementedError


class Store(Answering):
    """As the engine's Store. One that comes with an HttpClient needs no `stat` and `get`."""

    def stat(self, path: str) -> Info:
        raise NotImplementedError

    def get(self, path: str, span: Span) -> tuple[bytes, Info]:
        raise NotImplementedError

    def page(self, folder: str, deep: bool, token: str) -> Page:
        raise NotImplementedError

    def put(self, path: str, data: bytes, exclusive: bool) -> None:
        raise NotImplementedError

    def begin_upload(self, path: str) -> Upload:
        raise NotImplementedError

    def delete(self, path: str) -> None:
        raise NotImplementedError

    def rename(self, source: str, target: str) -> None:
        raise NotImplementedError

    def make_folders(self, path: str) -> None:
        raise Failure("failed", "this storage cannot be written to.")

    def delete_folder(self, path: str) -> None:
        raise NotImplementedError


def failure_of(error: BaseException) -> Failure:
    """By the exception's type and fields."""
    if isinstance(error, Failure):
        return error
    # fsspec reports any failure to describe a file over HTTP as "not found", with the cause behind.
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    status = getattr(cause or error, "status", None)
    if isinstance(status, int):
        return failure_of_reply(status, getattr(cause or error, "headers", None) or {})
    if cause is not None and _is_transient(cause):
        return Failure("transient", f"{type(cause).__name__}: {cause}")
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Failure("missing", "no such file.")
    if isinstance(error, FileExistsError):
        return Failure("exists", "the file exists.")
    if isinstance(error, PermissionError):
        return Failure("forbidden", f"access denied ({error}).")
    return Failure(
        "transient" if _is_transient(error) else "failed", f"{type(error).__name__}: {error}"
    )


def failure_of_reply(status: int, headers: Any) -> Failure:
    if status in (404, 410):
        return Failure("missing", "no such file.")
    if status == 403:
        return Failure("forbidden", "access denied (HTTP 403).")
    kind = "transient" if status in (408, 429) or status >= 500 else "failed"
    wait = str(headers.get("Retry-After", ""))
    seconds = float(wait[:9]) if wait.isdecimal() else 0.0
    return Failure(kind, f"the server answered HTTP {status}.", seconds)


# The classes of aiohttp, botocore, google-auth and azure-core go by name, to import none of them.
_LOST_CONNECTIONS = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "ServiceRequestError",
    "ServiceResponseError",
    "TransportError",
}


def _is_transient(error: BaseException) -> bool:
    return (
        isinstance(error, TimeoutError)
        or any(base.__name__ in _LOST_CONNECTIONS for base in type(error).__mro__)
        or (isinstance(error, OSError) and error.errno in (errno.EBUSY, errno.EREMOTEIO))
    )
