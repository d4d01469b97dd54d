"""XGBoost on 40 float32 features with a learnable label: binary:logistic, hist, 10 rounds.

  train          time, peak memory and held-out log loss beside pandas, each in a fresh process
  predict        beside reading everything and then calling inplace_predict
  iterator       training beside a DataIter over the files; runs only on request
  scale-train    trains on 10 GB, 21 copies of the files, once; on request; needs 18 GB free
  scale-predict  writes that model's predictions for the same files, once; runs only on request

Times include reading and leave out imports. Peak memory is the process's, imports included.
"""

import math
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness.driver import (
    Contender,
    Worker,
    Workers,
    alternate,
    cached,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_most
from benchmarks.parquet.data import FILES, ROWS_PER_FILE, write_files
from benchmarks.xgboost.data import learnable_columns

FEEDRAIL = Contender("Feedrail", "benchmarks.xgboost.with_feedrail", peer=False)
PANDAS = Contender("pandas", "benchmarks.xgboost.with_plain_xgboost")
ITERATOR = Contender("DataIter", "benchmarks.xgboost.with_plain_xgboost")

SCALE_COPIES = 21  # of the files: 10.3 GB on disk, 42,000,000 rows
SCALE_MEMORY_MIB = 8192
RAY_RELEASE_TEST_S = {"Train": 1000, "Predict": 450}


class XGBoost:
    def __init__(self, options, workers, report, scratch):
        self.options, self.workers, self.report, self.scratch = options, workers, report, scratch

    def train(self):
        runs = self._train_beside(PANDAS)
        for figure, measure, bound in (
            ("seconds", "Train, s", 0.7),
            ("memory", "Train, peak MiB", 0.5),
            ("loss", "Held-out log loss", 1.005),
        ):
            samples = {name: [run[figure] for run in each] for name, each in runs.items()}
            self.report.add(measure, samples, {PANDAS.name: at_most(bound)})

    def iterator(self):
        runs = self._train_beside(ITERATOR)
        for figure, measure in ("seconds", "Train, s"), ("memory", "Train, peak MiB"):
            samples = {name: [run[figure] for run in each] for name, each in runs.items()}
            self.report.add(measure, samples, {})

    def predict(self):
        arguments = {"folder": self._input(), "model": self._model(FEEDRAIL)}
        if not arguments["model"].exists():
            self._fresh(FEEDRAIL, "train", **arguments)
        calls = {FEEDRAIL.name: partial(self.workers[FEEDRAIL].call, "predict", **arguments)}
        for reader in "pandas", "pyarrow":
            calls[reader] = partial(
                self.workers[PANDAS].call, "predict", reader=reader, **arguments
            )
        sums = {name: call().value for name, call in calls.items()}
        for name, found in sums.items():
            if not math.isclose(found, sums["pandas"], rel_tol=1e-9):
                require_same(f"The sum of {name}'s predictions", found, sums["pandas"])
        replies = alternate(calls, self.options.repeats)
        seconds = {name: [reply.seconds for reply in each] for name, each in replies.items()}
        peer = "read, then inplace_predict"
        samples = {FEEDRAIL.name: seconds.pop(FEEDRAIL.name)}
        samples[peer] = min(seconds.values(), key=statistics.median)
        self.report.add("Predict, s", samples, {peer: at_most(0.5)})

    def scale_train(self):
        model = self.options.data / "xgboost-scale-model.json"
        self._report_at_scale(
            "Train", self._fresh(FEEDRAIL, "train", folder=self._scale_input(), model=model)
        )
        loss = self.workers[PANDAS].call("held_out_loss", model=model).value
        self.report.add("Held-out log loss", {FEEDRAIL.name: [loss]}, {})

    def scale_predict(self):
        model = self.options.data / "xgboost-scale-model.json"
        if not model.exists():
            self.scale_train()
        output = self.scratch / "predictions"
        run = self._fresh(
            FEEDRAIL, "write_predictions", folder=self._scale_input(), model=model, output=output
        )
        require_same("Prediction", run["value"], SCALE_COPIES * FILES * ROWS_PER_FILE)
        self._report_at_scale("Predict", run)

    def _scale_input(self):
        def copy(folder):
            for number in range(SCALE_COPIES):
                for file in self._input().iterdir():
                    shutil.copyfile(file, folder / f"{number:02}-{file.name}")

        return cached(self.options, "xgboost-scale", (SCALE_COPIES, FILES), copy)[0]

    def _report_at_scale(self, step, run):
        size = sum(file.stat().st_size for file in self._scale_input().iterdir()) / 1e9
        for unit, found, name, bound in (
            ("s", run["seconds"], "Ray's release test allows", RAY_RELEASE_TEST_S[step]),
            ("peak MiB", run["memory"], "the bound", SCALE_MEMORY_MIB),
        ):
            samples = {FEEDRAIL.name: [found], name: [bound]}
            self.report.add(f"{step} on {size:.1f} GB, {unit}", samples, {name: at_most(1)})

    def _input(self):
        write = partial(write_files, columns=learnable_columns)
        return cached(self.options, "xgboost", (FILES, ROWS_PER_FILE), write)[0]

    def _model(self, contender):
        return self.scratch / f"{contender.name}.json"

    def _fresh(self, contender, function, **arguments):
        with Worker(contender, self.options) as worker:
            worker.call("ready")
            reply = worker.call(function, **arguments)
            return reply._asdict() | {"memory": worker.peak_memory() / 2**20}

    def _train_beside(self, peer):
        folder = self._input()
        for file in folder.iterdir():
            file.read_bytes()  # warms the page cache

        def run(contender):
            model = self._model(contender)
            extra = {"iterate": True} if contender is ITERATOR else {}
            found = self._fresh(contender, "train", folder=folder, model=model, **extra)
            return found | {"loss": self.workers[PANDAS].call("held_out_loss", model=model).value}

        trials = {each.name: partial(run, each) for each in chosen(self.options, FEEDRAIL, peer)}
        return alternate(trials, self.options.repeats)


def main():
    options = parse_options(
        __doc__, ["train", "predict"], ["iterator", "scale-train", "scale-predict"]
    )
    with (
        Report("xgboost", options) as report,
        Workers(options) as workers,
        tempfile.TemporaryDirectory() as scratch,
    ):
        workload = XGBoost(options, workers, report, Path(scratch))
        for part in options.only:
            getattr(workload, part.replace("-", "_"))()


if __name__ == "__main__":
    main()
