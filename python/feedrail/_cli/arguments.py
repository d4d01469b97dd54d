"""The flags that several commands take."""

import argparse
from typing import Any

from .formats import FORMATS, canonical
from .keywords import literal, names

PATH_HELP = "a file, folder, glob or Zarr store, local or a URL; - is standard input"

_TEXT_SETTINGS = ("key", "secret", "token", "account_key", "sas_token", "client_secret")


def add_command(commands: Any, usage: str, summary: str, examples: str) -> argparse.ArgumentParser:
    """`usage` is the command's name and its operands."""
    parser: argparse.ArgumentParser = commands.add_parser(
        usage.split()[0],
        usage=f"feedrail {usage} [options]",
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="examples:\n" + "".join(f"  {line}\n" for line in examples.splitlines()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    return parser


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """The flags for one of the reader's arguments all add to `option`, as `--option` does."""
    add = parser.add_argument_group("reading").add_argument

    def valued(flag: str, metavar: str, summary: str, name: str = "") -> None:
        def parse(text: str) -> tuple[str, str]:
            return name or flag.replace("-", "_"), text

        add(f"--{flag}", dest="option", action="append", type=parse, metavar=metavar, help=summary)

    def switch(flag: str, name: str, value: str, summary: str) -> None:
        add(f"--{flag}", dest="option", action="append_const", const=(name, value), help=summary)

    add(
        "--format",
        type=canonical,
        choices=FORMATS,
        metavar="NAME",
        help=f"{', '.join(FORMATS)} (default: told by content)",
    )
    add("--columns", type=names, metavar="A,B", help="only these columns, in this order")
    valued("schema", "A:TYPE,...", "the reader's schema: 'id:string,x:list<float32>'")
    valued("types", "A:TYPE,...", "CSV and JSON: the types of some columns", "column_types")
    valued("delimiter", "CHAR", r"CSV: between fields; '\t' is a tab")
    valued("decimal", "CHAR", "CSV: the decimal mark")
    valued("date-format", "FORMAT", "CSV: of dates with two readings, such as %%d/%%m/%%Y")
    valued("skip-rows", "N", "CSV: the lines above the header")
    switch("no-header", "header", "False", "CSV: the first row is data")
    valued("encoding", "NAME", "CSV, JSON and text: of files that are not UTF-8")
    add("--array", action="append", metavar="NAME", help="Zarr and .npz: an array; may be repeated")
    valued("select", "INDEX", "Zarr: a part of the arrays, such as ':, 0:8'")
    switch("include-paths", "include_paths", "True", "add the column 'path'")
    switch("skip-errors", "on_error", "skip", "pass over damaged records, with a warning")
    add(
        "--option",
        type=pair,
        action="append",
        metavar="KEY=VALUE",
        help="any other argument of the reader, such as raw=True or size=64,64; may be repeated",
    )

    add = parser.add_argument_group("storage").add_argument
    add("--anon", action="store_true", help="read a public bucket without credentials")
    add("--endpoint-url", metavar="URL", help="the address of an S3-compatible server")
    add(
        "--storage-option",
        type=setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="any other of the readers' storage_options; may be repeated",
    )


def storage_options_of(options: argparse.Namespace) -> dict[str, Any]:
    given = {"anon": options.anon, "endpoint_url": options.endpoint_url}
    return {name: value for name, value in given.items() if value} | dict(options.storage_option)


def whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**62:
        raise argparse.ArgumentTypeError(f"must be a whole number from 0 up, not {text!r}")
    return int(text)


def positive_integer(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**62:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("must look like KEY=VALUE")
    return name, value


def setting(text: str) -> tuple[str, Any]:
    name, value = pair(text)
    return name, value if name in _TEXT_SETTINGS else literal(value)
