"""Copies batches to a GPU while it computes: through pinned buffers, on a stream of their own.

Torch gives freed memory back to the stream that allocated it, at once. So the side stream could
overwrite a batch that the loop has dropped and that the loop's stream has yet to read. Each piece
of a batch is therefore either recorded with the loop's stream, or allocated on it.
"""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch

from .._functions import current_gpu
from .moving import like, movable_in, moved
from .reach import is_dense, reach

# The loader finalizes two batches ahead, and the copy of the loop's own may still be running.
_MOST_BUFFERS = 3
_ALIGNMENT = 256


class Event(Protocol):
    def query(self) -> bool: ...
    def synchronize(self) -> None: ...


def has_context(index: int) -> bool:
    """Whether this process has used that GPU. A context takes hundreds of MB of its memory."""
    can_tell = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return not can_tell or bool(torch._C._cuda_hasPrimaryContext(index))  # type: ignore[attr-defined]


class Gpu:
    """Every call into CUDA. It is made on the loop's thread."""

    def __init__(self, device: torch.device) -> None:
        """`device` has an index."""
        current_gpu.note_start()
        self._index = device.index
        self._device = device
        self._side = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._loop = torch.cuda.current_stream(device)
        self._is_aside = True

    @property
    def device(self) -> torch.device:
        return self._device

    def follow_loop(self) -> None:
        """On the loop's thread: what it has computed so far may be read on the side stream."""
        self._loop = torch.cuda.current_stream(self._device)
        self._side.wait_event(self._loop.record_event())

    def leave_side_stream(self) -> None:
        """Works on the loop's stream from now on, so what the side one allocated stays unused."""
        self._is_aside = False

    @contextlib.contextmanager
    def side_stream(self, inputs: list[torch.Tensor]) -> Iterator[None]:
        """Any of `inputs` that a function has put on the GPU came from this thread's stream."""
        if not self._is_aside and (loop := self._loop) != self._side:
            loop.wait_event(self._side.record_event())
            self._side = loop
        if any(map(self._holds, inputs)):
            self._side.wait_event(torch.cuda.current_stream(self._device).record_event())
            self._keep_for(self._side, inputs)
        previous = torch.cuda.current_device()
        torch.cuda.set_device(self._index)
        try:
            with torch.cuda.stream(self._side):
                yield
        finally:
            if has_context(previous):
                torch.cuda.set_device(previous)
            else:
                torch.cuda._maybe_exchange_device(previous)  # As set_device, but makes none.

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
        self._loop = stream = torch.cuda.current_stream(self._device)
        stream.wait_event(ready)
        self._keep_for(stream, tensors)

    def _keep_for(self, stream: Any, tensors: list[torch.Tensor]) -> None:
        for tensor in filter(self._holds, tensors):
            tensor.record_stream(stream)

    def _holds(self, tensor: torch.Tensor) -> bool:
        return tensor.device == self._device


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
            with torch.inference_mode(False):  # Else no later pass outside it could write to it.
                buffer = self._gpu.pinned(1 << max(size - 1, _ALIGNMENT).bit_length())
        try:
            yield buffer
        finally:
            self._used.append((buffer, self._gpu.record()))


@dataclasses.dataclass(frozen=True)
class InFlight:
    batch: Any
    memory: list[torch.Tensor]  # What the batch holds of the side stream's.
    ready: Event
    gpu: Gpu

    def receive(self) -> Any:
        """On the loop's thread."""
        self.gpu.hand_over(self.memory, self.ready)
        return self.batch


def _can_stage(item: Any) -> bool:
    if not isinstance(item, torch.Tensor):
        return False
    return item.is_cpu and is_dense(item) and not item.requires_grad


def _room(tensor: torch.Tensor) -> int:
    return -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT


def _staged(tensor: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
    """A copy in `place`, with the strides that `Tensor.to` would give it."""
    with torch._C.DisableTorchFunctionSubclass():
        model = tensor if tensor.is_contiguous() else torch.empty_like(tensor)
        staged = place.view(tensor.dtype).as_strided(tensor.shape, model.stride()).copy_(tensor)
    return like(tensor, staged)  # Its class may have its own way to a device.


class Uploader:
    """`send` runs as a loader's last stage."""

    def __init__(self, gpu: Gpu, finalize: Callable[[Any], Any] | None) -> None:
        self.gpu = gpu
        self._finalize = finalize
        self._pool = PinnedPool(gpu)
        self._lock = threading.Lock()  # Two passes over one loader may overlap.

    def send(self, batch: Any) -> InFlight:
        gpu, items = self.gpu, movable_in(batch)
        are_plain = all(type(item) is torch.Tensor and _can_stage(item) for item in items)
        sees_all = are_plain and self._finalize is None  # No code of the user's runs here.
        with self._lock, gpu.side_stream([] if sees_all else reach(batch).tensors):
            batch, memory = self._upload(batch, sum(map(_room, filter(_can_stage, items))))
            if self._finalize is not None:
                memory = []
                batch = self._finalize(batch)
            if not sees_all:
                memory, is_complete = reach(batch)
                if not is_complete:
                    gpu.leave_side_stream()
            return InFlight(batch, memory, gpu.record(), gpu)

    def _upload(self, batch: Any, size: int) -> tuple[Any, list[torch.Tensor]]:
        """The batch on the device, and the copies in it."""
        copies: list[torch.Tensor] = []
        offset = 0
        with self._pool.lend(size) as buffer:

            def copy(tensor: torch.Tensor) -> torch.Tensor:
                nonlocal offset
                if _can_stage(tensor):
                    place = buffer[offset : offset + tensor.nbytes]
                    offset += _room(tensor)
                    tensor = _staged(tensor, place)
                copies.append(self.gpu.start_copy(tensor))
                return copies[-1]

            return moved(batch, copy, self.gpu.device), copies
