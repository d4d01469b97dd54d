"""Reads `storage_options`. Its values may be credentials, so no message repeats one."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from .. import _core
from .._errors import UsageError

_FOR_ENGINE = ("retries", "check_versions")
_PRIVATE_WORDS = ("key", "secret", "token", "pass", "auth", "credential", "connection_string")
_SHORTEST_SECRET = 4  # Blanking a shorter one would garble every message.
_SHORTEST_PIECE = 12


class StorageOptions:
    """The user's options, with nested dicts flattened to names such as "client_kwargs.verify"."""

    def __init__(self, given: Mapping[str, Any] | None) -> None:
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f"storage_options must be a dict, not {type(given).__name__}.")
        self.given = dict(given or {})
        self._flat = dict(_flatten(self.given))
        self._known: list[str] = []
        retries = self.take("retries", "config_kwargs.retries.max_attempts")
        if retries is not None and (type(retries) is not int or not 0 <= retries < 2**31):
            raise UsageError("storage_options: 'retries' must be a whole number from 0 up.")
        self._retries: int | None = retries
        self._checks_versions = bool(self.take("check_versions", default=True))

    def for_others(self) -> dict[str, Any]:
        """What is not for the engine."""
        return {name: value for name, value in self.given.items() if name not in _FOR_ENGINE}

    def beside(self, settings: Mapping[str, Any]) -> "StorageOptions":
        """The engine's options, and a filesystem's own settings for the credentials to blank."""
        own = {name: self.given.get(name) for name in _FOR_ENGINE}
        return StorageOptions({"": settings, **own})

    def take(self, *names: str, default: Any = None) -> Any:
        """The value under the first of these names that has one."""
        self._known += names
        return next((self._flat[name] for name in names if name in self._flat), default)

    def text(self, *names: str) -> str | None:
        value = self.take(*names)
        if value is not None and not isinstance(value, str):
            raise TypeError(f"storage_options: '{names[0]}' must be a str.")
        return value

    def seconds(self, *names: str) -> float | None:
        value = self.take(*names)
        if value is None:
            return None
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            raise UsageError(f"storage_options: '{names[0]}' must be a positive number of seconds.")
        return float(value)

    def section(self, name: str) -> dict[str, Any]:
        """All that lies in a nested dict."""
        inside = [key for key in self._flat if key.startswith(f"{name}.")]
        self._known += [name, *inside]
        return {key.removeprefix(f"{name}."): self._flat[key] for key in inside}

    def refuse_others(self, store: str, harmless: Collection[str] = ()) -> None:
        """Raises for an option that nothing has taken."""
        for name in self._flat:
            if name not in self._known and name not in harmless:
                offered = ", ".join(
                    dict.fromkeys(known for known in self._known if "." not in known)
                )
                raise UsageError(
                    f"storage_options: {name!r} is not an option for {store}, which takes "
                    f"{offered}. For more, pass a pyarrow or fsspec filesystem as filesystem=."
                )

    def storage(
        self, store: object, scheme: str, origin: str, client: _core.HttpClient | None = None
    ) -> _core.Storage:
        """The engine's storage on `store`. `scheme` is what messages put before a path."""
        secrets = {
            spelling
            for name, value in self._flat.items()
            if isinstance(value, str) and len(value) >= _SHORTEST_SECRET
            if "headers." in name or any(word in name.lower() for word in _PRIVATE_WORDS)
            for spelling in _spellings(value)
        }
        ordered = sorted(secrets, key=len, reverse=True)  # One may begin with another.
        has_folders = scheme not in ("s3://", "gs://", "abfs://")
        native = _core.StorageOptions(
            scheme, origin, ordered, self._retries, has_folders, self._checks_versions
        )
        return _core.Storage.python(store, native, client)


def _spellings(secret: str) -> set[str]:
    """Another library's message may hold a secret escaped, or its fields in another order."""
    pieces = [piece for piece in re.split(r"[\s&;=]", secret) if len(piece) >= _SHORTEST_PIECE]
    return {
        spelling
        for text in (secret, *pieces)
        for spelling in (text, repr(text)[1:-1], quote(text, safe=""), unquote(text))
    }


def _flatten(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value
