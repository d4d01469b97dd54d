"""Lightning on two processes over gloo. The model's weights count the rows that were applied."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest

import feedrail as fr
from integrations.torch import lightning_job as job
from support.torchrun import torchrun

pytestmark = pytest.mark.filterwarnings("ignore")

ALL = range(job.ROWS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lightning")


@pytest.fixture(scope="module")
def ranks(folder):
    for name in job.DATASETS:
        job.fit(job.loader(name), job.saver(folder / f"one {name}"), max_steps=3)
    for rank, rows in enumerate((range(20), range(20, 33))):
        fr.from_items([{"id": row} for row in rows]).write_parquet(folder / f"files {rank}")
    ended = torchrun(2, job.__file__, str(folder))
    assert ended.returncode == 0, ended.stderr
    return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(2)]


def once(rows):
    """In each epoch, and none after the last."""
    return [[int(row in rows) for row in ALL]] * job.EPOCHS + [[0] * job.ROWS]


@pytest.mark.parametrize("name", job.DATASETS)
def test_each_row_is_trained_on_once_in_each_epoch(ranks, name):
    for rank in ranks:
        assert rank[name]["whole"]["counts"] == once(job.DATASETS[name][1])


@pytest.mark.parametrize("name", job.DATASETS)
def test_a_checkpoint_resumes_with_the_same_batches(ranks, name):
    whole = [rank[name]["whole"] for rank in ranks]
    steps = len(whole[0]["trained"])
    for step in job.resumed_steps(steps):
        resumed = [rank[name][str(step)] for rank in ranks]
        assert resumed[0]["counts"] == whole[0]["counts"], step
        for ours, theirs in zip(resumed, whole, strict=True):
            assert len(ours["trained"]) == steps - step
            for at, batch in enumerate(ours["trained"], step):
                # An epoch's last step may have a stand-in, which counts for nothing.
                is_last = (at + 1) % (steps // job.EPOCHS) == 0
                assert batch == theirs["trained"][at] or is_last, (step, at)


@pytest.mark.parametrize("name", ["unsharded", "equal", "unequal"])
def test_each_rank_gets_the_batches_of_a_plain_loop(ranks, name):
    dataset = job.DATASETS[name][0]()
    plain = (dataset.shard(remainder="keep") if name == "unsharded" else dataset).iter_batches
    for number, rank in enumerate(ranks):
        trained = rank[name]["whole"]["trained"]
        for epoch in range(job.EPOCHS):
            with mock.patch.dict(os.environ, RANK=str(number), WORLD_SIZE="2"):
                own = [batch["id"].tolist() for batch in plain(batch_size=4, epoch=epoch)]
            assert trained[epoch * len(trained) // job.EPOCHS :][: len(own)] == own


def test_a_rank_that_has_run_out_borrows_batches(ranks):
    # The ranks read 2 and 4 batches in the first case, and 8 and 1 in the second.
    assert len(ranks[0]["lopsided"]["whole"]["trained"]) == 3 * job.EPOCHS
    assert len(ranks[0]["known and lopsided"]["trained"]) == 5 * job.EPOCHS


@pytest.mark.parametrize("name", job.DATASETS)
def test_an_epoch_goes_on_with_more_devices(ranks, name):
    assert ranks[0][name]["from one"]["counts"] == once(job.DATASETS[name][1])


@pytest.mark.parametrize("step", [3, 6])
@pytest.mark.parametrize("name", job.DATASETS)
def test_an_epoch_goes_on_with_fewer_devices(ranks, folder, name, step):
    resumed = job.fit(job.loader(name), checkpoint=folder / name / f"step={step}.ckpt")
    assert resumed["counts"] == once(job.DATASETS[name][1])


def test_the_shard_that_the_trainer_added_may_be_written_out_for_a_resume(ranks, folder):
    resumed = job.fit(job.loader("unequal"), checkpoint=folder / "unsharded/step=3.ckpt")
    assert resumed["counts"] == once(range(job.ROWS))


def test_one_rank_alone_can_save_unequal_shards_inside_an_accumulation(ranks):
    assert ranks[0]["alone"]["counts"] == once(job.DATASETS["filtered"][1])


@pytest.mark.parametrize(
    "case",
    ["failed", "stopped", "in a DataLoader", "own files", "own arguments", "known and lopsided"],
)
def test_no_row_is_left_out_or_repeated(ranks, case):
    assert ranks[0][case]["counts"] == once(ALL)


def test_counted_shards_need_no_exchange_for_each_batch(ranks):
    many_steps, few_steps = ranks[0]["exchanges"]
    assert many_steps == few_steps


def test_a_rank_without_rows_keeps_step(ranks):
    assert ranks[0]["empty rank"]["counts"] == once([0])


def test_nothing_is_sharded_without_use_distributed_sampler(ranks):
    assert ranks[0]["not sharded"] == ranks[1]["not sharded"]
    assert ranks[0]["not sharded"]["counts"][0] == [2] * job.ROWS


def test_a_failure_of_one_ranks_loader_is_raised_on_all(ranks):
    assert all("a bad row" in rank["bad row"] for rank in ranks)


def test_all_ranks_refuse_what_would_hang(ranks):
    for rank in ranks:
        assert "equal shards" in rank["several unequal"]
        assert "mask_column" in rank["sharded weights"]


@pytest.mark.parametrize("stage", ["validate", "test", "predict", "fit"])
@pytest.mark.parametrize(
    "route",
    [
        "unsharded",
        "kept",
        "without a length",
        "limited",
        "one split",
        "one batch each",
        "in a DataLoader",
    ],
)
def test_each_row_is_evaluated_once(ranks, route, stage):
    first, second = (rank["evaluation"][route][stage] for rank in ranks)
    assert sorted(first["rows"] + second["rows"]) == list(ALL)
    if stage != "predict":
        assert first["mean"] == second["mean"] == pytest.approx(16)


@pytest.mark.parametrize("route", ["unsharded", "kept", "one batch each"])
def test_ranks_take_equally_many_steps_of_evaluation(ranks, route):
    assert len({rank["evaluation"][route]["test"]["steps"] for rank in ranks}) == 1


def test_sharded_weights_evaluate_each_row_once(ranks):
    assert sorted(row for rank in ranks for row in rank["evened"]["evaluated"]) == list(ALL)


def test_equal_shards_say_if_they_leave_rows_out_of_an_evaluation(ranks):
    said = ["leaves 1 of the rows out" in each for each in ranks[0]["remainder"]]
    assert said == [True, False, False, False]


def test_fewer_rows_than_ranks_are_evaluated_on_all(ranks):
    assert [rank["one row"]["test"]["rows"] for rank in ranks] == [[0], [0]]


def test_a_mask_evaluates_each_row_once_where_all_ranks_take_every_step(ranks):
    assert sorted(row for rank in ranks for row in rank["masked"]["evaluated"]) == list(ALL)


def test_ranks_of_a_tensor_parallel_group_get_the_same_batches(ranks):
    first, second = (rank["tensor parallel"] for rank in ranks)
    assert first == second
    assert sorted(row for batch in first["trained"] for row in batch) == list(range(32))
    assert first["evaluated"] == list(ALL)


def test_fabric_takes_to_torch_in_a_data_loader(ranks):
    for epoch in range(2):
        rows = [row for rank in ranks for batch in rank["fabric"][epoch] for row in batch]
        assert sorted(rows) == list(range(32))
    assert ranks[0]["fabric"][0] != ranks[0]["fabric"][1]


def test_ddp_spawn_takes_a_loader_and_resumes(ranks, folder):
    train = job.shuffled().iter_torch_batches(batch_size=4, collate_fn=lambda b: {"id": b["id"]})
    model, fitting = job.Counter(), job.trainer(devices=2, strategy="ddp_spawn")
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        fitting.fit(model, train, ckpt_path=folder / "unsharded" / "step=2.ckpt")
    assert model.result()["counts"] == once(ALL)
    later = job.loader("equal")
    assert len(later) == len(list(later))
