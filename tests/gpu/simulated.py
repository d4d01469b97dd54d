"""Four GPUs whose tensors lie on the CPU. It keeps CUDA's books, and notes what could be a race.

As in CUDA, the current device and stream belong to a thread. As in torch, a stream may allocate
memory again that another is still reading, unless `record_stream` has named that other.
"""

import contextlib
import dataclasses
import itertools
import threading
from unittest import mock

import torch

from feedrail._functions import current_gpu
from feedrail._torch import cuda

_ticks = itertools.count(1)


@dataclasses.dataclass
class Event:
    after: dict  # Up to which tick it follows each stream.

    def query(self):
        return True

    def synchronize(self):
        pass


class Stream:
    def __init__(self, index):
        self.index = index
        self.after = {}
        self.is_read_unseen = False  # Another stream reads its memory, and torch does not know.

    def record_event(self):
        return Event(self.after | {self: next(_ticks)})

    def wait_event(self, event):
        for stream, tick in event.after.items():
            self.after[stream] = max(tick, self.after.get(stream, 0))


@dataclasses.dataclass
class Block:
    stream: Stream
    written: int
    storage: object  # Kept, so that no other block gets its address.
    recorded: set = dataclasses.field(default_factory=set)


class _Thread(threading.local):
    def __init__(self):
        self.index, self.streams = 0, {}


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


class SimulatedGpus:
    is_real = False

    def __init__(self):
        self.is_driver_started = self.is_initialized = False
        self.contexts, self.races = set(), []
        self._blocks, self._pinned, self._thread = {}, {}, _Thread()
        self._defaults = [Stream(index) for index in range(4)]

    def wrote(self, tensor):
        stream = self._current_stream()
        self.contexts.add(stream.index)
        if stream.is_read_unseen:
            self.races.append("memory may be overwritten while another stream reads it")
        self._blocks[_address(tensor)] = Block(stream, next(_ticks), tensor.untyped_storage())
        return tensor

    def read_late(self, tensor):
        block = self._blocks[_address(tensor)]
        stream = self._current_stream(block.stream.index)
        if stream is not block.stream:
            if stream.after.get(block.stream, 0) < block.written:
                self.races.append("memory may be read before it is written")
            block.stream.is_read_unseen |= stream not in block.recorded
        return tensor.clone()

    def holds(self, tensor, index=None):
        block = self._blocks.get(_address(tensor))
        return block is not None and index in (None, block.stream.index)

    def has_raced(self):
        return bool(self.races)

    def _is_available(self):
        self.is_driver_started = True
        return True

    def _current_device(self):
        self.is_driver_started = self.is_initialized = True
        return self._thread.index

    def _index(self, device):
        current = self._current_device()
        index = device if isinstance(device, int | None) else torch.device(device).index
        return current if index is None else index

    def _choose(self, device):
        self._thread.index = self._index(device)

    def _set_device(self, device):
        self._choose(device)
        self.contexts.add(self._thread.index)

    def _current_stream(self, device=None):
        index = self._index(device)
        return self._thread.streams.get(index, self._defaults[index])

    @contextlib.contextmanager
    def _stream(self, stream):
        index, before = self._thread.index, self._current_stream(stream.index)
        self._thread.streams[stream.index] = stream
        self._set_device(stream.index)
        try:
            yield
        finally:
            self._thread.streams[stream.index] = before
            self._set_device(index)

    def _record_stream(self, tensor, stream):
        assert tensor.layout == torch.strided and not tensor.is_nested
        if block := self._blocks.get(_address(tensor)):
            block.recorded.add(stream)

    def _pin(self, tensor):
        self._current_device()
        with torch._C.DisableTorchFunctionSubclass():
            copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
            self._pinned[_address(copy)] = copy.copy_(tensor)
        return copy

    def _copy(self, tensor):
        if tensor.layout != torch.strided or tensor.is_nested:
            return tensor.clone()
        return tensor if self.holds(tensor) else self.wrote(tensor.to("cpu", copy=True))

    @contextlib.contextmanager
    def installed(self):
        can_stage = cuda._can_stage
        replaced = {
            torch.cuda: {
                "is_available": self._is_available,
                "is_initialized": lambda: self.is_initialized,
                "device_count": lambda: len(self._defaults),
                "current_device": self._current_device,
                "set_device": self._set_device,
                "_maybe_exchange_device": self._choose,
                "Stream": lambda device=None: Stream(self._index(device)),
                "current_stream": self._current_stream,
                "stream": self._stream,
                "synchronize": lambda device=None: None,
            },
            torch._C: {"_cuda_hasPrimaryContext": self.contexts.__contains__},
            torch.Tensor: {
                "record_stream": lambda tensor, stream: self._record_stream(tensor, stream),
                "pin_memory": lambda tensor: self._pin(tensor),
                "is_pinned": lambda tensor: _address(tensor) in self._pinned,
            },
            cuda.Gpu: {
                "device": torch.device("cpu"),
                "_holds": lambda gpu, tensor: self.holds(tensor, gpu._device.index),
                "pinned": lambda gpu, size: torch.empty(size, dtype=torch.uint8),
                "start_copy": lambda gpu, tensor: self._copy(tensor),
            },
            cuda: {"_can_stage": lambda item: can_stage(item) and not self.holds(item)},
            current_gpu: {"_started_in": None},
        }
        with contextlib.ExitStack() as stack:
            for owner, members in replaced.items():
                for name, value in members.items():
                    stack.enter_context(mock.patch.object(owner, name, value, create=True))
            yield self
