"""Record batches in memory that two processes share."""

import io
import mmap
import os

import numpy as np
import pyarrow as pa

_ALIGNMENT = 64

START = _ALIGNMENT
"""Where the first batch goes. The bytes before it hold the flag."""


class Arena:
    """A growing memory file that one side writes and the other reads, in turns.

    It has no name and is not in /dev/shm, so that folder's size does not limit it and the kernel
    frees it when its holders are gone. It is reused, since fresh pages cost more than the copy.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        """Makes a new one, or takes over the descriptor of the other side's."""
        fresh = descriptor is None
        self._file = io.FileIO(os.memfd_create("feedrail") if descriptor is None else descriptor)
        if fresh:
            os.posix_fallocate(self.fileno(), 0, mmap.PAGESIZE)
        self._map()

    def _map(self) -> None:
        # Batches may still lie in the old mapping, which goes when they do.
        self._memory = mmap.mmap(self.fileno(), 0)

    def fileno(self) -> int:
        return self._file.fileno()

    @property
    def size(self) -> int:
        return len(self._memory)

    @property
    def flag(self) -> bool:
        """One bit that either side may set and see at any time."""
        return self._memory[0] != 0

    @flag.setter
    def flag(self, value: bool) -> None:
        self._memory[0] = value

    def write(self, batch: pa.RecordBatch, start: int) -> int:
        """Returns where the batch ends, and where the next may start."""
        try:
            size = _serialise(batch, self._sink(start))
        except OSError:  # it does not fit
            size = _serialise(batch, pa.MockOutputStream())
            pages = (start + size + size // 8) // mmap.PAGESIZE + 1
            # Allocating now makes a shortage an error here, not a SIGBUS later.
            os.posix_fallocate(self.fileno(), 0, pages * mmap.PAGESIZE)
            self._map()
            _serialise(batch, self._sink(start))
        return start + size + -size % _ALIGNMENT

    def _sink(self, start: int) -> pa.NativeFile:
        return pa.FixedSizeBufferWriter(pa.py_buffer(memoryview(self._memory)[start:]))

    def view(self, start: int, end: int) -> "np.ndarray[tuple[int], np.dtype[np.uint8]]":
        if end > self.size:
            self._map()
        return np.frombuffer(self._memory, np.uint8, end - start, start)

    def close(self) -> None:
        self._file.close()
        vars(self).pop("_memory", None)


def _serialise(batch: pa.RecordBatch, sink: pa.NativeFile) -> int:
    with pa.ipc.new_stream(sink, batch.schema, options=_OPTIONS) as writer:
        writer.write_batch(batch)
    return int(sink.tell())


def read(data: object) -> pa.RecordBatch:
    """The batch in a view of an arena, without a copy. It keeps `data` alive."""
    return pa.ipc.open_stream(pa.py_buffer(data), options=_READ_OPTIONS).read_next_batch()


_OPTIONS = pa.ipc.IpcWriteOptions(allow_64bit=True, use_threads=False)
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
