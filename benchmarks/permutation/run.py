"""A uniform permutation of 262,144 rows of 4 KiB, beside a NumPy memmap and Hugging Face datasets.

  npy     read in place from a .npy file
  staged  from Parquet, whose rows are staged: the epoch that stages them, and a later run's

Each sample is the first epoch of a new loader, in batches of 256, from the page cache. An untimed
pass warms each contender and checks its rows. Hugging Face reads its own Arrow file, and runs in
two settings, of which the better counts.
"""

import shutil
from functools import partial

from benchmarks.harness.driver import (
    Contender,
    Worker,
    Workers,
    alternate,
    best_settings,
    cached,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_least
from benchmarks.permutation.data import ROWS, WIDTH

FEEDRAIL = Contender("Feedrail", "benchmarks.permutation.with_feedrail", peer=False)
MEMMAP = Contender("memmap on 2 threads", "benchmarks.permutation.with_memmap")
HUGGING_FACE = Contender(
    "Hugging Face", "benchmarks.permutation.with_hugging_face", env={"HF_HUB_OFFLINE": "1"}
)
SETTINGS = {HUGGING_FACE.name: [{"form": "numpy"}, {"form": "arrow"}]}


class Permutation:
    def __init__(self, options, workers, report):
        self.options, self.workers, self.report = options, workers, report
        self.folder, self.expected = self._input(MEMMAP, "npy")

    def npy(self):
        trials = {(FEEDRAIL.name, ""): self._trial(FEEDRAIL, path=self.folder / "rows.npy")}
        samples = best_settings(alternate(trials | self._peers(), self.options.repeats))
        targets = {MEMMAP.name: at_least(0.8), HUGGING_FACE.name: at_least(5)}
        self.report.add("In place from .npy, thousand rows/s", samples, targets)

    def staged(self):
        folder, _ = self._input(FEEDRAIL, "parquet")
        caches = self.options.data / "permutation-staged"
        later = self._trial(FEEDRAIL, path=folder, cache_dir=caches)

        def first():
            shutil.rmtree(caches)
            return later()

        try:
            trials = {("first", ""): first, (FEEDRAIL.name, ""): later} | self._peers()
            samples = best_settings(alternate(trials, self.options.repeats))
        finally:
            shutil.rmtree(caches, ignore_errors=True)
        staging = {FEEDRAIL.name: samples.pop("first")}
        self.report.add("From Parquet, with staging, thousand rows/s", staging, {})
        self.report.add("From Parquet, already staged, thousand rows/s", samples, {})

    def _peers(self):
        trials = {}
        for peer in chosen(self.options, MEMMAP, HUGGING_FACE):
            folder = self.folder if peer is MEMMAP else self._input(peer, "arrow")[0]
            for settings in SETTINGS.get(peer.name, [{}]):
                trials[peer.name, str(settings)] = self._trial(peer, folder=folder, **settings)
        return trials

    def _input(self, writer, kind):
        def generate(folder):
            with Worker(writer, self.options) as worker:
                return worker.call("generate", folder=folder).value

        return cached(self.options, f"permutation-{kind}", (ROWS, WIDTH), generate)

    def _trial(self, contender, **arguments):
        read = partial(self.workers[contender].call, "read", **arguments)
        require_same(contender.name, read(verify=True).value, self.expected)

        def thousand_rows_per_second():
            reply = read()
            require_same(contender.name, reply.value["rows"], ROWS)
            return ROWS / reply.seconds / 1000

        return thousand_rows_per_second


def main():
    options = parse_options(__doc__, ["npy", "staged"])
    with Report("permutation", options) as report, Workers(options) as workers:
        workload = Permutation(options, workers, report)
        for part in options.only:
            getattr(workload, part)()


if __name__ == "__main__":
    main()
