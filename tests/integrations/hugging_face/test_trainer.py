import math
from statistics import fmean

import pytest

from integrations.hugging_face.plans import PLANS

pytestmark = pytest.mark.timeout(900)

EVALUATED = {
    "plain": range(33),
    "sharded": range(33),
    "padded": range(33),
    "skewed": PLANS["skewed"][1],
    "limited": PLANS["limited"][1],
    "union": [*range(20), *range(13)],
    "one": [0],
}


def epochs_in(steps):
    epochs = {}
    for _, epoch, rows, _ in steps:
        epochs.setdefault(math.ceil(epoch), []).extend(rows)
    return [sorted(rows) for rows in epochs.values()]


def before(resumed, whole):
    return whole[: resumed[0][0] - 1]


@pytest.mark.parametrize("plan", PLANS)
def test_each_row_weighs_once_in_each_epoch(ran, plan):
    first, second = ran(f"trainer-{plan}")
    assert first == second
    assert epochs_in(first["steps"]) == [list(PLANS[plan][1])] * 3
    assert all(is_mean for *_, is_mean in first["steps"])
    assert first["steps"][-1][1] == 3 and first["rate"] == 0


@pytest.mark.parametrize("step", [2, 7, "boundary"])
@pytest.mark.parametrize("plan", PLANS)
def test_a_resumed_run_has_the_same_steps_and_model(ran, plan, step):
    whole, resumed = ran(f"trainer-{plan}")[0], ran(f"trainer-{plan}-{step}")[0]
    assert step == "boundary" or resumed["steps"][0][0] == step + 1
    assert before(resumed["steps"], whole["steps"]) + resumed["steps"] == whole["steps"]
    assert resumed["weights"] == whole["weights"]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("step", [2, 7, "boundary"])
@pytest.mark.parametrize("plan", PLANS)
def test_a_run_resumed_on_other_ranks_has_every_row_once(ran, plan, step, ranks):
    whole, resumed = ran(f"trainer-{plan}")[0], ran(f"trainer-{plan}-{step}", ranks)[0]
    steps = before(resumed["steps"], whole["steps"]) + resumed["steps"]
    assert epochs_in(steps) == [list(PLANS[plan][1])] * 3
    if plan == "streams":
        assert steps == whole["steps"]


def test_a_resume_with_another_global_batch_finishes_the_epochs_and_the_schedule(ran):
    whole, found = ran("trainer-unsharded")[0]["steps"], ran("other")[0]
    for steps, rate in (found["larger"], found["smaller"]):
        assert epochs_in(before(steps, whole) + steps) == [list(range(65))] * 3
        assert rate == 0


def test_a_resume_reads_nothing_from_before(ran):
    for found in ran("endless"):
        steps = [rows for _, _, rows, _ in found["steps"]]
        assert len(steps) == 5 and len({row for rows in steps for row in rows}) == 60
        assert found["read"] and not {*found["read"]} & {row for rows in steps[:3] for row in rows}


def test_a_checkpoint_from_within_a_step_trains_on_its_batches_again(ran):
    whole, resumed = ran("within")[0]
    assert resumed == whole[5:]


@pytest.mark.parametrize("route", ["loader", "arrays", "collator"])
def test_a_loader_and_a_collator_give_the_same_steps(ran, route):
    assert ran("other")[0][route] == ran("trainer-unsharded")[0]["steps"]


def test_steps_and_fractions_of_epochs_end_a_run(ran):
    whole, found = ran("trainer-unsharded")[0]["steps"], ran("other")[0]
    assert (found["max_steps"], found["half"], found["finished"]) == (whole[:8], whole[:9], [])


def test_epochs_of_differing_lengths_are_each_whole(ran):
    first, second = ran("other")
    expected = [sorted(a + b) for a, b in zip(first["sampled"], second["sampled"], strict=True)]
    assert len({-(-len(rows) // 6) for rows in expected}) > 1
    assert epochs_in(first["varying"]) == expected


def test_a_checkpoint_without_a_loader_state_resumes_only_when_told_to(ran):
    found = ran("other")[0]
    assert "ignore_data_skip=True" in found["no state"]
    assert found["ignored"][0][0] == 3 and epochs_in(found["ignored"]) == [list(range(65))] * 3


def test_a_collator_that_a_loader_would_pass_over_is_refused(ran):
    assert "as collate_fn" in ran("other")[0]["unused collator"]


def test_an_endless_dataset_needs_max_steps(ran):
    assert "set max_steps" in ran("other")[0]["endless"]


def test_other_datasets_get_the_stock_trainer(ran):
    assert epochs_in(ran("other")[0]["list"]) == [list(range(12))] * 3


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("name", [*EVALUATED, "shuffled"])
def test_evaluation_has_each_row_once_and_in_order(ran, name, ranks):
    for found in ran("evaluation", ranks):
        rows = list(EVALUATED.get(name, found["order"]))
        assert found[name]["seen"] == [rows, rows] and found[name]["predicted"] == rows
        assert found[name]["loss"] == pytest.approx(fmean(rows))


def test_evaluating_in_between_leaves_training_as_it_is(ran):
    steps, losses = ran("evaluation")[0]["during"]
    assert steps == ran("trainer-unsharded")[0]["steps"]
    assert losses == [pytest.approx(16)] * 5


def test_the_stock_trainer_gives_every_row_of_to_torch_or_names_the_remedy(ran):
    for found in ran("stock"):
        assert "feedrail.transformers.Trainer" in found["default"]
        assert epochs_in(found["unwrapped"]) == [list(range(72))]


def test_without_a_collator_batches_are_those_of_the_default_one(ran):
    batch, expected, ragged = ran("collation")[0]
    assert batch == expected and "image" in batch and "data_collator that pads" in ragged


def test_the_manuals_examples_run_on_two_processes(ran):
    assert ran("manual") == [[2, 2, 2]] * 2


def test_masks_and_dropout_repeat_after_a_resume(ran):
    for found in ran("masks"):
        for (whole, weights), (resumed, resumed_weights) in found:
            assert len({str(batch) for batch in whole}) == 8
            assert (resumed, resumed_weights) == (whole[6:], weights)


@pytest.mark.parametrize("name", ["own step", "own tokens"])
def test_a_copy_of_a_batch_has_its_labels_and_no_weight(ran, name):
    steps = ran("repeats")[0][name]
    assert [rows for _, _, rows, _ in steps] == [[0, 1, 2, 4, 5, 6], [3]]
    assert name == "own tokens" or all(is_mean for *_, is_mean in steps)


def test_a_rank_whose_endless_share_is_empty_is_sent_batches(ran):
    whole, resumed = ran("empty share")[0]
    assert epochs_in(whole) == [list(range(45, 81))] and resumed == whole[1:]


def test_a_collator_of_tensors_gets_them_and_one_batch_at_a_time(ran):
    for steps, most_at_once in ran("own collator"):
        assert epochs_in(steps) == [list(range(48))] and most_at_once == 1


def test_a_seq2seq_trainer_generates_for_each_row_once(ran):
    assert ran("generation") == [[17, list(range(2, 19))]] * 2


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_losses_that_are_gathered_as_objects_count_each_row_once(ran, ranks):
    assert ran("evaluation", ranks)[0]["objects"] == pytest.approx(16)
