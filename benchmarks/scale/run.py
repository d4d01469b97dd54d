"""Each dimension of a dataset at a usual size and at ten times that, under a memory limit.

  rows     2 and 20 million, in one file
  files    10,000 and 100,000, of 16 rows by 8 columns
  columns  1,000 and 10,000
  chunks   100,000 and a million, of Zarr

Each size runs once, in a fresh process: a shuffled epoch, opening included, and then the first
batch of the same files, opened anew and not shuffled. Memory is the peak in that epoch, less what
the process held after its imports.
"""

from benchmarks.harness.driver import Contender, Worker, cached, parse_options, require_same
from benchmarks.harness.report import Report, at_most
from benchmarks.scale.data import CASES, FILE_SHAPE

FEEDRAIL = Contender("Feedrail", "benchmarks.scale.with_feedrail", peer=False)
LIMIT_MIB = 256
OVERHEAD_MIB = 64
SMALL = "a tenth of the size"


def sample(options, case, size):
    folder, rows = cached(
        options,
        f"scale-{case.dimension}-{case.format}-{size}",
        (size, FILE_SHAPE),
        lambda f: case.write(f, size),
    )
    with Worker(FEEDRAIL, options) as worker:
        worker.call("ready")
        before = worker.peak_memory()
        arguments = {"reader": case.reader, "folder": folder, "limit": LIMIT_MIB << 20}
        epoch = worker.call("epoch", **arguments)
        require_same(f"{size:,} {case.dimension} of {case.format}", epoch.value["rows"], rows)
        return {
            "epoch, s": epoch.seconds,
            "CPU, s": epoch.value["cpu"],
            "memory, MiB": (worker.peak_memory() - before) / 2**20,
            "first batch, s": worker.call("first_batch", **arguments).seconds,
        }


def measure(options, report, case):
    large, small = sample(options, case, case.size), sample(options, case, case.size // 10)
    for figure, value in large.items():
        samples = {FEEDRAIL.name: [value], SMALL: [small[figure]]}
        targets = {SMALL: at_most(10)} if figure in ("epoch, s", "CPU, s") else {}
        if figure == "memory, MiB":
            samples["the bound"], targets["the bound"] = [LIMIT_MIB + OVERHEAD_MIB], at_most(1)
        report.add(f"{case.size:,} {case.dimension}, {case.format}: {figure}", samples, targets)


def main():
    options = parse_options(__doc__, ["rows", "files", "columns", "chunks"])
    options.repeats = 1  # the large sizes take up to a minute each
    with Report("scale", options) as report:
        for case in CASES:
            if case.dimension in options.only:
                measure(options, report, case)


if __name__ == "__main__":
    main()
