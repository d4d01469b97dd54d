"""A plan with each kind of step that 0.1.0 had. That release saved every_step_1.json from these."""

import io

import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

import feedrail as fr


def rows():
    return fr.range(200).with_column("x", pc.field("id") * 0.5)


def images():
    encoded = io.BytesIO()
    Image.new("L", (2, 2)).save(encoded, "PNG")
    return fr.from_arrow(pa.table({"id": range(200), "image": [encoded.getvalue()] * 200}))


def same(batch):
    return batch


def numbers(shard):
    yield {"id": list(range(100 * shard, 100 * shard + 100))}


PLANS = {
    "columns": lambda: rows().rename_columns({"x": "y"}).cast({"y": "float32"}).drop_columns("y"),
    "nulls": lambda: rows().fill_null(0).fill_null({"x": 1.5}).select_columns(["x", "id"]),
    "stack": lambda: rows().shuffle(-3, window=50).stack_columns(["x"], "features"),
    "filter": lambda: rows().filter(expr=pc.field("id").isin(range(0, 200, 2))).shard(1, 2),
    "functions": lambda: rows().map_batches(same, batch_size=16).map(same).filter(same),
    "limits": lambda: rows().limit(150).shard(0, 2, remainder="pad").limit(60),
    "repeats": lambda: rows().repeat(2).repeat().shard(1, 3, rows_per_rank=70).limit(50),
    "split": lambda: rows().with_options(seed=4).train_test_split(0.25)[0].shuffle(window="chunk"),
    "union": lambda: (
        rows().union(rows()).union(rows()).shuffle(window=30).shard(0, 2, remainder="keep")
    ),
    "mix": lambda: fr.mix([rows(), rows(), rows()], [0.1, 0, 2], seed=8),
    "images": lambda: images().decode_images(size=(3, 4), mode="L").cast({"id": "int32"}).shuffle(),
    "limited images": lambda: images().decode_images().filter(expr=pc.field("id") > 9).limit(90),
    "generator": lambda: fr.from_generator(numbers, 2),
    "materialized": lambda: rows().materialize().shuffle(1),
}


def loader_of(name):
    options = {"local_shuffle_buffer_size": 20} if name == "generator" else {}
    return PLANS[name]().iter_batches(batch_size=7, epoch=1, **options)
