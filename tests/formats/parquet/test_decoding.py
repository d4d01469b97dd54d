"""Lists, structs, strings and booleans read as in pyarrow, however they were written."""

import base64
import os
import struct

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr

CASES = int(os.environ.get("FEEDRAIL_PROPERTY_CASES", 60))
NUMBERS = [pa.int8(), pa.uint16(), pa.int32(), pa.int64(), pa.float16(), pa.float32(), pa.float64()]
TEXTS = [pa.string(), pa.large_string(), pa.binary(), pa.large_binary()]
OTHERS = [pa.bool_(), pa.bool_(), pa.timestamp("us"), pa.binary(3)]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_field(rng, name, depth):
    shape = pick(rng, ["list", "list", "large", "fixed", "tensor", "struct"]) if depth else "leaf"
    if shape == "leaf":
        kind = pick(rng, NUMBERS + TEXTS + OTHERS)
    elif shape == "tensor":
        kind = pa.fixed_shape_tensor(pick(rng, NUMBERS), [2, 3])
    elif shape == "struct":
        kind = pa.struct([random_field(rng, part, rng.integers(depth)) for part in "ab"])
    else:
        item = random_field(rng, "element", depth - 1)
        size = pick(rng, [1, 2, 9]) if shape == "fixed" else -1
        kind = pa.large_list(item) if shape == "large" else pa.list_(item, size)
    return pa.field(name, kind, nullable=rng.random() < 0.8)


def in_stretches(rng, values):
    """Repeats each value for a while, or not, since runs are stored otherwise."""
    return values[np.arange(len(values)) // pick(rng, [1, 1, 20, 700])]


def random_leaves(rng, kind, count):
    distinct = pick(rng, [1, 7, 3000])
    if kind in TEXTS:
        lengths = rng.integers(pick(rng, [1, 6, 80]), size=distinct)
        choices = pa.array([(f"{i}é" * 40)[:length] for i, length in enumerate(lengths)], kind)
    elif kind == pa.binary(3):
        choices = pa.array([rng.bytes(3) for _ in range(distinct)], kind)
    elif kind == pa.bool_():
        choices = pa.array(rng.random(distinct) < 0.5)
    else:
        choices = pa.array(rng.integers(-(2**15), 2**15, distinct)).cast(kind, safe=False)
    return choices.take(in_stretches(rng, rng.integers(distinct, size=count)))


def random_values(rng, field, count):
    kind = field.type
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(random_values(rng, field.with_type(kind.storage_type), count))
    share = pick(rng, [0, 0, 0.02, 0.5, 1]) if field.nullable else 0
    nulls = in_stretches(rng, rng.random(count) < share)
    mask = pa.array(nulls)
    if pa.types.is_struct(kind):
        parts = [random_values(rng, part, count) for part in kind]
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=mask)
    if pa.types.is_fixed_size_list(kind):
        items = random_values(rng, kind.value_field, count * kind.list_size)
        return pa.FixedSizeListArray.from_arrays(items, type=kind, mask=mask)
    if kind.num_fields:
        longest = min(pick(rng, [1, 3, 30, 400]), 1 + 40_000 // (count + 1))
        lengths = in_stretches(rng, rng.integers(longest + 1, size=count)) * ~nulls
        items = random_values(rng, kind.value_field, lengths.sum())
        lists = pa.ListArray if pa.types.is_list(kind) else pa.LargeListArray
        return lists.from_arrays(np.r_[0, lengths.cumsum()], items, kind, mask=mask)
    return random_leaves(rng, kind, count).take(pa.array(np.arange(count), mask=nulls))


def write_randomly(rng, path):
    rows = pick(rng, [1, 50, 2000])
    fields = [random_field(rng, f"x{depth}", depth) for depth in (0, 1, pick(rng, [2, 3]))]
    columns = [np.arange(rows), *(random_values(rng, field, rows) for field in fields)]
    table = pa.table(columns, pa.schema([("id", pa.int64()), *fields]))
    pq.write_table(
        table,
        path,
        compression=pick(rng, ["snappy", "snappy", "snappy", "none", "zstd", "lz4", "gzip"]),
        data_page_version=pick(rng, ["1.0", "2.0"]),
        data_page_size=pick(rng, [300, 5000, 2**20]),
        write_batch_size=pick(rng, [37, 1024]),
        use_dictionary=pick(rng, [True, True, False]),
        dictionary_pagesize_limit=pick(rng, [200, 2**20]),
        row_group_size=pick(rng, [700, rows]),
        write_page_index=pick(rng, [True, False]),
        write_page_checksum=pick(rng, [True, False]),
    )
    return table


def assert_reads_as(path, expected):
    for splits in None, 7:
        found = fr.read_parquet(path, override_num_blocks=splits).to_arrow()
        found.validate(full=True)
        assert found.equals(expected)
    shuffled = fr.read_parquet(path).shuffle(seed=1, window=300).to_arrow()
    assert shuffled.equals(expected.take(shuffled["id"]))
    assert sorted(shuffled["id"].to_pylist()) == list(range(len(expected)))


@pytest.mark.parametrize("part", range(5))
def test_random_columns_read_as_pyarrow_wrote_them(tmp_path, part):
    for seed in range(part, CASES, 5):
        path = tmp_path / f"{seed}.parquet"
        assert_reads_as(path, write_randomly(np.random.default_rng(seed), path))


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("indexed", [True, False])
def test_documents_in_several_blocks_and_pages_keep_their_tokens(tmp_path, version, indexed):
    rng = np.random.default_rng(0)
    offsets = np.r_[0, rng.integers(1500, size=2000).cumsum()]
    tokens = pa.ListArray.from_arrays(offsets, rng.integers(50_000, size=offsets[-1], dtype="i4"))
    table = pa.table({"id": np.arange(2000), "tokens": tokens})
    path = tmp_path / "a.parquet"
    pq.write_table(table, path, data_page_version=version, use_dictionary=indexed)
    assert_reads_as(path, table)
    assert fr.read_parquet(path).with_options(memory_limit="1MiB").to_arrow().equals(table)


def test_duckdbs_lists_read_as_in_pyarrow(tmp_path):
    rows = """
        select range as id,
            if(range % 7 = 0, null, [if(x % 5 = 4, null, x) for x in range(range % 11)]) as numbers,
            [{'role': 'r' || x, 'ok': x % 2 = 0} for x in range(range % 3)] as turns
        from range(5000)
    """
    duckdb.sql(f"copy ({rows}) to '{tmp_path}/a.parquet'")
    assert_reads_as(tmp_path / "a.parquet", pq.ParquetFile(tmp_path / "a.parquet").read())


def test_pages_in_an_encoding_that_the_footer_leaves_out_are_read(tmp_path):
    path = tmp_path / "a.parquet"
    table = pa.table({"id": np.arange(500), "x": [["a", None, str(row)] for row in range(500)]})
    encodings = {"x.list.element": "DELTA_LENGTH_BYTE_ARRAY"}
    pq.write_table(table, path, use_dictionary=False, column_encoding=encodings)
    path.write_bytes(path.read_bytes().replace(b"\x19\x25\x06\x0c", b"\x19\x25\x06\x00"))
    assert pq.read_metadata(path).row_group(0).column(1).encodings == ("RLE", "PLAIN")
    assert_reads_as(path, table)


@pytest.mark.parametrize(
    "value",
    [
        "maybe(i, [i, null, 3]::float[3])",
        "maybe(i, [maybe(i // 2, [i, 1]), [2, i]]::int[2][2])",
        "[maybe(i, ['a', i::text]::text[2]), null]",
        "maybe(i // 2, {'a': i, 'b': maybe(i, [true, false]::bool[2])})",
    ],
)
def test_duckdbs_null_lists_of_a_fixed_size_read_as_it_reads_them(tmp_path, value):
    """They have a level for each item, which pyarrow refuses."""
    path = tmp_path / "a.parquet"
    with duckdb.connect() as db:
        db.sql("create macro maybe(n, x) as if(hash(n) % 3 = 0, null, x)")
        db.sql(f"copy (select i as id, {value} as x from range(3000) t(i)) to '{path}'")
        expected = [{"id": n, "x": x} for n, x in db.sql(f"from '{path}'").fetchall()]
    assert fr.read_parquet(path).take_all() == expected
    shuffled = fr.read_parquet(path).shuffle(window=64).take_all()
    assert sorted(shuffled, key=lambda row: row["id"]) == expected


def test_fields_that_disagree_on_their_structs_nulls_are_an_error(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": [{"a": 1, "b": 2}] * 100}), path, compression="none")
    # A run of 100 definition levels, in the first field's page.
    path.write_bytes(path.read_bytes().replace(b"\xc8\x01\x02", b"\xc8\x01\x00", 1))
    with pytest.raises(fr.DataError, match="column 'x': its fields disagree"):
        fr.read_parquet(path).to_arrow()


@pytest.mark.parametrize(("size", "cause"), [(2, " of 2 values has 1"), (-2, "")])
def test_a_list_of_another_size_than_its_type_is_an_error(tmp_path, size, cause):
    stated = pa.schema({"x": pa.list_(pa.int32(), 54321)}).serialize().to_pybytes()
    stated = stated.replace(struct.pack("<i", 54321), struct.pack("<i", size))
    annotations = {"ARROW:schema": base64.b64encode(stated)}
    table = pa.table({"x": pa.array([[1, 2], [3], [4, 5, 6]], pa.list_(pa.int32()))})
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(annotations)
    with pytest.raises(fr.DataError, match=f"a.parquet, row group 0, column 'x'.*{cause}"):
        fr.read_parquet(tmp_path / "a.parquet").to_arrow()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_damaged_snappy_data_is_an_error(tmp_path, version):
    path = tmp_path / "a.parquet"
    table = pa.table({"x": ["some words " * 100]})
    options = {"use_dictionary": False, "write_statistics": False}
    pq.write_table(table, path, data_page_version=version, **options)
    # The copy that follows the first words then begins before the page does.
    path.write_bytes(path.read_bytes().replace(b"\xfe\x0b\x00", b"\xfe\x0b\x01", 1))
    with pytest.raises(fr.DataError, match="a.parquet, row group 0, column 'x'.*Snappy"):
        fr.read_parquet(path).to_arrow()
