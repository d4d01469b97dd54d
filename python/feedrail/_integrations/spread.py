"""How a batch's rows are spread over devices and processes, and what that asks of a dataset."""

import dataclasses
from typing import Any

from .. import _core
from .._conversion.padding import Paddings
from .._errors import UsageError
from .._loader import Batching, Delivery, Loader
from .._loader.gathering import check_same_plans, of_all_processes
from .._plan.planned import Planned

_PRIME = 1_000_003
_WHOLE_BATCHES = (
    "Pass drop_last=True, or pad_last_batch='valid' to fill out the last batch with rows on which "
    "that column is false."
)


@dataclasses.dataclass(frozen=True)
class Spread:
    parts: int = 1  # Into which this process's devices split its rows.
    rank: tuple[int, int] | None = None  # Among the processes that get different rows.
    process: tuple[int, int] = (0, 1)  # Among all.
    in_step: bool = False  # Whether the processes take each step together.
    is_global: bool = False  # Whether their batches are parts of one array.
    shards_itself: bool = True

    @property
    def world(self) -> int:
        return 1 if self.rank is None else self.rank[1]

    def check_batching(
        self, dataset: Planned, batching: Batching, paddings: Paddings, sets_rows: bool
    ) -> None:
        size, has_buckets = batching.batch_size, dataset._plan.is_bucketed
        if sets_rows and not has_buckets and isinstance(size, int) and size % self.parts:
            raise UsageError(
                f"batch_size is {size}, which the {self.parts} devices that share a batch do not "
                f"divide. Use a multiple of {self.parts}."
            )
        if not self.is_global:
            return
        if self.world > 1 and (has_buckets or paddings.has_free_length()):
            raise UsageError(
                "the processes' batches make one array, so they must be of one shape. Give every "
                "ragged column a pad_value and a pad_to, and use pack() rather than bucket()."
            )
        if self.world < self.process[1] and not batching.preserve_order:
            raise UsageError(
                "processes that hold the same part of a batch need the same rows, which "
                "preserve_order=False does not give."
            )

    def share_of(self, dataset: Any, mask: str | None) -> Any:
        """`dataset` itself, unless it has yet to be sharded."""
        if not self.in_step or self.rank is None:
            return dataset
        given = dataset._plan.given_rank
        by_process = given == self.process and self.world == self.process[1]
        if given not in (None, self.rank, (0, 1)) and not by_process:
            raise UsageError(
                f"the dataset is shard {given[0]} of {given[1]}, but this process's devices hold "
                f"part {self.rank[0]} of {self.rank[1]} of each batch. Call shard() without a rank."
            )
        if dataset._plan.is_sharded or self.world == 1 or not self.shards_itself:
            return dataset
        share = dataset.shard(remainder="drop" if mask is None else "pad", mask_column=mask)
        share._stats = dataset._stats
        return share

    def check_equal_shares(self, dataset: Planned, batching: Batching) -> None:
        """A process that ran out of rows first would leave the others waiting."""
        plan = dataset._plan
        if not self.is_global or self.world == 1 or plan.is_endless or plan.given_rank == (0, 1):
            return
        if not plan.is_sharded:
            return
        probe = Planned._make("range", n=_PRIME)
        probe._plan = probe._plan.with_shards_of(plan)
        if len(self._ends(probe)) == 1:
            return
        counts = self._ends(dataset)
        if None not in counts and batching.drop_last and batching.batch_size:
            counts = {rows // batching.batch_size for rows in counts if rows is not None}
        if None in counts or len(counts) > 1:
            raise UsageError(
                "the processes' batches make one array, so each needs equally many rows, which "
                "remainder='keep' does not give. To see each row once, use shard(remainder='pad', "
                "mask_column='valid') with pad_last_batch='valid'; after a filter, rows_per_rank."
            )

    def _ends(self, dataset: Planned) -> set[int | None]:
        """The rows of the first rank and of the last, between which the others' lie."""
        return _rows_of(dataset, (0, self.world), (self.world - 1, self.world))

    def check_same_plans(self, dataset: Planned) -> None:
        """Every process has to call it."""
        blocks = Delivery(_core.BaseFormat.record_batch)
        loader = Loader._of(dataset, Batching(), blocks, _core.StatsSlot())
        loader._trainer_rank = self.rank
        check_same_plans(of_all_processes(lambda: loader._state(0), None))

    def check_none_is_dropped(self, whole: Any) -> None:
        counts = [self._ends(whole.shard(remainder=each)) for each in ("drop", "pad")]
        if counts[0] != counts[1]:
            raise UsageError(
                f"the {self.world} processes that share each batch do not divide the dataset's "
                f"rows. {_WHOLE_BATCHES}"
            )

    def check_last_batch(self, dataset: Planned, batching: Batching) -> None:
        plan = dataset._plan
        if self.parts == 1 or batching.batch_size is None:
            return
        if plan.is_sharded and (plan.given_rank or self.rank) is None:
            return
        (rows,) = _rows_of(dataset, plan.given_rank or self.rank or (0, 1))
        if rows is not None and rows % self.parts:
            raise indivisible("the last batch", rows % batching.batch_size, self.parts)


def indivisible(what: str, rows: int, parts: int) -> UsageError:
    return UsageError(
        f"{what} has {rows} row{'s' * (rows != 1)}, which the {parts} devices that share it do not "
        f"divide. {_WHOLE_BATCHES}"
    )


def _rows_of(dataset: Planned, *ranks: tuple[int, int]) -> set[int | None]:
    """None where only running could tell."""
    if dataset._plan.is_bucketed:
        return {None}
    delivery = Delivery(_core.BaseFormat.record_batch)
    loader = Loader._of(dataset, Batching(batch_size=1), delivery, _core.StatsSlot())
    return {loader._native.length(rank) for rank in ranks}


class SameShapes:
    """Processes cannot see each other's parts of a global array, which have to be alike. They are
    if every batch but the last is of one shape."""

    def __init__(self) -> None:
        self._first: list[tuple[int, ...]] = []
        self._place = 0
        self._is_short = self._was_short = False

    def next_batch(self) -> None:
        self._place, self._was_short = 0, self._is_short

    def check(self, what: str, shape: tuple[int, ...]) -> None:
        """For each array of a batch in turn."""
        if not shape:
            raise UsageError(
                f"{what} is a single number, which would differ between the processes that make "
                "one array of it. Give it an item for each row."
            )
        if self._place == len(self._first):
            self._first.append(shape)
        first = self._first[self._place]
        self._place += 1
        self._is_short |= shape[0] < first[0]
        if shape[1:] != first[1:] or shape[0] > first[0] or self._was_short:
            raise UsageError(
                f"{what} has the shape {shape} after {first}, but the processes' batches make one "
                "array, so all need one shape. Use a fixed batch_size, and pad to one length."
            )
