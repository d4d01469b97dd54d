"""Values whose keys or kinds vary come back as they were written."""

import json
import random

import pyarrow as pa
import pytest

import feedrail as fr

JSON = pa.json_()


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parsed(value, kind):
    """A value from `to_pylist`, with its JSON parsed."""
    if value is None:
        return None
    if kind == JSON:
        return json.loads(value)
    if pa.types.is_struct(kind):
        return {field.name: parsed(value[field.name], field.type) for field in kind}
    return [parsed(item, kind.value_type) for item in value] if pa.types.is_list(kind) else value


def through_arrow(ds):
    table = ds.to_arrow()
    table.validate(full=True)
    return [parsed(row, pa.struct(table.schema)) for row in table.to_pylist()]


def through_rows(ds):
    return ds.take_all()


BOTH_WAYS = pytest.mark.parametrize("read", [through_arrow, through_rows])


def assert_written(found, rows):
    """As text, which tells 3 from 3.0 and shows the order of keys."""
    assert lines(found) == lines(rows)


def call(name, **arguments):
    return {"role": "assistant", "content": None, "calls": [{"name": name, "args": arguments}]}


CHATS = [
    {"id": 0, "messages": [{"role": "user", "content": "Weather?"}, call("sky", city="Oslo")]},
    {"id": 1, "messages": [{"role": "user", "content": [{"type": "text", "text": "é\n"}]}]},
    {"id": 2, "messages": [call("add", a=3, b=2.5), call("add", b=7, a=None), call("now")]},
]


@BOTH_WAYS
def test_chats_with_tool_calls_come_back_as_written(read, save, backend):
    assert_written(read(fr.read_json(save(lines(CHATS)))), CHATS)


@pytest.mark.parametrize(
    "values,kind",
    [
        ([{"a": 1, "b": None}, None, {"a": 2, "b": "x"}], {"a": pa.int64(), "b": pa.string()}),
        ([{}, {}], {}),
        ([{"a": 1}, {"b": 1}], JSON),
        ([{"a": 1}, {"a": 1, "b": None}], JSON),
        ([{"a": 1, "b": 1}, {"a": 1}], JSON),
        ([{"a": 1, "b": 1}, {"b": 1, "a": 1}], JSON),
        ([{}, {"a": 1}], JSON),
        ([{"a": 3, "b": 1}, {"a": 2.5, "b": 1}], {"a": JSON, "b": pa.int64()}),
        ([{"a": [1, 2]}, {"a": [0.5]}], {"a": JSON}),
        ([{"a": [1.0]}, {"a": [0.5]}], {"a": pa.list_(pa.float64())}),
        ([[{"a": 7}], [{"a": "7"}]], pa.list_(pa.struct({"a": JSON}))),
        ([[1, "a", None, True]], pa.list_(JSON)),
        ([7, "7", True, None, [], {}], JSON),
        ([2**64, 1], JSON),
        ([10**400], JSON),
        ([2**63, -1], JSON),
        ([2**53 + 1, 0.5], JSON),
        ([10**30, 0.5], JSON),
        ([{"a": float("nan")}, {"a": "NaN"}, {"a": -float("inf")}], {"a": JSON}),
    ],
    ids=lambda each: str(each)[:40],
)
@pytest.mark.parametrize("files", [1, 6])
def test_json_stands_only_where_no_plain_type_is_exact(values, kind, files, save):
    rows = [{"x": value} for value in values]
    size = -(-len(rows) // files)
    for start in range(0, len(rows), size):
        folder = save(lines(rows[start : start + size]), f"in/{start}").parent
    ds = fr.read_json(folder)
    assert ds.to_arrow()["x"].type == (pa.struct(kind) if isinstance(kind, dict) else kind)
    assert_written(through_arrow(ds), rows)


def test_a_column_of_numbers_or_of_vectors_is_floats(save):
    rows = [{"n": 3, "v": [[0, 0.5]]}, {"n": 2.5, "v": [[2**70]]}]
    table = fr.read_json(save(lines(rows))).to_arrow()
    assert table.schema.types == [pa.float64(), pa.list_(pa.list_(pa.float64()))]
    assert table.to_pylist() == rows


def random_value(rng, depth):
    kind = rng.choice(["scalar"] + ["list", "object"] * (depth > 0))
    if kind == "list":
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    if kind == "object":
        keys = rng.sample(["a", 'b"é', ""], rng.randint(0, 2))
        return {key: random_value(rng, depth - 1) for key in keys}
    return rng.choice([None, True, 3, -1, 2.5, 3.0, 1e300, 2**63, 2**70, "3", "", ' "\\ \n😀'])


@BOTH_WAYS
@pytest.mark.parametrize("indent", [None, 2])
def test_any_objects_come_back_as_written(read, indent, save):
    rng = random.Random(indent or 0)
    for count in [1, 2, 2, 3, 3, 5, 200]:
        columns = [f"c{i}" for i in range(20)]
        rows = [{name: {"v": random_value(rng, 3)} for name in columns} for _ in range(count)]
        path = save(json.dumps(rows, indent=indent) if indent else lines(rows))
        assert_written(read(fr.read_json(path, override_num_blocks=3)), rows)


def test_a_json_value_keeps_its_spelling_on_one_line(save):
    path = save('[{"x": {"a": 1.10, "a": "\\u00e9"}},\r\n {"x": [\r\n  1e2,\r\n  "a \\" b"\r\n ]}]')
    texts = ['{"a": 1.10, "a": "\\u00e9"}', '[1e2,"a \\" b"]']
    assert fr.read_json(path).to_arrow()["x"].to_pylist() == texts


def test_a_given_type_decides(save):
    path = save('{"x": {"a": 3, "b": "u"}, "y": 7}\n{"x": {"a": 2.5}, "y": "v"}\n')

    def read(**types):
        return fr.read_json(path, column_types=types).to_arrow().to_pydict()

    assert read(x=pa.struct({"a": pa.float64(), "b": pa.string()}), y=pa.string()) == {
        "x": [{"a": 3.0, "b": "u"}, {"a": 2.5, "b": None}],
        "y": ["7", "v"],
    }
    assert read(x=pa.string(), y=JSON) == {
        "x": ['{"a": 3, "b": "u"}', '{"a": 2.5}'],
        "y": ["7", '"v"'],
    }
    ds = fr.read_json(path, schema=pa.schema({"x": pa.struct({"b": JSON}), "z": JSON}))
    assert through_arrow(ds) == [{"x": {"b": "u"}, "z": None}, {"x": {"b": None}, "z": None}]


@pytest.mark.parametrize("value", [[[1, 2], [3, 4], [5, 6]], [[1, 2, 3], 4, 5, 6], [[[1, 2, 3]]]])
def test_a_tensor_is_never_reshaped(value, save):
    schema = pa.schema({"t": pa.fixed_shape_tensor(pa.int8(), (2, 3))})
    path = save(lines([{"t": [[1, 2, 3], [4, 5, 6]]}, {"t": [1, 2, 3, 4, 5, 6]}, {"t": value}]))
    with pytest.raises(fr.SchemaError, match="line 3: column 't' holds lists of another shape"):
        fr.read_json(path, schema=schema).to_arrow()


USUAL = {"n": 1, "f": 0.5, "s": "x", "none": None, "o": {"a": 1.5, "b": []}, "l": [{"c": 1}]}


@pytest.fixture(scope="module")
def too_many_to_sample(tmp_path_factory):
    """The file "0001" is not sampled."""
    folder = tmp_path_factory.mktemp("many")
    for number in range(1030):
        (folder / f"{number:04}").write_text(lines([USUAL]))
    return folder


@pytest.mark.parametrize(
    "column,value",
    [
        ("n", "12"),
        ("n", 2**63),
        ("f", 2**53 + 1),
        ("f", "NaN"),
        ("s", 7),
        ("s", ["x"]),
        ("none", 7),
        ("o", {"a": 3, "b": []}),
        ("o", {"a": 1.5}),
        ("o", {"b": [], "a": 1.5}),
        ("o", {"a": 1.5, "b": [], "c": None}),
        ("l", [{"c": 1}, {}]),
        ("l", "text"),
    ],
    ids=str,
)
def test_variation_beyond_the_sample_is_an_error_whose_remedies_work(
    too_many_to_sample, column, value
):
    (too_many_to_sample / "0001").write_text(lines([USUAL, USUAL | {column: value}]))
    expected = [{column: each} for each in (USUAL[column], value, USUAL[column])]

    def read(**options):
        ds = fr.read_json(too_many_to_sample, **options)
        return through_arrow(ds.select_columns(column).limit(4))[1:]

    with pytest.raises(fr.SchemaError, match=f"0001, line 2: .*{{'{column}': pa.json_\\(\\)}}"):
        read()
    assert_written(read(column_types={column: JSON}), expected)
    assert_written(read(infer="all"), expected)


def test_a_place_that_was_empty_in_the_sample_takes_anything(too_many_to_sample):
    rows = [USUAL, USUAL | {"none": "x", "o": {"a": 1.5, "b": [7, {"k": "7"}]}}]
    (too_many_to_sample / "0001").write_text(lines(rows[1:]))
    assert_written(through_arrow(fr.read_json(too_many_to_sample).limit(2)), rows)


def test_a_skipped_row_leaves_nothing_behind(save):
    good = {"l": [{"a": [1, "x"], "b": "u"}]}
    path = save(lines([good]) + '{"l": [{"a": [2, "y"], "b": "v"}, {"a": [3,]}]}\n' + lines([good]))
    with pytest.warns(UserWarning, match="line 2"):
        assert_written(through_arrow(fr.read_json(path, on_error="skip")), [good, good])


def test_keys_of_varying_objects_in_lists_are_no_columns(save):
    rows = [{"calls": [{f"k{i}": i}]} for i in range(50)]
    ds = fr.read_json(save(lines(rows))).with_options(max_columns=5)
    assert_written(through_arrow(ds), rows)


def test_a_released_loader_state_resumes_where_objects_vary(save):
    state = {
        "checksum": "a367f36fb59ffaf0",
        "epoch": 0,
        "files": "7f7edbce48119075",
        "format": "feedrail.loader_state",
        "ordering": 1,
        "plan": "2debafd67a2b894e",
        "position": {
            "cursor": 3,
            "cursors": ["6 1 0 0 1 0 /", "0 1 0 6 1 0 /", "2 6 / 1 2"],
            "rows": 2,
        },
        "rank": 0,
        "version": 1,
        "world_size": 1,
    }
    rows = [
        {"n": n, "o": {f"k{n % 2}": [3, 2.5, "x"][n % 3], "f": [3, 2.5][n % 2]}} for n in range(6)
    ]
    loader = fr.read_json(save(lines(rows))).select_columns("n").iter_batches(batch_size=4)
    loader.load_state_dict(state)
    assert [batch["n"].tolist() for batch in loader] == [[2, 3, 4, 5]]
