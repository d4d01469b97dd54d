"""`feedrail convert`: from any format that is read to any that is written."""

import argparse
import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from .._core import format_time
from .._dataset import Dataset
from .._errors import UsageError
from .._report.values import counted
from .arguments import (
    PATH_HELP,
    add_command,
    add_reading_options,
    pair,
    setting,
    storage_options_of,
    whole_number,
)
from .destination import Destination
from .formats import FORMATS, Name, canonical
from .keywords import arguments_for, names, parameters_of
from .opening import opened
from .terminal import say, say_json

_EXAMPLES = """\
feedrail convert export.csv table.parquet
feedrail convert data/train sample.jsonl.gz --limit 1000
feedrail convert 'logs/*.json' events/ --partition-by day --compression zstd
feedrail convert data/train s3://bucket/records/ --to tfrecord --overwrite"""

_WRITTEN = [name for name, each in FORMATS.items() if each.writer]


def add_parser(commands: Any) -> None:
    summary = "write the rows in another format, as one file or a folder of them"
    parser = add_command(commands, "convert SRC DST", summary, _EXAMPLES)
    add = parser.add_argument
    add("path", metavar="SRC", help=PATH_HELP)
    add(
        "destination",
        metavar="DST",
        help="one file if it has an extension (out.csv), else a folder; - is standard output",
    )
    add("--limit", type=whole_number, metavar="N", help="only the first N rows")
    add("--json", action="store_true", help="print what was written as JSON")

    add = parser.add_argument_group("writing").add_argument
    add(
        "--to",
        type=str.lower,
        metavar="NAME",
        help=f"{', '.join(_WRITTEN)} or tsv (default: by DST's extension; parquet for a folder)",
    )
    add(
        "--mode",
        choices=("error", "overwrite", "append"),
        default="error",
        help="if DST holds data (default: error)",
    )
    add(
        "--overwrite",
        dest="mode",
        action="store_const",
        const="overwrite",
        help="the same as --mode overwrite",
    )
    add("--compression", metavar="NAME", help="such as gzip or zstd (default: by DST's extension)")
    add("--partition-by", type=names, metavar="A,B", help="columns that name subfolders")
    repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "KEY=VALUE"}
    add(
        "--to-option",
        type=pair,
        **repeated,
        help="any other argument of the writer, such as for_spreadsheet=True",
    )
    add(
        "--to-storage-option",
        type=setting,
        **repeated,
        help="for DST, in place of the storage options below",
    )
    add_reading_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    start = time.perf_counter()
    destination = _destination(options)
    written, arguments = _writing(options, destination)
    destination.check(written, arguments)
    with _unwinding_on_sigterm(), opened(options) as source:
        dataset = source.read(options)
        if options.limit is not None:
            dataset = dataset.limit(options.limit)
        stats = destination.write(dataset, str(FORMATS[written].writer), arguments).to_dict()
    rows, seconds = stats["iterator"]["rows"], time.perf_counter() - start
    skipped = sum(operator["skipped"] for operator in stats["operators"])
    if options.json:
        say_json(
            {
                "source": source.shown,
                "source_format": source.format,
                "destination": destination.shown,
                "format": written,
                "single_file": destination.is_file,
                "rows": rows,
                "skipped": skipped,
                "seconds": seconds,
            }
        )
    elif not destination.is_stream:
        place = destination.shown + ("" if destination.is_file else "/")
        note = f", with {counted(skipped, 'error')} skipped" if skipped else ""
        say(
            f"Wrote {counted(rows, 'row')} to {place} as {written} in {format_time(seconds)}{note}."
        )


def _destination(options: argparse.Namespace) -> Destination:
    """The storage options go to whichever of the two paths are remote."""
    shared = storage_options_of(options) if _is_url(options.destination) else {}
    if shared and not _is_url(options.path):
        options.anon, options.endpoint_url, options.storage_option = False, None, []
    if options.destination == "-" and options.json:
        raise UsageError("--json and the rows cannot both go to standard output.")
    return Destination(options.destination, dict(options.to_storage_option) or shared, options.mode)


def _is_url(path: str) -> bool:
    return "://" in path and not path.lower().startswith(("file://", "local://"))


def _writing(options: argparse.Namespace, destination: Destination) -> tuple[str, dict[str, Any]]:
    """The format to write, and the writer's arguments."""
    name = Name.of(options.destination.rstrip("/"))
    spelled = options.to or name.extension
    written = canonical(spelled)
    if written not in _WRITTEN:
        if options.to or name.format or destination.is_file:
            subject = "standard output" if destination.is_stream else destination.shown
            fault = f"{spelled} cannot be written" if spelled else "its name gives no format"
            raise UsageError(f"{subject}: {fault}. Pass --to with one of {', '.join(_WRITTEN)}.")
        written = "parquet"
    writer = getattr(Dataset, str(FORMATS[written].writer))
    pairs = []
    marks = {"tsv": "\t", "tab": "\t", "psv": "|"}
    if written == "csv" and (mark := marks.get(spelled) or marks.get(name.extension)):
        pairs.append(("delimiter", mark))
    if name.compression and destination.is_file:
        if written == "parquet":
            raise UsageError(
                "a Parquet file is compressed inside: end its name in .parquet, and pass "
                f"--compression {name.compression}."
            )
        if (options.compression or name.compression).lower() != name.compression:
            raise UsageError(
                f"{destination.shown} is named as {name.compression}, but --compression is "
                f"{options.compression}."
            )
    if compression := options.compression or name.compression:
        pairs.append(("compression", "None" if compression.lower() == "none" else compression))
    arguments = arguments_for(writer, [*pairs, *options.to_option])
    if "mode" in arguments:
        raise UsageError("pass the mode as --mode.")
    if options.partition_by:
        if "partition_cols" not in parameters_of(writer):
            raise UsageError(f"--partition-by is for parquet, csv and json, not {written}.")
        arguments["partition_cols"] = options.partition_by
    return written, arguments


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """So that `timeout` or a scheduler leaves no unfinished files behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
