"""Keeps the rows that `pad_last_batch` repeats out of `evaluate` and `predict`.

Weights would not do: Keras counts such rows in its loss and in all but `weighted_metrics`.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import keras
import numpy as np

from ..._conversion.kinds import Array

Marked: TypeAlias = tuple[Any, Array]  # What a step takes, and which of its rows are real.


def real_rows(batches: Iterator[Marked]) -> Iterator[Any]:
    """For one device."""
    for batch, is_real in batches:
        if is_real.any():
            yield batch if is_real.all() else _picked(batch, is_real)


def placed_real_rows(batches: Iterator[Marked], is_global: bool, is_grouped: bool) -> Iterator[Any]:
    """For the devices of a distribution on JAX, each of which gets all of a batch that is cut."""
    from keras.src.backend.jax.trainer import _data_to_jax_arrays_on_devices as place
    from keras.src.trainers.data_adapters.data_adapter_utils import PartialBatchList

    mesh = keras.distribution.distribution().device_mesh
    everywhere = keras.distribution.TensorLayout((), mesh).backend_layout
    of_all = _of_all_processes if is_global else lambda array: array
    for batch, own in batches:
        if (is_real := of_all(own)).all():
            placed = place(batch)
        elif is_real.any():
            cut = _picked(_each(of_all, batch), is_real)
            placed = place(cut, _each(lambda _: everywhere, cut))
        else:
            continue
        yield PartialBatchList([placed]) if is_grouped else placed


def _each(change: Any, batch: Any) -> Any:
    return keras.tree.map_structure(change, batch, none_is_leaf=False)


def _picked(batch: Any, is_real: Array) -> Any:
    return _each(lambda array: np.asarray(array)[is_real], batch)


def _of_all_processes(array: Array) -> Array:
    """It travels as bytes, since JAX may narrow other types."""
    import jax
    from jax.experimental.multihost_utils import process_allgather

    rows = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
    layout = keras.distribution.distribution().get_data_layout(rows.shape).backend_layout
    join: Any = jax.make_array_from_process_local_data
    gathered = np.asarray(process_allgather(join(layout, rows), tiled=True))
    return gathered.view(array.dtype).reshape(len(gathered), *array.shape[1:])
