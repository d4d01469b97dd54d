"""The states of all ranks as one."""

from collections.abc import Callable, Mapping
from typing import Any

from .._errors import UsageError
from .._plan.rank import running_distributed

_FORMAT = "feedrail.loader_states"
_VERSION = 1


def gathered(own_state: Callable[[], dict[str, Any]], group: Any) -> dict[str, Any]:
    """Every process of `group`, or of the default group for None, has to call it."""
    distributed = running_distributed()
    states = [own_state()] if distributed is None else _exchange(own_state, distributed, group)
    by_rank: dict[int, dict[str, Any]] = {}
    for state in states:
        first = by_rank.setdefault(state["rank"], state)
        if any(first[key] != state[key] for key in ("plan", "epoch", "position", "world_size")):
            raise UsageError(
                f"state_dict(gather=True) found two processes that both read as rank "
                f"{state['rank']}, but stand in different places. Add shard(), or give it the "
                "group of the processes that share the dataset."
            )
    world = states[0]["world_size"]
    if sorted(by_rank) != list(range(world)):
        raise UsageError(
            f"state_dict(gather=True) reached {len(by_rank)} of {world} ranks. It needs a "
            "torch.distributed group of them all; without one, save each rank's state_dict() and "
            "load the list."
        )
    return {"format": _FORMAT, "version": _VERSION, "states": [by_rank[r] for r in range(world)]}


def _exchange(
    own_state: Callable[[], dict[str, Any]], distributed: Any, group: Any
) -> list[dict[str, Any]]:
    """A rank that has no state still takes part, or the others would wait for it for ever."""
    replies: list[Any] = [None] * distributed.get_world_size(group)
    try:
        own = own_state()
    except Exception as error:
        distributed.all_gather_object(replies, f"{type(error).__name__}: {error}", group=group)
        raise
    distributed.all_gather_object(replies, own, group=group)
    for rank, reply in enumerate(replies):
        if isinstance(reply, str):
            raise UsageError(f"rank {rank} could not save its loader state: {reply}")
    return replies


def states_in(given: Any) -> list[Mapping[str, Any]]:
    """Each rank's state in one that may be gathered, or in a list of states."""
    if isinstance(given, Mapping) and given.get("format") == _FORMAT:
        version, given = given.get("version"), given.get("states")
        if isinstance(version, int) and version > _VERSION:
            raise UsageError(
                "the loader state is from a newer version of Feedrail. Upgrade Feedrail."
            )
        is_whole = isinstance(given, list | tuple) and all(isinstance(s, Mapping) for s in given)
        if version != _VERSION or not is_whole:
            raise UsageError(
                "the loader state is damaged: a field is missing or of the wrong kind. Use an "
                "earlier checkpoint."
            )
    states = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, Mapping) for item in states):
        raise TypeError("load_state_dict takes what state_dict() returned, or a list of those.")
    return states
