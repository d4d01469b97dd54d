"""Batch prediction, and the command line."""

import json
import os
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost

import feedrail as fr
from feedrail import xgboost as frx
from feedrail._cli import main


@pytest.fixture(scope="module")
def booster(folder):
    params = {"objective": "binary:logistic", "nthread": 1}
    return frx.train(params, fr.read_parquet(folder), label_column="label").booster


def values(ds):
    return ds.take_batch(10**6)["predictions"]


@pytest.mark.parametrize("rows", [1, 7, 200])
def test_predictions_do_not_depend_on_blocks_or_column_order(booster, frame, rows):
    part = frame[-200:]
    table = pa.Table.from_pandas(part.astype({"city": object}).iloc[:, ::-1], preserve_index=False)
    blocks = [table.slice(start, rows) for start in range(0, 200, rows)]
    blocks = [each.set_column(1, "city", each["city"].dictionary_encode()) for each in blocks]
    found = values(frx.predict(booster, fr.from_arrow(blocks)))
    np.testing.assert_array_equal(found, booster.inplace_predict(part.iloc[:, :4]))


def test_predictions_go_from_a_saved_model_to_a_writer(booster, frame, folder, tmp_path):
    booster.save_model(tmp_path / "model.json")
    ds = frx.predict(tmp_path / "model.json", fr.read_parquet(folder), keep_columns=["n", "label"])
    pickle.loads(pickle.dumps(ds)).write_parquet(tmp_path / "out")
    expected = frame[["n", "label"]].assign(predictions=booster.inplace_predict(frame.iloc[:, :4]))
    pd.testing.assert_frame_equal(pq.read_table(tmp_path / "out").to_pandas(), expected)


def test_nothing_runs_until_rows_are_asked_for_and_the_model_loads_once(
    booster, folder, monkeypatch
):
    calls, loads = [], []
    load = xgboost.Booster.load_model
    monkeypatch.setattr(xgboost.Booster, "load_model", lambda *a: loads.append(1) or load(*a))
    ds = frx.predict(booster, fr.read_parquet(folder).map_batches(lambda b: calls.append(1) or b))
    assert not calls
    assert len(values(ds)) == 6000 and len(calls) > 1 and len(loads) == 1


def test_an_unknown_category_is_a_missing_value(booster):
    rows = [{"a": 0.0, "b": 0.0, "n": 1, "city": city} for city in ("Atlantis", None, "Oslo")]
    unknown, missing, known = values(frx.predict(booster, fr.from_items(rows)))
    assert unknown == missing != known


@pytest.mark.parametrize("names", [["日本", "é", "", "z"], [30, -1, 7, 12]])
def test_categories_are_kept_in_the_model_file(names, tmp_path):
    codes = np.random.default_rng(0).integers(0, 4, 400)
    kinds = pa.DictionaryArray.from_arrays(codes, names)
    ds = fr.from_arrow(
        pa.table({"kind": kinds, "empty": pa.nulls(400, pa.string()), "y": codes % 2})
    )
    frx.train({"eta": 1, "nthread": 1}, ds, label_column="y").booster.save_model(
        tmp_path / "m.json"
    )
    plain = fr.from_arrow(pa.table({"empty": ["x"] * 4, "kind": names}))
    np.testing.assert_allclose(
        values(frx.predict(tmp_path / "m.json", plain)), [0, 1, 0, 1], atol=0.01
    )


def test_a_model_from_plain_xgboost_keeps_its_own_codes(frame):
    city = frame.city.cat.reorder_categories(["Oslo", "Doha", "Apia", "Lima", "Bern"])
    features = frame.assign(city=city)[["city", "a"]]
    matrix = xgboost.DMatrix(features, frame.n % 3, enable_categorical=True)
    model = xgboost.train({"objective": "multi:softprob", "num_class": 3, "nthread": 1}, matrix, 4)
    options = {"iteration_range": (0, 2), "predict_type": "margin"}
    found = values(frx.predict(model, fr.from_pandas(frame), **options))
    np.testing.assert_array_equal(found, model.inplace_predict(features, **options))


def test_a_missing_marker_never_stands_for_a_category(frame, params):
    ds = fr.from_pandas(frame)
    model = frx.train(params, ds, label_column="label", missing=0).booster
    features = frame.iloc[:, :4].assign(n=frame.n.where(frame.n != 0))
    found = values(frx.predict(model, ds, missing=0))
    np.testing.assert_array_equal(found, model.inplace_predict(features))


def test_a_model_brings_its_missing_marker(frame, params, tmp_path):
    features = frame[["a", "b"]]
    ds = fr.from_pandas(frame[["a", "b", "label"]].fillna(999))
    model = frx.train(params, ds, label_column="label", missing=999).booster
    model.save_model(tmp_path / "model.ubj")
    found = values(frx.predict(tmp_path / "model.ubj", ds))
    np.testing.assert_array_equal(found, model.inplace_predict(features))
    found = values(frx.predict(model, ds, missing=None))
    np.testing.assert_array_equal(found, model.inplace_predict(features.fillna(999)))


@pytest.mark.parametrize("patience", [None, 2])
def test_an_estimator_brings_its_missing_marker_and_best_iteration(frame, patience):
    pytest.importorskip("sklearn")
    features = frame[["a", "b"]].fillna(-999)
    model = xgboost.XGBRegressor(
        n_estimators=30, missing=-999, early_stopping_rounds=patience, n_jobs=1
    )
    held_out = [(features[300:], frame.label[300:])]
    model.fit(features[:300], frame.label[:300], eval_set=held_out, verbose=False)
    found = values(frx.predict(model, fr.from_pandas(features)))
    np.testing.assert_array_equal(found, model.predict(features))


def test_a_model_without_names_needs_to_be_told_its_columns(frame):
    features = frame[["n", "a"]].to_numpy()
    model = xgboost.train({"nthread": 1}, xgboost.DMatrix(features, frame.label), 3)
    ds = fr.from_pandas(frame)
    with pytest.raises(fr.SchemaError, match="feature_columns"):
        values(frx.predict(model, ds))
    found = values(frx.predict(model, ds, feature_columns=["n", "a"], base_margin_column="label"))
    np.testing.assert_array_equal(found, model.inplace_predict(features, base_margin=frame.label))


def test_a_missing_or_mistyped_feature_is_named(booster, folder):
    ds = fr.read_parquet(folder)
    with pytest.raises(fr.SchemaError, match="needs the features 'b'"):
        values(frx.predict(booster, ds.drop_columns(["b"])))
    with pytest.raises(fr.SchemaError, match="'n' is string"):
        values(frx.predict(booster, ds.cast({"n": pa.string()})))


def test_the_commands_train_predict_and_report_their_times(frame, folder, tmp_path, capsys):
    def run(*arguments):
        status = main(["xgboost", *map(str, arguments), "--model", str(tmp_path / "model.json")])
        return status, *capsys.readouterr()

    training = "--label label --objective binary:logistic --rounds 3 --param nthread=1 --json"
    status, out, _ = run("train", folder, *training.split(), "--eval", f"all={folder}")
    assert status == 0 and json.loads(out)["training_time"] > 0
    assert len(json.loads(out)["metrics"]["all"]["logloss"]) == 3

    status, out, _ = run("predict", folder, "--output", tmp_path / "out", "--json")
    assert status == 0 and json.loads(out)["rows"] == len(frame)
    expected = xgboost.Booster(model_file=tmp_path / "model.json").inplace_predict(
        frame.iloc[:, :4]
    )
    np.testing.assert_array_equal(pq.read_table(tmp_path / "out")["predictions"], expected)

    status, out, err = run("predict", folder, "--json", "--max-seconds", 0)
    assert status == 1 and json.loads(out)["prediction_time"] > 0 and "--max-seconds" in err
    for mistake in "nope", "label --objective nope", "label --param max_bin=nope":
        status, out, err = run("train", folder, "--label", *mistake.split())
        assert (status, out, err.count("\n")) == (1, "", 1) and "nope" in err


@pytest.mark.filterwarnings("ignore:.*only positive or negative")
def test_an_undefined_metric_is_null_in_json(frame, folder, tmp_path, capsys):
    frame[frame.label == 1].to_parquet(tmp_path / "ones.parquet")
    options = "--label label --rounds 1 --param nthread=1 --param eval_metric=auc --json"
    paths = ["--eval", f"ones={tmp_path}/ones.parquet", "--model", f"{tmp_path}/model.json"]
    assert main(["xgboost", "train", str(folder), *options.split(), *paths]) == 0
    assert json.loads(capsys.readouterr().out)["metrics"] == {"ones": {"auc": [None]}}


def train_briefly(path, model):
    options = "--label label --rounds 1 --param nthread=1 --param max_depth=1"
    return main(["xgboost", "train", str(path), *options.split(), "--model", str(model)])


def test_overwriting_predictions_spares_a_folder_with_other_files(
    booster, folder, tmp_path, capsys
):
    booster.save_model(model := tmp_path / "model.json")
    output = tmp_path / "scores.parquet"
    command = ["xgboost", "predict", folder, "--model", model, "--output", output]
    command = [*map(str, command), "--mode", "overwrite"]
    assert main(command) == main(command) == 0
    (output / "notes.txt").write_text("mine")
    assert main(command) == 1
    assert "notes.txt" in capsys.readouterr().err
    assert (output / "notes.txt").read_text() == "mine"


def test_a_model_is_saved_through_a_link(folder, tmp_path):
    (link := tmp_path / "latest.json").symlink_to("first.json")
    assert train_briefly(folder, link) == 0
    assert link.is_symlink() and "learner" in json.loads((tmp_path / "first.json").read_text())


def test_a_model_is_written_into_a_pipe_and_not_over_it(folder, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as outlet:
        assert train_briefly(folder, pipe) == 0
        assert pipe.is_fifo() and "learner" in json.load(outlet)


def test_the_commands_read_a_range_of_files(folder, tmp_path, capsys):
    files, model = f"{folder}/{{0..1}}.parquet", tmp_path / "model.json"
    assert train_briefly(files, model) == 0
    assert main(["xgboost", "predict", files, "--model", str(model)]) == 0
    assert "Predicted 4,000 rows" in capsys.readouterr().out
