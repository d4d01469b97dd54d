"""Keeps `make soak` in working order between its runs."""

import pytest

from system.soak import usage, workload

STEADY = usage.Usage(memory_mib=300, threads=9, descriptors=20, processes=4)


def test_a_round_of_the_workload_runs(tmp_path):
    workload.write_data(tmp_path)
    job = workload.Job(tmp_path, step_seconds=0)
    job.run_round(1)
    assert job.batches > workload.ROWS / workload.BATCH_SIZE
    assert min(usage.measure()) > 0


def test_warming_up_and_a_spike_are_not_growth():
    samples = [usage.Usage(100, 1, 3, 1)] * 10 + [STEADY] * 40 + [usage.Usage(900, 50, 90, 9)]
    assert usage.growing(samples) == []


@pytest.mark.parametrize("name", usage.Usage._fields)
def test_a_leak_is_growth(name):
    samples = [STEADY._replace(**{name: getattr(STEADY, name) + n}) for n in range(50)]
    assert usage.growing(samples) == [name]
