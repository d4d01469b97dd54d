import collections
import os
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import flat
from support.sequences import (
    batches,
    check_resumes_at_every_step,
    concatenated,
    documents_of,
    fitted_best,
    log_normal,
    steps,
    stored,
    tokens_in,
)

CASES = int(os.environ.get("FEEDRAIL_PROPERTY_CASES", 1000)) // 40
STRATEGIES = {"concat": concatenated, "best_fit": fitted_best}
DOCUMENTS = documents_of([n * 7 % 23 for n in range(90)])
TOKENS = flat(DOCUMENTS)


@pytest.fixture(params=STRATEGIES)
def strategy(request):
    return request.param


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("documents"), DOCUMENTS)


def rows(ds):
    return ds.to_arrow().to_pydict()


def expected(strategy, documents, length, separator=None, pad=0):
    end = [] if separator is None else [separator]
    packed = STRATEGIES[strategy]([each + end for each in documents if each is not None], length)

    def column(values_of, filler):
        made = [flat(values_of(n, part) for n, part in enumerate(row, 1)) for row in packed]
        return [row + [filler] * (length - len(row)) for row in made]

    return {
        "ids": column(lambda _, part: part, pad),
        "position_ids": column(lambda _, part: range(len(part)), 0),
        "segment_ids": column(lambda n, part: [n] * len(part), 0),
    }


BEFORE = [
    lambda ds: ds,
    lambda ds: ds.shuffle(window=9),
    lambda ds: ds.shuffle(window="all"),
    lambda ds: ds.filter(expr=pc.field("n") != 3).shuffle().repeat(2),
    lambda ds: ds.map_batches(lambda batch: batch, batch_size=4, batch_format="pyarrow"),
    lambda ds: fr.mix([ds, ds.limit(5)], [2, 1]),
]


@pytest.mark.parametrize("seed", range(CASES))
def test_rows_are_those_of_plain_python_from_every_step(seed, strategy, tmp_path):
    rng = random.Random(seed)
    length, separator = rng.choice([1, 5, 8, 16]), rng.choice([None, -1])
    sizes = [None, 0, 1, 2, 3, length - 1, length, length + 1, 2 * length, 3 * length + 2]
    documents = documents_of(rng.choices(sizes, k=rng.randint(1, 25)))
    ds = BEFORE[seed % len(BEFORE)](stored(tmp_path, documents, rng.randint(1, 9)))
    packed = ds.pack(
        "ids", length, strategy=strategy, separator=separator, pad_value=-2, positions=True,
        segments=True,
    )  # fmt: skip
    given = check_resumes_at_every_step(packed, batch_size=rng.randint(1, 3))
    wanted = expected(strategy, rows(ds)["ids"], length, separator, -2)
    assert {name: flat(batch[name] for batch in given) for name in wanted} == wanted
    assert packed.count() == len(wanted["ids"])


def test_it_runs_on_each_back_end_and_in_a_copy(backend, strategy, source):
    packed = source.pack("ids", 16, strategy=strategy, positions=True, segments=True)
    assert rows(pickle.loads(pickle.dumps(packed))) == expected(strategy, DOCUMENTS, 16)
    assert packed.schema() == packed.to_arrow().schema
    assert packed.take_batch(3)["ids"].shape == (3, 16)


def test_many_blocks_and_windows_lose_nothing_and_resume_anywhere(strategy):
    table = log_normal(6_000, 700, 1)
    offsets = table["ids"].chunk(0).offsets
    ids = pa.ListArray.from_arrays(offsets, np.arange(1, offsets[-1].as_py() + 1, dtype="i4"))
    packed = fr.from_arrow(pa.table({"ids": ids})).shuffle().pack("ids", 512, strategy=strategy)
    # The second shuffle's windows end with the packed blocks.
    for ds in (packed, packed.shuffle()):
        loader = ds.iter_batches(batch_size=1000, epoch=0)
        whole = [(batch["ids"], loader.state_dict()) for batch in loader]
        tokens = np.concatenate([batch for batch, _ in whole]).ravel()
        assert np.array_equal(np.sort(tokens[tokens > 0]), ids.values)
        for done, (_, state) in enumerate(whole[:-1], 1):
            assert len(str(state)) < 1500
            loader.load_state_dict(state)
            assert np.array_equal(next(iter(loader))["ids"], whole[done][0])


@pytest.mark.parametrize("sigma", [0.5, 1, 1.5])
@pytest.mark.parametrize("streams", [None, 16])
def test_best_fit_fills_98_percent_on_log_normal_lengths(sigma, streams):
    ds = fr.from_arrow(log_normal(12_000, 600, sigma)).pack("ids", 2048, strategy="best_fit")
    ds = ds.shard(0, 1, streams=streams, remainder="keep")
    assert np.concatenate([batch["ids"] for batch in ds.iter_batches()]).mean() >= 0.98


def test_columns_are_packed_alike_with_their_own_types_and_fillers(strategy):
    table = pa.table(
        {
            "ids": pa.array([[1, 2, 3], [4], [5, 6]], pa.large_list(pa.uint16())),
            "loss": [[True, False, True], [False], [True, True]],
            "weight": pa.array([[0.5, 1.5, 2.5], [3.5], [4.5, 5.5]], pa.list_(pa.float32())),
            "other": ["a", "b", "c"],
        }
    )
    packed = fr.from_arrow(table).pack(
        ["ids", "loss", "weight"],
        10,
        strategy=strategy,
        separator={"ids": 50256, "loss": True, "weight": 0},
        pad_value={"weight": -1},
    )
    assert rows(packed) == {
        "ids": [[1, 2, 3, 50256, 4, 50256, 5, 6, 50256, 0]],
        "loss": [[True, False, True, True, False, True, True, True, True, False]],
        "weight": [[0.5, 1.5, 2.5, 0, 3.5, 0, 4.5, 5.5, 0, -1]],
    }
    assert [str(field.type.value_type) for field in packed.schema()] == ["uint16", "bool", "float"]


@pytest.mark.parametrize("make", [list, np.array])
def test_a_functions_results_are_packed_whatever_layout_each_block_has(strategy, make):
    documents = [[1, 2], [3, 4], None, [5], [6, 7, 8], None]
    ds = fr.range(6, override_num_blocks=3).map(
        lambda row: {"ids": documents[row["id"]] and make(documents[row["id"]])}
    )
    packed = ds.pack("ids", 4, strategy=strategy)
    assert rows(packed)["ids"] == expected(strategy, documents, 4)["ids"]


def test_no_documents_give_no_rows_but_the_columns(strategy, source):
    for ds in (source.limit(0), source.limit(1), source.limit(1).map(lambda row: row)):
        table = ds.pack("ids", 4, strategy=strategy, segments=True).to_arrow()
        assert (table.num_rows, table.column_names) == (0, ["ids", "segment_ids"])


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        (["a", "short"], {}, fr.DataError, "2 values in 'a' but 1 values in 'short'"),
        (["a", "null"], {}, fr.DataError, "2 values in 'a' but a null in 'null'"),
        ("hole", {}, fr.DataError, "has a null among them in 'hole'"),
        ("text", {}, fr.SchemaError, r"tokenize\(\) first"),
        ("missing", {}, fr.SchemaError, "missing"),
        ("a", {"separator": 300}, fr.SchemaError, "separator 300 does not fit .* uint8"),
        ("a", {"pad_value": -1}, fr.SchemaError, "pad_value -1 does not fit"),
        ("a", {"pad_value": 0.5}, fr.SchemaError, "pad_value 0.5 does not fit"),
        (["a", "flag"], {"separator": 2}, fr.SchemaError, "separator 2 does not fit .* bool"),
        (["a", "flag"], {"separator": {"a": 2}}, ValueError, "one for each"),
        ("a", {"pad_value": {"b": 2}}, ValueError, "names 'b'"),
        ("a", {"separator": "</s>"}, TypeError, "must be a number"),
    ],
)
def test_what_cannot_be_packed_is_an_error(strategy, columns, options, error, message):
    table = pa.table(
        {
            "a": pa.array([[1, 2]], pa.list_(pa.uint8())),
            "short": [[1]],
            "null": pa.array([None], pa.list_(pa.int8())),
            "hole": [[1, None]],
            "text": ["a"],
            "flag": [[True, False]],
        }
    )
    with pytest.raises(error, match=message):
        fr.from_arrow(table).pack(columns, 4, strategy=strategy, **options).take_all()


def test_a_document_that_has_shrunk_since_the_state_is_an_error():
    length = [9]
    ds = fr.range(2).map(lambda _: {"ids": [1] * length[0]}).pack("ids", 4)
    state = steps(ds, most=1, batch_size=1)[0][1]
    length[0] = 3
    with pytest.raises(ValueError, match="shorter now"):
        batches(ds, state)


@pytest.mark.parametrize("remainder", ["drop", "pad"])
@pytest.mark.parametrize(("world", "streams"), [(3, None), (7, None), (2, 8), (1, 12), (70, None)])
def test_ranks_get_equally_many_rows_of_a_finite_epoch(strategy, source, remainder, world, streams):
    packed = source.shuffle().pack("ids", 16, strategy=strategy)
    whole = flat(batch["ids"] for batch in batches(packed))
    shares = [
        rows(packed.shard(rank, world, remainder=remainder, streams=streams, mask_column="valid"))
        for rank in range(world)
    ]
    turn = streams or world
    total = (len(whole) + (turn - 1) * (remainder == "pad")) // turn * turn
    assert {len(share["ids"]) for share in shares} == {total // world}
    in_turn = flat(
        zip(*(zip(share["ids"], share["valid"], strict=True) for share in shares), strict=True)
    )
    assert [row for row, valid in in_turn if valid] == whole[:total]


@pytest.mark.parametrize("options", [{}, {"streams": 6}, {"streams": 12, "remainder": "pad"}])
def test_a_rank_resumes_a_finite_epoch_at_every_step(strategy, source, options):
    ds = source.shuffle(window=20).pack("ids", 16, strategy=strategy).shard(1, 3, **options)
    assert len(check_resumes_at_every_step(ds, batch_size=1)) > 15


def test_a_limit_after_shard_is_for_each_rank(strategy, source):
    packed = source.pack("ids", 16, strategy=strategy)
    shares = [rows(packed.shard(rank, 2).limit(5))["ids"] for rank in range(2)]
    assert flat(zip(*shares, strict=True)) == rows(packed)["ids"][:10]


@pytest.mark.parametrize("remainder", ["pad", "keep"])
@pytest.mark.parametrize("seed", range(6))
def test_each_token_comes_once_across_changes_of_the_world_size(strategy, source, remainder, seed):
    rng = random.Random(seed)
    packed = BEFORE[seed % 3](source).pack("ids", 4, strategy=strategy)
    state, seen = None, []
    for most in (rng.randint(1, 5), 1, 1, None):
        world = rng.randint(1, 6)
        ranks = [
            steps(
                packed.shard(rank, world, remainder=remainder, mask_column="valid"),
                state,
                most,
                batch_size=1,
            )
            for rank in range(world)
        ]
        seen += tokens_in(
            batch for given in ranks for batch, _ in given if batch["valid"] == [True]
        )
        state = [given[-1][1] for given in ranks]
        if remainder == "pad":  # Any one state stands for all.
            state = rng.choice(state)
    assert sorted(seen) == TOKENS


@pytest.mark.parametrize("endless", [True, False])
def test_streams_give_the_same_steps_at_every_world_size(strategy, source, endless):
    documents = source.shuffle().repeat(None if endless else 2)
    packed = documents.pack("ids", 16, strategy=strategy, separator=-1)

    def run(world, state, most):
        ranks = [
            steps(packed.shard(rank, world, streams=4), state, most, batch_size=8 // world)
            for rank in range(world)
        ]
        given = [
            sorted(flat(batch["ids"] for batch, _ in step)) for step in zip(*ranks, strict=True)
        ]
        return given, [each[-1][1] for each in ranks]

    whole, _ = run(1, None, 6)
    before, state = run(2, None, 2)
    for world in (1, 4):
        assert before + run(world, state, 4)[0] == whole


def test_an_endless_plan_is_shared_out_at_the_sources(strategy, source):
    endless = source.repeat().pack("ids", 16, strategy=strategy)
    for ds in (endless.limit(30).shard(0, 3), endless.shard(0, 3, rows_per_rank=10)):
        assert "at the sources" in ds.explain()
        assert len(ds.iter_batches(batch_size=1)) == len(rows(ds)["ids"]) == 10
    firsts = [tokens_in(batches(endless.shard(rank, 3), most=1, batch_size=5)) for rank in range(3)]
    assert max(collections.Counter(flat(map(set, firsts))).values()) == 1


def test_states_of_different_steps_are_refused_at_another_world_size(source):
    packed = source.pack("ids", 16)
    states = [steps(packed.shard(n, 2), most=1 + n, batch_size=1)[-1][1] for n in range(2)]
    with pytest.raises(ValueError, match="different steps"):
        batches(packed.shard(0, 3), states)


@pytest.mark.parametrize("remainder", ["drop", "pad"])
def test_a_limit_for_each_rank_must_fit_its_streams(source, remainder):
    share = source.pack("ids", 4).shard(0, 2, streams=8, remainder=remainder)
    assert share.limit(4).count() == 4
    with pytest.raises(ValueError, match=r"limit\(5\) follows shard.* 4 streams"):
        share.limit(5).count()


def test_ranks_take_turns_at_fewer_documents_than_they_are(strategy):
    ds = fr.from_items([{"ids": [1, 2]}, {"ids": [3, 4]}]).pack("ids", 2, strategy=strategy)
    given = [batches(ds.repeat().shard(rank, 5), most=1, batch_size=4) for rank in range(5)]
    assert sorted(tokens_in(flat(given))) == sorted([1, 2, 3, 4] * 10)


def test_the_sides_of_a_split_share_no_token_whatever_follows_them():
    offsets = log_normal(3_000, 700, 1)["ids"].chunk(0).offsets
    ids = pa.ListArray.from_arrays(offsets, np.arange(1, offsets[-1].as_py() + 1, dtype="i4"))
    packed = fr.from_arrow(pa.table({"ids": ids})).pack("ids", 2048, strategy="best_fit")
    train, test = packed.train_test_split(0.2)
    mixed = fr.mix({"train": train, "a": test, "b": test, "c": test}, [1, 0, 0, 0])
    tokens = np.concatenate([b["ids"] for ds in (mixed, test) for b in ds.iter_batches()]).ravel()
    assert np.array_equal(np.sort(tokens[tokens > 0]), ids.values)
    with pytest.raises(ValueError, match=r"follows limit\(\) or pack\(\)"):
        train.repeat().shard(0, 2).take(1)


def test_a_default_shuffle_mixes_the_rows_of_long_documents():
    book = pa.array([np.arange(1 << 20, dtype="i4")] * 2)
    rows = fr.from_arrow(pa.table({"ids": book})).pack("ids", 1024).shuffle().take_batch(100)
    assert np.ptp(rows["ids"][:, 0]) > 1 << 19


def test_whole_blocks_of_equal_shards_go_by_the_size_of_packed_rows():
    tiny = fr.from_arrow(log_normal(1 << 20, 3, 0.1)).pack("ids", 4096).shard(0, 2)
    with tiny.iter_batches(batch_size=None) as loader:
        assert next(iter(loader))["ids"].nbytes <= 4 << 20


def test_best_fit_holds_fewer_rows_if_they_are_long():
    table = log_normal(400, 5_000, 0.5)
    documents = fr.from_arrow(pa.concat_tables([table] * 14))
    packed = documents.pack("ids", 1 << 17, strategy="best_fit")
    assert packed.with_options(memory_limit="80MiB").take_batch(1)["ids"].mean() > 0.98
    with pytest.raises(ValueError, match=r"memory_limit='\d+MiB'\), or pack before"):
        packed.with_options(memory_limit="16MiB").take(1)


def test_a_permutation_of_packed_rows_is_dealt_too(source):
    packed = source.shuffle().pack("ids", 16).shuffle(window="all")
    whole = flat(batch["ids"] for batch in batches(packed))
    shares = [flat(batch["ids"] for batch in batches(packed.shard(rank, 2))) for rank in range(2)]
    assert flat(zip(*shares, strict=True)) == whole[: len(whole) // 2 * 2]


def test_no_row_comes_twice_after_a_state_from_within_a_turn_of_the_new_ranks(source):
    packed, state, seen = source.pack("ids", 16), None, []
    for world, most in ((2, 1), (4, 1), (1, 3), (8, None)):
        for rank in range(world):
            ds = packed.shard(rank, world, streams=8, remainder="pad", mask_column="valid")
            given = steps(ds, state, most, batch_size=1)
            seen += tokens_in(batch for batch, _ in given if batch["valid"] == [True])
        state = given[-1][1]
    assert sorted(seen) == TOKENS
