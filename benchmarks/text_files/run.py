"""One file of text into Arrow columns, beside the readers of pyarrow and polars.

  csv   1,000,000 rows: an id, four floats, a label, a word and a quoted phrase
  json  the first 500,000 of those rows as JSON Lines

Each timed pass opens the file anew and infers its types. A peer reads it whole and streamed, and
the faster counts. An untimed pass warms each contender and the page cache, and compares the rows.
"""

import csv
import json
import statistics
from functools import partial

import numpy as np

from benchmarks.harness.driver import (
    Contender,
    Workers,
    alternate,
    cached,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report

ROWS = {"csv": 1_000_000, "json": 500_000}
CONTENDERS = {
    "feedrail": Contender("Feedrail", "benchmarks.text_files.contenders", peer=False),
    "pyarrow": Contender("pyarrow", "benchmarks.text_files.contenders"),
    "polars": Contender("polars", "benchmarks.text_files.contenders"),
}


def generate(folder):
    rng, count = np.random.default_rng(0), ROWS["csv"]
    words = np.array(["cash", "card", "voucher", "transfer"])
    columns = {"id": np.arange(count)} | {
        f"x{i}": rng.normal(size=count).round(6) for i in range(4)
    }
    columns |= {"label": rng.integers(0, 10, count), "word": rng.choice(words, count)}
    columns["phrase"] = np.char.add("paid, with thanks, by ", rng.choice(words, count))
    rows = list(zip(*(column.tolist() for column in columns.values()), strict=True))
    with (folder / "csv").open("w") as file:
        csv.writer(file, lineterminator="\n").writerows([list(columns), *rows])
    with (folder / "json").open("w") as file:
        for row in rows[: ROWS["json"]]:
            print(json.dumps(dict(zip(columns, row, strict=True))), file=file)
    return {
        kind: {"rows": n, "labels": int(columns["label"][:n].sum())} for kind, n in ROWS.items()
    }


def main():
    options = parse_options(__doc__, list(ROWS))
    folder, expected = cached(options, "text-files", ROWS, generate)
    with Report("text_files", options) as report, Workers(options) as workers:
        for kind in options.only:
            megabytes, trials = (folder / kind).stat().st_size / 1e6, {}

            def speed(read, megabytes=megabytes):
                return megabytes / read().seconds

            for function, contender in CONTENDERS.items():
                for whole in (
                    [False, True][: 1 + contender.peer] if chosen(options, contender) else []
                ):
                    read = partial(
                        workers[contender].call, function, path=folder / kind, whole=whole
                    )
                    require_same(contender.name, read().value, expected[kind])
                    trials[contender.name, whole] = partial(speed, read)
            best = {}
            for (name, _), samples in alternate(trials, options.repeats).items():
                best[name] = max(best.get(name, samples), samples, key=statistics.median)
            report.add(f"{kind.upper()}, {megabytes:.0f} MB, MB/s", best, {})


if __name__ == "__main__":
    main()
