"""train_test_split(by=): a key's side follows from its value, the seed and the size alone."""

import datetime
import math
import pickle
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import all_ids
from support.key_hash import is_test_key

NUMBERS = [*range(-100, 100), None]
NATURALS = [*range(120), None]
WORDS = [*(f"üser {n}" * (n % 5) for n in range(100)), None]
DAYS = [*(datetime.datetime(1969, 11, 1) + datetime.timedelta(n) for n in range(100)), None]
SECONDS = [*(datetime.timedelta(seconds=n) for n in range(-50, 50)), None]
CLOCK = [*(datetime.time(n % 24, n % 60, n % 7) for n in range(100)), None]
PAIRS = [*([n, None if n % 9 == 0 else n % 4] for n in range(100)), None]


def held_out(*columns, size=0.4, seed=7):
    """Whether each row is on the test side. The first row is sliced off, to give offsets."""
    names = [f"key {n}" for n in range(len(columns))]
    padded = [pa.concat_arrays([column[:1], column]) for column in columns]
    table = pa.table([np.arange(-1, len(columns[0])), *padded], ["id", *names]).slice(1)
    sides = fr.from_arrow(table).train_test_split(size, seed=seed, by=names)
    train, test = (side.select_columns("id").to_arrow()["id"].to_pylist() for side in sides)
    assert sorted(train + test) == list(range(len(table)))
    return [n in test for n in range(len(table))]


def test_the_hash_never_changes():
    def test_keys(keys):
        return [key for key, side in zip(keys, held_out(pa.array(keys)), strict=True) if side]

    assert test_keys([*range(-8, 9), None]) == [-4, -3, 0, 6, 8]
    assert test_keys([n / 8 + 1 / 16 for n in range(8)]) == [0.0625, 0.6875, 0.8125]
    assert "".join(test_keys(list("abcdefghijklmnopqrstuvwxyz"))) == "chilnsvwyz"
    assert [day.day for day in test_keys(DAYS[:16])] == [3, 6, 7, 10, 12, 13]
    assert [pair[0] for pair in test_keys(PAIRS[:16])] == [2, 6, 7, 14]
    structs = test_keys([{"a": n, "b": "x"} for n in range(16)])
    assert [row["a"] for row in structs] == [0, 1, 2, 7, 9, 10, 13]
    decimals = test_keys([Decimal(10**25 + n) for n in range(16)])
    assert [int(n) % 100 for n in decimals] == [1, 2, 3, 5, 9, 12]


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([*NUMBERS, -(2**63), 2**63 - 1]),
        pa.array([2**63 + n for n in range(50)], pa.uint64()),
        pa.array([n / 7 for n in range(-50, 50)] + [math.inf, -math.inf, math.nan, 1e300, -0.0]),
        pa.array(WORDS),
    ],
    ids=lambda keys: str(keys.type),
)
def test_the_side_is_that_of_a_plain_implementation(keys):
    values = keys.to_pylist()
    assert held_out(keys) == [is_test_key([value], 0.4, 7) for value in values]
    assert held_out(keys, keys[::-1], size=0.7, seed=-1) == [
        is_test_key(pair, 0.7, -1) for pair in zip(values, values[::-1], strict=True)
    ]


def casts(values, *types):
    return [pytest.param(values, pa.array(values).cast(kind), id=str(kind)) for kind in types]


def typed(values, *types):
    return [pytest.param(values, pa.array(values, kind), id=str(kind)) for kind in types]


EIGHTHS = [n / 8 for n in range(-50, 50)]
TENTHS = [Decimal(n) / 10 for n in range(-50, 50)]
IDS = [Decimal(10**30 + n) for n in range(100)]
UUIDS = [struct.pack("<QQ", n, n) for n in range(100)]
UNITS = ["s", "ms", "us", "ns"]


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        *casts(NUMBERS, "int8", "int16", "int32", "float16", "float32", "float64"),
        *casts(NATURALS, "uint8", "uint16", "uint32", "uint64"),
        *typed(NUMBERS, pa.decimal32(6, 2), pa.decimal64(9, 0), pa.decimal256(50, 20)),
        *casts(EIGHTHS, "float16", "float32", pa.decimal128(20, 9)),
        *typed(IDS, pa.decimal128(38, 3), pa.decimal256(70, 30)),
        *casts(WORDS, "large_string", "string_view", "binary", "large_binary", "binary_view"),
        *typed(UUIDS, pa.binary(16), pa.uuid()),
        *casts(DAYS, "date32", "date64", pa.timestamp("ms", "Asia/Tokyo")),
        *casts(DAYS, *map(pa.timestamp, UNITS)),
        *casts(SECONDS, *map(pa.duration, UNITS)),
        *casts(CLOCK, pa.time32("s"), pa.time32("ms"), pa.time64("ns")),
        *typed(
            PAIRS, pa.large_list(pa.int8()), pa.list_(pa.float32(), 2), pa.list_view(pa.int16())
        ),
        *typed(WORDS[::-1] * 2, pa.dictionary(pa.int8(), pa.string())),
        pytest.param(NUMBERS, pa.array(NUMBERS).dictionary_encode("encode"), id="a null entry"),
        pytest.param([float(n) for n in TENTHS], pa.array(TENTHS), id="decimal fractions"),
        pytest.param([0, 1, None], pa.array([False, True, None]), id="bool"),
        pytest.param([0, None, None, 1], pa.array([-0.0, math.nan, None, 1]), id="-0 and NaN"),
        pytest.param([None, 1], pa.array([None, 1], "float32"), id="null"),
        pytest.param(
            [{"a": n, "b": str(n)} for n in range(100)],
            pa.array([{"c": None, "b": str(n), "a": float(n)} for n in range(100)]),
            id="struct",
        ),
    ],
)
def test_equal_keys_are_on_one_side_however_they_are_stored(values, stored):
    for seed in range(1 if len(values) > 20 else 8):
        sides = held_out(pa.array(values), seed=seed)
        assert held_out(stored, seed=seed) == sides
    assert len(values) < 20 or 0.15 < np.mean(sides) < 0.65


def test_a_column_of_nothing_but_nulls_is_where_nulls_are():
    for seed in range(8):
        assert held_out(pa.nulls(2), seed=seed) == [is_test_key([None], 0.4, seed)] * 2


def users(count=4000, name="user"):
    return fr.from_numpy({"id": np.arange(count), name: np.arange(count) // 2})


def keys_of(ds):
    return {n // 2 for n in all_ids(ds)}


def test_a_larger_test_side_has_all_the_keys_of_a_smaller_one():
    small, large = (keys_of(users().train_test_split(size, by="user")[1]) for size in (0.1, 0.3))
    assert small < large and 150 < len(small) < 250 and 520 < len(large) < 680


def test_the_seed_is_fixed_when_the_method_is_called():
    test = users().with_options(seed=3).train_test_split(0.3, by="user")[1]
    same = users().train_test_split(0.3, by="user", seed=3)[1]
    assert keys_of(pickle.loads(pickle.dumps(test.with_options(seed=4)))) == keys_of(same)
    assert keys_of(same) != keys_of(users().train_test_split(0.3, by="user")[1])


@pytest.mark.parametrize(
    "before",
    [
        lambda ds: ds.shuffle(window=100).repeat(2),
        lambda ds: ds.map_batches(lambda batch: {**batch, "user": batch["user"].astype("f4")}),
        lambda ds: ds.flat_map(lambda row: [row] * (1 + row["id"] % 2)),
        lambda ds: fr.mix([ds, ds], [1, 2]).limit(10**6),
        lambda ds: ds.train_test_split(0.5)[0].union(ds),
        lambda ds: ds.train_test_split(0.5, by="id")[0].union(ds),
        lambda ds: ds.train_test_split(0.5, by="user", seed=1)[0].union(ds),
    ],
)
@pytest.mark.ray_sample(every=2)
def test_other_steps_move_no_key(before, backend):
    test = before(users(400)).train_test_split(0.3, by="user")[1]
    assert keys_of(test) == {n for n in range(200) if is_test_key([n], 0.3, 0)}


@pytest.mark.parametrize(
    ("between", "name"),
    [
        (lambda ds: ds, "user"),
        (lambda ds: ds.shuffle().map_batches(lambda batch: batch), "user"),
        (lambda ds: ds.rename_columns({"user": "who"}).cast({"who": "int32"}), "who"),
        (lambda ds: ds.with_column("who", pc.field("user")), "who"),
    ],
)
@pytest.mark.parametrize("side", [0, 1])
def test_a_side_can_be_split_again_with_the_same_seed(between, name, side):
    whole = between(users().train_test_split(0.3, by="user")[side])
    train, test = map(keys_of, whole.train_test_split(0.3, by=name))
    assert train | test == keys_of(whole) and not train & test
    assert 0.24 < len(test) / len(train | test) < 0.36


def test_ranks_get_equal_shards_of_a_side(tmp_path, backend):
    table = users(1000).to_arrow()
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=130)
    train = fr.read_parquet(tmp_path).train_test_split(0.3, by="user")[0].drop_columns("user")
    expected = [n for n in range(1000) if not is_test_key([n // 2], 0.3, 0)]
    loaders = [train.shuffle().shard(rank, 2).iter_batches(batch_size=1) for rank in range(2)]
    assert [len(loader) for loader in loaders] == [len(expected) // 2] * 2
    assert sorted(batch["id"][0] for loader in loaders for batch in loader) == expected


def test_bad_arguments_are_explained():
    with pytest.raises(fr.UsageError, match="by must name at least one column"):
        users().train_test_split(0.5, by=[])
    with pytest.raises(TypeError, match="by must be a column name"):
        users().train_test_split(0.5, by=pc.field("user"))
    with pytest.raises(fr.UsageError, match="test_size is a share"):
        users().train_test_split(1, by="user")
    with pytest.raises(fr.SchemaError, match=r"train_test_split.*'usr'"):
        users().train_test_split(0.5, by="usr")[0].schema()
    maps = pa.table({"key": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))})
    with pytest.raises(fr.SchemaError, match=r"column 'key'.*map<.*cannot be keys"):
        fr.from_arrow(maps).train_test_split(0.5, by="key")[0].schema()
