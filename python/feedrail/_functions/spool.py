"""Holds a call's output until the call has ended well, on disk once it is large."""

import tempfile
from collections.abc import Iterator
from typing import IO, Self

import pyarrow as pa

_MOST_HELD_BYTES = 4 << 20
_COLUMN_BYTES = 1 << 10  # What an array's own objects take.


class Spool:
    """Batches in their order. The file has no name, and lies in TMPDIR."""

    def __init__(self) -> None:
        self._held: list[pa.RecordBatch] = []
        self._bytes = 0
        self._file: IO[bytes] | None = None
        self._sizes: list[int] = []

    def add(self, batch: pa.RecordBatch) -> None:
        """Nothing may change the batch afterwards."""
        self._bytes += batch.get_total_buffer_size() + _COLUMN_BYTES * batch.num_columns
        self._held.append(batch)
        if self._bytes <= _MOST_HELD_BYTES:
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        for each in self._held:
            start = self._file.tell()
            with pa.ipc.new_stream(self._file, each.schema, options=_OPTIONS) as writer:
                writer.write_batch(each)
            self._sizes.append(self._file.tell() - start)
        self._held.clear()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """Gives each batch once, and keeps none that it has given."""
        self._held.reverse()
        while self._held:
            yield self._held.pop()
        if self._file is not None:
            self._file.seek(0)
            for size in self._sizes:
                yield pa.ipc.open_stream(self._file.read(size)).read_next_batch()

    def close(self) -> None:
        self._held, self._bytes, self._sizes = [], 0, []
        if self._file is not None:
            self._file.close()
            self._file = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_OPTIONS = pa.ipc.IpcWriteOptions(allow_64bit=True, use_threads=False)
