"""Which rank this process is."""

import os
import sys
from typing import Any

from .. import _core
from .._errors import UsageError, warn


class Group:
    """The processes that share a dataset. It means nothing in another, so a pickle is without."""

    def __init__(self, processes: Any = None) -> None:
        self.processes = processes

    @classmethod
    def of(cls, given: Any) -> "Group":
        """Of a torch.distributed process group, or a device mesh of one dimension."""
        distributed = running_distributed()
        if distributed is None:
            raise UsageError("group= needs torch.distributed. Call init_process_group() first.")
        if hasattr(given, "get_group") and hasattr(given, "mesh_dim_names"):
            if given.ndim != 1:
                raise UsageError(
                    f"group= is a device mesh of {given.ndim} dimensions. Pass the one whose ranks "
                    "get different rows, such as mesh['dp']."
                )
            if given.get_coordinate() is not None:
                return cls(given.get_group())
        elif isinstance(given, distributed.ProcessGroup):
            return cls(given)
        elif not isinstance(given, int) or given != distributed.GroupMember.NON_GROUP_MEMBER:
            raise TypeError(
                "group must be a torch.distributed process group or a device mesh's dimension, "
                f"not {type(given).__name__}."
            )
        raise UsageError("this process is not a member of the group that shard() was given.")

    def rank(self) -> tuple[int, int]:
        return self.processes.rank(), self.processes.size()

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, ()


def running_distributed() -> Any:
    """`torch.distributed`, or None unless this process has joined a group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed
    return None


def rank_for(plan: _core.Plan) -> tuple[int, int]:
    """The rank and world size at which to run `plan` now."""
    if (given := plan.given_rank) is not None:
        return given
    if (distributed := running_distributed()) is not None:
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
