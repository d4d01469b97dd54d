"""Random plans of all steps, each beside what the manual promises of its rows, in plain Python.

A row is a number. Shuffles, samples and limits leave some things to chance, so the model holds
bounds: how often each number may come in an epoch, and how many rows there are in all.
"""

import dataclasses
import enum
import itertools
import math
from collections import Counter

import numpy as np
import pyarrow.compute as pc

import feedrail as fr
from loader.model_sources import Source, random_source
from support import all_ids
from support.key_hash import is_test_key

ID = pc.field("id")


class Count(enum.IntEnum):
    """What can be known of the number of rows without running the plan, from most to least."""

    CERTAIN = 0
    CHECKED = 1  # map_batches is taken to keep it
    MADE_UP = 2  # under equal shards, repeats take the place of skipped rows
    EXPECTED = 3  # equal shards of a sample repeat or leave out rows to get it
    UNKNOWN = 4


@dataclasses.dataclass(frozen=True)
class Plan:
    dataset: fr.Dataset
    fewest: Counter  # of each number, in an epoch over all ranks
    most: Counter
    total: tuple[int, int]  # the bounds on all rows
    order: list[int] | None  # in one process, unless it is left to chance
    count: Count
    # Just its sources and its splits by position, which give each row its side. None where such a
    # split would be refused.
    skeleton: fr.Dataset | None
    is_scanned: bool  # Only native steps follow its source, so a filter can be counted.
    is_in_step: bool  # Its first rows are its source's first rows, on any number of ranks.
    # Splits that cannot be counted go to ranks whole, so a rank that must not run out needs one.
    uncounted_splits: float  # the fewest of any source
    most_shares: float = math.inf  # ranks or streams

    @classmethod
    def of_source(cls, source):
        dataset, rows, is_countable = (
            source.dataset,
            source.rows,
            source.uncounted_splits == math.inf,
        )
        count = Count.MADE_UP if source.skips else Count.CERTAIN
        return cls(
            dataset,
            fewest=Counter(rows),
            most=Counter(rows),
            total=(len(rows), len(rows)),
            order=rows,
            count=count if is_countable else Count.UNKNOWN,
            skeleton=dataset if len(set(rows)) == len(rows) else None,
            is_scanned=is_countable,
            is_in_step=is_countable and not source.skips,
            uncounted_splits=source.uncounted_splits,
        )

    def then(self, dataset, count=Count.CERTAIN, **changes):
        """A step that is neither native nor one for one, unless `changes` say so."""
        changes = {"is_scanned": False, "is_in_step": False} | changes
        return dataclasses.replace(self, dataset=dataset, count=max(self.count, count), **changes)

    def with_copies(self, dataset, rate, count, **changes):
        """A step that gives the number n `rate(n)` times, rounded up or down."""
        fewest, most = (
            +Counter({n: times * bound(rate(n)) for n, times in each.items()})
            for each, bound in ((self.fewest, math.floor), (self.most, math.ceil))
        )
        highest = max((math.ceil(rate(n)) for n in self.most), default=0)
        total = fewest.total(), min(most.total(), self.total[1] * highest)
        order = None
        if self.order is not None and all(rate(n) % 1 == 0 for n in self.order):
            order = [n for n in self.order for _ in range(int(rate(n)))]
        changes |= {"fewest": fewest, "most": most, "total": total, "order": order}
        return self.then(dataset, count, **changes)

    def natively_filtered(self, dataset, keeps, **changes):
        count = Count.CERTAIN if self.is_scanned else Count.UNKNOWN
        return self.with_copies(dataset, keeps, count, is_scanned=self.is_scanned, **changes)

    def repeated(self, times, dataset):
        fewest, most = (
            Counter({n: count * times for n, count in each.items()})
            for each in (self.fewest, self.most)
        )
        total, order = tuple(bound * times for bound in self.total), self.order
        return self.then(
            dataset, fewest=fewest, most=most, total=total, order=order and order * times
        )

    def endless(self, passes):
        """Repeated for ever, with the bounds of its first passes."""
        repeated = self.repeated(passes, self.dataset.repeat())
        return dataclasses.replace(repeated, most_shares=self.uncounted_splits)

    def check(self, rows, *, missing=0, extra=0):
        """That `rows` are those of an epoch, but for so many that are left out or repeated."""
        seen = Counter(rows)
        assert seen.keys() <= self.most.keys()
        assert (seen - self.most).total() <= extra, seen - self.most
        assert (self.fewest - seen).total() <= missing, self.fewest - seen
        assert self.total[0] - missing <= len(rows) <= self.total[1] + extra


def same_row(row):
    return row


def same_batch(batch, most_rows):
    assert most_rows is None or len(batch["id"]) <= most_rows
    return batch


def three_in_five(row):
    return row["id"] % 5 < 3


def up_to_twice(row):
    return [row] * (row["id"] % 3)


def in_parts_without_sevens(batch):
    for part in np.array_split(batch["id"], 3):
        yield {"id": part[part % 7 != 0]}


def fails_on_elevens(row):
    if row["id"] % 11 == 10:
        raise ValueError("a bad row")
    return row


class RandomPlans:
    """Each method in STEPS adds a step to a plan, or returns None where that would be refused."""

    STEPS = (
        *("shuffle", "shuffle", "shuffle", "columns", "filter_natively", "filter", "map"),
        *("map_batches", "flat_map", "yield_parts", "skip_errors", "limit", "repeat"),
        *("repeat_for_ever", "union", "mix", "split", "split_by_key", "sample", "cache"),
    )
    WINDOWS = (None, 5, 48, "chunk", "all")
    MOST_ROWS = 3000

    def __init__(self, rng, folder):
        self.rng, self.folder = rng, folder
        self.numbers = itertools.count()
        self.depth = 0

    def make(self):
        number = next(self.numbers)
        plan = Plan.of_source(random_source(self.rng, self.folder / str(number), 10_000 * number))
        for _ in range(self.rng.randint(0, 5 - 2 * self.depth)):
            if plan.total[1] < self.MOST_ROWS:
                plan = getattr(self, self.rng.choice(self.STEPS))(plan) or plan
        return plan

    def shuffle(self, plan):
        seed, window = self.rng.choice([None, 5]), self.rng.choice(self.WINDOWS)
        return plan.then(plan.dataset.shuffle(seed, window=window), order=None)

    def columns(self, plan):
        """Takes the numbers through every step on columns, and back."""
        dataset = (
            plan.dataset.with_column("odd", pc.if_else(pc.bit_wise_and(ID, 1) == 1, ID, None))
            .with_column("even", pc.if_else(pc.field("odd").is_null(), ID, 0))
            .fill_null({"odd": 0})
            .stack_columns(["id"], "stacked")
            .rename_columns({"odd": "id"})
            .cast({"even": "int32"})
            .with_column("id", ID + pc.field("even"))
            .select_columns("id")
        )
        return dataclasses.replace(plan, dataset=dataset)

    def filter_natively(self, plan):
        bound = self.rng.choice([*plan.most, 0])
        expr, keeps = self.rng.choice(
            [
                (pc.bit_wise_and(ID, 3) != 0, lambda n: n % 4 != 0),
                (bound <= ID, lambda n: n >= bound),  # which statistics can decide
                (bound > ID, lambda n: n < bound),
            ]
        )
        return plan.natively_filtered(plan.dataset.filter(expr=expr), keeps)

    def filter(self, plan):
        return plan.with_copies(
            plan.dataset.filter(three_in_five), lambda n: n % 5 < 3, Count.UNKNOWN
        )

    def map(self, plan):
        return plan.then(plan.dataset.map(same_row), is_in_step=plan.is_in_step)

    def map_batches(self, plan):
        size, concurrency = self.rng.choice([None, 4, 25]), self.rng.choice([None, 1])
        dataset = plan.dataset.map_batches(
            same_batch, batch_size=size, concurrency=concurrency, fn_args=[size]
        )
        return plan.then(dataset, Count.CHECKED)

    def flat_map(self, plan):
        return plan.with_copies(plan.dataset.flat_map(up_to_twice), lambda n: n % 3, Count.UNKNOWN)

    def yield_parts(self, plan):
        size = self.rng.choice([None, 16])
        dataset = plan.dataset.map_batches(in_parts_without_sevens, batch_size=size)
        return plan.with_copies(dataset, lambda n: n % 7 != 0, Count.UNKNOWN)

    def skip_errors(self, plan):
        dataset = plan.dataset.map(fails_on_elevens, on_error="skip", max_errors=None)
        return plan.with_copies(dataset, lambda n: n % 11 != 10, Count.MADE_UP)

    def limit(self, plan, rows=None):
        rows = self.rng.randint(0, plan.total[1] + 5) if rows is None else rows
        dataset, order = plan.dataset.limit(rows), plan.order and plan.order[:rows]
        if plan.is_in_step:
            each = Counter(order)
            changes = {"fewest": each, "most": each, "total": (len(order),) * 2, "is_in_step": True}
            return plan.then(dataset, order=order, **changes)
        # Each rank takes its part of the limit from its own share, which may fall short.
        fewest = min(rows, plan.total[0]) if plan.count <= Count.CHECKED else 0
        total = fewest, min(rows, plan.total[1])
        is_whole = fewest == plan.total[1]
        each = plan.fewest if is_whole else Counter()
        return plan.then(dataset, order=order, fewest=each, total=total, skeleton=None)

    def repeat(self, plan):
        times = self.rng.choice([1, 2, 3])
        return plan.repeated(times, plan.dataset.repeat(times))

    def repeat_for_ever(self, plan):
        rows = self.rng.randint(1, 200)
        return self.limit(plan.endless(rows + 1), rows)

    def combined(self, plan, combine):
        if self.depth == 2:
            return None
        self.depth += 1
        plans = [plan, *(self.make() for _ in range(self.rng.choice([1, 1, 2])))]
        self.depth -= 1
        if self.rng.random() < 0.15:
            plans.append(plan)
        skeletons, orders = [each.skeleton for each in plans], [each.order for each in plans]
        return plan.then(
            combine([each.dataset for each in plans]),
            max(each.count for each in plans),
            fewest=sum((each.fewest for each in plans), Counter()),
            most=sum((each.most for each in plans), Counter()),
            total=tuple(map(sum, zip(*(each.total for each in plans), strict=True))),
            order=None if None in orders else [n for order in orders for n in order],
            skeleton=None if None in skeletons else fr.Dataset.union(*skeletons),
            uncounted_splits=min(each.uncounted_splits for each in plans),
            most_shares=min(each.most_shares for each in plans),
        )

    def union(self, plan):
        return self.combined(plan, lambda datasets: fr.Dataset.union(*datasets))

    def mix(self, plan):
        mixed = self.combined(
            plan, lambda datasets: fr.mix(datasets, [self.rng.randint(1, 4) for _ in datasets])
        )
        return mixed and dataclasses.replace(mixed, order=None)

    def split(self, plan):
        """Whatever steps lie between, a row is on the side that it has in its bare source."""
        if plan.skeleton is None:
            return None
        size, side = self.rng.choice([0.2, 0.5]), self.rng.randrange(2)
        sides = plan.skeleton.train_test_split(size, seed=1)
        members = [set(all_ids(each.with_options(backend="local"))) for each in sides]
        assert not members[0] & members[1] and members[0] | members[1] >= plan.most.keys()
        return plan.with_copies(
            plan.dataset.train_test_split(size, seed=1)[side],
            members[side].__contains__,
            Count.CERTAIN,
            skeleton=sides[side],
            is_scanned=plan.is_scanned,
        )

    def split_by_key(self, plan):
        """Each has its own seed, since the same one would depend on the splits before it."""
        size, side, seed = self.rng.choice([0.2, 0.5]), self.rng.randrange(2), next(self.numbers)
        dataset = plan.dataset.train_test_split(size, seed=seed, by="id")[side]
        return plan.natively_filtered(dataset, lambda n: is_test_key([n], size, seed) == side)

    def sample(self, plan):
        seed, rate = self.rng.choice([None, 3]), self.rng.choice([0.3, 1.5, 2, None])
        if rate is not None:
            return plan.with_copies(
                plan.dataset.sample(rate, seed=seed), lambda n: rate, Count.EXPECTED
            )
        dataset = plan.dataset.sample(pc.bit_wise_and(ID, 3) / 2.0, seed=seed)
        return plan.with_copies(dataset, lambda n: n % 4 / 2, Count.UNKNOWN)

    def cache(self, plan):
        """What was left to chance is settled from here on."""
        dataset = plan.dataset.cache(self.folder / "cache", key=str(next(self.numbers)))
        rows = all_ids(dataset)
        plan.check(rows)
        assert plan.order in (None, rows)
        # Each side of a split would draw anew.
        return dataclasses.replace(Plan.of_source(Source(dataset, rows)), skeleton=None)
