"""Validation, testing and prediction, in which each row comes once."""

import contextlib
import itertools
from collections.abc import Generator, Iterator
from typing import Any, Self

from ..._errors import UsageError, warn
from . import internals
from .feed import Feed

_REMEDY = "Use shard(remainder='pad', mask_column='valid'), and skip the rows that are not valid."


class EvaluationFeed(Feed):
    def __init__(self, setup: internals.Setup, given: Any, loader: Any) -> None:
        super().__init__(setup, given, loader)
        self._epoch: int = loader._batching.epoch
        # Under DDP only the first step talks to other ranks. Sharded weights need all in each.
        strategy, strategies = setup.trainer.strategy, setup.package.strategies
        is_plain = isinstance(strategy, strategies.DDPStrategy) and not isinstance(
            strategy, strategies.DeepSpeedStrategy
        )
        lengths = self._lengths(self._share or self._whole)
        self._tail: Any = None  # If there is one, it gives this rank's last batch as two.
        if self._can_even(lengths):
            if lengths[self.rank] != (longest := max(each or 0 for each in lengths)):
                half = -(-loader._batching.batch_size // 2)
                self._tail = self._copy((self._share or self._whole)._dataset, batch_size=half)
            lengths = [longest] * self.ranks
        self.length = lengths[self.rank]
        if not is_plain and self.ranks > 1:
            if len(set(lengths)) > 1 or (None in lengths and self._is_divided):
                self._give_up(f"{type(strategy).__name__} needs equally many batches on all ranks")
        elif self._is_divided and 0 in lengths and any(lengths):
            self._give_up("a rank would get no batch")
        if self.ranks > 1 and loader._dataset._plan.is_sharded and None not in lengths:
            self._warn_of_remainder()

    def _can_even(self, lengths: list[int | None]) -> bool:
        """Whether one more row gives some ranks one more batch, and the others can split one."""
        batching, chosen = self.loader._batching, self._share or self._whole
        counts = [each or 0 for each in lengths]
        if 0 in counts or max(counts) - min(counts) != 1 or self._stride_of(chosen) > 1:
            return False
        can_resume = batching.preserve_order and not self._keeps_state()
        can_split = (batching.batch_size or 1) > 1 and not batching.drop_last and self._by_rows
        if not all(self.exchange(lambda: can_resume and bool(can_split))):
            return False
        rows = self._rows(chosen._dataset)
        return max(rows) - min(rows) == 1

    def _rows(self, dataset: Any) -> list[int]:
        return [each or 0 for each in self._lengths(self._copy(dataset, **self._by_rows))]

    def _warn_of_remainder(self) -> None:
        """Equal shards stay as they are, since a step may gather tensors of one shape."""
        dataset = self.loader._dataset
        if not self._by_rows or dataset._plan.has_count_per_rank or dataset._preferences.streams:
            return
        kept = dataset._with_arguments("shard", remainder="keep")
        if (lost := sum(self._rows(kept)) - sum(self._rows(dataset))) > 0:
            warn(
                f"shard() leaves {lost} of the rows out of this evaluation, to make its shards "
                "equal. To evaluate each row once, leave shard() out or pass remainder='keep'."
            )

    def _give_up(self, cause: str) -> None:
        if not self._is_divided:
            raise UsageError(f"evaluating these shards would hang: {cause}. {_REMEDY}")
        warn(f"each rank evaluates every row, since {cause}. {_REMEDY}")
        self._share, self._is_divided = None, False
        self.length = self._lengths(self._whole)[self.rank]

    @property
    def sampler(self) -> Self:
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def _batches(self) -> Iterator[Any]:
        planned = None if self.trainer.state.fn == "fit" else self.loader._take_planned()
        epoch, states, sought = planned or (self._epoch, None, None)
        self._epoch = epoch + 1
        chosen = self._share or self._whole
        chosen._aim(epoch, states, sought)
        is_from_start = states is None and not sought
        with contextlib.closing(self._own(chosen, epoch, is_from_start)) as batches:
            first = list(itertools.islice(batches, 1))
            if self.length is not None or len(set(self.exchange(first.__len__))) == 1:
                while first:
                    yield first.pop()
                yield from batches
                return
        if self._share is None:
            self._give_up("a rank would get no batch")
        else:  # As from a source that cannot be split.
            self._take_turns()
        self._epoch = epoch
        yield from self._batches()

    def _own(self, chosen: Any, epoch: int, is_from_start: bool) -> Generator[Any, None, None]:
        stride = self._stride_of(chosen)
        with contextlib.closing(self._shown(chosen, epoch)) as batches:
            if self._tail is None or self.length is None or not is_from_start:
                yield from itertools.islice(batches, self.rank % stride, None, stride)
                return
            yield from itertools.islice(batches, self.length - 2)
            self._tail._aim(epoch, chosen._state(0), None)
        yield from self._shown(self._tail, epoch)
