"""The method of `Dataset` that shares its rows out among ranks."""

import dataclasses
from typing import Any, Literal, Self

from .._arguments import arguments_of
from .._errors import UsageError
from .._plan.planned import Planned
from .._plan.rank import Group


class Sharding(Planned):
    def shard(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        remainder: Literal["drop", "pad", "keep"] = "drop",
        rows_per_rank: int | None = None,
        streams: int | None = None,
        group: Any = None,
        mask_column: str | None = None,
    ) -> Self:
        """This rank's share of the rows. It applies at the source, wherever it is written.

        Args:
            rank, world_size: By default looked up when iteration starts: in the framework's
                data-parallel group, torch.distributed, JAX or Ray Train, or else in the variables
                of torchrun, Lightning, MPI or srun.
            remainder: "drop" and "pad" give every rank the same number of rows, by leaving out or
                repeating fewer than `world_size`. "keep" delivers every row once.
            rows_per_rank: Each rank stops there, or wraps around to get there. Equal shards need
                it when a function changes the number of rows.
            streams: Deals the epoch to this many streams, each of which runs the whole plan. A rank
                takes a row from each of its streams in turn. `world_size` must divide it. With a
                global batch that is a multiple of it, each step's rows over all ranks are the same
                at every world size, also across a resume.
            group: A torch.distributed group, or a device mesh's dimension such as `mesh["dp"]`,
                that gives `rank` and `world_size`. Processes of equal rank get the same rows.
            mask_column: Adds a boolean column of this name that is false on the rows that
                `remainder="pad"` or `rows_per_rank` repeats, for exact evaluation.
        """
        if group is not None:
            if rank is not None or world_size is not None:
                raise UsageError("shard takes either group=, or rank and world_size, not both.")
            group = Group.of(group)
            rank, world_size = group.rank()
        sharded = self._then("shard", **arguments_of(Sharding.shard, locals(), "group"))
        sharded._preferences = dataclasses.replace(
            sharded._preferences, group=group, streams=streams
        )
        return sharded
