"""Mixes, unions and streams divide one window and one set of open pieces."""

import re
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import all_ids
from support.memory import assert_bounded


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The same 40 MiB of rows as Parquet, NumPy and JSON Lines."""
    folder = tmp_path_factory.mktemp("rows")
    values = np.random.default_rng(0).integers(97, 123, (40_000, 1000), dtype="u1")
    text = values.view("S1000").ravel().astype(str)
    np.save(folder / "rows.npy", values)
    pq.write_table(
        pa.table({"text": text}),
        folder / "rows.parquet",
        data_page_size=2**16,
        write_batch_size=64,
        use_dictionary=False,
    )
    (folder / "rows.jsonl").write_text("".join(f'{{"text": "{each}"}}\n' for each in text))
    return folder


PLANS = {
    "mix": "fr.mix([rows.shuffle(n) for n in range(200)], [1] * 200)",
    "shuffled mix": "fr.mix([rows] * 200, [1] * 200).shuffle()",
    "union": "rows.union(*[rows] * 299).shuffle()",
    "streams": "rows.repeat(50).shuffle().shard(0, 1, streams=128)",
}


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("read", ["read_parquet:parquet", "read_numpy:npy", "read_json:jsonl"])
def test_hundreds_of_inputs_stay_within_the_limit(folder, plan, read):
    reader, extension = read.split(":")
    source = f"rows = fr.{reader}(sys.argv[1])\ndataset = {PLANS[plan]}"
    assert_bounded(source, folder / f"rows.{extension}", limit=256, batch_size=256, batches=8)


@pytest.mark.parametrize(("datasets", "side"), [(2, 224), (20, 224), (200, 100)])
def test_a_mix_of_rows_that_functions_enlarge_stays_within_the_limit(datasets, side):
    source = f"""
import numpy as np
images = fr.range(10**5).map(lambda row: {{"x": np.ones(({side}, {side}, 3), "f4")}})
dataset = fr.mix([images] * {datasets}, [1] * {datasets})
"""
    assert_bounded(source, limit=128, batch_size=4, batches=100)


def test_a_mix_that_cuts_its_rounds_resumes_and_seeks_to_the_same_draws():
    def enlarge(row):
        return {"id": row["id"], "x": np.zeros(2**17 + row["id"] % 7, "u1")}

    def draw(row):
        return {"id": row["id"], "draw": fr.rng().integers(2**40)}

    parts = [fr.range(90), fr.range(900).map(lambda row: {"id": row["id"] + 1000})]
    mixed = fr.mix([part.map(enlarge) for part in parts], [1, 1]).map(draw)

    def rows(batches):
        return [(list(batch["id"]), list(batch["draw"])) for batch in batches]

    def new_loader():
        return mixed.shard(1, 2).iter_batches(batch_size=25)

    loader, whole, states = new_loader(), [], []
    for batch in loader:
        whole += rows([batch])
        states.append(loader.state_dict())
    assert len({n for ids, _ in whole for n in ids}) == 495
    for done in (1, 3, 4, 5, 12):
        resumed, sought = new_loader(), new_loader()
        resumed.load_state_dict(states[done - 1])
        sought.seek(done)
        assert rows(resumed) == rows(sought) == whole[done:]


def test_inputs_that_cannot_fit_name_the_limit_that_they_need():
    rows = fr.range_tensor(3000, shape=(1000,))
    dataset = fr.mix([rows.shuffle(n, window=1000) for n in range(20)], [1] * 20)
    with pytest.raises(ValueError, match="20 datasets of a mix hold about") as caught:
        dataset.with_options(memory_limit="32MiB").take(1)
    (needed,) = re.findall(r"memory_limit='(\d+MiB)'", str(caught.value))
    assert len(dataset.with_options(memory_limit=needed).take(1)) == 1


def test_a_batch_that_is_still_awaited_does_not_count_against_the_inputs():
    def shard(number):
        time.sleep(0.01)
        yield {"id": [number]}

    rows = fr.from_generator(shard, 12).shuffle().shard(0, 1, remainder="keep", streams=6)
    dataset = rows.with_options(memory_limit="16MiB")
    assert dataset.count() == 12
    assert dataset.stats().to_dict()["memory"]["peak_bytes"] < 2**20


def test_a_crowded_union_gives_the_same_rows():
    parts = [fr.range(3000 + 100 * n).map_batches(lambda batch: batch) for n in range(12)]
    dataset = parts[0].union(*parts[1:]).shuffle(window=4000)
    assert all_ids(dataset.with_options(memory_limit="40KiB")) == all_ids(dataset)
