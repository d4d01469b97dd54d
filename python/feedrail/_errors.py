"""Feedrail's exceptions and warnings."""

import logging
import os
import sys
import warnings
from types import FrameType

from ._printable import Lines, printable


class Error(Exception):
    """The base of Feedrail's own exceptions."""

    __module__ = "feedrail"

    def __str__(self) -> str:
        text = super().__str__()
        if self.args and isinstance(self.args[0], Lines):
            return "\n".join(map(printable, text.split("\n")))
        return printable(text)


class DataError(Error, ValueError):
    """Malformed input."""

    __module__ = "feedrail"


class SchemaError(DataError):
    """Columns or types that are not the expected ones."""

    __module__ = "feedrail"


class StorageError(Error, OSError):
    """A disk or an object store failed, retries included."""

    __module__ = "feedrail"


class WorkerError(Error):
    """A worker process was lost, retries included."""

    __module__ = "feedrail"


class UsageError(Error, ValueError):
    """An argument, a plan or a loader state that cannot work."""

    __module__ = "feedrail"


class CallStopped(BaseException):
    """Unwinds a user's function whose run has ended. It never reaches the loop."""


def warn(message: str) -> None:
    """Warns at the first line outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(printable(message), stacklevel=level)


def _escape(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), None
    return True


logging.getLogger("feedrail").addFilter(_escape)
