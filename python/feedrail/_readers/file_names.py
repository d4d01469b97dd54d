"""The endings by which readers pick files, and ranges of numbers in a path."""

import os
import re

from .._errors import UsageError

# HEIC and JPEG XL are not decoded, but are listed so that they are an error and not passed over.
IMAGE_ENDINGS = (
    *("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "gif", "bmp", "webp", "tif", "tiff"),
    *("ppm", "pgm", "pbm", "pnm", "jp2", "j2k", "jpx", "avif", "heic", "heif", "jxl"),
)
SHARD_ENDINGS = (
    *("tar", "tgz", "tbz", "tbz2", "tzst", "txz"),
    *(f"tar.{ending}" for ending in ("gz", "bz2", "zst", "zstd", "lz4", "xz")),
)
NUMPY_ENDINGS = ("npy", "npz")


def expand_ranges(path: str) -> list[str]:
    """The paths that a range of shard numbers stands for."""
    found = re.search(r"\{(\d{1,9})\.\.(\d{1,9})\}", path)
    if found is None or os.path.exists(path):
        return [path]
    numbers = range(int(found[1]), int(found[2]) + 1)
    if not 0 < len(numbers) <= 10**6:
        raise UsageError(f"{found[0]} must name from one to a million shards, the lowest first.")
    ends = expand_ranges(path[found.end() :])
    return [f"{path[: found.start()]}{n:0{len(found[1])}}{end}" for n in numbers for end in ends]
