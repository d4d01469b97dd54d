"""What a notebook shows of a dataset and of its statistics."""

import re
from xml.etree import ElementTree

import pyarrow.compute as pc
import pytest

import feedrail as fr

HOSTILE = '"></td><script>alert(1)</script>&amp;'


def shown(value):
    return ElementTree.fromstring(value._repr_html_())


def table_of(page):
    return [[cell.text for cell in row] for row in page.iter("tr")]


def text_of(page):
    return " ".join(text for part in page if part.tag != "style" for text in part.itertext())


def test_a_dataset_shows_its_steps_types_first_rows_and_count(tmp_path):
    fr.range(1234).write_parquet(tmp_path)
    page = shown(fr.read_parquet(tmp_path).with_column("next", pc.field("id") + 1))
    rows = [[str(n), str(n + 1)] for n in range(5)]
    assert table_of(page) == [["id", "next"], ["int64", "int64"], *rows]
    assert "read_parquet -> with_column" in text_of(page) and "1,234 rows" in text_of(page)


def test_showing_runs_no_function_of_the_users():
    calls = []

    def note(rows):
        calls.append(rows)
        return rows

    class Model:
        __init__ = __call__ = lambda *given: calls.append(given)

    numbers = fr.range(9)
    for dataset in [
        numbers.map(note),
        numbers.map_batches(note, schema=numbers.schema()).limit(3),
        numbers.map_batches(Model),
        numbers.filter(note).select_columns("id"),
        numbers.union(numbers.flat_map(note)),
        fr.mix([numbers, numbers.map(note)], [1, 1]),
        fr.from_generator(note, 2),
    ]:
        assert repr(dataset) in text_of(shown(dataset))
    assert calls == []


@pytest.mark.filterwarnings("error")
def test_a_plan_that_may_be_slow_to_start_shows_its_columns_alone():
    for dataset in [
        fr.range(10**12).filter(expr=pc.field("id") < 0),
        fr.range(9).shuffle().shard(),
    ]:
        assert table_of(shown(dataset)) == [["column", "type"], ["id", "int64"]]


def test_showing_leaves_the_last_runs_statistics():
    dataset = fr.range(100).repeat(2)
    dataset.take_all()
    shown(dataset)
    assert dataset.stats().to_dict()["iterator"]["rows"] == 200


def test_a_missing_path_is_shown_and_not_raised(tmp_path):
    assert "no such file" in text_of(shown(fr.read_parquet(tmp_path / "absent")))


def test_users_text_stays_text(tmp_path):
    def function(batch):
        return batch

    function.__name__ = function.__qualname__ = HOSTILE
    dataset = fr.from_items([{HOSTILE: HOSTILE, "nested": {HOSTILE: 1}}])
    mapped = dataset.map_batches(function)
    mapped.take_all()
    for value in (dataset, dataset.shuffle(), mapped, mapped.stats(), fr.read_parquet(HOSTILE)):
        page = shown(value)
        assert HOSTILE in text_of(page) and not list(page.iter("script"))


def test_statistics_show_the_report_and_style_nothing_else_in_the_notebook():
    dataset = fr.range(500).map_batches(lambda batch: batch)
    list(dataset.iter_batches())
    page = shown(dataset.stats())
    assert dataset.stats().to_dict()["bottleneck"]["finding"] in text_of(page)
    assert "500 rows" in text_of(page) and list(page.iter("svg"))
    selectors = ",".join(re.findall(r"([^{}]+)\{", page.find("style").text)).split(",")
    assert all(selector.split()[0] == ".feedrail" for selector in selectors)
