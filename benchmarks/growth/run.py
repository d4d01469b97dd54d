"""Costs that must not grow with the corpus, the rows delivered, the ranks or a function's output.

bytes   What one rank of 64 reads of 128 .jsonl.zst files in a shuffled epoch, opening included.
        The most of three ranks, each in a fresh process. The bound is twice its share, plus
        what finding the schema reads. Equal shards have the index that another rank left.
resume  The CPU from a state to the first batch at another world size: after a billion rows, and
        from 4,096 ranks. The bound is three times that at the same size, plus 0.2 s.
memory  The peak of a map that makes 1 MiB a row under a limit of 128 MiB, less what the process
        held after its imports. The bound is the limit plus 64 MiB.
"""

import base64
import dataclasses
import statistics
import tempfile
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.harness.driver import (
    Contender,
    Worker,
    alternate,
    cached,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_most

FEEDRAIL = Contender("Feedrail", "benchmarks.growth.with_feedrail", peer=False)
FILES = 128
FILE_ROWS = 2000
WORLD = 64
RANKS = (3, 30, 63)
EPOCH_ROWS = 4 * 10**9
LIMIT_MIB = 128
OVERHEAD_MIB = 64


def add_bounded(report, measure, values, bound, beside=None):
    samples = {FEEDRAIL.name: values, "the bound": [bound], **(beside or {})}
    report.add(measure, samples, {"the bound": at_most(1)})


def write_corpus(file_rows, folder):
    """Files of about `file_rows` rows of 2 KB. Returns the rows of all."""
    rng = np.random.default_rng(0)
    counts = rng.integers(file_rows * 19 // 20, file_rows * 21 // 20 + 1, FILES).tolist()
    for number, count in enumerate(counts):
        lines = (b'{"text": "%s"}\n' % base64.b64encode(rng.bytes(1500)) for _ in range(count))
        with pa.output_stream(folder / f"{number:03}.jsonl.zst") as file:
            file.write(b"".join(lines))
    return sum(counts)


def measure_bytes(options, report):
    file_rows = int(FILE_ROWS * options.scale)
    folder, rows = cached(options, "corpus", (FILES, file_rows), partial(write_corpus, file_rows))
    size = sum(file.stat().st_size for file in folder.glob("*.zst"))

    def call(function, cache=None, **arguments):
        """Without `cache`, the process has a cache folder of its own, in its empty home."""
        contender = dataclasses.replace(FEEDRAIL, env={"XDG_CACHE_HOME": cache or ""})
        with Worker(contender, options) as worker:
            worker.call("ready")
            return worker.call(function, folder=folder, **arguments).value

    def percent_read(rank, **arguments):
        found = call("share", rank=rank, world_size=WORLD, **arguments)
        if arguments.get("remainder") == "keep":
            require_same("a share", 0.5 < found["rows"] * WORLD / rows < 1.5, True)
        else:
            require_same("a share", found["rows"], rows // WORLD)
        return 100 * found["bytes"] / size

    sample = 100 * call("schema") / size
    report.add("Read to find the schema, %", {FEEDRAIL.name: [sample]}, {})
    bound = 2 * 100 / WORLD + sample
    with tempfile.TemporaryDirectory() as cache:
        first = {FEEDRAIL.name: [percent_read(0, cache=cache)]}
        report.add(f"Read by a rank of {WORLD}, equal shards, making the index, %", first, {})
        for name, arguments in {
            "equal shards, with an index": {"cache": cache},
            "`rows_per_rank`": {"rows_per_rank": rows // WORLD},
            '`remainder="keep"`': {"remainder": "keep"},
        }.items():
            most = max(percent_read(rank, **arguments) for rank in RANKS)
            add_bounded(report, f"Read by a rank of {WORLD}, {name}, %", [most], bound)


def measure_resume(options, report):
    rows, delivered = int(EPOCH_ROWS * options.scale), int(10**9 * options.scale)
    with Worker(FEEDRAIL, options) as worker:

        def cpu(world, state):
            return worker.call("resume", rows=rows, world=world, state=state).value

        for before, after in ((64, 48), (4096, 4088)):
            state = worker.call("state_after", rows=rows, world=before, delivered=delivered).value
            trials = {"same": partial(cpu, before, state), "other": partial(cpu, after, state)}
            samples = alternate(trials, options.repeats)
            add_bounded(
                report,
                f"Resume after {delivered:,} rows, from {before:,} ranks to {after:,}, CPU s",
                samples["other"],
                3 * statistics.median(samples["same"]) + 0.2,
                {"the same size": samples["same"]},
            )


def measure_memory(options, report):
    with Worker(FEEDRAIL, options) as worker:
        worker.call("ready")
        before = worker.peak_memory()
        rows = worker.call("enlarge", limit=LIMIT_MIB << 20, row_bytes=2**20).value
        require_same("the map", rows, 2048)
        growth = (worker.peak_memory() - before) / 2**20
    measure = f"A map that makes 1 MiB a row, under a limit of {LIMIT_MIB} MiB, MiB"
    add_bounded(report, measure, [growth], LIMIT_MIB + OVERHEAD_MIB)


PARTS = {"bytes": measure_bytes, "resume": measure_resume, "memory": measure_memory}


def own_options(add):
    add("--scale", type=float, default=1, help="a share of the rows, to try the benchmark out")


def main():
    options = parse_options(__doc__, list(PARTS), own=own_options)
    with Report("growth", options) as report:
        for part in options.only:
            PARTS[part](options, report)


if __name__ == "__main__":
    main()
