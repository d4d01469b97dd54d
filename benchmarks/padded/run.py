"""Documents of int32 tokens from Parquet, shuffled into padded torch batches of 32 with a mask.

  short   400,000 documents of about 120 tokens
  long    160,000 documents of about 730

Every contender gives int64 tokens and a bool mask. polars runs in two ways, of which the better
counts, and shuffles within a file, which is less than Feedrail's window holds. Grain and Hugging
Face read one file of the eight. Each sample is the first epoch of a new loader, from the page
cache. An untimed pass warms each contender and checks its documents and their padding.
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
from benchmarks.padded.data import LONG, SHORT, write_files

FEEDRAIL = Contender("Feedrail", "benchmarks.padded.with_feedrail", peer=False)
# Without this, glibc gives each large batch back to the kernel, and faults the next one in.
KEEPS_PAGES = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
POLARS = Contender("by hand over polars", "benchmarks.padded.with_polars", env=KEEPS_PAGES)
GRAIN = Contender("Grain", "benchmarks.padded.with_grain", env=KEEPS_PAGES)
HUGGING_FACE = Contender(
    "Hugging Face", "benchmarks.padded.with_hugging_face", env=KEEPS_PAGES | {"HF_HUB_OFFLINE": "1"}
)
SETTINGS = {POLARS.name: [{"way": "gathered"}, {"way": "row by row"}]}
CORPORA = {"short": SHORT, "long": LONG}


def trial(worker, files, digests, **settings):
    name = worker.contender.name
    expected = {key: sum(each[key] for each in digests) for key in digests[0]}
    read = partial(worker.call, "read", files=files, **settings)
    require_same(name, read(verify=True).value, expected)

    def million_tokens_per_second():
        reply = read()
        require_same(name, reply.value["rows"], expected["rows"])
        return expected["tokens"] / reply.seconds / 1e6

    return million_tokens_per_second


def measure(options, workers, corpus):
    name = f"padded-{corpus.documents}"
    folder, digests = cached(options, name, corpus, partial(write_files, corpus=corpus))
    files = sorted(folder.glob("*.parquet"))
    trials = {}
    for contender in chosen(options, FEEDRAIL, POLARS, GRAIN, HUGGING_FACE):
        share = slice(1 if contender in (GRAIN, HUGGING_FACE) else None)
        for settings in SETTINGS.get(contender.name, [{}]):
            trials[contender.name, str(settings)] = trial(
                workers[contender], files[share], digests[share], **settings
            )
    return best_settings(alternate(trials, options.repeats))


def main():
    options = parse_options(__doc__, list(CORPORA))
    with Report("padded", options) as report, Workers(options) as workers:
        for part in options.only:
            samples = measure(options, workers, CORPORA[part])
            title = f"Padded, {part} documents, million tokens/s"
            report.add(title, samples, {POLARS.name: at_least(2)})


if __name__ == "__main__":
    main()
