"""A loader state is refused for other arguments of a function, and for no other reason."""

import dataclasses
import datetime
import functools
import json
import os
import pickle
import re
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

import feedrail as fr
from feedrail._functions.arguments import digest_of_arguments
from feedrail._functions.digests import digest
from support import flat, ids, run_script

ROWS = fr.range(40)


def same(row, *args, **kwargs):
    return row


@dataclasses.dataclass
class Same:
    setting: object = None

    def __call__(self, row):
        return row


@dataclasses.dataclass(slots=True)
class Slotted:
    setting: object


def numbers(shard, setting=None):
    return {"id": np.arange(40)}


def state_of(dataset):
    loader = dataset.iter_batches(batch_size=10)
    batches = iter(loader)
    next(batches)
    return json.loads(json.dumps(loader.state_dict()))


def rest_of(dataset, state):
    loader = dataset.iter_batches(batch_size=10)
    loader.load_state_dict(state)
    return flat(ids(loader))


PLACES = {
    r"fn_args\[1\]": lambda x: ROWS.map(same, fn_args=(0, x)),
    r"fn_kwargs\['k'\]": lambda x: ROWS.filter(same, fn_kwargs={"k": x}),
    r"fn_constructor_args\[0\]": lambda x: ROWS.map(Same, fn_constructor_args=[x]),
    "fn_constructor_kwargs": lambda x: ROWS.map(Same, fn_constructor_kwargs={"setting": x}),
    r"partial's kwargs\['k'\]": lambda x: ROWS.map_batches(functools.partial(same, k=x)),
    "callable object": lambda x: ROWS.map(Same(x)),
    "from_generator.*partial": lambda x: fr.from_generator(
        functools.partial(numbers, setting=x), 1
    ),
    "list of shards": lambda x: fr.from_generator(numbers, [{"year": x}]),
}


@pytest.mark.ray_sample(every=4)
@pytest.mark.parametrize("place", PLACES)
def test_another_argument_is_refused_by_name(place, backend):
    make = PLACES[place]
    state = state_of(make(2))
    assert rest_of(make(2), state) == list(range(10, 40))
    assert rest_of(pickle.loads(pickle.dumps(make(2))), state) == list(range(10, 40))
    with pytest.raises(fr.UsageError, match=f"another plan.*{place}"):
        rest_of(make(3), state)
    del state["arguments"]
    assert rest_of(make(3), state) == list(range(10, 40))


def test_an_argument_more_or_less_is_refused():
    without, given = ROWS.map(same), ROWS.map(same, fn_args=[None])
    for saved, other in [(without, given), (given, without)]:
        with pytest.raises(fr.UsageError, match=r"fn_args\[0\]"):
            rest_of(other, state_of(saved))


def test_an_argument_that_the_function_changes_is_not_compared():
    calls = []

    def record(row, calls, factor):
        calls.append(row["id"])
        return row

    first = ROWS.map(record, fn_args=(calls, 2))
    state = state_of(first)
    for dataset in first, ROWS.map(record, fn_args=(calls, 2)), ROWS.map(record, fn_args=([], 2)):
        assert rest_of(dataset, state) == list(range(10, 40))
    with pytest.raises(fr.UsageError, match=r"fn_args\[1\]"):
        rest_of(ROWS.map(record, fn_args=(calls, 3)), state)


@pytest.mark.parametrize("damaged", [None, 3, [3], [{}, {}]])
def test_damaged_arguments_are_refused(damaged):
    with pytest.raises(fr.UsageError, match="loader state"):
        rest_of(ROWS.map(same), state_of(ROWS.map(same)) | {"arguments": damaged})


def middle(x):
    return [*range(5000), x, *range(5000)]


def linear(x):
    layer = torch.nn.Linear(2, 2, bias=False)
    torch.nn.init.constant_(layer.weight, x)
    return layer


def looped(x):
    holder = Same([x])
    holder.setting.append(holder)
    return holder


VALUES = {
    "long list": middle,
    "long text": lambda x: str(middle(x)),
    "huge integer": lambda x: 10**5000 + x,
    "set": lambda x: {f"word {n}" for n in range(50)} | {str(x)},
    "vocabulary": lambda x: {f"word {n}": (n + x) % 50_000 for n in range(50_000)},
    "nested": lambda x: {"a": [(1, {frozenset({x})})]},
    "array": lambda x: np.array(middle(x)),
    "strided array": lambda x: np.array([middle(x)] * 2).T,
    "array of objects": lambda x: np.array([None, x]),
    "array of times": lambda x: np.array([x], "M8[s]"),
    "tensor": lambda x: torch.tensor([x], dtype=torch.bfloat16, requires_grad=True),
    "module": linear,
    "table": lambda x: pa.table({"x": middle(x)}),
    "Arrow type": lambda x: pa.list_(pa.int8(), x),
    "frame": lambda x: pd.DataFrame({"x": middle(x)}),
    "date": lambda x: datetime.date(2020, 1, x),
    "path": lambda x: Path(f"/data/{x}"),
    "pattern": lambda x: re.compile("a" * 300 + str(x)),
    "slots": Slotted,
    "cycle": looped,
    "beside a lock": lambda x: Same([threading.Lock(), (n for n in ()), x]),
}


@pytest.mark.parametrize("kind", VALUES)
def test_values_are_told_apart(kind):
    make = VALUES[kind]
    assert digest(make(2)) == digest(make(2)) != digest(make(3))


def test_a_hash_is_the_same_in_another_process():
    source = """
        import ctypes, logging, os, random, threading
        import numpy as np
        from feedrail._functions.digests import digest

        class Tokenizer:
            def __init__(self):
                self.words = {word: len(word) for word in {"a", "bb", "ccc", "dddd"}}
                self.pairs = {frozenset({"a", word}) for word in self.words}
                self.addresses, self.shown = id(self), repr(self)
                self.pointer = ctypes.c_void_p(id(self))
                self.others = threading.Lock(), object(), lambda: 0, open(os.devnull)
                self.log = logging.getLogger()
                self.generators = random.Random(), np.random.default_rng()

        print(digest(Tokenizer()), digest({str(n) for n in range(1000)}))
    """
    first, second = (run_script(source, env=os.environ | {"PYTHONHASHSEED": s}) for s in "12")
    assert first == second


def test_a_path_is_the_same_once_it_has_been_used():
    used = Path("/data/a")
    assert hash(used) != hash(str(used.parent)) and digest(used) == digest(Path("/data/a"))


class Folder:
    num_splits = 1

    def __init__(self, path):
        self.path = path

    def read(self, split, first_row):
        yield {"id": np.arange(first_row, 40)}


@pytest.mark.parametrize(
    "make",
    [
        lambda path: fr.from_generator(numbers, [path]),
        lambda path: fr.from_source(Folder(path)),
        lambda path: fr.from_torch([{"id": n, "path": str(path)} for n in range(40)]),
    ],
)
def test_data_that_has_moved_keeps_a_state_but_not_the_key_of_a_cache(make):
    here, there = Path("/data/here"), Path("/data/there")
    assert rest_of(make(there), state_of(make(here))) == list(range(10, 40))
    first, again, moved = (digest_of_arguments(make(path)) for path in (here, here, there))
    assert first == again != moved


def test_a_vast_argument_is_sampled():
    def vast(x):
        return np.broadcast_to(np.float64(x), (1 << 20, 1 << 20))

    def tree(x):
        return functools.reduce(lambda below, _: [below] * 1000 + [x], range(10), [])

    assert digest(vast(1)) != digest(vast(2))
    assert digest(tree(1)) != digest(tree(2))


EXPRESSIONS = {
    "isin": lambda x: pc.field("id").isin(middle(x + 9000)),
    "chunked isin": lambda x: pc.field("id").isin(pa.chunked_array([middle(x + 9000), [1]])),
    "list": lambda x: pc.list_value_length(pc.scalar(pa.scalar(middle(x)))) > pc.field("id"),
    "text": lambda x: pc.field("id").cast(pa.string()) != str(middle(x)),
}


@pytest.mark.parametrize("kind", EXPRESSIONS)
def test_an_expression_that_differs_in_the_middle_of_a_long_value_is_refused(kind):
    state = state_of(ROWS.filter(expr=EXPRESSIONS[kind](2)))
    assert rest_of(ROWS.filter(expr=EXPRESSIONS[kind](2)), state) == list(range(10, 40))
    with pytest.raises(fr.UsageError, match="another plan"):
        rest_of(ROWS.filter(expr=EXPRESSIONS[kind](3)), state)


def test_the_values_of_isin_may_come_in_any_order():
    state = state_of(ROWS.filter(expr=pc.field("id").isin(range(30))))
    backwards = ROWS.filter(expr=pc.field("id").isin(range(29, -1, -1)))
    assert rest_of(backwards, state) == list(range(10, 30))
