"""2,000,000 rows of 40 float32 and a label, from 8 Parquet files into NumPy batches.

  columns   a dict of 41 arrays, in batches of 4,096 and of 256
  shuffled  a row-major matrix and its labels, in batches of 256 from windows of 100,000 rows

pyarrow writes the input with its defaults. Each peer reads in several ways, and the fastest counts.
Its blocks become NumPy arrays once, and batches are views of them; "iter_slices" converts each one.
An untimed pass warms each contender and the page cache, and checks the rows against those that
were written. A timed pass takes every batch: of a further epoch of Feedrail's loader, which reuses
its buffers as the peers' allocators do, and of a new loader, which starts on fresh memory.
"""

import statistics
from functools import partial

import numpy as np

from benchmarks.harness.checksum import digest
from benchmarks.harness.driver import (
    Contender,
    Workers,
    alternate,
    cached,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_least
from benchmarks.parquet.data import FEATURES, FILES, ROWS_PER_FILE, random_columns, write_files

FEEDRAIL = Contender("Feedrail", "benchmarks.parquet.with_feedrail", peer=False)
FRESH = Contender("Feedrail, new loader", "benchmarks.parquet.with_feedrail", peer=False)
POLARS = Contender("polars", "benchmarks.parquet.with_polars")
POLARS_SLICES = Contender("polars, iter_slices", "benchmarks.parquet.with_polars")
PYARROW = Contender("pyarrow", "benchmarks.parquet.with_pyarrow")

LAYOUTS = {
    FEEDRAIL.name: ["same loader"],
    FRESH.name: ["new loader"],
    POLARS.name: ["file by file", "streamed", "all at once"],
    POLARS_SLICES.name: ["own slices"],
    PYARROW.name: ["file by file", "streamed"],
}


def generate(folder):
    write_files(folder, random_columns)
    files = [random_columns(ROWS_PER_FILE, file) for file in range(FILES)]
    stacked = (
        {"X": np.stack([file[name] for name in FEATURES], axis=1), "label": file["label"]}
        for file in files
    )
    return {"columns": digest(files), "shuffled": digest(stacked)}


def parquet_input(options):
    return cached(options, "parquet", (FILES, ROWS_PER_FILE), generate)


def measure(options, workers, part, batch_size, verify):
    folder, digests = parquet_input(options)
    expected = digests[part]

    def rows_per_second(name, read):
        reply = read()
        require_same(name, reply.value["rows"], expected["rows"])
        return expected["rows"] / reply.seconds

    trials = {}
    extra = [POLARS_SLICES] if part == "columns" else []
    for contender in chosen(options, FEEDRAIL, FRESH, POLARS, *extra, PYARROW):
        for layout in LAYOUTS[contender.name]:
            arguments = {"folder": folder, "batch_size": batch_size, "layout": layout}
            read = partial(workers[contender].call, part, **arguments)
            found = read(verify=verify).value
            require_same(contender.name, found, {key: expected[key] for key in found})
            trials[contender.name, layout] = partial(rows_per_second, contender.name, read)
    samples = alternate(trials, options.repeats)
    return {
        name: max((samples[name, layout] for layout in LAYOUTS[name]), key=statistics.median)
        for name, _ in samples
    }


def add(report, title, samples, targets):
    fresh = samples.pop(FRESH.name, None)
    report.add(f"{title}, rows/s", samples, targets)
    if fresh:
        peers = {name: samples[name] for name in targets if name in samples}
        report.add(f"{title}, new loader, rows/s", {FEEDRAIL.name: fresh} | peers, targets)


def main():
    options = parse_options(__doc__, ["columns", "shuffled"])
    with Report("parquet", options) as report, Workers(options) as workers:
        if "columns" in options.only:
            for batch_size, ratio in (4096, 1.1), (256, 3):
                samples = measure(options, workers, "columns", batch_size, batch_size == 4096)
                targets = dict.fromkeys((POLARS.name, POLARS_SLICES.name), at_least(ratio))
                add(report, f"Columns, batch {batch_size}", samples, targets)
        if "shuffled" in options.only:
            samples = measure(options, workers, "shuffled", 256, True)
            targets = {POLARS.name: at_least(2), PYARROW.name: at_least(2)}
            add(report, "Shuffled row-major, batch 256", samples, targets)


if __name__ == "__main__":
    main()
