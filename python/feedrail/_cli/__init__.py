"""The `feedrail` command."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import pyarrow as pa

from .. import __version__
from .._errors import Error
from . import bench, convert, demo, head, index, inspect, profile, xgboost
from .terminal import complain

# Each has `add_parser(commands)`, which sets `run` to a function of the arguments.
_COMMANDS = (inspect, head, convert, index, profile, demo, xgboost, bench)


class _Parser(argparse.ArgumentParser):
    """Takes no abbreviations, which a later option would break, and refuses in one line."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        complain(f"{message.rstrip('.')}. See '{self.prog} --help'.")
        sys.exit(2)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            try:
                options = _parse(sys.argv[1:] if arguments is None else arguments)
                return options.run(options) or 0
            finally:
                sys.stdout.flush()
    except BrokenPipeError:
        _drop_output()
        return 0
    except (Error, OSError, ImportError, MemoryError, pa.ArrowException) as error:
        complain(str(error) or "out of memory.")
        _drop_unwritable_output()
        return 1
    except KeyboardInterrupt:
        return 130


def _make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="feedrail",
        description="Fast data loading for training loops.",
        epilog="'feedrail COMMAND --help' gives a command's options, with examples.",
    )
    parser.add_argument("--version", action="version", version=f"feedrail {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(commands)
    return parser


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _make_parser()
    if not arguments:
        parser.print_help(sys.stderr)
        sys.exit(2)
    return parser.parse_args(arguments)


def _drop_output() -> None:
    """Otherwise Python reports the same failure again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _drop_unwritable_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:  # A full disk.
        _drop_output()
