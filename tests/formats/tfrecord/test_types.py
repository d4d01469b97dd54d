"""Which columns the features become, inferred or given."""

import pyarrow as pa
import pytest

import feedrail as fr
from formats.tfrecord.reference import example, field, frame, rows_of, write


def test_types_follow_the_number_of_values(tmp_path):
    path = write(
        tmp_path / "data",
        example(one=[1], pair=[0.5, 1.5], text=[b"a"], ragged=[1]),
        example(one=[2], pair=[2.5, 3.5], text=[b""], ragged=[1, 2]),
    )
    assert fr.read_tfrecords(path).schema() == pa.schema(
        {
            "one": pa.int64(),
            "pair": pa.list_(pa.float32(), 2),
            "ragged": pa.list_(pa.int64()),
            "text": pa.binary(),
        }
    )


def test_empty_is_a_list_and_absent_or_kindless_is_null(tmp_path):
    path = write(
        tmp_path / "data",
        example(some=[1], pair=[b"a", b"b"], empty=float, never=None, scalar=[5]),
        example(some=int, pair=None, empty=float, never=None, scalar=None),
        example(some=None),
        b"",
    )
    table = fr.read_tfrecords(path).to_arrow()
    assert table.schema.field("never").type == pa.null()
    assert table.to_pydict() == {
        "empty": [[], [], None, None],
        "never": [None] * 4,
        "pair": [[b"a", b"b"], None, None, None],
        "scalar": [5, None, None, None],
        "some": [[1], [], None, None],
    }


def test_the_last_record_of_tens_of_megabytes_is_in_the_sample(tmp_path):
    for name in "abc":
        (tmp_path / name).write_bytes(frame(example(x=[b"x" * 1000])) * 10_000)
    with (tmp_path / "c").open("ab") as file:
        file.write(frame(example(x=[b"a", b"b"], late=[1])))
    assert fr.read_tfrecords(tmp_path).schema() == pa.schema(
        {"late": pa.int64(), "x": pa.list_(pa.binary())}
    )


@pytest.fixture(scope="module")
def too_many_to_sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for number in range(1030):
        write(folder / f"{number:04}", example(x=[1], blank=None))
    return folder


@pytest.mark.parametrize(
    ("surprise", "column", "value"),
    [
        (example(x=[1], **{"it's\n": [b"new"]}), "it's\n", b"new"),
        (example(x=[1, 2]), "x", [1, 2]),
        (example(x=int), "x", []),
        (example(blank=[0.5]), "blank", 0.5),
        (example(steps={"s": [[1], [2]]}), "feature_lists.s", [1, 2]),
    ],
)
def test_a_surprise_outside_the_sample_brings_a_schema_to_paste(
    too_many_to_sample, surprise, column, value
):
    write(too_many_to_sample / "1029", example(x=[1]))
    write(too_many_to_sample / "1028", example(x=[1]), surprise)
    with pytest.raises(fr.SchemaError, match="1028, record 1 at offset 30") as error:
        fr.read_tfrecords(too_many_to_sample).to_arrow()
    schema = eval(str(error.value).partition("schema=")[2], {"pa": pa})
    assert rows_of(fr.read_tfrecords(too_many_to_sample, schema=schema))[-2][column] == value
    everything = rows_of(fr.read_tfrecords(too_many_to_sample, infer="all"))
    assert everything[-2][column.removeprefix("feature_lists.")] == value


def test_a_selection_ignores_new_features_but_not_its_own(too_many_to_sample):
    write(too_many_to_sample / "1028", example(x=[2], new=[1], steps={"s": [[1]]}))
    assert {"x": 2} in rows_of(fr.read_tfrecords(too_many_to_sample).select_columns(["x"]))
    with pytest.raises(fr.SchemaError, match="'feature_lists.s'"):
        rows_of(
            fr.read_tfrecords(too_many_to_sample, schema=pa.schema({"s": pa.list_(pa.int64())}))
        )


def test_a_feature_of_two_kinds_is_an_error_at_the_rarer_one(tmp_path):
    path = write(tmp_path / "data", example(x=[0.5], y=[1]), example(x=[1]), example(x=[2]))
    with pytest.raises(fr.SchemaError, match="record 0 .*'x' holds float values.*without 'x'"):
        rows_of(fr.read_tfrecords(path))


def test_feature_lists_are_lists_of_steps(tmp_path):
    path = write(
        tmp_path / "data",
        example(id=[1], steps={"id": [[7], None], "xy": [[0.5, 1.5]], "words": [[b"a"], bytes]}),
        example(id=[2], steps={"xy": [], "words": [[b"b", b"c"]]}),
    )
    dataset = fr.read_tfrecords(path)
    assert dataset.schema().field("xy").type == pa.list_(pa.list_(pa.float32(), 2))
    expected = {
        "id": [1, 2],
        "feature_lists.id": [[7, None], None],
        "words": [[[b"a"], []], [[b"b", b"c"]]],
        "xy": [[[0.5, 1.5]], []],
    }
    assert dataset.to_arrow().to_pydict() == expected
    assert fr.read_tfrecords(path, schema=dataset.schema()).to_arrow().to_pydict() == expected


@pytest.mark.parametrize(
    "payload", [b"plain text", b"\x20\x01", field(5, b"abc"), field(1, b"\x10\x01")]
)
def test_other_payloads_are_refused_unless_raw(tmp_path, payload):
    path = write(tmp_path / "data", payload, payload)
    for schema in (None, pa.schema({"x": pa.int64()})):
        with pytest.raises(fr.DataError, match="raw=True"):
            rows_of(fr.read_tfrecords(path, schema=schema))
    assert rows_of(fr.read_tfrecords(path, raw=True)) == [{"bytes": payload}] * 2


def test_a_schema_selects_orders_and_shapes(tmp_path):
    path = write(tmp_path / "data", example(a=[1], boxes=[1, 2, 3, 4], other=[b"?"]))
    schema = pa.schema(
        {
            "boxes": pa.list_(pa.list_(pa.uint8(), 2)),
            "missing": pa.string(),
            "a": pa.list_(pa.bool_()),
        }
    )
    table = fr.read_tfrecords(path, schema=schema).to_arrow()
    assert table.schema == schema
    assert table.to_pylist() == [{"boxes": [[1, 2], [3, 4]], "missing": None, "a": [True]}]


@pytest.mark.parametrize(
    ("values", "column", "complaint"),
    [
        ([128], pa.field("x", pa.int8()), "has the value 128"),
        ([-1], pa.field("x", pa.uint64()), "has the value -1"),
        ([2], pa.field("x", pa.bool_()), "has the value 2"),
        ([1e6], pa.field("x", pa.float16()), "has the value 1000000"),
        ([b"\xff"], pa.field("x", pa.string()), "not UTF-8"),
        ([b"abc"], pa.field("x", pa.binary(2)), "a value of 3 bytes"),
        ([1, 2, 3], pa.field("x", pa.list_(pa.int64(), 2)), "has 3 values"),
        ([1, 2, 3], pa.field("x", pa.list_(pa.list_(pa.int64(), 2))), "has 3 values"),
        (int, pa.field("x", pa.int64()), "has 0 values"),
        ([1], pa.field("x", pa.float32()), "holds int64 values"),
        (None, pa.field("x", pa.int64(), nullable=False), "may not be null"),
        ([1], pa.field("x", pa.struct({"y": pa.int64()})), "has type struct"),
    ],
)
def test_values_that_do_not_fit_the_schema_are_refused(tmp_path, values, column, complaint):
    path = write(tmp_path / "data", example(x=values))
    with pytest.raises(fr.SchemaError, match=f"'x' .*{complaint}"):
        rows_of(fr.read_tfrecords(path, schema=pa.schema([column])))


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [(pa.time32("s"), 86_399, 86_400), (pa.time64("us"), 0, -1), (pa.date64(), -86_400_000, 1)],
)
def test_a_number_that_is_no_time_of_day_or_no_date_is_refused(tmp_path, kind, good, bad):
    path = write(tmp_path / "data", example(x=[good]), example(x=[bad]))
    with pytest.raises(fr.SchemaError, match=f"record 1 .* has the value {bad},"):
        fr.read_tfrecords(path, schema=pa.schema({"x": kind})).to_arrow()
