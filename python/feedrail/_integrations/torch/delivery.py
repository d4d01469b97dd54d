"""Puts the stages of a torch loader in order: convert or collate, pin, copy, finalize."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import torch

from ... import _core
from ..._conversion.formats import reading_format_named
from ..._conversion.leaves import map_leaves
from ..._errors import UsageError, warn
from ..._loader import Delivery
from . import cuda
from .tensors import Converter


def choose_device(device: Any) -> torch.device | None:
    """None for the CPU."""
    if device is None:
        return None
    if isinstance(device, str) and device == "auto":
        if not torch.cuda.is_available():
            return None
        local_rank = os.environ.get("LOCAL_RANK", "")
        if not local_rank.isdecimal():
            return torch.device("cuda")
        # A launcher may show each rank only its own GPU.
        return torch.device("cuda", int(local_rank) % torch.cuda.device_count())
    try:
        chosen = torch.device("cuda", device) if type(device) is int else torch.device(device)
    except RuntimeError as error:
        raise UsageError(f"device must be 'auto' or a torch device: {error}") from None
    if chosen.type == "cuda":
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if (chosen.index or 0) >= count:
            raise UsageError(
                f"device is {device!r}, but torch finds {count} CUDA devices. "
                "device='auto' takes a GPU only where there is one."
            )
    return None if chosen.type == "cpu" else chosen


def needs_cuda(device: Any, pin_memory: bool) -> bool:
    target = choose_device(device)
    return pin_memory and torch.cuda.is_available() if target is None else target.type == "cuda"


def _pinning(make: Callable[[Any], Any]) -> Callable[[Any], Any]:
    # Only torch's own pinned allocator learns of the copies that the loop starts from a tensor.
    def pin(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.pin_memory() if tensor.is_cpu else tensor

    return lambda batch: map_leaves(make(batch), torch.Tensor, pin)


class _CudaStages:
    """Made when the first pass starts, by when a rank has chosen its current device."""

    def __init__(self, device: torch.device, finalize: Callable[[Any], Any] | None) -> None:
        self._device = device
        self._finalize = finalize
        self._uploader: cuda.Uploader | None = None

    def start(self) -> Callable[[Any], Any]:
        self._uploader = self._uploader or cuda.Uploader(cuda.Gpu(self._device), self._finalize)
        return self._uploader.receive

    def send(self, batch: Any) -> cuda.InFlight:
        assert self._uploader is not None
        return self._uploader.send(batch)


def torch_delivery(
    plain: Delivery, batch_format: str, converter: Converter, device: Any, pin_memory: bool
) -> Delivery:
    """`plain` is what `iter_batches` would deliver for the same format and functions."""
    target = choose_device(device)
    if pin_memory and target is None and not torch.cuda.is_available():
        warn("pin_memory=True does nothing here, since torch finds no GPU.")
        pin_memory = False
    pins = pin_memory and target is None

    collate, finalize = plain.collate, plain.finalize
    if collate is not None:

        def collated(batch: Any) -> Any:
            return converter.from_collated(collate(batch))

        delivery = dataclasses.replace(plain, collate=_pinning(collated) if pins else collated)
    elif reading_format_named(batch_format) != "numpy":
        raise UsageError(
            "batch_format is what a collate_fn gets. Without one, a batch is a dict of tensors."
        )
    else:
        delivery = dataclasses.replace(
            plain,
            base=_core.BaseFormat.numpy_or_arrow,
            paddings=converter.paddings,
            convert=_pinning(converter.from_columns) if pins else converter.from_columns,
            convert_is_trivial=converter.only_wraps and not pins,
        )

    if target is None:
        return delivery
    delivery = dataclasses.replace(delivery, finalize_only_copies=finalize is None)
    if target.type == "cuda":
        stages = _CudaStages(target, finalize)
        return dataclasses.replace(delivery, finalize=stages.send, receiver=stages.start)

    def move(batch: Any) -> Any:
        batch = map_leaves(batch, torch.Tensor, lambda tensor: tensor.to(target))
        return batch if finalize is None else finalize(batch)

    return dataclasses.replace(delivery, finalize=move)
