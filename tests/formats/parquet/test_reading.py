"""Values, schemas, folders and damage."""

import datetime
import decimal
import itertools
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def mixed_table(rows, seed):
    rng = np.random.default_rng(seed)

    def column(values, kind=None):
        return pa.array(values, kind, mask=rng.random(rows) < rng.choice([0, 0.01, 0.6, 1]))

    small = rng.integers(0, 100, rows)
    columns = {kind: column(small.astype(kind)) for kind in ("i1", "u1", "i2", "u2", "u4", "f2")}
    return pa.table(
        columns
        | {
            "id": np.arange(rows),
            "f4": column(rng.standard_normal(rows, np.float32)),
            "f8": column(rng.standard_normal(rows)),
            "u8": column(rng.integers(0, 2**64, rows, np.uint64)),
            "flag": column(small < 50),
            "day": column(small.astype("i4"), pa.date32()),
            "time": column(small, pa.timestamp("ns", "Europe/Oslo")),
            "seconds": column(small, pa.timestamp("s")),
            "span": column(small, pa.duration("ms")),
            "text": column(small.astype(str)),
            "money": pa.array([decimal.Decimal("1.25")], pa.decimal128(9, 2)).take(small * 0),
            "list": pa.ListArray.from_arrays(np.arange(rows + 1), small),
            "wide": pa.array([bytes(100)], pa.binary(100)).take(small * 0),
        }
    )


@pytest.mark.parametrize("seed", range(12))
def test_values_equal_pyarrows_however_they_were_written(tmp_path, seed):
    rng = np.random.default_rng(seed)
    path = write(
        tmp_path / "a.parquet",
        mixed_table(int(rng.choice([1, 1000, 60_000])), seed),
        compression=rng.choice(["none", "snappy", "zstd", "lz4", "gzip"]),
        data_page_version=rng.choice(["1.0", "2.0"]),
        use_dictionary=bool(seed % 3),
        column_encoding=None
        if seed % 3
        else {"id": "DELTA_BINARY_PACKED", "f4": "BYTE_STREAM_SPLIT"},
        dictionary_pagesize_limit=int(rng.choice([1000, 1 << 20])),
        data_page_size=int(rng.choice([2000, 1 << 20])),
        row_group_size=int(rng.choice([7001, 1 << 20])),
        write_page_checksum=bool(seed % 2),
    )
    expected = pq.read_table(path)
    ds = fr.read_parquet(path)
    assert ds.to_arrow().equals(expected)
    # With no room to keep dictionaries and pages, from the middle of a row group, and cut finer.
    assert ds.with_options(memory_limit="1MiB").to_arrow().equals(expected)
    shards = [ds.shard(rank, 3, remainder="keep").to_arrow() for rank in range(3)]
    assert pa.concat_tables(shards).equals(expected)
    assert fr.read_parquet(path, override_num_blocks=11).to_arrow().equals(expected)


@pytest.mark.parametrize("dictionary_bytes", [300_000, 2**20])
@pytest.mark.parametrize("limit", ["1MiB", "1GiB"])
def test_large_dictionaries_are_read_up_to_a_damaged_page(tmp_path, dictionary_bytes, limit):
    table = pa.table(
        {"x": np.random.default_rng(0).random(100_000), "wide": [bytes(200)] * 100_000}
    )
    table = table.cast(pa.schema({"x": pa.float64(), "wide": pa.binary(200)}))
    options = {"dictionary_pagesize_limit": dictionary_bytes, "write_page_checksum": True}
    path = write(tmp_path / "a.parquet", table, **options)
    assert fr.read_parquet(path).with_options(memory_limit=limit).to_arrow().equals(table)
    chunk = pq.read_metadata(path).row_group(0).column(0)
    content = bytearray(path.read_bytes())
    content[chunk.dictionary_page_offset + chunk.total_compressed_size - 100] ^= 1
    path.write_bytes(content)
    with pytest.warns(UserWarning, match="checksum"):
        found = fr.read_parquet(path, on_error="skip").with_options(memory_limit=limit).to_arrow()
    assert 60_000 < len(found) < 100_000 and found.equals(table[: len(found)])


def test_override_num_blocks_cuts_row_groups(tmp_path):
    ds = fr.read_parquet(write(tmp_path / "a.parquet", {"x": range(100)}), override_num_blocks=4)
    assert [batch["x"][0] for batch in ds.iter_batches(batch_size=None)] == [0, 25, 50, 75]


def test_a_shuffled_epoch_resumes_inside_row_groups(tmp_path):
    ds = fr.read_parquet(
        write(tmp_path / "a.parquet", mixed_table(50_000, 0), row_group_size=25_000)
    )
    ds = ds.select_columns(["id", "text"]).shuffle(seed=1, window=3000)
    loader = ds.iter_batches(batch_size=700, epoch=0)
    batches = iter(loader)
    list(itertools.islice(batches, 63))
    resumed = ds.iter_batches(batch_size=700, epoch=0)
    resumed.load_state_dict(loader.state_dict())
    assert [list(b["id"]) for b in resumed] == [list(b["id"]) for b in batches]


def test_only_the_columns_in_use_are_read(tmp_path):
    rng = np.random.default_rng(0)
    path = write(tmp_path / "a.parquet", {f"x{i}": rng.random(20_000) for i in range(20)})
    for ds in fr.read_parquet(path, columns=["x3"]), fr.read_parquet(path).select_columns(["x3"]):
        assert ds.to_arrow().equals(pq.read_table(path, columns=["x3"]))
        assert ds.stats().to_dict()["io"]["bytes"] < path.stat().st_size / 10


@pytest.mark.parametrize("names", list(itertools.permutations("abc")), ids="".join)
def test_schemas_merge_in_any_file_order(tmp_path, names):
    parts = [
        {"id": pa.array([0], pa.int32()), "note": pa.nulls(1)},
        {"id": [2**40], "note": ["x"]},
        {"note": ["y"], "id": [2], "late": [1.5]},
    ]
    for name, columns in zip(names, parts, strict=True):
        write(tmp_path / f"{name}.parquet", columns)
    table = fr.read_parquet(tmp_path).to_arrow()
    types = {field.name: field.type for field in table.schema}
    assert types == {"id": pa.int64(), "note": pa.string(), "late": pa.float64()}
    assert table.sort_by("id").to_pylist() == [
        {"id": 0, "note": None, "late": None},
        {"id": 2, "note": "y", "late": 1.5},
        {"id": 2**40, "note": "x", "late": None},
    ]


@pytest.mark.parametrize(
    "columns",
    [
        [pa.array([1], kind) for kind in (pa.int16(), pa.uint16(), pa.float32())],
        [pa.array([{"a": 1}]), pa.array([{"b": "x"}]), pa.nulls(1)],
        [pa.array(["x"]), pa.array(["y"]).dictionary_encode(), pa.array(["z"], pa.large_string())],
    ],
    ids=["numbers", "structs", "strings and a dictionary"],
)
def test_three_types_merge_into_the_same_one_in_any_order(tmp_path, columns):
    found = []
    for number, order in enumerate(itertools.permutations(range(3))):
        for name, each in enumerate(order):
            write(tmp_path / f"{number}/{name}.parquet", {"id": [each], "x": columns[each]})
        found.append(fr.read_parquet(tmp_path / str(number)).to_arrow().sort_by("id"))
    assert all(table.equals(found[0]) for table in found)
    assert found[0]["x"].null_count == sum(column.null_count for column in columns)


def test_a_conflict_names_both_files_and_the_column(tmp_path):
    write(tmp_path / "a.parquet", {"id": [0], "price": pa.nulls(1)})
    write(tmp_path / "b.parquet", {"id": [1], "price": [1]})
    write(tmp_path / "c.parquet", {"id": [2], "price": ["2"]})
    with pytest.raises(fr.SchemaError, match="'price'.*b.parquet.*c.parquet"):
        fr.read_parquet(tmp_path).count()
    assert fr.read_parquet(tmp_path, columns=["id"]).count() == 3
    given = pa.schema({"price": pa.int64()})
    assert fr.read_parquet(tmp_path, schema=given).to_arrow()["price"].to_pylist() == [None, 1, 2]


def test_partition_folders_become_columns(tmp_path):
    write(tmp_path / "n=1/zip=007/day=2024-01-31/a.parquet", {"x": [1]})
    write(tmp_path / "n=__HIVE_DEFAULT_PARTITION__/zip=a%2Fb/day=2024-02-01/a.parquet", {"x": [2]})
    assert fr.read_parquet(tmp_path).take_all() == [
        {"x": 1, "n": 1, "zip": "007", "day": datetime.date(2024, 1, 31)},
        {"x": 2, "n": None, "zip": "a/b", "day": datetime.date(2024, 2, 1)},
    ]
    days = fr.read_parquet(tmp_path, schema=pa.schema({"day": pa.date32()})).to_arrow()["day"]
    assert days[0].as_py() == datetime.date(2024, 1, 31)


def test_a_folder_read_passes_over_markers_sidecars_and_temporary_folders(tmp_path):
    write(tmp_path / "part-0.parquet", {"x": [1]})
    write(tmp_path / "_temporary/0/part-1.parquet", {"x": [2]})
    write(tmp_path / ".spark-staging/part-2.parquet", {"x": [3]})
    for name in "_SUCCESS", ".part-0.parquet.crc", "_metadata":
        (tmp_path / name).write_bytes(b"crc")
    assert fr.read_parquet(tmp_path).take_all() == [{"x": 1}]


@pytest.mark.parametrize("content", [b"", b"PAR1", b"id,x\n1,2\n" * 9])
def test_a_file_that_is_no_parquet_is_an_error_with_its_path(tmp_path, content):
    write(tmp_path / "a.parquet", {"x": [1]})
    (tmp_path / "b.parquet").write_bytes(content)
    with pytest.raises(fr.DataError, match=str(tmp_path / "b.parquet")):
        fr.read_parquet(tmp_path).take_all()
    with pytest.warns(UserWarning, match="b.parquet"):
        assert fr.read_parquet(tmp_path, on_error="skip").take_all() == [{"x": 1}]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [False, True])
@pytest.mark.parametrize("kind", [pa.int64(), pa.string()], ids=str)
def test_a_wrong_page_checksum_is_an_error(tmp_path, version, dictionary, kind):
    path = write(
        tmp_path / "a.parquet",
        {"x": pa.array(range(3000)).cast(kind)},
        row_group_size=1000,
        compression="none",
        use_dictionary=dictionary,
        data_page_version=version,
        write_page_checksum=True,
    )
    chunk = pq.read_metadata(path).row_group(1).column(0)
    content = bytearray(path.read_bytes())
    content[(chunk.dictionary_page_offset or chunk.data_page_offset) + 4000] ^= 1
    path.write_bytes(content)
    with pytest.raises(fr.DataError, match="a.parquet, row group 1, column 'x'.*checksum"):
        fr.read_parquet(path).to_arrow()
    skipping = fr.read_parquet(path, on_error="skip")
    with pytest.warns(UserWarning, match="row group 1"):
        assert skipping.to_arrow().num_rows == 2000
    assert skipping.stats().to_dict()["operators"][0]["skipped"] == 1


SCAN = """
import sys
import feedrail as fr

def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024

list(fr.range(10).iter_batches())
before = peak()
ds = fr.read_parquet([sys.argv[1] + f"/{i}" for i in range(int(sys.argv[2]))])
ds = ds.shuffle(window=20_000) if sys.argv[2] != "1" else ds
batches = ds.with_options(memory_limit=sys.argv[3], threads=2).iter_batches(batch_size=4096)
print(sum(len(batch["x0"]) for batch in batches), peak() - before)
"""


def scan(folder, files, limit_mib):
    """The rows read, and the MiB by which a process grew on the way."""
    command = [sys.executable, "-c", SCAN, folder, str(files), f"{limit_mib}MiB"]
    return map(int, subprocess.check_output(command).split())


def test_memory_is_flat_in_one_huge_row_group(tmp_path):
    piece = pa.table(
        {f"x{i}": np.arange(100_000.0) for i in range(4)} | {"s": ["a" * 20] * 100_000}
    )
    table = pa.concat_tables([piece] * 80)  # 450 MB
    pq.write_table(table, tmp_path / "0", row_group_size=len(table), use_dictionary=False)
    rows, growth = scan(tmp_path, 1, 32)
    assert rows == len(table) and growth < 32 + 48


def test_a_shuffle_keeps_only_the_dictionaries_that_fit_the_limit(tmp_path):
    write(tmp_path / "0", {f"x{i}": np.arange(120_000.0) for i in range(16)})  # 15 MB of them
    for file in range(1, 16):
        (tmp_path / str(file)).hardlink_to(tmp_path / "0")
    rows, growth = scan(tmp_path, 16, 96)
    assert rows == 16 * 120_000 and growth < 96 + 96


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_stacking_after_a_shuffle_gives_the_shuffled_rows(tmp_path, dtype):
    rng = np.random.default_rng(0)
    names = [f"x{i}" for i in range(11)]
    columns = {n: pa.array(rng.random(9001, "f4"), mask=rng.random(9001) < 0.1) for n in names}
    path = write(tmp_path / "a.parquet", columns | {"id": range(9001)}, row_group_size=1000)
    ds = fr.read_parquet(path).shuffle(seed=3, window=2000)
    expected = ds.take_batch(9001)
    found = (
        ds.select_columns(["id", *names]).stack_columns(names, "X", dtype=dtype).take_batch(9001)
    )
    np.testing.assert_array_equal(found["id"], expected["id"])
    np.testing.assert_array_equal(found["X"], np.stack([expected[n] for n in names], axis=1))
    assert found["X"].dtype == dtype
