"""Whatever a name holds, it is printed as text. The data keeps it as it is."""

import logging
import os
import pickle
import signal
import threading
import traceback
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from functions.workers.support import first_time

NAME = "a\x1b[2J\x07\r\nforged\t\x7f\x9b\u202e\u2066\u2028é字"
SHOWN = repr(NAME)[1:-1]


def assert_escaped(text):
    assert SHOWN in text
    assert not {letter for letter in text if not letter.isprintable()} - {"\n"}
    assert "\nforged" not in text


def printed(error):
    return "".join(traceback.format_exception_only(error))


def named(function):
    function.__name__ = NAME
    return function


@pytest.fixture
def file(tmp_path):
    pq.write_table(pa.table({NAME: [NAME, "b"], "id": [0, 1]}), tmp_path / f"{NAME}.parquet")
    return tmp_path / f"{NAME}.parquet"


def test_every_character_that_acts_on_a_display_is_spelled_as_python_does():
    reordering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    letters = [chr(point) for point in (*range(0x3000), 0xFFFD, 0x1F600)]
    expected = "".join(
        ascii(letter)[1:-1]
        if unicodedata.category(letter) in ("Cc", "Zl", "Zp")
        or unicodedata.bidirectional(letter) in reordering
        or letter in "\u061c\u200e\u200f"
        else letter
        for letter in letters
    )
    assert str(fr.Error("".join(letters))) == expected == str(fr.Error(expected))
    assert str(fr.Error(os.fsdecode(b"\x9b"))) == "\\udc9b"


STEPS = {
    "select": lambda rows: rows.select_columns([NAME]),
    "rename": lambda rows: rows.rename_columns({"id": NAME + "2"}),
    "filter": lambda rows: rows.filter(expr=pc.field(NAME) == "b"),
    "with_column": lambda rows: rows.with_column(NAME, pc.field("id")),
    "function": lambda rows: rows.map(named(lambda row: row)).map(lambda row: row),
    "class": lambda rows: rows.map(type(NAME, (), {"__call__": lambda self, row: row})),
}


@pytest.mark.parametrize("step", STEPS)
def test_plans(file, step):
    dataset = STEPS[step](fr.read_parquet(file))
    for text in (repr(dataset), repr(dataset.iter_batches()), dataset._repr_html_()):
        assert_escaped(text)
    source, steps = dataset.explain().splitlines()
    assert_escaped(source)
    assert_escaped(steps)


def test_the_values_of_a_set_share_a_line():
    dataset = fr.from_items([{"a": "x"}]).filter(expr=pc.field("a").isin(["x", NAME]))
    for text in (repr(dataset), dataset.explain()):
        assert f'["x", "{SHOWN}"]' in text


def test_rows_are_shown_escaped_and_delivered_as_they_are(file, capsys):
    dataset = fr.read_parquet(file, include_paths=True)
    dataset.show()
    assert_escaped(capsys.readouterr().out)
    assert dataset.take(1) == [{NAME: NAME, "id": 0, "path": str(file)}]
    assert dataset.columns()[0] == next(iter(dataset.take_batch())) == NAME


FAILURES = {
    "column": (fr.Error, lambda file: fr.read_parquet(file).select_columns("absent")),
    "value": (fr.Error, lambda file: fr.read_parquet(file).cast({NAME: "int8"})),
    "damaged file": (fr.DataError, fr.read_tfrecords),
    "absent file": (FileNotFoundError, lambda file: fr.read_parquet(f"{file}.gone")),
    "from Python": (fr.Error, lambda file: fr.from_items([{NAME: 1}, {NAME: object()}])),
    "class": (TypeError, lambda file: fr.range(1).map(type(NAME, (), {}))),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_errors(file, failure):
    kind, make = FAILURES[failure]
    with pytest.raises(kind) as caught:
        make(file).take_all()
    assert_escaped(printed(caught.value))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_destination_that_exists(tmp_path):
    fr.range(1).write_parquet(tmp_path / NAME)
    with pytest.raises(FileExistsError) as caught:
        fr.range(1).write_parquet(tmp_path / NAME)
    assert_escaped(printed(caught.value))


@pytest.mark.parametrize("compute", ["threads", "processes"])
def test_a_functions_own_error_keeps_its_lines_and_gets_an_escaped_note(backend, compute):
    def fail(batch):
        raise ValueError("one\ntwo")

    with pytest.raises(ValueError) as caught:
        fr.range(1).map_batches(named(fail), compute=compute).take_all()
    assert str(caught.value) == "one\ntwo"
    assert_escaped(printed(caught.value))


def test_errors_and_warnings_from_whoever_reads(backend, tmp_path):
    (tmp_path / f"{NAME}.csv").write_text("a,b\n" + "1,2\n" * 9 + "1,2,3\n" + "1,2\n" * 9)
    with pytest.raises(fr.DataError) as caught:
        fr.read_csv(tmp_path).take_all()
    assert_escaped(printed(caught.value))
    with pytest.warns(UserWarning) as said:
        assert len(fr.read_csv(tmp_path, on_error="skip").take_all()) == 18
    assert_escaped(" ".join(str(each.message) for each in said))


def test_the_log(tmp_path, caplog):
    def die_once(batch):
        if first_time(tmp_path / "died"):
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    with caplog.at_level(logging.WARNING, "feedrail"):
        fr.range(1).map_batches(named(die_once), compute="processes").take_all()
    assert_escaped(caplog.text)


def test_an_error_that_cannot_cross_from_a_worker_is_quoted_line_by_line():
    def fail(batch):
        raise type("Local", (Exception,), {"lock": threading.Lock()})("one\ntwo\x1b")

    with pytest.raises(fr.WorkerError) as caught:
        fr.range(1).map_batches(fail, compute="processes").take_all()
    assert str(caught.value).endswith("Local: one\ntwo\\x1b")


def test_statistics(backend, tmp_path):
    dataset = fr.range(10).map_batches(named(lambda batch: batch))
    dataset.take_all()
    stats = dataset.stats()
    stats.save_html(tmp_path / "page")
    stats.save_trace(tmp_path / "trace")
    trace = (tmp_path / "trace").read_text().replace("\\\\", "\\")
    for text in (str(stats), stats._repr_html_(), (tmp_path / "page").read_text(), trace):
        assert_escaped(text)
    assert stats.to_dict()["operators"][1]["name"] == f"map_batches({SHOWN})"


# Saved by version 0.1.0, after one batch.
STATE = {
    "checksum": "963367d51ea4b55b",
    "epoch": 0,
    "files": "ee25f1a9edffd217",
    "format": "feedrail.loader_state",
    "ordering": 1,
    "plan": "a9b9c0554000e2f0",
    "position": {
        "cursor": 3,
        "cursors": ["10 1 0 0 1 0 /", "0 1 0 0 0 0 /", "4 10 / 1 2"],
        "rows": 4,
    },
    "rank": 0,
    "version": 1,
    "world_size": 1,
}


def loader_with(name):
    dataset = fr.range(10).rename_columns({"id": name}).map_batches(named(lambda batch: batch))
    return dataset.iter_batches(batch_size=4)


def test_a_state_is_of_the_names_themselves_and_not_of_how_they_are_shown():
    loader = loader_with(NAME)
    loader.load_state_dict(STATE)
    assert [batch[NAME].tolist() for batch in loader] == [[4, 5, 6, 7], [8, 9]]
    with pytest.raises(fr.UsageError, match="another plan"):
        loader_with(SHOWN).load_state_dict(STATE)
