"""Validation, testing and prediction, in which each row comes once."""

import contextlib
import itertools
from collections.abc import Iterator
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
        if not is_plain and self.ranks > 1:
            if len(set(lengths)) > 1 or (None in lengths and self._share is not None):
                self._give_up(f"{type(strategy).__name__} needs equally many batches on all ranks")
        elif self._share is not None and 0 in lengths and any(lengths):
            self._give_up("a rank would get no batch")
        chosen = self._share or self._whole
        self.length = chosen._native.length(chosen._rank())

    def _give_up(self, cause: str) -> None:
        if self._share is None:
            raise UsageError(f"evaluating these shards would hang: {cause}. {_REMEDY}")
        warn(f"each rank evaluates every row, since {cause}. {_REMEDY}")
        self._share = None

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
        with contextlib.closing(self.loader._show(chosen, epoch)) as batches:
            first = list(itertools.islice(batches, 1))
            if self.length is not None or len(set(self.exchange(first.__len__))) == 1:
                while first:
                    yield first.pop()
                yield from batches
                return
        self._give_up("a rank would get no batch")
        self._whole._aim(epoch, None, None)
        yield from self.loader._show(self._whole, epoch)
