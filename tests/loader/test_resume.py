"""Loader states."""

import json

import pytest

import feedrail as fr
from support import flat, ids
from support.numbered import files, take

pytestmark = pytest.mark.usefixtures("backend")


def resumed(dataset, state, **options):
    loader = dataset.iter_batches(epoch=0, **options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def test_resuming_from_every_step_gives_the_batches_of_an_uninterrupted_run(tmp_path):
    dataset = files(tmp_path, [50, 7, 83])().shuffle(window=32)
    dataset = dataset.map_batches(
        lambda b: {"id": b["id"] * 100 + fr.rng().integers(100, size=len(b["id"]))}
    )
    loader = dataset.iter_batches(batch_size=9, prefetch_batches=5, epoch=0)
    batches, states = [], [loader.state_dict()]
    for _ in range(2):
        for batch in loader:
            batches.append(batch["id"].tolist())
            states.append(loader.state_dict())
    assert [state["epoch"] for state in states] == [0] * 16 + [1] * 16 + [2]
    for step, state in enumerate(states[:-1]):
        again = resumed(dataset, state, batch_size=9)
        assert again.state_dict() == state
        assert ids(again) == batches[step : 16 if step < 16 else 32]


def test_the_last_batch_completes_the_epoch_even_where_no_count_tells():
    dataset = (
        fr.range(100, override_num_blocks=20).filter(lambda row: row["id"] < 20).shuffle(window=5)
    )
    uninterrupted = dataset.iter_batches(batch_size=10, epoch=1)
    loader = dataset.iter_batches(batch_size=10, prefetch_batches=0)
    assert take(loader, 2)[1]["epoch"] == 1
    loader.set_epoch(0)
    for step, _ in enumerate(loader):
        if step == 1:
            break
    assert ids(resumed(dataset, loader.state_dict(), batch_size=10)) == ids(uninterrupted)


def test_a_state_after_a_break_is_where_the_loop_stopped():
    loader = fr.range(10).iter_batches(batch_size=2)
    for batch in loader:
        if batch["id"][0] == 4:
            break
    assert flat(ids(resumed(fr.range(10), loader.state_dict(), batch_size=3))) == [6, 7, 8, 9]


def test_set_epoch_keeps_a_state_of_that_epoch_and_drops_another():
    dataset = fr.range(10)
    _, state = take(dataset.iter_batches(batch_size=4, epoch=3), 1)
    for epoch, first in [(3, 4), (4, 0)]:
        loader = resumed(dataset, state)
        loader.set_epoch(epoch)
        assert flat(ids(loader)) == list(range(first, 10))


@pytest.mark.local_only
def test_a_state_is_small_and_resuming_rereads_one_window():
    rows = []
    dataset = fr.range(400_000, override_num_blocks=2000).map_batches(
        lambda b: rows.append(len(b["id"])) or b
    )
    dataset = dataset.shuffle(window=5000).shard(1, 2)
    _, state = take(dataset.iter_batches(batch_size=1000), 181)
    assert len(json.dumps(state)) < 4000
    rows.clear()
    assert len(flat(ids(resumed(dataset, state)))) == 19_000
    assert sum(rows) <= 19_000 + 2 * 5000


def test_a_state_works_whatever_the_threads_and_wherever_the_files_lie(tmp_path):
    def build(folder, **options):
        return (
            fr.read_parquet(tmp_path / folder)
            .map_batches(lambda b: b, **options)
            .shuffle(window=20)
        )

    files(tmp_path / "old", [60, 40])
    expected = ids(build("old").iter_batches(batch_size=7))
    _, state = take(build("old").iter_batches(batch_size=7), 4)
    (tmp_path / "old").rename(tmp_path / "new")
    moved = build("new", concurrency=1).with_options(threads=5, memory_limit="1MiB")
    assert ids(resumed(moved, state, batch_size=7)) == expected[4:]


def test_any_one_state_of_equal_shards_serves_every_rank():
    def build(rank):
        return fr.range(300, override_num_blocks=7).shuffle(window=40).shard(rank, 3)

    _, state = take(build(0).iter_batches(batch_size=8), 5)
    for rank in range(3):
        assert (
            ids(resumed(build(rank), state, batch_size=8))
            == ids(build(rank).iter_batches(batch_size=8))[5:]
        )


def test_unequal_shards_need_all_states_at_another_size():
    def build(rank, world):
        return fr.range(100).filter(lambda row: row["id"] % 3).shard(rank, world, remainder="keep")

    states = [take(build(rank, 3).iter_batches(batch_size=5), 2)[1] for rank in range(3)]
    with pytest.raises(ValueError, match="list of all ranks' states"):
        resumed(build(0, 2), states[0])
    with pytest.raises(ValueError, match="of 2 ranks, but the job had 3"):
        resumed(build(0, 2), states[:2])
    with pytest.raises(ValueError, match="one for each rank"):
        resumed(build(0, 2), [states[0]] * 3)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda state: {**state, "version": 3}, "newer version"),
        (lambda state: {**state, "ordering": 3}, "newer version"),
        (lambda state: {**state, "epoch": 5}, "damaged"),
        (lambda state: {**state, "position": {**state["position"], "cursor": 1}}, "damaged"),
        (lambda state: {key: state[key] for key in state if key != "checksum"}, "damaged"),
        (lambda state: {**state, "version": "one"}, "damaged"),
        (lambda state: {}, "not a Feedrail loader state"),
        (lambda state: [], "empty"),
    ],
)
def test_a_damaged_or_newer_state_is_refused(change, complaint):
    dataset = fr.range(100).shuffle()
    _, state = take(dataset.iter_batches(batch_size=5), 2)
    with pytest.raises(ValueError, match=complaint):
        resumed(dataset, change(state))


def test_a_state_of_another_plan_or_other_files_is_refused(tmp_path):
    read = files(tmp_path, [30, 30])
    _, state = take(read().shuffle(1).iter_batches(batch_size=5), 2)
    for other in (
        read(),
        read().shuffle(2),
        read().shuffle(1, window=9),
        read().shuffle(1).limit(50),
    ):
        with pytest.raises(ValueError, match="another plan"):
            resumed(other, state)
    with pytest.raises(ValueError, match="other files"):
        resumed(files(tmp_path, [30, 30, 1])().shuffle(1), state)


def test_an_unordered_loader_has_a_state_between_epochs_only():
    loader = fr.range(100).iter_batches(batch_size=10, preserve_order=False)
    with pytest.raises(ValueError, match="preserve_order=False"):
        take(loader, 3)
    assert take(loader, 10)[1]["epoch"] == 2


@pytest.mark.parametrize("steps", [3, 11])
def test_rows_per_rank_may_change_with_the_world_size(steps):
    rows = fr.range(1200).shuffle(window=100)
    taken = [
        take(rows.shard(rank, 2, rows_per_rank=600).iter_batches(batch_size=50, epoch=0), steps)
        for rank in range(2)
    ]
    seen = flat(flat(batches for batches, _ in taken))
    for rank in range(4):
        seen += flat(ids(resumed(rows.shard(rank, 4, rows_per_rank=300), taken[0][1])))
    assert sorted(seen) == list(range(1200))


def test_a_rank_that_had_finished_the_epoch_does_not_get_ahead_of_the_others():
    rows = fr.range(100).filter(lambda row: row["id"] > 40)
    shards = [rows.shard(rank, 2, remainder="keep") for rank in range(2)]
    states = [take(shard.iter_batches(batch_size=10), 1)[1] for shard in shards]
    assert [state["epoch"] for state in states] == [1, 0]
    finished, busy = (resumed(shard, states) for shard in shards)
    assert flat(ids(busy)) == list(range(60, 100))
    assert ids(finished) == []
    assert finished.state_dict()["epoch"] == busy.state_dict()["epoch"] == 1
    assert flat(ids(finished)) == list(range(41, 50))
