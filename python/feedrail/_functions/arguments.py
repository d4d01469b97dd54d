"""Remembers what a user's function was given, so that a loader state can be held to it."""

import abc
import functools
import inspect
import time
from collections.abc import Mapping
from typing import Any

from .._plan.planned import Planned, Portable
from .digests import digest
from .instances import keeps_state, owner_of
from .runner import Function

# Hashing again takes at most one part in this many of the time between states.
_PATIENCE = 20


def _values_of(function: Function) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if function.batch_format != "numpy":
        values["batch_format"] = function.batch_format

    def add(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        values.update({f"{name}args[{place}]": value for place, value in enumerate(args)})
        values.update({f"{name}kwargs[{key!r}]": value for key, value in kwargs.items()})

    add("fn_", function.args, function.kwargs)
    add("fn_constructor_", function.constructor_args, function.constructor_kwargs)
    fn, name = function.fn, ""
    while isinstance(fn, functools.partial):
        add(name := f"{name}partial's ", fn.args, fn.keywords)
        fn = fn.func
    owner = owner_of(fn)
    if not (inspect.isroutine(owner) or inspect.isclass(owner) or keeps_state(owner)):
        values["callable object"] = owner
    return values


class Arguments:
    """The hashes of a function's arguments as they were when its dataset was made."""

    def __init__(
        self, function: Function | None = None, others: Mapping[str, Any] | None = None
    ) -> None:
        self._function, self._others = function, dict(others or {})
        self.digests = {name: digest(value) for name, value in self._values().items()}
        self._changed: set[str] = set()
        self._next_look = 0.0

    def _values(self) -> dict[str, Any]:
        return self._others | (_values_of(self._function) if self._function else {})

    def settled(self) -> dict[str, str | None]:
        """The hashes, with None for an argument that has changed since they were taken.

        Such a one, as a list that collects calls or a model in training, is not what made the plan.
        """
        began = time.monotonic()
        if began >= self._next_look:
            for name, value in self._values().items():
                if name not in self._changed and digest(value) != self.digests.get(name):
                    self._changed.add(name)
            self._next_look = began + _PATIENCE * (time.monotonic() - began)
        return self.digests | dict.fromkeys(self._changed)

    def current_digest(self) -> str:
        """Of the values as they are now, and in far more depth."""
        return digest(self._values(), thorough=True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_next_look": 0.0}


class UserCode(Portable):
    """A step's Python object that calls the user's code."""

    name: str
    arguments: Arguments

    @abc.abstractmethod
    def data(self) -> Any:
        """What it reads its rows from. A loader state leaves that out, since data may move."""


def user_code_of(dataset: Planned) -> list[UserCode]:
    return dataset._objects_of(UserCode)  # type: ignore[type-abstract]


def digest_of_arguments(dataset: Planned) -> str:
    """Of all that its functions are given and read. The engine's fingerprint leaves that out."""
    return digest([(each.arguments.digests, digest(each.data())) for each in user_code_of(dataset)])


def current_digest_of_arguments(dataset: Planned) -> str:
    return digest([each.arguments.current_digest() for each in user_code_of(dataset)])
