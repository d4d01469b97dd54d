"""Where in a pass a training loader stood."""

import dataclasses
import json
from typing import Any

State = dict[str, Any]


@dataclasses.dataclass
class Place:
    """A point in a pass."""

    epoch: int
    states: list[State | str] | None = None  # Of one rank or all, as they are or as JSON.
    sought: int | None = None  # Without states, the batch at which every rank stands.
    has_cycled: bool = False  # Whether an earlier pass has ended in this epoch of Lightning's.
    is_of_share: bool = False  # Whether the states are of the shard that the feed added.
    is_saved: bool = False  # Whether they come from a checkpoint.
    refusal: str | None = None  # Why there are none.

    def read(self) -> list[State]:
        states = [json.loads(each) if isinstance(each, str) else each for each in self.states or ()]
        return states[:1] if all(each == states[0] for each in states) else states

    @property
    def has_ended(self) -> bool:
        return bool(self.states) and all(each["epoch"] > self.epoch for each in self.read())


def joined(places: Any) -> Place:
    """Of all ranks, from each one's own."""
    refused: Place | None = next((each for each in places if each.refusal is not None), None)
    states = [state for each in places for state in each.states or ()]
    return refused or dataclasses.replace(places[0], states=states)
