"""`feedrail inspect`: format, schema, rows, size, and splits or chunks."""

import argparse
from typing import Any

from .. import _core
from .._core import format_bytes
from .._dataset import Dataset
from .._report.values import counted, type_name
from .._storage import Files
from .arguments import PATH_HELP, add_command, add_reading_options
from .finding import Input
from .opening import opened
from .terminal import aligned, say, say_json
from .zarr_store import describe

_EXAMPLES = """\
feedrail inspect data/train
feedrail inspect 'shards/*.tar' --count --json
feedrail inspect s3://bucket/data.zarr --anon"""

# Files that do not say how many rows they have are counted unasked up to this size.
_COUNTED_BYTES = 256 << 20


def add_parser(commands: Any) -> None:
    summary = "print the format, schema, rows, size, and splits or chunks"
    parser = add_command(commands, "inspect PATH", summary, _EXAMPLES)
    add = parser.add_argument
    add("path", metavar="PATH", help=PATH_HELP)
    add(
        "--count",
        action=argparse.BooleanOptionalAction,
        help="read the files to count their rows, where they do not say "
        f"(default: up to {_COUNTED_BYTES >> 20} MiB of them, else estimate)",
    )
    add("--json", action="store_true", help="print the facts as JSON")
    add_reading_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    with opened(options) as source:
        facts = _facts(source, options)
    if options.json:
        say_json(facts)
    else:
        _print(facts)


def _facts(source: Input, options: argparse.Namespace) -> dict[str, Any]:
    store = source.store
    files = source.files
    # A store is read without a listing, which in a bucket may be slow or forbidden.
    if store and (options.count or (options.count is None and "://" not in source.shown)):
        files = Files(source.path, source.storage_options, None).entries()
    stored = sum(entry[1] for entry in files)
    facts: dict[str, Any] = {
        "path": source.shown,
        "format": source.format,
        "compression": source.compression,
        "files": len(files) if files else None,
        "bytes": stored if files else None,
        **dict.fromkeys(("rows", "estimated_rows", "splits", "columns")),
    }
    arrays = store.arrays(options.array) if store else {}
    is_group = store and store.exists() and not options.array and "" not in arrays
    if not is_group or options.option or options.columns:
        may_scan = stored <= _COUNTED_BYTES if options.count is None else options.count
        facts |= _of_dataset(source.read(options), may_scan)
    if store:
        facts["arrays"] = [describe(path, node) for path, node in arrays.items()]
    return facts


def _of_dataset(dataset: Dataset, may_scan: bool) -> dict[str, Any]:
    columns = [{"name": field.name, "type": type_name(field.type)} for field in dataset.schema()]
    splits, estimate, is_stated = _core.source_facts(dataset._plan)
    rows = dataset.count() if is_stated or may_scan else None
    return {
        "rows": rows,
        "estimated_rows": (estimate or None) if rows is None else rows,
        "splits": splits,
        "columns": columns,
    }


def _print(facts: dict[str, Any]) -> None:
    packing = f" ({facts['compression']})" if facts["compression"] else ""
    lines = [("Path", facts["path"]), ("Format", facts["format"] + packing)]
    if facts["files"] is not None:
        lines.append(
            ("Size", f"{format_bytes(facts['bytes'])} in {counted(facts['files'], 'file')}")
        )
    if facts["columns"] is not None:
        lines += [("Rows", _rows(facts)), ("Splits", f"{facts['splits']:,}")]
    say(*aligned(lines))
    if facts["columns"]:
        columns = [(column["name"], column["type"]) for column in facts["columns"]]
        say("", *aligned([("Column", "Type"), *columns]))
    if facts.get("arrays"):
        header = ("Array", "Type", "Shape", "Chunks", "Shards", "Codecs", "Decoded")
        say("", *aligned([header, *map(_array, facts["arrays"])]))


def _rows(facts: dict[str, Any]) -> str:
    if facts["rows"] is not None:
        return f"{facts['rows']:,}"
    estimate = facts["estimated_rows"]
    return f"{f'about {estimate:,}' if estimate else 'unknown'}; --count reads the files to tell"


def _array(array: dict[str, Any]) -> tuple[str, ...]:
    sizes = (
        "-" if array[key] is None else str(array[key]) for key in ("shape", "chunks", "shards")
    )
    decoded = "-" if array["decoded_bytes"] is None else format_bytes(array["decoded_bytes"])
    return array["path"] or "/", array["dtype"], *sizes, ", ".join(array["codecs"]) or "-", decoded
