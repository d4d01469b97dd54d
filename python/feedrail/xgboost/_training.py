"""`train`: checks a job's arguments, and runs it here or in workers."""

import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from feedrail import _core
from feedrail._arguments import integer
from feedrail._dataset import Dataset
from feedrail._errors import UsageError
from feedrail._functions.workers.resources import Needs, thread_share
from feedrail._report.progress import is_wanted
from feedrail.xgboost import _engine, _gpus
from feedrail.xgboost._driver import Driver
from feedrail.xgboost._local_group import local_group
from feedrail.xgboost._matrix import Quantising
from feedrail.xgboost._prediction import load_model
from feedrail.xgboost._roles import Roles
from feedrail.xgboost._trainer import Job, Result, run_trainer
from feedrail.xgboost._worker_group import run_trainers

_XGBOOST_OPTIONS = (
    "callbacks",
    "custom_metric",
    "early_stopping_rounds",
    "evals_result",
    "maximize",
    "obj",
    "verbose_eval",
    "xgb_model",
)


def train(
    params: Mapping[str, Any],
    ds: Dataset,
    *,
    label_column: str | Sequence[str],
    feature_columns: Sequence[str] | None = None,
    weight_column: str | None = None,
    qid_column: str | None = None,
    base_margin_column: str | Sequence[str] | None = None,
    sketch_rows: int | None = 250_000,
    num_boost_round: int = 10,
    evals: Mapping[str, Dataset] | None = None,
    num_workers: int = 1,
    cpus_per_worker: float | None = None,
    external_memory: bool | Literal["auto"] = "auto",
    checkpoint_dir: str | os.PathLike[str] | None = None,
    checkpoint_interval: int = 1,
    max_retries: int = 2,
    missing: float = math.nan,
    temp_dir: str | os.PathLike[str] | None = None,
    **xgboost_train_kwargs: Any,
) -> Result:
    """Trains a booster on a dataset, which runs once and is never held in memory.

    The columns, `sketch_rows`, `external_memory`, `missing` and `temp_dir` are as in `dmatrix`.

    Args:
        params: XGBoost's parameters.
        evals: Datasets to evaluate after each round, by name. Early stopping watches the last.
        num_workers: Above 1, that many processes each read a shard and train together. If the
            back end of `ds` is "ray", they are Ray actors, even a single one. With
            `"device": "cuda"` in `params`, each gets a GPU of its own.
        cpus_per_worker: Each one's threads. By default the workers divide the cores, of this
            machine or of the cluster.
        checkpoint_dir: A folder on this machine. The model is saved there every
            `checkpoint_interval` rounds, and a job that finds a checkpoint trains only the rounds
            that are left.
        max_retries: How often workers start again from the checkpoint after one has died.
        xgboost_train_kwargs: Those of `xgboost.train`, such as `early_stopping_rounds`.
    """
    if not isinstance(params, Mapping):
        raise TypeError(
            f"params must be a dict, not {type(params).__name__}. Give several metrics as a list."
        )
    params, options = dict(params), dict(xgboost_train_kwargs)
    _check_parameters(params, options)
    integer("num_boost_round", num_boost_round, 0)
    integer("num_workers", num_workers, 1)
    _check_datasets(ds, evals, num_workers, has_queries=qid_column is not None)
    integer("checkpoint_interval", checkpoint_interval, 1)
    integer("max_retries", max_retries, 0)
    if options.get("early_stopping_rounds") and not evals:
        raise UsageError("early_stopping_rounds needs an evaluation set in evals")
    roles = Roles.parse(
        label_column, feature_columns, weight_column, qid_column, base_margin_column, missing
    )

    if cpus_per_worker is not None and not 0 < cpus_per_worker < math.inf:
        raise UsageError(f"cpus_per_worker must be a number above 0, not {cpus_per_worker}.")

    on_ray = ds._backend() == "ray"
    _gpus.check_request(params, num_workers, on_ray, external_memory)
    if external_memory == "auto" and _gpus.is_on_gpu(params):
        external_memory = False
    nthread = _whole_number(params, "nthread" if "nthread" in params else "n_jobs")
    folder = os.fspath(temp_dir) if temp_dir else None
    max_bin = _whole_number(params, "max_bin")
    earlier = options.pop("xgb_model", None)
    evals_result = options.pop("evals_result", None)
    job = Job(
        params=params,
        ds=ds,
        evals={name: None if each is ds else each for name, each in (evals or {}).items()},
        roles=roles,
        quantising=Quantising(sketch_rows, external_memory, max_bin, nthread, folder),
        rounds=num_boost_round,
        start_from=None if earlier is None else load_model(earlier),
        checkpoint_dir=_checkpoint_folder(checkpoint_dir),
        resumable=on_ray or checkpoint_dir is not None,
        checkpoint_interval=checkpoint_interval,
        progress=is_wanted(ds._preferences.progress),
        options=options,
    )
    if on_ray:
        from feedrail.xgboost._ray_group import RayTrainers

        trainers = RayTrainers(job, num_workers, cpus_per_worker or 0)
        result = run_trainers(job, trainers.start_group, max_retries)
    else:
        result = _train_here(job, num_workers, cpus_per_worker or 0, max_retries)
    if nthread is None and (on_ray or num_workers > 1 or cpus_per_worker):
        result.booster.set_param({"nthread": 0})
    if evals_result is not None:
        evals_result.update(result.metrics)
    return result


def _train_here(job: Job, workers: int, cpus: float, retries: int) -> Result:
    needs, cores = Needs(cpus, int(_gpus.is_on_gpu(job.params))), _core.cores()
    if cpus * workers > cores:
        raise UsageError(
            f"num_workers={workers} with cpus_per_worker={cpus} can never be "
            f"granted: this process has {cores} CPUs."
        )
    if workers > 1:
        return run_trainers(job, functools.partial(local_group, job, workers, needs), retries)
    threads = thread_share(needs, 1) if cpus else None
    result = run_trainer(job.on_machine(threads, 1, job.temp_folder()), Driver(job.checkpoint_dir))
    assert result is not None
    return result


def _whole_number(params: Mapping[str, Any], name: str) -> int | None:
    """XGBoost takes a parameter as text too, and None for its default."""
    value = params.get(name)
    try:
        return None if value is None else int(value)
    except ValueError:
        raise UsageError(f"the parameter {name} must be an integer, not {value!r}") from None


def _check_parameters(params: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    for name in options.keys() - _XGBOOST_OPTIONS:
        raise TypeError(
            f"train() got an unexpected keyword argument '{name}'. "
            f"It passes these on to XGBoost: {', '.join(_XGBOOST_OPTIONS)}."
        )
    for name, refused in (("tree_method", ("exact", "approx")), ("booster", ("gblinear",))):
        if params.get(name) in refused:
            raise UsageError(
                f"{name}={params[name]!r} needs the raw values, and the matrix holds only their "
                "bins. Use trees with tree_method='hist'."
            )


def _check_datasets(
    ds: Dataset, evals: Mapping[str, Dataset] | None, workers: int, *, has_queries: bool
) -> None:
    if evals is not None and not isinstance(evals, Mapping):
        raise TypeError("evals must map names to datasets, as in {'valid': ds}")
    named = {"ds": ds}
    for name, each in (evals or {}).items():
        named[f"evals[{name!r}]"] = each
        if not isinstance(name, str) or any(c in "-:" or c.isspace() for c in name):
            raise UsageError(
                f"XGBoost allows no '-', ':' or space in an evaluation set's name: {name!r}"
            )
    for name, each in named.items():
        _engine.check_dataset(each, name)
        if (workers > 1 or ds._backend() == "ray") and each._plan.is_sharded:
            raise UsageError(
                f"{name} is sharded, and each worker takes its own shard. Drop shard()."
            )
        if has_queries and workers > 1 and each._plan.has_several_runs:
            raise UsageError(
                f"{name} has a union, mix or repeat, each part of which is divided among the "
                "workers, and that would cut queries in two. Pass all the paths to one reader, or "
                "train with num_workers=1."
            )


def _checkpoint_folder(given: str | os.PathLike[str] | None) -> str | None:
    if given is None:
        return None
    if "://" in os.fspath(given):
        raise UsageError("checkpoint_dir must be a local folder")
    os.makedirs(given, exist_ok=True)
    return os.path.abspath(given)
