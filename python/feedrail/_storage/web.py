"""Web servers, whose index pages are their listings. The engine reads by itself."""

import re
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin

from .. import _core
from .._errors import UsageError
from .client import header_text, new_client
from .options import StorageOptions
from .store import Failure, Info, Page, Store


def web_storage(options: StorageOptions) -> _core.Storage:
    headers = {}
    for name, value in (
        options.section("client_kwargs.headers") | options.section("headers")
    ).items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise UsageError("storage_options: 'headers' must map plain names to their values.")
        headers[name.lower()] = header_text(f"the header {name}", value)
    client = new_client(options, headers=headers)
    options.refuse_others("HTTP", ["anon"])
    return options.storage(_WebStore(client), "", "", client)


class _WebStore(Store):
    def __init__(self, client: _core.HttpClient) -> None:
        self._client = client

    def page(self, folder: str, deep: bool, token: str) -> Page:
        """The links that lead one level down."""
        if "?" in folder:
            raise Failure("failed", "a folder's URL cannot have a query. Name its files in a list.")
        base = folder.rstrip("/") + "/"
        reply = self._client.send("GET", base, "", {}, b"")
        reply.check()
        links = _Links()
        links.feed(reply.body.decode(errors="replace"))
        # After a redirect, the links are those of the page that answered.
        here = unquote(urljoin(reply.url, ".").rstrip("/"))
        children = {}
        for link in links.targets:
            url = urljoin(reply.url, link)
            parent, _, name = url.removesuffix("/").rpartition("/")
            if unquote(parent) == here and re.fullmatch(r"[^?#]+", name):
                # Servers escape the "=" of a partition folder, which would then make no column.
                path = base + re.sub("%3[Dd]", "=", name)
                children[unquote(name), url.endswith("/")] = path, Info(is_folder=url.endswith("/"))
        return Page([children[name] for name in sorted(children)])


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for name, value in attrs if (tag, name) == ("a", "href") and value]
