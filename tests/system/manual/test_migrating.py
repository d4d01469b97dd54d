"""Runs the Feedrail snippets of docs/migrating.md."""

import re
import tarfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from pyarrow import feather

import feedrail as fr
from support.sequences import word_tokenizer

PAGE = (Path(__file__).parents[3] / "docs/migrating.md").read_text()
IMPORTS, *BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
TABLES = re.findall(r"\| Feedrail \|\n\|---\|---\|\n(.*?)\n\n", PAGE, re.DOTALL)
CELLS = [line.rsplit(" | ", 1)[1] for table in TABLES for line in table.splitlines()]
SNIPPETS = dict.fromkeys(code for cell in CELLS for code in re.findall("`(.*?)`", cell))

X, LABELS = np.arange(256, dtype="float32").reshape(64, 4), np.arange(64) % 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("migrating")
    rows = fr.from_numpy({"x": X, "label": LABELS})
    rows.write_parquet(root / "table")
    rows.write_tfrecords(root / "records")
    (root / "table.csv").write_text("x,label\n0.5,1\n")
    for name in ("photos/cat", "shards"):
        (root / name).mkdir(parents=True)
    Image.new("RGB", (9, 9)).save(root / "photos/cat/0.jpg")
    with tarfile.open(root / "shards/0.tar", "w") as shard:
        shard.add(root / "photos/cat/0.jpg", "0.jpg")
    fr.from_items([{"text": "a b"}, {"text": "b"}]).write_json(root / "corpus")
    (root / "saved/train").mkdir(parents=True)
    feather.write_feather(pa.table({"label": LABELS}), root / "saved/train/0.arrow")
    yield root
    fr.shutdown()


@pytest.fixture
def names(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")

    class Model:
        def __call__(self, batch):
            return batch

    given = {
        "ds": fr.from_numpy({"x": X, "label": LABELS}),
        "table": pa.table({"label": LABELS}),
        "samples": list(zip(X, LABELS, strict=True)),
        "augment": lambda rows: {**rows, "x": rows["x"] + 1},
        "Model": Model,
        "duckdb": duckdb,
        "texts": fr.read_json("corpus"),
        "tokens": fr.read_json("corpus").tokenize("text", word_tokenizer()),
        "tokenizer": word_tokenizer(),
        "collator": lambda rows: {"sizes": np.array([len(row["input_ids"]) for row in rows])},
    }
    exec(IMPORTS, given)
    return given


def test_each_library_has_a_table_with_a_snippet_in_every_row():
    assert len(TABLES) == 4 and all("`" in cell for cell in CELLS)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("snippet", SNIPPETS)
def test_a_snippet_runs_and_what_it_builds_has_rows(names, snippet):
    result = eval(snippet, names)
    for each in result if isinstance(result, tuple) else [result]:
        if isinstance(each, fr.Dataset):
            assert each.take_all()
        elif isinstance(each, fr.Loader | torch.utils.data.DataLoader):
            assert list(each)


def test_the_longer_examples_run(names):
    labels = []
    names["step"] = lambda x, label: labels.extend(label.tolist())
    for block in BLOCKS:
        exec(block, names)
    assert sorted(labels) == sorted([*LABELS] * 2)
    assert names["lazy"].collect().height == len(X)
