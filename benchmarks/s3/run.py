"""A folder of objects from MinIO on loopback, which must be on the PATH, beside obstore.

  cpu  the client's CPU time for objects of 1 MiB and of 64 KiB
  gil  how well a loop is fed whose step holds the GIL for 200 ms, in native code and in Python;
       the ideal is the time of the steps alone, so the wait for the first batch counts as lost

Requests are signed. Each timed pass is a new dataset's first epoch, listing included. An untimed
pass warms each contender and checks the bytes against those that were written. obstore runs in
several settings, and its best one counts. `--release` adds another copy of Feedrail as a peer.
"""

import random
from dataclasses import replace
from functools import partial

from benchmarks.harness.bucket import BUCKET, minio_bucket
from benchmarks.harness.driver import (
    Contender,
    Workers,
    alternate,
    best_settings,
    cached,
    chosen,
    parse_options,
    progress,
    require_same,
)
from benchmarks.harness.report import Report, at_least, at_most
from benchmarks.s3.data import FOLDERS, STEP_KINDS, STEP_S, STEPS, checksum

FEEDRAIL = Contender("Feedrail", "benchmarks.s3.with_feedrail", peer=False)
OBSTORE = Contender("obstore", "benchmarks.s3.with_obstore")
RELEASE = "Release"

# obstore's settings in each part: the windows to try with asyncio, and with threads.
WINDOWS = {"cpu": ([8, 64], [2, 8, 32]), "gil": ([64, 512], [64, 256])}


def generate(folder):
    rng, checksums = random.Random(0), {}
    for name, objects in FOLDERS.items():
        (folder / name).mkdir()
        files = [folder / name / f"{number:04}" for number in range(objects.count)]
        for file in files:
            file.write_bytes(rng.randbytes(objects.size))
        checksums[name] = checksum(file.read_bytes() for file in files)
    return checksums


class S3:
    def __init__(self, options, workers, report, bucket):
        self.options, self.workers, self.report, self.bucket = options, workers, report, bucket
        self.folder, self.checksums = cached(options, "s3-objects", FOLDERS, generate)
        self.contenders = [FEEDRAIL, OBSTORE]
        if options.release:
            self.contenders.append(replace(FEEDRAIL, name=RELEASE, package=options.release))
        self._uploaded = set()

    def cpu(self):
        for name, objects in FOLDERS.items():
            trials = self._trials("cpu", name, lambda reply: reply.value["cpu"])
            seconds = best_settings(alternate(trials, self.options.repeats), min)
            for unit, scale in [("s/GB", 1e9 / objects.size), ("µs a request", 1e6)]:
                samples = {
                    whose: [scale * each / objects.count for each in values]
                    for whose, values in seconds.items()
                }
                measure = f"Client CPU, objects of {objects.title}, {unit}"
                self.report.add(measure, samples, {OBSTORE.name: at_most(1.25)})

    def gil(self):
        def share_of_ideal(reply):
            return 100 * STEPS * STEP_S / reply.seconds

        for step in STEP_KINDS:
            trials = self._trials("gil", "small", share_of_ideal, step=step)
            samples = best_settings(alternate(trials, self.options.repeats))
            measure = f"A {step} step that holds the GIL, % of ideal"
            self.report.add(measure, samples, {RELEASE: at_least(1)})

    def _trials(self, part, folder, figure, step=None):
        """By contender and setting, a function that reads `folder` and gives `figure(reply)`."""
        if folder not in self._uploaded:
            progress(f"uploading the objects of {FOLDERS[folder].title}")
            self.bucket.upload(self.folder, (self.folder / folder).iterdir())
            self._uploaded.add(folder)
        return {
            (contender.name, title): self._trial(contender, folder, figure, step, settings)
            for contender in chosen(self.options, *self.contenders)
            for title, settings in _settings(contender, part).items()
        }

    def _trial(self, contender, folder, figure, step, settings):
        where = {"bucket": BUCKET, "folder": folder, "access": self.bucket.access}
        read = partial(self.workers[contender].call, "read", **where, **settings)
        require_same(contender.name, read(verify=True).value["checksum"], self.checksums[folder])

        def trial():
            # A virtual machine may return idle pages to its host, and faulting them back in can
            # double a pass's CPU time. So each contender runs once more, untimed, just before.
            read()
            reply = read(step=step)
            require_same(contender.name, reply.value["rows"], FOLDERS[folder].count)
            return figure(reply)

        return trial


def _settings(contender, part):
    if contender != OBSTORE:
        return {"defaults": {}}
    tasks, threads = WINDOWS[part]
    settings = {f"asyncio({n})": {"window": n} for n in tasks}
    settings |= {f"threads({n})": {"window": n, "threads": True} for n in threads}
    return {title: own | {"as_loader": part == "gil"} for title, own in settings.items()}


def main():
    options = parse_options(__doc__, list(WINDOWS), release=True)
    with (
        Report("s3", options) as report,
        minio_bucket(options) as bucket,
        Workers(options) as workers,
    ):
        workload = S3(options, workers, report, bucket)
        for part in options.only:
            getattr(workload, part)()


if __name__ == "__main__":
    main()
