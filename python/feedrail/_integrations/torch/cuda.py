"""Copies batches to a GPU while it computes: through pinned buffers, on a stream of their own."""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch

from ..._conversion.leaves import map_leaves

# The loader finalizes two batches ahead, and the copy of the loop's own may still be running.
_MOST_BUFFERS = 3
_ALIGNMENT = 256


class Event(Protocol):
    def query(self) -> bool: ...
    def synchronize(self) -> None: ...


class Gpu:
    """Every call into CUDA."""

    def __init__(self, device: torch.device) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device = torch.device("cuda", index)
        self._side = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[None]:
        # A new thread's device is 0, on which anything else would create a context.
        torch.cuda.set_device(self._device)
        with torch.cuda.stream(self._side):
            yield

    def pinned(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def start_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._device, non_blocking=True)

    def record(self) -> Event:
        """An event that follows all that was given to the side stream so far."""
        event: Event = self._side.record_event()
        return event

    def hand_over(self, tensors: list[torch.Tensor], ready: Any) -> None:
        """Has the caller's stream wait for `ready`, and keeps the memory until it is done too."""
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(ready)
        for tensor in tensors:
            if tensor.device == self._device and tensor.layout == torch.strided:
                tensor.record_stream(stream)


class PinnedPool:
    """A few pinned buffers. None is lent again or freed while a copy may be reading it."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._used: collections.deque[tuple[torch.Tensor, Event]] = collections.deque()

    @contextlib.contextmanager
    def lend(self, size: int) -> Iterator[torch.Tensor]:
        """A buffer that stays taken until the copies started in the `with` block have ended."""
        buffer = None
        # One stream runs the copies, so the oldest ends first.
        if self._used and (len(self._used) == _MOST_BUFFERS or self._used[0][1].query()):
            self._used[0][1].synchronize()
            buffer = self._used.popleft()[0]
        if buffer is None or len(buffer) < size:
            # Pinning is slow, and padded batches vary in size.
            buffer = self._gpu.pinned(1 << max(size - 1, _ALIGNMENT).bit_length())
        try:
            yield buffer
        finally:
            self._used.append((buffer, self._gpu.record()))


@dataclasses.dataclass(frozen=True)
class InFlight:
    batch: Any
    ready: Event


def _tensors_in(batch: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_leaves(batch, torch.Tensor, lambda tensor: found.append(tensor) or tensor)  # type: ignore[func-returns-value]
    return found


def _can_stage(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout == torch.strided and not tensor.requires_grad


def _room(tensor: torch.Tensor) -> int:
    return -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT


class Uploader:
    """`send` runs as a loader's last stage, and `receive` on the loop's thread."""

    def __init__(self, gpu: Gpu, finalize: Callable[[Any], Any] | None) -> None:
        self._gpu = gpu
        self._finalize = finalize
        self._pool = PinnedPool(gpu)
        self._lock = threading.Lock()  # Two passes over one loader may overlap.

    def send(self, batch: Any) -> InFlight:
        size = sum(_room(tensor) for tensor in _tensors_in(batch) if _can_stage(tensor))
        with self._lock, self._gpu.side_stream():
            with self._pool.lend(size) as buffer:
                offset = 0

                def copy(tensor: torch.Tensor) -> torch.Tensor:
                    nonlocal offset
                    if not _can_stage(tensor):
                        return self._gpu.start_copy(tensor)
                    place = buffer[offset : offset + tensor.nbytes]
                    offset += _room(tensor)
                    staged = place.view(tensor.dtype).view(tensor.shape).copy_(tensor)
                    return self._gpu.start_copy(staged)

                batch = map_leaves(batch, torch.Tensor, copy)
            if self._finalize is not None:
                batch = self._finalize(batch)
            return InFlight(batch, self._gpu.record())

    def receive(self, sent: InFlight) -> Any:
        self._gpu.hand_over(_tensors_in(sent.batch), sent.ready)
        return sent.batch
