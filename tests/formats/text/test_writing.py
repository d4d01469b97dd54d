import csv
import datetime as dt
import io
import json
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import feedrail as fr


def content(folder):
    (file,) = folder.iterdir()
    with pa.input_stream(file) as stream:  # Decompresses by the file's ending.
        return stream.read().decode()


@pytest.fixture(scope="module")
def table():
    rng, count = random.Random(0), 6000
    pieces = ['"', ",", ";", "\n", "\r", "\t", " ", "\\", "é", "\x01", "#", "NA", "x"]
    makers = {
        "text": lambda: "".join(rng.choices(pieces, k=rng.randint(0, 4))),
        "int": lambda: rng.randint(-(2**63), 2**63 - 1),
        "float": lambda: rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300),
        "whole": lambda: float(rng.randint(-9, 9)),
        "bool": lambda: rng.random() < 0.5,
    }
    return pa.table(
        {
            k: [None if rng.random() < 0.4 else make() for _ in range(count)]
            for k, make in makers.items()
        }
    )


@pytest.mark.parametrize("compression", [None, "gzip", "zstd", "bz2", "lz4"])
def test_json_is_read_back_by_python_and_by_feedrail(compression, table, tmp_path):
    fr.from_arrow(table).write_json(tmp_path / "out", compression=compression)
    lines = content(tmp_path / "out").split("\n")
    assert [json.loads(line) for line in lines[:-1]] == table.to_pylist()
    assert fr.read_json(tmp_path / "out").to_arrow().equals(table)


@pytest.mark.parametrize("delimiter,compression", [(",", None), (";", "gzip"), ("\t", "zstd")])
def test_csv_is_read_back_by_python_pandas_and_feedrail(delimiter, compression, table, tmp_path):
    fr.from_arrow(table).write_csv(tmp_path / "out", delimiter=delimiter, compression=compression)
    text = content(tmp_path / "out")
    rows = list(csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter))
    assert [row["text"] for row in rows] == table["text"].fill_null("").to_pylist()
    frame = pd.read_csv(io.StringIO(text), sep=delimiter)
    np.testing.assert_array_equal(frame["float"], table["float"].to_numpy())
    assert fr.read_csv(tmp_path / "out").to_arrow().equals(table)


@pytest.mark.parametrize(
    "column,as_json,as_csv",
    [
        (pa.array([0.1], pa.float32()), "0.10000000149011612", "0.10000000149011612"),
        (pa.array([1500], pa.duration("ms")), "1500", "1500"),
        (
            pa.array(['{"a":\n  [1, "\\n"]}'], pa.json_()),
            '{"a":[1, "\\n"]}',
            '"{""a"":[1, ""\\n""]}"',
        ),
        (pa.array([2**64 - 1], pa.uint64()), str(2**64 - 1), str(2**64 - 1)),
        (pa.array([Decimal("1.50")]), "1.50", "1.50"),
        (pa.array([dt.date(2024, 1, 31)]), '"2024-01-31"', "2024-01-31"),
        (
            pa.array([0], pa.timestamp("s", "Asia/Tokyo")),
            '"1970-01-01 00:00:00Z"',
            "1970-01-01 00:00:00Z",
        ),
        (pa.array(["é".encode()]), '"é"', "é"),
        (pa.array(["a"]).dictionary_encode(), '"a"', "a"),
        (pa.array([None]), "null", '""'),
        (pa.array([[9], [1, None]]).slice(1), "[1,null]", '"[1,null]"'),
        (pa.array([{"a": ["x"]}]), '{"a":["x"]}', '"{""a"":[""x""]}"'),
        (pa.array([[(1, 2)]], pa.map_(pa.int8(), pa.int8())), '{"1":2}', '"{""1"":2}"'),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2)).slice(1),
            "[[4,5],[6,7]]",
            '"[[4,5],[6,7]]"',
        ),
    ],
    ids=lambda value: str(value.type)[:20] if isinstance(value, pa.Array) else "",
)
def test_a_type_is_written_as_documented(column, as_json, as_csv, tmp_path):
    ds = fr.from_arrow(pa.table({"x": column}))
    ds.write_json(tmp_path / "json")
    assert content(tmp_path / "json") == f'{{"x":{as_json}}}\n'
    ds.write_csv(tmp_path / "csv", header=False)
    assert content(tmp_path / "csv") == f"{as_csv}\n"


@pytest.mark.parametrize("method", ["write_csv", "write_json"])
def test_bytes_that_are_no_text_are_refused_and_leave_nothing(method, tmp_path):
    with pytest.raises(fr.DataError, match="column 'image' holds bytes that are not UTF-8"):
        getattr(fr.from_items([{"image": b"\xff\xd8"}]), method)(tmp_path / "out")
    assert not list(tmp_path.rglob("*.*"))


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_partitions_and_several_files_read_back(kind, tmp_path):
    rows = [{"id": i, "part": i // 5} for i in range(10)]
    write = getattr(fr.from_items(rows), f"write_{kind}")
    write(tmp_path / "out", partition_cols="part", max_rows_per_file=2)
    assert len(list(tmp_path.glob("out/part=*/*"))) == 6
    assert getattr(fr, f"read_{kind}")(tmp_path / "out").take_all() == rows
    with pytest.raises(FileExistsError):
        write(tmp_path / "out")


@pytest.mark.parametrize("writer", ["write_csv", "write_json"])
def test_a_time_that_cannot_be_spelled_is_refused(tmp_path, writer):
    ds = fr.from_arrow(pa.table({"t": pa.array([2**50], pa.timestamp("s"))}))
    with pytest.raises(fr.DataError, match=r"'t'.*unit"):
        getattr(ds, writer)(tmp_path / "out")
