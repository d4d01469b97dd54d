"""The engine's HTTP client, and what it needs to know of this machine and of a bucket."""

import os
import re
import ssl
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from pycurl import _pycurl

from .. import _core
from .._errors import UsageError
from .options import StorageOptions
from .store import Answering

_CONNECT_S = 10.0
READ_SECONDS = 30.0


class Access(Answering):
    """Finds a bucket's address and the credentials for it, whenever the engine asks."""

    def __init__(self) -> None:
        self._by_process: dict[int, tuple[threading.Lock, dict[str, Any]]] = {}

    def access(self, bucket: str) -> _core.BucketAccess:
        # A forked child can use neither its parent's lock nor a library's connections.
        lock, kept = self._by_process.setdefault(os.getpid(), (threading.Lock(), {}))
        with lock:
            return self._find(bucket, kept)

    def _find(self, bucket: str, kept: dict[str, Any]) -> _core.BucketAccess:
        """`kept` is for what is costly to make again."""
        raise NotImplementedError


def new_client(
    options: StorageOptions,
    access: Access | None = None,
    *,
    headers: Mapping[str, str] | None = None,
    ca_bundle: str | None = None,
) -> _core.HttpClient:
    connect = options.seconds("connect_timeout", "config_kwargs.connect_timeout") or _CONNECT_S
    read = options.seconds("read_timeout", "config_kwargs.read_timeout") or READ_SECONDS
    # The engine calls the libcurl that pycurl's extension module links.
    return _core.HttpClient(
        _pycurl.__file__, access, dict(headers or {}), connect, read, *_authorities(ca_bundle)
    )


def _authorities(bundle: str | None) -> tuple[str, str]:
    """A file or a folder of certificates. Each connection would parse all of a file."""
    if bundle:
        return ("", bundle) if os.path.isdir(bundle) else (bundle, "")
    usual = ssl.get_default_verify_paths()
    is_hashed = usual.capath and any(name.endswith(".0") for name in os.listdir(usual.capath))
    if is_hashed and usual.openssl_cafile_env not in os.environ:
        return "", usual.capath
    if usual.cafile:
        return usual.cafile, usual.capath if is_hashed else ""
    import certifi

    return certifi.where(), ""


def header_text(what: str, value: object) -> str:
    """Without the line end of a token that was read from a file."""
    text = (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip()
    if re.search(r"[\0-\x08\n-\x1f\x7f]", text):
        raise UsageError(f"storage_options: {what} holds a line break or a control character.")
    return text


def endpoint_url(given: str, scheme: str = "https") -> str:
    parts = urlsplit(given if "://" in given else f"{scheme}://{given}")
    if parts.scheme not in ("http", "https") or not parts.netloc or "@" in parts.netloc:
        raise UsageError("storage_options: 'endpoint_url' must look like 'https://host:port'.")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
