"""XGBoost's trainers as actors, on two nodes of 2 CPUs."""

import json
import os
import signal
import time
from concurrent import futures

import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
import xgboost

import feedrail as fr
from feedrail import xgboost as frx
from feedrail._cli import main
from support import eventually
from support.pretended_gpus import pretending

pytestmark = pytest.mark.usefixtures("ray_cluster")

PARAMS = {"objective": "binary:logistic", "max_depth": 4}
ROWS = 3000


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, ROWS), np.float32)
    city = np.sort(rng.integers(0, 4, ROWS))  # no shard knows them all
    label = a - b * b + 2 * (city % 2) + rng.logistic(0, 0.3, ROWS) > 0
    cities = pd.Categorical(np.array(["Oslo", "Bern", "Lima", "Apia"])[city])
    return pd.DataFrame({"a": a, "b": b, "city": cities, "label": label.astype(int)})


@pytest.fixture(scope="module")
def file(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows.parquet"
    frame.to_parquet(path, row_group_size=400)
    return path


@pytest.fixture
def ds(file):
    return fr.read_parquet(file).with_options(backend="ray")


@pytest.fixture(autouse=True)
def nothing_stays_reserved(ray_cluster):
    yield
    import ray

    groups = ray.util.placement_group_table
    assert eventually(lambda: all(group["state"] == "REMOVED" for group in groups().values()))


def loss(booster, frame):
    p = booster.inplace_predict(frame.iloc[:, :3])
    return -np.log(np.where(frame.label, p, 1 - p)).mean()


def witness(folder, after_round=lambda epoch: None):
    """A callback that notes where and how each trainer runs each round."""
    folder.mkdir()

    class Witness(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            import ray
            import threadpoolctl

            context = ray.get_runtime_context()
            pools = threadpoolctl.threadpool_info()
            note = {
                "round": epoch,
                "pid": os.getpid(),
                "node": context.get_node_id(),
                "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
                "nthread": json.loads(model.save_config())["learner"]["generic_param"]["nthread"],
                "openmp": max(p["num_threads"] for p in pools if p["user_api"] == "openmp"),
            }
            (draft := folder.with_name(f"{os.getpid()}.draft")).write_text(json.dumps(note))
            draft.rename(folder / f"{os.getpid()}.{epoch}")
            after_round(epoch)
            return False

    return Witness()


def notes(folder):
    return pd.DataFrame([json.loads(path.read_text()) for path in folder.iterdir()])


def test_actors_divide_the_cluster_and_each_reads_its_own_shard(
    frame, ds, tmp_path, capsys, monkeypatch
):
    def note_rows(batch):
        with (tmp_path / f"{os.getpid()}.rows").open("a") as log:
            print(*batch["a"], file=log)
        return batch

    class Idler:
        def __call__(self, batch):
            return batch

    in_the_way = ds.map_batches(Idler, compute="processes", num_cpus=1)
    in_the_way.take_all()
    monkeypatch.setenv("FEEDRAIL_SEED", "7")  # which the nodes do not have
    held_out = ds.train_test_split(0.2)[1]
    result = frx.train(
        PARAMS,
        ds.map_batches(note_rows, concurrency=1),
        label_column="label",
        evals={"some": held_out},
        num_workers=2,
        callbacks=[witness(tmp_path / "notes")],
    )

    seen = notes(tmp_path / "notes")
    assert seen.pid.nunique() == seen.node.nunique() == 2
    assert set(seen.nthread) == {"2"} and set(seen.openmp) == {2}
    shards = [np.array((tmp_path / f"{p}.rows").read_text().split(), "f4") for p in set(seen.pid)]
    assert [len(shard) for shard in shards] == [ROWS // 2] * 2
    assert sorted(np.concatenate(shards)) == sorted(frame.a)
    assert eventually(lambda: not any(map(psutil.pid_exists, set(seen.pid))))

    matrix = xgboost.DMatrix(frame.iloc[:, :3], frame.label, enable_categorical=True)
    plain = xgboost.train(PARAMS, matrix)
    assert loss(result.booster, frame) == pytest.approx(loss(plain, frame), rel=0.03)
    some = frame[frame.a.isin(held_out.with_options(backend="local").to_pandas().a)]
    assert result.metrics["some"]["logloss"][-1] == pytest.approx(loss(result.booster, some), 1e-4)
    assert capsys.readouterr().out.count("some-logloss") == 10


@pytest.mark.slow
def test_removing_a_node_costs_no_finished_round(frame, ds, ray_cluster, spare_node, tmp_path):
    doomed = spare_node.node_id

    def pause(epoch):
        import ray

        if epoch == 3 and ray.get_runtime_context().get_node_id() == doomed:
            time.sleep(150)

    def remove():
        eventually(lambda: len(list(tmp_path.glob("notes/*.3"))) == 3, 120)
        ray_cluster.remove_node(spare_node)

    with futures.ThreadPoolExecutor() as threads, pytest.warns(UserWarning) as warnings:
        removal = threads.submit(remove)
        result = frx.train(
            PARAMS,
            ds,
            label_column="label",
            evals={"all": ds},
            num_workers=3,
            cpus_per_worker=2,
            checkpoint_dir=tmp_path / "saved",
            callbacks=[witness(tmp_path / "notes", pause)],
            verbose_eval=False,
        )
    removal.result()

    said = " ".join(str(each.message) for each in warnings)
    assert "Resuming from the last checkpoint" in said and "only 2 of 3 trainers" in said
    seen = notes(tmp_path / "notes")
    assert spare_node.node_id in set(seen.node)
    assert sorted(seen.groupby("pid")["round"].min()) == [0, 0, 0, 4, 4]
    losses = result.metrics["all"]["logloss"]
    assert len(losses) == 10 and losses == sorted(losses, reverse=True)
    assert losses[-1] == pytest.approx(loss(result.booster, frame), rel=1e-4)
    saved = xgboost.Booster(model_file=tmp_path / "saved/checkpoint.ubj")
    assert loss(saved, frame) == loss(result.booster, frame)


@pytest.mark.filterwarnings("ignore:.*(Resuming|GPU)")
def test_a_killed_actor_resumes_from_the_drivers_memory_until_retries_run_out(
    ds, tmp_path, monkeypatch
):
    def die(epoch):
        os.kill(os.getpid(), signal.SIGKILL)

    (tmp_path / "temporary").mkdir()
    with pytest.raises(fr.WorkerError, match="XGBoost trainer 0 was lost"):
        frx.train(
            PARAMS | {"device": "cuda"},
            ds,
            label_column="label",
            cpus_per_worker=1,
            max_retries=1,
            callbacks=[pretending(monkeypatch), witness(tmp_path / "notes", die)],
            temp_dir=tmp_path / "temporary",
        )
    seen = notes(tmp_path / "notes")
    assert sorted(seen["round"]) == [0, 1]
    assert set(seen.nthread) == {"1"} and set(seen.gpus) == {"0"}
    assert not list((tmp_path / "temporary").iterdir())


def test_one_trainers_exception_reaches_the_caller_of_a_partly_busy_cluster(tmp_path):
    import ray

    def fail(batch):
        if 999 in batch["id"]:
            raise ZeroDivisionError("in the last shard")
        return batch | {"label": batch["id"] % 2}

    ds = fr.range(1000).map_batches(fail).with_options(backend="ray")
    others = ray.util.placement_group([{"CPU": 1}])
    assert others.wait(60)
    try:
        with pytest.raises(ZeroDivisionError, match="in the last shard"):
            frx.train(PARAMS, ds, label_column="label", num_workers=2, temp_dir=tmp_path)
    finally:
        ray.util.remove_placement_group(others)
    assert not list(tmp_path.iterdir())


def test_a_node_with_another_xgboost_is_named_and_not_tried_again(ds, monkeypatch, recwarn):
    theirs = xgboost.__version__
    monkeypatch.setattr(xgboost, "__version__", "99.0")
    with pytest.raises(fr.WorkerError, match=f"has XGBoost {theirs}, but the driver runs .* 99.0"):
        frx.train(PARAMS, ds, label_column="label")
    assert not [each for each in recwarn if "Resuming" in str(each.message)]


@pytest.mark.parametrize(
    "options", [{"cpus_per_worker": 3}, {"num_workers": 5, "cpus_per_worker": 1}], ids=str
)
def test_what_the_cluster_can_never_grant_is_refused(ds, options):
    with pytest.raises(ValueError, match="4 CPUs .* can never be granted"):
        frx.train(PARAMS, ds, label_column="label", **options)


@pytest.mark.slow
def test_the_commands_train_and_predict_on_ray(frame, file, tmp_path, capsys):
    common = [str(file), "--backend", "ray", "--model", str(tmp_path / "model.json"), "--json"]
    assert main(["xgboost", "train", *common, "--label", "label", "--cpus-per-worker", "9"]) == 1
    assert "the Ray cluster" in capsys.readouterr().err
    assert main(["xgboost", "train", *common, "--label", "label"]) == 0
    assert json.loads(capsys.readouterr().out)["rounds"] == 10

    assert main(["xgboost", "predict", *common, "--output", str(tmp_path / "out")]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == ROWS
    expected = xgboost.Booster(model_file=tmp_path / "model.json").inplace_predict(
        frame.iloc[:, :3]
    )
    assert pq.read_table(tmp_path / "out")["predictions"].to_pylist() == expected.tolist()
