"""read_json(raw_columns=): values as the text that they were written as."""

import json

import pyarrow as pa
import pytest

import feedrail as fr

SCALARS = ["3", "3.0", "-1E+2", '"7"', '""', '"\\u00e9\\n é"', "true", "null", "NaN", "1" * 30]
NESTED = ['{"b":1,  "a": [2.50, {}], "b": null}', "[ ]", '[1, "}"]']


def write(folder, values, form="lines"):
    rows = [f'{{"id": {n}, "x":  {value} }}' for n, value in enumerate(values)]
    rows.append(f'{{"id": {len(values)}}}')
    path = folder / "rows.json"
    path.write_text("\n".join(rows) if form == "lines" else f"[{','.join(rows)}]")
    return path


@pytest.mark.usefixtures("backend")
@pytest.mark.ray_sample(every=3)
@pytest.mark.parametrize(
    ("values", "form"),
    [(SCALARS, "lines"), (SCALARS + NESTED, "lines"), (['{\n  "a": 1\n}', *NESTED], "array")],
)
def test_values_come_as_they_were_written(tmp_path, values, form):
    dataset = fr.read_json(write(tmp_path, values, form), raw_columns=["x"])
    assert dataset.schema() == pa.schema({"id": pa.int64(), "x": pa.string()})
    assert dataset.take_all() == [{"id": n, "x": x} for n, x in enumerate([*values, None])]
    assert dataset.select_columns(["x"]).to_arrow()["x"].to_pylist() == [*values, None]
    assert dataset.select_columns(["id"]).to_arrow().num_rows == len(values) + 1


@pytest.mark.parametrize("given", [{"id": pa.int8()}, {"x": pa.large_string(), "id": pa.int8()}])
@pytest.mark.parametrize("argument", ["schema", "column_types"])
def test_given_types_go_with_it(tmp_path, given, argument):
    types = {argument: pa.schema(given) if argument == "schema" else given}
    table = fr.read_json(write(tmp_path, SCALARS), raw_columns="x", **types).to_arrow()
    assert table["x"].to_pylist() == [*SCALARS, None]
    assert (table["id"].type, table["x"].type) == (pa.int8(), given.get("x", pa.string()))


def test_another_type_or_a_key_that_no_row_has_is_refused(tmp_path):
    path = write(tmp_path, ["1"])
    with pytest.raises(ValueError, match="as a string, but column_types gives it the type int8"):
        fr.read_json(path, raw_columns=["x"], column_types={"x": pa.int8()})
    with pytest.raises(fr.SchemaError, match="raw_columns names .y., but the rows have"):
        fr.read_json(path, raw_columns=["y"]).take_all()


def test_nothing_in_it_is_inferred_but_its_syntax_is_checked(tmp_path):
    wide = json.dumps(dict.fromkeys(map(str, range(50)), 1))
    dataset = fr.read_json(write(tmp_path, [wide]), raw_columns=["x"])
    assert dataset.with_options(max_columns=5).take(1)[0]["x"] == wide
    with pytest.raises(fr.DataError, match="line 2"):
        fr.read_json(write(tmp_path, ["1", "[1,]"]), raw_columns=["x"]).take_all()


def test_it_is_the_remedy_for_what_the_sample_misses(tmp_path):
    # With so many files, only some are sampled.
    for number in range(1100):
        (tmp_path / f"{number:04}.jsonl").write_text('{"x": 1}\n')
    (tmp_path / "0501.jsonl").write_text('{"x": "one", "rare": [1]}\n')
    with pytest.raises(fr.SchemaError, match=r"raw_columns=\[.x.\]"):
        fr.read_json(tmp_path).take_all()
    rows = fr.read_json(tmp_path, raw_columns=["x", "rare"]).take_all()
    assert rows[500:502] == [{"x": "1", "rare": None}, {"x": '"one"', "rare": "[1]"}]
