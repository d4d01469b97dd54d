"""A training loader's passes, and where it stood after each batch that may yet be saved."""

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import Any, Protocol

from ... import _core
from ..._errors import UsageError
from ..._plan.rank import running_distributed
from ..functions import ARGUMENTS, INSTANCES
from ..gathering import is_in_mid_pass, states_in
from . import internals
from .feed import Feed
from .lending import Lending
from .places import Place, State, joined

KEY = "lightning"  # In a gathered state, what only a feed needs.
_PENDING = 3  # So many of the last batches may be fetched, in a step, or just trained on.


class Run(Protocol):
    """What a feed needs to know of the call of `fit`."""

    is_open: bool  # Whether an epoch is in progress.
    is_over: bool  # Whether its last batch has been trained on.

    @property
    def goes_on_with_next_epoch(self) -> bool: ...
    def applied(self) -> int: ...
    def is_attached(self) -> bool: ...
    def replan(self) -> None: ...


class TrainingFeed(Feed):
    """All ranks get equally many batches: one that has run out borrows those of others, and gets a
    stand-in when none is left.

    A checkpoint may be written by one rank alone, so saving must not wait for others. Where one
    rank's state does not tell where all are, and neither do counts, they exchange theirs with each
    batch.
    """

    def __init__(self, setup: internals.Setup, given: Any, loader: Any, run: Run) -> None:
        super().__init__(setup, given, loader)
        self._run = run
        lengths = self._lengths(self._share or self._whole)
        can_lend = self.ranks > 1 and len(self.siblings) == 1 and running_distributed() is not None
        self._lending = Lending(self.rank, self._gather(self.rank)) if can_lend else None
        self.length = self._usual_length = self._steps(lengths)
        if self.length is not None and len(set(lengths)) > 1:
            self._refuse_if_one_of_several()
        self.stand_ins: set[int] = set()  # Like `fetched`, they count from 1 in each epoch.
        self.fetched = 0
        self.start = Place(self.first_epoch())
        self._places: dict[int, Place] = {}  # By the batches that were fetched before them.
        self._running: Any = None
        self._seeker: Any = None  # A copy that works out states, and never runs.
        self._is_aimed = False
        self._counts: list[int | None] = []  # What each rank has left at the start of the pass.
        self._iteration: object = None
        self._next = self.start  # Of the pass that follows within this epoch of Lightning's.

    def _steps(self, counts: list[Any]) -> int | None:
        """If each rank reads so many batches."""
        if None in counts:
            return None
        return int(max(counts) if self._lending is None else -(-sum(counts) // len(counts)))

    def first_epoch(self) -> int:
        return int(self.trainer.current_epoch + self.loader._batching.epoch)

    def following(self) -> Place:
        """The start of Lightning's next epoch."""
        return Place(self._place(self._run.applied()).epoch + 1)

    def take_planned(self) -> bool:
        """Starts where the program has told the loader to. False if that changes nothing."""
        planned = self.loader._take_planned(self.start.epoch)
        if planned is None or planned == (self.start.epoch, None, None):
            return False
        self.start = Place(*planned)
        return True

    def begin(self, done: int) -> None:
        """Prepares an epoch, of which Lightning counts `done` batches as over."""
        self.loader._driver = self
        self._rewind()
        self._aim(self.start)
        self.length = self._usual_length
        if self.length is not None and (left := self._steps(self._counts)) is not None:
            is_short = self.start.has_cycled or self.start.has_ended
            self.length = min(self.length, done) if is_short else done + left

    @property
    def has_begun(self) -> bool:
        return self._iteration is not None

    def _rewind(self) -> None:
        self.fetched, self.stand_ins, self._iteration = 0, set(), None
        self._places, self._next = {0: self.start}, self.start

    def _aim(self, place: Place) -> None:
        def aim() -> tuple[int | None, Place]:
            self._running = running = self._loader_at(place)
            left = running._native.remaining(running._rank())
            return left and -(-left // self._stride), self._own_place(place, 0)

        self._counts, owns = map(list, zip(*self.exchange(aim), strict=True))
        if not self.fetched and not place.has_ended:
            self._places[0] = joined(owns)
        self._is_aimed = True

    def _loader_at(self, place: Place) -> Any:
        if self._running is not None:
            self._running.close()
        usual, states = self._share or self._whole, place.read()
        if not states:
            usual._aim(place.epoch, None, place.sought)
            return usual
        epoch = min(state["epoch"] for state in states)
        is_begun = is_in_mid_pass(states)
        lacks_shard = place.is_of_share and not self.loader._dataset._plan.is_sharded
        theirs = (self._share or self._sharded()) if lacks_shard else self._whole
        if len({state["rank"] for state in states}) < len(states):  # Each had a dataset of its own.
            if len(states) != self.ranks and is_begun:
                raise UsageError(
                    f"the checkpoint is from mid-epoch of {len(states)} ranks with a dataset each, "
                    f"so it cannot resume on {self.ranks}. Use one from an epoch's end."
                )
            states = [states[self.rank % len(states)]]
        if is_begun:
            theirs._load(states, allows_weights=not place.is_saved)
            theirs.set_epoch(epoch)
            return theirs
        if place.is_saved and any(INSTANCES in state for state in states):
            with contextlib.suppress(ValueError):  # Each epoch may have a dataset of its own.
                theirs.load_state_dict(states)
        usual._aim(epoch, None, None)
        return usual

    @property
    def _stride(self) -> int:
        """A pass that began without shards goes on so."""
        return self._stride_of(self._running)

    def _own_place(self, start: Place, batches_ago: int) -> Place:
        place = Place(start.epoch, has_cycled=start.has_cycled)
        place.is_of_share = self._running is not self._whole
        try:
            place.states = [json.dumps(self._running._full_state(batches_ago))]
        except ValueError as error:  # It matters only to one who saves a state.
            place.refusal = str(error)
        return place

    def _place(self, batches: int) -> Place:
        batches = min(batches, self.fetched)
        place = self._places.get(batches, self.start)
        if batches and place.states is None and place.sought is None and place.refusal is None:
            place = self._places[batches] = self._own_place(place, self.fetched - batches)
        return place

    def _keep_places(self, before_another_pass: bool) -> None:
        applied = min(self._run.applied(), self.fetched)
        for batches in list(self._places):
            if batches != applied and batches <= self.fetched - _PENDING:
                del self._places[batches]
            elif before_another_pass or self.fetched - batches >= _core.REMEMBERED_BATCHES - 1:
                self._place(batches)

    def _batches(self) -> Iterator[Any]:
        if not self._run.is_attached():  # Lightning's Tuner sets callbacks aside.
            yield from (self._share or self._whole)._received()
            return
        if not self._run.is_open or self._run.is_over:
            return
        if (iteration := internals.iteration(self.trainer)) is not self._iteration:
            if self.has_begun:
                self._rewind()
            self._iteration = iteration
            if self.start.has_cycled or self.start.has_ended:
                # Lightning must learn again that this loader has been through, and may cycle it.
                epoch = self.start.epoch + self.start.has_ended
                self._next = dataclasses.replace(self.start, epoch=epoch, has_cycled=True)
                return
        start, self._next = self._next, Place(self._next.epoch + 1, has_cycled=True)
        if not self._is_aimed:
            self._keep_places(before_another_pass=True)
            self._aim(start)
        self._is_aimed = False
        with contextlib.closing(self._shown(self._running, start.epoch)) as batches:
            yield from self._in_step(batches, start)

    def _in_step(self, batches: Iterator[Any], start: Place) -> Iterator[Any]:
        exchanges, stride = self.ranks > 1, self._stride
        reckoned = range(0)  # The steps after which counts tell where all ranks are.
        last: list[Any] = []
        own: list[Any] = []  # This rank's batch, if it has one.

        def fetch() -> tuple[bool, Place]:
            own[:] = list(itertools.islice(batches, stride))[self.rank % stride :][:1]
            place = Place(start.epoch, has_cycled=start.has_cycled)
            return bool(own), self._own_place(start, 0) if exchanges else place

        for index in itertools.count():
            self._keep_places(before_another_pass=False)
            if index in reckoned:
                own[:] = itertools.islice(batches, 1)
                if not own:  # The loader was closed.
                    return
                self.fetched += 1
                self._places[self.fetched] = Place(
                    start.epoch, sought=index + 1, has_cycled=start.has_cycled
                )
                yield own[0]
                continue
            have, places = zip(*(self.exchange(fetch) if exchanges else [fetch()]), strict=True)
            if not any(have):
                return
            if not all(have):
                self._refuse_if_one_of_several()
                if self._lending is not None and stride == 1:
                    own[:] = self._lending.even(have, own, batches, self.exchange)
                    places = tuple(self.exchange(lambda: self._own_place(start, 0)))
            place = places[0]
            if exchanges:
                place = joined(places)
                exchanges = index > 0 or not self._needs_no_exchange(place)
                if exchanges and index == 0 and self._can_reckon(start, place):
                    reckoned = range(min(each or 0 for each in self._counts) - 1)
                last = own[:] or last or [self._any_batch()]
            self.fetched += 1
            self._places[self.fetched] = place
            if not own:
                self.stand_ins.add(self.fetched)
            yield (own or last)[0]

    def _refuse_if_one_of_several(self) -> None:
        """A stand-in would cancel the gradients of the other loaders' rows too."""
        if len(self.siblings) > 1:
            raise UsageError(
                "one of several training loaders has more batches on some ranks than on others. "
                "Give it equal shards: shard(), with rows_per_rank if it filters."
            )

    def _needs_no_exchange(self, place: Place) -> bool:
        """Judged after a pass's first batch, from what all ranks know."""
        is_endless = self.loader._dataset._plan.is_endless
        if len(set(self._counts)) > 1 or (None in self._counts and not is_endless):
            return False
        if self._stride > 1 or self._keeps_state():
            return False
        states = place.read()
        return len(states) <= 1 or all("legs" in (state["position"] or ()) for state in states)

    def _can_reckon(self, start: Place, first: Place) -> bool:
        """Whether any rank can find each one's state by seeking, as in a fresh pass over shards."""
        plan, states = self._running._dataset._plan, first.read()
        if start.sought or is_in_mid_pass(start.read()) or plan.given_rank or plan.is_bucketed:
            return False
        sameness = [(each["plan"], each["files"], each.get(ARGUMENTS)) for each in states]
        ranks = [each["rank"] for each in states]
        return ranks == list(range(self.ranks)) and sameness == sameness[:1] * self.ranks

    def _any_batch(self) -> Any:
        spare = self._copy(self.loader._dataset)
        spare._trainer_rank, spare._dataset_stats = (0, 1), _core.StatsSlot()
        with contextlib.closing(spare._received()) as batches:
            for batch in batches:
                return batch
        raise UsageError(f"rank {self.rank} has no rows to train on. Use fewer devices.")

    def replan(self) -> None:
        self._run.replan()

    def _saved(self) -> tuple[Place, list[State]]:
        place = self._place(self._run.applied())
        if self._run.is_over and not place.has_ended:
            place = Place(place.epoch, self._states_at(Place(place.epoch + 1)))
            place.is_of_share = self._share is not None
        elif place.refusal is not None:
            raise UsageError(place.refusal)
        elif place.states is None:
            place = dataclasses.replace(place, states=self._states_at(place))
            place.is_of_share = self._share is not None
        return place, place.read()

    def _states_at(self, place: Place) -> list[State | str]:
        """One stands for all ranks at an epoch's start."""
        if self._seeker is None:
            self._seeker = self._copy((self._share or self._whole)._dataset)
        self._seeker._aim(place.epoch, None, place.sought or 0)
        states = []
        for rank in range(self.ranks) if place.sought and self.ranks > 1 else [self.rank]:
            self._seeker._trainer_rank = self._own_rank and (rank, self.ranks)
            states.append(self._seeker._full_state(0))
        return states

    def own_state(self) -> State:
        states = self._saved()[1]
        return states[self.rank % len(states)]

    def state_dict(self) -> State:
        place, states = self._saved()
        moves_on = self._run.goes_on_with_next_epoch
        ours = {
            "epoch": place.epoch + moves_on,
            "first_epoch": self.loader._batching.epoch,
            "has_cycled": place.has_cycled and not moves_on,
            "is_of_share": place.is_of_share,
            "is_over": self._run.is_over and not moves_on,
        }
        return {"format": "feedrail.loader_states", "version": 1, "states": states, KEY: ours}

    def load_state_dict(self, state: Any) -> None:
        states: list[Any] = [dict(each) for each in states_in(state)]
        try:
            ours = state.get(KEY) or {"epoch": min(each["epoch"] for each in states)}
            self.start = Place(
                int(ours["epoch"]),
                states,
                has_cycled=bool(ours.get("has_cycled")),
                is_of_share=bool(ours.get("is_of_share")),
                is_saved=True,
            )
            is_between = not (is_in_mid_pass(states) or self.start.has_ended)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UsageError(
                "the loader state is damaged: a field is missing or of the wrong kind. Use an "
                "earlier checkpoint."
            ) from None
        first = self.loader._batching.epoch
        if is_between and ours.get("first_epoch", first) != first:
            self.start = Place(self.first_epoch())
        self.loader._take_planned()
