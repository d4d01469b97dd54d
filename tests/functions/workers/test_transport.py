"""Batches on their way to a worker and back. Threads, which copy nothing, are the reference."""

import time

import numpy as np
import pyarrow as pa
import pytest

import feedrail as fr
from functions.workers.support import column, on_workers


def test_every_kind_of_column_survives_the_reuse_of_shared_memory():
    def block(n):
        words = [f"{n} is a word too long to inline", None, f"w{n}"]
        return pa.table(
            {
                "int": [2**60 + n, None, 1],
                "view": pa.array(words, pa.string_view()),
                "dictionary": pa.array(words).dictionary_encode(),
                "nested": pa.ListArray.from_arrays(
                    [0, 1, 1, 3], pa.array(words).dictionary_encode()
                ),
                "struct": [{"a": [n]}, None, {"a": []}],
                "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.full((3, 2, 2), n)),
                "nothing": pa.nulls(3),
            }
        )

    blocks = [block(n) for n in range(6)]
    same = fr.from_arrow(blocks).map_batches(
        lambda table: table, batch_format="pyarrow", compute="processes", concurrency=1
    )
    batches = list(same.iter_batches(batch_size=None, batch_format="pyarrow"))
    assert [batch.to_pylist() for batch in batches] == [each.to_pylist() for each in blocks]


def test_a_batch_without_nulls_has_the_container_of_its_block():
    rows = fr.from_arrow(pa.table({"plain": [1, 2, 3], "gappy": [1, None, 3]}))

    def containers(batch):
        return {"kinds": [list(map(np.ma.isMaskedArray, batch.values()))]}

    seen = [
        column(rows.map_batches(containers, batch_size=1, compute=compute), "kinds")
        for compute in ("threads", "processes")
    ]
    assert seen[0] == seen[1] == [[False, True]] * 3


def test_a_function_may_keep_the_batches_that_it_was_given():
    class Hoarder:
        def __init__(self):
            self.kept = []

        def __call__(self, batch):
            self.kept.append(batch["id"])
            return {"all": [np.concatenate(self.kept)]}

    assert column(on_workers(Hoarder, 5, concurrency=1), "all")[-1] == [0, 1, 2, 3, 4]


def test_batches_may_grow_and_shrink():
    sizes = [1, 300_000, 2, 9_000_000, 3, 100_000]
    blocks = on_workers(lambda b: {"x": np.ones(sizes[b["id"][0]])}, 6, concurrency=1)
    sums = blocks.map_batches(lambda b: {"n": [b["x"].sum()]}, compute="processes", concurrency=1)
    assert sum(column(sums, "n")) == sum(sizes)


@pytest.mark.parametrize(("compute", "copies"), [("threads", False), ("processes", True)])
def test_shared_memory_is_counted_and_copying_is_timed(compute, copies):
    block = np.zeros((1, 1 << 20), np.uint8)
    dataset = fr.from_numpy(block).map_batches(lambda batch: batch, compute=compute)
    list(dataset.iter_batches())
    stats = dataset.stats().to_dict()
    assert (stats["operators"][-1]["peak_memory_bytes"] >= 2 * block.nbytes) == copies
    assert (stats["iterator"]["work_s"]["data_transfer"]["total"] > 0) == copies


def test_the_memory_limit_holds_with_the_shared_memory_in_it():
    limit = 32 << 20
    rows = fr.range_tensor(4000, shape=(4096,), override_num_blocks=125)
    dataset = rows.map_batches(lambda batch: batch, compute="processes", concurrency=12)
    dataset = dataset.with_options(memory_limit=limit)
    assert sum(len(batch["data"]) for batch in dataset.iter_batches(batch_size=32)) == 4000
    assert dataset.stats().to_dict()["memory"]["peak_bytes"] <= limit


def test_the_operator_is_charged_its_workers_processor_time():
    def burn(batch):
        until = time.process_time() + 0.05
        while time.process_time() < until:
            pass
        return batch

    dataset = on_workers(burn, 4, concurrency=2)
    dataset.take_all()
    assert dataset.stats().to_dict()["operators"][-1]["cpu_s"]["total"] >= 0.2


def test_plain_lists_convert_as_pyarrow_converts_them_but_without_pandas(start_script):
    script = start_script("""
        import numpy as np, pyarrow as pa

        columns = {
            "bool": [True, False], "int": [-(2**63), 7], "float": [0.5, float("inf")],
            "str": ["\\xe9\\0", ""], "bytes": [b"\\0", b""], "half": list(np.ones(2, "f2")),
        }
        table = fr.range(1).map_batches(lambda _: columns).to_arrow()
        print("pandas" in sys.modules, table.equals(pa.table(columns)))
    """)
    assert script.stdout.read() == "False True\n"
