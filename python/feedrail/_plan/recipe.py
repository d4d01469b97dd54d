"""What a dataset is made of: the engine's plan, and the recipe that builds it again elsewhere."""

import abc
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any, Self

from .. import _core
from .._arguments import choice

BACKENDS = ("local", "ray")


class Portable(abc.ABC):
    """An argument that can be pickled, and stands for an object of the engine that cannot."""

    @abc.abstractmethod
    def native(self) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Constant(Portable):
    """One of the engine's enumerators or option structs, by the way to make it."""

    maker: str
    arguments: tuple[Any, ...] | None = None

    def native(self) -> Any:
        found = _find(self.maker)
        return found if self.arguments is None else found(*self.arguments)


@dataclasses.dataclass(frozen=True)
class Preferences:
    """The options that only the Python layer acts on."""

    progress: bool | None = None
    backend: str | None = None

    @classmethod
    def of_all(cls, datasets: "list[Any]") -> "Preferences":
        """For a union or a mix. As with the engine's options, the first that is set counts."""
        given = [dataclasses.asdict(dataset._preferences) for dataset in reversed(datasets)]
        return cls(**{k: v for each in given for k, v in each.items() if v is not None})


def _find(name: str) -> Any:
    found: Any = _core
    for part in name.split("."):
        found = getattr(found, part)
    return found


def _native(argument: Any) -> Any:
    if isinstance(argument, Planned):
        return argument._plan
    if isinstance(argument, Portable):
        return argument.native()
    if isinstance(argument, list) and argument and isinstance(argument[0], Planned):
        return [dataset._plan for dataset in argument]
    return argument


class Planned:
    """The base of `Dataset`. Its recipe also keeps alive the functions that the plan calls."""

    _plan: _core.Plan
    _recipe: tuple[str, tuple[Any, ...]]
    _preferences: Preferences
    _stats: _core.StatsSlot
    _has_loader: bool
    _shipment: object = None  # What a back end keeps for its workers to build the dataset from.

    def __init__(self) -> None:
        raise TypeError("a Dataset comes from a source, such as feedrail.read_parquet().")

    @classmethod
    def _build(cls, maker: str, *arguments: Any, preferences: Preferences | None = None) -> Self:
        """The dataset whose plan `_core.<maker>(*arguments)` returns."""
        made = cls._around(_find(maker)(*map(_native, arguments)), preferences or Preferences())
        made._recipe = (maker, arguments)
        return made

    @classmethod
    def _around(cls, plan: _core.Plan, preferences: Preferences) -> Self:
        made = object.__new__(cls)
        made._plan = plan
        made._recipe = ("materialize", ())  # unless it is given one
        made._preferences = preferences
        made._stats = _core.StatsSlot()
        made._has_loader = False
        return made

    def _then(self, maker: str, *arguments: Any) -> Self:
        return self._build(maker, self, *arguments, preferences=self._preferences)

    def _backend(self) -> str:
        """Where the plan runs: "local" or "ray"."""
        backend = self._preferences.backend or os.environ.get("FEEDRAIL_BACKEND") or "local"
        choice("FEEDRAIL_BACKEND", backend, BACKENDS)
        return backend

    def _steps(self) -> Iterator["Planned"]:
        """This one and all that lead to it, each once."""
        seen: set[int] = set()
        pending: list[Planned] = [self]
        while pending:
            if id(dataset := pending.pop()) not in seen:
                seen.add(id(dataset))
                pending += dataset._inputs()
                yield dataset

    def _inputs(self) -> list["Planned"]:
        first = self._recipe[1][0] if self._recipe[1] else None
        return [
            item
            for item in (first if isinstance(first, list) else [first])
            if isinstance(item, Planned)
        ]

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[Any, ...]]:
        # A chain of steps goes as a list, since pickle recurses and would stop at about 200.
        steps = []
        first = self
        while first._recipe[1] and isinstance(first._recipe[1][0], Planned):
            maker, (before, *arguments) = first._recipe
            steps.append((maker, arguments, first._preferences))
            first = before
        if steps:
            return _extend, (first, steps[::-1])
        return _rebuild, (type(self), *self._recipe, self._preferences)


def _extend(dataset: Planned, steps: list[tuple[str, list[Any], Preferences]]) -> Any:
    for maker, arguments, preferences in steps:
        dataset = dataset._build(maker, dataset, *arguments, preferences=preferences)
    return dataset


def _rebuild(
    cls: type[Planned], maker: str, arguments: tuple[Any, ...], preferences: Preferences
) -> Any:
    return cls._build(maker, *arguments, preferences=preferences)
