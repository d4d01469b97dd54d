"""Ranges of numbers in a path."""

import os
import re

from .._errors import UsageError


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
