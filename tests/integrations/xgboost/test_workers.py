"""Training in several processes, whose tracker listens on the loopback address."""

import os
import signal

import numpy as np
import psutil
import pyarrow.compute as pc
import pytest
import xgboost

import feedrail as fr
from feedrail import xgboost as frx
from feedrail.xgboost._ray_group import _make_environment_setter


@pytest.fixture(scope="module", autouse=True)
def workers():
    yield
    fr.shutdown()


def loss(booster, frame):
    p = booster.inplace_predict(frame.iloc[:, :4])
    return -np.log(np.where(frame.label, p, 1 - p)).mean()


@pytest.mark.parametrize("options", [{}, {"sketch_rows": 1000, "external_memory": True}], ids=str)
def test_more_workers_than_files_train_one_model_with_one_code_for_a_category(
    frame, folder, params, options
):
    ds = fr.read_parquet(folder)
    options = options | {"label_column": "label", "evals": {"all": fr.from_pandas(frame)}}
    alone = frx.train(params, ds, verbose_eval=False, **options)
    result = frx.train(params, ds, num_workers=4, verbose_eval=False, **options)
    assert loss(result.booster, frame) == pytest.approx(loss(alone.booster, frame), rel=0.03)
    assert result.metrics["all"]["logloss"][-1] == pytest.approx(loss(result.booster, frame), 1e-3)


@pytest.mark.parametrize("options", [{}, {"sketch_rows": 500, "external_memory": True}], ids=str)
def test_shards_without_rows_take_part(frame, params, options, capfd):
    ds = fr.from_pandas(frame.assign(row=range(len(frame))))
    ds = ds.map_batches(
        lambda t: t.filter((pc.field("row") >= 2500) & (pc.field("row") < 3500)).drop_columns(
            "row"
        ),
        batch_format="pyarrow",
    )
    options = options | {"label_column": "label", "evals": {"one": fr.from_pandas(frame[:1])}}
    booster = frx.train(params, ds, num_workers=3, verbose_eval=False, **options).booster
    assert booster.feature_names == ["a", "b", "n", "city"]
    assert loss(booster, frame) < 0.35
    more = frx.train(params, ds, num_workers=3, verbose_eval=False, xgb_model=booster, **options)
    recoded = frame.assign(city=frame.city.cat.reorder_categories(frame.city.cat.categories[::-1]))
    assert loss(more.booster, recoded) == loss(more.booster, frame) < loss(booster, frame)
    assert capfd.readouterr().out == ""


def test_a_query_is_never_cut_between_workers(queries):
    rows = queries.assign(qid=queries.qid.clip(8, 33).where(lambda q: q.isin([8, 33]), 20))

    def squared_sizes(_, matrix):
        sizes = np.diff(matrix.get_uint_info("group_ptr")).astype(float)
        return "squares", (sizes**2).sum() * 5  # XGBoost averages over the workers

    ds = fr.from_pandas(rows.drop(columns="w"), override_num_blocks=20)
    result = frx.train(
        {"objective": "rank:ndcg"},
        ds,
        label_column="label",
        qid_column="qid",
        num_workers=5,
        num_boost_round=2,
        evals={"all": ds},
        custom_metric=squared_sizes,
        verbose_eval=False,
    )
    assert result.metrics["all"]["squares"][0] == (rows.qid.value_counts() ** 2).sum()


@pytest.mark.parametrize("role", ["ds", "evals"])
@pytest.mark.parametrize(
    "combine",
    [lambda a, b: a.union(b), lambda a, b: fr.mix([a, b], [1, 1]), lambda a, _: a.repeat(2)],
    ids=["union", "mix", "repeat"],
)
def test_queries_that_shards_would_cut_in_several_places_are_refused(queries, combine, role):
    first, second = (fr.from_pandas(part) for _, part in queries.groupby(queries.qid < 20))
    combined = combine(first, second).drop_columns(["w"])
    ds, valid = (combined, first) if role == "ds" else (first, combined)
    options = {"label_column": "label", "qid_column": "qid", "num_workers": 2}
    with pytest.raises(fr.UsageError, match=f"^{role}.*Pass all the paths to one reader"):
        frx.train({"objective": "rank:ndcg"}, ds, evals={"valid": valid}, **options)


def test_trainers_on_ray_get_the_drivers_limits_and_not_their_nodes(monkeypatch):
    monkeypatch.setattr(os, "environ", {"FEEDRAIL_MAX_COLUMNS": "7"})
    adopt = _make_environment_setter(threads=1)
    monkeypatch.setattr(os, "environ", {"FEEDRAIL_MAX_NESTING": "2"})
    adopt()
    assert os.environ["FEEDRAIL_MAX_COLUMNS"] == "7" and "FEEDRAIL_MAX_NESTING" not in os.environ


def killer(folder, victim, times):
    """A callback that notes each trainer's process, and kills one in round 3, `times` times."""

    class Killer(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            (folder / f"{os.getpid()}.{epoch}.round").touch()
            chosen = epoch >= 3 and xgboost.collective.get_rank() == victim
            if chosen and len(list(folder.glob("*.killed"))) < times:
                (folder / f"{os.getpid()}.killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return False

    return Killer()


def trainers(folder):
    return {int(path.name.split(".")[0]) for path in folder.glob("*.round")}


@pytest.mark.parametrize("victim", [0, 1])
def test_after_a_kill_training_resumes_from_the_checkpoint(frame, folder, params, tmp_path, victim):
    ds = fr.read_parquet(folder)
    options = {"label_column": "label", "num_workers": 2, "evals": {"all": ds}, "verbose_eval": 0}
    whole = frx.train(params, ds, **options)
    options |= {"checkpoint_dir": tmp_path / "saved", "callbacks": [killer(tmp_path, victim, 1)]}
    with pytest.warns(UserWarning, match="Resuming"):
        resumed = frx.train(params, ds, **options)
    assert len(list(tmp_path.glob("*.0.round"))) == 2 and len(trainers(tmp_path)) == 4
    assert resumed.metrics["all"]["logloss"] == pytest.approx(whole.metrics["all"]["logloss"])
    assert loss(resumed.booster, frame) == pytest.approx(loss(whole.booster, frame))
    assert not any(map(psutil.pid_exists, trainers(tmp_path)))


def test_a_checkpoint_holds_for_any_number_of_workers(folder, params, tmp_path):
    def run(ds, rounds, workers):
        options = {"num_boost_round": rounds, "num_workers": workers, "checkpoint_dir": tmp_path}
        return frx.train(params, ds, label_column="label", **options).booster.get_dump()

    first = run(fr.read_parquet(folder), 1, 2)
    assert run(fr.read_parquet(folder).shuffle(seed=1), 2, 1)[:1] == first


def test_trainers_that_start_again_may_draw_other_features(params, tmp_path):
    def noisy(batch):
        return {"x": np.random.default_rng().random(len(batch["id"])), "label": batch["id"] % 2}

    options = {"checkpoint_dir": tmp_path / "saved", "callbacks": [killer(tmp_path, 1, 1)]}
    ds = fr.range(1000).map_batches(noisy)
    with pytest.warns(UserWarning, match="Resuming"):
        result = frx.train(params, ds, label_column="label", num_workers=2, **options)
    assert result.booster.num_boosted_rounds() == 10


@pytest.mark.filterwarnings("ignore:.*Resuming")
@pytest.mark.parametrize("checkpoints", [False, True])
def test_kills_that_cannot_be_made_good_end_the_job(folder, params, tmp_path, checkpoints):
    (tmp_path / "temporary").mkdir()
    with pytest.raises(fr.WorkerError, match="trainer 1.*SIGKILL"):
        frx.train(
            params,
            fr.read_parquet(folder),
            label_column="label",
            num_workers=2,
            callbacks=[killer(tmp_path, 1, 9)],
            checkpoint_dir=tmp_path / "saved" if checkpoints else None,
            max_retries=1,
            external_memory=True,
            temp_dir=tmp_path / "temporary",
        )
    assert len(list(tmp_path.glob("*.killed"))) == 1 + checkpoints
    assert not any(map(psutil.pid_exists, trainers(tmp_path)))
    assert not list((tmp_path / "temporary").iterdir())


def test_one_trainers_exception_reaches_the_caller(params):
    def fail(batch):
        if 999 in batch["id"]:
            raise ZeroDivisionError("in the last shard")
        return batch | {"label": batch["id"] % 2}

    with pytest.raises(ZeroDivisionError, match="in the last shard"):
        frx.train(params, fr.range(1000).map_batches(fail), label_column="label", num_workers=2)
