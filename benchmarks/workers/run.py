"""The time until 8 workers have each imported torch and run once, their memory, and the rate
of a pure-Python row function on 2 workers."""

import statistics
from functools import partial

from benchmarks.harness.driver import (
    Contender,
    Worker,
    Workers,
    alternate,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_least, at_most
from benchmarks.workers.work import ROWS, WORKERS, expected_total

FEEDRAIL = Contender("Feedrail", "benchmarks.workers.with_feedrail", peer=False)
FORKSERVER = Contender("forkserver, preloaded", "benchmarks.workers.with_forkserver")
RAY = Contender("Ray actors", "benchmarks.workers.with_ray_actors")
IMPORT = Contender("one `import torch`", "benchmarks.workers.work")
DATALOADER = Contender("DataLoader", "benchmarks.workers.with_dataloader")

WARM_RUNS = 5  # to a sample, where they are short enough for noise to matter


def proportional_mib(pids):
    """Shared pages count once, divided among the processes that map them."""
    total = 0
    for pid in pids:
        with open(f"/proc/{pid}/smaps_rollup") as lines:
            total += next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total / 1024


def start_once(worker):
    reply = worker.call("start")
    require_same(f"{worker.contender.name}'s workers", len(set(reply.value)), WORKERS)
    return reply


def start_up(contender, options):
    """A new process for each sample, and no other alive that would share torch's pages."""
    with Worker(contender, options) as worker:
        if contender is IMPORT:
            return {"cold": worker.call("import_torch").seconds}
        worker.call("stop")  # so that neither the contender's import nor `ray.init` is timed
        cold = start_once(worker)
        # A fork server holds its workers' pages too, so it counts. Ray's daemons do not.
        memory = proportional_mib(cold.value if contender is RAY else worker.pids()[1:])
        worker.call("stop")
        warm = []
        for _ in range(1 if contender is RAY else WARM_RUNS):
            warm.append(start_once(worker).seconds)
            worker.call("stop")
        return {"cold": cold.seconds, "memory": memory, "warm": statistics.median(warm)}


def measure_start(options, report):
    contenders = chosen(options, FEEDRAIL, IMPORT, FORKSERVER, RAY)
    trials = {each.name: partial(start_up, each, options) for each in contenders}
    samples = alternate(trials, options.repeats)
    for key, measure, targets in (
        ("cold", "Cold start, s", {IMPORT.name: at_most(1.3), RAY.name: at_most(0.2)}),
        ("warm", "Warm start, s", {FORKSERVER.name: at_most(1), RAY.name: at_most(0.01)}),
        ("memory", "Workers' PSS, MiB", {RAY.name: at_most(0.25)}),
    ):
        values = {
            name: [run[key] for run in runs] for name, runs in samples.items() if key in runs[0]
        }
        report.add(measure, values, targets)


def rows_per_second(worker, expected):
    reply = worker.call("epoch")
    require_same(worker.contender.name, reply.value, expected)
    return ROWS / reply.seconds


def measure_rows(options, report):
    expected = expected_total()
    with Workers(options) as workers:
        trials = {
            each.name: partial(rows_per_second, workers[each], expected)
            for each in chosen(options, FEEDRAIL, DATALOADER)
        }
        alternate(trials, 1)  # starts their workers
        samples = alternate(trials, options.repeats)
    report.add("Python row function, rows/s", samples, {DATALOADER.name: at_least(1.1)})


def measure_advice(options, report):
    """Does what the report on the row function's threads advises, and compares the gain."""
    with Worker(FEEDRAIL, options) as worker:
        worker.call("epoch")
        samples = {"Feedrail": [], "its prediction": []}
        for _ in range(options.repeats):
            before = worker.call("epoch_on_threads")
            if "compute='processes'" not in before.value["advice"]:
                raise SystemExit(f"the report does not advise processes: {before.value['advice']}")
            samples["its prediction"].append(before.value["predicted_speedup"])
            samples["Feedrail"].append(before.seconds / worker.call("epoch").seconds)
    report.add("Speed-up from threads to processes", samples, {})


def main():
    parts = {"start": measure_start, "rows": measure_rows, "advice": measure_advice}
    options = parse_options(__doc__, list(parts))
    with Report("workers", options) as report:
        for part in options.only:
            parts[part](options, report)


if __name__ == "__main__":
    main()
