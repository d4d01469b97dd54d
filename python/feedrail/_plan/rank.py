"""Which rank this process is."""

import os
import sys

from .. import _core
from .._errors import UsageError, warn


def rank_for(plan: _core.Plan) -> tuple[int, int]:
    """The rank and world size at which to run `plan` now."""
    if (given := plan.given_rank) is not None:
        return given
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if rank is None and world is None:
        warn(
            "shard() found neither a torch.distributed process group nor RANK and WORLD_SIZE, so "
            "this process reads every row. Pass rank and world_size to say otherwise."
        )
        return 0, 1
    if not (rank and world and rank.isdecimal() and world.isdecimal() and int(rank) < int(world)):
        raise UsageError(
            f"RANK must be a number below WORLD_SIZE, but they are {rank!r} and {world!r}."
        )
    return int(rank), int(world)
