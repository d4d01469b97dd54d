"""The operator and the format that docs/architecture.md shows. The conformance suites run them."""

import json
import re
import shlex
import struct
import subprocess
import sys

import pytest
from extending.methods import read_records, sort_within

import feedrail as fr
from system.manual.pages import PAGES, ROOT

EXAMPLES = ROOT / "examples" / "extending"


def test_the_page_quotes_the_examples_as_they_are():
    code = [" ".join(file.read_text().split()) for file in EXAMPLES.glob("*.*")]
    blocks = re.findall(
        r"^```(?:cpp|py)\n(.*?)^```", PAGES["architecture.md"].read_text(), re.S | re.M
    )
    pieces = [" ".join(piece.split()) for block in blocks for piece in block.split("// ...")]
    assert len(blocks) >= 4
    assert [piece for piece in pieces if not any(piece in file for file in code)] == []


def test_the_operator_sorts_each_window():
    keys = [n * 37 % 101 for n in range(130)]
    ds = sort_within(fr.from_items([{"key": key} for key in keys]), "key", window=50)
    expected = [key for start in (0, 50, 100) for key in sorted(keys[start : start + 50])]
    assert ds.to_arrow()["key"].to_pylist() == expected
    assert repr(ds) == "Dataset(from_items -> sort_within(key))"


def test_the_operators_options_are_checked_and_tie_a_state():
    with pytest.raises(fr.UsageError, match="window must be at least 1, not 0"):
        sort_within(fr.range(9), "id", window=0)
    with pytest.raises(TypeError, match="column must be a string, not 3"):
        sort_within(fr.range(9), 3, window=2)
    state = sort_within(fr.range(9), "id", window=2).iter_batches().state_dict()
    with pytest.raises(fr.UsageError, match="another plan"):
        sort_within(fr.range(9), "id", window=3).iter_batches().load_state_dict(state)


def test_the_command_tells_the_format_by_its_registration(tmp_path):
    file = tmp_path / "no extension"
    file.write_bytes(b"RECS" + struct.pack("<I", 3) + b"onetwo")
    assert read_records(file, column="word").take_all() == [{"word": b"one"}, {"word": b"two"}]
    script = (
        "import sys, feedrail, methods; feedrail.read_records = methods.read_records;"
        "from feedrail._cli import main; main(sys.argv[1:])"
    )
    command = [sys.executable, "-c", script, "head", file]
    shown = subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True, check=True)
    assert "one" in shown.stdout and "two" in shown.stdout


LEFT_OUT = {
    "count": r"\.count = [^,]*,",
    "picks_by_position": r"\.picks_by_position = false,",
    "draws_order": r"\.draws_order = false,",
    "repeats_rows": r",\s*\.repeats_rows = false",
    **{
        name: rf"(?s)\n  [^\n]* {name}\(.*?\n  }}\n"
        for name in ("properties", "OutputSchema", "NeededColumns", "PredicateInput")
    },
}


def test_an_operator_that_leaves_out_a_property_does_not_compile(tmp_path):
    """The example, once whole and once without each, in one run of the compiler."""
    includes, body = (
        (EXAMPLES / "sort_within.cc").read_text().split("namespace feedrail::internal {")
    )
    text = includes
    for name, pattern in {"whole": r"\A", **LEFT_OUT}.items():
        rest, changes = re.subn(pattern, "", body, count=1)
        assert changes == 1
        (tmp_path / f"{name}.h").write_text(f"namespace feedrail::internal::case_{name} {{{rest}")
        text += f'#include "{name}.h"\n'
    (tmp_path / "all.cc").write_text(text)

    commands = json.loads((ROOT / "build/dev/compile_commands.json").read_text())
    compiler, *flags = shlex.split(
        next(e for e in commands if "feedrail.dir" in e["command"])["command"]
    )
    paths = [
        b for a, b in zip(["", *flags], flags, strict=False) if a == "-isystem" or b[:2] == "-I"
    ]
    command = [
        compiler,
        "-std=c++20",
        "-fsyntax-only",
        *(f"-I{p.removeprefix('-I')}" for p in paths),
    ]
    errors = subprocess.run(
        [*command, "all.cc"], cwd=tmp_path, capture_output=True, text=True
    ).stderr
    assert set(re.findall(r"case_(\w+)::", errors)) == set(LEFT_OUT), errors
