"""Puts the stages of a torch loader in order: convert or collate, pin, copy, finalize."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._conversion.formats import reading_format_named
from .._errors import UsageError, warn
from .._loader import Delivery
from .._plan.rank import local_rank
from . import cuda
from .moving import movable_in, moved, pinned
from .reach import reach
from .tensors import Converter


def _gpus() -> int:
    """Unlike `is_available`, this asks NVML, and so leaves the process able to fork."""
    return torch.cuda.device_count()


def _is_auto(device: Any) -> bool:
    return isinstance(device, str) and device == "auto"


def choose_device(device: Any) -> torch.device | None:
    """None for the CPU. Which GPU it is may stay open until a pass starts."""
    if device is None:
        return None
    if _is_auto(device):
        return torch.device("cuda") if _gpus() else None
    try:
        chosen = torch.device("cuda", device) if type(device) is int else torch.device(device)
    except RuntimeError as error:
        raise UsageError(f"device must be 'auto' or a torch device: {error}") from None
    if chosen.type == "cuda" and (chosen.index or 0) >= (count := _gpus()):
        raise UsageError(
            f"device is {device!r}, but torch finds {count} CUDA devices. "
            "device='auto' takes a GPU only where there is one."
        )
    return None if chosen.type == "cpu" else chosen


def _automatic_gpu() -> int:
    """The current one if the loop has chosen it, and else the local rank's."""
    current = torch.cuda.current_device()
    if current != 0 or (rank := local_rank()) is None:
        return current
    own = rank % _gpus()  # A launcher may show each rank only its own GPU.
    # GPU 0 is also current where nothing was chosen.
    return 0 if cuda.has_context(0) and not cuda.has_context(own) else own


def needs_cuda(device: Any, pin_memory: bool) -> bool:
    target = choose_device(device)
    return pin_memory and _gpus() > 0 if target is None else target.type == "cuda"


def _pinning(make: Callable[[Any], Any]) -> Callable[[Any], Any]:
    # Only torch's own pinned allocator learns of the copies that the loop starts from a tensor.
    return lambda batch: pinned(make(batch)) if torch.cuda.is_available() else make(batch)


class _CudaStages:
    """CUDA is first touched as a pass starts, by when a rank has chosen its current device."""

    def __init__(
        self, device: torch.device, is_auto: bool, finalize: Callable[[Any], Any] | None
    ) -> None:
        self._device = device
        self._is_auto = is_auto
        self._finalize = finalize
        self._index: int | None = None
        self._uploader: cuda.Uploader | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that Lightning spawns makes its own streams and buffers."""
        return _CudaStages, (self._device, self._is_auto, self._finalize)

    def start(self) -> Callable[[Any], Any]:
        if self._is_auto and not torch.cuda.is_available():  # Its driver may be too old.
            return lambda batch: batch
        index = self._device.index
        if index is None:
            index = _automatic_gpu() if self._is_auto else torch.cuda.current_device()
        if self._uploader is None or index != self._index:
            gpu = cuda.Gpu(torch.device("cuda", index))
            self._index, self._uploader = index, cuda.Uploader(gpu, self._finalize)
        self._uploader.gpu.follow_loop()
        return cuda.InFlight.receive

    def send(self, batch: Any) -> Any:
        if self._uploader is not None:
            return self._uploader.send(batch)
        return batch if self._finalize is None else self._finalize(batch)


def _refusing_immovable(collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def collated(columns: Any) -> Any:
        batch = collate(columns)
        if not movable_in(batch) and any(each.is_cpu for each in reach(batch).tensors):
            raise UsageError(
                f"device cannot reach the tensors in the {type(batch).__name__} that collate_fn "
                "returns. Give their class a to(device) method, or make it a dataclass. If the "
                "loop moves them itself, leave device out."
            )
        return batch

    return collated


def torch_delivery(
    plain: Delivery, batch_format: str, converter: Converter, device: Any, pin_memory: bool
) -> Delivery:
    """`plain` is what `iter_batches` would deliver for the same format and functions."""
    target = choose_device(device)
    if pin_memory and target is None and not _gpus():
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
    if delivery.collate is not None and finalize is None:
        delivery = dataclasses.replace(delivery, collate=_refusing_immovable(delivery.collate))
    delivery = dataclasses.replace(delivery, finalize_only_copies=finalize is None)
    if target.type == "cuda":
        stages = _CudaStages(target, _is_auto(device), finalize)
        return dataclasses.replace(delivery, finalize=stages.send, receiver=stages.start)

    def move(batch: Any) -> Any:
        batch = moved(batch, lambda tensor: tensor.to(target), target)
        return batch if finalize is None else finalize(batch)

    return dataclasses.replace(delivery, finalize=move)
