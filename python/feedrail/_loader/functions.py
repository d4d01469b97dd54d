"""What a loader state holds of the user's functions, beside the engine's fields."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from .._errors import UsageError, warn
from .._functions.arguments import user_code_of
from .._functions.instances import STATE_COLUMN, has_method
from .._functions.placement import Placed
from .._plan.planned import Planned
from .._plan.tables import Tables

ARGUMENTS = "arguments"
INSTANCES = "instances"


class Functions:
    """Those of one dataset. `run` gives the first block of another."""

    def __init__(self, dataset: Planned, run: Callable[[Planned], pa.RecordBatch]) -> None:
        self._dataset = dataset
        self._run = run
        self._all = user_code_of(dataset)
        self._placed = dataset._objects_of(Placed)

    def arguments(self) -> list[dict[str, str | None]]:
        """Empty if no function has any."""
        settled = [each.arguments.settled() for each in self._all]
        return settled if any(settled) else []

    def check_arguments(self, states: Sequence[Mapping[str, Any]]) -> None:
        """Ranks may have arguments of their own, such as a device, so one state has to agree."""
        differences = [self._difference(state) for state in states]
        if differences and all(differences):
            raise UsageError(
                f"the loader state is from another plan: {differences[0]}. Build the dataset as it "
                "was when the state was saved, or start the epoch afresh. If that has no bearing "
                f"on the rows, remove the key {ARGUMENTS!r} from the state."
            )

    def _difference(self, state: Mapping[str, Any]) -> str | None:
        if ARGUMENTS not in state:
            return None
        stored = _entries(state, ARGUMENTS, dict) or [{}] * len(self._all)
        if len(stored) != len(self._all):
            return "it has another number of functions"
        for function, theirs in zip(self._all, stored, strict=True):
            ours = function.arguments.digests
            for name in ours | theirs:
                if name not in ours or theirs.get(name, "") not in (None, ours[name]):
                    return f"in {function.name}, the {name} differs"
        return None

    def has_any(self) -> bool:
        return bool(self._all)

    def refuse_if_stateful(self, what: str, remedy: str) -> None:
        for each in self._placed:
            if each.keeps_state():
                raise UsageError(
                    f"{what}: {each.name} has a state_dict, so it carries something from call to "
                    f"call. {remedy} If its output does not depend on "
                    "earlier calls, wrap it in a function or a class without a state_dict."
                )

    def check_streams(self) -> None:
        if self._dataset._plan.is_sharded and (self._dataset._preferences.streams or 1) > 1:
            self.refuse_if_stateful(
                "a rank's streams cannot share one instance", "Leave out shard's streams."
            )

    def instances(self) -> list[str | None]:
        """The state of each function's one instance, as it is now. Empty if none has any."""
        states: list[str | None] = []
        for each in self._placed:
            is_saved = each.keeps_state() and self._can_restore(each)
            states.append(self._ask(each, None) if is_saved else None)
            if each.keeps_state() and not is_saved:
                warn(
                    f"the loader state leaves out the state_dict of {each.name}, which will start "
                    "afresh. To save it, pass a class that has load_state_dict, with concurrency=1."
                )
        return states if any(states) else []

    def restore(self, states: Sequence[Mapping[str, Any]], rank: tuple[int, int]) -> None:
        """Gives the instances what those of this rank had. Nothing may be calling them."""
        given = {state["rank"]: state for state in states if INSTANCES in state}
        own = given.get(rank[0])
        saved_world = next(iter(given.values()))["world_size"]
        if own is None and rank[0] < saved_world:
            warn(
                f"no loader state is of rank {rank[0]}, so its functions' instances start afresh. "
                "To restore them, save with state_dict(gather=True)."
            )
        if rank[0] == 0 and rank[1] < saved_world:
            warn(f"what the functions' instances carried on ranks from {rank[1]} on is dropped.")
        if own is None:
            return
        texts = _entries(own, INSTANCES, str | None)
        if len(texts) != len(self._placed):
            raise _damaged(INSTANCES)
        for each, text in zip(self._placed, texts, strict=True):
            if text is None:
                continue
            if not self._can_restore(each):
                raise UsageError(
                    f"the loader state holds the state_dict of one instance of {each.name}. To "
                    "restore it, pass a class that has load_state_dict, with concurrency=1."
                )
            self._ask(each, text)

    def _can_restore(self, function: Placed) -> bool:
        is_local = self._dataset._backend() == "local"
        return function.has_one_instance(is_local) and has_method(
            function.function.fn, "load_state_dict"
        )

    def _ask(self, function: Placed, text: str | None) -> str:
        request = pa.table({STATE_COLUMN: pa.array([text], pa.large_string())})
        asking = Planned._make(
            "source", name="state", source=Tables([request], True), is_in_memory=True
        )._then(
            "function",
            function=function,
            name=function.name,
            concurrency=function.local_concurrency,
            is_class=function.function.is_class,
        )
        asking._preferences = self._dataset._preferences
        return str(self._run(asking)[0][0].as_py())


def _entries(state: Mapping[str, Any], key: str, kind: Any) -> list[Any]:
    with contextlib.suppress(TypeError):
        entries = list(state[key])
        if all(isinstance(each, kind) for each in entries):
            return entries
    raise _damaged(key)


def _damaged(key: str) -> UsageError:
    return UsageError(
        f"the loader state is damaged: {key!r} is of the wrong kind. Use an earlier checkpoint."
    )
