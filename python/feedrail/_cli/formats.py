"""The formats that the commands know, and what a file's name says of them."""

import dataclasses
import os
import re

import feedrail

from .. import _core

# Those that are registered in the engine, and have a function to read them.
FORMATS = {
    each.name: each
    for each in sorted(_core.formats(), key=lambda each: each.name)
    if hasattr(feedrail, each.reader)
}

_BY_EXTENSION = {
    ending: each.name for each in FORMATS.values() for ending in each.extensions.split()
}
_COMPRESSIONS = {
    "gz": "gzip",
    "gzip": "gzip",
    "zst": "zstd",
    "zstd": "zstd",
    "bz2": "bz2",
    "lz4": "lz4",
    "xz": "xz",
    "zlib": "zlib",
    "zz": "zlib",
}


def is_note(path: bytes, form: str | None) -> bool:
    """Whether the name is that of a README or the like, beside data of this format or of any."""
    return FORMATS[form or "text"].is_note(path)


def canonical(name: str) -> str:
    """A format's name from any that people use for it: "TFRecords", "jsonl", "read_csv"."""
    text = name.lower().lstrip(".")
    by_reader = {each.reader.removeprefix("read_"): each.name for each in FORMATS.values()}
    others = {"image": "images", "wds": "webdataset", **by_reader, **_BY_EXTENSION}
    return others.get(text.removeprefix("read_"), text)


@dataclasses.dataclass(frozen=True)
class Name:
    """What a name such as "train.TSV.gz" or "train.tfrecord-00003-of-00064" says."""

    extension: str
    compression: str | None

    @classmethod
    def of(cls, path: str | bytes) -> "Name":
        base = os.path.basename(os.fsdecode(path)).lower()
        _, *endings = re.sub(r"[-_.]\d+(-of-\d+)?(?=$|\.[a-z0-9]+$)", "", base).split(".")
        compression = _COMPRESSIONS.get(endings[-1]) if endings else None
        if compression:
            endings.pop()
        return cls(endings[-1] if endings else "", compression)

    @property
    def format(self) -> str | None:
        return _BY_EXTENSION.get(self.extension)
