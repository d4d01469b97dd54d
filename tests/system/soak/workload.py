"""One round of all that a long training job does with its data. Every batch is checked."""

import functools
import itertools
import json
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import zarr

import feedrail as fr

ROWS = 6000  # in each of the four formats
WIDTH = 256
BATCH_SIZE = 256
SCHEMA = pa.schema({"id": pa.int64(), "features": pa.list_(pa.float32(), WIDTH)})
WRITERS = ("tfrecords", "parquet", "csv", "json")


def features_of(ids):
    return (ids[:, None] + np.arange(WIDTH)).astype("float32")


def _table(ids):
    features = pa.FixedSizeListArray.from_arrays(features_of(ids).ravel(), WIDTH)
    return pa.table({"id": ids, "features": features})


def write_data(folder):
    ids = np.arange(4 * ROWS).reshape(4, ROWS)
    fr.from_arrow([_table(part) for part in np.split(ids[0], 4)]).write_tfrecords(folder / "tf")
    pq.write_table(_table(ids[1]), folder / "rows.parquet", row_group_size=ROWS // 5)
    for name, values in (("id", ids[2]), ("features", features_of(ids[2]))):
        chunks = (ROWS // 12, *values.shape[1:])
        zarr.create_array(str(folder / "zarr"), name=name, data=values, chunks=chunks)
    pyarrow.csv.write_csv(pa.table({"id": ids[3]}), folder / "rows.csv")
    damaged = bytearray(min((folder / "tf").iterdir()).read_bytes())
    damaged[len(damaged) // 2] ^= 0xFF
    (folder / "damaged.tfrecord").write_bytes(damaged)


def look_up_features(batch):
    return {"id": batch["id"], "features": features_of(batch["id"])}


def copy_columns(batch):
    return {"id": batch["id"], "features": batch["features"].copy()}


class Negate:
    def __call__(self, batch):
        return {**batch, "negative": -batch["id"]}


def fail_at(row, batch):
    if row in batch["id"]:
        raise LookupError(row)
    return batch


class Job:
    """Keeps one loader throughout, as a trainer does, and makes the others anew in each round."""

    def __init__(self, folder, step_seconds):
        self._folder = folder
        self._step_seconds = step_seconds
        self._dataset = self._mixed()
        self._loader = self._dataset.iter_batches(batch_size=BATCH_SIZE)
        self.batches = 0

    def run_round(self, number):
        self._train_an_epoch()
        self._break_and_resume(number)
        self._meet_errors(number)
        self._write_and_read_back(number)

    def _sources(self):
        readers = [
            fr.read_tfrecords(self._folder / "tf"),
            fr.read_parquet(self._folder / "rows.parquet"),
            fr.read_zarr(self._folder / "zarr", ["id", "features"]),
            fr.read_csv(self._folder / "rows.csv").map_batches(look_up_features, batch_size=500),
        ]
        return [reader.map_batches(copy_columns, schema=SCHEMA) for reader in readers]

    def _mixed(self):
        mixed = fr.mix([source.shuffle() for source in self._sources()], [1, 2, 3, 4])
        negated = mixed.map_batches(Negate, compute="processes", concurrency=2)
        return negated.shuffle(window=2000).with_options(memory_limit="64MiB")

    def _train(self, batches):
        ids = []
        for batch in batches:
            assert np.array_equal(batch["features"], features_of(batch["id"]))
            ids += batch["id"].tolist()
            self.batches += 1
            time.sleep(self._step_seconds)
        return ids

    def _train_an_epoch(self):
        ids = self._train(self._loader)
        assert len(set(ids)) == len(ids) >= ROWS
        assert self._loader.stats().to_dict()["iterator"]["rows"] == len(ids)

    def _break_and_resume(self, number):
        loader = self._dataset.iter_batches(batch_size=BATCH_SIZE, epoch=number)
        batches = iter(loader)
        self._train(itertools.islice(batches, 1 + number % 11))
        state = json.dumps(loader.state_dict())
        expected = self._train(itertools.islice(batches, 5))
        # A new dataset starts new workers, which takes as long as the rest of a round.
        dataset = self._mixed() if number % 4 == 0 else self._dataset
        with dataset.iter_batches(batch_size=BATCH_SIZE, epoch=0) as resumed:
            resumed.load_state_dict(json.loads(state))
            assert self._train(itertools.islice(resumed, 5)) == expected

    def _meet_errors(self, number):
        source = number % 4
        failing = self._sources()[source].map_batches(
            functools.partial(fail_at, source * ROWS + ROWS // 3),
            batch_size=500,
            compute="processes" if number % 3 == 0 else "threads",
        )
        with pytest.raises(LookupError):
            self._train(failing.iter_batches(batch_size=BATCH_SIZE))
        with pytest.raises(LookupError):
            failing.write_parquet(self._folder / "unfinished")
        with pytest.raises(fr.DataError):
            fr.read_tfrecords(self._folder / "damaged.tfrecord").take_all()
        with pytest.raises(FileNotFoundError):
            fr.read_parquet(self._folder / "absent").count()

    def _write_and_read_back(self, number):
        kind = WRITERS[number % len(WRITERS)]
        rows = self._sources()[1].limit(500).with_options(memory_limit="512KiB").materialize()
        getattr(rows, f"write_{kind}")(self._folder / "written", mode="overwrite")
        written = getattr(fr, f"read_{kind}")(self._folder / "written").select_columns(["id"])
        assert written.to_arrow()["id"].to_pylist() == list(range(ROWS, ROWS + 500))
