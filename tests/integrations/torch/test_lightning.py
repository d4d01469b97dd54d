import contextlib
import json
import logging
import signal
from itertools import chain
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader

import feedrail as fr

pytestmark = pytest.mark.filterwarnings("ignore")

BATCHES = 4
EPOCHS = 3


@pytest.fixture(autouse=True)
def quiet(caplog, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.ERROR, "lightning.pytorch.utilities.rank_zero")


@pytest.fixture(params=["with a length", "without"])
def make(request):
    def dataset():
        ds = fr.range(BATCHES * 5 - 2).shuffle(seed=5)
        return ds if request.param == "with a length" else ds.filter(lambda row: True)

    return dataset


def loader(make, **options):
    return make().iter_torch_batches(batch_size=5, **options)


def epochs(make, limit=BATCHES):
    """The batches of an uninterrupted run, from a plain loop."""
    batches = make().iter_batches(batch_size=5)
    return [b["id"].tolist() for _ in range(EPOCHS) for b in list(batches)[:limit]]


class Recorder(lightning.LightningModule):
    def __init__(self, fail_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.trained, self.validated, self.fail_at = [], [], fail_at

    def training_step(self, batch, index):
        if self.global_step == self.fail_at:
            raise InterruptedError
        self.trained.append(batch["id"].tolist())
        return self.weight.sum()

    def validation_step(self, batch, index):
        self.validated += batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def trainer(*callbacks, **options):
    return lightning.Trainer(
        accelerator="cpu",
        logger=False,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )


def fit(train, *callbacks, validates=False, checkpoint=None, **options):
    model = Recorder()
    validation = fr.range(3).iter_torch_batches() if validates else None
    trainer(*callbacks, **options).fit(model, train, validation, ckpt_path=checkpoint)
    return model.trained


def test_fit_takes_loaders_and_each_epoch_has_its_own_order(make):
    model = Recorder()
    fitting = trainer(max_epochs=EPOCHS)
    fitting.num_sanity_val_steps = 1
    fitting.fit(model, loader(make), loader(make))
    assert model.trained == epochs(make)
    assert sorted(model.validated[5:]) == sorted(list(range(18)) * EPOCHS)


@pytest.mark.parametrize("same_loader", [True, False])
def test_reloaded_loaders_go_on_with_the_next_epoch(make, same_loader):
    kept = loader(make)
    model = Recorder()
    model.train_dataloader = lambda: kept if same_loader else loader(make)
    trainer(max_epochs=EPOCHS, reload_dataloaders_every_n_epochs=1).fit(model)
    assert model.trained == epochs(make)


SAVING = {
    "after each step": ({"every_n_train_steps": 1}, {}),
    "after each epoch": ({"save_on_train_epoch_end": True}, {}),
    "after validation": ({"save_on_train_epoch_end": False}, {"val_check_interval": 2}),
}


@pytest.mark.parametrize(
    "length", [{"max_epochs": EPOCHS}, {"max_steps": EPOCHS * BATCHES}], ids=str
)
@pytest.mark.parametrize(
    ("saving", "validates"),
    [(name, v) for name in SAVING for v in (True, False) if v or name != "after validation"],
)
def test_every_checkpoint_resumes_with_the_very_next_batch(
    make, tmp_path, saving, validates, length
):
    when, options = SAVING[saving]
    options = options | length | {"validates": validates}
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    expected = epochs(make)
    assert fit(loader(make), saver, **options) == expected
    saved = {int(path.stem.removeprefix("step=")): path for path in tmp_path.glob("*.ckpt")}
    assert 2 * BATCHES in saved
    for step in sorted(saved.keys() & {2, 4, 5, 7, 8}):
        assert fit(loader(make), checkpoint=saved[step], **options) == expected[step:], step


@pytest.mark.parametrize("stops", [(2, 3), (4, 6), (7, 8)])
def test_runs_that_end_at_max_steps_join_up(make, tmp_path, stops):
    trained, checkpoint = [], None
    for steps in (*stops, EPOCHS * BATCHES):
        model, fitting = Recorder(), trainer(max_steps=steps)
        fitting.fit(model, loader(make), ckpt_path=checkpoint)
        fitting.save_checkpoint(checkpoint := tmp_path / f"{steps}.ckpt")
        trained += model.trained
    assert trained == epochs(make)


@pytest.mark.parametrize("step", [2, 4, 7])
def test_a_step_that_failed_is_run_again(make, tmp_path, step):
    with contextlib.suppress(InterruptedError):
        fitting = trainer(OnExceptionCheckpoint(tmp_path, "failed"), max_epochs=EPOCHS)
        fitting.fit(Recorder(fail_at=step), loader(make))
    resumed = fit(loader(make), checkpoint=tmp_path / "failed.ckpt", max_epochs=EPOCHS)
    assert resumed == epochs(make)[step:]


def test_an_epoch_cut_by_limit_train_batches_is_over(make, tmp_path):
    options = {"max_epochs": EPOCHS, "limit_train_batches": 2}
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    expected = epochs(make, limit=2)
    assert fit(loader(make), saver, **options) == expected
    for step in (2, 3):
        checkpoint = tmp_path / f"step={step}.ckpt"
        assert fit(loader(make), checkpoint=checkpoint, **options) == expected[step:]


def test_a_hook_that_sets_the_epoch_does_no_harm(make, tmp_path):
    def run(*callbacks, **options):
        train = loader(make)
        hook = LambdaCallback(on_train_epoch_start=lambda t, _: train.set_epoch(t.current_epoch))
        return fit(train, hook, *callbacks, max_epochs=EPOCHS, **options)

    assert run(ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=2)) == epochs(
        make
    )
    assert run(checkpoint=tmp_path / "step=2.ckpt") == epochs(make)[2:]


def test_to_torch_resumes_like_a_loader(make, tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=6)
    assert fit(make().to_torch(batch_size=5), saver, max_epochs=EPOCHS) == epochs(make)
    checkpoint = tmp_path / "step=6.ckpt"
    resumed = fit(make().to_torch(batch_size=5), checkpoint=checkpoint, max_epochs=EPOCHS)
    assert resumed == epochs(make)[6:]


def every_step(folder):
    return ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_around_to_torch_resumes(make, tmp_path, workers):
    def train():
        return DataLoader(make().to_torch(batch_size=5), batch_size=None, num_workers=workers)

    assert fit(train(), every_step(tmp_path), max_epochs=EPOCHS) == epochs(make)
    checkpoint = tmp_path / "step=6.ckpt"
    assert fit(train(), checkpoint=checkpoint, max_epochs=EPOCHS) == epochs(make)[6:]


def test_a_data_loader_that_regroups_batches_is_refused(make):
    with pytest.raises(fr.UsageError, match="batch_size=None"):
        fit(DataLoader(make().to_torch(batch_size=5), batch_size=2), max_epochs=1)


@pytest.mark.parametrize("step", [2, 4, 9])
@pytest.mark.parametrize("how", ["max_steps", "should_stop"])
def test_a_run_that_was_stopped_finishes_its_epoch_under_max_epochs(make, tmp_path, how, step):
    def stop(fitting, *_):
        fitting.should_stop = fitting.global_step == step

    saver = ModelCheckpoint(tmp_path, "in the hook", save_on_train_epoch_end=True, save_top_k=1)
    if how == "max_steps":
        fitting = trainer(saver, max_steps=step)
    else:
        fitting = trainer(saver, LambdaCallback(on_train_batch_end=stop), max_epochs=EPOCHS)
    fitting.fit(Recorder(), loader(make))
    fitting.validate(Recorder(), loader(make), verbose=False)
    fitting.save_checkpoint(tmp_path / "afterwards.ckpt")
    for checkpoint in (saver.best_model_path, tmp_path / "afterwards.ckpt"):
        assert fit(loader(make), checkpoint=checkpoint, max_epochs=EPOCHS) == epochs(make)[step:]


def test_a_run_that_got_sigterm_inside_an_accumulation_resumes(make, tmp_path):
    def terminate(fitting, module, outputs, batch, index):
        if (fitting.current_epoch, index) == (1, 2):
            signal.raise_signal(signal.SIGTERM)

    options = {"max_epochs": EPOCHS, "accumulate_grad_batches": 2}
    callbacks = LambdaCallback(on_train_batch_end=terminate), OnExceptionCheckpoint(tmp_path, "end")
    with pytest.raises(SystemExit):
        fit(loader(make), *callbacks, **options)
    assert fit(loader(make), checkpoint=tmp_path / "end.ckpt", **options) == epochs(make)[6:]


def test_a_run_with_nothing_left_to_do_hands_its_state_on(make, tmp_path):
    fit(loader(make), every_step(tmp_path), max_steps=6)
    fitting = trainer(max_steps=6)
    fitting.fit(Recorder(), loader(make), ckpt_path=tmp_path / "step=6.ckpt")
    fitting.save_checkpoint(again := tmp_path / "again.ckpt")
    assert fit(loader(make), checkpoint=again, max_epochs=EPOCHS) == epochs(make)[6:]


class Learner(Recorder):
    """Its weight depends on each row and on the order of all steps. It saves in every hook."""

    def __init__(self, folder=None):
        super().__init__()
        self.folder, self.saved, self.steps = folder, [], []

    def training_step(self, batch, index):
        parts = batch if isinstance(batch, list) else [batch]
        ids = [row for part in parts if part is not None for row in part["id"].tolist()]
        self.steps.append((self.current_epoch, index, self.global_step, ids))
        return (self.weight - sum(ids) / 50).square().sum()

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    def save(self, *arguments):
        if self.folder is not None and self.current_epoch == 1:
            self.saved.append((self.folder / f"{len(self.saved)}.ckpt", self.global_step))
            self.trainer.save_checkpoint(self.saved[-1][0])

    on_train_epoch_start = on_train_batch_start = on_train_batch_end = save
    on_validation_batch_end = on_validation_end = on_train_epoch_end = save


def resumes_from_every_hook(folder, train, model=Learner, every=1, **options):
    def run(learner, checkpoint=None):
        fitting = trainer(**{"max_epochs": EPOCHS} | options)
        fitting.fit(learner, train(), fr.range(1).iter_torch_batches(), ckpt_path=checkpoint)
        return learner

    whole = run(model(folder))
    assert len(whole.saved) > 4
    for path, step in whole.saved[::every]:
        resumed = run(model(), path)
        assert resumed.steps == [each for each in whole.steps if each[2] >= step], path.name
        assert resumed.weight == whole.weight, path.name
    return [each[3] for each in whole.steps]


@pytest.mark.parametrize(
    "options",
    [
        {"accumulate_grad_batches": 3, "val_check_interval": 2},
        {"accumulate_grad_batches": 2, "limit_train_batches": 3, "max_steps": 6},
        {"reload_dataloaders_every_n_epochs": 1, "max_steps": 100},
    ],
    ids=str,
)
def test_a_checkpoint_from_any_hook_leads_to_the_same_weights(make, tmp_path, options):
    trained = resumes_from_every_hook(tmp_path, lambda: loader(make), **options)
    assert trained == epochs(make, options.get("limit_train_batches", BATCHES))


def test_a_long_accumulation_is_run_again(make, tmp_path):
    def train():
        return make().iter_torch_batches(batch_size=1)

    resumes_from_every_hook(tmp_path, train, every=7, accumulate_grad_batches=15)


@pytest.mark.parametrize("mode", ["max_size_cycle", "max_size", "min_size"])
def test_several_loaders_resume_together(make, tmp_path, mode):
    def train():
        short = make().iter_torch_batches(batch_size=9, epoch=50)
        return CombinedLoader([short, make().iter_torch_batches(batch_size=4)], mode)

    resumes_from_every_hook(tmp_path, train, every=2)


def test_a_manual_accumulation_is_run_again(make, tmp_path):
    class Manual(Learner):
        def __init__(self, folder=None):
            super().__init__(folder)
            self.automatic_optimization = False

        def training_step(self, batch, index):
            self.manual_backward(super().training_step(batch, index))
            if index % 2:
                self.optimizers().step()
                self.optimizers().zero_grad()

    resumes_from_every_hook(tmp_path, lambda: loader(make), Manual, every=2)


def test_estimating_the_steps_for_a_scheduler_loses_no_state(make, tmp_path):
    class Estimating(Learner):
        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches in (-1, EPOCHS * BATCHES)
            return super().configure_optimizers()

    options = {"every": 3, "reload_dataloaders_every_n_epochs": 1}
    trained = resumes_from_every_hook(tmp_path, lambda: loader(make), Estimating, **options)
    assert trained == epochs(make)


def test_a_data_module_may_give_each_epoch_another_dataset(tmp_path):
    class Growing(lightning.LightningDataModule):
        def train_dataloader(self):
            return fr.range(4 + 2 * self.trainer.current_epoch).iter_torch_batches(batch_size=2)

    options = {"max_epochs": EPOCHS, "reload_dataloaders_every_n_epochs": 1}
    expected = [[first, first + 1] for rows in (4, 6, 8) for first in range(0, rows, 2)]
    assert fit(Growing(), every_step(tmp_path), **options) == expected
    for step in (2, 3, 5):
        checkpoint = tmp_path / f"step={step}.ckpt"
        assert fit(Growing(), checkpoint=checkpoint, **options) == expected[step:]


@pytest.mark.parametrize("batch_size", [2, 7])
def test_an_epoch_goes_on_with_another_batch_size_and_is_validated(make, tmp_path, batch_size):
    fit(loader(make), every_step(tmp_path), max_steps=2)
    model, train = Recorder(), make().iter_torch_batches(batch_size=batch_size)
    validation = fr.range(1).iter_torch_batches()
    trainer(max_epochs=EPOCHS).fit(model, train, validation, ckpt_path=tmp_path / "step=2.ckpt")
    assert list(chain(*model.trained)) == list(chain(*epochs(make)[2:]))
    assert model.validated == [0] * EPOCHS


def test_a_step_may_take_several_batches_from_an_iterator(tmp_path):
    class Greedy(Recorder):
        def training_step(self, dataloader_iter):
            self.trained += [next(dataloader_iter)[0]["id"].item() for _ in range(2)]
            return self.weight.sum()

    def run(*callbacks, checkpoint=None):
        model, train = Greedy(), fr.range(8).iter_torch_batches(batch_size=1)
        trainer(*callbacks, max_epochs=2).fit(model, train, ckpt_path=checkpoint)
        return model.trained

    assert run(every_step(tmp_path)) == [*range(8)] * 2
    assert run(checkpoint=tmp_path / "step=3.ckpt") == [6, 7, *range(8)]


def test_a_hook_chooses_the_epochs(make):
    train = loader(make)
    hook = LambdaCallback(on_train_epoch_start=lambda t, _: train.set_epoch(2 - t.current_epoch))
    expected = [each for epoch in (2, 1, 0) for each in epochs(make)[epoch * BATCHES :][:BATCHES]]
    assert fit(train, hook, max_epochs=EPOCHS) == expected


def test_the_program_keeps_its_loader_with_its_state_and_statistics(make):
    train, fitting = loader(make), trainer(max_steps=6)
    fitting.fit(Recorder(), train)
    assert fitting.train_dataloader is train
    assert train.stats() is not None
    other = loader(make)
    other.load_state_dict(train.state_dict())
    assert fit(other, max_epochs=2) == epochs(make)[6:]


def test_a_combined_loader_serves_again(make):
    combined = CombinedLoader({"id": loader(make)})
    for _ in range(2):
        model = Recorder()
        model.on_before_batch_transfer = lambda batch, _: batch["id"]
        trainer(max_epochs=EPOCHS).fit(model, combined)
        assert model.trained == epochs(make)
    assert len(list(iter(combined))) == BATCHES


def test_training_after_the_search_for_a_learning_rate_starts_at_the_start(make):
    model, fitting, train = Recorder(), trainer(max_epochs=EPOCHS), loader(make)
    model.lr = 0.1
    found = Tuner(fitting).lr_find(model, train, num_training=6, early_stop_threshold=None)
    assert found.results["lr"]
    model.trained.clear()
    trainer(max_epochs=EPOCHS).fit(model, train)
    assert model.trained == epochs(make)


def test_a_functions_instance_is_restored_at_an_epochs_end(tmp_path):
    class Numbering:
        count = 0

        def __call__(self, row):
            self.count += 1
            return {"id": self.count}

        def state_dict(self):
            return {"count": self.count}

        def load_state_dict(self, state):
            self.count = state["count"]

    def train():
        return fr.range(4).map(Numbering, concurrency=1).iter_torch_batches(batch_size=2)

    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
    assert fit(train(), saver, max_epochs=2) == [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert fit(train(), checkpoint=tmp_path / "step=2.ckpt", max_epochs=2) == [[5, 6], [7, 8]]


def test_an_unknown_version_is_refused(make, monkeypatch):
    from lightning.pytorch.loops.fit_loop import _FitLoop

    setup = _FitLoop.setup_data
    monkeypatch.setattr(setup, "__code__", setup.__code__.replace(co_name="renamed"))
    with pytest.raises(fr.UsageError, match="this version of Lightning"):
        fit(loader(make), max_epochs=1)


RELEASED = Path(__file__).with_name("lightning_released.jsonl").read_text().splitlines()


@pytest.mark.parametrize(
    "saved",
    [json.loads(line) for line in RELEASED],
    ids=lambda saved: f"{saved['saved']}-{saved['global_step']}-{saved['has_length']}",
)
def test_a_checkpoint_with_a_plain_loader_state_resumes(tmp_path, saved):
    """The file has the fit loops' part of checkpoints that an earlier Feedrail wrote."""

    def make():
        ds = fr.range(BATCHES * 5 - 2).shuffle(seed=5)
        return ds if saved["has_length"] else ds.filter(lambda row: True)

    fitting = trainer(max_steps=1)
    fitting.fit(Recorder(), loader(make))
    fitting.save_checkpoint(path := tmp_path / "released.ckpt")
    torch.save(torch.load(path) | {"loops": {"fit_loop": saved["fit_loop"]}}, path)
    for length in ({"max_epochs": EPOCHS}, {"max_steps": EPOCHS * BATCHES}):
        resumed = fit(loader(make), checkpoint=path, validates=True, **length)
        assert resumed == epochs(make)[saved["global_step"] :], length


def test_a_trainer_of_one_device_leaves_no_rank_on_the_loader(monkeypatch):
    train = fr.range(8).shard().iter_torch_batches(batch_size=4)
    fit(train, max_epochs=1)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [batch["id"].tolist() for batch in train] == [[4, 5, 6, 7]]
