"""Saves a file from a process that may be killed at any moment."""

import os
from pathlib import Path


def replace_file(path: Path, content: bytes | bytearray) -> None:
    """Leaves the old content or the new, however the process ends.

    A link is followed. A device or a pipe is written to, since renaming would destroy it.
    """
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    target = Path(os.path.realpath(path))
    unfinished = target.with_name(f".{target.name}.tmp")
    with unfinished.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(target)
