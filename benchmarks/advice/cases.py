"""Pipelines with one bottleneck each, and how a user would apply the report's remedy to them.

A case takes the folder of inputs and a `Remedy`, which is empty for the run that gets the advice.
It returns a function that runs one epoch and gives its statistics. Values, such as a number of
threads, are taken from the advice's own text.
"""

import contextlib
import hashlib
import re
import shutil
import sys
import time
from ast import literal_eval

import numpy as np

import feedrail as fr
from benchmarks.harness.driver import ROOT

CASES = {}


class Remedy(str):
    def settings(self, *names):
        """Those of the arguments `names` to which the text gives a value."""
        found = re.findall(r"(\w+)=('[^']*'|\d+|None)", self)
        return {name: literal_eval(value) for name, value in found if name in names}

    def number_of(self, things, otherwise):
        return int(found[1]) if (found := re.search(rf"(\d+) {things}\b", self)) else otherwise


def case(title, culprit):
    def register(function):
        CASES[function.__name__] = (title, culprit, function)
        return function

    return register


def training(dataset, step=0.0, **options):
    loader = dataset.with_options(progress=False).iter_batches(**options)

    def epoch():
        for _ in loader:
            if step:
                time.sleep(step)
        return loader.stats()

    return epoch


def make_inputs(folder):
    random = np.random.default_rng(0)
    tokens = fr.from_numpy({"tokens": random.integers(0, 50_000, (40_000, 1000))})
    for files in (1, 8):
        cut = fr.from_arrow(tokens.to_arrow(), override_num_blocks=files)
        cut.write_tfrecords(folder / f"gzip-{files}", compression="gzip")
    columns = {f"c{i}": random.integers(0, 1 << 20, 1_000_000) for i in range(16)}
    fr.from_numpy(columns, override_num_blocks=16).write_parquet(
        folder / "wide", compression="gzip"
    )


def python_work(batch, per_row=600):
    total = 0
    for number in range(len(batch["id"]) * per_row):
        total += number
    return batch


def native_work(batch, per_row=32 << 10):
    digest = hashlib.sha512()  # lets go of the GIL
    for _ in range(len(batch["id"]) * per_row // len(_MEBIBYTE)):
        digest.update(_MEBIBYTE)
    return batch


_MEBIBYTE = bytes(1 << 20)


def lookup(batch):
    time.sleep(0.02)
    return batch


class Client:
    def __call__(self, batch):
        return lookup(batch)


def rows(blocks, each=1024):
    return fr.range(blocks * each, override_num_blocks=blocks)


@case("A function holds the GIL", "map_batches(python_work)")
def gil(_, remedy):
    return training(rows(64).map_batches(python_work, **remedy.settings("compute", "concurrency")))


@case("One worker process", "map_batches(python_work)")
def one_worker(_, remedy):
    options = {"compute": "processes", "concurrency": 1} | remedy.settings("concurrency")
    return training(rows(64).map_batches(python_work, **options))


@case("A class that sleeps", "map_batches(Client)")
def sleeping_class(_, remedy):
    return training(rows(64).map_batches(Client, **remedy.settings("concurrency")), step=0.0005)


@case("Native code on one thread", "map_batches(native_work)")
def serial_function(_, remedy):
    options = {"concurrency": 1} | remedy.settings("concurrency")
    return training(rows(32).map_batches(native_work, **options))


@case("Native code on every core", "map_batches(native_work)")
def busy_cores(_, remedy):
    cost = 16 << 10 if "Halve its cost" in remedy else 32 << 10
    return training(rows(48).map_batches(native_work, fn_args=[cost]))


@case("A cheap function, row by row", "map(double)")
def row_function(_, remedy):
    def double(row):
        return {"id": row["id"] * 2}

    source = fr.range(1_500_000)
    dataset = source.map_batches(double) if "map_batches" in remedy else source.map(double)
    return training(dataset, step=0.01, batch_size=50_000)


@case("A generator with one shard", "from_generator(query)")
def one_shard(_, remedy):
    shards = remedy.number_of("shards", 1)

    def query(shard):
        for _ in range(64 // shards):
            yield lookup({"id": np.arange(1024)})

    return training(fr.from_generator(query, shards), step=0.0005)


@case("Too few threads", "read_parquet")
def few_threads(inputs, remedy):
    options = {"threads": 1} | remedy.settings("threads")
    return training(fr.read_parquet(inputs / "wide").with_options(**options), batch_size=4096)


@case("One compressed file", "read_tfrecords")
def one_split(inputs, remedy):
    files = 8 if remedy.number_of("files", 1) > 1 else 1
    return training(fr.read_tfrecords(inputs / f"gzip-{files}"))


@case("Decoding on every core", "read_parquet")
def decoding(inputs, remedy):
    dataset = fr.read_parquet(inputs / "wide")
    if "select_columns" in remedy:
        dataset = dataset.select_columns(dataset.columns()[:8])
    return training(dataset.repeat(2), batch_size=4096)


@case("A tight memory limit", "map_batches(lookup)")
def memory_limit(_, remedy):
    options = {"memory_limit": "1MiB"} | remedy.settings("memory_limit")
    dataset = fr.range_tensor(64 * 256, shape=(256,), override_num_blocks=64).map_batches(lookup)
    return training(dataset.with_options(**options), step=0.004)


@case("A distant object store", "read_parquet")
def storage(inputs, remedy):
    options = remedy.settings("memory_limit")
    if "local disk" in remedy:
        return training(fr.read_parquet(inputs / "wide"), batch_size=4096)
    dataset = fr.read_parquet("s3://inputs/wide", storage_options=distant_store(inputs))
    return training(dataset.with_options(**options), batch_size=4096)


@case("Fetching materialized rows", "data_transfer")
def data_transfer(_, remedy):
    width = 512 if "Halve the bytes" in remedy else 1024
    kept = fr.range_tensor(40_000, shape=(width,)).with_options(memory_limit="64MiB").materialize()
    return training(kept.repeat(12), batch_size=None)


@case("Batches larger than blocks", "batching")
def batching(_, remedy):
    options = {"batch_size": 16_384} | remedy.settings("batch_size")
    return training(fr.range_tensor(500_000, shape=(1024,)), **options)


@case("Strings as NumPy objects", "format")
def formatting(_, remedy):
    words = fr.range(2_000_000).cast({"id": "string"}).materialize().repeat(8)
    return training(words, step=0.002, batch_size=100_000, **remedy.settings("batch_format"))


@case("A collate_fn holds the GIL", "collate")
def collate(_, remedy):
    if "map_batches" in remedy:
        moved = rows(64).map_batches(python_work, **remedy.settings("compute"))
        return training(moved, batch_size=1024)
    return training(rows(64), batch_size=1024, collate_fn=python_work)


@case("A slow finalize_fn", "finalize")
def finalize(_, remedy):
    hook = "collate_fn" if "into collate_fn" in remedy else "finalize_fn"
    return training(rows(64), step=0.005, batch_size=1024, **{hook: lookup})


@case("No prefetching", "collate")
def no_prefetch(_, remedy):
    options = {"prefetch_batches": 0} | remedy.settings("prefetch_batches")
    return training(rows(40), step=0.01, batch_size=1024, collate_fn=lookup, **options)


@case("Writing one file", "write_parquet")
def one_file(inputs, remedy):
    values = {"x": np.random.default_rng(0).integers(0, 1 << 20, 200_000)}
    options = {"override_num_blocks": 1} | remedy.settings("override_num_blocks")
    dataset = fr.from_numpy(values, **options).with_options(progress=False)

    def write():
        dataset.write_parquet(inputs / "written", compression="gzip", mode="overwrite")
        return dataset.stats()

    return write


@case("A slow training step", "consumer")
def consumer(_, remedy):
    """There is nothing to follow, so this checks that a faster pipeline would not help."""
    dataset = rows(32) if remedy else rows(32).map_batches(native_work, fn_args=[8 << 10])
    return training(dataset, step=0.02, batch_size=1024)


servers = contextlib.ExitStack()


def distant_store(inputs, latency=0.3):
    """Storage options for an S3 server on loopback that holds the Parquet input."""
    import pyarrow.fs

    sys.path.insert(0, str(ROOT / "tests/storage"))
    from servers import KEY, SECRET, Proxy, s3_server

    folder = inputs / "server"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    port = servers.enter_context(s3_server(folder))
    store = pyarrow.fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=f"http://127.0.0.1:{port}",
        allow_bucket_creation=True,
    )
    store.create_dir("inputs")
    pyarrow.fs.copy_files(str(inputs / "wide"), "inputs/wide", destination_filesystem=store)
    proxy = servers.enter_context(Proxy(port, latency))
    return {"key": KEY, "secret": SECRET, "endpoint_url": proxy.url}
