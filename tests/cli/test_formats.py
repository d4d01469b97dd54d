"""Each command on each format, told by content, and the readers' options."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedrail as fr
from formats.zarr.reference import write

ROWS = [{"n": 1, "word": "one"}, {"n": 2, "word": "zwölf"}]
CSV = "n,word\n1,one\n2,zwölf\n"
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()
NUMBERS = [{"data": [1, 2]}, {"data": [3, 4]}]


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def picture(kind="PNG", mode="L"):
    return saved(lambda file: Image.new(mode, (2, 1), 7).save(file, kind))


def shard():
    def save(file):
        with tarfile.open(fileobj=file, mode="w") as archive:
            member = tarfile.TarInfo("a.cls")
            member.size = 1
            archive.addfile(member, io.BytesIO(b"5"))

    return saved(save)


def packed(content, codec):
    return pa.compress(content, codec, asbytes=True)


def records(compression):
    fr.range(2).write_tfrecords("made", compression=compression)
    return next(Path("made").iterdir()).read_bytes()


PARQUET = saved(lambda file: pq.write_table(pa.Table.from_pylist(ROWS), file))
IDS = [{"id": 0}, {"id": 1}]
SAMPLES = {
    "parquet": (PARQUET, ROWS),
    "tfrecord": (lambda: records(None), IDS),
    "tfrecord gzip": (lambda: records("gzip"), IDS),
    "tfrecord zlib": (lambda: records("zlib"), IDS),
    "csv": (CSV.encode(), ROWS),
    "csv of tabs in UTF-16": (CSV.replace(",", "\t").encode("utf-16"), ROWS),
    "csv below a title": (("Report\n\n" + CSV.replace(",", ";")).encode("utf-8-sig"), ROWS),
    "csv bz2": (bz2.compress(CSV.encode()), ROWS),
    "csv lz4": (packed(CSV.encode(), "lz4"), ROWS),
    "json": (LINES, ROWS),
    "json zstd": (packed(LINES, "zstd"), ROWS),
    "json array": (json.dumps(ROWS, indent=2).encode(), ROWS),
    "text": (b"[1] begun\nended, at last\n", [{"text": "[1] begun"}, {"text": "ended, at last"}]),
    "numpy": (saved(lambda file: np.save(file, [[1, 2], [3, 4]])), NUMBERS),
    "numpy archive": (saved(lambda file: np.savez(file, data=[[1, 2], [3, 4]])), NUMBERS),
    "images": (picture(), [{"image": [[7, 7]]}]),
    "webdataset": (shard(), [{"__key__": "a", "cls": 5}]),
    "webdataset gzip": (gzip.compress(shard()), [{"__key__": "a", "cls": 5}]),
    "zarr": (None, NUMBERS),
}


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_command_reads_it_without_a_name_to_go_by(feedrail, sample):
    content, rows = SAMPLES[sample]
    if content is None:
        write("my data", np.array([[1, 2], [3, 4]]))
    else:
        Path("my data").write_bytes(content() if callable(content) else content)
    given = ["my data", "--columns", ",".join(rows[0])]
    given += ["--option", "size=1,2"] if sample == "images" else []
    facts = feedrail.json("inspect", *given)
    assert (facts["format"], facts["rows"]) == (sample.split()[0], len(rows))
    assert feedrail.json("head", *given) == rows
    assert len(feedrail("head", *given).splitlines()) == 1 + len(rows)
    assert feedrail.json("profile", *given)["iterator"]["rows"] == len(rows)
    for name in ("out.parquet", "out.jsonl"):
        feedrail("convert", *given, name)
        assert feedrail.json("head", name) == rows


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", PARQUET, "parquet"),
        ("a.parquet", CSV.encode(), "csv"),
        ("a.csv", LINES, "json"),
        ("a.json", CSV.encode(), "csv"),
        ("a.txt", CSV.replace(",", "\t").encode(), "csv"),
        ("a.CSV.gz", gzip.compress(b"word\none\n"), "csv"),
        ("a.txt", b"word\none\n", "text"),
        ("a.txt", b"Well, yes\nOh, no\nSo, what\n", "text"),
        ("a.log", b"10:00:01,250 INFO the job has begun\n10:00:02,750 INFO it ended\n", "text"),
        ("a", b"[id],[n]\n1,2\n", "csv"),
        ("a", b"x^,y\n1,2\n", "csv"),  # It begins as zlib does.
        ("a", b"PAR1,BM\n1,2\n", "csv"),
        ("a", json.dumps([{"text": "x, y" * 50}] * 999).encode(), "json"),
        ("a.tfrecord-00001-of-00002", b"", "tfrecord"),
        *(("a", picture(kind), "images") for kind in ("JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM")),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_content_decides_and_the_name_breaks_ties(feedrail, name, content, expected):
    Path(name).write_bytes(content)
    assert feedrail.json("inspect", name)["format"] == expected


def test_the_format_can_be_forced(feedrail):
    Path("a.csv").write_text(CSV)
    assert feedrail.json("head", "a.csv", "--format", "text")[0] == {"text": "n,word"}
    assert feedrail.json("head", "a.csv", "--format", "binary")[0]["bytes"].startswith("bix3b3Jk")


def test_a_folder_of_several_formats_is_refused_and_a_glob_chooses(feedrail):
    Path("d/day=1").mkdir(parents=True)
    Path("d/day=1/a.parquet").write_bytes(PARQUET)
    Path("d/_SUCCESS").touch()
    Path("d/notes.csv").write_text(CSV)
    assert "**/*.parquet" in feedrail.refusal("head", "d")
    assert feedrail.json("head", "d/**/*.parquet") == [{**row, "day": 1} for row in ROWS]


def test_notes_beside_images_are_passed_over(feedrail):
    for name, mode in (("cat/a.png", "L"), ("dog/b.bmp", "RGB")):
        Path("d", name).parent.mkdir(parents=True)
        Path("d", name).write_bytes(picture(name[-3:], mode))
    for name in ("a.txt", "b.txt", "c.txt"):
        Path("d", name).write_text("a pet")
    assert "--option mode=" in feedrail.refusal("head", "d")
    options = [f"--option={each}" for each in ("labels=true", "size=1,1", "mode=L")]
    assert [row["label_name"] for row in feedrail.json("head", "d", *options)] == ["cat", "dog"]
    assert feedrail.json("inspect", "d", *options)["files"] == 2


def test_a_range_of_numbers_names_shards(feedrail):
    for number in range(3):
        Path(f"s-0{number}.tar").write_bytes(shard())
    facts = feedrail.json("inspect", "s-{01..02}.tar", "--option", "suffixes=cls")
    assert (facts["files"], facts["rows"]) == (2, 2)


def test_flags_become_the_readers_arguments(feedrail):
    Path("a").write_bytes("title\n7#1.234,5#02/01/2024#я#-999\n".encode("cp1251"))
    flags = ["--format", "csv", "--delimiter", "#", "--decimal", ",", "--skip-rows", "1"]
    flags += ["--no-header", "--encoding", "cp1251", "--date-format", "%d/%m/%Y"]
    flags += ["--types", "f0:string,f1:decimal(9,2)", "--option", "null-values=-999"]
    (row,) = feedrail.json("head", "a", *flags, "--include-paths")
    assert list(row.values()) == ["7", "1234.50", "2024-01-02", "я", None, str(Path("a").resolve())]

    np.savez("b.npz", short=[1], long=[1, 2])
    assert feedrail.json("head", "b.npz", "--array", "short") == [{"short": 1}]
    fr.range(1).write_tfrecords("c")
    assert feedrail.json("head", "c", "--schema", "id:list<int8>[1]") == [{"id": [0]}]
    assert list(feedrail.json("head", "c", "--option", "raw=True")[0]) == ["bytes"]


@pytest.mark.parametrize(
    ("content", "flags", "advice"),
    [
        (None, [], "no such file"),
        (b"", [], "is empty"),
        (bytes(range(256)), [], "--format"),
        (PARQUET[:-9], [], "Parquet"),
        (gzip.compress(LINES)[:12], [], "gzip"),
        (LINES + b'{"n": \n', [], "line 3"),
        (b"// exported\n" + LINES, [], "JSON"),
        (lzma.compress(LINES), [], "compressed with xz"),
        (picture()[:40], [], "image"),
        (pickle.dumps(ROWS), [], "pickle"),
        (saved(lambda file: zipfile.ZipFile(file, "w").writestr("a.csv", CSV)), [], "Unpack"),
        (b"version https://git-lfs.github.com/spec/v1\n", [], "git lfs pull"),
        (b"1,2\n3,4\n", [], "--option header="),
        (CSV.encode("utf-16-be"), [], "encoding="),
        (CSV.encode("cp1252"), [], "--encoding NAME"),
        (PARQUET, ["--delimiter", ";"], "read_parquet has no option 'delimiter'"),
        (PARQUET, ["--array", "a"], "no option 'arrays'"),
        (PARQUET, ["--format", "zarr"], "Zarr"),
        (PARQUET, ["--schema", "n:number"], "'number' is no type"),
        (CSV.encode(), ["--skip-rows", "many"], "must be an integer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_one_line_from_every_command(feedrail, content, flags, advice):
    if content is not None:
        Path("bad").write_bytes(content)
    for command in (["head", "bad"], ["profile", "bad"], ["convert", "bad", "out.parquet"]):
        assert advice in feedrail.refusal(*command, *flags)
    assert not Path("out.parquet").exists()


@pytest.mark.parametrize(
    ("name", "flags", "delimiter"),
    [
        ("out.csv", [], ","),
        ("out.TSV.gz", [], "\t"),
        ("out.dat", ["--to", "tsv"], "\t"),
        ("out.csv", ["--to-option", "delimiter=;"], ";"),
    ],
)
def test_a_csv_file_has_one_header_and_what_its_name_promises(feedrail, name, flags, delimiter):
    fr.from_items(ROWS * 3, override_num_blocks=3).write_parquet("in")
    feedrail("convert", "in", name, *flags)
    with (gzip.open if name.endswith(".gz") else open)(name, "rt", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=delimiter))
    assert rows == [["n", "word"], *[["1", "one"], ["2", "zwölf"]] * 3]


def test_a_type_or_a_switch_that_cannot_work_is_refused_in_a_line(feedrail):
    Path("a.csv").write_text("a,b\n1,x\n")
    assert "cannot be read from text" in feedrail.refusal("head", "a.csv", "--types", "a:list<int>")
    assert "True or False" in feedrail.refusal("convert", "a.csv", "b.csv", "--to-option=header=no")


def test_advice_that_repeats_a_row_is_quoted_for_the_shell(feedrail):
    Path("a.csv").write_text('a,b\n1,2\n3,4\n5,6,x delimiter="$(id)"\n')
    assert "--option delimiter='$(id)' or" in feedrail.refusal("head", "a.csv")


def test_inspect_counts_the_files_with_an_underscore_that_the_reader_takes(feedrail):
    for name in ("photos/_DSC1.pgm", "photos/_DSC2.pgm", "table/a.csv", "table/_index.json"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(b"a,b\n1,2\n" if "table" in name else b"P5\n1 1\n255\n\x01")
    for folder, count in (("photos", 2), ("table", 1)):
        facts = feedrail.json("inspect", folder)
        assert (facts["files"], facts["rows"]) == (count, count)


def test_convert_takes_the_options_that_decide_what_a_value_becomes(feedrail):
    Path("a.csv").write_text("x,cell\ninf,=1+1\n")
    assert "non_finite=" in feedrail.refusal("convert", "a.csv", "a.jsonl")
    feedrail("convert", "a.csv", "a.jsonl", "--to-option", "non_finite=null")
    assert json.loads(Path("a.jsonl").read_text()) == {"x": None, "cell": "=1+1"}
    feedrail(
        "convert",
        "a.jsonl",
        "b.csv",
        "--to-option=for_spreadsheet=True",
        "--to-option=null_value=null",
    )
    assert Path("b.csv").read_text() == '"x","cell"\nnull,"\'=1+1"\n'


def test_head_says_why_dates_stay_text(feedrail):
    Path("a.csv").write_text("n,day\n" + "1,01/02/2024\n" * 400_000)
    status, _, said = feedrail.run("head", "a.csv")
    assert status == 0 and "date_format=" in said


def test_the_encoding_that_is_given_helps_to_tell_the_format(feedrail):
    Path("a").write_bytes(CSV.encode("utf-16-be"))
    assert feedrail.json("head", "a", "--encoding", "utf-16-be") == ROWS
