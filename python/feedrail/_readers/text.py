"""Reading CSV, JSON and lines of text."""

import codecs
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from .. import _core
from .._arguments import column_names, explains_ray_arguments
from .._dataset import Dataset
from .._errors import UsageError
from .._storage import Paths
from .files import read_files

# Python's names that iconv spells another way.
_ICONV_NAMES = {
    "utf-8-sig": "UTF-8",
    "utf-16-le": "UTF-16LE",
    "utf-16-be": "UTF-16BE",
    "utf-32-le": "UTF-32LE",
    "utf-32-be": "UTF-32BE",
    "mac-roman": "MACINTOSH",
    "shift_jis": "CP932",  # iconv's Shift JIS has a yen sign for the backslash.
    "iso2022_jp": "ISO-2022-JP",
}


def iconv_name(encoding: str | None) -> str:
    if encoding is None:
        return ""
    if not isinstance(encoding, str):
        raise TypeError(f"encoding must be a string, not {encoding!r}.")
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        name = encoding
    name = _ICONV_NAMES.get(name, name.upper().replace("_", "-"))
    if not name or "/" in name or not _core.knows_encoding(name):
        raise UsageError(f"encoding {encoding!r} is not one that this system can read.")
    return name


def _schema_of(column_types: Any) -> pa.Schema | None:
    if column_types is not None and not isinstance(column_types, Mapping):
        raise TypeError(f"column_types must map names to pyarrow types, not {column_types!r}.")
    return None if column_types is None else pa.schema(list(column_types.items()))


@explains_ray_arguments
def read_csv(
    paths: Paths,
    *,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    splittable: bool = False,
    skip_rows: int | None = None,
    header: bool | None = None,
    skip_rows_after_header: int | None = None,
    footer: bool | None = None,
    schema: pa.Schema | None = None,
    column_types: Mapping[str, pa.DataType] | None = None,
    infer: Literal["sample", "all"] = "sample",
    null_values: Sequence[str] | None = None,
    date_format: str | None = None,
    quote: str | None = '"',
    escape: str | None = None,
    drop_empty_lines: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads CSV or TSV files, plain or compressed with gzip, zstd, bz2 or lz4.

    What is not given is told from the files. Where they leave two readings, a column stays text,
    or the error names the argument to pass.

    Args:
        paths: A file, folder or glob, or a list of them. Files are taken in sorted order.
        delimiter: One character. Comma, semicolon, tab and "|" are found by themselves.
        decimal: The decimal mark. Once it is given, the other mark may set thousands apart.
        encoding: As Python names it. Without it a file is UTF-8, or what its byte-order mark says.
        splittable: Cut files in a single-byte `encoding` into splits, as those in UTF-8 are.
        skip_rows: The number of lines above the header, blank ones included.
        header: Whether there is one. Without it the columns are `schema`'s, or f0, f1 and so on.
        skip_rows_after_header: The number of rows, of units say, between it and the data.
        footer: Whether each file's last row, of totals say, is to be left out.
        schema: The columns to read, and their types.
        column_types: The types of some columns; the others are inferred.
        infer: From a "sample" spread over the files, or from "all" rows.
        null_values: What stands for null in any column, beside an empty field. By default "NA",
            "null" and the like do, other than in columns of text.
        date_format: A `strptime` format for dates with two readings, such as "%d/%m/%Y".
        quote: The character around values that hold delimiters, or None if there is none.
        escape: The character before a quote within quotes, if that is not simply doubled.
            The quote itself says that none of them is stray.
        drop_empty_lines: False reads blank lines and bare delimiters as rows of nulls.
        storage_options: fsspec's keys for an object store, such as `anon` and `endpoint_url`.
        filesystem: A pyarrow or fsspec filesystem that holds the paths.
        include_paths: Add the column `path`.
        include_row_ids: Add the int64 column `row_id`: each row's number in the source.
        on_error: "skip" drops a bad row, or the rest of a file whose compression is damaged,
            warns and counts, up to `max_errors` times.
        override_num_blocks: Cut the data into about this many splits.
    """
    if header is not None and not isinstance(header, bool):
        raise TypeError(
            f"header must be True or False, not {header!r}. Use skip_rows= for lines above it, "
            "and schema= to name the columns."
        )
    if footer is not None and not isinstance(footer, bool):
        raise TypeError(f"footer must be True or False, not {footer!r}.")
    if null_values is not None:
        null_values = [null_values] if isinstance(null_values, str) else list(null_values)
    quote, escape = (None if mark == "" else mark for mark in (quote, escape))
    encoding, column_types = iconv_name(encoding), _schema_of(column_types)
    return read_files(read_csv, locals())


@explains_ray_arguments
def read_json(
    paths: Paths,
    *,
    schema: pa.Schema | None = None,
    column_types: Mapping[str, pa.DataType] | None = None,
    raw_columns: str | Sequence[str] | None = None,
    infer: Literal["sample", "all"] = "sample",
    encoding: str | None = None,
    splittable: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads a row for each object in JSON Lines or in a top-level array, compressed or not.

    A key that an object lacks is null. A key whose values are of several kinds becomes text.
    See `read_csv` for the other arguments.

    Args:
        raw_columns: Keys to read as strings that hold each value's JSON exactly as it is written.
            A JSON null is the text "null", and a missing key is null.
    """
    raw_columns = [] if raw_columns is None else column_names("raw_columns", raw_columns)
    encoding, column_types = iconv_name(encoding), _schema_of(column_types)
    return read_files(read_json, locals())


@explains_ray_arguments
def read_text(
    paths: Paths,
    *,
    encoding: str | None = None,
    splittable: bool = False,
    drop_empty_lines: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads each line of text files, compressed or not, into the column `text`, without its end.

    Args:
        drop_empty_lines: Leave out lines of nothing but spaces and tabs.

    See `read_csv` for the other arguments.
    """
    encoding = iconv_name(encoding)
    return read_files(read_text, locals())
