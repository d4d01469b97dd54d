"""What every reader does with its batches, so that all do the same work."""

from benchmarks.harness.checksum import digest


def consume(batches, verify):
    """Takes every batch, and returns their digest if `verify`, else only the row count."""
    if verify:
        return digest(batches)
    return {"rows": sum(len(next(iter(batch.values()))) for batch in batches)}
