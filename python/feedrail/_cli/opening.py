"""Opens a command's input, from a pipe too, and words its errors in the command's flags."""

import argparse
import contextlib
import os
import re
import shlex
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator

from .._errors import Error, UsageError
from .arguments import storage_options_of
from .finding import Input, find
from .keywords import parameters_of

_FLAGS = {
    "arrays": "--array NAME",
    "column_types": "--types 'NAME:TYPE,...'",
    "date_format": "--date-format FORMAT",
    "encoding": "--encoding NAME",
    "on_error": "--skip-errors",
    "schema": "--schema 'NAME:TYPE,...'",
}


@contextlib.contextmanager
def opened(options: argparse.Namespace) -> Iterator[Input]:
    """The input that the arguments name. Errors in the block get advice on the command's flags."""
    with _as_file(options.path) as path:
        source = None
        try:
            encoding = dict(options.option or ()).get("encoding")
            storage = storage_options_of(options)
            source = find(path, storage, options.format, options.array, encoding)
            source.shown = source.shown if path == options.path else options.path
            source.is_piped = path != options.path
            yield source
        except (Error, FileNotFoundError, TypeError) as error:  # The last for a bad --types.
            message = _in_flags(str(error), source)
            if path != options.path:
                given = "standard input" if options.path == "-" else options.path
                message = message.replace(path, given)
            raise Error(message) from None


def _in_flags(message: str, source: Input | None) -> str:
    """The readers' errors name Python's arguments."""
    message = message.replace("storage_options={'anon': True}", "--anon")
    message = message.replace("Name the arrays to read.", "Name the arrays to read with --array.")
    known = parameters_of(source.reader) if source else {}
    flags = {
        name: _FLAGS.get(name, f"--option {name}={_for_shell(value)}")
        for name, value in re.findall(r"(?<= )(\w+)=('[^']*'|\"[^\"]*\"|\w*)", message)[::-1]
        if name in known
    }
    advice = f" (On the command line: {' or '.join(reversed(flags.values()))})"
    return message + advice if flags else message


def _for_shell(value: str) -> str:
    """It may come from a row that the message quotes."""
    return shlex.quote(value[1:-1] if value.startswith(("'", '"')) else value or "VALUE")


@contextlib.contextmanager
def _as_file(path: str) -> Iterator[str]:
    """Files are read in ranges and more than once, so what comes through a pipe is kept first."""
    if path == "-" and sys.stdin.isatty():
        raise UsageError("- stands for standard input, but nothing is piped into it.")
    if path != "-" and not (os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="feedrail") as kept:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as pipe:
            shutil.copyfileobj(pipe, kept)
        kept.flush()
        yield kept.name
