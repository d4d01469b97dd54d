"""A carriage return ends a line only in a file that has no line feed to do that."""

import gzip
import json
import random

import pytest

import feedrail as fr


def random_lines(rng, pieces, count=300):
    return ["".join(rng.choices(pieces, k=rng.randint(0, 5))).rstrip("\r") for _ in range(count)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("splits", [1, 13, 150])
def test_lines_are_those_written_however_the_file_is_cut(end, splits, save):
    pieces = [" ", "é", '"', "word", *([] if end == "\r" else ["\r"])]
    lines = random_lines(random.Random(splits), pieces)
    path = save("".join(line + end for line in lines))
    kept = fr.read_text(path, drop_empty_lines=False, override_num_blocks=splits)
    assert kept.to_arrow()["text"].to_pylist() == lines
    dropped = fr.read_text(path, override_num_blocks=splits)
    assert dropped.to_arrow()["text"].to_pylist() == [line for line in lines if line.strip()]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_long_first_line_keeps_its_carriage_returns(pack, save):
    lines = ["\r".join(f"{n}%" for n in range(100_000)), "done"]
    path = save(pack("\n".join(lines).encode()))
    assert fr.read_text(path).to_arrow()["text"].to_pylist() == lines


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("quote", ['"', None])
@pytest.mark.parametrize("names", [["text"], ["text", "more"], ["a", "b", "c"]])
def test_a_csv_value_keeps_its_carriage_returns(end, quote, names, save):
    rng = random.Random(len(names))
    columns = {name: [f"{v}x" for v in random_lines(rng, ["\r", "a", "é"])] for name in names}
    rows = [names, *zip(*columns.values(), strict=True)]
    path = save("".join(",".join(row) + end for row in rows))
    for splits in (1, 60):
        ds = fr.read_csv(path, quote=quote, override_num_blocks=splits)
        assert ds.to_arrow().to_pydict() == columns


def test_a_csv_file_of_carriage_returns_may_quote_a_line_feed(save):
    path = save("id,text\r" + "".join(f'{i},"a\nb"\r' for i in range(50)))
    rows = fr.read_csv(path, override_num_blocks=9).take_all()
    assert rows == [{"id": i, "text": "a\nb"} for i in range(50)]


@pytest.mark.parametrize("end,space", [("\n", "\r"), ("\r\n", "\r"), ("\r", " ")])
def test_json_lines_may_have_a_carriage_return_for_a_space(end, space, save):
    rows = [{"id": i, "tags": [i]} for i in range(200)]
    lines = [json.dumps(row).replace(" ", space if row["id"] > 50 else " ") for row in rows]
    assert fr.read_json(save(end.join(lines)), override_num_blocks=40).take_all() == rows


def test_a_carriage_return_in_a_line_does_not_count_as_one(save):
    path = save("id,text\n" + "1,a\rb\n" * 99 + "1\n")
    with pytest.raises(fr.DataError, match="line 101: "):
        fr.read_csv(path, override_num_blocks=7).to_arrow()


def test_one_carriage_return_between_what_look_like_rows_makes_no_row(save):
    with pytest.raises(fr.DataError, match="line 3: "):
        fr.read_csv(save("label,text\nneg,no\npos,hello\rwell,world\nneg,bye\n")).take_all()


def test_json_lines_of_carriage_returns_may_end_in_a_line_feed(save):
    assert fr.read_json(save('{"a": 1}\r{"a": 2}\n')).take_all() == [{"a": 1}, {"a": 2}]
