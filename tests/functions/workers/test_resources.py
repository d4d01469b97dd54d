"""`num_cpus`, `num_gpus` and `runtime_env`. The GPUs are only names in CUDA_VISIBLE_DEVICES."""

import gc
import os

import pytest

import feedrail as fr
from feedrail._core import cores
from functions.workers.support import ask, column, on_workers, pid_of_worker

CORES = cores()


class Actor:
    def __call__(self, batch):
        return batch


def devices():
    return os.environ["CUDA_VISIBLE_DEVICES"]


@pytest.fixture
def two_gpus(monkeypatch):
    gc.collect()  # earlier tests' workers give up theirs
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-5f")


def test_workers_that_ask_for_every_cpu_do_not_starve_the_reader_or_each_other():
    greedy = {"compute": "processes", "num_cpus": 1, "concurrency": CORES}
    rows = fr.range(1000, override_num_blocks=50).with_options(threads=1)
    dataset = rows.map_batches(Actor, **greedy).map_batches(Actor, **greedy)
    assert column(dataset, "id") == list(range(1000))


@pytest.mark.parametrize(
    "options",
    [
        {"num_cpus": CORES + 1, "concurrency": None},
        {"num_cpus": 1, "concurrency": CORES + 1},
        {"num_gpus": 3, "concurrency": None},
        {"num_gpus": 1, "concurrency": 3},
        {"num_gpus": 0.6, "concurrency": 3},
    ],
)
def test_what_can_never_be_granted_is_an_error_before_any_worker_starts(two_gpus, options):
    with pytest.raises(ValueError, match=r"map_batches\(Actor\).*num_.pus=.*never be granted"):
        on_workers(Actor, **options).take_all()


@pytest.mark.parametrize("listed", ["", "-1"])
def test_a_gpu_is_refused_where_there_is_none(monkeypatch, listed):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    with pytest.raises(ValueError, match="has 0 GPUs"):
        ask(devices, num_gpus=0.1)


def test_a_function_gets_as_many_workers_as_fit():
    assert len(set(ask(os.getpid, 4, concurrency=None, num_cpus=CORES))) == 1
    with pytest.warns(UserWarning, match="It gets 1"):
        assert len(set(ask(os.getpid, 4, num_cpus=CORES))) == 1


@pytest.mark.parametrize(
    ("num_gpus", "dealt"),
    [
        (1, ["3", "GPU-5f"]),
        (0.5, ["3", "3", "GPU-5f", "GPU-5f"]),
        (1 / 3, ["3"] * 3 + ["GPU-5f"] * 3),
        (2, ["3,GPU-5f"]),
        (0, ["3,GPU-5f"]),
    ],
)
def test_devices_are_dealt_to_the_workers(two_gpus, num_gpus, dealt):
    assert sorted(ask(devices, len(dealt), num_gpus=num_gpus)) == dealt


def test_two_operators_get_different_devices(two_gpus):
    first = on_workers(lambda _: {"a": [devices()]}, 1, num_gpus=1)
    both = first.map(
        lambda row: row | {"b": devices()}, compute="processes", num_gpus=1, concurrency=1
    )
    assert set(both.take_all()[0].values()) == {"3", "GPU-5f"}


def test_each_rank_begins_on_its_own_device(two_gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert ask(devices, 1, num_gpus=1) == ["GPU-5f"]


def test_a_module_that_reads_the_devices_on_import_sees_its_workers(
    two_gpus, write_module, fresh_server
):
    write_module("import os; SEEN = os.getenv('CUDA_VISIBLE_DEVICES')", "reads_devices")

    def seen():
        import reads_devices

        return reads_devices.SEEN

    assert sorted(ask(seen, num_gpus=1)) == ["3", "GPU-5f"]


def test_variables_are_set_before_imports_and_for_those_workers_only(write_module):
    write_module("import os; SEEN = os.getenv('FLAVOUR', 'plain')", "reads_flavour")

    def seen():
        import reads_flavour

        return reads_flavour.SEEN

    assert ask(seen) == ["plain", "plain"]
    assert ask(seen, runtime_env={"env_vars": {"FLAVOUR": "mint"}}) == ["mint", "mint"]
    assert ask(seen) == ["plain", "plain"]
    assert "FLAVOUR" not in os.environ


def test_working_dir_is_the_current_folder_and_is_searched_for_modules(tmp_path):
    (tmp_path / "word.txt").write_text("here")
    (tmp_path / "only_there.py").write_text("WORD = open('word.txt').read()")

    def seen():
        import only_there

        return f"{only_there.WORD} {os.getcwd()}"

    assert ask(seen, 1, runtime_env={"working_dir": tmp_path}) == [f"here {tmp_path}"]


def test_new_workers_take_on_the_present_variables_and_folder(monkeypatch, tmp_path):
    on_workers(pid_of_worker).take_all()
    monkeypatch.setenv("SET_LATER", "yes")
    monkeypatch.chdir(tmp_path)
    assert ask(lambda: os.environ["SET_LATER"] + os.getcwd(), 1) == [f"yes{tmp_path}"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"runtime_env": {"pip": ["x"]}}, ValueError, "'pip'"),
        ({"runtime_env": {"env_vars": {"KEY": b"hunter2"}}}, TypeError, "'KEY'"),
        ({"runtime_env": {"env_vars": {"A=B": "hunter2"}}}, ValueError, "'A=B'"),
        ({"runtime_env": {"working_dir": "/no/such"}}, FileNotFoundError, "/no/such"),
        ({"runtime_env": "env"}, TypeError, "must be a dict"),
        ({"num_gpus": 1.5}, ValueError, "whole"),
        ({"num_gpus": -1}, ValueError, "num_gpus"),
        ({"num_cpus": "2"}, TypeError, "num_cpus"),
    ],
)
def test_bad_options_are_refused_without_showing_secrets(options, error, message):
    with pytest.raises(error, match=message) as caught:
        on_workers(Actor, **options).take_all()
    assert "hunter2" not in str(caught.value)
