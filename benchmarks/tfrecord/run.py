"""TFRecords into NumPy batches of 256, beside tf.data and Ray Data.

  read       100,000 Examples of 1,000 int64 in 20 files; Ray Data reads a tenth of them
  write      20,000 such rows from memory; Ray Data writes half as many
  start      a fresh process: the time to its first batch, and its peak memory over one epoch
  shapes     100 scalar features, 1,000 floats, 100 KB byte strings, gzip
  shuffle    shuffled against unshuffled, and resuming late in an epoch against early
  ray-start  the time to the first batch beside Ray Data; slow, so it runs only on request

TensorFlow writes the input. An untimed pass warms each contender and the page cache, and checks
the rows against those that were written. A timed pass is one epoch of a pipeline built before.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness.checksum import combine
from benchmarks.harness.driver import (
    CORES,
    Contender,
    Worker,
    Workers,
    alternate,
    cached,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_least, at_most
from benchmarks.tfrecord.data import BATCH_SIZE, SHAPES

FEEDRAIL = Contender("Feedrail", "benchmarks.tfrecord.with_feedrail", peer=False)
TF_DATA = Contender("tf.data", "benchmarks.tfrecord.with_tf_data")
RAY = Contender("Ray Data", "benchmarks.tfrecord.with_ray_data", suspend=True)
WRITER = Contender("TFRecordWriter", "benchmarks.tfrecord.with_tf_writer")
WRITERS = Contender("TFRecordWriter, a process per core", "benchmarks.tfrecord.with_tf_writer")

LAYOUTS = ("interleaved", "serial")  # of tf.data's pipeline; the faster one is the peer
RAY_FILES = 2
WRITE_FILES = 4
TITLES = {
    "scalars": "100 scalar features",
    "floats": "1,000 floats",
    "bytes": "100 KB byte strings",
    "gzip": "gzip",
}


def tfrecord_input(options, shape, count=None):
    """A shape's files, or the first `count` of them, and the digest of their rows."""

    def generate(folder):
        with Worker(WRITER, options) as worker:
            return worker.call("generate", shape=shape, folder=folder, processes=CORES).value

    folder, digests = cached(options, f"tfrecord-{shape}", SHAPES[shape], generate)
    digests = digests[:count]
    return [SHAPES[shape].path(folder, i) for i in range(len(digests))], combine(digests)


class TFRecord:
    def __init__(self, options, workers, report):
        self.options, self.workers, self.report = options, workers, report

    def read(self):
        samples = self._read_beside("integers", FEEDRAIL, TF_DATA, RAY)
        targets = {TF_DATA.name: at_least(5), RAY.name: at_least(100)}
        self.report.add("Read, rows/s", samples, targets)

    def shapes(self):
        for shape, title in TITLES.items():
            samples = self._read_beside(shape, FEEDRAIL, TF_DATA)
            self.report.add(f"Read {title}, rows/s", samples, {TF_DATA.name: at_least(1)})

    def write(self):
        contenders = chosen(self.options, FEEDRAIL, WRITER, WRITERS, RAY)
        trials = {each.name: self._write_trial(each) for each in contenders}
        samples = alternate(trials, self.options.repeats)
        self.report.add("Write, rows/s", samples, {WRITER.name: at_least(15)})

    def start(self):
        runs = self._fresh_runs(FEEDRAIL, TF_DATA, finish=True)
        for figure, measure, bound in (
            ("seconds", "Process start to first batch, s", 0.2),
            ("memory", "Peak memory, MiB", 0.6),
        ):
            samples = {name: [run[figure] for run in each] for name, each in runs.items()}
            self.report.add(measure, samples, {TF_DATA.name: at_most(bound)})

    def ray_start(self):
        runs = self._fresh_runs(FEEDRAIL, RAY, finish=False)
        samples = {name: [run["seconds"] for run in each] for name, each in runs.items()}
        self.report.add("Process start to first batch, s", samples, {})

    def shuffle(self):
        if not chosen(self.options, FEEDRAIL):
            return
        trials = {
            FEEDRAIL.name: self._read_trial(FEEDRAIL, "integers", shuffle=True),
            "unshuffled": self._read_trial(FEEDRAIL, "integers"),
        }
        samples = alternate(trials, self.options.repeats)
        self.report.add("Read shuffled, rows/s", samples, {"unshuffled": at_least(0.6)})
        trials = {FEEDRAIL.name: self._resume_trial(0.9), "at 10%": self._resume_trial(0.1)}
        samples = alternate(trials, self.options.repeats)
        self.report.add("Resume at 90% of an epoch, ms", samples, {"at 10%": at_most(2)})

    def _read_beside(self, shape, *contenders):
        trials = {}
        for contender in chosen(self.options, *contenders):
            if contender is TF_DATA:
                for layout in (*LAYOUTS, "autotuned") if shape == "integers" else LAYOUTS:
                    trials[f"tf.data, {layout}"] = self._read_trial(TF_DATA, shape, layout=layout)
            else:
                trials[contender.name] = self._read_trial(contender, shape)
        samples = alternate(trials, self.options.repeats)
        if chosen(self.options, TF_DATA):
            tuned = [samples.pop(f"tf.data, {layout}") for layout in LAYOUTS]
            samples = {TF_DATA.name: max(tuned, key=statistics.median)} | samples
        return samples

    def _read_trial(self, contender, shape, **arguments):
        files, expected = tfrecord_input(
            self.options, shape, RAY_FILES if contender is RAY else None
        )
        read = partial(self.workers[contender].call, "read", shape=shape, files=files, **arguments)
        require_same(f"{contender.name} on {shape}", read(verify=True).value, expected)

        def rows_per_second():
            reply = read()
            require_same(f"{contender.name} on {shape}", reply.value["rows"], expected["rows"])
            return expected["rows"] / reply.seconds

        return rows_per_second

    def _write_trial(self, contender):
        count = RAY_FILES if contender is RAY else WRITE_FILES
        _, expected = tfrecord_input(self.options, "integers", count)
        worker = self.workers[contender]
        arguments = {"processes": CORES} if contender is WRITERS else {}
        worker.call("prepare_write", files=count, **arguments)

        def rows_per_second(verify=False):
            with tempfile.TemporaryDirectory(dir=self.options.data) as folder:
                seconds = worker.call("write", folder=folder).seconds
                if verify:
                    files = sorted(Path(folder).glob("[!._]*"))
                    found = self.workers[TF_DATA].call(
                        "read", shape="integers", files=files, verify=True
                    )
                    require_same(f"Reading what {contender.name} wrote", found.value, expected)
            return expected["rows"] / seconds

        rows_per_second(verify=True)
        return rows_per_second

    def _fresh_runs(self, *contenders, finish):
        def run(contender):
            files, expected = tfrecord_input(
                self.options, "integers", RAY_FILES if contender is RAY else None
            )
            with Worker(contender, self.options) as worker:
                rows = worker.call("first_batch", shape="integers", files=files).value
                seconds = worker.age()
                require_same(f"{contender.name}'s first batch", rows, BATCH_SIZE)
                if finish:
                    rows += worker.call("remaining_batches").value["rows"]
                    require_same(contender.name, rows, expected["rows"])
                return {"seconds": seconds, "memory": worker.peak_memory() / 2**20}

        trials = {each.name: partial(run, each) for each in chosen(self.options, *contenders)}
        alternate(trials, 1)  # brings the libraries and the input into the page cache
        return alternate(trials, self.options.repeats)

    def _resume_trial(self, fraction):
        files, whole = tfrecord_input(self.options, "integers")
        worker = self.workers[FEEDRAIL]
        batches = int(whole["rows"] * fraction / BATCH_SIZE)
        state, expected = worker.call("checkpoint", files=files, batches=batches).value

        def milliseconds():
            seconds, found = worker.call("resume", files=files, state=state).value
            require_same(f"Resuming at {fraction:.0%}", found, expected)
            return seconds * 1000

        milliseconds()
        return milliseconds


def main():
    options = parse_options(__doc__, ["read", "write", "start", "shapes", "shuffle"], ["ray-start"])
    with Report("tfrecord", options) as report, Workers(options) as workers:
        workload = TFRecord(options, workers, report)
        for part in options.only:
            getattr(workload, part.replace("-", "_"))()


if __name__ == "__main__":
    main()
