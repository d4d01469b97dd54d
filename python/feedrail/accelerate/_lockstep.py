"""Gives all ranks equally many steps, from shards of any sizes."""

import contextlib
import dataclasses
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._errors import UsageError
from .._loader import Delivery, Loader, epoch_of
from .._loader.functions import INSTANCES
from .._loader.gathering import (
    check_same_plans,
    gathered,
    is_in_mid_pass,
    of_all_processes,
    states_in,
)
from ._peers import Peers


class Read(NamedTuple):
    batch: Any
    origin: tuple[int, int]  # The rank that read it, and how many it had read before.


@dataclasses.dataclass(frozen=True)
class Step:
    batch: Any
    origin: tuple[int, int]
    is_last: bool
    is_repeat: bool  # Another rank has this batch too, since the last step had too few.


@dataclasses.dataclass(frozen=True)
class _Place:
    state: dict[str, Any]
    needs_all_ranks: bool


class Lockstep:
    """Each rank reads one batch ahead. One that has run out is sent those that others hold."""

    def __init__(self, loader: Loader, peers: Peers, *, has_one_reader: bool) -> None:
        self.loader = loader
        self.peers = peers
        self.epoch = loader._batching.epoch  # Of the next pass.
        self._has_one_reader = has_one_reader
        self._reads = peers.rank == 0 or not has_one_reader
        self._ahead: Read | None = None
        self._is_mid_epoch = False
        # A state is costly and seldom wanted, so at first the mark is a number of batches ago.
        self._mark: int | _Place | UsageError | None = None
        self._start: tuple[int, Any, int | None] | None = None  # Of the last pass.
        if peers.world_size > 1:
            check_same_plans(of_all_processes(lambda: loader._state(0), peers.group))
        self.length = self._steps_for(loader._native.length(loader._rank()) if self._reads else 0)

    def steps_left(self) -> int | None:
        """Those of the next pass."""
        return self._steps_for(self._batches_left())

    def _batches_left(self) -> int | None:
        return self.loader._native.remaining(self.loader._rank()) if self._reads else 0

    def count(self) -> int | None:
        """The steps of an epoch, by running the plan without the collator."""
        like, batches = self.loader, 0
        if self._reads:
            blocks = Delivery(_core.BaseFormat.record_batch)
            with Loader._of(like._dataset, like._batching, blocks, _core.StatsSlot()) as loader:
                loader._trainer_rank = like._trainer_rank
                batches = sum(1 for _ in loader)
        return self._steps_for(batches)

    def _steps_for(self, batches: int | None) -> int | None:
        """The steps that it takes if each rank reads so many batches."""
        counts = list(self.peers.exchange(batches).values())
        return None if None in counts else -(-sum(counts) // len(counts))

    def set_epoch(self, epoch: int) -> None:
        self._settle_mark()
        self.loader.close()
        self.loader.set_epoch(epoch)
        if epoch != self.epoch:
            self._is_mid_epoch = False
        self.epoch, self._ahead, self._start = epoch, None, None

    def start_at(self, epoch: int, states: Any, sought: int | None) -> None:
        self.set_epoch(epoch)
        self.loader._aim(epoch, states, sought)
        self._is_mid_epoch = bool(sought) or is_in_mid_pass(states or ())

    def take_back(self) -> None:
        """Has the next pass start where the last did, unless it has been told another place."""
        if self._start is not None:
            self.start_at(*self._start)

    def steps(self) -> Generator[Step, None, None]:
        self.set_epoch(self.epoch)
        self._start = self.loader._take_planned()
        self.epoch += 1
        self._is_mid_epoch = True
        left = self._batches_left()
        with contextlib.closing(self._read()) as reads:
            self._ahead = next(reads, None)
            certain = self._certain_batches(left)
            while self._is_mid_epoch:
                own, self._ahead = self._ahead, next(reads, None)
                certain -= 1
                step = Step(*own, False, False) if own and certain > 0 else self._even(own, reads)
                self._is_mid_epoch = step is not None and not step.is_last
                if step is not None:
                    yield step

    def _certain_batches(self, left: int | None) -> float:
        """How many every rank is known to have. Up to there they need not talk."""
        # Even an endless share ends if it has no rows to repeat.
        never_ends = self.loader._dataset._plan.is_endless and self._ahead is not None
        return float(min(self.peers.exchange(math.inf if never_ends else left or 0).values()))

    def _read(self) -> Generator[Read, None, None]:
        if self._reads:
            with contextlib.closing(iter(self.loader)) as batches:
                for number, batch in enumerate(batches):
                    if isinstance(self._mark, int):
                        self._mark += 1
                    if self._mark == _core.REMEMBERED_BATCHES:
                        self._settle_mark()
                    yield Read(batch, (self.peers.rank, number))

    def _even(self, own: Read | None, reads: Iterator[Read]) -> Step | None:
        peers = self.peers
        while True:
            held = peers.exchange((own is not None, self._ahead is not None))
            idle = [rank for rank, (has_own, _) in held.items() if not has_own]
            donors = [rank for rank, (_, has_more) in held.items() if has_more]
            if not (idle and donors):
                break
            for donor, taker in zip(donors, idle, strict=False):
                if peers.rank == donor:
                    peers.send(self._ahead, taker)
                    self._ahead = next(reads, None)
                elif peers.rank == taker:
                    own = peers.receive(donor)
        busy = [rank for rank in held if rank not in idle]
        for number, taker in enumerate(idle if busy else ()):
            donor = busy[number % len(busy)]
            if peers.rank == donor:
                peers.send(own, taker)
            elif peers.rank == taker:
                own = peers.receive(donor)
        return None if own is None else Step(*own, not donors, peers.rank in idle)

    def _place(self, batches_ago: int) -> _Place:
        state = self.loader._full_state(batches_ago)
        is_counted = "origin" in (state["position"] or ())
        differs = INSTANCES in state or ((batches_ago > 0 or self._is_mid_epoch) and not is_counted)
        return _Place(state, differs or self._has_one_reader)

    def mark(self) -> None:
        """Remembers this place, for a state that is saved before the optimizer has stepped."""
        self._mark = int(self._ahead is not None)
        if self._ahead is None:
            self._settle_mark()

    def _settle_mark(self) -> None:
        if isinstance(self._mark, int):
            try:
                self._mark = self._place(self._mark)
            except UsageError as error:  # It matters only to one who saves.
                self._mark = error

    def unmark(self) -> None:
        self._mark = None

    def state(self, *, at_mark: bool) -> dict[str, Any]:
        """One that resumes all ranks."""
        place = self._mark if at_mark and self._mark is not None else int(self._ahead is not None)
        if isinstance(place, int):
            place = self._place(place)
        if isinstance(place, UsageError):
            raise place
        if self.peers.group is None or not place.needs_all_ranks:
            return place.state
        self.peers.meet_to_save()
        if self._has_one_reader:
            return dict(self.peers.exchange(place.state)[0])
        return gathered(lambda: place.state, self.peers.group)

    def load(self, state: Mapping[str, Any], allow: Sequence[str] = ()) -> None:
        self.loader.close()
        self.loader.load_state_dict(state, allow=allow)
        self.epoch = epoch_of(state)
        self._ahead = self._mark = self._start = None
        self._is_mid_epoch = is_in_mid_pass(states_in(state))

    def load_epoch(self, state: Any) -> bool:
        """Of a state of any dataset. False unless it is from between epochs and holds no more."""
        with contextlib.suppress(KeyError, TypeError, ValueError):
            states = states_in(state)
            if not is_in_mid_pass(states) and not any(INSTANCES in each for each in states):
                self.set_epoch(epoch_of(state))
                return True
        return False
