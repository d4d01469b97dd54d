"""`iter_jax_batches` on two devices of one process, without torch."""

import collections
import datetime
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from pytest import raises
from scenarios import run_checks, run_examples

import feedrail as fr

FIRST, SECOND = jax.devices()
MESH = Mesh(jax.devices(), ("data",))
SPLIT, WHOLE = NamedSharding(MESH, P("data")), NamedSharding(MESH, P())


def ids(batches, column="id"):
    return [batch[column].tolist() for batch in batches]


def only(columns, **options):
    (batch,) = fr.from_arrow(pa.table(columns)).iter_jax_batches(**options)
    return batch


def check_epochs_states_and_seeks_are_those_of_iter_batches():
    ds = fr.range(100).shuffle(seed=3)
    plain = ds.iter_batches(batch_size=8, epoch=0)
    expected = [ids(plain) for _ in range(3)]
    loader = ds.iter_jax_batches(batch_size=8, sharding=SPLIT)
    assert type(loader) is fr.Loader and len(loader) == 13
    assert ids(loader) == expected[0] != expected[1]
    batches = iter(loader)
    assert ids([next(batches), next(batches)]) == expected[1][:2]
    resumed = ds.iter_jax_batches(batch_size=8, epoch=0)
    resumed.load_state_dict(loader.state_dict(gather=True))
    assert ids(resumed) == expected[1][2:]
    resumed.seek(5)
    assert ids(resumed) == expected[2][5:]
    assert "finalize_fn" not in str(resumed.stats())


def check_each_kind_of_sharding_places_the_arrays():
    columns = {"id": range(4), "x": [[n, -n] for n in range(4)], "name": list("abcd")}
    assert only(columns)["id"].devices() == {FIRST} and not only(columns)["id"].committed
    assert only(columns, sharding=SECOND)["x"].devices() == {SECOND}
    batch = only(columns, sharding=NamedSharding(MESH, P("data", None)))
    assert [each.data.tolist() for each in batch["id"].addressable_shards] == [[0, 1], [2, 3]]
    assert batch["x"].addressable_shards[1].data.tolist() == [[2, -2], [3, -3]]
    assert batch["name"] == list("abcd")
    batch = only(columns, sharding={"x": WHOLE})
    assert batch["x"].sharding == WHOLE and batch["id"].devices() == {FIRST}
    with raises(fr.SchemaError, match="sharding names the column 'y'"):
        only(columns, sharding={"y": SPLIT})
    for wrong in (MESH, P("data"), "cpu"):
        with raises(TypeError, match="NamedSharding"):
            only(columns, sharding=wrong)
    with raises(TypeError, match="unexpected keyword argument 'device'"):
        only(columns, device=FIRST)


def check_batches_and_functions_follow_the_settings_of_the_loops_thread():
    loader = fr.range(4).iter_jax_batches(
        collate_fn=lambda batch: batch | {"made": jnp.asarray(batch["id"])},
        finalize_fn=lambda batch: batch | {"added": jnp.asarray(np.arange(2))},
    )
    for device, is_wide in ((SECOND, True), (FIRST, False)):
        with jax.default_device(device), jax.enable_x64(is_wide):
            (batch,) = loader
        assert {(*each.devices(), each.dtype.itemsize) for each in batch.values()} == {
            (device, 8 if is_wide else 4)
        }


def check_a_batch_is_on_its_device_before_the_loop_asks():
    second = threading.Event()

    def note(batch):
        if isinstance(batch["id"], jax.Array) and batch["id"][0] == 4:
            second.set()
        return batch

    batches = iter(fr.range(40).iter_jax_batches(batch_size=4, finalize_fn=note))
    next(batches)
    assert second.wait(60)


def check_computations_across_devices_are_launched_by_the_loops_thread_alone():
    batch = only(
        {"id": range(4)},
        sharding=SPLIT,
        finalize_fn=lambda batch: (batch["id"].sum(), threading.current_thread()),
    )
    assert batch == (6, threading.current_thread())


def check_finalize_fn_draws_the_same_on_either_thread():
    options = {"finalize_fn": lambda _: fr.rng().random(), "batch_size": 2}
    draws = [list(fr.range(4).iter_jax_batches(sharding=s, **options)) for s in (None, SPLIT)]
    assert draws[0] == draws[1] and len(set(draws[0])) == 2


def check_a_number_that_32_bits_cannot_hold_is_an_error():
    for values in ([1, 2**31], [-(2**31) - 1], [[1], [2, 2**40]], [1.7e9 + 30.5], [1e300]):
        for options in ({}, {"collate_fn": lambda batch: (batch["n"],)}):
            with raises(fr.SchemaError, match="32 cannot.*jax_enable_x64"):
                only({"n": values}, pad_value=0, **options)
        with jax.enable_x64(True):
            assert np.ravel(only({"n": values}, pad_value=0)["n"])[-1] == np.ravel(values[-1])[-1]
    with raises(fr.SchemaError, match="column 'n' holds 4294967296, which uint32"):
        only({"n": np.array([2**32], np.uint64)})
    with raises(fr.SchemaError, match="jax_enable_x64"):
        only({"n": [2**40]}, collate_fn=lambda batch: batch["n"].sum())
    batch = only({"n": [2**31 - 1, -(2**31), 0], "f": [0.1, np.inf, None]})
    assert batch["n"].tolist() == [2**31 - 1, -(2**31), 0]
    np.testing.assert_array_equal(batch["f"], np.float32([0.1, np.inf, np.nan]))


def check_dtypes_round_floats_and_change_no_other_value():
    batch = only({"t": [1.7e9 + 30.5], "n": [3]}, dtypes={"t": "float32", "n": jnp.bfloat16})
    assert batch["t"].tolist() == [1.7e9] and batch["n"].dtype == jnp.bfloat16
    for values, dtype in (
        ([300], jnp.uint8),
        ([-1], jnp.uint32),
        ([[1], [2, 300]], jnp.int8),
        ([1.5], jnp.int32),
        ([[1.0], [2.0, 1e300]], jnp.int32),
        ([[1.0], [2.0, 1e300]], jnp.float32),
        ([None, 1.0], jnp.int32),
        ([1e6], jnp.float16),
        ([2**40], np.int64),
    ):
        for pad_value in (0, 9):
            with raises(fr.SchemaError, match="column 'n'"):
                only({"n": values}, dtypes=dtype, pad_value=pad_value)
    with jax.enable_x64(True):
        for kind, value, dtype in (
            ("f8", 1.5, "i8"),
            ("f4", np.nan, "i8"),
            ("f8", 2.0**63, "i8"),
            ("i1", -1, "u8"),
            ("u8", 2**63, "i8"),
        ):
            rows = pa.array([[1], [2, value]], pa.list_(pa.from_numpy_dtype(kind)))
            for collate in (None, dict):
                with raises(fr.SchemaError, match=f"column 'n' holds {str(value)[:1]}"):
                    only({"n": rows}, dtypes=dtype, pad_value=9, collate_fn=collate)
        for value in (2**63 - 1, 2.0**63):
            batch = only({"n": [[value], []]}, dtypes="u8", pad_value=9)
            assert batch["n"].tolist() == [[value], [9]]
    with raises(fr.UsageError, match="64-bit types are off"):
        only({"n": [0.5]}, dtypes=np.float64)
    with raises(TypeError, match="dtypes must be"):
        only({"n": [0.5]}, dtypes=str)


def check_small_floats_keep_their_type():
    values = np.array([[1.5, 3e38], [-2, 0]], jnp.bfloat16)
    for ds in (
        fr.from_numpy({"x": values}),
        fr.range(2).map(lambda row: {"x": values[row["id"]]}),
    ):
        (batch,) = ds.iter_jax_batches()
        assert batch["x"].dtype == jnp.bfloat16 and batch["x"].tolist() == values.tolist()
    assert only({"id": [0, 1]}, collate_fn=lambda _: values, sharding=SPLIT).sharding == SPLIT


def check_text_stays_a_list_and_what_makes_no_array_is_named():
    columns = {"s": ["a", None], "words": [["b"], []], "kind": pa.array("xy").dictionary_encode()}
    assert only(columns) == {"s": ["a", None], "words": [["b"], []], "kind": ["x", "y"]}
    for values, remedy in (
        ([1, None], "fill_null"),
        ([True, None], "fill_null"),
        ([datetime.datetime(2020, 1, 1)], "cast"),
        ([{"a": 1}], "drop_columns"),
        ([[1], [1, 2]], "pad_value"),
    ):
        with raises(fr.SchemaError, match=f"column 'c'.*{remedy}"):
            only({"c": values})


def check_padding_masks_and_offsets():
    columns = {"t": pa.array([[5, 6, 7], [8]], pa.list_(pa.uint16()))}
    options = {"pad_value": -100, "pad_to": 4, "mask_columns": {"t": "m"}, "sharding": SPLIT}
    for collate in (None, dict):
        batch = only(columns, dtypes={"t": jnp.int32}, collate_fn=collate, **options)
        assert batch["t"].tolist() == [[5, 6, 7, -100], [8, -100, -100, -100]]
        assert batch["m"].tolist() == [[True, True, True, False], [True, False, False, False]]
        assert only(columns, dtypes="i4", collate_fn=collate, **options)["m"].dtype == jnp.int32
        values, offsets = only(columns, ragged="offsets", dtypes="f2", collate_fn=collate)["t"]
        assert (values.dtype, offsets.dtype) == (jnp.float16, jnp.int32)
        assert (values.tolist(), offsets.tolist()) == ([5, 6, 7, 8], [0, 3, 4])


def check_a_mapping_of_another_class_becomes_a_dict_that_jit_takes():
    assert jax.jit(lambda b: b["n"] + 1)(only({"n": [1]}, collate_fn=collections.UserDict)) == 2


def check_nested_results_become_trees_of_arrays():
    ds = fr.range(3).map(lambda row: {"r": {"pair": (np.full(2, row["id"]), 1.5), "s": "a"}})
    (batch,) = ds.iter_jax_batches(sharding=SPLIT, batch_size=4, pad_last_batch="valid")
    assert batch["r"]["pair"][0].tolist() == [[0, 0], [1, 1], [2, 2], [0, 0]]
    assert batch["r"]["pair"][1].sharding == SPLIT and batch["r"]["s"] == ["a"] * 4
    pair = collections.namedtuple("pair", "rows total")
    batch = only({"n": [1, 2]}, collate_fn=lambda b: pair(b["n"], b["n"].sum()), sharding=SPLIT)
    assert (batch.rows.sharding, batch.total.sharding, batch.total) == (SPLIT, WHOLE, 3)


def check_a_batch_that_the_devices_do_not_divide_is_an_error_as_soon_as_it_is_known():
    with raises(fr.UsageError, match="multiple of 2"):
        fr.range(33).iter_jax_batches(batch_size=3, sharding=SPLIT)
    with raises(fr.UsageError, match="has 1 row, .*drop_last.*pad_last_batch"):
        next(iter(fr.range(33).iter_jax_batches(batch_size=8, sharding=SPLIT)))
    with raises(fr.UsageError, match="has 1 row, .*drop_last.*pad_last_batch"):
        list(fr.range(33).filter(lambda _: True).iter_jax_batches(batch_size=8, sharding=SPLIT))
    assert (
        len(ids(fr.range(33).iter_jax_batches(batch_size=8, sharding=SPLIT, drop_last=True))) == 4
    )
    assert ids(fr.range(33).iter_jax_batches(batch_size=8, sharding=WHOLE))[-1] == [32]


def check_a_padded_last_batch_gives_each_row_once():
    ds = fr.range(33).map(lambda row: {"id": row["id"], "name": str(row["id"])})
    collators = {
        "default": None,
        "numpy": dict,
        "pandas": lambda frame: {name: frame[name].to_numpy() for name in frame},
        "pyarrow": lambda table: {name: table[name].to_numpy() for name in table.column_names},
        "rows": lambda rows: {name: np.array([row[name] for row in rows]) for name in rows[0]},
    }
    for kind, collate in collators.items():
        options = {"batch_format": kind, "collate_fn": collate, "pad_last_batch": "valid"}
        seen = []
        for rank in range(2):
            share = ds.shard(rank, 2, remainder="pad", mask_column="valid")
            for batch in share.iter_jax_batches(batch_size=8, sharding=SPLIT, **options):
                assert batch["id"].shape == batch["valid"].shape == (8,)
                assert list(map(int, batch["name"])) == batch["id"].tolist()
                seen += np.asarray(batch["id"])[np.asarray(batch["valid"])].tolist()
        assert sorted(seen) == list(range(33))
        *_, last = ds.iter_jax_batches(batch_size=8, **options)
        assert last["valid"].tolist() == [True] + [False] * 7
    with raises(fr.SchemaError, match="a column already"):
        list(ds.iter_jax_batches(pad_last_batch="id"))


def check_buckets_are_padded_to_what_the_devices_divide():
    rows = [{"id": n, "t": [1] * (1 + n % 7)} for n in range(41)]
    ds = fr.from_items(rows).bucket("t", max_tokens=21)
    batches = list(ds.iter_jax_batches(sharding=SPLIT, pad_value=0, pad_last_batch="valid"))
    assert sorted(n for b in batches for n in np.array(b["id"])[b["valid"]]) == list(range(41))
    assert {sum(not each for each in valid) for valid in ids(batches, "valid")} == {0, 1}


def check_arrays_that_are_kept_or_donated_change_nothing_else():
    values = np.arange(2048 * 1024, dtype=np.int32).reshape(2048, 1024)
    source = values.copy()
    spoil = jax.jit(lambda x: x * 0 - 1, donate_argnums=0)
    for ds in (fr.from_numpy({"x": source}), fr.from_numpy({"x": source}).shuffle(window=256)):
        for sharding in (None, SPLIT):
            options = {"batch_size": 64, "epoch": 0}
            expected = [batch["x"].copy() for batch in ds.iter_batches(**options)]
            small = ds.with_options(memory_limit="64MiB")
            loader = small.iter_jax_batches(sharding=sharding, **options)
            kept = [batch["x"] for batch in loader]
            for _ in range(2):
                assert all(spoil(batch["x"])[0, 0] == -1 for batch in loader)
            loader.set_epoch(0)
            assert np.array_equal(kept, expected)
            assert np.array_equal([batch["x"] for batch in loader], expected)
    assert np.array_equal(source, values)


def check_the_manuals_example():
    names = run_examples("jax.md")
    assert np.allclose(names["w"], [1, -2, 3], atol=0.05) and names["count"] == 33


def check_torch_was_not_imported():
    assert "torch" not in sys.modules


run_checks(globals())
