"""What is written reads back as it was, or the writer raises."""

import csv
import datetime as dt
import io
import json
import math
import random
import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pytest

import feedrail as fr


@pytest.fixture
def write(tmp_path_factory):
    """Writes columns in a format, and returns the one file."""

    def run(form, columns, **options):
        folder = tmp_path_factory.mktemp("out")
        getattr(fr.from_arrow(pa.table(columns)), f"write_{form}")(folder, **options)
        (file,) = folder.iterdir()
        return file

    return run


def objects_in(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def cells_in(file, delimiter=","):
    text = io.StringIO(file.read_bytes().decode(), newline="")
    return list(csv.reader(text, delimiter=delimiter))


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("depth", ["column", "list", "json"])
def test_json_has_no_infinity_unless_told_what_to_write(number, depth, write):
    value = number if depth == "column" else [number, 1.5]
    column = pa.array([json.dumps(value)], pa.json_()) if depth == "json" else pa.array([value])
    with pytest.raises(fr.DataError, match="column 'x' holds .*non_finite="):
        write("json", {"x": column})
    nulled = None if depth == "column" else [None, 1.5]
    assert objects_in(write("json", {"x": column}, non_finite="null")) == [{"x": nulled}]
    literal = write("json", {"x": column}, non_finite="literal")
    for rows in (objects_in(literal), fr.read_json(literal).take_all()):
        np.testing.assert_array_equal(rows[0]["x"], value)


def test_the_writers_options_reach_every_back_end(backend, write):
    assert objects_in(write("json", {"x": [math.inf]}, non_finite="null")) == [{"x": None}]
    file = write("csv", {"x": ["=1", None]}, for_spreadsheet=True, null_value="NA")
    assert cells_in(file) == [["x"], ["'=1"], ["NA"]]


def test_csv_keeps_nan_and_infinity_apart_from_null(write):
    values = [math.nan, None, math.inf, -math.inf, -0.0]
    file = write("csv", {"x": values, "in": [[value] for value in values]})
    assert repr(fr.read_csv(file).to_arrow()["x"].to_pylist()) == repr(values)
    assert repr([json.loads(row[1])[0] for row in cells_in(file)[1:]]) == repr(values)


@pytest.mark.parametrize(
    "values",
    [
        ["NA", "null", "", None, "None"],
        ["NaN", "nan"],
        ["1", "NA", None],
        ["", None],
        [" ", "\t"],
        ["\ufeffa", "#b", "a\rb", "\r", "c\r", "sep=x", "Total"],
    ],
)
def test_text_that_readers_may_take_for_something_else_reads_back(values, write):
    columns = {"text": values, "n": list(range(len(values)))}
    file = write("csv", columns)
    assert fr.read_csv(file).to_arrow().to_pydict() == columns
    assert [row[0] for row in cells_in(file)[1:]] == [value or "" for value in values]
    exact = pyarrow.csv.ConvertOptions(
        column_types={"text": pa.string()},
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    assert pyarrow.csv.read_csv(file, convert_options=exact).to_pydict() == columns
    bare = write("csv", columns, header=False)
    assert fr.read_csv(bare, header=False).to_arrow()["f0"].to_pylist() == values


@pytest.mark.parametrize("name", ["\ufeffa", "#a", "sep=x", "a,b", "NA"])
def test_a_name_that_readers_may_take_for_something_else_reads_back(name, write):
    columns = {name: ["", "a,b"]}
    assert fr.read_csv(write("csv", columns)).to_arrow().to_pydict() == columns


@pytest.mark.parametrize("value", [1, 0.5, True, dt.date(2024, 3, 1), Decimal("1.5"), None])
def test_a_row_of_nulls_is_kept_where_a_column_has_no_empty_value(value, write):
    for columns in ({"x": [None, value, None]}, {"s": [None, "a", None], "x": [None, value, None]}):
        file = write("csv", columns)
        assert fr.read_csv(file).to_arrow().to_pydict() == columns
        assert pd.read_csv(file)["x"].isna().tolist() == [True, value is None, True]


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
def test_a_row_of_null_texts_needs_a_word_for_null(names, write):
    columns = {name: [None, "", "word"] for name in names}
    with pytest.raises(fr.DataError, match="only nulls.*null_value="):
        write("csv", columns)
    file = write("csv", columns, null_value="NA")
    assert fr.read_csv(file, null_values=["NA"]).to_arrow().to_pydict() == columns
    assert cells_in(write("csv", columns, null_value=""))[1] == [""] * len(names)
    with pytest.raises(fr.DataError, match="'word', which would read as null"):
        write("csv", columns, null_value="word")


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_a_value_whose_lines_look_like_rows_reads_back(delimiter, write):
    columns = {"text": ["plain", f"a{delimiter}1\nb{delimiter}2\nc"], "n": [1, 2]}
    assert fr.read_csv(write("csv", columns, delimiter=delimiter)).to_arrow().to_pydict() == columns


@pytest.mark.parametrize("kind", [np.float16, np.float32])
def test_a_narrow_float_reads_back_with_or_without_its_type(kind, write):
    values = np.frombuffer(random.Random(0).randbytes(4000), kind)
    table = pa.table({"x": values[np.isfinite(values)]})
    for form, other in [("csv", pyarrow.csv.read_csv), ("json", pyarrow.json.read_json)]:
        file, read = write(form, table), getattr(fr, f"read_{form}")
        assert read(file).take_all() == other(file).to_pylist() == table.to_pylist()
        assert read(file, schema=table.schema).to_arrow().equals(table)


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize(
    "column",
    [
        pa.array([Decimal("0"), Decimal("1e-20"), Decimal("-1" + "0" * 17)], pa.decimal128(38, 20)),
        pa.array([Decimal("1200"), Decimal("0")], pa.decimal128(5, -2)),
        pa.array([-1, 1_700_000_000_123_456_789], pa.timestamp("ns", "America/St_Johns")),
        pa.array([-1, 2**62], pa.duration("ns")),
        pa.array([1, 86_399_999_999_999], pa.time64("ns")),
        pa.array([dt.date.min, dt.date.max]),
        pa.array([b"", b"007"]),
        pa.array(["007", "1.50", "true", "1 Mar 2024", ""]),
    ],
    ids=lambda column: str(column.type),
)
def test_a_value_reads_back_as_its_type(form, column, write):
    table = pa.table({"x": column, "n": range(len(column))})
    read = getattr(fr, f"read_{form}")
    assert read(write(form, table), schema=table.schema).to_arrow().equals(table)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2)])
def test_a_tensor_is_nested_as_numpy_shows_it(axes, write):
    array = np.arange(72).reshape(3, 2, 3, 4).transpose(axes)
    kind = pa.fixed_shape_tensor(pa.int64(), (2, 3, 4), permutation=[n - 1 for n in axes[1:]])
    stored = pa.FixedSizeListArray.from_arrays(pa.array(range(72)), 24)
    columns = {"x": pa.ExtensionArray.from_storage(kind, stored).slice(1)}
    assert [row["x"] for row in objects_in(write("json", columns))] == array[1:].tolist()
    assert [json.loads(row[0]) for row in cells_in(write("csv", columns))[1:]] == array[1:].tolist()


def test_tensors_of_varying_shape_keep_their_shapes(tmp_path):
    arrays = [np.arange(6).reshape(2, 3), None, np.arange(4).reshape(4, 1), np.zeros((2, 0), int)]
    fr.from_items([{"x": array} for array in arrays]).write_json(tmp_path, max_rows_per_file=2)
    rows = [row["x"] for file in sorted(tmp_path.iterdir()) for row in objects_in(file)]
    assert rows == [None if array is None else array.tolist() for array in arrays]


def test_json_values_are_printed_as_they_are_at_any_depth(write):
    values = [{"a": [1, "NaN - I", {"b": None}]}, 'say "\\"', -1e-7, 2**70]
    texts = pa.array([json.dumps(value, indent=2) for value in values], pa.json_())
    inner = pa.StructArray.from_arrays([texts], ["v"])
    file = write("json", {"x": texts, "in": pa.ListArray.from_arrays(range(5), inner)})
    assert objects_in(file) == [{"x": value, "in": [{"v": value}]} for value in values]


@pytest.mark.parametrize("text", ["", "{", '1,"y":2', "1\n2", '"a\nb"', "\ufeff1", "1\0", '"\\'])
def test_a_json_value_that_is_none_is_refused(text, write):
    with pytest.raises(fr.DataError, match="column 'x'.*not valid JSON"):
        write("json", {"x": pa.array([text], pa.json_())})


def test_a_key_is_not_written_twice(write):
    with pytest.raises(fr.DataError, match="key 'a' twice"):
        write("json", {"x": pa.array([[("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int8()))})
    with pytest.raises(fr.SchemaError, match="two fields have the name 'a'"):
        write("json", {"x": pa.StructArray.from_arrays([[1], [2]], ["a", "a"])})


def may_run(cell):
    plain = unicodedata.normalize("NFKC", cell)
    return re.match(r'[\s\u200b\ufeff"]*[=+@-]', plain) is not None


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_no_cell_for_a_spreadsheet_can_run_whichever_delimiter_it_is_opened_with(delimiter, write):
    rng = random.Random(0)
    pieces = [*'=+-@＝＋－＠ \t\r\n,;|"\u00a0\u3000\u200b\ufeff', "1", "cmd"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 5))) + "x" for _ in range(3000)]
    columns = {"=a": texts, " @b;+c": [text.encode() for text in texts[::-1]]}
    file = write("csv", columns, delimiter=delimiter, for_spreadsheet=True)
    own = cells_in(file, delimiter)
    assert [row[0].replace("'", "") for row in own[1:]] == texts
    assert not [cell for row in own for cell in row if cell.startswith(("\t", "\r"))]
    for opened in ",;\t|":
        assert not [cell for row in cells_in(file, opened) for cell in row if may_run(cell)]
    assert [row[0] for row in cells_in(write("csv", columns))[1:]] == texts


def test_numbers_and_harmless_text_for_a_spreadsheet_stay_as_they_are(write):
    columns = {
        "int": [-5],
        "float": [-1e-30],
        "decimal": [Decimal("-1.5")],
        "text": ["a-b, c=d"],
        "list": [[1, -2]],
        "infinite": [-math.inf],
    }
    cells = cells_in(write("csv", columns, for_spreadsheet=True))
    assert cells[1] == ["-5", "-1e-30", "-1.5", "a-b, c=d", "[1,-2]", "'-inf"]
    with pytest.raises(ValueError, match="for_spreadsheet needs"):
        write("csv", columns, for_spreadsheet=True, delimiter="=")
