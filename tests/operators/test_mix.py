"""Named mixes, their schedules, other weights at a resume, and their shares in the statistics."""

import collections
import itertools
import json
import pickle
import random

import pyarrow as pa
import pytest
from extending.methods import sort_within

import feedrail as fr
from support import all_ids, flat, ids
from support.numbered import take

APART = 10**6  # A row's id tells its dataset.
WEIGHTS = ["weights"]


def with_function(rows, **options):
    return rows.map_batches(lambda batch: batch, **options)


def named(*sizes):
    return {
        name: fr.from_arrow(pa.table({"id": range(n * APART, n * APART + size)}))
        for n, (name, size) in enumerate(zip("abc", sizes, strict=False))
    }


def endless(*sizes):
    return {name: rows.repeat() for name, rows in named(*sizes).items()}


def every_id(*sizes):
    return [n * APART + row for n, size in enumerate(sizes) for row in range(size)]


def sources(rows):
    return "".join("abc"[row // APART] for row in rows)


def loaders(dataset, world, state=None, *, allow=(), batch=24, **sharding):
    made = [
        dataset.shard(rank, world, **sharding).iter_batches(batch_size=batch // world, epoch=0)
        for rank in range(world)
    ]
    for loader in made if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)), allow=allow)
    return made


def run(ranks, steps):
    """The rows of each step over all ranks, and the ranks' states after them."""
    batches, states = zip(*(take(loader, steps) for loader in ranks), strict=True)
    return [sorted(flat(step)) for step in itertools.zip_longest(*batches, fillvalue=[])], states


def shares(stats, key="rows"):
    return {name: share[key] for name, share in stats.to_dict()["mixes"][-1]["datasets"].items()}


def test_names_and_the_form_of_the_weights_change_no_row():
    datasets = named(900, 2000, 40)
    expected = all_ids(fr.mix(list(datasets.values()), [1, 5, 2]))
    for weights in ([1, 5, 2], {"c": 2, "a": 1, "b": 5}, [(0, {"b": 5, "c": 2, "a": 1})]):
        assert all_ids(pickle.loads(pickle.dumps(fr.mix(datasets, weights)))) == expected


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        ({"a": 1}, ValueError, "'b' has no weight"),
        ({"a": 1, "b": 1, "x": 1}, ValueError, "names 'x'"),
        ([1], ValueError, "one weight for each"),
        ([], ValueError, "one weight for each"),
        (1, TypeError, "a list or a dict"),
        ([(5, [1, 1])], ValueError, "begins at row 0"),
        ([(0, [1, 1]), (9, [1, 2]), (9, [2, 1])], ValueError, "must rise"),
        ([(0, [1, 1]), (9, [0, 0])], ValueError, "from row 9.*positive weight"),
        ([(0, [1, 1]), (9, [1, -1])], ValueError, "not negative"),
        ([(0, [1, 1]), (9.5, [1, 2])], TypeError, "rows_so_far must be an integer"),
        ([(0, [1, 1]), 3], TypeError, "a schedule is a list"),
        ([1e308, 1e308], ValueError, "finite"),
    ],
)
def test_bad_weights_are_refused(weights, error, message):
    with pytest.raises(error, match=message):
        fr.mix(named(1, 1), weights)


def test_weights_by_name_need_names():
    with pytest.raises(ValueError, match="datasets by name"):
        fr.mix([fr.range(1)], {"a": 1})


def test_each_phase_has_its_rows_in_its_proportions():
    schedule = [(0, [1, 0, 0]), (1500, [1, 3, 0]), (1900, [0, 0, 1]), (2e3, [1, 0, 1])]
    rows = all_ids(fr.mix(endless(9000, 9000, 9000), schedule).limit(5000))
    found = [sources(rows[a:b]) for a, b in itertools.pairwise([0, 1500, 1900, 2000, 5000])]
    assert found[0] == "a" * 1500 and found[2] == "c" * 100
    assert collections.Counter(found[1]) == {"a": 100, "b": 300}
    assert found[3].count("a") == pytest.approx(1500, abs=25) and "b" not in found[3]
    assert sorted(rows) == every_id(*map(sources(rows).count, "abc"))


def test_a_phase_lasts_while_one_of_its_datasets_has_rows():
    schedule = [(0, [1, 1, 0]), (300, [0, 1, 0]), (10**4, [0, 0, 1])]
    dataset = fr.mix(named(20, 500, 70), schedule)
    rows = all_ids(dataset)
    assert sources(rows).endswith("b" * 220 + "c" * 70)
    assert sorted(rows) == every_id(20, 500, 70) and dataset.count() == 590


def test_a_dataset_of_weight_0_is_not_read_and_does_not_count():
    def fail(row):
        raise AssertionError("it was read")

    datasets = named(101, 50, 33)
    dataset = fr.mix(datasets | {"b": datasets["b"].map(fail)}, {"a": 1, "b": 0, "c": 1})
    ranks = loaders(dataset, 3, batch=3, remainder="pad")
    assert [len(loader) for loader in ranks] == [45] * 3
    assert set(flat(run(ranks, 99)[0])) == set(every_id(101, 0, 33))


def test_equal_shards_refuse_a_schedule_that_leaves_the_count_to_the_draws():
    dataset = fr.mix(named(500, 500), [(0, [1, 1]), (100, [0, 1])])
    with pytest.raises(ValueError, match="rows_per_rank"):
        list(loaders(dataset, 2)[0])


CURRICULUM = [(0, [1, 0, 0]), (24 * 5 + 7, [0, 1, 0]), (24 * 120 + 1, [0, 0, 1])]


@pytest.mark.parametrize("streams", [None, 12])
@pytest.mark.parametrize("counted", [True, False])
def test_a_schedule_counts_the_rows_of_all_ranks_through_resumes(streams, counted):
    datasets = named(300, 3000, 300)
    if not counted:
        datasets["a"] = datasets["a"].filter(lambda row: True)
    datasets = {name: rows.repeat() for name, rows in datasets.items()}
    dataset = fr.mix(datasets, CURRICULUM)
    steps, state = [], None
    for world, count in [(2, 3), (3, 4), (1, 20), (4, 96)]:
        more, states = run(loaders(dataset, world, state, streams=streams), count)
        steps, state = steps + more, states[-1] if counted else states
    assert sources(flat(steps)) == "a" * 127 + "b" * (2881 - 127) + "c" * (24 * 123 - 2881)
    assert len(set(flat(steps))) == 24 * 123 or not counted
    if streams:
        assert steps == run(loaders(dataset, 1, streams=streams), 123)[0]


@pytest.mark.parametrize("streams", [None, 4])
def test_seek_finds_its_batch_in_any_phase(streams):
    schedule = [(0, [3, 1, 0]), (2500, [0, 1, 1]), (2600, [1, 1, 5]), (9000, [1, 2, 1])]
    dataset = fr.mix(named(3000, 700, 6000), schedule)
    expected = ids(loaders(dataset, 2, batch=194, streams=streams)[1])
    for batch in (1, 12, 13, 14, 30, 47):
        loader = loaders(dataset, 2, batch=194, streams=streams)[1]
        loader.seek(batch)
        assert ids(loader) == expected[batch:]


def test_other_weights_need_allow():
    _, state = take(fr.mix(named(99, 99), [1, 1]).iter_batches(batch_size=5), 1)
    loader = fr.mix(named(99, 99), [1, 2]).iter_batches()
    with pytest.raises(ValueError, match=r"'0: 1 1' and has '0: 1 2'.*allow=\['weights'\]"):
        loader.load_state_dict(state)
    with pytest.raises(ValueError, match="must be one of 'weights'"):
        loader.load_state_dict(state, allow=["seed"])
    for other, message in [
        (fr.mix(named(99, 99), [1, 2], seed=1), "another plan"),
        (fr.mix(named(99, 98), [1, 2]), "another plan|other data"),
        (fr.mix(list(named(99, 99).values()), [1, 0]), "name them"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.iter_batches().load_state_dict(state, allow=WEIGHTS)


def test_the_weights_of_rows_that_were_permuted_whole_cannot_change():
    def loader(weights):
        return fr.mix(named(50, 50), weights).shuffle(window="all").iter_batches(batch_size=5)

    with pytest.raises(ValueError, match="another plan"):
        loader([1, 2]).load_state_dict(take(loader([1, 1]), 1)[1], allow=WEIGHTS)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(
    ("world", "streams"), [pytest.param(2, None, marks=pytest.mark.local_only), (3, None), (4, 12)]
)
def test_new_weights_hold_from_the_very_next_row(world, streams):
    datasets = {name: with_function(rows) for name, rows in endless(5000, 5000).items()}
    before, states = run(loaders(fr.mix(datasets, [1, 0]), 2, streams=streams), 3)
    # A schedule goes on counting.
    dataset = fr.mix(datasets, [(0, [0, 1]), (24 * 5 + 1, [1, 0])])
    after, _ = run(loaders(dataset, world, states[0], allow=WEIGHTS, streams=streams), 4)
    assert sources(flat(after)) == "b" * 48 + "a" * 23 + "b" + "a" * 24
    assert len(set(flat(before + after))) == 24 * 7


LATER_STEPS = {
    "none": lambda mixed: mixed,
    "shuffle": lambda mixed: mixed.shuffle(window=70),
    "function": lambda mixed: with_function(mixed, batch_size=50),
    "filter": lambda mixed: mixed.filter(lambda row: True).shuffle(window=30),
    "window": lambda mixed: sort_within(mixed.select_columns(["id"]), "id", window=45),
    "repeat": lambda mixed: mixed.repeat(2).shuffle(window=400),
    "union": lambda mixed: mixed.union(fr.range(0)).shuffle(window=90),
    "mix": lambda mixed: fr.mix([mixed.shuffle(window=33), fr.range(0)], [1, 1]),
}


@pytest.mark.parametrize("name", LATER_STEPS)
@pytest.mark.parametrize(("streams", "remainder"), [(None, "keep"), (None, "drop"), (6, "drop")])
def test_no_row_is_lost_or_repeated_as_weights_and_ranks_change(name, streams, remainder):
    if name == "filter":
        remainder = "keep"
    rng = random.Random(f"{name} {streams} {remainder}")
    sizes = (1500, 600, 300)
    datasets = {key: rows.shuffle(window=50) for key, rows in named(*sizes).items()}
    rows, state, world, weights = [], None, 2, [1, 1, 1]
    for steps in [*(rng.choice([0, 1, 3, 7]) for _ in range(5)), 999]:
        dataset = LATER_STEPS[name](fr.mix(datasets, weights))
        ranks = loaders(
            dataset, world, state, allow=WEIGHTS, batch=60, streams=streams, remainder=remainder
        )
        seen, states = run(ranks, steps)
        rows += flat(seen)
        is_counted = "legs" in json.dumps(states[-1])
        state = states[-1] if is_counted and rng.random() < 0.5 else states
        world = rng.choice([world, world, 1, 2, 3])
        first, last = ([rng.randint(least, 9) for _ in sizes] for least in (0, 1))
        first[0] += 1
        weights = rng.choice([weights, last, [(0, first), (rng.randint(1, 2000), last)]])
    assert sorted(rows) == sorted(every_id(*sizes) * (2 if name == "repeat" else 1))


@pytest.mark.parametrize("name", ["none", "shuffle", "function"])
def test_after_new_weights_the_steps_are_the_same_at_any_world_size(name):
    def dataset(weights):
        return LATER_STEPS[name](fr.mix(endless(700, 900), weights))

    _, states = run(loaders(dataset([1, 4]), 2, streams=6), 5)
    expected, _ = run(loaders(dataset([3, 1]), 1, states, allow=WEIGHTS, streams=6), 40)
    steps, states = run(loaders(dataset([3, 1]), 2, states, allow=WEIGHTS, streams=6), 2)
    steps += run(loaders(dataset([3, 1]), 3, states[1], streams=6), 38)[0]
    assert steps == expected


def test_a_begun_window_is_finished_as_it_was_made_and_the_next_epoch_is_new():
    def loader(weights):
        return fr.mix(named(500, 500), weights).shuffle(window=100).iter_batches(batch_size=10)

    old = ids(loader([1, 1]))
    resumed = loader([1, 0])
    resumed.load_state_dict(take(loader([1, 1]), 13)[1], allow=WEIGHTS)
    rest = ids(resumed)
    assert rest[:7] == old[13:20] and set(sources(flat(rest[7:]))) == {"a"}
    fresh = loader([1, 0])
    fresh.set_epoch(1)
    assert ids(resumed) == ids(fresh)


def test_equal_shards_refuse_weights_that_change_their_count():
    _, states = run(loaders(fr.mix(named(200, 200), [1, 1]), 2), 1)
    with pytest.raises(ValueError, match="to or from 0"):
        loaders(fr.mix(named(200, 200), [1, 0]), 2, states, allow=WEIGHTS)


def test_a_torch_dataset_passes_allow_to_its_copies():
    pytest.importorskip("torch")
    before, state = take(fr.mix(named(50, 50), [1, 0]).iter_batches(batch_size=5), 2)
    dataset = fr.mix(named(50, 50), [1, 1]).to_torch(batch_size=5)
    dataset.load_state_dict(state, allow=WEIGHTS)
    assert sorted(flat(before + ids(pickle.loads(pickle.dumps(dataset))))) == every_id(50, 50)


def with_tokens(row):
    return row | {"input_ids": [7] * (row["id"] % 5 + row["id"] // APART)}


@pytest.mark.parametrize("streams", [None, 64])
@pytest.mark.parametrize("later", [lambda rows: rows, with_function])
def test_the_shares_are_those_that_the_loop_received(streams, later):
    datasets = {name: rows.map(with_tokens) for name, rows in named(640, 640, 64).items()}
    dataset = later(fr.mix(datasets, {"a": 1, "b": 3, "c": 0}))
    state = None
    for world in (2, 2, 1):
        ranks = loaders(dataset, world, state, batch=100, streams=streams)
        seen, state = take(ranks[-1], 3)
        rows, tokens = dict.fromkeys("abc", 0), dict.fromkeys("abc", 0)
        for row, name in zip(flat(seen), sources(flat(seen)), strict=True):
            rows[name] += 1
            tokens[name] += len(with_tokens({"id": row})["input_ids"])
        stats = ranks[-1].stats()
        assert (shares(stats), shares(stats, "tokens")) == (rows, tokens)
        assert shares(stats, "token_share")["a"] == tokens["a"] / sum(tokens.values())


def test_the_report_shows_tokens_without_padding_and_names_as_text(tmp_path):
    def packed(segments):
        kind = pa.list_(pa.int32(), 4)
        columns = {"input_ids": [[5] * 4] * 10, "segment_ids": [segments] * 10}
        return fr.from_arrow(pa.table({k: pa.array(v, kind) for k, v in columns.items()}))

    name = "<b>web</b>\x1b"
    loader = fr.mix(
        {name: packed([1, 1, 2, 0]), "code": packed([1, 0, 0, 0])}, [1, 1]
    ).iter_batches()
    list(loader)
    assert shares(loader.stats(), "tokens") == {name: 30, "code": 10}
    assert "code 10 50.0% 10 25.0%" in " ".join(str(loader.stats()).split())
    loader.stats().save_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;web" in page and "75.0%" in page
    assert "<b>" not in page and "\x1b" not in page + str(loader.stats())


def test_unnamed_datasets_are_numbered_and_rows_may_have_no_tokens():
    dataset = fr.mix([fr.range(30), fr.range(9), fr.range(10)], [1, 0, 1])
    dataset.materialize()
    assert shares(dataset.stats()) == {"0": 30, "2": 10}
    assert shares(dataset.stats(), "tokens") == {"0": None, "2": None}


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
@pytest.mark.parametrize("window", [None, 3])
@pytest.mark.parametrize(("streams", "remainder"), [(None, "keep"), (6, "keep"), (12, "pad")])
def test_a_later_pack_loses_no_token_to_other_weights(strategy, window, streams, remainder):
    rng = random.Random(0)
    tokens = itertools.count(1)
    documents = {
        name: [list(itertools.islice(tokens, rng.randint(1, 40))) for _ in range(120)]
        for name in "ab"
    }
    datasets = {name: fr.from_arrow(pa.table({"id": each})) for name, each in documents.items()}
    rows, states = [], None
    for world, steps in [(2, 2), (2, 1), (3, 1), (3, 0), (3, 3), (1, 2), (1, 1), (2, 999)]:
        mixed = fr.mix(datasets, [rng.randint(1, 9), rng.randint(1, 9)])
        packed = (mixed.shuffle(window=window) if window else mixed).pack(
            "id", 16, strategy=strategy
        )
        ranks = loaders(
            packed, world, states, allow=WEIGHTS, batch=6, streams=streams, remainder=remainder
        )
        seen, states = run(ranks, steps)
        rows += flat(seen)
    every = list(range(1, next(tokens)))
    assert sorted(set(flat(rows)) - {0}) == every
    assert sum(map(bool, flat(rows))) <= len(every) + (11 * 16 if remainder == "pad" else 0)
