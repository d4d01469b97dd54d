import contextlib
import logging

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint, OnExceptionCheckpoint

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
