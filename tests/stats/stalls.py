"""Runs whose bottleneck is known by the test's own clock, however busy the machine is."""

import time
from typing import NamedTuple

import feedrail as fr
from support import eventually


class Stall:
    """A function of batches that sleeps while the loop waits for it, and adds up for how long.

    Call number n waits until the loop has asked for batch n, so no two overlap. With `in_step`, it
    sleeps at once.
    """

    def __init__(self, seconds, in_step):
        self.loader = None
        self.held = 0.0
        self._seconds = seconds
        self._in_step = in_step
        self._calls = 0

    def __call__(self, batch):
        # The loop waits for the first batch from the start of the run.
        if self._calls and not self._in_step:
            assert eventually(self._is_awaited)
        self._calls += 1
        start = time.monotonic()
        time.sleep(self._seconds)
        self.held += time.monotonic() - start
        return batch

    def _is_awaited(self):
        earlier, later = (self.loader.stats().to_dict()["iterator"] for _ in range(2))
        return earlier["batches"] == self._calls and earlier["user_s"] == later["user_s"]


class Run(NamedTuple):
    stats: fr.Stats
    held: float  # seconds in the stall
    rest: float  # all other seconds, from before the loop to after it


def stalled(load, *, in_step=False):
    """Runs the loader `load(stall)`, with ever longer stalls until they are 90% of its time."""
    seconds = 0.05
    while True:
        stall = Stall(seconds, in_step)
        stall.loader = load(stall)
        start = time.monotonic()
        for batch in stall.loader:
            if in_step:
                stall(batch)
        rest = time.monotonic() - start - stall.held
        if stall.held > 9 * rest:
            return Run(stall.loader.stats(), stall.held, rest)
        seconds *= 3
