import datetime as dt
import json
import math
import random

import pyarrow as pa
import pyarrow.json
import pytest

import feedrail as fr

PIECES = ['"', "\\", "\n", "{", "}", "[", "]", ",", "é", "😀", "\0", "NaN", "\u2028", " "]
LAYOUTS = {
    "lines": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
    "windows": lambda rows: (
        "\ufeff" + "\r\n\r\n".join(json.dumps(r, ensure_ascii=False) for r in rows)
    ),
    "array": lambda rows: json.dumps(rows, separators=(",", ":")),
    "indented array": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False).encode("utf-16"),
    "indented objects": lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
    "joined objects": lambda rows: "".join(map(json.dumps, rows)),
}


def random_shape(rng, depth):
    """A function that makes values of one random type."""
    kind = rng.choice(["int", "float", "bool", "text"] + ["list", "object"] * (depth > 0))
    inner = [random_shape(rng, depth - 1) for _ in range(2)] if depth > 0 else []
    make = {
        "int": lambda: rng.randint(-(2**63), 2**63 - 1),
        "float": lambda: rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300),
        "bool": lambda: rng.random() < 0.5,
        "text": lambda: "".join(rng.choices(PIECES, k=rng.randint(0, 5))),
        "list": lambda: [inner[0]() for _ in range(rng.randint(0, 3))],
        "object": lambda: {"a": inner[0](), 'b"é': inner[1]()},
    }[kind]
    return lambda: None if rng.random() < 0.1 else make()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_rows_read_as_pythons_json_wrote_them(layout, seed, save):
    rng = random.Random(f"{layout}{seed}")
    shapes = {f"c{i}": random_shape(rng, 3) for i in range(4)}
    rows = [{k: make() for k, make in shapes.items()} for _ in range(rng.choice([1, 30, 300]))]
    ds = fr.read_json(save(LAYOUTS[layout](rows)), override_num_blocks=rng.choice([1, 9]))
    table = ds.to_arrow()
    table.validate(full=True)
    assert table.to_pylist() == rows
    assert ds.count() == len(rows)
    assert ds.select_columns("c2").to_arrow().equals(table.select(["c2"]))


def test_types_and_missing_keys_are_as_pyarrow_has_them(save):
    path = save('{"a":1,"s":{"x":[1]},"n":null}\n{"s":{"x":[]},"a":2.5,"b":true,"e":[]}\n{}\n')
    assert fr.read_json(path).to_arrow().equals(pyarrow.json.read_json(path))


@pytest.mark.parametrize(
    "values,expected",
    [
        (['"007"', '"2024-01-31"', '"NA"', '""'], ["007", "2024-01-31", "NA", ""]),
        (["1.50", '"n/a"', "null"], ["1.50", '"n/a"', None]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["Infinity", "-Infinity", "1"], [math.inf, -math.inf, 1.0]),
    ],
)
def test_no_value_is_lost_to_its_columns_type(values, expected, save):
    path = save("".join(f'{{"x": {value}}}\n' for value in values))
    assert fr.read_json(path).to_arrow()["x"].to_pylist() == expected


def test_pythons_nan_is_a_float(save):
    (row,) = fr.read_json(save(json.dumps({"x": math.nan, "text": "NaN"}))).take_all()
    assert math.isnan(row["x"]) and row["text"] == "NaN"


def test_an_object_whose_keys_are_data_stays_json_or_becomes_a_map(save):
    path = save("".join(json.dumps({"m": {f"k{i}": i}}) + "\n" for i in range(1500)))
    assert fr.read_json(path).to_arrow()["m"][0].as_py() == '{"k0": 0}'
    ds = fr.read_json(path, column_types={"m": pa.map_(pa.string(), pa.int16())})
    assert ds.to_arrow()["m"][7].as_py() == [("k7", 7)]


def test_a_schema_selects_and_converts(save):
    row = {"t": [[1, 2], [3, 4]], "day": "2024-01-31", "n": "12", "s": {"a": 1, "b": 2}, "z": [{}]}
    schema = pa.schema(
        {
            "day": pa.date32(),
            "n": pa.int8(),
            "t": pa.fixed_shape_tensor(pa.float32(), (2, 2)),
            "s": pa.struct([pa.field("b", pa.dictionary(pa.int8(), pa.string()), False)]),
            "absent": pa.large_list(pa.bool_()),
        }
    )
    table = fr.read_json(save(json.dumps([row, {}])), schema=schema).to_arrow()
    assert table.schema == schema
    assert table.to_pylist() == [
        {"day": dt.date(2024, 1, 31), "n": 12, "t": [1, 2, 3, 4], "s": {"b": "2"}, "absent": None},
        dict.fromkeys(schema.names),
    ]


@pytest.mark.parametrize(
    "line,message",
    [
        ('{"id": 1, "v": [1, 2]', "is not valid JSON"),
        ('{"id": 1,}', "is not valid JSON"),
        ('{"id": 1} {"id": 2}', "is not valid JSON"),
        ('{"id": 1, "other": tru}', "is not valid JSON"),
        ("{'id': 1}", "is not valid JSON"),
        ('{"id": 1, "other": 1e999}', "is not valid JSON: number overflow"),
        ("[1]", "is not an object"),
        ('{"id": 1, "id": 2}', "the key 'id' stands twice"),
        ('{"id": 1.5}', "column 'id' holds '1.5'"),
        ('{"id": {"a": 1}}', "column 'id' holds"),
        ('{"id": 1, "v": [1, "x"]}', "column 'v' holds 'x'"),
        ('{"id": 1, "v": [1]}', "column 'v' has 1 values"),
        ('{"id": 1, "other": ' + "[" * 100_000 + "]" * 100_000 + "}", "levels of nesting"),
    ],
    ids=lambda text: text[:25],
)
def test_a_bad_row_is_named_and_skipped_alone(line, message, save):
    good = '{"id": 0, "v": [1, 2]}\n'
    path = save(good * 2 + line + "\n" + good * 2)
    schema = pa.schema({"id": pa.int64(), "v": pa.list_(pa.int8(), 2)})
    with pytest.raises(fr.DataError, match=f"data, line 3: .*{message}"):
        fr.read_json(path, schema=schema).to_arrow()
    with pytest.warns(UserWarning, match="line 3"):
        table = fr.read_json(path, schema=schema, on_error="skip").to_arrow()
    assert table.to_pylist() == [json.loads(good)] * 4


@pytest.mark.parametrize(
    "content,message",
    [
        ('[\n{"a": 1},\n{"a": 2}', "line 3: the file ends inside its array"),
        ('[\n{"a": 1},\n{"a": 2', "line 3: the value that begins here never ends"),
        ('[\n{"a": 1},\n7\n]', "line 3: '7' is not an object"),
        ('// note\n{"a": 1}\n', "line 1: '// note' is not valid JSON"),
        ('/* note */\n[\n {"a": 1}\n]', "line 1: .* JSON has no comments"),
        ('[\n {"a": "#1", // note\n  "b": 2}\n]', "line 2: '// note' .* JSON has no comments"),
        ('```json\n[\n {"a": 1}\n]\n```\n', "line 1: .* Markdown fence"),
        ("a,b\n1,2\n", "line 1: 'a,b' is not valid JSON"),
    ],
)
def test_a_cut_or_foreign_file_is_an_error(content, message, save):
    with pytest.raises(fr.DataError, match=message):
        fr.read_json(save(content)).take_all()


def test_a_type_for_a_key_that_no_row_has_is_an_error(save):
    path = save('{"price": 1, "n": 2}\n')
    with pytest.raises(fr.SchemaError, match="names 'prize', but .* keys 'price', 'n'"):
        fr.read_json(path, column_types={"prize": pa.float64()}).take_all()
    assert fr.read_json(path, schema=pa.schema({"rare": pa.int8()})).take() == [{"rare": None}]


def test_what_the_sample_missed_is_never_dropped(save):
    row = json.dumps({"n": 1, "s": {"a": 1}, "pad": "x" * 965}) + "\n"
    late = ['{"n": 2.5}', '{"new": 1}', '{"s": {"b": 1}}']
    path = save(row * 270 + "\n".join(late) + "\n" + row * 18_000)
    with pytest.warns(UserWarning) as caught:
        assert fr.read_json(path, on_error="skip").to_arrow().num_rows == 18_270
    said = " ".join(str(warning.message) for warning in caught)
    assert "line 271: column 'n' holds '2.5'" in said and "{'n': pa.float64()}" in said
    assert "line 272: the key 'new'" in said and "line 273: the key 's.b'" in said
    with pytest.raises(fr.SchemaError, match="line 273: the key 's.b'"):
        fr.read_json(path).select_columns("s").to_arrow()
    table = fr.read_json(path, infer="all").to_arrow().slice(270, 3)
    assert [table[c][i].as_py() for i, c in enumerate(["n", "new", "s"])] == [
        2.5,
        1,
        '{"b": 1}',
    ]
