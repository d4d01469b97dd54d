"""The user's process as trainers see it: it keeps the checkpoint and shows progress."""

from pathlib import Path
from typing import Any

from tqdm import tqdm

from feedrail._printable import printable
from feedrail._storage.saving import replace_file

CHECKPOINT_FILE = "checkpoint.ubj"


class Driver:
    """A trainer on this machine has a copy. One on a cluster calls it through a proxy."""

    def __init__(self, checkpoint_dir: str | None) -> None:
        """Without a folder, the checkpoint stays in memory."""
        self._path = None if checkpoint_dir is None else Path(checkpoint_dir, CHECKPOINT_FILE)
        self._content: bytes | None = None
        self._bar: tqdm[Any] | None = None

    def load_checkpoint(self) -> bytes | None:
        if self._path is not None and self._path.exists():
            return self._path.read_bytes()
        return self._content

    def save_checkpoint(self, content: bytes) -> None:
        if self._path is None:
            self._content = content
        else:
            replace_file(self._path, content)

    def print(self, line: str) -> None:
        with tqdm.external_write_mode():
            print(*map(printable, line.strip().split("\t")), sep="\t", flush=True)

    def show_progress(self, done: int, rounds: int) -> None:
        if self._bar is None:
            self._bar = tqdm(total=rounds, initial=done, unit="round", leave=False)
        self._bar.update(done - self._bar.n)

    def hide_progress(self) -> None:
        bar, self._bar = self._bar, None
        if bar is not None:
            bar.close()
