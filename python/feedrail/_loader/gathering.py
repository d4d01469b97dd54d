"""The states of all ranks as one."""

import functools
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import UsageError
from .._plan.rank import running_distributed

_FORMAT = "feedrail.loader_states"
_VERSION = 1


def of_all_processes(own_state: Callable[[], dict[str, Any]], group: Any) -> list[dict[str, Any]]:
    """Every process of `group`, or of the default group for None, has to call it."""
    if (distributed := running_distributed()) is not None:
        return _exchange(own_state, functools.partial(_through_torch, distributed, group))
    if getattr(sys.modules.get("jax.distributed"), "is_initialized", bool)():
        return _exchange(own_state, _through_jax)
    return [own_state()]


def check_same_plans(states: list[dict[str, Any]]) -> None:
    """Shares of different orders overlap, and those of different files leave rows out."""
    for process, state in enumerate(states):
        if any(state[key] != states[0][key] for key in ("plan", "files")):
            raise UsageError(
                f"the datasets of processes 0 and {process} differ in their files, steps or "
                "seeds, so their shares would leave rows out. Build the same dataset on every "
                "process, with all the files and one seed: each gets other rows of it."
            )


def gathered(own_state: Callable[[], dict[str, Any]], group: Any) -> dict[str, Any]:
    states = of_all_processes(own_state, group)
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
            "torch.distributed group of them all, or jax.distributed; without one, save each "
            "rank's state_dict() and load the list."
        )
    return {"format": _FORMAT, "version": _VERSION, "states": [by_rank[r] for r in range(world)]}


def _through_torch(distributed: Any, group: Any, own: Any) -> list[Any]:
    replies: list[Any] = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(replies, own, group=group)
    return replies


def _through_jax(own: Any) -> list[Any]:
    from jax.experimental.multihost_utils import process_allgather

    text = json.dumps(own).encode()
    longest = int(process_allgather(np.int32(len(text))).max())
    # Each new length is compiled anew.
    padded = np.frombuffer(text.ljust(1 << longest.bit_length()), np.uint8)
    return [json.loads(row.tobytes()) for row in process_allgather(padded)]


def _exchange(
    own_state: Callable[[], dict[str, Any]], all_gather: Callable[[Any], list[Any]]
) -> list[dict[str, Any]]:
    """A rank that has no state still takes part, or the others would wait for it for ever."""
    try:
        own = own_state()
    except Exception as error:
        all_gather(f"{type(error).__name__}: {error}")
        raise
    replies = all_gather(own)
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


def is_in_mid_pass(states: Sequence[Mapping[str, Any]]) -> bool:
    """A rank that has finished before the others stands at the next epoch."""
    return any(
        each["position"] is not None or each["epoch"] != states[0]["epoch"] for each in states
    )
