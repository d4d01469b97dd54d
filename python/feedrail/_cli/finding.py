"""Finds what lies at a path: its files or its Zarr store, and their format."""

import argparse
import collections
import contextlib
import dataclasses
import json
import os
import re
import shlex
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import feedrail

from .. import _core
from .._dataset import Dataset
from .._errors import DataError, Error, StorageError, UsageError
from .._readers.file_names import expand_ranges
from .._storage import Files, Location, locate, path_list
from .formats import FORMATS, Name, is_note
from .keywords import arguments_for
from .sniffing import Finding, sniff
from .zarr_store import Store

# Of a folder, one file of each kind of name is looked at, up to this many.
_MOST_SAMPLES = 16
_ZARR_MARKS = {"zarr.json", ".zarray", ".zgroup", ".zmetadata"}

# Path, size, path below the folder, whether it was named, and version.
Entry = tuple[bytes, int, bytes, bool, bytes]


@dataclasses.dataclass
class Input:
    path: str
    shown: str  # Without credentials.
    storage_options: dict[str, Any]
    format: str
    compression: str | None = None
    files: list[Entry] = dataclasses.field(default_factory=list)
    store: Store | None = None
    is_piped: bool = False

    @property
    def reader(self) -> Callable[..., Dataset]:
        reader: Callable[..., Dataset] = getattr(feedrail, FORMATS[self.format].reader)
        return reader

    @property
    def paths(self) -> str | list[str]:
        """What to give the reader."""
        paths = [self.path] if self.store else expand_ranges(self.path)
        return self.path if paths == [self.path] else paths

    def read(self, options: argparse.Namespace) -> Dataset:
        arguments = arguments_for(self.reader, options.option or ())
        if options.array:
            arguments |= arguments_for(self.reader, [("arrays", json.dumps(options.array))])
        with refusing_wrong_types():
            dataset = self.reader(self.paths, storage_options=self.storage_options, **arguments)
        return dataset.select_columns(options.columns) if options.columns else dataset


@contextlib.contextmanager
def refusing_wrong_types() -> Iterator[None]:
    """Here an argument of the wrong type is the user's slip, not the program's."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if isinstance(error, Error):
            raise
        raise UsageError(str(error)) from None


def location_of(path: str, storage_options: dict[str, Any], reads: bool = False) -> Location:
    if re.search("[\ud800-\udfff]", path):
        raise UsageError(f"{path}: the name is not UTF-8. Rename it, or name its folder.")
    with refusing_wrong_types():
        return locate(path_list(path), storage_options, None, {} if reads else None)


def find(
    path: str,
    storage_options: dict[str, Any],
    wanted: str | None = None,
    arrays: list[str] | None = None,
    encoding: str | None = None,
) -> Input:
    location = location_of(path, storage_options, reads=True)
    shown = location.storage.show(location.paths[0])
    if wanted == "zarr":
        return Input(path, shown, storage_options, "zarr", store=Store(path, storage_options))
    if wanted is None and (store := _store_at(path, storage_options, location, arrays)):
        return Input(path, shown, storage_options, "zarr", store=store)

    patterns = expand_ranges(path)
    if wanted in (None, "tokens") and _is_megatron_prefix(location):
        patterns = [f"{path}.bin", f"{path}.idx"]

    def listing(underscores: bool) -> list[Entry]:
        raw = wanted is not None and (wanted == "binary" or FORMATS[wanted].picks_by_extension)
        found = Files(patterns, storage_options, None, underscores=underscores, ignores_tables=raw)
        return found.entries()

    files = listing(underscores=True)
    if any(os.path.basename(entry[2]).startswith(b"_") for entry in files):
        named = wanted or _main_format(files)
        files = files if named in ("images", "binary") else listing(underscores=False)
    if not files:
        raise DataError(f"{shown} holds no data files.")
    files = _without_notes(files, wanted or _main_format(_without_notes(files, None)))
    found = Finding(wanted or "")
    if not wanted:
        found, files = _sort_out(location.storage, files, shown, encoding)
    return Input(path, shown, storage_options, found.format, found.compression, files)


def _is_megatron_prefix(location: Location) -> bool:
    storage, path = location.storage, location.paths[0]
    with contextlib.suppress(StorageError):  # Listing the path says what is wrong.
        return not _core.kind_at(storage, path) and _core.kind_at(storage, f"{path}.idx") == "file"
    return False


def _without_notes(files: list[Entry], form: str | None) -> list[Entry]:
    """What is left beside a README and the like, if anything is."""
    return [each for each in files if each[3] or not is_note(each[2], form)] or files


def _main_format(files: list[Entry]) -> str | None:
    """The one that the names say of most of the bytes."""
    formats: collections.Counter[str | None] = collections.Counter()
    for _, size, name, *_ in files:
        formats[Name.of(name).format] += size
    return formats.most_common(1)[0][0]


def _store_at(
    path: str, storage_options: dict[str, Any], location: Location, arrays: list[str] | None
) -> Store | None:
    inner = location.paths[0]
    try:
        is_file = _core.kind_at(location.storage, inner) == "file"
    except StorageError as error:
        # A store can be read from a bucket that may not be listed.
        if not re.search(r"ACCESS_DENIED|\b403\b", str(error)):
            raise
        is_file = False
    if is_file:
        if "://" in location.storage.show(inner) or not zipfile.is_zipfile(inner):
            return None
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(inner) as archive:
            if not _ZARR_MARKS.isdisjoint(archive.namelist()):
                return Store(path, storage_options)
        return None
    store = Store(path, storage_options)
    # Older writers leave out the groups' metadata.
    return store if store.exists() or (arrays and any(store.arrays(arrays).values())) else None


def _sort_out(
    storage: _core.Storage, files: list[Entry], shown: str, encoding: str | None
) -> tuple[Finding, list[Entry]]:
    """The files' format, and those of them that its reader will take."""
    kinds = collections.defaultdict(list)
    for entry in [entry for entry in files if entry[1] > 0]:
        kinds[Name.of(entry[2]).extension].append(entry)
    if not kinds:
        if named := Name.of(files[0][2]).format:
            return Finding(named), files
        raise DataError(f"{shown} is empty.")

    def look(entry: Entry) -> Finding | DataError:
        path, size, *_ = entry
        try:
            return sniff(storage, path, size, encoding)
        except DataError as error:
            return error

    groups = sorted(kinds.values(), key=lambda group: -sum(entry[1] for entry in group))[
        :_MOST_SAMPLES
    ]
    with ThreadPoolExecutor(len(groups)) as pool:
        findings = list(pool.map(look, [group[0] for group in groups]))
    # A .bin may hold any bytes, also such as pass for text.
    if Finding("tokens") in findings and Name.of(groups[0][0][2]).extension == "bin":
        findings[0] = Finding("tokens")
    main = findings[0]
    if isinstance(main, DataError):
        raise main
    left_out: set[Entry] = set()
    picks = FORMATS[main.format].picks_by_extension or main.format == "tokens"
    for group, other in zip(groups, findings, strict=True):
        if isinstance(other, DataError) or other.format != main.format:
            if picks and Name.of(groups[0][0][2]).format:
                left_out.update(group)
                continue
            first, second = (os.fsdecode(each[0][2]) for each in (groups[0], group))
            kind = "no known format" if isinstance(other, DataError) else other.format
            glob = f"{shown.rstrip('/')}/**/{_pattern_for(os.path.basename(first))}"
            raise DataError(
                f"{shown} holds files of several formats: {first} is {main.format}, and {second} "
                f"is {kind}. Choose some with a glob, such as {shlex.quote(glob)}, or pass "
                "--format."
            )
    return main, [entry for entry in files if entry not in left_out]


def _pattern_for(name: str) -> str:
    """Matches the names of its kind: "*.csv.gz", "*.tfrecord*", "train-*"."""
    if ending := re.search(r"(\.[A-Za-z]\w*)+", name):
        return f"*{ending[0]}{'' if ending.end() == len(name) else '*'}"
    return re.sub(r"\d.*", "*", name)
