"""What every reader does with its batches, so that all do the same work."""

import collections
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness.checksum import digest


def consume(batches, verify):
    """Takes every batch, and returns their digest if `verify`, else only the row count."""
    if verify:
        return digest(batches)
    return {"rows": sum(len(next(iter(batch.values()))) for batch in batches)}


def ahead(function, items, threads, depth=None):
    """`map` on a pool that stays `depth` results ahead, by default one for each thread."""
    waiting = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > (depth or threads):
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)
