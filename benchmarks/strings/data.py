"""Web pages of a sort: a URL and some English each."""

import re
from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness.checksum import digest

FILES = 8
ROWS_PER_FILE = 50_000
GROUP_ROWS = 10_000
MEAN_WORDS = 185
BATCH_SIZE = 1024


def random_table(seed: int) -> pa.Table:
    """Each word follows the one before it somewhere in Python's reference manual."""
    rng = np.random.default_rng(seed)
    manual = re.findall(r"[A-Za-z]+[.,]?", " ".join(topics.values()))
    words, text = np.unique(manual, return_inverse=True)
    followers = np.roll(text, -1)[np.argsort(text, kind="stable")]
    counts = np.bincount(text)
    starts = counts.cumsum() - counts
    lengths = rng.geometric(1 / MEAN_WORDS, ROWS_PER_FILE)
    chains = [rng.choice(text, lengths.sum() // 1000 + 1)]
    for _ in range(999):
        last = chains[-1]
        chains.append(followers[starts[last] + rng.integers(counts[last])])
    chosen = pa.array(words).take(np.stack(chains, axis=1).ravel())
    pages = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], chosen)
    sites = pa.array(rng.integers(10**9, size=ROWS_PER_FILE)).cast(pa.string())
    titles = pc.binary_join(pc.list_slice(pages, 0, 5), "-")
    urls = pc.binary_join_element_wise("https://example.org", sites, titles, "/")
    return pa.table({"url": urls, "text": pc.binary_join(pages, " ")})


def digest_of(table: pa.Table) -> dict[str, int]:
    return digest(
        [{name: table[name].cast(pa.large_binary()).to_numpy() for name in table.column_names}]
    )
