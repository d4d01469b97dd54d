"""Makes the Trainer's batches of a dataset."""

import dataclasses
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from transformers import default_data_collator

from .._dataset import Dataset
from .._errors import SchemaError, UsageError
from .._functions.random import rng
from .._loader import Loader
from .._loader.collators import is_collator
from .._loader.torch_draws import TorchDraws
from ..accelerate._sharding import loader_in

_COLLATING = threading.RLock()  # Training and evaluation share a collator, and overlap.


def is_ours(data: Any) -> bool:
    return isinstance(data, Dataset) or loader_in(data) is not None


def loader_for(trainer: Any, data: Any, batch_size: int, *, drop_last: bool) -> Loader:
    """A loader keeps its own batch size and collator."""
    if (loader := loader_in(data)) is not None:
        if trainer._has_own_collator and loader._delivery.collate is None:
            raise UsageError(
                "a loader makes its own batches, so data_collator would never be called. Pass the "
                "Dataset itself, or give the collator to iter_torch_batches as collate_fn."
            )
        return loader
    without_unused: Callable[[Any], Any] = trainer._get_collator_with_removed_columns
    options: dict[str, Any]
    if trainer.data_collator is default_data_collator:
        collate = without_unused(lambda batches: _model_inputs(*batches))
        options = {"collate_fn": lambda columns: collate([columns])}
    else:
        options = {
            "collate_fn": without_unused(_repeatable(trainer.data_collator)),
            "batch_format": "rows",
        }
    if not data._plan.is_bucketed:
        options |= {"batch_size": batch_size, "drop_last": drop_last}
    pins = trainer.args.dataloader_pin_memory and trainer.args.device.type == "cuda"
    made: Loader = data.iter_torch_batches(pin_memory=pins, epoch=0, **options)
    if trainer.data_collator is not default_data_collator:
        in_turn = _taking_turns(made._delivery.collate)
        made._delivery = dataclasses.replace(made._delivery, collate=in_turn)
    return made


def _taking_turns(collate: Any) -> Callable[[Any], Any]:
    """A collator was written for one call at a time. A tokenizer keeps each call's settings."""

    def collated(batch: Any) -> Any:
        with _COLLATING:
            return collate(batch)

    return collated


def _repeatable(collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A collator runs on other threads, where torch's global generator is not its to use."""
    if is_collator(collate):  # The loader sees to those of transformers.
        return collate

    def collated(rows: Any) -> Any:
        with TorchDraws(int(rng().integers(2**63))):
            return collate(rows)

    return collated


def _model_inputs(columns: dict[str, Any]) -> dict[str, Any]:
    """What `default_data_collator` would make of the rows, without an object for each token."""
    inputs = {}
    for name, values in columns.items():
        if values.dtype == object:
            if all(isinstance(value, str | None) for value in values):
                continue
            values = _stacked(name, values)
        if values.dtype.kind in "iu" and values.ndim <= 2:  # Images keep their type.
            values = values.astype(np.int64, copy=False)
        elif values.dtype == np.float64:
            values = values.astype(np.float32)
        inputs["labels" if name in ("label", "label_ids") else name] = values
    return inputs


def _stacked(name: str, rows: Any) -> Any:
    arrays = [_stacked(name, row) if _holds_arrays(row) else row for row in rows]
    if len({getattr(row, "shape", None) for row in arrays}) > 1 or arrays[0] is None:
        raise SchemaError(
            f"the rows of column {name!r} differ in length, or some are null. Give the Trainer a "
            "data_collator that pads, or a loader: ds.iter_torch_batches(pad_value=...)."
        )
    return np.ma.stack(arrays) if any(map(np.ma.is_masked, arrays)) else np.stack(arrays)


def _holds_arrays(row: Any) -> bool:
    return isinstance(row, np.ndarray) and row.dtype == object and len(row) > 0


def as_a_model_takes(batch: Any) -> Any:
    """A loader's own batch, with tensors for arrays and the labels that a collator would give."""
    if type(batch) is not dict:
        return batch
    inputs = {}
    for name, value in batch.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            value = torch.as_tensor(value)
        if name in ("label", "label_ids") and "labels" not in batch:
            name = "labels"
        is_signed = isinstance(value, torch.Tensor) and value.dtype in (torch.int16, torch.int32)
        inputs[name] = value.long() if name == "labels" and is_signed else value
    return inputs


def without_labels(batch: Any) -> Any:
    """Stands in for a batch while the Trainer counts a step's tokens, and adds none."""
    if not isinstance(batch, Mapping):
        return batch
    return dict(batch) | {
        name: torch.full_like(batch[name], -100, dtype=torch.int64)
        for name in ("labels", "shift_labels")
        if isinstance(batch.get(name), torch.Tensor)
    }
