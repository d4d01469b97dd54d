"""What a model keeps beside its trees: its categories, and its marker for missing values."""

import json
import math
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost

from feedrail._errors import DataError, UsageError
from feedrail.xgboost._features import Features, is_categorical, storable
from feedrail.xgboost._garbling import Readings, garbled, is_recorded_intact, record_intact

_MISSING = "feedrail_missing"


def features_of(known: xgboost.Booster | xgboost.DMatrix, *, to_train: bool) -> Features | None:
    """None if the features have no names. Refuses those that it would give wrong codes."""
    if not known.feature_names:
        return None
    stored = _stored_categories(known)
    lost = [name for name in _categorical(known) if name not in stored]
    if lost and isinstance(known, xgboost.Booster):
        raise UsageError(
            f"the model's feature {lost[0]!r} is categorical, but the model does not hold its "
            "categories: it is a slice, or was trained on bare codes or before XGBoost 3.1. Give "
            "them with feedrail.xgboost.restore_categories, or in place of a slice pass "
            "iteration_range with the whole model."
        )
    features = Features(known.feature_names, stored)
    features.ambiguous = _ambiguous_categories(known, stored)
    # Integers as categories show that the names came through pandas.
    through_pandas = not all(pa.types.is_string(each.type) for each in stored.values())
    for name, readings in features.ambiguous.items():
        if to_train and (through_pandas or not readings.as_stored):
            raise DataError(
                f"XGBoost has garbled the non-ASCII categories of the feature {name!r}, as it does "
                "with a pandas frame. Mend a model with feedrail.xgboost.restore_categories, and "
                "make a matrix with feedrail.xgboost.dmatrix."
            )
    return features


def _categorical(known: xgboost.Booster | xgboost.DMatrix) -> list[str]:
    kinds = zip(known.feature_names or (), known.feature_types or (), strict=False)
    return [name for name, kind in kinds if kind == "c"]


def _stored_categories(known: xgboost.Booster | xgboost.DMatrix) -> dict[str, pa.Array]:
    """A garbled name need not be valid text."""
    if not _categorical(known):
        return {}
    exported = known.get_categories(export_to_arrow=True)  # the arrays lie in XGBoost's memory
    pairs = () if exported.empty() else exported.to_arrow()
    return {
        name: pa.array(_bytes_of(each)).view(pa.string())
        if is_categorical(each.type)
        else pa.array(each.to_pylist())
        for name, each in pairs
        if each
    }


def _bytes_of(names: pa.Array) -> list[bytes]:
    pieces: list[bytes] = names.cast(pa.binary()).to_pylist()
    return pieces


def _ambiguous_categories(
    known: xgboost.Booster | xgboost.DMatrix, stored: Mapping[str, pa.Array]
) -> dict[str, Readings]:
    if is_recorded_intact(known, stored):
        return {}
    strings = {name: each for name, each in stored.items() if pa.types.is_string(each.type)}
    return {
        name: found for name, each in strings.items() if (found := Readings.of(_bytes_of(each)))
    }


def restore_categories(
    booster: xgboost.Booster, categories: Mapping[str, Iterable[Any]]
) -> xgboost.Booster:
    """A copy of a booster that holds the categories which it was trained with.

    A booster lacks them if it is a slice or was trained on bare codes, and XGBoost 3.2 garbles
    non-ASCII ones that a pandas frame brings.

    Args:
        categories: For each such feature, all of its categories in the order of their codes, as
            in `frame["city"].cat.categories`. For bare codes, `range(n)`.
    """
    if not isinstance(booster, xgboost.Booster):
        raise TypeError(f"booster must be an xgboost.Booster, not {type(booster).__name__}")
    names, stored = _categorical(booster), _stored_categories(booster)
    ambiguous = _ambiguous_categories(booster, stored)
    for name in categories.keys() - set(names):
        raise UsageError(f"{name!r} is none of the model's categorical features, {names}.")
    restored = {}
    for name in names:
        if name in categories:
            restored[name] = _checked_against(name, list(categories[name]), stored.get(name))
        elif name in stored and name not in ambiguous:
            restored[name] = stored[name]
        else:
            raise UsageError(f"categories must hold those of the feature {name!r} too.")
    features = Features(booster.feature_names or (), storable(restored))
    rebuilt = with_categories(booster, features if restored else None)
    record_intact(rebuilt, features.categories)
    return rebuilt


def _checked_against(name: str, given: list[Any], stored: pa.Array | None) -> pa.Array:
    is_uniform = any(all(isinstance(each, kind) for each in given) for kind in (str, Integral))
    if not given or not is_uniform or len(set(given)) < len(given):
        raise UsageError(f"the categories of {name!r} must be some distinct strings or integers.")
    if stored is None:
        fits = True
    elif pa.types.is_string(stored.type):
        names = [str(each) for each in given]
        fits = _bytes_of(stored) in ([each.encode() for each in names], garbled(names))
    else:
        fits = stored.to_pylist() == given
    if not fits:
        raise UsageError(
            f"the feature {name!r} was trained with other categories, or with another order."
        )
    return pa.array(given)


def with_categories(booster: xgboost.Booster, features: Features | None) -> xgboost.Booster:
    """A copy that holds these features' categories, or none. The former cannot be made inside a
    collective."""
    model = json.loads(booster.save_raw("json"))
    trees = _trees_of(model)
    if features is None:
        trees["cats"] = {key: [] for key in trees["cats"]}
    else:
        row = features.frame(np.zeros((1, len(features.names)), np.float32))
        matrix = xgboost.DMatrix(row, [0], enable_categorical=True, nthread=1)
        donor = xgboost.train({"nthread": 1}, matrix, 1)
        trees["cats"] = _trees_of(json.loads(donor.save_raw("json")))["cats"]
    return xgboost.Booster(model_file=bytearray(json.dumps(model).encode()))


def _trees_of(model: Any) -> Any:
    booster = model["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def annotate(booster: xgboost.Booster, features: Features, missing: float) -> None:
    """Notes in a model's attributes what prediction must know and XGBoost does not keep."""
    booster.set_attr(**{_MISSING: None if math.isnan(missing) else repr(missing)})
    if not features.ambiguous:
        record_intact(booster, features.categories)


def missing_of(booster: xgboost.Booster) -> float:
    return float(booster.attr(_MISSING) or math.nan)
