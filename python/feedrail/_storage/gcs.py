"""Google Cloud Storage, through its XML API."""

import os
from typing import Any
from urllib.parse import quote

from .. import _core
from .._errors import UsageError
from .buckets import HARMLESS_OPTIONS, BucketStore
from .client import Access, endpoint_url, header_text, new_client
from .options import StorageOptions

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


def gcs_storage(options: StorageOptions) -> _core.Storage:
    access = _GcsAccess(options)
    client = new_client(options, access)
    options.refuse_others("GCS", (*HARMLESS_OPTIONS, "project"))
    store = BucketStore(client, {"x-goog-if-generation-match": "0"})
    return options.storage(store, "gs://", access.endpoint, client)


class _GcsAccess(Access):
    def __init__(self, options: StorageOptions) -> None:
        super().__init__()
        token = options.text("token")
        if token is not None and os.path.exists(token):
            raise UsageError(
                "storage_options: 'token' must be 'anon' or an access token. Name a key file in "
                "the environment variable GOOGLE_APPLICATION_CREDENTIALS."
            )
        self._is_anonymous = bool(options.take("anon")) or token == "anon"
        is_given = token not in (None, "anon", "google_default", "cloud")
        self._token = header_text("'token'", token) if is_given else None
        self.endpoint = endpoint_url(options.text("endpoint_url") or "storage.googleapis.com")

    def _find(self, bucket: str, kept: dict[str, Any]) -> _core.BucketAccess:
        # Asked for anything else, GCS inflates a gzipped object and ignores ranges.
        return _core.BucketAccess(
            f"{self.endpoint}/{quote(bucket)}", headers=self._headers(kept), stored_encoding="gzip"
        )

    def _headers(self, kept: dict[str, Any]) -> dict[str, str]:
        if self._is_anonymous:
            return {}
        if self._token:
            return {"authorization": f"Bearer {self._token}"}
        import google.auth.transport.requests

        if "credentials" not in kept:
            kept["credentials"] = google.auth.default(scopes=_SCOPES)[0]
        credentials, headers = kept["credentials"], dict[str, str]()
        if not credentials.valid:
            credentials.refresh(google.auth.transport.requests.Request())
        credentials.apply(headers)
        return headers
