"""Of more than 10,000 files only some footers are read at first, and footers are not all kept."""

import datetime
import json
import os

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import all_ids, ids

FILLERS = 10_000
ODD = "k=0/00001a.parquet"  # the third file, which the sample passes over
USUAL = pa.table({"id": [0], "x": pa.array([0.5], pa.float32())})
GROUPED = pa.table({"id": range(10, 20), "x": pa.array([1.5] * 10, pa.float32())})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    model = tmp_path_factory.mktemp("model") / "a.parquet"
    pq.write_table(USUAL, model)
    (folder / "k=0").mkdir()
    (folder / "k=1").mkdir()
    for number in range(FILLERS):
        os.link(model, folder / f"k={int(number > 3)}/{number:05}.parquet")
    return folder


@pytest.fixture
def read(folder):
    """Reads the folder, with one more file in row groups of three."""

    def with_file(table, **options):
        if isinstance(table, bytes):
            (folder / ODD).write_bytes(table)
        else:
            pq.write_table(table, folder / ODD, row_group_size=3)
        return fr.read_parquet(folder, **options)

    return with_file


def first_five_files(dataset):
    return dataset.filter(expr=pc.field("k") == 0)


def test_every_row_arrives_in_order_and_is_counted(read):
    dataset = read(GROUPED)
    assert all_ids(dataset) == [0, 0, *range(10, 20)] + [0] * (FILLERS - 2)
    assert len(dataset.shard(1, 2).iter_batches(batch_size=1)) == (FILLERS + 10) // 2


def test_resuming_within_a_file_of_several_row_groups(read):
    dataset = first_five_files(read(GROUPED))
    with dataset.iter_batches(batch_size=3) as loader:
        epoch = iter(loader)
        next(epoch), next(epoch)
        state = loader.state_dict()
    with dataset.iter_batches(batch_size=3) as loader:
        loader.load_state_dict(state)
        assert ids(loader) == [[14, 15, 16], [17, 18, 19], [0, 0]]


def test_statistics_rule_out_files(read):
    dataset = read(GROUPED).filter(expr=pc.field("id") >= 17)
    assert "1 of 10001 splits" in dataset.explain().replace(",", "")
    assert all_ids(dataset) == [17, 18, 19]


@pytest.mark.parametrize(
    ("table", "cause", "kind"),
    [
        (GROUPED.append_column("late", GROUPED["id"]), "'late' is new", ("late", pa.int64())),
        (pa.table({"id": [1], "x": [0.1]}), "'x' is double here", ("x", pa.float64())),
    ],
)
def test_what_the_sample_missed_is_an_error_that_inferring_from_all_mends(read, table, cause, kind):
    with pytest.raises(fr.SchemaError, match=f"{ODD}.*{cause}.*infer='all'"):
        first_five_files(read(table, on_error="skip").drop_columns(["id"])).take_all()
    assert read(table, infer="all").schema().field(kind[0]).type == kind[1]


def test_a_schema_reads_a_column_that_the_sample_lacks(read):
    schema = pa.schema({"late": pa.int64(), "k": pa.int64()})
    dataset = read(pa.table({"late": [5]}), schema=schema)
    assert first_five_files(dataset).to_arrow()["late"].to_pylist() == [None, None, 5, None, None]


def test_a_narrower_type_and_an_absent_column_need_no_remedy(read):
    rows = first_five_files(read(pa.table({"id": pa.array([7], pa.int8())}))).to_arrow()
    assert rows.slice(2, 1).to_pylist() == [{"id": 7, "x": None, "k": 0}]


def test_a_range_index_counts_on_through_a_files_row_groups(read):
    table = pa.Table.from_pandas(GROUPED.to_pandas().set_axis(pd.RangeIndex(50, 70, 2, name="u")))
    with pytest.raises(fr.SchemaError, match="'u' is new"):
        first_five_files(read(table)).take_all()
    dataset = first_five_files(read(table, schema=pa.schema({"u": pa.int64(), "k": pa.int64()})))
    assert dataset.to_arrow()["u"].to_pylist() == [None, None, *range(50, 70, 2), None, None]


def test_class_names_that_the_sample_missed_are_not_taken_on_trust(read):
    features = {"info": {"features": {"id": {"_type": "ClassLabel", "names": ["no", "yes"]}}}}
    labelled = USUAL.replace_schema_metadata({"huggingface": json.dumps(features)})
    with pytest.raises(fr.SchemaError, match=f"{ODD}.*new classes.*infer='all'"):
        first_five_files(read(labelled)).take_all()


def test_a_far_time_that_the_sample_missed_is_not_skipped(folder):
    times = {"t": [datetime.datetime(9999, 12, 31)]}
    pq.write_table(pa.table(times), folder / ODD, use_deprecated_int96_timestamps=True)
    schema = pa.schema({"t": pa.timestamp("ns")})
    with pytest.raises(fr.SchemaError, match=f"{ODD}, row group 0, column 't'.*1677"):
        fr.read_parquet(folder, schema=schema, on_error="skip").take(5)


def test_a_damaged_file_outside_the_sample_raises_or_is_skipped(read):
    with pytest.raises(fr.DataError, match=ODD):
        first_five_files(read(b"PAR1")).take_all()
    with pytest.warns(match=ODD):
        assert all_ids(first_five_files(read(b"PAR1", on_error="skip"))) == [0] * 4


def test_a_store_gives_its_first_rows_after_few_requests_and_counts_alike(read, folder):
    read(GROUPED)
    store = pyarrow.fs.SubTreeFileSystem(str(folder.parent), pyarrow.fs.LocalFileSystem())
    dataset = fr.read_parquet(folder.name, filesystem=store).limit(200).shard(0, 2)
    assert all_ids(dataset) == [0, 0, *range(10, 20)] + [0] * 88
    assert dataset.stats().to_dict()["io"]["requests"] < 1000


def test_footers_that_do_not_fit_the_limit_are_read_again(tmp_path):
    tables = [
        pa.table({f"c{column}": range(8 * file, 8 * file + 8) for column in range(100)})
        for file in range(6)
    ]
    for number, table in enumerate(tables):
        pq.write_table(table, tmp_path / f"{number}.parquet", row_group_size=2)
    dataset = fr.read_parquet(tmp_path).with_options(memory_limit="8MiB")
    assert dataset.to_arrow().equals(pa.concat_tables(tables))
    late = dataset.filter(expr=pc.field("c5") >= 44)
    assert "2 of 24 splits" in late.explain() and all_ids(late, "c9") == [44, 45, 46, 47]

    # Pruning nothing instead would give this rank other rows than the others expect.
    (tmp_path / "4.parquet").rename(tmp_path / "_away")
    (tmp_path / "3.parquet").rename(tmp_path / "_gone")
    with pytest.raises(FileNotFoundError):
        late.explain()
