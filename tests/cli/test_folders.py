import pytest

import feedrail as fr
from formats.folders.tables import LAYOUTS, make_table


@pytest.mark.parametrize("kind", LAYOUTS)
def test_a_table_is_neither_read_nor_written(feedrail, tmp_path, kind):
    partition = make_table(tmp_path / "t", kind)
    fr.range(3).write_parquet(tmp_path / "rows")
    for arguments in [
        ("head", "t"),
        ("inspect", partition),
        ("convert", "rows", "t", "--overwrite"),
        ("convert", "rows", "t", "--mode", "append"),
        ("convert", "rows", partition / "part-current.parquet", "--overwrite"),
    ]:
        assert kind in feedrail.refusal(*arguments)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_notes_are_no_second_format(feedrail, tmp_path, kind):
    rows = fr.from_items([{"id": 1, "n": 2, "key": 3}])
    getattr(rows, f"write_{kind}")(tmp_path / "d", partition_cols="key")
    (tmp_path / "d/README.md").write_text("A card that is longer than the data.\n" * 99)
    (tmp_path / "d/stats.json").write_text("{}")
    facts = feedrail.json("inspect", "d")
    assert (facts["format"], facts["files"], facts["rows"]) == (kind, 1, 1)
    assert len(facts["columns"]) == 1 + len(feedrail.json("inspect", "d/key=3")["columns"])
