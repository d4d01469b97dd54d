"""Files as people save them give what a clean file gives, or name the option to set."""

import datetime as dt
import warnings

import pyarrow as pa
import pytest

import feedrail as fr

CLEAN = (
    "zip,city,price,count,day\n"
    "01067,Köln,1234.5,3,2024-01-31\n"
    '80331,"Paris, TX",-0.25,14,2024-02-01\n'
    "00501,Málaga,12.0,159,2024-02-02\n"
)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
TABLE = pa.table(
    {
        "zip": ["01067", "80331", "00501"],
        "city": ["Köln", "Paris, TX", "Málaga"],
        "price": [1234.5, -0.25, 12.0],
        "count": [3, 14, 159],
        "day": [dt.date(2024, 1, 31), dt.date(2024, 2, 1), dt.date(2024, 2, 2)],
    }
)


def separated(by):
    return CLEAN.replace(",", by).replace(f"Paris{by}", "Paris,")


GERMAN = separated(";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "semicolons": separated(";").replace('"', ""),
    "tabs": separated("\t"),
    "bars": separated("|"),
    "spaces after commas": separated(", "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-0.25", "\u22120.25"),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03"),
    "spaces around numbers": CLEAN.replace(",14,", ", 14 ,"),
    "spaces after names": HEADER.replace(",", " ,") + "".join(LINES),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": separated("\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "cr, and an lf at the end": CLEAN.replace("\n", "\r") + "\n",
    "cr between some rows": CLEAN.replace("\n", "\r", 2),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "lf cr": CLEAN.replace("\n", "\n\r"),
    "cr after a number": CLEAN.replace(",14,", ",14\r,"),
    "ctrl-z": CLEAN.replace("\n", "\r\n") + "\x1a",
    "ctrl-z for a line end": CLEAN[:-1] + "\x1a",
    "no last line end": CLEAN[:-1],
    "empty rows": "\n" + HEADER + "\n" + LINES[0] + "   \n,,,,\n" + "".join(LINES[1:]) + "\n\n",
    "title": "Sales report\n" + CLEAN,
    "title with a comma": "Sales, by city\n\n" + GERMAN,
    "title in cells": "Sales report,,,,\n,,,,\n" + CLEAN,
    "export details": "Exported:,2024-03-01\nBy:,Kim\n" + CLEAN,
    "comments": "# Exported on 1 March, 2024\n# Source: the shop\n" + CLEAN,
    "group names": "Place,,Values,,\n" + CLEAN,
    "excel's hint": "sep=;\n" + separated(";"),
    "delimiter after every row": CLEAN.replace("\n", ",\n"),
    "delimiter after data rows": HEADER + "".join(LINES).replace("\n", ",\n"),
    "delimiter after the header": CLEAN.replace("\n", ",\n", 1),
    "all quoted": '"zip","city","price","count","day"\n'
    + "".join(",".join(f'"{v}"' for v in row.values()) + "\n" for row in TABLE.to_pylist())
    + '"","","","",""\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_as_the_clean_file(form, save):
    ds = fr.read_csv(save(FORMS[form], "My Files (1)/DATA.CSV"))
    assert ds.to_arrow().equals(TABLE)
    assert ds.count() == 3


@pytest.mark.parametrize(
    "delimiter,values,options,resolved",
    [
        (",", ["01/02/2024", "03/04/2024"], {"date_format": "%d/%m/%Y"}, dt.date(2024, 2, 1)),
        (",", ["01/02/2024", "03/04/2024"], {"date_format": "%m/%d/%Y"}, dt.date(2024, 1, 2)),
        (",", ["1.2.24 08:30"], {"date_format": "%d.%m.%y %H:%M"}, dt.datetime(2024, 2, 1, 8, 30)),
        (";", ["1.234", "12.500"], {"decimal": ","}, 1234),
        (";", ["1.234", "12.500"], {"decimal": "."}, 1.234),
        (";", ["1,234", "12"], {"decimal": ","}, 1.234),
        (",", ["1,234", "1,000,000"], {"decimal": "."}, 1234),
        (",", ["1,2", "3,4"], {"decimal": ","}, 1.2),
        (",", ["007", "12"], {"column_types": {"x": pa.int16()}}, 7),
        (",", ["+4915112345678"], {"column_types": {"x": pa.int64()}}, 4915112345678),
    ],
)
def test_what_has_two_readings_stays_text_until_told(delimiter, values, options, resolved, save):
    path = save(f"id{delimiter}x\n" + "".join(f'1{delimiter}"{v}"\n' for v in values))
    with warnings.catch_warnings(record=True, action="always") as said:
        assert fr.read_csv(path).to_arrow()["x"].to_pylist() == values
    (option,) = options
    # Codes are text beyond doubt.
    expected = [] if option == "column_types" else [True]
    assert [f"{option}=" in str(warning.message) for warning in said] == expected
    assert fr.read_csv(path, **options).take(1)[0]["x"] == resolved


@pytest.mark.parametrize(
    "values",
    [
        ["123456789012345678901234", "1"],
        ["12e4567", "1e3"],
        ["0x1F", "0x20"],
        ["192.168.100.200"],
        ["NA", "DE", "null"],
        ["2024-02-30"],
        ["2024-01-01 10:00:00", "2024-01-01 10:00:00Z"],
        ["1.5", "#DIV/0!"],
        [" padded ", "x"],
    ],
)
@pytest.mark.filterwarnings("ignore:column .x. stays text")
def test_what_is_no_number_or_date_keeps_its_text(values, save):
    path = save("id,x\n" + "".join(f"1,{value}\n" for value in values))
    assert fr.read_csv(path).to_arrow()["x"].to_pylist() == values


def test_amounts_stay_text_with_a_message_until_they_are_given_a_type(save):
    amounts = {
        "$5": 5,
        "(12.5)": -12.5,
        "7-": -7,
        "-£1,200.50": -1200.5,
        "3 €": 3,
        "１２．５": 12.5,
        "8": 8,
    }
    path = save("id;x\n" + "".join(f"1;{text}\n" for text in amounts))
    with pytest.warns(UserWarning, match="column 'x' stays text.*pa.float64"):
        assert fr.read_csv(path).to_arrow()["x"].to_pylist() == list(amounts)
    typed = {"column_types": {"x": pa.float64()}, "decimal": "."}
    assert fr.read_csv(path, **typed).to_arrow()["x"].to_pylist() == list(amounts.values())
    for text in ["1$2", "(-1)", "-1-", "$", "5%"]:
        with pytest.raises(fr.SchemaError, match="does not fit"):
            fr.read_csv(save(f"id;x\n1;{text}\n"), **typed).to_arrow()


def test_one_column_settles_the_decimal_mark_of_another(save):
    assert fr.read_csv(save("a;b\n1,234;0,5\n")).take_all() == [{"a": 1.234, "b": 0.5}]
    assert fr.read_csv(save("a;b\n1.234;0.5\n")).take_all() == [{"a": 1.234, "b": 0.5}]
    with pytest.warns(UserWarning, match="column 'a' stays text.*decimal="):
        assert fr.read_csv(save("a\tb\n1.234\t0,5\n")).take_all() == [{"a": "1.234", "b": 0.5}]


@pytest.mark.parametrize(
    "content,message,options,first",
    [
        ("5.1,a\n4.9,b\n", "line 1: .*header=False", {"header": False}, {"f0": 5.1, "f1": "a"}),
        ("k,7\na,1\n", "header=True", {"header": True}, {"k": "a", "7": 1}),
        ("Names\nfirst,last\nA,B\n", "skip_rows=1", {"skip_rows": 1}, {"first": "A", "last": "B"}),
        ("name\nDoe, J\nRoe, K\n", "delimiter=", {"delimiter": "\t"}, {"name": "Doe, J"}),
        ("price\n1,5\n2,5\n", "delimiter=", {"delimiter": ";"}, {"price": 1.5}),
        ("a,b;c\nx,y;z\n", "both ';' and ','", {"delimiter": ";"}, {"a,b": "x,y", "c": "z"}),
        (
            "id,mass\n,kg\n1,2.5\n2,3.5\n",
            "line 2: .*skip_rows_after_header=1",
            {"skip_rows_after_header": 1},
            {"id": 1, "mass": 2.5},
        ),
        (
            't\tn\n"Hi" he said\t1\n',
            "line 2: .*quote=None",
            {"quote": None},
            {"t": '"Hi" he said', "n": 1},
        ),
        ('t\tn\n"Hi\t1\nyou\t2\n', "line 2: .*never closed", {"quote": None}, {"t": '"Hi', "n": 1}),
        ('t,n\n"a \\"b\\" \\\\",1\n', "escape=", {"escape": "\\"}, {"t": 'a "b" \\', "n": 1}),
    ],
)
def test_a_layout_with_two_readings_names_the_option(content, message, options, first, save):
    path = save(content)
    with pytest.raises(fr.DataError, match=message) as raised:
        fr.read_csv(path).take_all()
    assert str(path) in str(raised.value)
    assert fr.read_csv(path, **options).take(1) == [first]


@pytest.mark.parametrize(
    "content,columns",
    [
        ("0,1,2\n5,6,7\n", ["0", "1", "2"]),
        ("country,2019,2020\nDE,1,2\n", ["country", "2019", "2020"]),
        (",value\n0,a\n1,b\n", ["f0", "value"]),
        ("a,,\n1,2,3\n4,5,6\n", ["a", "f1", "f2"]),
        ("a,a,a.1\n1,2,3\n", ["a", "a.2", "a.1"]),
        ("#,name\n1,x\n2,y\n", ["#", "name"]),
        ("name;price, net\nx;1,5\n", ["name", "price, net"]),
        ("id,tags\n1,a|b|c\n2,d|e|f\n", ["id", "tags"]),
        ("#tag\n#a\n#b\nc\n", ["#tag"]),
        ("only,header\n", ["only", "header"]),
        ("", []),
    ],
)
def test_a_header_is_not_mistaken_for_a_title_or_for_data(content, columns, save):
    ds = fr.read_csv(save(content))
    assert ds.columns() == columns
    assert len(ds.take_all()) == max(0, content.count("\n") - 1)


def test_a_half_empty_header_above_a_blank_line_is_no_title(save):
    ds = fr.read_csv(save("a,b,,\n\n1,2,3,4\n5,6,7,8\n"))
    assert (ds.columns(), ds.count()) == (["a", "b", "f2", "f3"], 2)
    words = save("name,\n\nKim,Oslo\nLee,Rome\n")
    with pytest.raises(fr.DataError, match="If it is a title, pass skip_rows=2"):
        fr.read_csv(words).take_all()
    assert fr.read_csv(words, header=True).take(1) == [{"name": "Kim", "f1": "Oslo"}]
    assert fr.read_csv(save("Report,,\n\na,b,c\nx,y,z\n")).columns() == ["a", "b", "c"]


@pytest.mark.parametrize("splits", [1, 8])
def test_a_row_of_totals_is_not_taken_for_data(splits, save):
    path = save(CLEAN + "Total,,1246.25,176,\r\n,,,,\n\n")
    with pytest.raises(fr.DataError, match="line 5: 'Total,.*footer=True"):
        fr.read_csv(path, override_num_blocks=splits).to_arrow()
    without = fr.read_csv(path, footer=True, override_num_blocks=splits)
    assert without.to_arrow().equals(TABLE) and without.count() == 3
    assert fr.read_csv(path, footer=False).take_all()[-1]["zip"] == "Total"


@pytest.mark.parametrize("header", ["id,price\n", "\ufeffid,price\n"])
def test_the_header_of_a_joined_file_is_not_taken_for_data(header, save):
    path = save(f"id,price\n1,2.5\n2,3.5\n3,1.0\n{header}4,4.5\n")
    with pytest.raises(fr.DataError, match="line 5: the row repeats the header"):
        fr.read_csv(path).to_arrow()
    with pytest.warns(UserWarning, match="repeats the header"):
        table = fr.read_csv(path, on_error="skip").to_arrow()
    assert table.to_pydict() == {"id": [1, 2, 3, 4], "price": [2.5, 3.5, 1.0, 4.5]}


def test_a_long_integer_beside_fractions_is_not_rounded(save):
    long = -(2**53) - 1
    texts = [{"a": str(long), "b": 2.0**60}, {"a": "0.5", "b": 0.5}]
    assert fr.read_csv(save(f"a,b\n{long},{2**60}\n0.5,0.5\n")).take_all() == texts
    lines = f'{{"a": {long}, "b": {2**60}}}\n{{"a": 0.5, "b": 0.5}}\n'
    numbers = [{"a": long, "b": 2.0**60}, {"a": 0.5, "b": 0.5}]
    assert fr.read_json(save(lines)).take_all() == numbers


def test_total_may_be_a_category(save, tmp_path):
    assert len(fr.read_csv(save("sex,n\nTotal,3\nMale,1\nTotal,4\n")).take_all()) == 3
    rows = [{"brand": "Shell", "n": 1}, {"brand": "Total", "n": 2}]
    fr.from_items(rows).write_csv(tmp_path / "out")
    assert fr.read_csv(tmp_path / "out").take_all() == rows


@pytest.mark.parametrize("content", ["1,2.5,3\n", "1,?,3.5\n2,4,5.5\n3,5,6.5\n"])
def test_a_row_of_numbers_is_no_header_when_alone_or_with_a_question_mark(save, content):
    with pytest.raises(fr.DataError, match="header=False"):
        fr.read_csv(save(content)).count()


def test_a_question_mark_does_not_turn_the_header_above_it_into_a_comment(save):
    assert fr.read_csv(save("#name,score\nbob,?\nal,3\ncy,4\n")).columns() == ["#name", "score"]


@pytest.mark.parametrize(
    ("digits", "unit", "value"), [("25", "us", 250_000), ("0000001", "ns", 100)]
)
def test_a_date_format_takes_fractions_of_a_second(save, digits, unit, value):
    path = save(f"t,x\n01/01/1970 12:00:00.{digits} AM,1\n")
    column = fr.read_csv(path, date_format="%d/%m/%Y %I:%M:%S.%f %p").to_arrow()["t"]
    assert column.combine_chunks() == pa.array([value], pa.timestamp(unit))
