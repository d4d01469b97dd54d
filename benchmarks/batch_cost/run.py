"""The time per NumPy batch of 32 rows by 41 columns, already in memory, beside Ray Data."""

from functools import partial

from benchmarks.harness.checksum import digest
from benchmarks.harness.driver import (
    Contender,
    Workers,
    alternate,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_most
from benchmarks.parquet.data import random_columns

FEEDRAIL = Contender("Feedrail", "benchmarks.batch_cost.with_feedrail", peer=False)
RAY = Contender("Ray Data", "benchmarks.batch_cost.with_ray_data", suspend=True)

BATCH_SIZE = 32
BATCHES = 3000  # enough that starting a pass is a small part of it


def microseconds_per_batch(worker):
    reply = worker.call("iterate", batch_size=BATCH_SIZE)
    require_same(worker.contender.name, reply.value["rows"], BATCHES * BATCH_SIZE)
    return reply.seconds / BATCHES * 1e6


def main():
    options = parse_options(__doc__)
    rows = BATCHES * BATCH_SIZE
    expected = digest([random_columns(rows)])
    with Report("batch_cost", options) as report, Workers(options) as workers:
        trials = {}
        for contender in chosen(options, FEEDRAIL, RAY):
            worker = workers[contender]
            worker.call("prepare_batches", rows=rows)
            found = worker.call("iterate", batch_size=BATCH_SIZE, verify=True).value
            require_same(contender.name, found, expected)
            trials[contender.name] = partial(microseconds_per_batch, worker)
        samples = alternate(trials, options.repeats)
        report.add("Batch of 32 rows by 41 columns, µs", samples, {RAY.name: at_most(0.02)})


if __name__ == "__main__":
    main()
