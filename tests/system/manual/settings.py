"""The files and the names that each page's examples take for granted.

A page's function runs in an empty folder, and returns names. What it puts into `bucket/` is served
as `s3://bucket/`.
"""

import gzip
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import zarr
from PIL import Image

import feedrail as fr
from support.sequences import word_tokenizer

ROWS = 76
NUMBERS = np.arange(ROWS)
EVENT = '{"day": "2024-03-01", "time": 1709251200000}\n'


def rows():
    x = np.arange(4 * ROWS, dtype="float32").reshape(ROWS, 4)
    return fr.from_numpy({"x": x, "label": NUMBERS % 2})


def clicks():
    return fr.from_numpy({"id": NUMBERS, "age": NUMBERS % 50, "clicked": NUMBERS % 50 // 25})


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def common_names():
    modules = {"fr": fr, "np": np, "pa": pa, "pc": pc, "torch": torch}
    return modules | {"ds": rows(), "augment": lambda batch: batch, "step": lambda *values: None}


def records():
    """For a page with no function of its own."""
    rows().write_tfrecords("train")


def command_line():
    corpus()
    rows().select_columns("label").write_parquet("data/train")
    save("logs/a.jsonl.gz", gzip.compress(EVENT.encode()))
    save("logs/a.json", EVENT)
    save("export.csv", "id,price\n1,2.5\n")


def images_and_arrays():
    Path("pets/cat").mkdir(parents=True)
    Image.new("RGB", (9, 9)).save("pets/cat/0.jpg")
    Path("shards").mkdir()
    for number in range(128):
        with tarfile.open(f"shards/train-{number:03}.tar", "w") as shard:
            shard.add("pets/cat/0.jpg", f"{number}.jpg")
    np.savez("mnist.npz", x_train=np.zeros((3, 2, 2)), y_train=np.arange(3), x_test=np.zeros(1))


def language_models():
    for name in ("web", "code"):
        fr.from_items([{"text": "a b " * n} for n in range(300)]).write_json(f"bucket/{name}")
    save("gpt2/tokenizer.json", word_tokenizer().to_str())  # A path goes before a name on the Hub.


def parquet():
    columns = dict.fromkeys(("age", "income", "visits", "label"), NUMBERS)
    events = fr.from_numpy(columns | {"year": 2023 + NUMBERS % 2})
    events.write_parquet("bucket/events", partition_cols="year")


def pytorch():
    rows().write_parquet("train")
    return {
        "rank": 0,
        "model": torch.nn.Linear(4, 1),
        "path": "checkpoint.pt",
        "DataLoader": torch.utils.data.DataLoader,
    }


def in_a_bucket():
    rows().write_parquet("bucket/train")
    clicks().write_parquet("bucket/clicks")


def corpus():
    save("bucket/corpus/a.jsonl", EVENT)


def index():
    corpus()
    fr.from_items([{"country": "NO"}]).write_parquet("clicks")


def text_files():
    save("sales/a.csv", "id,price\n1,2.5\n")
    save("export.csv", "day;price\n01.03.2024;2,5\n")
    save("events/a.jsonl.gz", gzip.compress(EVENT.encode()))
    save("corpus.txt", "A line.\n")


def tfrecord():
    fr.from_items([{"label": 1, "text": "one"}]).write_tfrecords("train")
    rows().write_tfrecords("ranking")


def workers():
    fr.from_items([{"text": "very good"}]).write_parquet("reviews")
    return {"tokenise": lambda row: {"words": row["text"].split()}}


def xgboost():
    clicks().write_parquet("clicks")
    clicks().drop_columns("clicked").write_parquet("today")


def zarr_store():
    values = np.ones((ROWS, 10, 2), "float32")
    zarr.create_array("bucket/data.zarr", name="snapshots/u", data=values, chunks=(38, 5, 2))


SETTINGS = {
    "command-line.md": command_line,
    "images-and-arrays.md": images_and_arrays,
    "index.md": index,
    "language-models.md": language_models,
    "parquet.md": parquet,
    "pytorch.md": pytorch,
    "ray-training.md": in_a_bucket,
    "ray.md": in_a_bucket,
    "storage.md": in_a_bucket,
    "text-files.md": text_files,
    "tfrecord.md": tfrecord,
    "workers.md": workers,
    "xgboost.md": xgboost,
    "zarr.md": zarr_store,
}
