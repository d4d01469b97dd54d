"""`feedrail xgboost train|predict`."""

import argparse
import importlib
import json
import math
import os
import time
from pathlib import Path
from typing import Any

from .._dataset import Dataset
from .._errors import Error, UsageError
from .._plan.planned import BACKENDS
from .._printable import Lines, printable
from .._storage.saving import replace_file
from .arguments import pair
from .destination import check_overwrite
from .finding import find, location_of
from .terminal import complain

_TRAIN_EXAMPLE = """\
example:
  feedrail xgboost train data/train --label clicked --objective binary:logistic \\
      --param max_depth=8 --rounds 200 --eval valid=data/valid --early-stopping-rounds 10
"""
_PREDICT_EXAMPLE = """\
example:
  feedrail xgboost predict data/test --model model.json --keep id --output predictions
"""
_EXTERNAL_MEMORY: dict[str, Any] = {"auto": "auto", "on": True, "off": False}


def add_parser(commands: Any) -> None:
    steps = commands.add_parser(
        "xgboost", help="train an XGBoost model on files, or predict with one"
    ).add_subparsers(metavar="STEP", required=True)

    add = _add_step(steps, "train", "train a model and save it", _TRAIN_EXAMPLE, _train)
    add("--label", required=True, metavar="COLUMN", help="the column to learn")
    add("--features", nargs="+", metavar="COLUMN", help="default: every other column")
    add("--weight", metavar="COLUMN", help="the rows' weights")
    add("--qid", metavar="COLUMN", help="the rows' queries, for ranking")
    add("--objective", metavar="NAME", help="default: XGBoost's, reg:squarederror")
    pairs = {"action": "append", "default": [], "type": pair}
    add("--param", **pairs, metavar="NAME=VALUE", help="one of XGBoost's parameters; may repeat")
    add("--rounds", type=int, default=10, metavar="N", help="boosting rounds (default: 10)")
    add("--eval", **pairs, metavar="NAME=PATH", help="an evaluation set; may repeat")
    add("--early-stopping-rounds", type=int, metavar="N", help="watches the last --eval")
    add("--workers", type=int, default=1, metavar="N", help="processes or Ray actors (default: 1)")
    add("--cpus-per-worker", type=float, metavar="N", help="default: the cores, divided")
    add("--external-memory", choices=_EXTERNAL_MEMORY, default="auto", help="default: auto")
    add("--checkpoint-dir", metavar="FOLDER", help="save each round there, and resume from it")

    add = _add_step(steps, "predict", "predict each row", _PREDICT_EXAMPLE, _predict)
    add("--output", metavar="FOLDER", help="write Parquet files there; default: only count rows")
    add("--keep", nargs="+", default=[], metavar="COLUMN", help="columns to write as well")
    add("--mode", choices=("error", "overwrite", "append"), default="error", help="default: error")


def _add_step(steps: Any, name: str, summary: str, example: str, step: Any) -> Any:
    parser = steps.add_parser(
        name, help=summary, epilog=example, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.set_defaults(run=run, step=step)
    add = parser.add_argument
    add("path", metavar="PATH", help="a file, folder, glob or range")
    add("--model", type=Path, default="model.json", metavar="FILE", help="default: model.json")
    add("--backend", choices=BACKENDS, help="ray: on the cluster at $RAY_ADDRESS; default: local")
    add("--max-seconds", type=float, metavar="S", help="exit with status 1 if it takes longer")
    add("--json", action="store_true", help="print the results as JSON")
    return add


def run(options: argparse.Namespace) -> int:
    importlib.import_module("feedrail.xgboost")  # Without XGBoost, this says how to get it.
    from xgboost.core import XGBoostError

    try:
        results, seconds, summary = options.step(options)
    except XGBoostError as error:
        said = str(error).partition("Stack trace:")[0].strip()
        raise Error(Lines(f"XGBoost: {said}")) from None
    print(json.dumps(results) if options.json else printable(summary))
    if options.max_seconds is not None and seconds > options.max_seconds:
        complain(f"it took {seconds:.2f} s, more than --max-seconds {options.max_seconds:g}.")
        return 1
    return 0


def _open(path: str, options: argparse.Namespace) -> Dataset:
    source = find(path, {})
    return source.reader(source.paths).with_options(backend=options.backend)


def _parameters(options: argparse.Namespace) -> dict[str, Any]:
    params: dict[str, Any] = {"objective": options.objective} if options.objective else {}
    for name, value in options.param:
        params[name] = [*params.get(name, ()), value] if name == "eval_metric" else value
    return params


def _for_json(values: list[float]) -> list[float | None]:
    """JSON has no NaN, which is the AUC of a set with one class, for instance."""
    return [value if math.isfinite(value) else None for value in values]


def _train(options: argparse.Namespace) -> tuple[dict[str, Any], float, str]:
    from ..xgboost import train

    if options.model.is_dir() or not Path(os.path.realpath(options.model)).parent.is_dir():
        raise UsageError(f"--model must name a file in a folder that exists, not {options.model}.")
    start = time.perf_counter()
    result = train(
        _parameters(options),
        _open(options.path, options),
        label_column=options.label,
        feature_columns=options.features,
        weight_column=options.weight,
        qid_column=options.qid,
        num_boost_round=options.rounds,
        evals={name: _open(path, options) for name, path in options.eval},
        num_workers=options.workers,
        cpus_per_worker=options.cpus_per_worker,
        external_memory=_EXTERNAL_MEMORY[options.external_memory],
        checkpoint_dir=options.checkpoint_dir,
        early_stopping_rounds=options.early_stopping_rounds,
        verbose_eval=not options.json,
    )
    seconds = time.perf_counter() - start
    kind = "ubj" if options.model.suffix == ".ubj" else "json"
    replace_file(options.model, result.booster.save_raw(kind))
    rounds = result.booster.num_boosted_rounds()
    results = {
        "training_time": seconds,
        "rounds": rounds,
        "model": str(options.model),
        "metrics": {
            name: {metric: _for_json(values) for metric, values in metrics.items()}
            for name, metrics in result.metrics.items()
        },
    }
    return results, seconds, f"Trained {rounds} rounds in {seconds:.2f} s. Saved {options.model}."


def _predict(options: argparse.Namespace) -> tuple[dict[str, Any], float, str]:
    from ..xgboost import predict

    if options.output and options.mode == "overwrite":
        check_overwrite(location_of(options.output, {}))
    start = time.perf_counter()
    predictions = predict(options.model, _open(options.path, options), keep_columns=options.keep)
    if options.output:
        predictions.write_parquet(options.output, mode=options.mode)
        rows = predictions.stats().to_dict()["iterator"]["rows"]
    else:
        rows = sum(len(batch["predictions"]) for batch in predictions.iter_batches(batch_size=None))
    seconds = time.perf_counter() - start
    results = {"prediction_time": seconds, "rows": rows, "output": options.output}
    written = f"Wrote {options.output}." if options.output else "Pass --output to keep them."
    return results, seconds, f"Predicted {rows:,} rows in {seconds:.2f} s. {written}"
