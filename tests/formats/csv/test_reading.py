import csv
import datetime as dt
import io
import os
import random
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import feedrail as fr

CORPUS = Path(os.environ.get("FEEDRAIL_CORPUS", Path(__file__).parents[4] / "shared/corpus"))
PIECES = ['"', '""', "\n", "\r\n", "\r", ",", ";", "\t", " ", '",', ',"', '"\n"', "é", "x", "\0"]


@pytest.mark.parametrize("seed", range(40))
def test_any_text_reads_as_pythons_csv_wrote_it_however_it_is_cut(seed, save):
    rng = random.Random(seed)
    names = [f"c{i}" for i in range(rng.randint(1, 4))]
    rows = [
        [f"r{i}", *("".join(rng.choices(PIECES, k=rng.randint(1, 6))) for _ in names)]
        for i in range(rng.choice([3, 40, 400]))
    ]
    text, delimiter = io.StringIO(), rng.choice(",;\t")
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["id", *names], *rows])
    ds = fr.read_csv(save(text.getvalue()), override_num_blocks=rng.choice([1, 7, 60]))
    assert [list(row.values()) for row in ds.take_all()] == rows
    assert ds.count() == len(rows)


@pytest.mark.parametrize(
    "value",
    ["one\ntwo", '\n7,"x"\n', ",\n,", "\n", '"\n"\n', "1,a\n" * 60_000],
    ids=["plain", "like rows", "delimiters", "bare break", "quotes", "longer than a split"],
)
def test_a_file_is_cut_between_rows_that_span_lines(value, save):
    rows = [(i, value) for i in range(1_000_000 // (len(value) + 9))]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("id", "text"), *rows])
    ds = fr.read_csv(save(text.getvalue()), override_num_blocks=9)
    table = ds.to_arrow()
    assert list(zip(*table.to_pydict().values(), strict=True)) == rows
    assert len(list(ds.iter_batches(batch_size=None))) >= min(9, len(rows))


@pytest.fixture(scope="module")
def unsampled(tmp_path_factory):
    """Makes a file of 18 MB whose sample leaves out the given text, put at that line."""

    def make(text, line=252):
        path = tmp_path_factory.mktemp("large") / "data.csv"
        row = "1,2," + "x" * 995 + "\n"
        path.write_text("id,n,pad\n" + row * (line - 2) + text + row * 18_000)
        return path

    return make


def test_a_late_float_widens_a_small_dataset(save):
    table = fr.read_csv(save("id,n\n" + "1,2\n" * 300_000 + "2,2.5\n")).to_arrow()
    assert (table["n"].type, table["n"][-1].as_py()) == (pa.float64(), 2.5)


def test_a_float_that_the_sample_missed_names_file_line_column_and_option(unsampled):
    path = unsampled("1,3.0,whole\n1,2.5,x\n")
    with pytest.raises(fr.SchemaError) as raised:
        fr.read_csv(path, override_num_blocks=200).to_arrow()
    assert str(raised.value).startswith(f"{path}, line 253: column 'n' holds '2.5'")
    assert "column_types={'n': pa.float64()}, or infer=\"all\"" in str(raised.value)
    for options in [{"infer": "all"}, {"column_types": {"n": pa.float64()}}]:
        assert fr.read_csv(path, **options).to_arrow()["n"][250:252].to_pylist() == [3.0, 2.5]
    assert fr.read_csv(path).select_columns("id").to_arrow().num_rows == 18_252


def test_a_leading_zero_that_the_sample_missed_is_not_dropped(unsampled):
    with pytest.raises(fr.SchemaError, match=r"line 252: column 'id' holds '007'.*pa.string\(\)"):
        fr.read_csv(unsampled("007,2,x\n")).to_arrow()


def test_numbers_read_as_pandas_and_pyarrow_read_them(save):
    rng = random.Random(0)
    lines = [
        f"{rng.randint(-(2**63), 2**63 - 1)},"
        f"{rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300)!r},"
        f"{rng.choice(['', 'NA', '7', '-1.5', 'inf'])},{rng.choice(['True', 'false', 'TRUE'])}\n"
        for _ in range(3000)
    ]
    path = save("i,f,gaps,b\n" + "".join(lines))
    assert fr.read_csv(path).to_arrow().equals(pyarrow.csv.read_csv(path))
    expected = pd.read_csv(path)
    pd.testing.assert_frame_equal(fr.read_csv(path).to_pandas(), expected, check_exact=True)


@pytest.mark.parametrize(
    "values,kind,expected",
    [
        (["18446744073709551615", "0"], pa.uint64(), [2**64 - 1, 0]),
        (["1", "n/a", "", "+2"], pa.int64(), [1, None, None, 2]),
        (["", ""], pa.null(), [None, None]),
        (["a", "", '""'], pa.string(), ["a", None, ""]),
        (
            ["2024-01-31", "2024-01-31T08:30:00.5"],
            pa.timestamp("us"),
            [dt.datetime(2024, 1, 31), dt.datetime(2024, 1, 31, 8, 30, 0, 500_000)],
        ),
        (
            ["2024-01-31 08:30:00Z", "2024-01-31T14:00:00+05:30"],
            pa.timestamp("us", "UTC"),
            [dt.datetime(2024, 1, 31, 8, 30, tzinfo=dt.UTC)] * 2,
        ),
        (["1970-01-01 00:00:00.000000001"], pa.timestamp("ns"), [1]),
    ],
)
def test_a_type_is_inferred(values, kind, expected, save):
    table = fr.read_csv(save("id,x\n" + "".join(f"1,{value}\n" for value in values))).to_arrow()
    assert table["x"].combine_chunks().equals(pa.array(expected, kind))


@pytest.mark.parametrize(
    "kind,good,value,bad",
    [
        (pa.int8(), "-128", -128, "128"),
        (pa.uint16(), "12.0", 12, "-1"),
        (pa.int64(), "7", 7, "7.5"),
        (pa.float32(), "0.1", 0.1, "1e39"),
        (pa.float16(), "0.5", 0.5, "half"),
        (pa.bool_(), "1", True, "2"),
        (pa.decimal128(5, 2), "1.5", Decimal("1.50"), "1.505"),
        (pa.date32(), "2024-02-29", dt.date(2024, 2, 29), "2023-02-29"),
        (pa.time32("s"), "08:30:00", dt.time(8, 30), "25:00:00"),
        (pa.timestamp("s"), "1970-01-01 00:00:09", 9, "1970-01-01 00:00:09Z"),
        (pa.binary(2), "ab", b"ab", "abc"),
        (pa.dictionary(pa.int8(), pa.int64()), "5", 5, "x"),
    ],
    ids=str,
)
def test_a_given_type_takes_what_fits_and_blames_the_rest(kind, good, value, bad, save):
    path = save(f"id,x\n1,{good}\n2,\n3,{bad}\n4,{good}\n")
    schema = pa.schema({"x": kind})
    with pytest.raises(fr.SchemaError, match=f"line 4: column 'x' holds '{bad}'"):
        fr.read_csv(path, schema=schema).to_arrow()
    with pytest.warns(UserWarning, match="line 4"):
        table = fr.read_csv(path, schema=schema, on_error="skip").to_arrow()
    assert table.schema == schema
    assert table["x"].to_pylist() == pa.array([value, None, value], kind).to_pylist()


def test_a_schema_selects_orders_and_names_columns(save):
    schema = pa.schema({"b": pa.large_string(), "a": pa.int8()})
    assert fr.read_csv(save("a,c,b\n1,2,3\n"), schema=schema).take_all() == [{"b": "3", "a": 1}]
    assert fr.read_csv(save("3,1\n"), schema=schema, header=False).take_all() == [
        {"b": "3", "a": 1}
    ]
    with pytest.raises(fr.SchemaError, match="no column 'b', but 'a', 'B'"):
        fr.read_csv(save("a,B\n1,2\n"), schema=schema).schema()
    with pytest.raises(fr.SchemaError, match="line 2: column 'a' has no value"):
        fr.read_csv(save("a,b\n,2\n"), schema=pa.schema([pa.field("a", pa.int8(), False)])).take(1)
    with pytest.raises(TypeError, match="column 'a' cannot be read"):
        fr.read_csv(save("a\n1\n"), column_types={"a": pa.list_(pa.int8())}).schema()


def test_null_values_replace_the_usual_ones_in_every_column(save):
    ds = fr.read_csv(save("a,b,c\n-999,?,NA\n1,x,2\n"), null_values=["-999", "?"])
    assert ds.to_arrow().to_pydict() == {"a": [None, 1], "b": [None, "x"], "c": ["NA", "2"]}


def test_empty_lines_can_be_rows_of_nulls(save):
    ds = fr.read_csv(save("a,b\n1,2\n,\n\n3,4\n"), drop_empty_lines=False)
    assert ds.to_arrow()["a"].to_pylist() == [1, None, None, 3]
    ds = fr.read_csv(save("a\n1\n\n3\n"), drop_empty_lines=False)
    assert ds.to_arrow()["a"].to_pylist() == [1, None, 3]


def test_files_are_matched_by_name_each_in_its_own_dialect(save, tmp_path):
    save("a,b\n1,x\n", "d/year=2023/0.csv")
    save("", "d/year=2023/1.csv")
    save("c;a\ntrue;2.5\n".encode("utf-16"), "d/year=2024/0.csv")
    assert fr.read_csv(tmp_path / "d").to_arrow().to_pydict() == {
        "a": [1.0, 2.5],
        "b": ["x", None],
        "c": [None, True],
        "year": [2023, 2024],
    }
    assert fr.read_csv(tmp_path / "d").select_columns("year").take_all()[1] == {"year": 2024}


@pytest.mark.parametrize("splits", [1, 5])
def test_skipping_costs_the_bad_rows_alone_and_names_their_lines(splits, save):
    lines = [f'{i},"é\r\n{i}"\r\n'.encode() for i in range(60)]
    bad = {
        10: b"10\r\n",
        20: b"20,a,b\r\n",
        30: b'30,"open\r\n',
        40: b"40,\xff\r\n",
        50: b"x,y\r\n",
    }
    path = save(b"Title\r\n\r\nid,text\r\n" + b"".join(bad.get(i, lines[i]) for i in range(60)))
    ds = fr.read_csv(
        path, column_types={"id": pa.int8()}, on_error="skip", override_num_blocks=splits
    )
    with pytest.warns(UserWarning) as caught:
        assert ds.to_arrow()["id"].to_pylist() == [i for i in range(60) if i not in bad]
    said = " ".join(str(warning.message) for warning in caught)
    assert all(f"line {4 + 2 * row - before}:" in said for before, row in enumerate(bad))
    assert ds.stats().to_dict()["operators"][0]["skipped"] == 5


@pytest.mark.parametrize(
    "options,error,message",
    [
        ({"delimiter": "::"}, ValueError, "delimiter must be one ASCII character"),
        ({"delimiter": '"'}, ValueError, "no other role"),
        ({"decimal": ";"}, ValueError, "decimal must be"),
        ({"encoding": "klingon"}, ValueError, "encoding 'klingon'"),
        ({"header": 0}, TypeError, "header must be True or False"),
        ({"skip_rows": -1}, ValueError, "skip_rows must be at least 0"),
        ({"null_values": [1]}, TypeError, "each of null_values must be a string"),
        ({"schema": pa.schema([]), "column_types": {}}, ValueError, "not both"),
        ({"parse_options": None}, TypeError, "use delimiter="),
    ],
)
def test_a_bad_argument_is_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        fr.read_csv("absent.csv", **options)


@pytest.mark.parametrize("path", sorted(CORPUS.glob("tfx/**/*.csv")), ids=lambda p: p.parent.name)
def test_others_files_read_as_pyarrow_reads_them(path):
    expected = pyarrow.csv.read_csv(
        path,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(strings_can_be_null=True),
    )
    assert fr.read_csv(path, override_num_blocks=3).to_arrow().equals(expected)
