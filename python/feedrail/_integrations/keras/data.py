"""What `Dataset.to_keras` returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from ..._errors import UsageError
from ..._loader import Loader
from ..._report.stats import Stats
from ..arrays import ArrayFeed
from .adapters import Arranger, Evaluation, Training
from .backends import current_spread, how_to_widen
from .calls import Call
from .course import Course, length_of
from .roles import Roles

_FORMAT = "feedrail.keras_state"
_VERSION = 1


class KerasData(DataAdapter):  # type: ignore[misc]
    """Batches for `fit`, `evaluate` and `predict`. Iterating over it gives them as NumPy arrays."""

    def __init__(self, dataset: Any, roles: Roles, options: Mapping[str, Any]) -> None:
        self._dataset, self._roles, self._options = dataset, roles, options
        self._set_up(options)

    def _set_up(self, options: Mapping[str, Any]) -> None:
        self._spread = current_spread()
        has_hooks = options["collate_fn"] is not None or options["finalize_fn"] is not None
        only = None if has_hooks else self._roles.columns()
        if only is not None and isinstance(mask := options["pad_last_batch"], str):
            only.append(mask)
        feed = ArrayFeed(self._dataset, options, self._spread, only)
        self._arranger = Arranger(feed, self._roles, self._spread, options["pad_last_batch"])
        self._course = Course(feed.loader(feed.delivery))

    def _current(self) -> Course:
        """The distribution may have been set since, as by `with distribution.scope()`."""
        if current_spread() != self._spread:
            old = self._course
            is_used = old.is_placed or old.loader._run is not None
            state = old.loader_state() if is_used else None
            self.close()
            self._set_up({**self._options, "epoch": old.loader._batching.epoch})
            new = self._course
            if state is not None and state["position"] is None:
                new.loader.set_epoch(state["epoch"])
            elif state is not None:
                new.loader.load_state_dict(state)
            new.is_placed, new.epoch, new.step = old.is_placed, old.epoch, old.step
        self._arranger.feed.dense.how_to_widen = how_to_widen()
        return self._course

    @property
    def _loader(self) -> Loader:
        return self._current().loader

    @property
    def num_batches(self) -> int | None:
        """The batches in an epoch, or None where only running could tell."""
        course = self._current()
        if (call := Call.beginning()) is None:
            return length_of(course.loader)
        self._arranger.feed.check_rows()
        if call.trains:
            adapter: Training | Evaluation = Training(call, self._arranger, course)
        else:
            adapter = Evaluation(call, self._arranger, course.loader)
        call.hand_to(adapter)
        return adapter.num_batches

    def _refuse(self, *arguments: object, **options: object) -> Any:
        raise UsageError(
            f"Keras {keras.__version__} uses its data in a way that to_keras does not know. "
            "Upgrade Feedrail, or use a Keras that its manual names."
        )

    # Each call of Keras gets an adapter of its own in this one's place.
    get_numpy_iterator = get_jax_iterator = get_tf_dataset = get_torch_dataloader = _refuse

    def __iter__(self) -> Iterator[Any]:
        course = self._current()
        self._arranger.feed.check_rows()
        course.close()
        course.is_placed = False
        yield from self._arranger.all(iter(course.loader))

    def __len__(self) -> int:
        """The batches in an epoch. Raises TypeError where only running could tell."""
        return len(self._loader)

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch, whatever `initial_epoch` says."""
        course = self._current()
        is_loaded = course.is_placed and course.loader_state()["epoch"] == epoch
        if not is_loaded:
            course.loader.set_epoch(epoch)
            course.place(course.epoch)

    def state_dict(self, *, gather: bool = False) -> dict[str, Any]:
        """Where training stands, as JSON data. Its "initial_epoch" is for the `fit` that resumes.

        Args:
            gather: As for `Loader.state_dict`.
        """
        course = self._current()
        state = course.loader._gathered(course.loader_state) if gather else course.loader_state()
        epoch, step = course.next_step(state["states"][0] if gather else state)
        position = {"initial_epoch": epoch, "step": step, "loader": state}
        return {"format": _FORMAT, "version": _VERSION, **position}

    def load_state_dict(self, state: Mapping[str, Any], *, allow: Sequence[str] = ()) -> None:
        """Has the next `fit` begin with the first batch that had not been trained on."""
        if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
            raise TypeError("load_state_dict takes what state_dict() of to_keras() returned.")
        numbers = [state.get(key) for key in ("version", "initial_epoch", "step")]
        if not all(type(each) is int and each >= 0 for each in numbers) or "loader" not in state:
            raise UsageError(
                "the loader state is damaged: a field is missing or of the wrong kind. Use an "
                "earlier checkpoint."
            )
        if state["version"] > _VERSION:
            raise UsageError(
                "the loader state is from a newer version of Feedrail. Upgrade Feedrail."
            )
        course = self._current()
        course.loader.load_state_dict(state["loader"], allow=allow)
        course.place(state["initial_epoch"], state["step"])

    def stats(self) -> Stats:
        """The statistics of the training pass that was started last."""
        return self._course.loader.stats()

    def close(self) -> None:
        """Ends the pass in progress and frees what it holds."""
        self._course.close()
        self._course.loader.close()

    def __repr__(self) -> str:
        return f"KerasData({self._dataset!r})"
