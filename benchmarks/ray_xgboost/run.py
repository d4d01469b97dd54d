"""The training of `xgboost` on one warm Ray cluster, beside Ray Train's XGBoostTrainer.

  pair    two workers that divide the cores
  single  one worker with all the cores; runs only on request

Ray Train is fed by Ray Data, and also by pyarrow reading each worker's files in that worker. Times
run from the call to the saved model: starting workers, reading and training. All share a cluster,
so all run in Feedrail's environment, which needs requirements/ray.txt and xgboost.txt.
"""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness.driver import (
    Contender,
    Workers,
    alternate,
    cached,
    chosen,
    parse_options,
    progress,
    require_same,
)
from benchmarks.harness.report import Report, at_most
from benchmarks.parquet.data import FILES, ROWS_PER_FILE, write_files
from benchmarks.xgboost.data import learnable_columns

# By default Ray Train looks at its workers every 2 s, and starts an actor to watch for preemption.
TUNING = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1", "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}
CLUSTER = Contender("The cluster", "benchmarks.ray_xgboost.contenders", peer=False, env=TUNING)
JUDGE = Contender("XGBoost", "benchmarks.xgboost.with_plain_xgboost")
CALLS = {
    "Feedrail": ("feedrail", {}),
    "Ray Train, Ray Data": ("ray_train", {"ray_data": True}),
    "Ray Train, pyarrow": ("ray_train", {"ray_data": False}),
}
WORKERS = {"pair": 2, "single": 1}


def measure(options, workers, report, model, count):
    write = partial(write_files, columns=learnable_columns)
    folder, _ = cached(options, "xgboost", (FILES, ROWS_PER_FILE), write)
    cluster = workers[CLUSTER]

    def run(name):
        function, extra = CALLS[name]
        cluster.call("settle")
        reply = cluster.call(function, folder=folder, model=model, workers=count, **extra)
        progress(f"{name}: {reply.seconds:.1f} s")
        require_same(f"{name}'s count of rows", reply.value, FILES * ROWS_PER_FILE)
        return reply.seconds, workers[JUDGE].call("held_out_loss", model=model).value

    cluster.call("warm_up", folder=folder)
    names = [each.name for each in chosen(options, *(Contender(name, "") for name in CALLS))]
    runs = alternate({name: partial(run, name) for name in names}, options.repeats)
    for figure, (title, bound) in enumerate([("Train, s", 0.5), ("Held-out log loss", 1.005)]):
        samples = {name: [run[figure] for run in each] for name, each in runs.items()}
        targets = dict.fromkeys(names, at_most(bound))
        report.add(f"{title}, {count} worker{'s' * (count > 1)}", samples, targets)


def main():
    options = parse_options(__doc__, ["pair"], ["single"])
    with (
        Report("ray_xgboost", options) as report,
        Workers(options) as workers,
        tempfile.TemporaryDirectory() as scratch,
    ):
        for part in options.only:
            measure(options, workers, report, Path(scratch, "model.json"), WORKERS[part])


if __name__ == "__main__":
    main()
