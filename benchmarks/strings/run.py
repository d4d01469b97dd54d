"""400,000 URLs with 1.1 KB of English each, from 8 Snappy Parquet files into Arrow batches.

pyarrow writes the input with its defaults, in row groups of 10,000. polars reads in several ways,
and the fastest counts; it hands over its own string views, which takes no copy. Grain gives NumPy
arrays of Python strings. It and Hugging Face read only one of the files. An untimed pass checks the
rows, and each timed pass is a new loader's first epoch.
"""

from benchmarks.embeddings.compare import compare
from benchmarks.harness.driver import parse_options
from benchmarks.harness.report import Report, at_least
from benchmarks.strings import data


def main():
    options = parse_options(__doc__)
    with Report("strings", options) as report:
        report.add("Strings, rows/s", compare(options, "strings", data), {"polars": at_least(1)})


if __name__ == "__main__":
    main()
