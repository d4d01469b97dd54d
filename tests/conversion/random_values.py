"""Seeded random Arrow types with values, random Python samples, and a strict comparison."""

import datetime as dt
import decimal
import math
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa

INTEGERS = [pa.int8(), pa.uint8(), pa.int16(), pa.int32(), pa.uint32(), pa.int64(), pa.uint64()]
LEAVES = [
    *INTEGERS,
    *(pa.bool_(), pa.float16(), pa.float32(), pa.float64(), pa.string(), pa.large_string()),
    *(pa.binary(), pa.binary(3), pa.date32(), pa.date64(), pa.time32("s"), pa.time64("us")),
    *(pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("ms", "Asia/Tokyo"), pa.duration("ns")),
    pa.decimal128(20, 3),
]
WORDS = ["", "a", "7", "é\0z", "null", "two words", '"\n\\']


def random_type(rng, depth=3):
    choice = rng.randrange(8) if depth else 0
    if choice < 3:
        return rng.choice(LEAVES)
    inner = random_type(rng, depth - 1)
    if choice < 6:
        return [pa.list_(inner), pa.large_list(inner), pa.list_(inner, 2)][choice - 3]
    if choice == 6:
        return pa.struct({"a": inner, "b": random_type(rng, depth - 1)})
    return pa.map_(pa.string(), inner)


def random_value(rng, kind, nulls):
    """A Python value that `pa.array` takes exactly for that type."""
    if rng.random() < nulls:
        return None
    if pa.types.is_map(kind):
        keys = rng.sample(WORDS, rng.randrange(3))
        return [(key, random_value(rng, kind.item_type, nulls)) for key in keys]
    if pa.types.is_struct(kind):
        return {field.name: random_value(rng, field.type, nulls) for field in kind}
    if pa.types.is_nested(kind):
        length = getattr(kind, "list_size", None) or rng.randrange(4)
        return [random_value(rng, kind.value_type, nulls) for _ in range(length)]
    if pa.types.is_integer(kind):
        limits = np.iinfo(kind.to_pandas_dtype())
        return rng.choice([0, 1, limits.min, limits.max, rng.randint(limits.min, limits.max)])
    if pa.types.is_floating(kind):
        number = rng.choice([0.0, -0.0, 3.0, math.inf, rng.uniform(-100, 100)])
        return float(kind.to_pandas_dtype()(number))
    if pa.types.is_timestamp(kind):
        return pa.scalar(rng.randrange(-(10**9), 10**9), kind).as_py()
    return {
        pa.bool_(): rng.random() < 0.5,
        pa.string(): rng.choice(WORDS),
        pa.large_string(): rng.choice(WORDS),
        pa.binary(): rng.randbytes(rng.randrange(3)),
        pa.binary(3): rng.randbytes(2) + b"\0",
        pa.date32(): dt.date.fromordinal(rng.randint(1, 3_000_000)),
        pa.date64(): dt.date.fromordinal(rng.randint(1, 3_000_000)),
        pa.time32("s"): dt.time(rng.randrange(24), 5, 6),
        pa.time64("us"): dt.time(1, 2, 3, rng.randrange(10**6)),
        pa.duration("ns"): pd.Timedelta(rng.randrange(-(10**15), 10**15)),
        pa.decimal128(20, 3): decimal.Decimal(rng.randrange(-(10**19), 10**19)).scaleb(-3),
    }[kind]


def random_column(rng, rows=12):
    kind, nulls = random_type(rng), rng.choice([0, 0.25])
    values = [random_value(rng, kind, nulls) for _ in range(rows)]
    return values, pa.array(values, kind)


def random_json(rng, depth=3):
    choice = rng.randrange(8 if depth else 5)
    if choice < 5:
        return [None, rng.random() < 0.5, rng.randrange(10), rng.choice(WORDS), 2**70][choice]
    if choice == 5:
        return [random_json(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {key: random_json(rng, depth - 1) for key in sorted(rng.sample(WORDS, rng.randrange(3)))}


def random_sampler(rng, depth=3):
    """A function that makes samples of one structure, whose tensors vary in shape."""
    choice = rng.randrange(7 if depth else 4)
    if choice == 0:
        return rng.choice(
            [
                lambda: rng.choice(WORDS),
                lambda: rng.randrange(-5, 5),
                lambda: uuid.UUID(int=rng.getrandbits(128)),
                lambda: pd.Timestamp(rng.randrange(10**18) | 1, tz="Europe/Oslo"),
            ]
        )
    if choice < 4:
        dtype = rng.choice(["?", "u1", "i8", "f2", "f4", "M8[ns]"])
        ranks = rng.choice([[0], [1], [2], [3], [0, 1, 2]])
        sizes = rng.choice([[2], [2, 2, 2, 3], [0, 1, 2]])

        def tensor():
            shape = [rng.choice(sizes) for _ in range(rng.choice(ranks))]
            values = [rng.randrange(100) for _ in range(math.prod(shape))]
            return np.array(values, "i8").astype(dtype).reshape(shape)

        return tensor
    first, second = random_sampler(rng, depth - 1), random_sampler(rng, depth - 1)
    if choice == 4:
        return lambda: {"a": first(), "b": second()}
    if choice == 5:
        return lambda: ({"x": first()}, "label", second())
    return lambda: [first() for _ in range(rng.randrange(3))]


def described(value):
    """What tells values apart, where `==` would not or cannot."""
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(described, value))
    if isinstance(value, np.ndarray):
        return type(value), str(value.dtype), value.shape, value.tolist()
    if isinstance(value, dt.datetime):
        return value, value.utcoffset()
    if isinstance(value, dt.timedelta | decimal.Decimal):
        return value
    return type(value), repr(value)
