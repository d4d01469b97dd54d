"""160,000 documents of 118 M tokens, shuffled and packed into batches of [8, 2048].

  parquet  from Snappy Parquet with row groups of 2,000, beside polars, Grain and Hugging Face
  tokens   from a flat file of tokens, fully permuted, beside a NumPy memmap

Each sample is the first epoch of a new loader, from the page cache. An untimed pass warms each
contender and checks its tokens. Grain and Hugging Face read one file of the eight, which they have
in memory or in their cache by then. The peers by hand run in two settings, and the better counts.
"""

from functools import partial

from benchmarks.harness.driver import (
    Contender,
    Workers,
    alternate,
    best_settings,
    cached,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_least
from benchmarks.padded.data import LONG

FEEDRAIL = Contender("Feedrail", "benchmarks.packed.with_feedrail", peer=False)
POLARS = Contender("by hand over polars", "benchmarks.packed.with_polars")
MEMMAP = Contender("by hand over a memmap", "benchmarks.packed.with_memmap")
GRAIN = Contender("Grain", "benchmarks.packed.with_grain")
HUGGING_FACE = Contender(
    "Hugging Face", "benchmarks.packed.with_hugging_face", env={"HF_HUB_OFFLINE": "1"}
)
BEST_FIT = "best_fit"


class Packed:
    def __init__(self, options, workers, report):
        self.options, self.workers, self.report = options, workers, report
        generate = partial(workers[FEEDRAIL].call, "generate")
        self.folder, _ = cached(options, "packed", LONG, lambda at: generate(folder=at).value)

    def parquet(self):
        paths = sorted(self.folder.glob("*.parquet"))
        trials = self._beside(POLARS, paths)
        for peer in chosen(self.options, GRAIN, HUGGING_FACE):
            trials[peer.name, ""] = self._trial(peer, paths[:1])
        trials[BEST_FIT, ""] = self._trial(FEEDRAIL, paths, strategy=BEST_FIT)
        samples = best_settings(alternate(trials, self.options.repeats))
        best_fit = {FEEDRAIL.name: samples.pop(BEST_FIT)}
        self.report.add("From Parquet, M tokens/s", samples, {POLARS.name: at_least(1.5)})
        self.report.add("The same by best fit", best_fit, {})

    def tokens(self):
        trials = self._beside(MEMMAP, [self.folder / "tokens.bin"])
        samples = best_settings(alternate(trials, self.options.repeats))
        self.report.add("From a token file, M tokens/s", samples, {MEMMAP.name: at_least(1.5)})

    def _beside(self, by_hand, paths):
        return {(FEEDRAIL.name, ""): self._trial(FEEDRAIL, paths)} | {
            (peer.name, f"{threads} threads"): self._trial(peer, paths, threads=threads)
            for peer in chosen(self.options, by_hand)
            for threads in (1, 2)
        }

    def _trial(self, contender, paths, **arguments):
        read = partial(self.workers[contender].call, "read", paths=paths, **arguments)
        expected = self.workers[FEEDRAIL].call("read", paths=paths, verify=True).value
        require_same(contender.name, read(verify=True).value, expected)

        def million_tokens_per_second():
            tokens, seconds = read()
            return tokens / seconds / 1e6

        return million_tokens_per_second


def main():
    options = parse_options(__doc__, ["parquet", "tokens"])
    with Report("packed", options) as report, Workers(options) as workers:
        workload = Packed(options, workers, report)
        for part in options.only:
            getattr(workload, part)()


if __name__ == "__main__":
    main()
