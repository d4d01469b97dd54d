"""`to_torch` under a DataLoader, and `from_torch`."""

import collections
import multiprocessing
import pickle
import threading
import time

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

import feedrail as fr

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


def shuffled():
    return fr.range(50).shuffle(seed=3)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def epoch(number):
    return ids(shuffled().iter_batches(batch_size=8, epoch=number))


@pytest.mark.parametrize("workers", WORKERS)
def test_each_pass_is_the_next_epoch_with_any_workers(workers):
    dataset = shuffled().to_torch(batch_size=8)
    loader = DataLoader(dataset, batch_size=None, **workers)
    assert isinstance(dataset, IterableDataset)
    assert len(loader) == 7
    assert [ids(loader), ids(loader)] == [epoch(0), epoch(1)]
    dataset.set_epoch(7)
    assert dataset.state_dict()["epoch"] == 7
    assert [ids(loader), ids(dataset), ids(loader)] == [epoch(7), epoch(8), epoch(9)]


def test_a_spawned_worker_counts_epochs_too():
    dataset = shuffled().to_torch(batch_size=8, collate_fn=lambda batch: batch, epoch=4)
    assert ids(DataLoader(dataset, None, num_workers=1, multiprocessing_context="spawn")) == epoch(
        4
    )
    assert ids(dataset) == epoch(5)


def test_forked_ranks_count_their_own_epochs():
    dataset = shuffled().to_torch(batch_size=8)

    def rank():
        loader = DataLoader(dataset, batch_size=None, num_workers=1)
        assert [ids(loader), ids(loader)] == [epoch(0), epoch(1)]

    for _ in range(2):
        process = multiprocessing.get_context("fork").Process(target=rank)
        process.start()
        process.join()
        assert process.exitcode == 0


@pytest.mark.parametrize("workers", WORKERS)
def test_a_state_resumes_with_any_workers_and_through_a_pickle(workers):
    dataset = shuffled().to_torch(batch_size=8, epoch=2)
    batches = iter(DataLoader(dataset, batch_size=None))
    before = ids(next(batches) for _ in range(3))
    resumed = shuffled().to_torch(batch_size=8)
    resumed.load_state_dict(dataset.state_dict())
    resumed.set_epoch(2)
    for each in (pickle.loads(pickle.dumps(resumed)), resumed):
        loader = DataLoader(each, batch_size=None, **workers)
        assert [before + ids(loader), ids(loader)] == [epoch(2), epoch(3)]


def test_what_workers_would_get_wrong_is_an_error():
    dataset = shuffled().to_torch(batch_size=8)
    state = dataset.state_dict()
    loader = DataLoader(dataset, batch_size=None, num_workers=1, persistent_workers=True)
    ids(loader)
    with pytest.raises(ValueError, match="num_workers=0"):
        dataset.state_dict()
    dataset.load_state_dict(state)
    with pytest.raises(ValueError, match="persistent workers"):
        ids(loader)


def test_a_dataloader_takes_a_dataset_without_a_length_and_with_strings():
    dataset = fr.from_items(["a", "b", "c"]).filter(lambda row: row["item"] != "b").to_torch()
    assert list(DataLoader(dataset, batch_size=None)) == [{"item": ["a", "c"]}]


@pytest.mark.parametrize("workers", WORKERS)
def test_seeking_holds_for_one_pass_of_one_epoch(workers):
    dataset = shuffled().to_torch(batch_size=8)
    loader = DataLoader(dataset, batch_size=None, **workers)
    assert ids(loader) == epoch(0)
    dataset.set_epoch(4)
    dataset.seek(3)
    assert ids(loader) == epoch(4)[3:]
    assert ids(loader) == epoch(5)
    dataset.seek(2)
    assert ids(loader) == epoch(6)[2:]
    dataset.seek(2)
    dataset.set_epoch(1)
    assert ids(loader) == epoch(1)


def test_row_ids_are_the_indices_of_the_samples():
    numbers = torch.arange(30)
    for samples in TensorDataset(numbers), Subset(TensorDataset(numbers), range(30)):
        batch = fr.from_torch(samples, include_row_ids=True).shuffle().take_batch(30)
        assert batch["row_id"].tolist() == batch["item_0"].tolist() != numbers.tolist()
    with pytest.raises(fr.SchemaError, match="row_id"):
        fr.from_torch([{"row_id": 1}], include_row_ids=True).take_all()


class Samples(torch.utils.data.Dataset):
    def __init__(self, count, make):
        self.count, self.make, self.fetched = count, make, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.fetched.append(index)
        return self.make(index)


Pair = collections.namedtuple("Pair", "image label")


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda i: {"id": torch.full((2, 3), i / 2), "y": i}, ["id", "y"]),
        (lambda i: (torch.full((4,), i).float(), torch.tensor(i).int()), ["item_0", "item_1"]),
        (lambda i: Pair(np.full((2, 2, 3), i, "u1"), f"class {i}"), ["image", "label"]),
        (lambda i: i, ["item"]),
    ],
)
def test_from_torch_gives_the_batches_of_a_dataloader(make, names):
    ours = fr.from_torch(Samples(10, make)).iter_torch_batches(batch_size=4)
    assert len(ours) == 3
    for found, expected in zip(ours, DataLoader(Samples(10, make), batch_size=4), strict=True):
        assert list(found) == names
        if isinstance(expected, dict):
            expected = expected.values()
        for a, b in zip(found.values(), expected if len(names) > 1 else [expected], strict=True):
            assert a == list(b) if isinstance(a, list) else a.dtype == b.dtype and a.equal(b)


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: Subset(data, range(6))])
def test_from_torch_reads_a_tensor_dataset(wrap):
    x, y = torch.arange(12.0).view(6, 2), torch.arange(6)
    ds = fr.from_torch(wrap(TensorDataset(x, y)), override_num_blocks=3)
    torch.testing.assert_close(next(iter(ds.iter_torch_batches())), {"item_0": x, "item_1": y})
    assert len(list(ds.iter_batches(batch_size=None))) == 3


def test_a_shuffle_permutes_the_indices_and_a_rank_fetches_only_its_own():
    found = []
    for rank in range(2):
        samples = Samples(400, lambda i: i)
        ds = fr.from_torch(samples).shuffle(seed=1).shard(rank, 2)
        assert not samples.fetched
        order = [row["item"] for row in ds.iter_rows()]
        assert samples.fetched == order != sorted(order)
        found += order
    assert sorted(found) == list(range(400))


def test_samples_are_fetched_one_at_a_time_unless_told_otherwise():
    lock = threading.Lock()

    def alone(index):
        assert lock.acquire(blocking=False)
        time.sleep(0.001)
        lock.release()
        return index

    assert len(fr.from_torch(Samples(100, alone)).take_all()) == 100
    both = threading.Barrier(2, timeout=60)
    assert len(fr.from_torch(Samples(2, lambda _: both.wait()), concurrency=2).take_all()) == 2


def test_from_torch_runs_in_processes_and_survives_a_pickle():
    ds = fr.from_torch(list(range(9)), compute="processes", concurrency=1)
    assert pickle.loads(pickle.dumps(ds)).take_all() == [{"item": i} for i in range(9)]


def test_from_torch_refuses_an_iterable_dataset_and_passes_errors_on():
    with pytest.raises(TypeError, match="from_generator"):
        fr.from_torch(fr.range(3).to_torch())
    with pytest.raises(ZeroDivisionError):
        fr.from_torch(Samples(3, lambda i: 1 / i)).take_all()
    assert fr.from_torch([]).take_all() == []


@pytest.mark.parametrize("ones", [torch.ones, np.ones])
def test_from_torch_takes_a_list_of_fields_as_a_dataloader_does(ones):
    (batch,) = fr.from_torch([[ones(2), label] for label in range(3)]).iter_torch_batches()
    assert (batch["item_0"].shape, batch["item_1"].tolist()) == ((3, 2), [0, 1, 2])
    assert [list(row["item"]) for row in fr.from_torch([[1], [2, 3]]).take_all()] == [[1], [2, 3]]
