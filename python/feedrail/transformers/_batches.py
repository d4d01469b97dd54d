"""Makes the Trainer's batches of a dataset."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import default_data_collator

from .._dataset import Dataset
from .._errors import SchemaError
from .._functions.random import rng
from .._loader import Loader
from .._loader.collators import is_collator
from .._loader.torch_draws import TorchDraws
from ..accelerate._prepared import loader_in


def is_ours(data: Any) -> bool:
    return isinstance(data, Dataset) or loader_in(data) is not None


def loader_for(trainer: Any, data: Any, batch_size: int, *, drop_last: bool) -> Loader:
    """A loader keeps its own batch size and collator."""
    if (loader := loader_in(data)) is not None:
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
    return made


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


class Repeat(dict[str, Any]):
    """Stands for a batch that another rank trains on. Its labels add nothing to a token count."""

    def __init__(self, batch: Any) -> None:
        super().__init__(batch)
        self.batch = batch
        for name in ("labels", "shift_labels"):
            if isinstance(self.get(name), torch.Tensor):
                self[name] = torch.full_like(self[name], -100, dtype=torch.int64)
