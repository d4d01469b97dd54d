"""Azure's Blob service."""

import base64
import email.utils
import os
import re
import time
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from xml.etree import ElementTree

from .. import _core
from .._errors import UsageError
from .buckets import HARMLESS_OPTIONS, ObjectStore, document, quoted_tag, split_folder
from .client import Access, endpoint_url, new_client
from .options import StorageOptions
from .store import Info, Page, Upload

_API_VERSION = "2023-11-03"
_SCOPE = "https://storage.azure.com/.default"
_RENEWED_SECONDS_AHEAD = 300


def azure_storage(options: StorageOptions, host: str) -> _core.Storage:
    """`host` is what follows the "@" in the paths, if anything does."""
    access = _AzureAccess(options, host)
    client = new_client(options, access)
    options.refuse_others("Azure", HARMLESS_OPTIONS)
    return options.storage(_BlobStore(client), "abfs://", access.url, client)


def _account_url(account: str, host: str, endpoint: str | None) -> str:
    if endpoint:
        url = endpoint_url(endpoint)
        is_named = urlsplit(url).netloc.startswith(f"{account}.") or url.endswith(f"/{account}")
        return url if is_named else f"{url}/{account}"
    if "." not in host:
        return f"https://{account}.blob.core.windows.net"
    # The same account answers for blobs under the neighbouring name.
    return endpoint_url(re.sub(r"^([^.]+\.(?:[^.]+\.)??)dfs\.", r"\1blob.", host))


class _AzureAccess(Access):
    def __init__(self, options: StorageOptions, host: str) -> None:
        super().__init__()
        account = (
            options.text("account_name")
            or host.partition(".")[0]
            or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME", "")
        )
        if not re.fullmatch(r"[\w-]+", account):
            raise UsageError("name the Azure account: storage_options={'account_name': ...}.")
        self._account = account
        self.url = _account_url(account, host, options.text("endpoint_url"))
        try:
            self._key = base64.b64decode((options.text("account_key") or "").strip(), validate=True)
        except ValueError:
            raise UsageError("storage_options: 'account_key' must be in base 64.") from None
        signature = (options.text("sas_token") or "").strip().removeprefix("?")
        self._signature = quote(signature, safe="%&=:/,")
        self._is_anonymous = bool(options.take("anon"))
        self._principal = [options.text(n) for n in ("tenant_id", "client_id", "client_secret")]

    def _find(self, bucket: str, kept: dict[str, Any]) -> _core.BucketAccess:
        headers = {"x-ms-version": _API_VERSION}
        if not (self._key or self._signature or self._is_anonymous):
            headers["authorization"] = f"Bearer {self._token(kept)}"
        return _core.BucketAccess(
            f"{self.url}/{quote(bucket, safe='$')}",
            headers=headers,
            query="" if self._key else self._signature,
            azure_account=self._account,
            secret=self._key,
        )

    def _token(self, kept: dict[str, Any]) -> str:
        if "credential" not in kept:
            from azure import identity

            tenant, client, secret = self._principal
            if tenant and client and secret:
                kept["credential"] = identity.ClientSecretCredential(tenant, client, secret)
            elif client:
                kept["credential"] = identity.ManagedIdentityCredential(client_id=client)
            else:
                kept["credential"] = identity.DefaultAzureCredential()
        if "token" not in kept or kept["token"].expires_on < time.time() + _RENEWED_SECONDS_AHEAD:
            kept["token"] = kept["credential"].get_token(_SCOPE)
        return str(kept["token"].token)


class _BlobStore(ObjectStore):
    def page(self, folder: str, deep: bool, token: str) -> Page:
        container, prefix = split_folder(folder)
        query = {"restype": "container", "comp": "list", "include": "metadata"}
        query |= {"prefix": prefix} if prefix else {}
        query |= {"marker": token} if token else {}
        query |= {} if deep else {"delimiter": "/"}
        root = document(self.request("GET", container, query), "EnumerationResults")
        entries = [_entry(container, item) for item in root.iterfind("Blobs/*")]
        return Page(entries, root.findtext("NextMarker", ""), deep)

    def put(self, path: str, data: bytes, exclusive: bool) -> None:
        headers = {"x-ms-blob-type": "BlockBlob"} | ({"if-none-match": "*"} if exclusive else {})
        reply = self.attempt("PUT", path, None, headers, data)
        if reply.status == 412 or reply.header("x-ms-error-code") == "BlobAlreadyExists":
            raise FileExistsError(path)
        reply.check()

    def begin_upload(self, path: str) -> Upload:
        return _BlockUpload(self, path)


def _entry(container: str, item: ElementTree.Element) -> tuple[str, Info]:
    name = item.findtext("Name", "")
    if item.find("Name[@Encoded='true']") is not None:
        name = unquote(name)
    path = f"{container}/{name.removesuffix('/')}"
    if name.endswith("/") or item.findtext("Metadata/hdi_isfolder") == "true":
        return path, Info(is_folder=True)
    # As the engine makes it of a reply's headers.
    version = quoted_tag(item.findtext("Properties/Etag", ""))
    if version and (date := item.findtext("Properties/Last-Modified")):
        version += f"{email.utils.parsedate_to_datetime(date):%Y-%m-%dT%H:%M:%SZ}"
    return path, Info(int(item.findtext("Properties/Content-Length", "-1")), version)


class _BlockUpload(Upload):
    def __init__(self, store: _BlobStore, path: str) -> None:
        self._store, self._path = store, path
        self._blocks: dict[int, str] = {}

    def send(self, part: int, data: bytes) -> None:
        name = base64.b64encode(b"%09d" % part).decode()
        self._store.request("PUT", self._path, {"comp": "block", "blockid": name}, data)
        self._blocks[part] = name

    def finish(self) -> None:
        blocks = "".join(f"<Latest>{name}</Latest>" for _, name in sorted(self._blocks.items()))
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>'
        self._store.request("PUT", self._path, {"comp": "blocklist"}, body.encode())

    def abort(self) -> None:
        """Azure drops blocks that no list names within a week."""
