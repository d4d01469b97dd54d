"""An object with a state_dict is saved between epochs, and refused within one."""

import json

import numpy as np
import pytest
import torch

import feedrail as fr
from support import flat, ids


class Groups:
    """Gives the numbers in sevens, and carries the rest over, also to the next epoch."""

    def __init__(self):
        self.rest = np.zeros(0, np.int64)

    def __call__(self, batch):
        numbers = np.concatenate([self.rest, batch["id"]])
        whole, self.rest = np.split(numbers, [len(numbers) // 7 * 7])
        return {"id": whole}

    def state_dict(self):
        return {"rest": self.rest}

    def load_state_dict(self, state):
        self.rest = state["rest"]


def loader_of(fn=Groups, rank=0, world=1, **options):
    rows = fr.range(100).shard(rank, world, remainder="keep")
    return rows.map_batches(fn, batch_size=10, **options).iter_batches(batch_size=7)


def after_one_batch(loader):
    batches = iter(loader)
    next(batches)
    return loader.state_dict()


@pytest.mark.parametrize("fn", [Groups, Groups(), Groups().__call__])
def test_a_state_in_mid_epoch_and_seeking_are_refused(fn):
    with pytest.raises(fr.UsageError, match=r"mid-epoch.*state_dict.*between epochs"):
        after_one_batch(loader_of(fn, concurrency=1))
    with pytest.raises(fr.UsageError, match="mid-epoch"):
        loader_of(fn).seek(2)


def test_what_is_carried_over_between_epochs_is_restored(compute, backend):
    loader = loader_of(compute=compute)
    assert flat(ids(loader)) == list(range(98))
    state = json.loads(json.dumps(loader.state_dict()))
    resumed = loader_of(compute=compute)
    resumed.load_state_dict(state)
    assert resumed.state_dict() == state
    assert flat(ids(resumed)) == flat(ids(loader)) == [98, 99, *range(96)]
    loader.load_state_dict(state)
    assert flat(ids(loader)) == [98, 99, *range(96)]


def test_each_rank_gets_what_it_carried_and_never_what_another_did():
    loaders = [loader_of(Groups, rank, 2) for rank in range(2)]
    first_epochs = [flat(ids(loader)) for loader in loaders]
    states = [loader.state_dict() for loader in loaders]
    resumed = loader_of(Groups, 1, 2)
    resumed.load_state_dict(states)
    assert flat(ids(resumed)) == flat(ids(loaders[1])) != first_epochs[1]
    resumed = loader_of(Groups, 1, 2)
    with pytest.warns(UserWarning, match="gather=True"):
        resumed.load_state_dict(states[0])
    assert flat(ids(resumed)) == first_epochs[1]


def test_streams_cannot_share_an_instance():
    with pytest.raises(fr.UsageError, match=r"streams.*Groups.*state_dict"):
        fr.range(100).map_batches(Groups).shard(0, 1, streams=2, remainder="keep").take_all()


def test_several_instances_cannot_be_saved_or_restored():
    with pytest.warns(UserWarning, match="concurrency=1"):
        assert "instances" not in loader_of(concurrency=2).state_dict()
    with pytest.raises(fr.UsageError, match="concurrency=1"):
        loader_of(concurrency=2).load_state_dict(loader_of().state_dict())


class Holder:
    def __init__(self, state):
        self.state = state

    def __call__(self, batch):
        return batch

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_a_state_dict_comes_back_as_it_was():
    state = {
        1: (b"\xff", {"a"}, [None, 2**70, float("inf")], {"bytes": "text"}),
        "numpy": [np.arange(6, dtype="f2").reshape(2, 3).T, np.int8(3), np.array(["é"])],
        "torch": [torch.tensor(1.5, dtype=torch.bfloat16), torch.ones(2, 0), torch.eye(2) > 0],
    }
    restored = Holder(None)
    saved = json.dumps(loader_of(Holder(state)).state_dict(), allow_nan=False)
    loader_of(restored).load_state_dict(json.loads(saved))
    assert repr(restored.state) == repr(state)
    with pytest.raises(fr.UsageError, match=r"Holder\.state_dict\(\) holds a object"):
        loader_of(Holder(object())).state_dict()


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(1, affine=False)
        self.register_buffer("factor", torch.tensor(2))

    def forward(self, batch):
        self.norm(torch.ones(2, 1))
        return {"id": batch["id"] * int(self.factor)}


class Counting(Scale):
    def forward(self, batch):
        self.factor += 1
        return super().forward(batch)


@pytest.mark.parametrize("is_class", [False, True])
def test_a_torch_module_resumes_in_mid_epoch_unless_its_buffers_change(is_class):
    def make(kind):
        return loader_of(kind if is_class else kind(), concurrency=1)

    resumed = make(Scale)
    resumed.load_state_dict(after_one_batch(make(Scale)))
    assert flat(ids(resumed)) == list(range(14, 200, 2))
    with pytest.raises(fr.UsageError, match="mid-epoch"):
        after_one_batch(make(Counting))
    loader, resumed = make(Counting), make(Counting)
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == ids(loader)
