"""On a warm Ray cluster of one node, beside Ray Data on a cluster like it.

  tfrecord  the read of `tfrecord`; Ray Data reads a tenth of the files
  parquet   the columns of `parquet`, in batches of 256
  function  the pure-Python row function of `workers`, beside Feedrail's local process workers
  driver    the driver's processor time for each task, and for each byte that it fetches

Each contender has a cluster of its own with all the cores, which is stopped while the others run.
An untimed pass warms it and checks the rows. XGBoost on Ray is `ray_xgboost`.
"""

from functools import partial
from statistics import median

from benchmarks.harness.driver import (
    Contender,
    Workers,
    alternate,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_least
from benchmarks.parquet.run import parquet_input
from benchmarks.tfrecord.run import RAY_FILES, tfrecord_input
from benchmarks.workers.work import ROWS, expected_total

FEEDRAIL = Contender("Feedrail", "benchmarks.ray.with_feedrail", peer=False, suspend=True)
RAY = Contender("Ray Data", "benchmarks.ray.with_ray_data", suspend=True)
LOCAL = Contender("local process workers", "benchmarks.ray.with_feedrail", peer=False)


def rate(name, call, expected):
    """Checks the rows of one pass, and returns a trial of rows a second."""
    found = call(verify=True).value
    require_same(name, found, {key: expected[key] for key in found})

    def trial():
        reply = call()
        require_same(name, reply.value["rows"], expected["rows"])
        return expected["rows"] / reply.seconds

    return trial


def tfrecord(options, workers, report):
    trials = {}
    for each in chosen(options, FEEDRAIL, RAY):
        files, expected = tfrecord_input(options, "integers", RAY_FILES if each is RAY else None)
        read = partial(workers[each].call, "read", shape="integers", files=files)
        trials[each.name] = rate(each.name, read, expected)
    report.add(
        "TFRecord read, rows/s", alternate(trials, options.repeats), {RAY.name: at_least(20)}
    )


def parquet(options, workers, report):
    folder, digests = parquet_input(options)
    trials = {}
    for each in chosen(options, FEEDRAIL, RAY):
        read = partial(workers[each].call, "columns", folder=folder, batch_size=256)
        # Ray Data runs with and without its prefetching threads, and the faster counts.
        for tuning in [{"prefetch_batches": 0}, {"prefetch_batches": 1}] if each is RAY else [{}]:
            trial = rate(each.name, partial(read, **tuning), digests["columns"])
            trials[each.name, str(tuning)] = trial
    runs = sorted(alternate(trials, options.repeats).items(), key=lambda run: median(run[1]))
    samples = {name: values for (name, _), values in runs}
    report.add("Parquet columns, batch 256, rows/s", samples, {RAY.name: at_least(10)})


def function(options, workers, report):
    expected = expected_total()

    def trial(contender):
        reply = workers[contender].call("epoch", backend="local" if contender is LOCAL else "ray")
        require_same(contender.name, reply.value, expected)
        return ROWS / reply.seconds

    trials = {each.name: partial(trial, each) for each in chosen(options, FEEDRAIL, LOCAL)}
    alternate(trials, 1)  # starts their workers
    samples = alternate(trials, options.repeats)
    report.add("Python row function, rows/s", samples, {LOCAL.name: at_least(0.85)})


def driver(options, workers, report):
    call = workers[FEEDRAIL].call
    trials = {kind: partial(call, "driver_cost", kind=kind) for kind in ("tasks", "bytes")}
    alternate(trials, 1)
    runs = alternate(trials, options.repeats)
    per_task = [run.value["cpu_s"] / run.value["tasks"] for run in runs["tasks"]]
    per_byte = [
        (run.value["cpu_s"] - run.value["tasks"] * each) / run.value["bytes"]
        for run, each in zip(runs["bytes"], per_task, strict=True)
    ]
    report.add("Driver CPU for a task, ms", {FEEDRAIL.name: [1e3 * s for s in per_task]}, {})
    report.add("Driver CPU for a GB fetched, s", {FEEDRAIL.name: [1e9 * s for s in per_byte]}, {})
    per_gb = [1e9 * run.value["worker_s"] / run.value["bytes"] for run in runs["bytes"]]
    report.add("Workers' CPU to hand over a GB, s", {FEEDRAIL.name: per_gb}, {})


def main():
    parts = {part.__name__: part for part in (tfrecord, parquet, function, driver)}
    options = parse_options(__doc__, list(parts))
    with Report("ray", options) as report, Workers(options) as workers:
        for part in options.only:
            parts[part](options, workers, report)


if __name__ == "__main__":
    main()
