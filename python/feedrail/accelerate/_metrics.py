"""Gathers a step's results so that each row counts once."""

from collections.abc import Mapping
from typing import Any

import torch
from accelerate.utils import gather_object, recursively_apply


def rows_in(batch: Any) -> int | None:
    """As Accelerate and the Trainer count them: the length of the first array."""
    if isinstance(batch, Mapping | list | tuple):
        parts = batch.values() if isinstance(batch, Mapping) else batch
        return next((rows for part in parts if (rows := rows_in(part)) is not None), None)
    shape = getattr(batch, "shape", None)
    return int(shape[0]) if shape else None


def fitted_to_rows(tensor: torch.Tensor, batch_size: int | None, rows: int | None) -> torch.Tensor:
    """Mends `loss.repeat(batch_size)`, by which scripts weigh a batch, for one of another size."""
    if rows in (None, batch_size) or tensor.shape != (batch_size,):
        return tensor
    is_repeated = (tensor == tensor[0]).all() or tensor.isnan().all()
    return tensor[:1].repeat(rows) if is_repeated else tensor


def are_tensors(data: Any) -> bool:
    try:
        recursively_apply(lambda tensor: tensor, data, error_on_other_type=True)
    except TypeError:
        return False
    return True


def gather_rows(accelerator: Any, tensor: torch.Tensor, counts: bool) -> torch.Tensor:
    """The rows of those processes whose `counts` is true, however many each has."""
    if accelerator.num_processes == 1:
        return tensor
    tensor = torch.atleast_1d(tensor.detach())  # type: ignore[no-untyped-call]
    own = torch.tensor([len(tensor) if counts else 0], device=tensor.device)
    lengths: list[int] = accelerator.gather(own).tolist()
    padded = tensor.new_zeros(max(1, *lengths), *tensor.shape[1:])
    if counts:
        padded[: len(tensor)] = tensor
    parts = accelerator.gather(padded).split(len(padded))
    return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])


def gather_items(items: Any, counts: bool) -> Any:
    return gather_object(items if counts else [])
