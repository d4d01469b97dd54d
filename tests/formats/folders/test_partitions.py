"""Hive-style folders, for every format that has them."""

import datetime
import os
import pickle
import random

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from storage.servers import folder_server

WRITTEN = pytest.mark.parametrize("kind", ["parquet", "csv", "json"])
DAY = datetime.date(2024, 2, 29)


def save(root, folders, kind="parquet"):
    """A file of one row in each folder."""
    paths = [root / folder / f"rows.{kind}" for folder in folders]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True)
        if kind == "parquet":
            pq.write_table(pa.table({"id": [number]}), path)
        else:
            path.write_text({"csv": "id\n7\n", "json": '{"id": 7}\n', "text": "seven\n"}[kind])
    return paths


def write(kind, folder, keys, **options):
    table = pa.table({"id": range(len(keys)), "key": keys})
    getattr(fr.from_arrow(table), f"write_{kind}")(folder, partition_cols="key", **options)
    return table


def read(kind, paths, **options):
    return getattr(fr, f"read_{kind}")(paths, **options)


@pytest.mark.parametrize("kind", ["parquet", "csv", "json", "text"])
def test_lists_and_globs_have_the_columns_of_the_whole_folder(tmp_path, kind):
    root = tmp_path / "lr=0.1" / "out"
    files = save(root, ["year=2023/city=Oslo", "year=2024/city=Bern", "year=2024/city=Riga"], kind)
    whole = read(kind, root).take_all()
    assert [(row["year"], row["city"]) for row in whole] == [
        (2023, "Oslo"),
        (2024, "Bern"),
        (2024, "Riga"),
    ]
    for paths, rows in [
        (files, whole),
        (files[2:], whole[2:]),
        ([file.parent for file in files], whole),
        ([root / "year=2024"], whole[1:]),
        (root / "year=2024/*/rows.*", whole[1:]),
        (root / "year=2024/city=Riga/*", whole[2:]),
    ]:
        ds = read(kind, paths)
        assert ds.take_all() == pickle.loads(pickle.dumps(ds)).take_all() == rows


def test_the_columns_are_those_that_pyarrow_gives(tmp_path):
    files = save(tmp_path, ["a=1/raw/b=x", "a=2/raw/b=y"])
    for paths in (files, files[0], tmp_path, tmp_path / "a=1"):
        ds = fr.read_parquet(paths)
        assert pickle.loads(pickle.dumps(ds)).take_all() == pq.read_table(paths).to_pylist()


@pytest.mark.parametrize(
    ("spellings", "values"),
    [
        (["false", "true", "__HIVE_DEFAULT_PARTITION__"], [False, True, None]),
        (["False", "True"], [False, True]),
        (["0001-01-01", "2024-02-29"], [datetime.date(1, 1, 1), DAY]),
        (["1", str(2**64 - 1)], [1, 2**64 - 1]),
        (["-1", str(2**64 - 1)], ["-1", str(2**64 - 1)]),
        (["1", "true"], ["1", "true"]),
        (["2023-02-29", "2024-02-29"], ["2023-02-29", "2024-02-29"]),
        (["+1", "007", "0x10", "1.0"], ["+1", "007", "0x10", "1.0"]),
        (["", "100%", "a b+c", "x%3Ay%25", "Zürich"], ["", "100%", "a b+c", "x:y%", "Zürich"]),
    ],
)
def test_a_column_has_the_type_in_which_all_its_folders_are_spelled(tmp_path, spellings, values):
    save(tmp_path, [f"key={text}" for text in spellings])
    found = fr.read_parquet(tmp_path).to_arrow().sort_by("id")["key"].to_pylist()
    assert repr(found) == repr(values)


@pytest.mark.parametrize(("kind", "option"), [("parquet", "schema"), ("csv", "column_types")])
def test_a_declared_string_keeps_the_folders_spelling(tmp_path, kind, option):
    save(tmp_path, ["flag=True/day=2024-02-29"], kind)
    types = pa.schema({"flag": pa.string(), "day": pa.string()})
    given = types if option == "schema" else {field.name: field.type for field in types}
    (row,) = read(kind, tmp_path, **{option: given}).take_all()
    assert (row["flag"], row["day"]) == ("True", "2024-02-29")


@WRITTEN
@pytest.mark.ray_sample(every=7)
@pytest.mark.parametrize(
    "keys",
    [
        ["1", "20", None],
        ["true", "False"],
        ["2024-02-29"],
        [True, False, None],
        [DAY, None],
        pa.array([0, 2**64 - 1], pa.uint64()),
    ],
    ids=["digits", "words", "days", "booleans", "dates", "unsigned"],
)
def test_keys_read_back_as_they_were_written(tmp_path, kind, keys, backend):
    table = write(kind, tmp_path, keys)
    for paths in (tmp_path, sorted(tmp_path.glob("*/*"))):
        assert read(kind, paths).to_arrow().sort_by("id").equals(table)


def test_each_level_keeps_its_own_type_also_below_the_named_folder(tmp_path):
    rows = [{"id": 0, "zip": "1010", "n": 1, "day": "2024-02-29"}]
    fr.from_items(rows).write_parquet(tmp_path, partition_cols=["zip", "n", "day"])
    assert fr.read_parquet(tmp_path).take_all() == rows
    assert fr.read_parquet(tmp_path / "zip=1010").take_all() == [
        {"id": 0, "n": 1, "day": "2024-02-29"}
    ]


def test_strings_that_look_like_numbers_leave_a_usual_folder_for_other_readers(tmp_path):
    write("parquet", tmp_path, ["1", "2"])
    assert sorted(os.listdir(tmp_path)) == ["key=1", "key=2"]
    assert pq.read_table(tmp_path)["key"].to_pylist() == [1, 2]
    query = "select key from read_parquet(?) order by id"
    assert duckdb.execute(query, [f"{tmp_path}/*/*.parquet"]).fetchall() == [(1,), (2,)]
    write("parquet", tmp_path, [3], mode="overwrite")
    assert fr.read_parquet(tmp_path).take_all() == [{"id": 0, "key": 3}]


@WRITTEN
def test_any_text_can_name_a_folder(tmp_path, kind):
    draw = random.Random(3)
    texts = {"".join(draw.choices("\0\n %+/\\=.*_0aé😀", k=draw.randrange(6))) for _ in range(80)}
    table = write(kind, tmp_path, sorted(texts))
    assert read(kind, tmp_path).to_arrow().sort_by("id").equals(table)
    theirs = pyarrow.dataset.dataset(tmp_path, format=kind, partitioning="hive").to_table()
    assert theirs.sort_by("id")["key"].equals(table["key"])


def test_filters_on_booleans_and_dates_leave_out_folders(tmp_path):
    save(tmp_path, ["ok=true/day=2024-02-28", "ok=true/day=2024-02-29", "ok=false/day=2024-03-01"])
    ds = fr.read_parquet(tmp_path).filter(expr=pc.field("ok") & (pc.field("day") >= DAY))
    assert [row["id"] for row in ds.take_all()] == [1]
    assert "1 of 3 splits" in ds.explain()


def test_values_that_would_not_read_back_are_refused(tmp_path):
    with pytest.raises(fr.DataError, match="read back as a date"):
        write("parquet", tmp_path, pa.array([3_000_000], pa.date32()))
    save(tmp_path, ["key=caf%E9"])
    with pytest.raises(fr.DataError, match="'key=caf%E9' does not spell UTF-8"):
        fr.read_parquet(tmp_path).take_all()


def test_a_web_servers_escapes_are_no_part_of_the_value(tmp_path):
    table = write("parquet", tmp_path, ["50% of São Paulo"])
    with folder_server(tmp_path) as port:
        found = fr.read_parquet(f"http://127.0.0.1:{port}/").to_arrow()
    assert found.equals(table)
