"""What the C++ package holds, and examples/cpp built against it."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import feedrail as fr

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "cpp"
ROWS = 900


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def program(build_project):
    return build_project(EXAMPLE) / "shuffled_batches"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A third of the rows in each format."""
    folder = tmp_path_factory.mktemp("inputs")
    first, second, third = (
        {"id": ids, "x": ids.astype("float32")} for ids in np.split(np.arange(ROWS), 3)
    )
    fr.from_numpy(first, override_num_blocks=3).write_tfrecords(folder / "records")
    pq.write_table(pa.table(second), folder / "table.parquet", row_group_size=70)
    group = zarr.open_group(folder / "store.zarr", mode="w")
    for name, values in third.items():
        group.create_array(name, data=values, chunks=(64,), compressors=zarr.codecs.BloscCodec())
    return [folder / "records", folder / "table.parquet", folder / "store.zarr"]


@pytest.fixture(scope="module")
def run(program, inputs):
    """With no environment, but for having the dynamic linker name each library that it loads."""
    done = subprocess.run(
        [program, *inputs], env={"LD_DEBUG": "files"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-1000:]
    return done


def batches_of(run, epoch):
    lines = re.findall(rf"^epoch {epoch}: (.*)$", run.stdout, re.MULTILINE)
    return [[tuple(map(int, row.split("="))) for row in line.split()] for line in lines]


@pytest.mark.parametrize("epoch", [0, 1])
def test_an_epoch_has_every_row_transformed_and_shuffled(run, epoch):
    batches = batches_of(run, epoch)
    rows = [row for batch in batches for row in batch]
    assert [len(batch) for batch in batches] == [32] * (ROWS // 32) + [ROWS % 32]
    assert rows != sorted(rows) == [(n, n * n) for n in range(ROWS)]


def test_the_order_is_that_of_the_same_plan_in_python(run, inputs):
    def add_square(batch):
        return {**batch, "square": batch["x"] ** 2}

    records, table, store = inputs
    loader = (
        fr.read_tfrecords(records)
        .union(fr.read_parquet(table), fr.read_zarr(store, ["id", "x"]))
        .cast({"id": pa.int64()})
        .map_batches(add_square)
        .shuffle(7)
        .iter_batches(batch_size=32)
    )
    expected = [[list(zip(b["id"], b["square"], strict=True)) for b in loader] for _ in range(2)]
    assert batches_of(run, 0) == expected[0] != expected[1] == batches_of(run, 1)


def test_the_statistics_name_every_operator(run):
    report = run.stdout.partition("\n\n")[2]
    names = ["read_tfrecords", "read_parquet", "read_zarr", "map_batches(add_square)", "shuffle"]
    assert [name for name in names if name not in report] == []


def test_no_python_is_in_the_process(run, program):
    loaded = {Path(name).name for name in re.findall(r"\bfile=(\S+)", run.stderr)}
    assert any(name.startswith("libarrow.so") for name in loaded)
    assert [name for name in loaded if "python" in name] == []
    assert b"Py_Initialize" not in program.read_bytes()


def test_a_missing_input_is_named(program, inputs, tmp_path):
    absent = tmp_path / "absent"
    done = subprocess.run([program, absent, *inputs[1:]], capture_output=True, text=True)
    assert done.returncode == 1 and str(absent) in done.stderr


def test_only_the_public_headers_are_installed(prefix):
    include = prefix / "include"
    public = set(re.findall(r'#include "(.*?)"', (include / "feedrail/feedrail.h").read_text()))
    assert files_in(include) == public | {"feedrail/feedrail.h"}
    for header in public:
        assert set(re.findall(r'#include "(.*?)"', (include / header).read_text())) <= public


def test_a_python_build_installs_only_the_extension_unless_asked(install, tmp_path):
    install("--prefix", tmp_path)
    assert {name.partition(".")[0] for name in files_in(tmp_path)} == {"feedrail/_core"}


def test_the_manuals_code_is_the_examples():
    def lines(text):
        return "\n".join(line.strip() for line in text.splitlines())

    page = (ROOT / "docs" / "cpp.md").read_text()
    for language, file in [("cpp", "main.cc"), ("cmake", "CMakeLists.txt")]:
        quotes = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
        source = lines((EXAMPLE / file).read_text())
        assert quotes and [quote for quote in quotes if lines(quote) not in source] == []
