"""What a dataset is made of: the engine's plan, and the Python objects that it refers to."""

import abc
import dataclasses
import json
import os
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

from .. import _core
from .._arguments import choice
from .rank import Group

BACKENDS = ("local", "ray")

T = TypeVar("T")


class Portable(abc.ABC):
    """An argument that can be pickled, and stands for an object of the engine that cannot."""

    @abc.abstractmethod
    def slot(self) -> _core.Slot: ...


@dataclasses.dataclass(frozen=True)
class Preferences:
    """The options that only the Python layer acts on."""

    progress: bool | None = None
    backend: str | None = None
    group: Group | None = None  # This and the next are as given to `shard`.
    streams: int | None = None

    @classmethod
    def of_all(cls, datasets: "Sequence[Planned]") -> "Preferences":
        """As with the engine's options, the first that is set counts."""
        given = [vars(dataset._preferences) for dataset in reversed(datasets)]
        return cls(**{k: v for each in given for k, v in each.items() if v is not None})


class Planned:
    """The base of `Dataset`."""

    _plan: _core.Plan
    # The engine refers to functions weakly, so that the garbage collector can see their cycles.
    _objects: dict[_core.Slot, Portable]
    _preferences: Preferences
    _stats: _core.StatsSlot
    _has_loader: bool
    _shipment: object = None  # What a back end keeps for its workers to build the dataset from.

    def __init__(self) -> None:
        raise TypeError("a Dataset comes from a source, such as feedrail.read_parquet().")

    @classmethod
    def _make(cls, step: str, inputs: Sequence["Planned"] = (), /, **arguments: Any) -> Self:
        """Adds a step that the engine has registered. Its options struct checks the arguments."""
        objects: dict[_core.Slot, Portable] = {}
        for each in inputs:
            objects.update(each._objects)
        for name, value in arguments.items():
            if isinstance(value, Portable):
                arguments[name] = value.slot()
                objects[arguments[name]] = value
        plan = _core.Plan(step, [each._plan for each in inputs], arguments)
        return cls._around(plan, objects, Preferences.of_all(inputs))

    def _then(self, step: str, /, **arguments: Any) -> Self:
        return self._make(step, [self], **arguments)

    @classmethod
    def _around(
        cls, plan: _core.Plan, objects: dict[_core.Slot, Portable], preferences: Preferences
    ) -> Self:
        made = object.__new__(cls)
        made._plan, made._objects, made._preferences = plan, objects, preferences
        made._stats = _core.StatsSlot()
        made._has_loader = False
        return made

    def _objects_of(self, kind: type[T]) -> list[T]:
        """In an order that a pickled copy has too."""
        found = {id(each): each for each in self._objects.values() if isinstance(each, kind)}
        return list(found.values())

    def _backend(self) -> str:
        """Where the plan runs: "local" or "ray"."""
        backend = self._preferences.backend or os.environ.get("FEEDRAIL_BACKEND") or "local"
        choice("FEEDRAIL_BACKEND", backend, BACKENDS)
        return backend

    def _with_objects(self, replace: Callable[[Portable], Portable]) -> Self:
        """The same steps, with other objects in the place of some."""
        others = {id(each): replace(each) for each in self._objects.values()}
        rebuild, (cls, text, given, _, preferences) = self.__reduce__()
        given = [others.get(id(each), each) for each in given]
        rebuilt: Self = rebuild(cls, text, given, [*others.values()], preferences)
        return rebuilt

    def _with_arguments(self, step: str, /, **arguments: Any) -> Self:
        """The same steps, with other plain arguments for each of that kind."""
        rebuild, (cls, text, *others) = self.__reduce__()
        steps = json.loads(text)
        for each in steps:
            if each["step"] == step:
                each["arguments"] |= arguments
        rebuilt: Self = rebuild(cls, json.dumps(steps), *others)
        return rebuilt

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        text, slots = self._plan.to_json()
        given = [self._objects[each] if isinstance(each, _core.Slot) else each for each in slots]
        return _rebuild, (type(self), text, given, [*self._objects.values()], self._preferences)


def _rebuild(
    cls: type[Planned], text: str, given: list[Any], own: list[Portable], preferences: Preferences
) -> Planned:
    slots = {id(each): each.slot() for each in own}
    plan = _core.Plan.from_json(text, [slots.get(id(each), each) for each in given])
    return cls._around(plan, {slots[id(each)]: each for each in own}, preferences)
