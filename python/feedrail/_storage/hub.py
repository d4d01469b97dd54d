"""Repositories of the Hugging Face Hub, each read at one commit.

huggingface_hub finds the token, the endpoint and the commit. Listings and bytes go through the
engine's client: the library's listing has no time-out, and sends the token wherever a page links.
"""

import contextlib
import json
import os
import re
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from .. import _core
from .._errors import UsageError
from .buckets import HARMLESS_OPTIONS
from .client import READ_SECONDS, Access, endpoint_url, header_text, new_client
from .options import StorageOptions
from .store import Failure, Info, Page, Span, Store, failure_of_reply

_PATH = re.compile(
    r"(?P<top>(?:(?P<kind>dataset|space|model)s/)?+(?P<name>\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?)(?:/(?P<inside>.*))?",
    re.DOTALL,
)
_LOG_IN = "set HF_TOKEN or run `hf auth login`"
_MOST_ADDRESSES = 4096


class _Repository(NamedTuple):
    top: str  # as the user wrote it
    kind: str
    name: str
    revision: str


def _split(path: str) -> tuple[_Repository, str]:
    if (found := _PATH.fullmatch(path)) is None:
        raise Failure("missing", "no such file.")
    revision = unquote(found["revision"] or "main")
    revision = "refs/convert/parquet" if revision == "~parquet" else revision
    repository = _Repository(found["top"], found["kind"] or "model", found["name"], revision)
    return repository, (found["inside"] or "").strip("/")


class _HubAccess(Access):
    def __init__(self, options: StorageOptions) -> None:
        super().__init__()
        try:
            import huggingface_hub.constants
            import huggingface_hub.errors
        except ImportError as error:
            raise UsageError(
                "hf:// needs huggingface_hub: pip install huggingface_hub, or the extra "
                '".[huggingface]".'
            ) from error
        self.library = huggingface_hub
        self._token = False if options.take("anon") else options.take("token")
        if not isinstance(self._token, str | bool | None):
            raise TypeError("storage_options: 'token' must be a str, or False for none.")
        # The library reads the variable only as it is imported.
        given = options.text("endpoint", "endpoint_url") or os.environ.get("HF_ENDPOINT")
        self.endpoint = endpoint_url(given or huggingface_hub.constants.ENDPOINT)

    def token(self) -> str:
        token = self._token
        is_implicit = token is None and not self.library.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN
        if token is True or is_implicit:
            token = self.library.get_token()
        return header_text("the Hub's token", token or "")

    def _find(self, bucket: str, kept: dict[str, Any]) -> _core.BucketAccess:
        token = self.token()
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return _core.BucketAccess(self.endpoint, headers=headers)


class HubStore(Store):
    """Nothing in a commit changes, so each listing is asked for once."""

    def __init__(self, paths: list[str], options: StorageOptions, commits: dict[str, str]) -> None:
        """It reads the `commits` that are given, and adds those that it looks up."""
        if not all(map(_PATH.fullmatch, paths)):
            raise UsageError("a path must look like hf://datasets/owner/name[@revision]/path.")
        self._options = options
        self._access = _HubAccess(options)
        self._hub, self._elsewhere = new_client(options, self._access), new_client(options)
        self._timeout = options.seconds("read_timeout") or READ_SECONDS
        self._commits = commits
        options.refuse_others("the Hub", (*HARMLESS_OPTIONS, "block_size", "expand_info"))
        self._pages: dict[tuple[str, str], Page] = {}
        self._folders: dict[str, dict[str, Info]] = {}
        self._addresses: dict[str, str] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}

    def storage(self) -> _core.Storage:
        blanking = self._options.beside({"token": self._access.token()})
        return blanking.storage(self, "hf://", self._access.endpoint)

    def stat(self, path: str) -> Info:
        """From its folder's listing, since the Hub allows few requests a minute."""
        repository, inside = _split(path)
        if not inside:
            self._commit(repository)
            return Info(is_folder=True)
        path = f"{repository.top}/{inside}"
        folder = path.rpartition("/")[0]
        with self._lock(folder + "/"):
            if folder not in self._folders:
                pages = [self.page(folder, False, "")]
                while token := pages[-1].next:
                    if any(page.next == token for page in pages[:-1]):
                        raise Failure("failed", "the Hub's listing goes round in a circle.")
                    pages.append(self.page(folder, False, token))
                self._folders[folder] = dict(entry for page in pages for entry in page.entries)
        if path not in self._folders[folder]:
            raise Failure("missing", "no such file.")
        return self._folders[folder][path]

    def page(self, folder: str, deep: bool, token: str) -> Page:
        repository, inside = _split(folder)
        tree = f"api/{repository.kind}s/{repository.name}/tree/{self._commit(repository)}/{inside}"
        query = urlencode({"recursive": str(deep).lower()} | ({"cursor": token} if token else {}))
        if (known := self._pages.get(key := (folder, query))) is not None:
            return known
        reply = self._hub.send("GET", f"hub/{tree.rstrip('/')}", query, {}, b"")
        _check(reply)
        try:
            entries = [
                (f"{repository.top}/{item['path']}", _info_of(item))
                for item in json.loads(reply.body)
            ]
            # Only the cursor is taken: a mirror's links may lead to the Hub itself.
            link = re.search(r'<([^>]*)>\s*;\s*rel="?next', reply.header("link"))
            following = parse_qs(urlsplit(link[1]).query)["cursor"][0] if link else ""
        except (ValueError, LookupError, TypeError):
            raise Failure("failed", "the answer is no listing. Check the endpoint.") from None
        page = Page(entries, following, deep)
        return page if deep else self._pages.setdefault(key, page)

    def get(self, path: str, span: Span) -> tuple[bytes, Info]:
        """It tells no version: the commit fixes that, and the tags of the Hub's hosts differ."""
        headers = {"range": f"bytes={span[0]}-{sum(span) - 1}"} if span else {}
        reply = self._fetch(path, headers)
        size = reply.header("content-range").rpartition("/")[2]
        if reply.status == 416:
            return b"", Info()
        _check(reply)
        if reply.status != 206:
            whole = reply.body
            return whole[span[0] : sum(span)] if span else whole, Info(len(whole))
        if not span or not reply.header("content-range").startswith(f"bytes {span[0]}-"):
            raise Failure("failed", "the server sent another range than the one asked for.")
        return reply.body, Info(int(size) if size.isdecimal() else -1)

    def _fetch(self, path: str, headers: dict[str, str]) -> _core.HttpReply:
        """A large file lies at a signed address elsewhere, which is used until it expires."""
        if (address := self._addresses.get(path)) is not None:
            with contextlib.suppress(Failure):
                reply = self._elsewhere.send("GET", address, "", headers, b"")
                if reply.status in (200, 206):
                    return reply
            self._addresses.pop(path, None)
        repository, inside = _split(path)
        kind = "" if repository.kind == "model" else f"{repository.kind}s/"
        file = f"hub/{kind}{repository.name}/resolve/{self._commit(repository)}/{inside}"
        reply = self._hub.send("GET", file, "", headers, b"")
        is_elsewhere = urlsplit(reply.url).netloc != urlsplit(self._access.endpoint).netloc
        if is_elsewhere and reply.status == 206:
            if len(self._addresses) >= _MOST_ADDRESSES:
                self._addresses.clear()
            self._addresses[path] = reply.url
        return reply

    def _commit(self, repository: _Repository) -> str:
        with self._lock(repository.top):
            if repository.top not in self._commits:
                self._commits[repository.top] = self._look_up(repository)
            return self._commits[repository.top]

    def _look_up(self, repository: _Repository) -> str:
        library = self._access.library
        api = library.HfApi(self._access.endpoint, token=self._access.token() or False)
        try:
            commit = api.repo_info(
                repository.name,
                repo_type=repository.kind,
                revision=repository.revision,
                expand=["sha"],
                timeout=self._timeout,
            ).sha
        except library.errors.OfflineModeIsEnabled:
            raise Failure("failed", "HF_HUB_OFFLINE is set, so the Hub is not asked.") from None
        except library.errors.HfHubHTTPError as error:
            raise _failure(error.response.status_code, error.response.headers) from None
        if not re.fullmatch(r"[0-9a-f]{40,64}", str(commit)):
            raise Failure("failed", "the answer names no commit. Check the endpoint.")
        return str(commit)

    def _lock(self, name: str) -> threading.Lock:
        # A forked child cannot use its parent's.
        return self._locks.setdefault((os.getpid(), name), threading.Lock())


def _info_of(item: Mapping[str, Any]) -> Info:
    """A file's version is git's hash of it, so the cache outlasts commits to other files."""
    if item["type"] != "file":
        return Info(is_folder=True)
    return Info(int(item["size"]), f'"{item["oid"]}"')


def _check(reply: _core.HttpReply) -> None:
    if not 200 <= reply.status < 300:
        names = ("X-Error-Code", "RateLimit", "Retry-After")
        raise _failure(reply.status, {name: reply.header(name) for name in names})


def _failure(status: int, headers: Mapping[str, str]) -> Failure:
    """Of the server's words it repeats none, since they may hold parts of the request."""
    code = headers.get("X-Error-Code")
    if code == "GatedRepo":
        text = f"the repository is gated. Ask for access on its page of the Hub, and {_LOG_IN}."
        return Failure("forbidden", text)
    if code == "RevisionNotFound":
        return Failure("no bucket", "the repository has no such branch, tag or commit.")
    if code == "RepoNotFound" or status == 401:  # The Hub does not show that a private one exists.
        return Failure(
            "no bucket",
            "no such repository, or no valid token for it. A dataset's path begins with "
            f"hf://datasets/owner/name. For a private one, {_LOG_IN}.",
        )
    if status == 429 and (reset := re.search(r"\bt=(\d+)", headers.get("RateLimit") or "")):
        headers = {"Retry-After": reset[1]}
    return failure_of_reply(status, headers)
