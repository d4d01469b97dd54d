"""Evaluates each row once, and gives the results in the dataset's order."""

from typing import Any

import numpy as np
import torch

from .._conversion.leaves import map_leaves
from ..accelerate._lockstep import Lockstep, Step
from ..accelerate._prepared import PreparedLoader


class EvaluationLoader(PreparedLoader):
    def __init__(self, accelerator: Any, lockstep: Lockstep, collate: Any, batch_size: int) -> None:
        super().__init__(accelerator, lockstep, collate)
        self._batch_size = batch_size
        self._taken: list[tuple[tuple[int, int], int]] = []  # Each step's origin and rows.

    def _take(self, step: Step) -> Any:
        batch = super()._take(step)
        self._taken.append((step.origin, 0 if step.is_repeat else self._rows or 0))
        return batch

    def _gather(self, data: Any, use_gather_object: bool = False) -> Any:
        """As objects, a step's losses would be a list, which the Trainer joins wrongly."""
        is_flat = isinstance(data, torch.Tensor) and data.ndim <= 1
        return super()._gather(data, use_gather_object and not is_flat)

    def _nominal_batch_size(self) -> int:
        """The Trainer repeats a loss so often, whatever the loader's batch size is."""
        return self._batch_size

    def order(self) -> np.ndarray:
        """After a pass: where each row of the dataset stands among the gathered ones."""
        by_rank = self._lockstep.peers.exchange(self._taken).values()
        gathered = [batch for step in zip(*by_rank, strict=True) for batch in step]
        origins = np.array([origin for origin, _ in gathered], int).reshape(-1, 2)
        ranks, numbers = np.repeat(origins, [rows for _, rows in gathered], axis=0).T
        return np.lexsort((numbers, ranks))


def reordered(results: Any, order: np.ndarray) -> Any:
    """Changes the arrays that have an entry for each row."""
    if np.array_equal(order, np.arange(len(order))):
        return results
    return map_leaves(
        results, np.ndarray, lambda array: array[order] if array.shape[:1] == order.shape else array
    )
