"""The memory limit holds where a user's code or a decoder makes rows far larger than its input."""

import io
import re
import threading

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import feedrail as fr
from support import all_ids, eventually, flat, ids
from support.memory import assert_bounded

MIB = 1 << 20

MAKERS = """
def row(row):
    return {"x": np.ones(1 << 20, "u1")}

def rows(_):
    return (row(_) for _ in range(200))

def batch(batch):
    return {"x": np.ones((len(batch["id"]), 1 << 20), "u1")}

def batches(_):
    return (batch({"id": range(2)}) for _ in range(100))

def shard(rows, count):
    return lambda _: (batch({"id": range(rows)}) for _ in range(count))

class Samples:
    num_splits = 100
    __len__ = lambda self: 100_000
    __getitem__ = lambda self, index: row(index)
    read = lambda self, split, first_row: batches(split)

many = fr.range(1_000_000)
"""

GROWING = {
    "map": "many.map(row)",
    "map to lists": "many.map(lambda _: {'x': [float(n) for n in range(10_000)]})",
    "map in processes": "many.map(row, compute='processes')",
    "flat_map": "many.flat_map(rows)",
    "flat_map that skips": "many.flat_map(rows, on_error='skip')",
    "map_batches": "many.map_batches(batch)",
    "generator with retries": "many.map_batches(batches, max_retries=1)",
    "many shards": "fr.from_generator(shard(3, 1000), 1000)",
    "huge batches": "fr.from_generator(shard(48, 10), 100)",
    "from_source": "fr.from_source(Samples())",
}


@pytest.mark.parametrize("name", GROWING)
def test_a_stalled_loop_holds_growing_rows_within_the_limit(name):
    assert_bounded(f"{MAKERS}\ndataset = {GROWING[name]}", limit=128, threads=4, batches=20)


def test_the_shards_of_a_shuffle_fit_the_limit_that_their_error_names():
    source = """
def batches(shard):
    return ({"x": np.ones((3072, 4096), "u1")} for _ in range(8))

dataset = fr.from_generator(batches, 200).shuffle(window=1000)
"""
    scope = {"fr": fr, "np": np}
    exec(source, scope)
    with pytest.raises(ValueError, match="shards that a shuffle reads at once") as caught:
        scope["dataset"].with_options(memory_limit="64MiB").take(100)
    (needed,) = re.findall(r"memory_limit='(\d+)MiB'", str(caught.value))
    assert_bounded(source, limit=int(needed), batch_size=100, batches=100)


def test_later_calls_leave_room_for_the_window_that_an_earlier_one_fills():
    assert_bounded(f"{MAKERS}\ndataset = many.map(row).shuffle()", limit=200, batches=200)


def test_a_stalled_loop_holds_large_torch_samples_within_the_limit():
    assert_bounded(f"{MAKERS}\ndataset = fr.from_torch(Samples()).shuffle()", batches=20)


def test_a_stalled_loop_holds_tiny_batches_within_the_limit():
    tiny = "lambda _: ({'a': np.ones(1), 'b': np.ones(1)} for _ in range(10**9))"
    assert_bounded(f"dataset = fr.from_generator({tiny}, 1000).map_batches(dict.copy)", limit=16)


def png(side):
    encoded = io.BytesIO()
    Image.new("RGB", (side, side), (side % 256, 2, 3)).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


@pytest.mark.parametrize("size", [None, (32, 32)])
def test_a_stalled_loop_holds_large_images_among_small_ones_within_the_limit(size, tmp_path):
    small, large = png(8), png(1600)
    for number in range(120):
        (tmp_path / f"{number:03}.png").write_bytes(small if number < 40 else large)
    source = f"""
        import PIL.PngImagePlugin
        files = fr.read_binary_files(sys.argv[1], override_num_blocks=60)
        dataset = files.decode_images("bytes", size={size}, concurrency=16)
    """
    assert_bounded(source, tmp_path, limit=128, threads=16, batches=44)


def padded(row):
    """About 100 KiB a row, and more or less by the draws."""
    return {"id": row["id"], "pad": bytes(int(fr.rng().integers(200_000)))}


def padded_batch(batch):
    sizes = fr.rng().integers(200_000, size=len(batch["id"]))
    return {"id": batch["id"], "pad": [bytes(size) for size in sizes]}


def thrice(row):
    for _ in range(3):
        yield padded(row)


def drawn(batch):
    return {"id": batch["id"], "draw": fr.rng().integers(2**62, size=len(batch["id"]))}


STEPS = {
    "map": lambda rows, **options: rows.limit(400).map(padded, **options),
    "flat_map": lambda rows, **options: rows.limit(130).flat_map(thrice, **options),
    "map_batches": lambda rows, **options: rows.limit(400).map_batches(padded_batch, **options),
}


@pytest.mark.parametrize("step", STEPS)
def test_blocks_and_later_draws_are_the_same_wherever_a_function_runs(step, backend):
    def blocks(compute, **options):
        grown = STEPS[step](fr.range(100_000), compute=compute).map_batches(drawn)
        return ids(grown.with_options(**options).iter_batches(batch_size=None), "draw")

    expected = blocks("threads", backend="local", threads=1)
    assert len(expected) > 4 and len(set(flat(expected))) >= 390
    assert blocks("processes", memory_limit="16MiB") == expected


@pytest.mark.parametrize("splits", [1, 20], ids=["sent", "with its reader"])
def test_a_growing_map_gives_each_row_once_and_counts_each_skip_once(splits, backend):
    def grow(row):
        return {
            "id": row["id"],
            "pad": bytes(MIB if row["id"] % 200 > 170 else 1 // (row["id"] % 50)),
        }

    dataset = fr.range(40 * splits + 200, override_num_blocks=splits).map(grow, on_error="skip")
    dataset = dataset.with_options(memory_limit="32MiB")
    every = range(40 * splits + 200)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        assert all_ids(dataset) == [n for n in every if n % 50]
    assert dataset.stats().to_dict()["operators"][1]["skipped"] == len(every[::50])


def test_a_growing_map_is_not_run_far_ahead_of_the_loop(backend, tmp_path):
    def grow(row):
        (tmp_path / str(row["id"])).touch()
        return {"pad": bytes(MIB)}

    dataset = fr.range(100_000, override_num_blocks=100).map(grow)
    with dataset.with_options(memory_limit="32MiB").iter_batches(batch_size=1) as loader:
        next(iter(loader))
    assert len(list(tmp_path.iterdir())) < 600


def test_a_growing_map_resumes_inside_its_block_on_other_ranks():
    def loader(rank, world):
        return fr.range(400).shard(rank, world).map(padded).iter_batches(batch_size=10)

    first = loader(0, 2)
    batches = iter(first)
    seen = flat(ids(next(batches) for _ in range(5))) + flat(ids(loader(1, 2)))[:50]
    rest = []
    for rank in range(3):
        resumed = loader(rank, 3)
        resumed.load_state_dict(first.state_dict())
        rest.append(flat(ids(resumed)))
    assert list(map(len, rest)) == [100] * 3
    assert sorted(seen + flat(rest)) == list(range(400))


def test_blocks_of_a_growing_map_are_still_made_side_by_side():
    second_is_far = threading.Event()

    def grow(row):
        if row["id"] == 0:
            assert eventually(second_is_far.is_set)
        if row["id"] == 79:
            second_is_far.set()
        return {"id": row["id"], "pad": bytes(MIB)}

    dataset = fr.range(80, override_num_blocks=2).map(grow, concurrency=2)
    assert all_ids(dataset.with_options(memory_limit="256MiB")) == list(range(80))


@pytest.mark.parametrize("kind", ["flat_map", "map_batches"])
def test_a_generator_that_fails_late_leaves_none_of_its_rows(kind, compute):
    def spill(given):
        number = int(np.ravel(given["id"])[0])
        for part in range(12):
            row = {"id": 100 * number + part, "pad": np.full(MIB // 8, part)}
            yield row if kind == "flat_map" else {k: np.array([v]) for k, v in row.items()}
        assert number != 1

    rows = fr.range(3, override_num_blocks=3)
    with pytest.warns(UserWarning, match="AssertionError"):
        got = getattr(rows, kind)(spill, on_error="skip", compute=compute).take_all()
    assert [row["id"] for row in got] == [*range(12), *range(200, 212)]
    assert all((np.asarray(row["pad"]) == row["id"] % 100).all() for row in got)


def test_output_that_cannot_be_held_on_disk_is_not_skipped(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    large = fr.range(1).flat_map(lambda _: ({"x": bytes(MIB)} for _ in range(20)), on_error="skip")
    with pytest.raises(FileNotFoundError):
        large.count()


def sizes_of_calls(dataset):
    return all_ids(dataset.map_batches(lambda batch: {"id": [len(batch["id"])]}))


def test_a_block_that_the_user_cut_or_a_small_dataset_comes_in_one_call():
    tables = [pa.table({"id": range(n)}) for n in (3000, 50)]
    assert sizes_of_calls(fr.from_arrow(tables)) == [3000, 50]
    assert sizes_of_calls(fr.range(4000, override_num_blocks=2)) == [2000, 2000]
    assert sizes_of_calls(fr.from_generator(lambda _: tables, 1)) == [3000, 50]
    assert sizes_of_calls(fr.range(1000).shuffle()) == [1000]


def test_any_other_block_comes_in_two_calls_unless_its_rows_grow():
    assert sizes_of_calls(fr.range(2048)) == [8, 1016] * 2


def test_a_block_that_came_in_two_calls_has_its_values_and_shares_no_memory():
    matrix = np.arange(6000.0).reshape(-1, 2)

    def change(batch):
        batch["id"] += 1
        return {
            **batch,
            "same": batch["id"],
            "new": batch["m"] * 2,
            "back": batch["id"][::-1][::-1],
        }

    columns = {"id": np.arange(3000), "m": matrix, "text": np.arange(3000).astype(str)}
    blocks = list(fr.from_numpy(columns).map_batches(change).iter_batches(batch_size=None))
    assert len(blocks) == 3
    assert not any(np.shares_memory(block["id"], block["same"]) for block in blocks)
    counted = np.arange(1, 3001)
    expected = columns | {"id": counted, "same": counted, "back": counted, "new": 2 * matrix}
    for name, values in expected.items():
        np.testing.assert_array_equal(np.concatenate([block[name] for block in blocks]), values)


def test_a_huge_batch_of_a_generator_is_cut_and_resumes():
    def huge(_):
        yield {"id": np.arange(40), "pad": np.zeros((40, MIB), "u1")}

    loader = fr.from_generator(huge, 1).iter_batches(batch_size=None)
    batches = iter(loader)
    assert ids([next(batches)]) == [[0, 1, 2]]
    resumed = fr.from_generator(huge, 1).iter_batches(batch_size=None)
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == ids(batches)
