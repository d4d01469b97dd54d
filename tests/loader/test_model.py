"""Random plans against a plain model: in one process, on ranks, and as their number changes.

FEEDRAIL_PROPERTY_CASES sets the number of seeds. A failure's output tells its plan and its job.
"""

import contextlib
import dataclasses
import itertools
import json
import math
import os
import random

import pytest

import feedrail as fr
from loader.model import Count, Plan, RandomPlans
from support import flat, ids

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*skipped bad input"),
    pytest.mark.filterwarnings("ignore:no row is left of the share"),
    pytest.mark.usefixtures("backend"),
    pytest.mark.ray_sample(every=25),
    pytest.mark.parametrize("seed", range(int(os.environ.get("FEEDRAIL_PROPERTY_CASES", "100")))),
]

EPOCH = 1


@pytest.fixture
def rng(request, seed):
    return random.Random(f"{request.function.__name__} {seed}")


@pytest.fixture
def plan(rng, tmp_path):
    made = RandomPlans(rng, tmp_path).make()
    print(made.dataset.explain())
    return made


def add_noise(batch):
    return {**batch, "noise": fr.rng().integers(2**40, size=len(batch["id"]))}


def with_noise(plan):
    return plan.then(plan.dataset.map_batches(add_noise), Count.CHECKED)


def rows_of(batch):
    """As tuples, of the id and then of any noise and any mask."""
    names = [name for name in ("id", "noise", "valid") if name in batch]
    return list(zip(*(batch[name].tolist() for name in names), strict=True))


@dataclasses.dataclass
class Ranks:
    """What each rank of a job delivered before they were stopped."""

    batches: list[list[list[tuple]]]
    states: list[dict]
    dropped: int
    repeated: int

    @property
    def rows(self):
        return flat(flat(self.batches))

    @property
    def steps(self):
        """The rows of each step over all ranks."""
        return [sorted(flat(step)) for step in itertools.zip_longest(*self.batches, fillvalue=[])]

    @property
    def have_finished(self):
        return all(state["epoch"] > EPOCH for state in self.states)


@dataclasses.dataclass
class Job:
    """A way to shard a plan, which holds at each of some world sizes."""

    plan: Plan = dataclasses.field(repr=False)
    remainder: str
    total_rows: int | None  # rows_per_rank, times the world size
    streams: int | None
    has_mask: bool
    world_sizes: list[int]

    @classmethod
    def choose(cls, rng, plan, streams):
        """With one of the numbers of `streams`, or with fewer if the plan cannot have so many."""
        remainder, total_rows, most_shares = "keep", None, plan.most_shares
        if plan.total[0] > 0 and rng.random() < 0.25:
            remainder, total_rows = "drop", 60 * rng.randint(1, 1 + plan.total[1] // 30)
            most_shares = plan.uncounted_splits
        elif plan.count < Count.UNKNOWN and rng.random() < 0.75:
            is_possible = plan.count < Count.MADE_UP or plan.total[0] > 0
            remainder = rng.choice(["drop", "pad"]) if is_possible else "keep"
        has_mask = remainder == "pad" and rng.random() < 0.6
        return cls.within(most_shares, plan, remainder, total_rows, rng.choice(streams), has_mask)

    @classmethod
    def within(cls, most_shares, plan, remainder, total_rows, streams, has_mask):
        streams = streams and min(streams, most_shares)
        sizes = [
            world
            for world in range(1, 7)
            if (streams % world == 0 if streams else world <= most_shares)
        ]
        job = cls(plan, remainder, total_rows, streams, has_mask, sizes)
        print(job)
        return job

    @property
    def is_equal(self):
        return self.remainder != "keep"

    @property
    def needs_one_state(self):
        """Whether any rank's state tells where all of them are."""
        if self.total_rows:
            return self.plan.count == Count.CERTAIN
        return self.is_equal and self.plan.count <= (
            Count.CHECKED if self.has_mask else Count.MADE_UP
        )

    def loader(self, rank, world, state=None, threads=None, **batching):
        options = {"remainder": self.remainder, "streams": self.streams}
        options["rows_per_rank"] = self.total_rows and self.total_rows // world
        options["mask_column"] = "valid" if self.has_mask else None
        options = {name: value for name, value in options.items() if value is not None}
        dataset = self.plan.dataset.shard(rank, world, **options).with_options(threads=threads)
        loader = dataset.iter_batches(epoch=EPOCH, **batching)
        if state is not None:
            loader.load_state_dict(json.loads(json.dumps(state)))
        return loader

    def run(self, steps, state, batch_size):
        """A rank for each of `steps`, which stops after so many batches, or for None at the end."""
        print(f"{steps} batches of {batch_size}, from {type(state).__name__}")
        ranks = Ranks([], [], 0, 0)
        for rank, count in enumerate(steps):
            with self.loader(rank, len(steps), state, batch_size=batch_size) as loader:
                batches = iter(loader)
                ranks.batches.append([*map(rows_of, itertools.islice(batches, count))])
                ranks.states.append(loader.state_dict())
                if count != 0:
                    counts = loader.stats().to_dict()["iterator"]
                    ranks.dropped += counts["rows_dropped"]
                    ranks.repeated += counts["rows_repeated"]
        return ranks

    def state_after(self, ranks, rng):
        if self.needs_one_state and rng.random() < 0.8:
            return rng.choice(ranks.states)
        return rng.sample(ranks.states, len(ranks.states))

    def check(self, phases):
        """That the phases' rows are together those of an epoch."""
        plan, last = self.plan, phases[-1]
        rows = flat(phase.rows for phase in phases)
        numbers = [row[0] for row in rows]
        if not self.is_equal:
            return plan.check(numbers)
        for phase in phases:
            assert len({tuple(map(len, batches)) for batches in phase.batches}) == 1
        repeated = sum(phase.repeated for phase in phases)
        shares = self.streams or len(last.batches)
        if self.total_rows:
            # Each world size rounds down what is left.
            rounded = sum((self.streams or len(phase.batches)) - 1 for phase in phases[1:])
            assert self.total_rows - rounded <= len(rows) <= self.total_rows
            plan.check(numbers, missing=plan.total[1], extra=repeated)
        elif plan.count == Count.EXPECTED:
            plan.check(numbers, missing=plan.total[1], extra=repeated)
        elif plan.count == Count.MADE_UP:
            plan.check(
                numbers, missing=shares - 1 if self.remainder == "drop" else 0, extra=repeated
            )
        elif self.remainder == "drop":
            assert last.dropped < shares and repeated == 0
            plan.check(numbers, missing=last.dropped)
            assert plan.total[0] <= len(rows) + last.dropped <= plan.total[1]
        else:
            assert last.repeated < shares and last.dropped == 0
            plan.check(numbers, extra=last.repeated)
        if self.has_mask:
            missing = plan.total[1] if plan.count == Count.EXPECTED else 0
            plan.check([row[0] for row in rows if row[-1]], missing=missing)


def test_one_process_gives_the_models_rows_on_any_machine(plan, rng):
    batch_size = rng.choice([1, 6, 50])
    loader = plan.dataset.iter_batches(batch_size=batch_size, epoch=EPOCH)
    batches = ids(loader)
    rows = flat(batches)
    plan.check(rows)
    assert plan.order in (None, rows)
    assert all(len(batch) == batch_size for batch in batches[:-1])
    assert plan.total[0] <= plan.dataset.count() <= plan.total[1]
    other = plan.dataset.with_options(threads=rng.choice([1, 5]), backend="local")
    assert flat(ids(other.iter_batches(batch_size=17, epoch=EPOCH))) == rows
    plan.check(flat(ids(loader)))


def test_resuming_or_seeking_at_the_same_size_gives_the_very_same_batches(plan, rng):
    job = Job.choose(rng, with_noise(plan), [None, None, 12])
    world = rng.choice(job.world_sizes)
    rank = rng.randrange(world)
    batching = {"batch_size": rng.choice([1, 6, 50]), "drop_last": rng.random() < 0.3}
    if rng.random() < 0.15:
        batching["local_shuffle_buffer_size"] = 60
    with job.loader(rank, world, **batching) as loader:
        expected = [*map(rows_of, loader)]
        with contextlib.suppress(TypeError):  # where only running can tell
            assert len(loader) == len(expected)

    state, done = None, 0
    while len(expected) - done > 1 and rng.random() < 0.75:
        steps, seeks = rng.randrange(1, len(expected) - done), rng.random() < 0.3
        saver = rng.randrange(world) if job.needs_one_state else rank
        print(f"rank {saver} of {world} takes {steps} of {batching} for rank {rank}, {seeks=}")
        with job.loader(saver, world, None if seeks else state, **batching) as loader:
            if seeks:
                done, steps = done + steps - 1, 1
                loader.seek(done)
            batches = iter(loader)
            taken = [*map(rows_of, itertools.islice(batches, steps))]
            assert saver != rank or taken == expected[done : done + steps]
            state = loader.state_dict()
        done += steps
        resumed = job.loader(rank, world, state, rng.randint(1, 4), **batching)
        assert [*map(rows_of, resumed)] == expected[done:]


def test_each_row_comes_once_through_changes_of_world_size(plan, rng):
    job = Job.choose(rng, plan, [None, None, None, 12])
    streams, sizes = job.streams, job.world_sizes
    left = job.total_rows or plan.total[0]
    phases, state = [], None
    for _ in range(rng.randint(0, 3)):
        world, batch_size = rng.choice(sizes), rng.choice([1, 6, 20])
        if job.is_equal:
            # Short of the end, and with streams after whole rounds of them.
            batch_size *= (streams or world) // world
            most = max(0, (left - (streams or world)) // world // batch_size - 1)
            steps = [rng.randint(0, most)] * world
        else:
            steps = [rng.randint(0, left // world // batch_size + 1) for _ in range(world)]
        phases.append(job.run(steps, state, batch_size))
        left = max(0, left - len(phases[-1].rows))
        state = job.state_after(phases[-1], rng)
        if phases[-1].have_finished:
            break
    else:
        phases.append(job.run([None] * rng.choice(sizes), state, rng.choice([1, 6, 20])))
    job.check(phases)


def test_with_streams_each_step_has_the_same_rows_at_every_world_size(plan, rng):
    job = Job.choose(rng, with_noise(plan), [4, 6, 12])
    sizes, global_batch = job.world_sizes, job.streams * rng.choice([1, 2, 5])
    world = rng.choice(sizes)
    whole = job.run([None] * world, None, global_batch // world)
    job.check([whole])

    phases, state, left = [], None, min(map(len, whole.batches))
    while not phases or not phases[-1].have_finished:
        world = rng.choice(sizes)
        steps = rng.randrange(1, left) if left > 1 and len(phases) < 3 else None
        phases.append(job.run([steps] * world, state, global_batch // world))
        state, left = job.state_after(phases[-1], rng), left - (steps or left)
    if job.is_equal:
        assert flat(phase.steps for phase in phases) == whole.steps
    else:  # Once a stream has ended, the others of its rank fill its place in a step.
        assert sorted(flat(phase.rows for phase in phases)) == sorted(whole.rows)


def test_an_endless_plan_completes_each_pass_through_changes_of_world_size(rng, tmp_path):
    plans = RandomPlans(rng, tmp_path)
    plan = next(
        plan
        for plan in iter(plans.make, None)
        if plan.count <= Count.CHECKED and 0 < plan.total[0] == plan.total[1] < 400
    )
    print(plan.dataset.explain())
    each = plan.total[0]
    job = Job.within(math.inf, plan.endless(1), "drop", None, rng.choice([None, None, 4]), False)
    phases, state, delivered = [], None, 0
    for _ in range(rng.randint(1, 3)):
        world = rng.choice(job.world_sizes)
        batch_size = rng.choice([1, 6]) * (job.streams or world) // world
        steps = rng.randint(0, 1 + 2 * each // world // batch_size)
        phases.append(job.run([steps] * world, state, batch_size))
        state, delivered = job.state_after(phases[-1], rng), delivered + len(phases[-1].rows)

    # The last ranks stop together at the end of a pass, which lies beyond any that has begun.
    first = (delivered + 20) // each + 2
    passes, world = rng.choice(
        [
            (passes, world)
            for passes in range(first, first + 4)
            for world in job.world_sizes
            if (passes * each - delivered) % (job.streams or world) == 0
        ]
    )
    phases.append(job.run([1] * world, state, (passes * each - delivered) // world))
    plan.endless(passes).check([row[0] for phase in phases for row in phase.rows])


def test_the_batches_that_remain_are_those_that_the_next_pass_gives(plan, rng):
    job = Job.choose(rng, plan, [None, None, 12])
    state = None
    if rng.random() < 0.8:
        world = rng.choice(job.world_sizes)
        size = rng.choice([1, 6]) * (job.streams or world) // world
        most = (job.total_rows or plan.total[0]) // world // size + 1
        steps = [rng.randint(0, most) for _ in range(world)]
        state = job.state_after(
            job.run(steps[:1] * world if job.is_equal else steps, None, size), rng
        )
    world = rng.choice(job.world_sizes)
    place = rng.randrange(world), world
    batching = {"batch_size": rng.choice([1, 6, 50]), "drop_last": rng.random() < 0.3}
    with job.loader(*place, state, **batching) as loader:
        before = loader.state_dict()
        remaining, length = loader._native.remaining(place), loader._native.length(place)
        assert loader.state_dict() == before
        if remaining not in (None, len(list(loader))):
            # A repeat() of what turns out to have no rows is counted as endless, as by len().
            assert "repeat()" in plan.dataset.explain()
            assert length != len(list(job.loader(*place, **batching)))
            return
        assert remaining is not None or length is None
        if length is not None:
            epoch = loader._native.remaining(place)
            loader.seek(rng.randint(0, epoch))
            assert loader._native.remaining(place) == len(list(loader))
