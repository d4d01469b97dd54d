"""The order of rows and the stored states of each release, which must never change.

A failure here means that users' checkpoints would resume at the wrong rows. Do not regenerate the
fixture: give the new order a new OrderingPolicy and a fixture of its own.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import zarr

import feedrail as fr
from formats.tfrecord.reference import example, write
from stored import every_step
from support import flat, ids
from support.numbered import files

pytestmark = pytest.mark.usefixtures("backend")

FIXTURE = Path(__file__).with_name("ordering_1.json")


def draw(batch):
    # Raw bits, since NumPy may change how its distributions use them.
    noise = fr.rng().bit_generator.random_raw(len(batch["id"])) % 1000
    return {"id": batch["id"] * 1000 + noise.astype(np.int64)}


def large_records(folder):
    write(folder / "large", *(example(id=[n], filler=[bytes(20_000 + n)]) for n in range(600)))
    return fr.read_tfrecords(folder).shuffle(3, window=128)


def wide_rows():
    filler = np.broadcast_to(np.zeros(1, np.int8), (600, 250_000))
    return fr.from_numpy({"id": np.arange(600), "filler": filler}).shuffle().select_columns("id")


def row_groups(folder):
    # Their fingerprint has the files' sizes, which another pyarrow may change.
    return files(folder, [300, 10, 250])().shuffle(window=64)


def long_zarr_rows(folder):
    zarr.create_array(folder, name="id", data=np.arange(600), chunks=(50,))
    zarr.create_array(folder, name="filler", data=np.ones((600, 256), np.float32), chunks=(50, 256))
    return fr.read_zarr(folder, ["id", "filler"]).shuffle(window="chunk")


PLANS = {
    "one window": lambda folder: fr.range(600).shuffle(7),
    "many windows": lambda folder: fr.range(100_000).shuffle(window=5000),
    "default windows": lambda folder: wide_rows(),
    "chunks": lambda folder: fr.range(600, override_num_blocks=12).shuffle(window="chunk"),
    "long Zarr rows": long_zarr_rows,
    "tables": lambda folder: fr.from_arrow(
        [pa.table({"id": range(n)}) for n in (200, 9, 400)]
    ).shuffle(window=99),
    "small records": lambda folder: files(folder, [300, 10, 250], "tfrecords")().shuffle(window=64),
    "large records": large_records,
    "row groups": row_groups,
    "random function": lambda folder: (
        fr.range(5000).map_batches(draw, batch_size=100).shuffle(window=700).map_batches(draw)
    ),
    "repeat": lambda folder: fr.range(90).shuffle().repeat(7),
    "union": lambda folder: fr.range(500).union(fr.range(200)).shuffle(window=64),
    "mix": lambda folder: fr.mix([fr.range(50).shuffle().repeat(), fr.range(3000)], [1, 3]).limit(
        2500
    ),
    "split": lambda folder: fr.range(2000).train_test_split(0.3)[1].shuffle(window=100),
}


def digest(loader):
    return hashlib.sha256(json.dumps(flat(ids(loader))).encode()).hexdigest()[:16]


def loader_of(dataset, rank, world, state=None):
    loader = dataset.shard(rank, world).iter_batches(batch_size=10, epoch=2)
    if state is not None:
        loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize("name", PLANS)
def test_the_order_and_stored_states_are_those_of_the_first_release(name, tmp_path):
    pinned = json.loads(FIXTURE.read_text())[name]
    dataset = PLANS[name](tmp_path)
    released = dataset._then("with_options", ordering=1)
    assert digest(released.iter_batches(epoch=0)) == pinned["whole"]
    assert digest(loader_of(released, 1, 3)) == pinned["rank 1 of 3"]
    for stored in pinned["states"]:
        assert digest(loader_of(dataset, *stored["resumed as"], stored["state"])) == stored["rest"]


@pytest.mark.parametrize("name", every_step.PLANS)
def test_a_released_state_of_each_kind_of_step_resumes(name):
    stored = json.loads(FIXTURE.with_name("every_step_1.json").read_text())[name]
    loader = every_step.loader_of(name)
    loader.load_state_dict(stored["state"])
    assert stored["state"]["version"] == 1 and digest(loader) == stored["rest"]
