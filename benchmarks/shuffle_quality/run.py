"""How well the default shuffle mixes 1 GiB of rows that are sorted by 100 labels, and at what cost.

  parquet, tfrecord, tar, json, csv, npy
            The labels in a batch of 256, in one process and on one rank of 8, where a permutation
            gives 92.4. Then the rate of a shuffled epoch beside that of an unshuffled one.
  accuracy  A small model after one epoch, for each size of Parquet row group. See accuracy.py.

Every epoch is a new loader's first, opening included, with no index. An untimed epoch warms the
page cache and checks the rows.
"""

from functools import partial

from benchmarks.harness.driver import (
    Contender,
    Worker,
    alternate,
    cached,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_least
from benchmarks.shuffle_quality import data

FEEDRAIL = Contender("Feedrail", "benchmarks.shuffle_quality.with_feedrail", peer=False)
WORLD = 8
TARGET_LABELS = 80
TARGET_RATE = 0.5


def measure(options, report, worker, name):
    format, rows = data.FORMATS[name], int(data.ROWS * options.scale)
    recipe = (rows, data.FILES, data.TEXT_BYTES)
    folder, _ = cached(options, f"labelled-{name}", recipe, partial(data.write, format, rows))
    call = partial(worker.call, reader=format.reader, folder=folder)

    for world, where in ((1, "one process"), (WORLD, f"one rank of {WORLD}")):
        found = call("labels", seed=0, rank=3 % world, world=world).value
        require_same(f"{format.title} on {where}", found["rows"], rows // world)
        samples = {FEEDRAIL.name: [found["labels"]], "the bound": [TARGET_LABELS]}
        report.add(
            f"{format.title}: labels in a batch, {where}", samples, {"the bound": at_least(1)}
        )

    def rate(seed):
        epoch = call("epoch", seed=seed)
        require_same(format.title, epoch.value, rows)
        return rows / epoch.seconds / 1e3

    trials = {FEEDRAIL.name: partial(rate, 0), "unshuffled": partial(rate, None)}
    samples = alternate(trials, options.repeats)
    report.add(
        f"{format.title}: shuffled, k rows/s", samples, {"unshuffled": at_least(TARGET_RATE)}
    )


def own_options(add):
    add("--scale", type=float, default=1, help="a share of the rows, to try the benchmark out")
    add("--layouts", nargs="+", metavar="NAME", help="of accuracy.py (default: all)")
    add("--seeds", type=int, default=3, help="behind each mean accuracy (default: 3)")
    add("--constant-rate", action="store_true", help="no cosine decay of the learning rate")


def main():
    options = parse_options(__doc__, [*data.FORMATS, "accuracy"], own=own_options)
    with Report("shuffle_quality", options) as report, Worker(FEEDRAIL, options) as worker:
        for part in options.only:
            if part == "accuracy":
                from benchmarks.shuffle_quality import accuracy  # which imports torch

                accuracy.measure(options, report, worker)
            else:
                measure(options, report, worker, part)


if __name__ == "__main__":
    main()
