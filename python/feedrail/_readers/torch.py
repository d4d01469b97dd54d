"""A map-style PyTorch dataset as a source."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .._arguments import explains_ray_arguments
from .._conversion.results import Results
from .._conversion.snapshots import is_image
from .._dataset import Dataset
from .._errors import SchemaError
from .._functions.options import Compute, apply_function
from .._torch import require_torch
from .memory import _from_tables


@explains_ray_arguments
def from_torch(
    dataset: Any,
    *,
    compute: Compute = "threads",
    concurrency: int | None = None,
    include_row_ids: bool = False,
    override_num_blocks: int | None = None,
) -> Dataset:
    """A row for each sample of a map-style dataset, which is fetched when it is needed.

    A dict or a named tuple gives its names to the columns, another tuple or a list such as
    `[image, label]` gives `item_0`, `item_1` and so on, and anything else the column `item`. A
    `shuffle` that follows permutes the indices.

    Args:
        compute: "processes" fetches samples in worker processes, as a DataLoader does.
        concurrency: How many are fetched at once. On threads that is one by default, since few
            datasets are written to be thread-safe.
        include_row_ids: Adds the column `row_id`, the sample's index.
    """
    data = require_torch("from_torch").utils.data
    if isinstance(dataset, data.IterableDataset | Mapping | str | bytes) or not (
        hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    ):
        raise TypeError(
            "from_torch takes a map-style dataset, with __len__ and __getitem__ by index, not "
            f"{type(dataset).__name__}. For an iterable one, use from_generator."
        )
    if type(dataset) is data.TensorDataset and compute == "threads" and concurrency is None:
        rows = Results().from_batch(_named(dataset.tensors))
        return _from_tables("from_torch", rows, pa.table, override_num_blocks, include_row_ids)
    return apply_function(
        Dataset._make(
            "range", name="from_torch", n=len(dataset), override_num_blocks=override_num_blocks
        ),
        "map",
        _Lookup(dataset, include_row_ids),
        compute=compute,
        concurrency=1 if concurrency is None and compute == "threads" else concurrency,
        name=f"from_torch({type(dataset).__name__})",
        looks_up_rows=True,
    )


def _named(sample: Any) -> Mapping[str, Any]:
    if isinstance(sample, Mapping):
        return sample
    if not isinstance(sample, tuple) and not _is_list_of_fields(sample):
        return {"item": sample}
    names = getattr(sample, "_fields", None) or [f"item_{i}" for i in range(len(sample))]
    return dict(zip(names, sample, strict=True))


def _is_list_of_fields(sample: Any) -> bool:
    """True of `[image, label]`. Numbers alone, or NumPy arrays alone, are one ragged value."""
    if not isinstance(sample, list):
        return False
    kinds = set(map(type, sample)) - {type(None)}
    if np.ndarray in kinds and len(kinds) > 1:
        return True
    return any(hasattr(kind, "requires_grad") or is_image(kind) for kind in kinds)


class _Lookup:
    def __init__(self, dataset: Any, adds_row_ids: bool) -> None:
        self.looked_up = dataset
        self._adds_row_ids = adds_row_ids

    def __call__(self, row: Mapping[str, int]) -> Mapping[str, Any]:
        sample = _named(self.looked_up[row["id"]])
        if not self._adds_row_ids:
            return sample
        if "row_id" in sample:
            raise SchemaError(
                "include_row_ids adds a column 'row_id', but a sample already has one."
            )
        return {**sample, "row_id": row["id"]}
