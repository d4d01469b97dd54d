"""Tells a file's format from its first bytes. Its name only breaks ties."""

import collections
import csv
import dataclasses
import json
import re

from .. import _core
from .._errors import DataError
from .._readers.text import iconv_name
from .formats import FORMATS, Name

_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 50

# What people may well try, and what to do about it.
_UNREAD = {
    rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|xl/|docProps/|mimetype)|\xd0\xcf\x11\xe0": (
        "a workbook or an office document. Save it as CSV"
    ),
    rb"PK\x03\x04": "a zip archive of neither NumPy arrays nor a Zarr store. Unpack it",
    rb"\x89HDF|CDF[\x01\x02\x05]": "an HDF5 or NetCDF file. Save it as Zarr",
    rb"SQLite format 3\x00": "an SQLite database. Export a table as CSV",
    rb"Obj\x01": "an Avro file. Save it as Parquet",
    rb"\x80[\x02-\x05][\x95c}\]]": "a pickle, which could run code. Save it as Parquet or .npy",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run 'git lfs pull'",
}


@dataclasses.dataclass(frozen=True)
class Finding:
    format: str
    compression: str | None = None


def sniff(storage: _core.Storage, file: bytes, size: int, encoding: str | None = None) -> Finding:
    path = storage.show(file.decode(errors="replace"))
    named = Name.of(path).format
    content, packing, is_tfrecord = _core.content_start(storage, file, size, _SAMPLE_BYTES)
    start, compression = bytes(content), packing or None
    if is_tfrecord:
        return Finding("tfrecord", compression)
    for name, each in FORMATS.items():
        if each.signature and re.match(each.signature.encode(), start, re.DOTALL):
            return Finding(name, compression)
    for signature, verdict in _UNREAD.items():
        if re.match(signature, start, re.DOTALL):
            raise DataError(f"{path} is {verdict}.")
    text = _decoded(start, encoding)
    found = None if text is None else _text_format(text, len(start) < _SAMPLE_BYTES, named)
    # Any bytes may pass for lines of text. The reader that the name calls for says what is wrong.
    # But .bin and .idx name too many things to overrule text.
    overrules = named not in (None, "zarr") and (found is None or named != "tokens")
    if found in (None, "text") and overrules:
        found = named
    if found is None:
        raise DataError(
            f"{path} is in no format that Feedrail can tell. Name one with --format; "
            "'--format binary' gives the bytes of any file. Text that is not UTF-8 needs the "
            "reader's encoding=, such as '--encoding utf-16-le'."
        )
    return Finding(found, compression)


def _decoded(start: bytes, encoding: str | None) -> str | None:
    """None for what is no text. Invalid bytes are left for the reader to report."""
    text = _core.text_of_start(start, iconv_name(encoding)).decode(errors="replace")
    controls = len(re.findall(r"[\x00-\x06\x0e-\x19\x1c-\x1f]", text))
    return None if controls > len(text) / 32 else text


def _text_format(text: str, is_whole: bool, named: str | None) -> str:
    text = text.lstrip("\ufeff \t\r\n")
    # JSON has no comments or fences, but its reader is the one to say so.
    if _is_json(re.sub(r"\A(?:(?://|#|```)[^\r\n]*+\s*+)++", "", text), is_whole):
        return "json"
    if named == "json" and text.startswith(("{", "[")):
        return "json"
    if named != "csv" and re.match(r'(\[\s*)?\{\s*"[^"]*"\s*:', text):  # Damaged, but JSON.
        return "json"
    lines = re.split(r"\r\n?|\n", text, maxsplit=_SAMPLE_LINES)
    if not is_whole or len(lines) > _SAMPLE_LINES:
        lines = lines[:-1] or lines
    is_table = any(_is_table(lines, mark, named) for mark in ",\t;|")
    return "csv" if is_table else "text"


def _is_json(text: str, is_whole: bool) -> bool:
    """Whether an object or an array begins the text, with nothing after it on its line."""
    if not text.startswith(("{", "[")):
        return False
    try:
        _, end = json.JSONDecoder(strict=False, parse_int=str).raw_decode(text)
    except RecursionError:
        return True
    except json.JSONDecodeError as error:
        return not is_whole and (error.pos > len(text) - 16 or "Unterminated" in error.msg)
    return re.match(r"[ \t]*($|[\r\n{\[])", text[end:]) is not None


def _is_table(lines: list[str], mark: str, named: str | None) -> bool:
    """Whether most rows have the same number of fields. Titles and footers need not."""
    try:
        rows = [row for row in csv.reader(lines, delimiter=mark) if any(row)]
    except csv.Error:
        return False
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return False
    ((width, agreeing),) = widths.most_common(1)
    fields = [field for row in rows if len(row) == width for field in row[1:]]
    is_prose = mark in ",;" and all(field.startswith(" ") for field in fields)
    if named == "text":
        # A log's lines may be as regular as a table's, but the first of them is no header.
        header = next(row for row in rows if len(row) == width)
        is_prose = is_prose or any(len(name.split()) > 4 for name in header)
    if is_prose and (named == "text" or len(rows) < 3):
        return False
    return agreeing >= max(2, (0.8 if named == "text" else 0.6) * len(rows))
