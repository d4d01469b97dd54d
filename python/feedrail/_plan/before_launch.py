"""Keeps the ranks of Lightning's launcher in agreement until `fit`.

The first process of a node knows of no ranks until `fit` starts the script again for each other
one. Those do know, so a schedule that is made from `len(loader)` would differ between ranks. The
first process therefore leaves its answer in the environment, and the others give the same until
they have joined the process group.
"""

import json
import os
import sys

from . import frameworks

_ANSWER = "_FEEDRAIL_RANK_BEFORE_LAUNCH"


def _program(process: int) -> list[object]:
    return [process, os.path.basename(sys.argv[0]) if sys.argv else "", os.environ.get("RANK")]


def agreed(own: tuple[int, int]) -> tuple[int, int]:
    """`own` is the rank and world size by this process's variables; the size is 0 without any."""
    if "LOCAL_RANK" not in os.environ:
        answer = json.dumps([_program(os.getpid()), own])
        if (own[1] == 0 or frameworks.has_lightning()) and os.environ.get(_ANSWER) != answer:
            os.environ[_ANSWER] = answer
        return own
    if "NODE_RANK" in os.environ and "WORLD_SIZE" in os.environ:
        try:
            program, (rank, world) = json.loads(os.environ.get(_ANSWER, ""))
        except (ValueError, TypeError):
            return own
        if program == _program(os.getppid()):
            return rank, world
    return own


def _has_run(strategy: object) -> bool:
    """Then the processes that it spawned are gone, and it says nothing of a later loader."""
    if (module := getattr(strategy, "lightning_module", None)) is None:
        return False
    trainer = getattr(module, "_trainer", None)
    return trainer is None or trainer.strategy is not strategy or trainer.state.status != "running"


def planned_rank() -> tuple[int, int] | None:
    """The rank that this process will have, if a Trainer is there to tell."""
    strategies = [each for each in frameworks.lightning_strategies() if not _has_run(each)]
    # With a device mesh, who gets different rows is settled only in `fit`.
    if any(hasattr(type(strategy), "device_mesh") for strategy in strategies):
        return None
    ranks = {(getattr(s, "global_rank", 0), getattr(s, "world_size", 1)) for s in strategies}
    return ranks.pop() if len(ranks) == 1 else None
