"""A stand-in for the Hugging Face Hub, and for the other host that serves its large files."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

from storage.mock_server import Call, MockStore, Refusal, Reply, ranged, serve

TOKEN = "hf_FeedrailTestToken0123456789"
NAME = "owner/name"
_API = re.compile(r"/api/(\w+)s/([^/]+/[^/]+)/(revision|tree)/([^/]+)/?(.*)")
_FILE = re.compile(r"/(?:(dataset)s/)?([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


def _git_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


class LargeFiles(MockStore):
    """Its addresses are signed, and expire when `signature` changes."""

    signature: str

    def answer(self, call: Call) -> Reply:
        if call.query.get("Signature") != self.signature:
            raise Refusal(403, "AccessDenied")
        blob = self.objects[call.path[1:]]
        return ranged(call.headers["Range"], blob.content, {"ETag": f'"{blob.md5}"'})


class HubMock(MockStore):
    """One repository. Files of over 100 bytes lie on the other host."""

    url: str
    large_url: str

    def __init__(self):
        super().__init__()
        self.large = LargeFiles()
        self.reset()

    def reset(self) -> None:
        self.kind = "dataset"
        self.access = "public"  # or "private" or "gated"
        self.calls, self.large.calls, self.large.signature = [], [], "first-signature"
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.mishaps: list[Reply] = []  # The replies to the next requests.

    def commit(self, changes: dict[str, bytes], ref: str = "main") -> str:
        files = self.commits.get(self.refs.get(ref), {}) | changes
        self.refs[ref] = name = _git_hash(b"%d" % len(self.commits))
        self.commits[name] = files
        return name

    def downloads(self) -> list[str]:
        """The files that the Hub was asked for since the last call."""
        calls, self.calls = self.calls, []
        return [found[4] for call in calls if (found := _FILE.fullmatch(call.path))]

    def answer(self, call: Call) -> Reply:
        target = call.target.partition("?")[0]
        if found := _API.fullmatch(target):
            kind, name, action, revision, path = map(unquote, found.groups())
        elif found := _FILE.fullmatch(target):
            kind, name, revision, path = map(unquote, found.groups("model"))
            action = "resolve"
        else:
            raise Refusal(404, "NotFound")
        if self.mishaps:
            return self.mishaps.pop(0)
        is_known = call.headers["Authorization"] == f"Bearer {TOKEN}"
        if (kind, name) != (self.kind, NAME) or (self.access == "private" and not is_known):
            raise Refusal(404, "RepoNotFound") if is_known else Refusal(401, "")
        if (commit := self.refs.get(revision, revision)) not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        if action == "revision":
            return Reply(200, {}, json.dumps({"id": NAME, "sha": commit}).encode())
        if action == "tree":
            return self._tree(call, self.commits[commit], path)
        if self.access == "gated" and not is_known:
            raise Refusal(403 if call.headers["Authorization"] else 401, "GatedRepo")
        if (content := self.commits[commit].get(path)) is None:
            raise Refusal(404, "EntryNotFound")
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_git_hash(content)}"'}
        if len(content) <= 100 or path == "tokenizer.json":
            return ranged(call.headers["Range"], content, headers)
        self.large.put(key := hashlib.sha256(content).hexdigest(), content)
        return Reply(302, {"Location": f"{self.large_url}/{key}?Signature={self.large.signature}"})

    def _tree(self, call: Call, files: dict[str, bytes], folder: str) -> Reply:
        prefix, items = folder and f"{folder}/", {}
        for path, content in sorted(files.items()):
            if not path.startswith(prefix):
                continue
            for slash in re.finditer("/", path):
                if slash.start() >= len(prefix):
                    items[path[: slash.start()]] = {"type": "directory", "oid": "0", "size": 0}
            items[path] = {"type": "file", "oid": _git_hash(content), "size": len(content)}
        if not items:
            raise Refusal(404, "EntryNotFound")
        is_deep = call.query.get("recursive", "").lower() == "true"
        listed = [
            item | {"path": path}
            for path, item in items.items()
            if is_deep or "/" not in path.removeprefix(prefix)
        ]
        end = int(call.query.get("cursor", "+/=0")[3:]) + self.page_size
        # As a mirror's, the link leads to another host.
        link = f"{self.large_url}{quote(call.path)}?recursive={is_deep}&cursor=%2B%2F%3D{end}"
        headers = {"Link": f'<{link}>; rel="next"'} if end < len(listed) else {}
        return Reply(200, headers, json.dumps(listed[end - self.page_size : end]).encode())

    def refuse(self, call: Call, status: int, code: str) -> Reply:
        echo = f"Refused {call.headers['Authorization']}"
        headers = {"X-Error-Message": echo} | ({"X-Error-Code": code} if code else {})
        return Reply(status, headers, json.dumps({"error": echo}).encode())


@contextlib.contextmanager
def running_hub() -> Iterator[HubMock]:
    hub = HubMock()
    with serve(hub) as hub.url, serve(hub.large) as hub.large_url:
        yield hub
