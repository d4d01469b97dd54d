"""Copies, pins and casts what a batch holds, so that only its place or its type changes."""

import collections
from collections.abc import Callable
from typing import Any

import torch

from .._conversion.leaves import map_leaves
from .reach import attributes_of, is_dense, reach


def like(original: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """`tensor`, which was made from `original`, with the class and the attributes that it lost."""
    if tensor is original or isinstance(original, torch.nn.Parameter) or not is_dense(original):
        return tensor
    if type(tensor) is torch.Tensor and type(original) is not torch.Tensor:
        tensor = tensor.as_subclass(type(original))
    if type(tensor) is type(original):
        kept = attributes_of(tensor)
        for name, value in attributes_of(original).items():
            if name not in kept:
                object.__setattr__(tensor, name, value)
    return tensor


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return like(tensor, tensor.to(dtype))


def pinned(batch: Any) -> Any:
    def pin(item: Any) -> Any:
        if not isinstance(item, torch.Tensor):
            return _or_itself(item, item.pin_memory())
        if not item.is_cpu:
            return item
        # Pinning keeps the strides, and cannot write to those of an expanded tensor.
        with torch._C.DisableTorchFunctionSubclass():
            is_expanded = is_dense(item) and 0 in item.stride()
        return like(item, (item.clone() if is_expanded else item).pin_memory())

    return map_leaves(batch, torch.Tensor, pin, lambda item: _sees_to_itself(item, "pin_memory"))


def moved(batch: Any, copy: Callable[[torch.Tensor], torch.Tensor], device: torch.device) -> Any:
    """`copy` is for the tensors. An object that has a `to` is asked to move itself."""

    def move(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return like(item, copy(item))
        return _or_itself(item, item.to(device))

    return map_leaves(batch, torch.Tensor, move, _moves_itself)


def movable_in(batch: Any) -> list[Any]:
    """The tensors and the objects that `moved` would move."""
    found: list[Any] = []

    def note(item: Any) -> Any:
        found.append(item)
        return item

    map_leaves(batch, torch.Tensor, note, _moves_itself)
    return found


def _moves_itself(item: Any) -> bool:
    return _sees_to_itself(item, "to")


def _sees_to_itself(item: Any, method: str) -> bool:
    # Plain containers are opened even so: the `to` of a BatchEncoding misses nested tensors.
    if not callable(getattr(type(item), method, None)) or isinstance(
        item, dict | collections.UserDict | list | tuple | torch.nn.Module
    ):
        return False
    held = reach(item)  # The `to` of a physical quantity, say, means something else.
    return bool(held.tensors) or not held.is_complete


def _or_itself(item: Any, result: Any) -> Any:
    """A method that works in place may return nothing."""
    return item if result is None else result
