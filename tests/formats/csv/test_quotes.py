"""Quotes neither join rows nor let the lines of a value pass for rows."""

import csv
import io

import pyarrow as pa
import pytest

import feedrail as fr
from support import flat, ids

STRAY = ["ok", '"Come in', "no quote", 'a disk of 3"', "end"]


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def rows_of(ds):
    return [[str(value) for value in row.values()] for row in ds.take_all()]


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("shape", ["{text}|7", "7|{text}", "a|{text}|b", "7|{text}|x"])
@pytest.mark.parametrize("lead", [0, 5000])
def test_stray_quotes_do_not_join_rows(delimiter, shape, lead, save):
    rows = [shape.format(text=text).split("|") for text in ["ok"] * lead + STRAY]
    header = [f"c{i}" for i in range(len(rows[0]))]
    path = save("".join(delimiter.join(row) + "\n" for row in [header, *rows]))
    with pytest.raises(fr.DataError, match=f"line {lead + 3}: .*of 3 lines.*quote=None"):
        fr.read_csv(path, override_num_blocks=5).to_arrow()
    assert rows_of(fr.read_csv(path, quote=None)) == rows
    meant = list(csv.reader(io.StringIO(path.read_text()), delimiter=delimiter))
    assert rows_of(fr.read_csv(path, escape='"')) == meant[1:]


@pytest.mark.parametrize("odd", ["550", "550,x, y", '550,a "" b'])
@pytest.mark.parametrize("delimiter", ",\t")
def test_one_odd_line_does_not_hide_that_many_others_are_rows(odd, delimiter, save):
    lines = [f"{i},plain" for i in range(1000)]
    lines[500], lines[550], lines[600] = '500,"Hello', odd, '600,bye"'
    path = save("\n".join(["id,text", *lines]).replace(",", delimiter))
    with pytest.raises(fr.DataError, match="line 502: .*of 101 lines"):
        fr.read_csv(path).count()


@pytest.mark.parametrize(
    "text", ['a\tb\n"x\ty\nz"\tw\n', 'a,n\nq,0\n"x,1\nz",2\n', 'a,b\nAnn,Oslo\nBob,"\nCy,"\n']
)
def test_stray_quotes_do_not_join_two_rows(text, save):
    with pytest.raises(fr.DataError, match="quote=None"):
        fr.read_csv(save(text)).to_arrow()


@pytest.mark.parametrize(
    "delimiter,rows",
    [
        (",", [["1", "plain"], ["2", "12 Elm St\nSalem, MA"]]),
        (",", [["Who?", "One line\nand more, at last"]]),
        (",", [["Ode", "Roses\nred, violets\nblue, sugar"]]),
        (",", [["1", "Doe, Jo"], ["2", "Price\n1,000"]]),
        (",", [["1", "plain"], ["2", 'He said\n3,"no"\n4,then']]),
        ("\t", [["1", "two\nlines"], ["2", "code:\n\tindented\nend"]]),
        ("\t", [["1", "plain"], ["2", "name\nage\tcity"]]),
        (",", [["Hi,\nThanks,\nBob", "ham"], ["x", "spam"]]),
        ("\t", [["f", "def f():\n\treturn 1"], ["g", "pass"]]),
    ],
)
def test_a_value_whose_lines_hold_delimiters_is_a_value(delimiter, rows, save):
    assert rows_of(fr.read_csv(save(written([["a", "b"], *rows], delimiter=delimiter)))) == rows


BEFORE, AFTER, PAD = 1500, 58_000, "x" * 990
VALUES = {
    "like rows": "-1,y\n" * 100_000,
    "after a line break": "\n" + "-1,y\n" * 100_000,
    "with quotes": '-1,""\n' * 80_000,
    "sampled in the middle": "some, prose\n" * 300_000,
}


@pytest.fixture(scope="module", params=VALUES)
def long_value(request, tmp_path_factory):
    """A file of 60 MB whose sample misses the beginning of one value, and that value."""
    value = VALUES[request.param]
    path = tmp_path_factory.mktemp("long") / "data.csv"
    rows = [[i, value if i == BEFORE else PAD] for i in range(BEFORE + AFTER)]
    path.write_text(written([["id", "text"], *rows]))
    yield path, value
    path.unlink()


@pytest.mark.ray_sample(every=4)
def test_a_long_value_is_one_row_in_any_order(long_value, backend):
    path, value = long_value
    ds = fr.read_csv(path, override_num_blocks=300)
    assert ds.schema().field("id").type == pa.int64()
    assert ds.take(BEFORE + 1)[-1] == {"id": BEFORE, "text": value}
    shuffled = fr.read_csv(path).select_columns("id").shuffle(seed=3, window=500)
    assert sorted(flat(ids(shuffled.iter_batches()))) == list(range(BEFORE + AFTER))


def test_a_long_value_is_one_row_of_one_rank_after_resuming(long_value):
    def loader(rank):
        ds = fr.read_csv(long_value[0], override_num_blocks=300).select_columns("id")
        return ds.shard(rank, 3, remainder="keep").iter_batches(batch_size=100)

    seen = []
    for rank in range(3):
        with loader(rank) as first:
            batches = iter(first)
            seen += flat(ids(next(batches) for _ in range(4)))
            state = first.state_dict()
        rest = loader(rank)
        rest.load_state_dict(state)
        seen += flat(ids(rest))
    assert sorted(seen) == list(range(BEFORE + AFTER))


def test_a_long_value_is_one_row_in_remote_storage(long_value):
    fsspec = pytest.importorskip("fsspec")
    store = fsspec.filesystem("memory")
    store.pipe("/long.csv", long_value[0].read_bytes())
    try:
        ds = fr.read_csv("/long.csv", filesystem=store, override_num_blocks=300)
        assert ds.select_columns("id").to_arrow()["id"].to_pylist() == list(range(BEFORE + AFTER))
    finally:
        store.rm("/long.csv")


def test_rows_that_read_as_well_from_inside_their_quotes_are_followed_from_the_start(save):
    value = "\n" + "x" * 2000 + "\n"
    path = save(written([["id", "text"], *([i, value] for i in range(34_000))]))
    ds = fr.read_csv(path, override_num_blocks=2).select_columns("id")
    assert ds.to_arrow()["id"].to_pylist() == list(range(34_000))
