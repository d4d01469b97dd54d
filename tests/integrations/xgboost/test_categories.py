"""Models whose categories are garbled or lost predict right, or are refused."""

import itertools
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost

import feedrail as fr
from feedrail import xgboost as frx

PARAMS = {"nthread": 1, "eta": 1, "lambda": 0, "min_child_weight": 0, "max_depth": 8}

NAMES = [
    ["Berlin", "München", "Paris", "São Paulo"],
    ["Berlin", "München"],
    ["München", "Berlin"],
    ["a", "café"],
    ["東京", "大阪", "京都", "x"],
    ["北京市", "上海市", "天津市"],
    ["éè", "aa", "bb", "cc"],
    ["aéébb", "cc", "dd"],
]


def frame_of(names):
    return pd.DataFrame({"c": pd.Categorical.from_codes(range(len(names)), names)})


def matrix_of(data):
    return xgboost.DMatrix(data, np.arange(1, len(data) + 1), enable_categorical=True, nthread=1)


def from_pandas(names):
    """Predicts a category's code plus one."""
    return xgboost.train(PARAMS, matrix_of(frame_of(names)), 3)


def rows_of(names):
    return fr.from_arrow(pa.table({"c": names, "y": range(1, len(names) + 1)}))


def predicted(model, names):
    values = frx.predict(model, rows_of(names)).to_arrow()["predictions"]
    return values.to_numpy().round().tolist()


def for_missing(model):
    return model.inplace_predict(np.full((1, 1), np.nan)).round().item()


@pytest.mark.parametrize("names", NAMES, ids="-".join)
def test_a_garbled_category_is_predicted_right_or_refused(names):
    model = from_pandas(names)
    for code, name in enumerate(names):
        try:
            assert predicted(model, [name]) == [code + 1]
        except fr.DataError as error:
            assert f"'c' the value '{name}' is" in str(error) and "restore_categories" in str(error)
    with pytest.raises(fr.DataError):
        predicted(model, names)
    mended = frx.restore_categories(model, {"c": frame_of(names).c.cat.categories})
    assert predicted(mended, names) == list(range(1, len(names) + 1))


def test_the_names_that_are_whole_are_recovered():
    model = from_pandas(["Berlin", "München", "Paris", "São Paulo"])
    assert predicted(model, ["Paris", "München", "Berlin", "Oslo"]) == [3, 2, 1, for_missing(model)]


@pytest.mark.parametrize("names", NAMES, ids="-".join)
def test_feedrails_own_models_are_never_in_doubt(names, tmp_path):
    model = frx.train(PARAMS, rows_of(names), label_column="y", num_boost_round=2).booster
    model = frx.train(PARAMS, rows_of(names), label_column="y", xgb_model=model).booster
    model.save_model(tmp_path / "model.json")
    unseen = [name + "?" * extra for name in names for extra in (1, 3)]
    expected = [*range(1, len(names) + 1)] + [for_missing(model)] * len(unseen)
    assert predicted(tmp_path / "model.json", names + unseen) == expected


def test_a_sound_model_that_does_not_say_so_predicts_right():
    rng = random.Random(0)
    for count, letters in itertools.product([2, 5, 40], ["abcdefé", "ab日本語"]):
        names = sorted({"".join(rng.choices(letters, k=rng.randint(2, 6))) for _ in range(count)})
        matrix = frx.dmatrix(rows_of(names), label_column="y", nthread=1)
        model = xgboost.train(PARAMS, matrix, 3)
        assert predicted(model, names) == list(range(1, len(names) + 1))


@pytest.mark.parametrize("names", NAMES[::2], ids="-".join)
def test_training_never_goes_on_with_wrong_codes(names):
    with pytest.raises(fr.DataError, match="restore_categories"):
        frx.train(PARAMS, rows_of(names), label_column="y", xgb_model=from_pandas(names))
    reference = xgboost.QuantileDMatrix(frame_of(names), enable_categorical=True, nthread=1)
    with pytest.raises(fr.DataError, match="garble"):
        frx.dmatrix(rows_of(names), label_column="y", ref=reference)
    mended = frx.restore_categories(from_pandas(names), {"c": names})
    model = frx.train(PARAMS, rows_of(names), label_column="y", xgb_model=mended).booster
    assert predicted(model, names) == list(range(1, len(names) + 1))


@pytest.mark.parametrize("names", [["x", "y", "z"], [1, 2, 3]])
def test_a_slice_is_refused_until_it_has_its_categories(names):
    part = from_pandas(names)[:2]
    with pytest.raises(fr.UsageError, match="'c' is categorical, but .* it is a slice"):
        predicted(part, names)
    with pytest.raises(fr.UsageError, match="it is a slice"):
        frx.train(PARAMS, rows_of(names), label_column="y", xgb_model=part)
    mended = frx.restore_categories(part, {"c": names})
    assert predicted(mended, names[::-1]) == [3, 2, 1]


@pytest.mark.parametrize(
    ("categories", "complaint"),
    [
        ({"c": ["b", "é"]}, "another order"),
        ({"c": ["é", "é"]}, "distinct"),
        ({"d": ["é", "b"]}, "'d' is none of"),
        ({}, "the feature 'c' too"),
    ],
)
def test_other_categories_are_not_restored(categories, complaint):
    with pytest.raises(fr.UsageError, match=complaint):
        frx.restore_categories(from_pandas(["é", "b"]), categories)
