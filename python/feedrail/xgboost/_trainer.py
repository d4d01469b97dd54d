"""One trainer's part in a job, alone or in a collective."""

import contextlib
import dataclasses
import hashlib
import math
import uuid
from collections.abc import Callable
from typing import Any

import xgboost
from xgboost import collective
from xgboost.callback import EarlyStopping, EvaluationMonitor, TrainingCallback

from feedrail._dataset import Dataset
from feedrail._errors import UsageError
from feedrail.xgboost import _engine, _gpus
from feedrail.xgboost._collective import gather
from feedrail.xgboost._digest import MODULUS
from feedrail.xgboost._driver import Driver
from feedrail.xgboost._features import Features
from feedrail.xgboost._matrix import Quantising, temp_folder
from feedrail.xgboost._models import annotate, features_of, with_categories
from feedrail.xgboost._roles import Roles
from feedrail.xgboost._rounds import Checkpoint, History, Rounds
from feedrail.xgboost._rows import Rows

_WITHOUT_EFFECT_ON_THE_MODEL = ("nthread", "n_jobs", "verbosity", "device")


@dataclasses.dataclass(frozen=True)
class Result:
    """A finished training job."""

    __module__ = "feedrail.xgboost"

    booster: xgboost.Booster
    metrics: History
    """Each round's value, by evaluation set and metric: `metrics["valid"]["logloss"][-1]`."""


@dataclasses.dataclass(frozen=True)
class Job:
    params: dict[str, Any]
    ds: Dataset
    evals: dict[str, Dataset | None]  # None stands for `ds`
    roles: Roles
    quantising: Quantising
    rounds: int
    start_from: xgboost.Booster | None
    checkpoint_dir: str | None
    resumable: bool  # it saves checkpoints, to `checkpoint_dir` or else to the driver's memory
    checkpoint_interval: int
    progress: bool
    options: dict[str, Any]  # the rest of `xgboost.train`'s
    room: int = 0  # bytes, for one trainer's matrices; set by `on_machine`
    call: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)  # of `train`

    def temp_folder(self) -> str:
        return temp_folder(self.quantising.temp_dir)

    def with_datasets(self, change: Callable[[Dataset], Dataset]) -> "Job":
        evals = {name: None if ds is None else change(ds) for name, ds in self.evals.items()}
        return dataclasses.replace(self, ds=change(self.ds), evals=evals)

    def on_machine(self, threads: int | None, sharers: int, folder: str) -> "Job":
        """The job for one of `sharers` trainers on this machine. `threads` None leaves it all."""
        job = dataclasses.replace(
            self,
            room=_engine.room_for_matrices(self.ds) // sharers,
            quantising=dataclasses.replace(self.quantising, temp_dir=folder),
        )
        if threads is None:
            return job
        if job.quantising.nthread is None:
            job = dataclasses.replace(
                job,
                params=job.params | {"nthread": threads},
                quantising=dataclasses.replace(job.quantising, nthread=threads),
            )
        return job.with_datasets(lambda ds: _engine.share(ds, threads, sharers))


def run_trainer(
    job: Job, driver: Driver, leave_collective: Callable[[], None] = lambda: None
) -> Result | None:
    """Returns the result in one of the trainers.

    `leave_collective` is not called after a failure: it would wait for the other trainers, who are
    waiting for this one's data.
    """
    _gpus.rehearse(job.params)
    with contextlib.ExitStack() as stack:

        def read(ds: Dataset, name: str, features: Features | None) -> Rows:
            rows = Rows(job.roles, features, job.temp_folder())
            stack.callback(rows.close)
            rows.read(ds, name)
            return rows

        known = None if job.start_from is None else features_of(job.start_from, to_train=True)
        job.roles.refuse_label(known.names if known else ())
        rows = read(job.ds, "the training set", known)
        # A trainer without rows never learns the features' names, so one with rows speaks for all.
        leader = next(rank for rank, count in enumerate(rows.counts) if count)
        leads = leader == collective.get_rank()
        others = {
            name: read(ds, f"the evaluation set '{name}'", rows.features)
            for name, ds in job.evals.items()
            if ds is not None
        }
        checkpoint = _checkpoint_of(job, driver, rows, others)
        resumed = gather(checkpoint.load() if checkpoint and leads else None)[leader]
        outputs = int(job.params.get("num_class") or 1)
        how = job.quantising.resolved([rows, *others.values()], job.room, outputs)
        matrix = how.build(rows, None)
        evals = [
            (how.build(others[name], matrix) if name in others else matrix, name)
            for name in job.evals
        ]

    model, history = resumed or (job.start_from, {})
    done = _rounds_of(model) - _rounds_of(job.start_from)
    if done > job.rounds:
        raise UsageError(
            f"the checkpoint in {job.checkpoint_dir} has {done} rounds, more than the "
            f"{job.rounds} of num_boost_round."
        )
    if model is not None and rows.has_bare_codes:
        model = with_categories(model, None)
    options = dict(job.options)
    shown = leads and job.progress

    def progress(reached: int) -> None:
        if shown:
            driver.show_progress(reached, job.rounds)

    callbacks = _take_callbacks(options, leader, driver)
    saved = checkpoint if leads else None
    callbacks.insert(0, _Annotating(rows.features, job.roles.missing))
    rounds = Rounds(callbacks, done, history, saved, job.checkpoint_interval, progress)
    try:
        progress(done)
        booster = xgboost.train(
            job.params,
            matrix,
            job.rounds - done,
            evals=evals,
            xgb_model=model,
            callbacks=[rounds],
            verbose_eval=False,
            **options,
        )
    finally:
        if shown:
            driver.hide_progress()
    leave_collective()
    if leads and (rows.has_bare_codes or _has_lost_categories(booster, rows.features)):
        booster = with_categories(booster, rows.features)
    return Result(booster, rounds.history) if leads else None


def _has_lost_categories(booster: xgboost.Booster, features: Features) -> bool:
    """A slice of a booster has none, and `EarlyStopping(save_best=True)` returns one."""
    return bool(features.categories) and booster.get_categories().empty()


class _Annotating(TrainingCallback):
    """Before the first round, so that checkpoints and slices are annotated too."""

    def __init__(self, features: Features, missing: float) -> None:
        super().__init__()
        self._features = features
        self._missing = missing

    def before_training(self, model: xgboost.Booster) -> xgboost.Booster:
        annotate(model, self._features, self._missing)
        return model


def _rounds_of(model: xgboost.Booster | None) -> int:
    return 0 if model is None else model.num_boosted_rounds()


def _checkpoint_of(
    job: Job, driver: Driver, rows: Rows, evals: dict[str, Rows]
) -> Checkpoint | None:
    if not job.resumable:
        return None
    categories = {name: each.to_pylist() for name, each in rows.features.categories.items()}
    described = {
        "parameters": {
            k: v for k, v in job.params.items() if k not in _WITHOUT_EFFECT_ON_THE_MODEL
        },
        "columns": [rows.features.names, job.roles.others],
        "rows": [sum(rows.counts), hashlib.sha256(repr(categories).encode()).hexdigest()],
        "labels": rows.label_digest,
        "missing values": None if math.isnan(job.roles.missing) else job.roles.missing,
        "evaluation sets": list(job.evals),
        "earlier rounds": _rounds_of(job.start_from),
    }
    values: dict[str, Any] = {}
    if job.checkpoint_dir is not None:  # otherwise only this call will see the checkpoint
        reports = gather([each.digest() for each in (rows, *evals.values())])
        training, *others = (sum(digests) % MODULUS for digests in zip(*reports, strict=True))
        by_name = dict(zip(evals, others, strict=True))
        trees = [] if job.start_from is None else job.start_from.get_dump()
        values = {
            "values in the training set": training,
            "values in the evaluation sets": [by_name.get(name, training) for name in job.evals],
            "trees in xgb_model": hashlib.sha256("".join(trees).encode()).hexdigest(),
        }
    return Checkpoint(driver, job.checkpoint_dir, job.call, described, values)


def _take_callbacks(options: dict[str, Any], leader: int, driver: Driver) -> list[TrainingCallback]:
    """Removes from `options` the callbacks, and those that `xgboost.train` would make of them."""
    callbacks = list(options.pop("callbacks", None) or ())
    if period := options.pop("verbose_eval", True):
        callbacks.append(EvaluationMonitor(rank=leader, period=int(period), logger=driver.print))
    maximize = options.pop("maximize", None)
    if patience := options.pop("early_stopping_rounds", None):
        callbacks.append(EarlyStopping(rounds=patience, maximize=maximize))
    return callbacks
