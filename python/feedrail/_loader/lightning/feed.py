"""What Lightning iterates over in the place of a loader."""

import abc
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ..._errors import UsageError, warn
from ..._plan.rank import running_distributed
from . import internals

T = TypeVar("T")


class Feed(abc.ABC):
    """It runs copies of the loader, so that the program's own use of that disturbs nothing."""

    batch_sampler = None

    def __init__(self, setup: internals.Setup, given: Any, loader: Any) -> None:
        self.given = given  # The loader, or what the program has put it in.
        self.loader = loader
        self.siblings = setup.loaders
        self.length: int | None = None
        self.on_measure: Callable[[], Feed | None] = lambda: None
        self._trainer = weakref.ref(setup.trainer)
        self._processes: int = setup.trainer.world_size
        group = setup.trainer.distributed_sampler_kwargs
        self.rank: int = group["rank"] if group else 0
        self.ranks: int = group["num_replicas"] if group else 1
        # A Trainer of one device may be among processes that something else has started.
        if group or (running_distributed() is None and "WORLD_SIZE" not in os.environ):
            loader._trainer_rank = self.rank, self.ranks
        self._whole = loader._copy()
        self._share = self._sharded() if self._should_shard() else None

    @property
    def trainer(self) -> Any:
        return self._trainer()

    def _sharded(self) -> Any:
        share = self.loader._copy(self.loader._dataset.shard(remainder="keep"))
        share._trainer_rank = self.rank, self.ranks
        return share

    def _should_shard(self) -> bool:
        if self.ranks == 1 or self.loader._dataset._plan.is_sharded:
            return False
        if not internals.shards_loaders(self.trainer):
            return False
        states = self.exchange(lambda: self._whole._state(0))
        if len({(state["plan"], state["files"]) for state in states}) == 1:
            return True
        warn(
            "the ranks' datasets differ in their files, steps or seeds, so each rank reads all of "
            "its own. To share one dataset out, build it alike on all ranks. If this is meant, "
            "pass use_distributed_sampler=False to the Trainer."
        )
        return False

    def exchange(self, work: Callable[[], T]) -> list[T]:
        """What `work` gives on each data-parallel rank. If it fails on one, all raise."""
        if self._processes == 1:
            return [work()]
        try:
            own = work()
        except Exception as error:
            self._gather((None, f"{type(error).__name__}: {error}"))
            raise
        replies = self._gather((self.rank, own))
        for process, (rank, reply) in enumerate(replies):
            if rank is None:
                raise UsageError(f"the loader of rank {process} failed with {reply}")
        by_rank = dict(reversed(replies))
        return [by_rank[rank] for rank in sorted(by_rank)]

    def _gather(self, own: Any) -> list[Any]:
        if (distributed := running_distributed()) is None:
            return [self.trainer.strategy.broadcast(own, each) for each in range(self._processes)]
        replies: list[Any] = [None] * self._processes
        distributed.all_gather_object(replies, own)
        return replies

    def _lengths(self, loader: Any) -> list[int | None]:
        return self.exchange(lambda: loader._native.length(loader._rank()))

    def __len__(self) -> int:
        length = (self.on_measure() or self).length
        if length is None:
            raise TypeError("this loader has no length.")
        return length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        if self.trainer is None or self.trainer.state.status != "running":
            given: Iterable[Any] = self.given
            return iter(given)  # A CombinedLoader of the program's still holds this feed.
        if isinstance(self.given, sys.modules["torch.utils.data"].DataLoader):
            return _as_data_loader(self.given, self._batches)
        return self._batches()

    @abc.abstractmethod
    def _batches(self) -> Iterator[Any]: ...


def _as_data_loader(given: Any, batches: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Treats batches as `given` would, but without its workers, which fetch ahead unseen."""
    from torch.utils import data

    class Batches(data.IterableDataset[Any]):
        def __iter__(self) -> Iterator[Any]:
            return batches()

    yield from data.DataLoader(
        Batches(), batch_size=None, collate_fn=given.collate_fn, pin_memory=given.pin_memory
    )
