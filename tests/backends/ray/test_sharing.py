"""Datasets that share the cluster with each other, and actors that are lost while idle."""

import pytest
import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import feedrail as fr
from backends.ray.support import blocks
from feedrail._functions.placement import Placed
from support import all_ids, eventually, ids


class Same:
    def __call__(self, batch):
        return batch


@pytest.mark.parametrize("validate", [Same, lambda batch: batch], ids=["actor", "task"])
def test_a_training_and_a_validation_loader_take_turns_with_the_one_gpu(validate):
    train, valid = (
        blocks(2).map_batches(function, num_gpus=1).iter_batches() for function in (Same, validate)
    )
    for loader in (train, valid) * 2:
        assert ids(loader) == [[0, 1]]


def test_a_pool_runs_though_another_of_its_plan_leaves_it_room_on_no_single_node():
    both = blocks(2).map_batches(Same, num_cpus=1).map_batches(Same, num_cpus=1.5, concurrency=2)
    assert all_ids(both) == [0, 1]


def test_actors_that_died_while_idle_do_not_use_up_a_tasks_retries():
    dataset = blocks(1).map_batches(Same, concurrency=4)
    assert all_ids(dataset) == [0]
    members = list(dataset._objects_of(Placed)[0].actors._members)
    assert eventually(lambda: all(member.node for member in members), 60)
    for member in members:
        ray.kill(member.actor)
    assert eventually(
        lambda: all(each.actor.ready.remote().future().exception() for each in members)
    )
    assert all_ids(dataset) == [0]


def test_a_trial_whose_placement_group_captures_its_tasks_reads_outside_it():
    @ray.remote(num_cpus=1)
    class Trial:
        def run(self):
            return fr.range(3).with_options(backend="ray").take_batch()["id"].tolist()

    group = placement_group([{"CPU": 1}])
    try:
        inside = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
        trial = Trial.options(scheduling_strategy=inside).remote()
        assert ray.get(trial.run.remote(), timeout=120) == [0, 1, 2]
    finally:
        remove_placement_group(group)
