"""Fills out a short batch with repeats of its rows, and marks them."""

from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import SchemaError
from .arrays import from_flat, take, whole
from .kinds import Array


def filled(batch: Any, multiple: int, mask: str) -> Any:
    """For a batch of any format. If `mask` is a column already, its false rows stay false."""
    count = len(next(iter(batch.values()), ())) if isinstance(batch, dict) else len(batch)
    size = count + -count % multiple
    picks = np.arange(size) % max(count, 1)
    is_real = np.arange(size) < count
    if isinstance(batch, list):
        marks = _merged(mask, is_real, [row.get(mask, True) for row in batch], picks).tolist()
        return [batch[pick] | {mask: each} for pick, each in zip(picks, marks, strict=True)]
    if isinstance(batch, pa.Table):
        columns = {name: take(whole(batch[name]), picks) for name in batch.column_names}
        fields = {field.name: field for field in batch.schema} | {mask: pa.field(mask, pa.bool_())}
        marks = _merged(mask, is_real, batch[mask], picks) if mask in columns else is_real
        columns[mask] = from_flat(marks)
        return pa.Table.from_arrays([*columns.values()], schema=pa.schema(fields.values()))
    marks = _merged(mask, is_real, batch[mask], picks) if mask in batch else is_real
    if not isinstance(batch, dict):
        return batch.iloc[picks].reset_index(drop=True).assign(**{mask: marks})
    if count < size:
        batch = {
            name: column[picks] if isinstance(column, np.ndarray) else take(column, picks)
            for name, column in batch.items()
        }
    return batch | {mask: marks}


def _merged(mask: str, is_real: Array, column: Any, picks: Array) -> Array:
    marks = np.asarray(column)
    if marks.dtype != bool or marks.ndim != 1:
        raise SchemaError(
            f"pad_last_batch would add '{mask}', which is a column already, and not one of bools. "
            "Give it another name."
        )
    merged: Array = is_real & marks[picks]
    return merged
