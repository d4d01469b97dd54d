"""The formats that the commands know, and what a file's name says of them."""

import dataclasses
import posixpath
import re

from .._readers.file_names import IMAGE_ENDINGS, NUMPY_ENDINGS, SHARD_ENDINGS


@dataclasses.dataclass(frozen=True)
class Format:
    name: str
    reader: str
    extensions: tuple[str, ...] = ()
    writer: str | None = None

    @property
    def picks_its_files(self) -> bool:
        """Whether the reader passes over the files of a folder that have other extensions."""
        return self.name in ("images", "webdataset", "numpy")


FORMATS = {
    each.name: each
    for each in (
        Format("parquet", "read_parquet", ("parquet", "parq", "pq"), "write_parquet"),
        Format(
            "tfrecord",
            "read_tfrecords",
            ("tfrecord", "tfrecords", "tfrec", "tfr"),
            "write_tfrecords",
        ),
        Format("csv", "read_csv", ("csv", "tsv", "tab", "psv"), "write_csv"),
        Format("json", "read_json", ("json", "jsonl", "ndjson"), "write_json"),
        Format("zarr", "read_zarr", ("zarr",)),
        Format("text", "read_text", ("txt", "text", "log", "md")),
        Format("numpy", "read_numpy", NUMPY_ENDINGS),
        Format("images", "read_images", IMAGE_ENDINGS),
        Format("webdataset", "read_webdataset", SHARD_ENDINGS),
        Format("binary", "read_binary_files"),
    )
}

_BY_EXTENSION = {extension: each.name for each in FORMATS.values() for extension in each.extensions}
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
    def of(cls, path: str) -> "Name":
        base = re.sub(r"[-_.]\d+(-of-\d+)?(?=$|\.[a-z0-9]+$)", "", posixpath.basename(path).lower())
        _, *endings = base.split(".")
        compression = _COMPRESSIONS.get(endings[-1]) if endings else None
        if compression:
            endings.pop()
        return cls(endings[-1] if endings else "", compression)

    @property
    def format(self) -> str | None:
        return _BY_EXTENSION.get(self.extension)
