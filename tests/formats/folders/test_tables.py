import pytest

import feedrail as fr
from formats.folders.tables import LAYOUTS, make_table, ways_in

KINDS = pytest.mark.parametrize("kind", LAYOUTS)


@KINDS
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_table_is_refused_by_name_however_it_is_reached(tmp_path, kind, on_error):
    partition = make_table(tmp_path / "t", kind)
    folders, globs = ways_in(kind)
    for paths in [*(tmp_path / path for path in folders + globs), [partition]]:
        for read in (fr.read_parquet, fr.read_json):
            with pytest.raises(fr.DataError, match=f"/t belongs to an? {kind}"):
                read(paths, on_error=on_error).count()


@KINDS
@pytest.mark.parametrize("mode", ["error", "append", "overwrite"])
def test_nothing_is_written_into_a_table(tmp_path, kind, mode):
    partition = make_table(tmp_path / "t", kind)
    before = sorted(tmp_path.rglob("*"))
    log = (tmp_path / "t" / LAYOUTS[kind][0]).parent
    folders = [tmp_path / path for path in ways_in(kind)[0] if path or mode == "overwrite"]
    for folder in [*folders, partition.with_name("month=2"), log]:
        with pytest.raises(fr.UsageError, match=f"/t belongs to an? {kind}"):
            fr.range(3).write_parquet(folder, mode=mode)
    assert sorted(tmp_path.rglob("*")) == before


@KINDS
def test_a_link_to_a_partition_does_not_hide_its_table(tmp_path, kind):
    partition = make_table(tmp_path / "t", kind)
    link = tmp_path / "picked/latest"
    link.parent.mkdir()
    link.symlink_to(partition)
    for path in (link, link.parent, link / "*.parquet"):
        with pytest.raises(fr.DataError, match=f"/t belongs to an? {kind}"):
            fr.read_parquet(path).count()
    with pytest.raises(fr.UsageError, match=f"/t belongs to an? {kind}"):
        fr.range(3).write_parquet(link, mode="overwrite")
    assert len(list(partition.iterdir())) == 2


@KINDS
def test_named_files_the_log_and_a_tables_neighbours_are_read(tmp_path, kind):
    partition = make_table(tmp_path / "t", kind)
    current = fr.read_parquet([partition / "part-current.parquet"])
    assert current.take_all() == [{"id": 1, "year": 2024, "month": 1}]
    log = (tmp_path / "t" / LAYOUTS[kind][0]).parent
    for path in (log, tmp_path / "*" / log.name / "*"):
        assert fr.read_text(path).take_all() == [{"text": "{}"}]
    fr.range(3).write_parquet(tmp_path, mode="append")
    assert fr.read_parquet(tmp_path / "*.parquet").count() == 3
    assert fr.read_binary_files(partition).count() == 2


@pytest.mark.parametrize(
    ("kind", "sign", "folder"),
    [
        ("Delta", "_delta_log/0.json", "Zq"),
        ("Hudi", "2024/01/.hoodie_partition_metadata", "2024/01"),
        ("Iceberg", "metadata/v1.gz.metadata.json", "data/0110/1011"),
    ],
)
def test_data_folders_of_other_layouts_are_refused(tmp_path, kind, sign, folder):
    fr.range(3).write_parquet(tmp_path / folder)
    (tmp_path / sign).parent.mkdir(exist_ok=True)
    (tmp_path / sign).write_text("{}")
    with pytest.raises(fr.DataError, match=kind):
        fr.read_parquet(tmp_path / folder).count()


def test_folders_named_data_and_metadata_make_no_table(tmp_path):
    fr.range(3).write_parquet(tmp_path / "data")
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/train.metadata.json").write_text("{}")
    assert fr.read_parquet(tmp_path).count() == fr.read_parquet(tmp_path / "data").count() == 3
