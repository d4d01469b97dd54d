"""`predict`: a model as a step of a dataset."""

import contextlib
import inspect
import math
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost

from feedrail._dataset import Dataset
from feedrail._errors import DataError, Error, SchemaError, UsageError
from feedrail.xgboost import _engine
from feedrail.xgboost._features import Features, Matrix, expand, find_field, numbers
from feedrail.xgboost._models import features_of, missing_of
from feedrail.xgboost._roles import as_names

Model = xgboost.Booster | xgboost.XGBModel | str | os.PathLike[str] | bytearray

_COLUMN = "predictions"


def load_model(model: Model) -> xgboost.Booster:
    if isinstance(model, xgboost.XGBModel):
        return model.get_booster()
    if isinstance(model, xgboost.Booster):
        return model
    if isinstance(model, bytearray):
        return xgboost.Booster(model_file=model)
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"a model must be an xgboost.Booster or a path, not {type(model).__name__}")
    content = bytearray(Path(model).read_bytes())
    problem = DataError(f"{os.fspath(model)} is not an XGBoost model in JSON or UBJSON.")
    if not content:
        raise problem
    try:
        return xgboost.Booster(model_file=content)
    except ValueError:  # XGBoostError is one
        raise problem from None


def _own_options(model: Model) -> dict[str, Any]:
    """What a scikit-learn estimator applies in its `predict`, and its booster alone would not."""
    if not isinstance(model, xgboost.XGBModel):
        return {}
    best = getattr(model, "best_iteration", -1)
    return {"missing": model.missing, "iteration_range": (0, best + 1)}


class _Predictor:
    """Called on many threads at once. Each process loads the model once."""

    def __init__(
        self,
        booster: xgboost.Booster,
        columns: list[str] | None,
        kept: list[str],
        margin: list[str],
        options: dict[str, Any],
    ) -> None:
        self._model = booster.save_raw("ubj")
        self._features = features_of(booster, to_train=False)
        self._width = booster.num_features()
        self._columns = columns
        self._kept = kept
        self._margin = margin
        self._options = dict(options)
        missing = self._options.pop("missing", missing_of(booster))
        self._missing = math.nan if missing is None else float(missing)
        self._lock = threading.Lock()
        self._booster: xgboost.Booster | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_booster": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def features_in(self, schema: pa.Schema) -> Features:
        if self._features is not None:
            return self._features
        others = self._kept + self._margin
        columns = self._columns or [name for name in schema.names if name not in others]
        names = list(expand(find_field(schema, name) for name in columns))
        if len(names) != self._width:
            raise SchemaError(
                f"the model has {self._width} features without names, and the dataset offers "
                f"{len(names)}. Pass feature_columns, in the order of training."
            )
        return Features(names, {})

    def _run(self, matrix: Matrix, margin: Matrix | None) -> pa.Array:
        with self._lock:
            if self._booster is None:
                # The engine's threads each take a block, so XGBoost needs none of its own.
                self._booster = xgboost.Booster({"nthread": 1}, model_file=self._model)
                self._booster.num_features()  # configures it, which only one thread may do
        values = np.asarray(
            self._booster.inplace_predict(matrix, base_margin=margin, **self._options)
        )
        flat = pa.array(values.reshape(-1))
        if values.ndim == 1:
            return flat
        return pa.FixedSizeListArray.from_arrays(flat, values[0].size)

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        one = self._run(np.full((1, self._width), np.nan, np.float32), None)
        return pa.schema([*(find_field(schema, name) for name in self._kept), (_COLUMN, one.type)])

    def predict(self, table: pa.Table) -> pa.RecordBatch:
        [batch] = table.combine_chunks().to_batches()
        kept = {find_field(batch.schema, name).name: batch[name] for name in self._kept}
        margin = numbers(batch, self._margin, "base margin") if self._margin else None
        matrix = self.features_in(batch.schema).encode(batch, self._missing)
        return pa.RecordBatch.from_pydict(kept | {_COLUMN: self._run(matrix, margin)})


def predict(
    model: Model,
    ds: Dataset,
    *,
    keep_columns: Sequence[str] = (),
    feature_columns: Sequence[str] | None = None,
    base_margin_column: str | Sequence[str] | None = None,
    **inplace_predict_kwargs: Any,
) -> Dataset:
    """A lazy dataset of the column "predictions", with a row for each of `ds`, in order.

    Features are matched by name, and columns that the model does not use are not read. A category
    that training never saw counts as a missing value.

    Args:
        model: A booster, or the path of a saved one. It is copied now. One from `train` brings
            its `missing`, and a scikit-learn estimator also its best iteration.
        keep_columns: Columns of `ds` to put in front of the predictions, such as an id.
        feature_columns: For a model whose features have no names: the columns, in order.
        inplace_predict_kwargs: Those of `Booster.inplace_predict`, such as `iteration_range`.
    """
    _engine.check_dataset(ds, "ds")
    booster = load_model(model)
    kept = as_names(keep_columns, "keep_columns")
    margin = as_names(base_margin_column, "base_margin_column")
    if _COLUMN in kept:
        raise UsageError(f"keep_columns cannot hold '{_COLUMN}'. Rename that column first.")
    if feature_columns is not None and booster.feature_names:
        raise UsageError("this model names its features, so it takes no feature_columns")
    if "base_margin" in inplace_predict_kwargs:
        raise TypeError("base_margin has a value for each row: pass base_margin_column instead")
    inspect.signature(booster.inplace_predict).bind(None, **inplace_predict_kwargs)
    columns = as_names(feature_columns, "feature_columns") or None
    options = _own_options(model) | inplace_predict_kwargs
    predictor = _Predictor(booster, columns, kept, margin, options)
    output = None
    # As with any transform, what is wrong with the data is reported when rows are asked for.
    with contextlib.suppress(Error, OSError):
        if schema := ds._plan.schema():  # None if finding it out would run a user's function
            used = predictor.features_in(schema).columns_in(schema)
            output = predictor.output_schema(schema)
            ds = ds.select_columns(list(dict.fromkeys(used + kept + margin)))
    return ds.map_batches(predictor.predict, batch_format="pyarrow", schema=output)
