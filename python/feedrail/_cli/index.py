"""`feedrail index`: stores row counts and offsets beside the data."""

import argparse
from typing import Any

from .. import _core
from .._core import format_bytes
from .._errors import UsageError
from .._report.values import counted
from .arguments import add_command, add_reading_options
from .opening import opened
from .terminal import say, say_json

_EXAMPLES = """\
feedrail index data/train
feedrail index 's3://bucket/shards/*.tar'
feedrail index data/logs --format csv --no-header"""


def add_parser(commands: Any) -> None:
    summary = "store row counts and offsets beside the data, so that no rank has to count"
    parser = add_command(commands, "index PATH", summary, _EXAMPLES)
    parser.add_argument("path", metavar="PATH", help="a file, folder or glob, local or in a bucket")
    parser.add_argument("--json", action="store_true", help="print what was stored as JSON")
    add_reading_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    with opened(options) as source:
        if source.is_piped:
            raise UsageError("an index is stored beside files, so it cannot be made of a pipe.")
        if source.store:
            raise UsageError(f"{source.shown} is a Zarr store, which needs no index.")
        files, indexed, size = _core.store_index(source.read(options)._plan)
    if options.json:
        say_json({"files": files, "indexed_files": indexed, "bytes": size})
        return
    if indexed:
        say(f"Indexed {counted(indexed, 'file')}, in {format_bytes(size)}.")
    if indexed < files:
        say(
            f"No index for {counted(files - indexed, 'file')}: too small to need one, "
            "damaged, or of a format that tells its rows itself."
        )
