"""Files that others wrote, against their listing and against the protobuf library."""

import csv
import gzip
import os
import re
from pathlib import Path

import pyarrow as pa
import pytest

import feedrail as fr
from formats.tfrecord.reference import parse, rows_of, unframe

CORPUS = Path(os.environ.get("FEEDRAIL_CORPUS", Path(__file__).parents[4] / "shared/corpus"))
LISTING = CORPUS / "tfrecord_files.tsv"
FILES = (
    list(csv.reader(LISTING.read_text().splitlines(), "excel-tab"))[1:] if LISTING.exists() else []
)
TYPES = {"int64": pa.int64(), "float": pa.float32(), "bytes": pa.binary()}


def listed_type(kind, fewest, most):
    if not kind:
        return pa.null()
    if fewest != most:
        return pa.list_(TYPES[kind])
    return TYPES[kind] if most == "1" else pa.list_(TYPES[kind], int(most))


def flat(value):
    if not isinstance(value, list):
        return [] if value is None else [value]
    return [item for part in value for item in flat(part)]


@pytest.mark.parametrize("line", FILES, ids=[line[0] for line in FILES])
def test_file_reads_as_listed(line):
    name, compression, records, payload, features = line
    path = CORPUS / name
    data = path.read_bytes()
    payloads = unframe(gzip.decompress(data) if compression == "GZIP" else data, verify=False)
    assert len(payloads) == int(records) == fr.read_tfrecords(path, raw=True).count()
    assert fr.read_tfrecords(path, raw=True).to_arrow()["bytes"].to_pylist() == payloads
    if payload.startswith("other"):
        for schema in (None, pa.schema({"relevance": pa.int64()})):
            with pytest.raises(fr.DataError, match="raw=True"):
                rows_of(fr.read_tfrecords(path, schema=schema))
        return

    table = fr.read_tfrecords(path).to_arrow()
    assert table.shape == (int(records), len(features.split("; ")))
    for feature in features.split("; "):
        if steps := re.fullmatch(r"list (\w+): (\d+)\.\.(\d+) steps", feature):
            counts = [len(row) for row in table[steps[1]].to_pylist()]
            assert (min(counts), max(counts)) == (int(steps[2]), int(steps[3]))
            continue
        column, *shape, nulls = re.fullmatch(
            r"(\w+):(\w*) (\S+)\.\.(\S+)(?: nokind=(\d+))?", feature
        ).groups()
        assert table[column].type == listed_type(*shape)
        assert table[column].null_count == int(nulls or 0)
    for index in range(0, len(payloads), len(payloads) // 100 + 1):
        (row,) = table.slice(index, 1).to_pylist()
        expected = parse(payloads[index])
        assert {k: flat(v) for k, v in row.items()} == {k: flat(v) for k, v in expected.items()}
