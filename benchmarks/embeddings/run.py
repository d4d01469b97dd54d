"""200,000 `list<float>` of 768 and a label, from 8 Parquet files into matrices of 256 rows.

pyarrow writes the input with its defaults, in row groups of 10,000. polars reads in several ways,
and the fastest counts; its batches are views of its chunks. Hugging Face and Grain read only one of
the files. An untimed pass checks the rows, and each timed pass is a new loader's first epoch.
"""

from benchmarks.embeddings import data
from benchmarks.embeddings.compare import compare
from benchmarks.harness.driver import parse_options
from benchmarks.harness.report import Report, at_least


def main():
    options = parse_options(__doc__)
    with Report("embeddings", options) as report:
        samples = compare(options, "embeddings", data)
        report.add("Embeddings, rows/s", samples, {"polars": at_least(1.5)})


if __name__ == "__main__":
    main()
