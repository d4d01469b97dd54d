"""S3 and the servers that speak its protocol."""

import os
import re
from typing import Any
from urllib.parse import quote

from .. import _core
from .._errors import UsageError
from .buckets import HARMLESS_OPTIONS, BucketStore
from .client import Access, endpoint_url, header_text, new_client
from .options import StorageOptions
from .store import Failure

_FROM_FILES = ("shared-credentials-file", "config-file")
_MOST_MISSES = 3
_HOST_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")


def s3_storage(options: StorageOptions) -> _core.Storage:
    verify = options.take("client_kwargs.verify", default=True)
    if not verify:
        raise UsageError(
            "storage_options: 'verify' cannot be turned off. Give the path of a CA bundle instead."
        )
    bundle = os.environ.get("AWS_CA_BUNDLE") if verify is True else os.fspath(verify)
    access = _S3Access(options, new_client(options, ca_bundle=bundle))
    client = new_client(options, access, ca_bundle=bundle)
    options.refuse_others("S3", HARMLESS_OPTIONS)
    store = BucketStore(client, {"if-none-match": "*"})
    return options.storage(store, "s3://", access.given_endpoint, client)


def options_of_arrow_s3(settings: dict[str, Any]) -> dict[str, Any] | None:
    """The storage_options that stand for a pyarrow S3FileSystem's settings, if any do."""
    if any(settings.get(name) for name in ("role_arn", "proxy_options", "default_metadata")):
        return None
    names = {
        "key": "access_key",
        "secret": "secret_key",
        "token": "session_token",
        "anon": "anonymous",
        "region_name": "region",
        "endpoint_url": "endpoint_override",
        "client_kwargs.verify": "tls_ca_file_path",
    }
    options = {ours: settings[theirs] for ours, theirs in names.items() if settings.get(theirs)}
    for ours, theirs in (
        ("connect_timeout", "connect_timeout"),
        ("read_timeout", "request_timeout"),
    ):
        if (settings.get(theirs) or 0) > 0:
            options[ours] = settings[theirs]
    if settings.get("force_virtual_addressing"):
        options["config_kwargs.s3.addressing_style"] = "virtual"
    return options | {"use_ssl": settings.get("scheme") != "http"}


class _S3Access(Access):
    def __init__(self, options: StorageOptions, unsigned: _core.HttpClient) -> None:
        super().__init__()
        self._unsigned = unsigned
        self._keys = (
            options.text("key", "username", "client_kwargs.aws_access_key_id"),
            options.text("secret", "password", "client_kwargs.aws_secret_access_key"),
            options.text("token", "client_kwargs.aws_session_token"),
        )
        self._is_anonymous = bool(options.take("anon"))
        if any(self._keys) and not all(self._keys[:2]) and not self._is_anonymous:
            raise UsageError("storage_options must hold both 'key' and 'secret', or neither.")
        self._profile = options.text("profile")
        self._scheme = "https" if options.take("use_ssl", default=True) else "http"
        self.given_endpoint = (
            options.text("endpoint_url", "client_kwargs.endpoint_url")
            or os.environ.get("AWS_ENDPOINT_URL_S3")
            or os.environ.get("AWS_ENDPOINT_URL", "")
        )
        self._endpoint = self.given_endpoint and endpoint_url(self.given_endpoint, self._scheme)
        self._region = options.text("region_name", "region", "client_kwargs.region_name")
        self._style = options.text("config_kwargs.s3.addressing_style")

    def _session(self, kept: dict[str, Any]) -> Any:
        if "session" not in kept:
            import botocore.session

            kept["session"] = session = botocore.session.Session(profile=self._profile)
            name = "metadata_service_num_attempts"
            session.set_config_variable(name, max(2, session.get_config_variable(name)))
        return kept["session"]

    def _find(self, bucket: str, kept: dict[str, Any]) -> _core.BucketAccess:
        place = f"place of {bucket}"
        if place not in kept:
            kept[place] = self._locate(bucket, kept)
        url, region = kept[place]
        key, secret, token = self._credentials(kept)
        if not key or not secret:
            hint = "" if self._is_anonymous else " No AWS credentials were found."
            return _core.BucketAccess(url, hint_on_refusal=hint)
        return _core.BucketAccess(
            url,
            headers={"x-amz-security-token": header_text("'token'", token)} if token else {},
            aws_region=header_text("the region", region),
            key_id=header_text("'key'", key),
            secret=secret.strip().encode(),
        )

    def _credentials(self, kept: dict[str, Any]) -> tuple[str | None, ...]:
        if self._is_anonymous:
            return None, None, None
        if self._keys[0]:
            return self._keys
        # Login tools rewrite the keys in a file, and the machine's role may be slow to answer.
        chain = kept.get("chain")
        if chain.method in _FROM_FILES if chain else kept.setdefault("misses", 0) < _MOST_MISSES:
            if "chain" in kept:
                kept.pop("session", None)
            kept["chain"] = chain = self._session(kept).get_credentials() or chain
            kept["misses"] += chain is None
        if not chain:  # A public bucket can still be read.
            return None, None, None
        from botocore.exceptions import CredentialRetrievalError

        try:
            return tuple(chain.get_frozen_credentials())[:3]
        except CredentialRetrievalError as error:
            raise Failure("transient", f"the credentials could not be renewed: {error}") from None

    def _locate(self, bucket: str, kept: dict[str, Any]) -> tuple[str, str]:
        """The bucket's URL and region."""
        endpoint = self._endpoint or self._session(kept).get_scoped_config().get("endpoint_url")
        region = (
            self._region
            or os.environ.get("AWS_REGION")
            or os.environ.get("AWS_DEFAULT_REGION")
            or self._session(kept).get_config_variable("region")
            or "us-east-1"
        )
        if endpoint:
            return _url(
                endpoint_url(endpoint, self._scheme), bucket, self._style == "virtual"
            ), region

        def in_aws(region: str) -> str:
            domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
            return _url(f"{self._scheme}://s3.{region}.{domain}", bucket, self._style != "path")

        if not self._region:
            said = self._unsigned.send("HEAD", in_aws(region), "", {}, b"").header(
                "x-amz-bucket-region"
            )
            region = said if _HOST_NAME.fullmatch(said) else region
        return in_aws(region), region


def _url(endpoint: str, bucket: str, is_virtual: bool) -> str:
    if is_virtual and _HOST_NAME.fullmatch(bucket):
        return endpoint.replace("://", f"://{bucket}.", 1)
    return f"{endpoint}/{quote(bucket)}"
