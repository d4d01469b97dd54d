"""One chunk-shuffled epoch of a Zarr array, beside TensorStore and a torch DataLoader.

  local    from the page cache: zstd, Blosc, and zstd in shards
  s3       the same from MinIO on loopback, which must be on the PATH
  latency  with 50 ms added to each request, and a step twice as long as a batch takes to decode;
           and, since the server shares the cores, twice as long as it takes to serve and decode
  fetches  chunk requests for each chunk that is needed, at batch sizes unlike the chunks'

zarr-python writes the input. An untimed pass warms each contender and the page cache, and checks
the rows against those that were written. Each peer runs in two settings, and its better one counts.
"""

import contextlib
from functools import cached_property, partial

from benchmarks.harness.bucket import BUCKET, minio_bucket
from benchmarks.harness.driver import (
    Contender,
    Worker,
    Workers,
    alternate,
    best_settings,
    cached,
    chosen,
    parse_options,
    require_same,
)
from benchmarks.harness.report import Report, at_least, at_most
from benchmarks.zarr.data import CHANNELS, CHUNKS, EPOCH_MIB, LAYOUTS, SHAPE, SHARDS, STEPS

FEEDRAIL = Contender("Feedrail", "benchmarks.zarr.with_feedrail", peer=False)
TENSORSTORE = Contender("TensorStore", "benchmarks.zarr.with_tensorstore")
DATALOADER = Contender("DataLoader", "benchmarks.zarr.with_dataloader")

SETTINGS = {
    FEEDRAIL.name: [{}],
    TENSORSTORE.name: [{"ahead": 1}, {"ahead": 4}],
    DATALOADER.name: [{"in_process": True}, {"in_process": False}],
}
LATENCY_S = 0.05
CHUNKS_NEEDED = STEPS * (CHANNELS // CHUNKS[1]) * (SHAPE[2] // CHUNKS[2])


def zarr_input(options):
    def generate(folder):
        with Worker(DATALOADER, options) as worker:
            return worker.call("generate", folder=folder).value

    return cached(options, "zarr", (SHAPE, CHUNKS, SHARDS), generate)


class Zarr:
    def __init__(self, options, workers, report, stack):
        self.options, self.workers, self.report, self.stack = options, workers, report, stack
        self.folder, self.expected = zarr_input(options)

    def local(self):
        for layout, title in LAYOUTS.items():
            samples = self._read_beside(store=self.folder / layout)
            self.report.add(f"Local, {title}, MiB/s", samples, {TENSORSTORE.name: at_least(1.3)})

    def s3(self):
        targets = {TENSORSTORE.name: at_least(1.1), DATALOADER.name: at_least(2.5)}
        for layout, title in LAYOUTS.items():
            endpoint = self._bucket.endpoint
            samples = self._read_beside(store=f"s3://{BUCKET}/{layout}", endpoint=endpoint)
            self.report.add(f"S3, {title}, MiB/s", samples, targets)

    def latency(self):
        with self._bucket.proxy(LATENCY_S) as proxy:
            for layout, title in LAYOUTS.items():
                store, direct = f"s3://{BUCKET}/{layout}", self._bucket.endpoint
                train = partial(
                    self.workers[FEEDRAIL].call, "train", store=store, endpoint=proxy.url
                )
                train(step_time=0)
                for basis, where in [
                    ("decode", {"store": self.folder / layout}),
                    ("serve and decode", {"store": store, "endpoint": direct}),
                ]:
                    step = 2 * EPOCH_MIB / self._trial(FEEDRAIL, **where)() / STEPS
                    shares = [
                        100 * train(step_time=step).value for _ in range(self.options.repeats)
                    ]
                    self.report.add(
                        f"Latency, {title}, steps of 2× {basis} ({step * 1000:.0f} ms), % of ideal",
                        {FEEDRAIL.name: shares, "ideal": [100]},
                        {"ideal": at_least(0.98)} if basis == "decode" else {},
                    )

    def fetches(self):
        with self._bucket.proxy() as proxy:
            where = {"store": f"s3://{BUCKET}/blosc", "endpoint": proxy.url}
            for batch_size in (16, 38, 64):
                samples = {"once": [1]}
                for contender in chosen(self.options, FEEDRAIL, DATALOADER):
                    proxy.requests.clear()
                    settings = SETTINGS[contender.name][0]
                    self.workers[contender].call("read", batch_size=batch_size, **where, **settings)
                    gets = sum(r.method == "GET" and "/c/" in r.path for r in proxy.requests)
                    samples[contender.name] = [gets / CHUNKS_NEEDED]
                measure = f"Fetches of each chunk, batches of {batch_size}"
                self.report.add(measure, samples, {"once": at_most(1)})

    @cached_property
    def _bucket(self):
        """Starts the server, and fills its bucket with the objects that are read."""

        def is_read(file):
            key = file.relative_to(self.folder)
            return key.suffix == ".json" or int(key.parts[3]) < CHANNELS // CHUNKS[1]

        bucket = self.stack.enter_context(minio_bucket(self.options, public=True))
        files = [file for file in self.folder.rglob("*") if file.is_file() and is_read(file)]
        bucket.upload(self.folder, files)
        return bucket

    def _read_beside(self, **where):
        trials = {
            (contender.name, str(settings)): self._trial(contender, **where, **settings)
            for contender in chosen(self.options, FEEDRAIL, TENSORSTORE, DATALOADER)
            for settings in SETTINGS[contender.name]
        }
        return best_settings(alternate(trials, self.options.repeats))

    def _trial(self, contender, **arguments):
        read = partial(self.workers[contender].call, "read", **arguments)
        require_same(contender.name, read(verify=True).value, self.expected)

        def mib_per_second():
            reply = read()
            require_same(contender.name, reply.value["rows"], self.expected["rows"])
            return EPOCH_MIB / reply.seconds

        return mib_per_second


def main():
    options = parse_options(__doc__, ["local", "s3", "latency", "fetches"])
    with (
        Report("zarr", options) as report,
        contextlib.ExitStack() as stack,
        Workers(options) as workers,
    ):
        workload = Zarr(options, workers, report, stack)
        for part in options.only:
            getattr(workload, part)()


if __name__ == "__main__":
    main()
