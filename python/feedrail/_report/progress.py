"""Progress bars. A thread of their own reads the run's statistics, so a batch costs no more."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from .._errors import UsageError

_REFRESH_S = 0.2
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)

_drawing = threading.RLock()
_bars: set["Bar"] = set()


def is_wanted(preference: bool | None) -> bool:
    """The plan's choice, else FEEDRAIL_PROGRESS, else whether this process has the terminal."""
    if preference is not None:
        return preference
    setting = os.environ.get("FEEDRAIL_PROGRESS", "").strip().lower()
    if setting in _SWITCHES:
        return _SWITCHES[setting]
    if setting not in ("", "auto"):
        raise UsageError(f"FEEDRAIL_PROGRESS must be 1, 0 or auto, not {setting!r}.")
    multiprocessing = sys.modules.get("multiprocessing")
    is_worker = multiprocessing is not None and multiprocessing.parent_process() is not None
    if is_worker or os.environ.get("RANK", "0") != "0" or _core.find_launch().rank > 0:
        return False
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


class Bar:
    """Follows the run that `find_run` returns, once it returns one, until `close`."""

    def __init__(
        self,
        label: str,
        find_run: Callable[[], _core.RunStats | None],
        *,
        in_batches: bool = False,
        total: int | None = None,
    ) -> None:
        from tqdm import tqdm

        self._find_run = find_run
        self._in_batches = in_batches
        self._closed = threading.Event()
        self._meter: Any = tqdm(
            desc=label,
            total=total,
            unit=" batches" if in_batches else " rows",
            unit_scale=not in_batches,
            leave=False,
            dynamic_ncols=True,
        )
        _bars.add(self)
        threading.Thread(target=self._follow, name="feedrail-progress", daemon=True).start()

    def _follow(self) -> None:
        while not self._closed.wait(_REFRESH_S):
            with _drawing, contextlib.suppress(OSError, ValueError):  # the stream may be gone
                if self in _bars:
                    self._draw()

    def _draw(self) -> None:
        if (run := self._find_run()) is None:
            return
        batches, rows, expected_rows, waiting = run.progress()
        meter = self._meter
        if self._in_batches:
            meter.n = batches
            meter.set_postfix_str(f"waiting {waiting:.0%}", refresh=False)
        else:
            meter.n, meter.total = rows, expected_rows or None
        meter.refresh(nolock=True)  # whoever has tqdm's lock may be waiting for ours

    def close(self) -> None:
        with _drawing, contextlib.suppress(OSError, ValueError):
            if self in _bars:
                _bars.remove(self)
                self._closed.set()
                self._draw()
                self._meter.close()


@contextlib.contextmanager
def showing_job(label: str, preference: bool | None, slot: _core.StatsSlot) -> Iterator[None]:
    """A bar of rows for the run that the block is about to put into `slot`."""
    if not is_wanted(preference):
        yield
        return
    earlier = slot.get()
    with contextlib.closing(Bar(label, lambda: None if (run := slot.get()) is earlier else run)):
        yield


@atexit.register
def _close_all() -> None:
    """A thread that is writing to stderr when the interpreter ends would abort it."""
    for bar in list(_bars):
        bar.close()


def _forget_in_child() -> None:
    global _drawing
    _drawing = threading.RLock()
    for bar in _bars:
        bar._meter.disable = True
    _bars.clear()


os.register_at_fork(
    before=lambda: _drawing.acquire(),
    after_in_parent=lambda: _drawing.release(),
    after_in_child=_forget_in_child,
)
