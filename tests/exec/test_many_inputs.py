"""Mixes, unions and streams divide one window and one set of open pieces."""

import re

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


def test_inputs_that_cannot_fit_name_the_limit_that_they_need():
    rows = fr.range_tensor(3000, shape=(1000,))
    dataset = fr.mix([rows.shuffle(n, window=1000) for n in range(20)], [1] * 20)
    with pytest.raises(ValueError, match="20 datasets of a mix hold about") as caught:
        dataset.with_options(memory_limit="32MiB").take(1)
    (needed,) = re.findall(r"memory_limit='(\d+MiB)'", str(caught.value))
    assert len(dataset.with_options(memory_limit=needed).take(1)) == 1


def test_a_crowded_union_gives_the_same_rows():
    parts = [fr.range(3000 + 100 * n).map_batches(lambda batch: batch) for n in range(12)]
    dataset = parts[0].union(*parts[1:]).shuffle(window=4000)
    assert all_ids(dataset.with_options(memory_limit="40KiB")) == all_ids(dataset)
