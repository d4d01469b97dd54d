"""Under equal shards, repeats take the place of skipped rows."""

import numpy as np
import pytest

import feedrail as fr
from support import flat, ids
from support.numbered import files, take

pytestmark = [
    pytest.mark.usefixtures("backend"),
    pytest.mark.filterwarnings("ignore:.*skipped bad input"),
]

ROWS = 240


def by_rows(folder):
    bad = {0, 7, 8, 119, 200}
    skipping = fr.range(ROWS).map(
        lambda row: {"id": row["id"] // (row["id"] not in bad)}, on_error="skip"
    )
    return skipping, bad


def by_lines(folder):
    bad = {0, 30, 31, 119, 120, 239}
    lines = ('{"id": oops}' if n in bad else f'{{"id": {n}}}' for n in range(ROWS))
    (folder / "rows.jsonl").write_text("\n".join(lines))
    return fr.read_json(folder, on_error="skip"), bad


def by_row_groups(folder):
    read = files(folder, [40] * 6)
    data = bytearray((folder / "002.parquet").read_bytes())
    data[4:40] = b"\xff" * 36
    (folder / "002.parquet").write_bytes(data)
    return read(on_error="skip"), set(range(80, 120))


def loaders(dataset, world, state=None):
    made = [dataset.shard(r, world).iter_batches(batch_size=10, epoch=0) for r in range(world)]
    for loader in made if state else ():
        loader.load_state_dict(state)
    return made


@pytest.mark.parametrize("make", [by_rows, by_lines, by_row_groups])
@pytest.mark.parametrize("window", [None, 25])
@pytest.mark.ray_sample(every=3)
def test_ranks_stay_in_step_and_any_one_state_serves_all(tmp_path, make, window):
    dataset, bad = make(tmp_path)
    dataset = dataset.shuffle(window=window) if window else dataset
    good = set(range(ROWS)) - bad
    whole = loaders(dataset, 2)
    shards = [ids(loader) for loader in whole]
    assert [len(shard) for shard in shards] == [len(loader) for loader in whole] == [12, 12]
    assert set(flat(flat(shards))) == good
    assert not set(flat(shards[0])) & set(flat(shards[1]))
    repeated = [loader.stats().to_dict()["iterator"]["rows_repeated"] for loader in whole]
    assert sum(repeated) == len(bad)

    _, state = take(loaders(dataset, 2)[0], 3)
    assert [ids(loader) for loader in loaders(dataset, 2, state)] == [s[3:] for s in shards]
    rest = [flat(ids(loader)) for loader in loaders(dataset, 3, state)]
    assert list(map(len, rest)) == [60] * 3
    assert set(flat(rest) + flat(flat(shard[:3] for shard in shards))) == good


def test_a_skipped_batch_is_made_up_by_the_ranks_own_rows_and_counted_once():
    def check(batch):
        assert batch["id"][0] not in (130, 230)
        return batch

    dataset = fr.range(ROWS).map_batches(check, batch_size=10, on_error="skip")
    loader = loaders(dataset, 2)[1]
    rows = flat(ids(loader))
    assert len(rows) == 120
    assert set(rows) == set(range(120, 230)) - set(range(130, 140))
    report = loader.stats().to_dict()
    assert report["iterator"]["rows_repeated"] == 20
    assert sum(op["skipped"] for op in report["operators"]) == 2


@pytest.mark.local_only
def test_a_repeat_shares_no_memory_with_its_row(tmp_path):
    seen = []
    for batch in by_rows(tmp_path)[0].shard(0, 2).iter_batches(batch_size=1):
        seen.append(int(batch["id"][0]))
        batch["id"][:] = -1
    assert min(seen) > 0 and len(seen) == 120


@pytest.mark.local_only
def test_one_rank_alone_repeats_nothing_and_can_go_on_as_several(tmp_path):
    dataset, bad = by_rows(tmp_path)
    dataset = dataset.shuffle(window=50)
    assert len(flat(ids(loaders(dataset, 1)[0]))) == ROWS - len(bad)
    before, state = take(loaders(dataset, 1)[0], 7)
    rest = [flat(ids(loader)) for loader in loaders(dataset, 2, state)]
    assert len(rest[0]) == len(rest[1])
    assert len(set(range(ROWS)) - bad - set(flat(before) + flat(rest))) <= 1


@pytest.mark.local_only
def test_a_dataset_of_nothing_but_skipped_rows_raises():
    dataset = fr.range(20).map(lambda row: {"id": np.zeros(2)[5]}, on_error="skip")
    with pytest.raises(fr.DataError, match="every row was skipped"):
        dataset.shard(0, 2).take()
