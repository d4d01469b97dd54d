"""The data adapters that serve one call of `fit`, `evaluate` or `predict`.

A `PyDataset` cannot serve: Keras takes one without a length for endless, so that it has no way
to end an epoch.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from ..._conversion.kinds import fixed_shape
from ..._conversion.narrowing import is_numeric
from ..._errors import SchemaError, UsageError
from ..._loader import Loader
from ..arrays import ArrayFeed
from ..spread import SameShapes, Spread, indivisible
from . import repeats
from .backends import tf_dataset
from .calls import Call, training_epoch
from .course import Course, length_of
from .roles import Roles


class Arranger:
    """Makes what a step takes of what the loader gives."""

    def __init__(self, feed: ArrayFeed, roles: Roles, spread: Spread, mask: str | None) -> None:
        self.feed, self._roles, self.spread, self.mask = feed, roles, spread, mask

    def all(self, batches: Iterator[Any], call: Call | None = None) -> Iterator[Any]:
        return (arranged for arranged, _ in self._beside_batches(batches, call))

    def marked(self, batches: Iterator[Any], call: Call) -> Iterator[repeats.Marked]:
        for arranged, batch in self._beside_batches(batches, call):
            if not isinstance(batch, Mapping) or self.mask not in batch:
                raise UsageError(
                    "evaluate and predict leave out the rows that pad_last_batch repeats, so "
                    f"collate_fn and finalize_fn must return a dict that still has '{self.mask}'. "
                    "Name the model's columns with to_keras(x=..., y=...)."
                )
            yield arranged, np.asarray(batch[self.mask], bool)

    def _beside_batches(
        self, batches: Iterator[Any], call: Call | None
    ) -> Iterator[tuple[Any, Any]]:
        shapes = SameShapes()
        for batch in batches:
            arranged = self._one(batch, call)
            shapes.next_batch()
            for array in keras.tree.flatten(arranged):
                if array is not None and len(array) % self.spread.parts:
                    raise indivisible("this batch", len(array), self.spread.parts)
                if array is not None and self.spread.is_global and self.spread.world > 1:
                    shapes.check("an array of this batch", (1, *array.shape[1:]))
            yield arranged, batch

    def _one(self, batch: Any, call: Call | None) -> Any:
        arranged = _with_text(self._roles.arranged(batch, self.mask), batch)
        if call is None:
            return arranged
        x, y, weights = keras.utils.unpack_x_y_sample_weight(arranged)
        if y is None and (call.needs_labels or call.class_weight is not None):
            columns = f" Its columns are {list(batch)}." if isinstance(batch, Mapping) else ""
            raise UsageError(
                "the batch has no labels. Name them with to_keras(x=..., y=...), or pass a "
                f"collate_fn that returns (x, y).{columns}"
            )
        if call.class_weight is None:
            return arranged
        if weights is not None:
            raise UsageError("fit takes class_weight, or batches with a sample_weight, not both.")
        return x, y, data_adapter_utils.class_weight_to_sample_weights(y, call.class_weight)

    def free_lengths(self, batch: Any, arranged: Any) -> Any:
        """For each array of `arranged`, whether it is padded to its batch's longest row."""
        paddings = self.feed.dense.paddings
        if not isinstance(batch, Mapping):
            return keras.tree.map_structure(lambda _: paddings.has_free_length(), arranged)
        schema = self.feed.dataset._plan.schema()
        fixed = {field.name for field in schema or () if fixed_shape(field.type)}
        free = {
            id(array)
            for name, item in batch.items()
            if paddings.has_free_length(name) and name not in fixed
            for array in keras.tree.flatten(item)
        }
        return keras.tree.map_structure(lambda array: id(array) in free, arranged)


def _with_text(value: Any, batch: Any) -> Any:
    """Lists of strings become arrays, which only TensorFlow takes."""
    if isinstance(value, Mapping):
        return {key: _with_text(item, batch) for key, item in value.items()}
    is_array = isinstance(value, np.ndarray)
    if isinstance(value, list) and all(isinstance(item, str | bytes | None) for item in value):
        text = np.array(value, object)
    elif isinstance(value, list | tuple):
        return tuple(_with_text(item, batch) for item in value)
    elif is_array and not is_numeric(value.dtype):
        text = value.astype(object)
    else:
        return value
    takes_text = keras.backend.backend() == "tensorflow"
    if takes_text and all(isinstance(item, str | bytes) for item in text.flat):
        return text
    items = batch.items() if isinstance(batch, Mapping) else ()
    what = next((f"column '{name}'" for name, item in items if item is value), "the batch")
    raise SchemaError(
        f"{what} holds {next(iter(text.flat), None)!r:.40} and the like, of which Keras on "
        f"{keras.backend.backend()} makes no tensor. Turn them into numbers, pad rows of numbers "
        "with pad_value, or name the model's columns with to_keras(x=...)."
    )


def _no_batch() -> UsageError:
    return UsageError("the dataset gives no batch: it has no rows, or drop_last leaves them out.")


class _Adapter(DataAdapter):  # type: ignore[misc]
    def __init__(self, call: Call, arranger: Arranger, length: int | None) -> None:
        self._call, self._arranger, self._length = call, arranger, length
        self._epoch: Iterator[Any] | None = None

    def _samples(self, count: int) -> list[Any]:
        """The first batches, for Keras to see their shapes."""
        raise NotImplementedError

    @property
    def num_batches(self) -> int | None:
        return self._length

    @property
    def batch_size(self) -> None:
        return None

    def _begin(self, batches: Iterator[Any], is_whole: bool = True) -> None:
        """Takes the first batch now: on JAX, a model loses its weights if its first step fails."""
        arranged = self._for_steps(batches)
        first = collections.deque(itertools.islice(arranged, 1))
        if is_whole and not first:
            raise _no_batch()
        self._epoch = itertools.chain((first.pop() for _ in range(len(first))), arranged)
        self._call.expect(self._length if is_whole else None)

    def _for_steps(self, batches: Iterator[Any]) -> Iterator[Any]:
        return self._arranger.all(batches, self._call)

    def on_epoch_end(self) -> None:
        self._epoch = None

    def _arranged(self) -> Iterator[Any]:
        """A generator, since Keras also makes iterators that it never uses."""
        yield from self._epoch or self._for_steps(iter(self._some(1)))

    def _some(self, count: int) -> list[Any]:
        if not (samples := self._samples(count)):
            raise _no_batch()
        return samples

    def get_numpy_iterator(self) -> Any:
        return data_adapter_utils.get_numpy_iterator(self._arranged())

    def get_jax_iterator(self, super_batch: int | None = None) -> Any:
        batches = data_adapter_utils.get_jax_iterator(self._arranged())
        if not super_batch:
            return batches
        return data_adapter_utils.super_batch_iterator(batches, super_batch)

    def get_torch_dataloader(self) -> Any:
        return data_adapter_utils.get_torch_dataloader(self._arranged())

    def get_tf_dataset(self) -> Any:
        samples = self._some(2)
        arranged = list(self._arranger.all(iter(samples), self._call))
        free = self._arranger.free_lengths(samples[0], arranged[0])
        is_sharded = self._arranger.feed.dataset._plan.is_sharded
        return tf_dataset(self._arranged, arranged, free, is_sharded)


class Training(_Adapter):
    def __init__(self, call: Call, arranger: Arranger, course: Course) -> None:
        super().__init__(call, arranger, call.steps or length_of(course.loader))
        self._course = course
        self._has_begun = False

    def on_epoch_begin(self) -> None:
        if (now := training_epoch()) is None:
            self._call.expect(None)  # There may be fewer samples than `steps_per_execution`.
            return
        epoch, callbacks = now
        if not self._has_begun:
            self._has_begun = True
            self._course.line_up(epoch, self._call.steps)
            others = [each for each in callbacks.callbacks if not isinstance(each, _Counter)]
            callbacks.callbacks[:] = [_Counter(self._course), *others]
        is_resumed = self._course.is_placed
        self._course.begin(epoch)
        self._begin(self._course.batches(), is_whole=not is_resumed)

    def _samples(self, count: int) -> list[Any]:
        return self._course.peek(self._call.initial_epoch, self._call.steps, count)


class _Counter(keras.callbacks.Callback):  # type: ignore[misc]
    """Keras takes batches ahead of its steps. This comes first, so that others save what is so."""

    def __init__(self, course: Course) -> None:
        super().__init__()
        self._course = course

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._course.trained(batch + 1)


class Evaluation(_Adapter):
    """Reads the first epoch each time, with a loader of its own, so training is not disturbed."""

    def __init__(self, call: Call, arranger: Arranger, loader: Loader) -> None:
        dataset = loader._dataset
        if call.steps is None and dataset._plan.is_endless:
            raise UsageError("the dataset is endless. Pass steps, or validation_steps to fit.")
        self._loader = Loader._of(dataset, loader._batching, loader._delivery, dataset._stats)
        self._loader._trainer_rank = loader._trainer_rank
        length = call.steps if dataset._plan.is_endless else length_of(self._loader)
        super().__init__(call, arranger, length and min(length, call.steps or length))
        spread = arranger.spread
        # Processes on torch must take equally many steps, and one may have nothing but repeats.
        self._cuts = arranger.mask is not None and (spread.is_global or not spread.in_step)
        self._places = self._cuts and (spread.is_global or spread.parts > 1)
        if self._places:
            call.take_placed(self._arranged)

    def _for_steps(self, batches: Iterator[Any]) -> Iterator[Any]:
        if not self._cuts:
            return super()._for_steps(batches)
        marked = self._arranger.marked(batches, self._call)
        if not self._places:
            return repeats.real_rows(marked)
        is_grouped = self._call.iterator.steps_per_execution > 1
        return repeats.placed_real_rows(marked, self._arranger.spread.is_global, is_grouped)

    def get_jax_iterator(self, super_batch: int | None = None) -> Any:
        if not self._places:
            return super().get_jax_iterator(super_batch)
        samples = self._arranger.all(iter(self._some(1)), self._call)  # Keras only builds on it.
        return data_adapter_utils.get_jax_iterator(samples)

    def _batches(self) -> Iterator[Any]:
        self._loader.set_epoch(self._loader._batching.epoch)
        with contextlib.closing(iter(self._loader)) as batches:
            yield from itertools.islice(batches, self._call.steps)

    def _samples(self, count: int) -> list[Any]:
        return list(itertools.islice(self._batches(), count))

    def on_epoch_begin(self) -> None:
        self._begin(self._batches())
        if self._cuts:
            self._call.expect(None)

    def on_epoch_end(self) -> None:
        super().on_epoch_end()
        self._loader.close()
