"""JPEGs from 8 tar shards, decoded and resized to 224 x 224, into uint8 torch batches of 64.

  usual     3,072 of 500 x 375, ImageNet's commonest size
  shuffled  the same, through a shuffle of 1,000 rows
  large     1,024 of 1,024 x 768, which all contenders decode at half scale

All use Pillow's draft decoding and give the very same pixels, which an untimed epoch checks. The
DataLoader runs with a worker for each core and with two, and the faster counts. Memory is the peak
of the process tree's proportional set size, torch included, in the first epoch of a new process,
while no other contender is alive to share its pages.
"""

import contextlib
import statistics
import threading
from functools import partial
from pathlib import Path

from benchmarks.harness.driver import (
    CORES,
    Contender,
    Worker,
    Workers,
    alternate,
    cached,
    chosen,
    parse_options,
    progress,
    require_same,
)
from benchmarks.harness.report import Report, at_least, at_most
from benchmarks.images.data import PICTURES, SHARDS, write_shards

FEEDRAIL = Contender("Feedrail", "benchmarks.images.with_feedrail", peer=False)
TORCH = Contender("import torch alone", "torch")
RAY = Contender("Ray Data", "benchmarks.images.with_ray_data", suspend=True)
WORKERS = {f"DataLoader, {n} workers": n for n in (min(CORES, SHARDS), min(2 * CORES, SHARDS))}
LOADERS = [Contender(name, "benchmarks.images.with_dataloader") for name in WORKERS]


def tree_mib(pids):
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total / 1024


def peak_mib(worker, epoch):
    """Sampling takes CPU time, so this epoch is not timed."""
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(0.05):
            samples.append(tree_mib(worker.pids()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        epoch(worker)
    finally:
        done.set()
        watcher.join()
    return max(samples)


def measure(options, report, part):
    kind = "usual" if part == "shuffled" else part
    pictures = PICTURES[kind]
    folder, rows = cached(options, f"images-{kind}", pictures, partial(write_shards, pictures))
    settings = {name: {"workers": workers} for name, workers in WORKERS.items()}

    def epoch(worker, **more):
        more |= settings.get(worker.contender.name, {})
        reply = worker.call("epoch", folder=folder, shuffled=part == "shuffled", **more)
        require_same(worker.contender.name, reply.value["rows"], rows)
        return reply

    def rate(worker):
        return rows / epoch(worker).seconds

    contenders = chosen(options, FEEDRAIL, *LOADERS, RAY)
    with Workers(options) as workers:
        digests = [epoch(workers[each], verify=True).value for each in contenders]
        for each, found in zip(contenders, digests, strict=True):
            require_same(each.name, found, digests[0])
        trials = {each.name: partial(rate, workers[each]) for each in contenders}
        rates = alternate(trials, options.repeats)
    loaders = sorted(WORKERS.keys() & rates, key=lambda name: statistics.median(rates[name]))
    for slower in loaders[:-1]:
        progress(f"{slower}: {statistics.median(rates.pop(slower)):.0f} images/s")
    targets = dict.fromkeys(WORKERS, at_least(1.3)) | {RAY.name: at_least(2)}
    report.add(f"{part}, images/s", rates, targets)

    with Worker(TORCH, options) as worker:
        worker.call("get_num_threads")
        memory = {TORCH.name: [tree_mib(worker.pids())]}
    for each in (each for each in contenders if each.name in rates):
        with Worker(each, options) as worker:
            memory[each.name] = [peak_mib(worker, epoch)]
    report.add(f"{part}, peak memory, MiB", memory, dict.fromkeys(WORKERS, at_most(0.5)))


def main():
    options = parse_options(__doc__, ["usual", "shuffled", "large"])
    with Report("images", options) as report:
        for part in options.only:
            measure(options, report, part)


if __name__ == "__main__":
    main()
