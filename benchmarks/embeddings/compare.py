"""Measures the readers in a `contenders.py` on a folder of Parquet files."""

from functools import partial

import pyarrow.parquet as pq

from benchmarks.harness.checksum import combine
from benchmarks.harness.driver import (
    Contender,
    Workers,
    alternate,
    best_settings,
    cached,
    chosen,
    require_same,
)

# A contender's function, its ways of reading, and how many of the files it is given.
READERS = {
    "Feedrail": ("feedrail", ["default"], None),
    "polars": ("polars", ["file by file", "streamed", "all at once"], None),
    "Hugging Face": ("hugging_face", ["streamed"], 1),
    "Grain": ("grain", ["default"], 1),
}


def compare(options, name, data):
    """Rows a second by contender. `data` is the benchmark's module of that name."""

    def generate(folder):
        digests = []
        for file in range(data.FILES):
            table = data.random_table(file)
            pq.write_table(table, folder / f"{file:03}.parquet", row_group_size=data.GROUP_ROWS)
            digests.append(data.digest_of(table))
        return digests

    def rows_per_second(who, read, rows):
        reply = read()
        require_same(who, reply.value["rows"], rows)
        return rows / reply.seconds

    recipe = data.FILES, data.ROWS_PER_FILE, data.GROUP_ROWS
    folder, digests = cached(options, name, recipe, generate)
    module = f"benchmarks.{name}.contenders"
    trials = {}
    with Workers(options) as workers:
        for each in chosen(options, *(Contender(n, module, n != "Feedrail") for n in READERS)):
            function, ways, count = READERS[each.name]
            files, expected = sorted(folder.iterdir())[:count], combine(digests[:count])
            for way in ways:
                read = partial(workers[each].call, function, files=files, way=way)
                require_same(each.name, read(verify=True).value, expected)
                trials[each.name, way] = partial(rows_per_second, each.name, read, expected["rows"])
        return best_settings(alternate(trials, options.repeats))
