import pytest

from integrations.hugging_face.plans import PLANS

pytestmark = pytest.mark.timeout(900)

SAVES = ["0-3", "1-4", "1-all"]


def rows_in(steps, epoch):
    return [
        row for at, rows, is_repeat, _ in steps if at == epoch and not is_repeat for row in rows
    ]


def trained_before(steps, save):
    """Up to the last time that the optimizer ran."""
    epoch, batches = {"0-3": (0, 3), "1-4": (1, 4), "1-all": (2, 0)}[save]
    had = steps[: sum(step[0] < epoch for step in steps) + batches]
    return had[: max(number for number, step in enumerate(had, 1) if step[3])]


@pytest.mark.parametrize("plan", PLANS)
def test_each_epoch_has_every_row_once_in_equally_many_steps(ran, plan):
    first, second = (each["steps"] for each in ran(f"accelerate-{plan}"))
    assert [step[0] for step in first] == [step[0] for step in second]
    for epoch in range(3):
        assert sorted(rows_in(first + second, epoch)) == list(PLANS[plan][1])
        own = [step for step in first if step[0] == epoch]
        assert [step[3] for step in own] == [n % 3 == 0 for n in range(1, len(own))] + [True]
        assert sum(step[2] for step in first + second if step[0] == epoch) <= 1


def test_epochs_are_shuffled_anew(ran):
    steps = ran("accelerate-unsharded")[0]["steps"]
    assert len({tuple(rows_in(steps, epoch)) for epoch in range(3)}) == 3


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("plan", PLANS)
def test_a_resumed_run_has_the_same_batches_and_model(ran, plan, save):
    runs = zip(ran(f"accelerate-{plan}"), ran(f"accelerate-{plan}-{save}"), strict=True)
    for whole, resumed in runs:
        assert trained_before(whole["steps"], save) + resumed["steps"] == whole["steps"]
        assert resumed["weight"] == whole["weight"]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("plan", PLANS)
def test_a_run_resumed_on_other_ranks_has_every_row_once(ran, plan, save, ranks):
    steps = [s for each in ran(f"accelerate-{plan}") for s in trained_before(each["steps"], save)]
    steps += [s for each in ran(f"accelerate-{plan}-{save}", ranks) for s in each["steps"]]
    for epoch in range(3):
        assert sorted(rows_in(steps, epoch)) == list(PLANS[plan][1])


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("case", ["33/4", "33/5", "1/4", "0/4"])
def test_gather_for_metrics_has_each_row_once(ran, case, ranks):
    rows = int(case.split("/")[0])
    for found in ran("gathered", ranks):
        ids, names, sum_of_repeated_means, steps, length = found[case]
        assert sorted(ids) == list(range(rows)) and names == [str(each) for each in ids]
        assert sum_of_repeated_means == pytest.approx(sum(ids))
        assert steps == length
        assert found["stock"] == list(range(33))


def test_split_batches_divides_the_batch_size(ran):
    for sizes, odd in ran("split"):
        assert sizes == [4, 4, 4] and "must divide the batch size" in odd


def test_processes_of_one_rank_get_the_same_batches_which_count_once(ran):
    first, second = ran("replicas")
    assert first == second and all(batch == gathered for batch, gathered in first)
    assert sorted(row for batch, _ in first for row in batch) == list(range(9))


def test_a_state_saved_after_a_break_goes_on_from_there(ran):
    (first, skipping), (second, _) = ran("break")
    assert sorted(first + second) == list(range(40))
    assert "Leave out skip_first_batches" in skipping


def test_the_main_process_can_save_equal_shards_alone_and_is_told_of_others(ran):
    found = ran("alone")[0]
    assert found["sharded"] is None and "on all of them" in found["unsharded"]


@pytest.mark.parametrize("plan", ["unsharded", "sharded"])
def test_to_torch_through_accelerates_own_prepare_gives_every_row(ran, plan):
    for found in ran("plain"):
        length, first, second = found[plan]
        assert length == 5 and first != second
        assert sorted(first) == sorted(second) == list(range(33))


def test_to_torch_through_accelerates_own_prepare_resumes_between_epochs(ran):
    found = ran("plain")[0]
    assert "feedrail.accelerate.prepare" in found["saving"]
    assert found["resumed"] == found["sharded"][2]


def test_plain_routes_that_would_lose_rows_name_the_remedy_on_every_rank(ran):
    for found in ran("plain"):
        assert len(found["refused"]) == 4
        assert all("feedrail.accelerate.prepare" in each for each in found["refused"].values())


def test_skip_first_batches_takes_a_loader(ran):
    assert [each["skipped"] for each in ran("plain")] == [
        [1, [[12, 13, 14, 15]]],
        [1, [[28, 29, 30, 31]]],
    ]


def test_a_state_from_within_a_long_accumulation_is_that_of_its_beginning(ran):
    for whole, *resumed in ran("long"):
        assert len(whole) == 30 and resumed == [whole[12:]] * 3


def test_a_dataloader_keeps_its_collate_fn_and_may_not_batch_again(ran):
    for rows, refused in ran("dataloader"):
        assert sorted(rows) == list(range(0, 80, 10)) and "batch_size=None" in refused


def test_a_look_at_the_first_batch_costs_no_rows(ran):
    for found in ran("peeks"):
        whole = found["whole"]
        assert (found["peeked"], found["epoch"]) == ([whole[0]] * 2, 0)
        assert found["after"] + found["resumed"] == whole
        assert found["trained"][0] != found["trained"][1]


def test_datasets_that_differ_between_ranks_are_refused(ran):
    for found in ran("mistakes"):
        assert all("Build the same dataset" in found[name] for name in ("seeds", "rows"))


def test_accelerates_own_prepare_refuses_what_it_would_leave_unsharded(ran):
    for found in ran("mistakes"):
        assert all("feedrail.accelerate.prepare" in found[name] for name in ("loader", "to_torch"))
        assert found["sharded"] is None


def test_a_dataset_may_change_between_epochs_but_not_within_one(ran):
    for found in ran("mistakes"):
        epoch, warning, rows = found["changed"]
        assert (epoch, sorted(rows)) == (1, list(range(9))) and "only the epoch" in warning
        assert "the loader state is from" in found["begun"]
