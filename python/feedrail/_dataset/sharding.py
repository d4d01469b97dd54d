"""The method of `Dataset` that shares its rows out among ranks."""

from typing import Literal, Self

from .._arguments import arguments_of
from .._plan.planned import Planned


class Sharding(Planned):
    def shard(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        remainder: Literal["drop", "pad", "keep"] = "drop",
        rows_per_rank: int | None = None,
    ) -> Self:
        """This rank's share of the rows. It applies at the source, wherever it is written.

        Args:
            rank, world_size: By default looked up when iteration starts, in torch.distributed
                or else in RANK and WORLD_SIZE.
            remainder: "drop" and "pad" give every rank the same number of rows, by leaving out or
                repeating fewer than `world_size`. "keep" delivers every row once.
            rows_per_rank: Each rank stops there, or wraps around to get there. Equal shards need
                it when a function or a skip changes the number of rows.
        """
        return self._then("shard", **arguments_of(Sharding.shard, locals()))
