"""`rng()` in a loader's hooks."""

import itertools
import json

import pytest

import feedrail as fr
from support import flat


def collate(batch):
    return {"id": batch["id"].tolist(), "collated": int(fr.rng().integers(2**62))}


def finalize(batch):
    return batch | {"finalized": int(fr.rng().integers(2**62))}


HOOKS = {"collate_fn": collate, "finalize_fn": finalize}


def documents():
    return fr.from_items([{"id": n, "tokens": [n] * (1 + n * 7 % 11)} for n in range(600)])


PLANS = {
    "counted": lambda *place: fr.range(600).shuffle(window=50).shard(*place),
    "streams": lambda *place: fr.range(600).shuffle().shard(*place, streams=6),
    "filtered": lambda *place: (
        fr.range(900).filter(lambda row: row["id"] % 3).shard(*place, remainder="keep")
    ),
    "endless": lambda *place: fr.range(30).repeat().shard(*place),
    "wraps": lambda *place: fr.range(30).shard(*place, rows_per_rank=600 // place[1]),
    "packed": lambda *place: (
        documents().pack("tokens", 4).map(lambda row: {"id": row["tokens"][0]}).shard(*place)
    ),
    "bucketed": lambda *place: documents().bucket("tokens", max_tokens=40).shard(*place),
}


def loader_of(name, rank=0, world=1, state=None, **options):
    size = {} if name == "bucketed" else {"batch_size": 7}
    loader = PLANS[name](rank, world).iter_batches(**size | HOOKS | options)
    if state is not None:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def take(loader, count):
    batches = iter(loader)
    return list(itertools.islice(batches, count)), loader.state_dict()


def draws(batches):
    return flat((batch["collated"], batch["finalized"]) for batch in batches)


def test_draws_differ_between_hooks_batches_ranks_epochs_and_seeds():
    seen = []
    for seed, rank in itertools.product([0, 1], range(3)):
        loader = (
            fr.range(90).with_options(seed=seed).shard(rank, 3).iter_batches(batch_size=7, **HOOKS)
        )
        seen += draws(loader) + draws(loader)
    assert len(set(seen)) == len(seen) == 2 * 3 * 2 * 5 * 2


def test_batches_that_overtake_others_have_draws_of_their_own():
    rows = fr.range(500, override_num_blocks=9)
    for size in (None, 7):
        seen = draws(rows.iter_batches(batch_size=size, preserve_order=False, **HOOKS))
        assert len(set(seen)) == len(seen) > 2


@pytest.mark.parametrize("prefetch_batches", [0, 1, 6])
def test_draws_repeat_on_any_thread(prefetch_batches):
    assert list(loader_of("counted", prefetch_batches=prefetch_batches)) == list(
        loader_of("counted")
    )
    with pytest.raises(RuntimeError, match="collate_fn"):
        fr.rng()


def test_a_hook_draws_the_same_without_the_other():
    both = list(loader_of("counted"))
    alone = loader_of("counted", collate_fn=None)
    assert [batch["finalized"] for batch in alone] == [batch["finalized"] for batch in both]


@pytest.mark.parametrize("name", PLANS)
def test_draws_repeat_after_a_resume_and_a_seek(name):
    expected, _ = take(loader_of(name, 1, 2, epoch=2), 20)
    savers = [1] if name == "filtered" else [0, 1]
    for saver in savers:
        _, state = take(loader_of(name, saver, 2, epoch=2), 5)
        assert take(loader_of(name, 1, 2, state), 15)[0] == expected[5:]
        _, state = take(loader_of(name, 1 if name == "filtered" else 0, 2, state), 4)
        assert take(loader_of(name, 1, 2, state), 11)[0] == expected[9:]
    sought = loader_of(name, 1, 2, epoch=2)
    sought.seek(6)
    batches, state = take(sought, 3)
    assert batches + take(loader_of(name, 1, 2, state), 11)[0] == expected[6:]


@pytest.mark.parametrize("name", PLANS)
def test_no_draw_comes_again_at_other_world_sizes_and_those_resume_too(name):
    seen, states = [], None
    for world in (2, 3, 2, 1, 2):
        taken = [take(loader_of(name, rank, world, states), 4) for rank in range(world)]
        halfway = take(loader_of(name, 0, world, states), 2)[1]
        assert take(loader_of(name, 0, world, halfway), 2)[0] == taken[0][0][2:]
        seen += flat(draws(batches) for batches, _ in taken)
        states = [state for _, state in taken]
    assert len(set(seen)) == len(seen) == 10 * 4 * 2


def test_no_draw_comes_again_under_other_weights():
    def loader(weights):
        mixed = fr.mix({"a": fr.range(50).repeat(), "b": fr.range(50).repeat()}, weights)
        return mixed.shard(0, 2).iter_batches(batch_size=5, **HOOKS)

    before, state = take(loader({"a": 1, "b": 1}), 5)
    resumed = loader({"a": 1, "b": 3})
    resumed.load_state_dict(state, allow=["weights"])
    assert not set(draws(before)) & set(draws(take(resumed, 5)[0]))


def test_an_endless_plan_draws_anew_for_the_same_rows():
    batches, _ = take(loader_of("endless", batch_size=30), 4)
    assert batches[0]["id"] == batches[3]["id"]
    assert len(set(draws(batches))) == 8


def test_torch_loaders_draw_the_same():
    torch = pytest.importorskip("torch")
    rows, options = fr.range(50), {"batch_size": 7, **HOOKS}
    expected = draws(rows.iter_batches(**options))
    assert draws(rows.iter_torch_batches(**options)) == expected
    assert draws(rows.iter_torch_batches(device="meta", **options)) == expected
    assert draws(torch.utils.data.DataLoader(rows.to_torch(**options), None)) == expected
