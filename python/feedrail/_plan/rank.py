"""Which rank this process is."""

from typing import Any, NamedTuple

from .. import _core
from .._errors import UsageError, warn
from . import before_launch, frameworks
from .frameworks import running_distributed as running_distributed
from .share import Hints, refresh_hints, set_hints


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


class Place(NamedTuple):
    """What a process hands to one that loads for it, and in which no framework runs."""

    rank: tuple[int, int] | None
    hints: Hints

    @classmethod
    def here(cls, trainer_rank: tuple[int, int] | None = None) -> "Place":
        return cls(trainer_rank or _framework_rank(), refresh_hints())

    def adopt(self) -> None:
        global _adopted_rank
        _adopted_rank = self.rank
        set_hints(self.hints)


_adopted_rank: tuple[int, int] | None = None


def _framework_rank() -> tuple[int, int] | None:
    if rank := _adopted_rank or frameworks.torch_rank() or frameworks.jax_rank():
        return rank
    worker = frameworks.ray_train_worker()
    return worker and (worker.rank, worker.world)


def local_rank() -> int | None:
    """Among the ranks on this machine. None if no launcher tells."""
    worker = frameworks.ray_train_worker()
    return _core.find_launch().local_rank if worker is None else worker.local_rank


def rank_for(plan: _core.Plan, trainer_rank: tuple[int, int] | None = None) -> tuple[int, int]:
    """For a run that starts now. Also brings the engine's share of the machine up to date."""
    refresh_hints()
    return rank_now(plan, trainer_rank)


def rank_now(
    plan: _core.Plan, trainer_rank: tuple[int, int] | None = None, *, for_length: bool = False
) -> tuple[int, int]:
    """The rank and world size that `plan` has.

    Args:
        for_length: No rows are read at this rank, so it may be one that is only planned.
    """
    if known := plan.given_rank or trainer_rank or _framework_rank():
        return known
    launch = _core.find_launch()
    if launch.problem:  # On Lightning's later nodes, the rank follows from the devices of each.
        launch = _core.find_launch(refresh_hints().local_ranks)
    own = (-1, -1) if launch.problem else (launch.rank, launch.world)
    rank, world = before_launch.agreed(own)
    if world < 0:
        raise UsageError(
            f"shard() cannot find its rank. {launch.problem} Set the variables right, or pass "
            "rank and world_size."
        )
    if world > 0:
        return rank, world
    if for_length and (planned := before_launch.planned_rank()):
        return planned
    remedy = "Pass rank and world_size to say otherwise."
    if frameworks.has_lightning():
        remedy += (
            " Lightning starts its ranks in fit(): until a Trainer is made, len(loader) counts the "
            "batches of all ranks. For a schedule, use trainer.estimated_stepping_batches."
        )
    warn(
        f"shard() found no process group and no launcher, so this process reads every row. {remedy}"
    )
    return 0, 1
