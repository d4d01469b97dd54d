"""Carries an exception out of a worker with its type, its traceback and its causes."""

import contextlib
import pickle
import traceback
from collections.abc import Iterator
from types import FunctionType, TracebackType
from typing import Any, NamedTuple

import cloudpickle

from ..._errors import WorkerError
from ..._printable import Lines

LEAST_RETRIES = 3  # of a task whose worker was lost, on either back end
_MOST_CAUSES = 16


class Failure(NamedTuple):
    pickled: bytes | None
    summary: str
    frames: list[tuple[str, str, int]]  # file, function and line, from the outermost
    cause: "Failure | None"
    cause_is_explicit: bool

    @classmethod
    def of(cls, error: BaseException, depth: int = 0) -> "Failure":
        frames = [
            (frame.f_code.co_filename, frame.f_code.co_name, line or 0)
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        cause = error.__cause__ if error.__suppress_context__ else error.__context__
        return cls(
            _pickle(error),
            "".join(traceback.format_exception_only(error)).strip(),
            frames,
            cls.of(cause, depth + 1) if cause is not None and depth < _MOST_CAUSES else None,
            error.__suppress_context__,
        )

    def rebuild(self) -> BaseException:
        error: BaseException = WorkerError(
            Lines(f"a worker raised an exception whose type is not available here: {self.summary}")
        )
        if self.pickled is not None:
            with contextlib.suppress(Exception):
                error = pickle.loads(self.pickled)
        if self.cause is not None and self.cause_is_explicit:
            error.__cause__ = self.cause.rebuild()
        elif self.cause is not None:
            error.__context__ = self.cause.rebuild()
        trace = None
        for file, function, line in reversed(self.frames):
            code = _stand_in.__code__.replace(
                co_filename=file, co_name=function, co_qualname=function, co_firstlineno=line
            )
            trace = TracebackType(trace, FunctionType(code, {})().gi_frame, 0, line)
        return error.with_traceback(trace)


def _stand_in() -> Iterator[None]:
    """Lends its frame to a rebuilt traceback. A generator has one without ever running."""
    yield


def _pickle(error: BaseException) -> bytes | None:
    with contextlib.suppress(Exception):
        data: bytes = cloudpickle.dumps(error)
        copy = pickle.loads(data)
        if type(copy) is type(error) and str(copy) == str(error):
            return data
    # Its constructor takes something other than its `args`, or it holds what cannot be pickled.
    with contextlib.suppress(Exception):
        args = tuple(each if _travels(each) else repr(each) for each in error.args)
        state = {name: value for name, value in vars(error).items() if _travels(value)}
        return bytes(cloudpickle.dumps(_Parts(type(error), args, state)))
    return None


def _travels(value: object) -> bool:
    try:
        pickle.loads(cloudpickle.dumps(value))
    except Exception:
        return False
    return True


class _Parts(NamedTuple):
    """Unpickles as the exception, without calling its constructor."""

    kind: type[BaseException]
    args: tuple[object, ...]
    state: dict[str, object]

    def __reduce__(self) -> tuple[Any, ...]:
        return _assemble, tuple(self)


def _assemble(
    kind: type[BaseException], args: tuple[object, ...], state: dict[str, object]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(state)
    return error
