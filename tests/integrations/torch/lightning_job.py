"""Many runs of Lightning on the processes of one torchrun. Each rank writes what it saw."""

import contextlib
import functools
import json
import logging
import os
import sys
import warnings
from itertools import chain
from pathlib import Path
from unittest import mock

import lightning
import torch
from lightning.pytorch.callbacks import (
    Checkpoint,
    LambdaCallback,
    ModelCheckpoint,
    OnExceptionCheckpoint,
)
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.utils.data import DataLoader

import feedrail as fr

ROWS = 33
EPOCHS = 2


def shuffled():
    return fr.range(ROWS).shuffle(seed=5)


def is_kept(row):
    return row["id"] < 20 or row["id"] % 4 == 0


def is_late(row):
    return row["id"] >= 12


def all_rows(shard):
    yield {"id": list(range(ROWS))}


def is_of_rank(row, rank):
    return row["id"] % 2 == rank


# Each dataset, with the rows of an epoch.
DATASETS = {
    "unsharded": (shuffled, range(ROWS)),
    "equal": (lambda: fr.range(32).shuffle(seed=5).shard(), range(32)),
    "unequal": (lambda: shuffled().shard(remainder="keep"), range(ROWS)),
    "filtered": (
        lambda: fr.range(ROWS).filter(is_kept).shard(remainder="keep"),
        [row for row in range(ROWS) if is_kept({"id": row})],
    ),
    "lopsided": (lambda: fr.range(ROWS).filter(is_late), range(12, ROWS)),
    "limited": (lambda: fr.range(ROWS).filter(is_late).limit(19), range(12, 31)),
}


def loader(name):
    return DATASETS[name][0]().iter_torch_batches(batch_size=4)


class Counter(lightning.LightningModule):
    """Its weights count how often each row's gradient has been applied, in each epoch."""

    def __init__(self, fail_at=None):
        super().__init__()
        self.counts = torch.nn.Parameter(torch.zeros(EPOCHS + 1, ROWS))
        self.register_buffer("broadcast_by_ddp", torch.zeros(1))
        self.trained, self.evaluated, self.fail_at = [], [], fail_at
        self.evaluations = 0

    def training_step(self, batch, index):
        if (self.current_epoch, index) == self.fail_at:
            raise InterruptedError
        self.trained.append(batch["id"].tolist())
        averaged_over = self.trainer.world_size * self.trainer.accumulate_grad_batches
        return -self.counts[self.current_epoch, batch["id"]].sum() * averaged_over

    def validation_step(self, batch):
        ids = batch["id"][batch["valid"]] if "valid" in batch else batch["id"]
        self.evaluated += ids.tolist()
        self.evaluations += 1
        if len(ids):
            self.log("mean", ids.float().mean(), batch_size=len(ids), sync_dist=True)

    test_step = validation_step

    def predict_step(self, batch):
        return batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)

    def result(self):
        return {"trained": self.trained, "counts": self.counts.round().int().tolist()}


class Parallel(Counter):
    def configure_model(self):
        pass


def trainer(*callbacks, **options):
    defaults = {"devices": int(os.environ.get("WORLD_SIZE", "1")), "max_epochs": EPOCHS}
    return lightning.Trainer(
        accelerator="cpu",
        logger=False,
        callbacks=list(callbacks),
        enable_checkpointing=any(isinstance(each, Checkpoint) for each in callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        **defaults | {"num_sanity_val_steps": 0} | options,
    )


def fit(train, *callbacks, checkpoint=None, model=None, **options):
    model = model or Counter()
    trainer(*callbacks, **options).fit(model, train, ckpt_path=checkpoint)
    return model.result()


def saver(folder):
    return ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1)


def resumed_steps(steps):
    """Before an epoch's last step, where a rank may have run out; after it; and in the next."""
    return [steps // EPOCHS + offset for offset in (-1, 0, 2)]


def resuming(folder, name):
    results = {"whole": fit(loader(name), saver(folder / name))}
    paths = {int(path.stem[5:]): path for path in (folder / name).glob("*.ckpt")}
    for step in resumed_steps(len(paths)):
        results[step] = fit(loader(name), checkpoint=paths[step])
    results["from one"] = fit(loader(name), checkpoint=folder / f"one {name}" / "step=3.ckpt")
    return results


def saved_by_rank_0_alone(folder):
    def save(trainer, module, batch, index):
        if trainer.is_global_zero and (trainer.current_epoch, index) == (1, 3):
            with mock.patch.object(trainer.strategy, "barrier"):
                trainer.save_checkpoint(folder / "alone.ckpt")

    options = {"accumulate_grad_batches": 2}
    fit(loader("filtered"), LambdaCallback(on_train_batch_start=save), **options)
    return fit(loader("filtered"), checkpoint=folder / "alone.ckpt", **options)


def failed(folder):
    with contextlib.suppress(InterruptedError):
        fit(loader("unequal"), OnExceptionCheckpoint(folder, "failed"), model=Counter((0, 2)))
    return fit(loader("unequal"), checkpoint=folder / "failed.ckpt")


def stopped(folder):
    fitting = trainer(max_steps=7)
    fitting.fit(Counter(), loader("unsharded"))
    fitting.save_checkpoint(folder / "stopped.ckpt")
    return fit(loader("unsharded"), checkpoint=folder / "stopped.ckpt")


def evaluation(make):
    results = {}
    for stage in ("validate", "test", "fit"):
        model, running = Counter(), trainer(max_epochs=1)
        if stage == "fit":
            running.fit(model, loader("equal"), make())
        else:
            getattr(running, stage)(model, make(), verbose=False)
        results[stage] = {"rows": model.evaluated, "mean": running.callback_metrics["mean"].item()}
        results[stage]["steps"] = model.evaluations
    results["predict"] = {"rows": list(chain(*trainer().predict(Counter(), make())))}
    return results


def in_parallel(data_parallel, run):
    strategy = ModelParallelStrategy(data_parallel, 2 // data_parallel)
    model = Parallel()
    run(trainer(strategy=strategy, max_epochs=1), model)
    return {"trained": model.trained, "evaluated": model.evaluated}


def under_fabric():
    fabric = lightning.Fabric(accelerator="cpu", devices=2)
    fabric.launch()
    dataset = DATASETS["equal"][0]().to_torch(batch_size=4)
    batches = fabric.setup_dataloaders(DataLoader(dataset, batch_size=None))
    epochs = [[batch["id"].tolist() for batch in batches]]
    epochs.append([next(iter(batches))["id"].tolist()])
    state = dataset.state_dict(gather=True)
    dataset = DATASETS["equal"][0]().to_torch(batch_size=4)
    dataset.load_state_dict(state)
    batches = fabric.setup_dataloaders(DataLoader(dataset, batch_size=None))
    epochs[1] += [batch["id"].tolist() for batch in batches]
    return epochs


def fails_at_last_row(row):
    if row["id"] == ROWS - 1:
        raise fr.UsageError("a bad row")
    return row


def refusal(run):
    try:
        run()
    except fr.UsageError as error:
        return str(error)
    return None


def exchanges(train):
    gather = torch.distributed.all_gather_object
    with mock.patch.object(torch.distributed, "all_gather_object", wraps=gather) as calls:
        fit(train, max_epochs=1)
    return calls.call_count


def warnings_of(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run()
    return " ".join(str(each.message) for each in caught)


def main(folder):
    rank = int(os.environ["RANK"])
    rows, kept = fr.range(ROWS), fr.range(ROWS).shard(remainder="keep")

    def batches(dataset):
        return dataset.iter_torch_batches(batch_size=8)

    results = {name: resuming(folder, name) for name in DATASETS}
    results |= {
        "alone": saved_by_rank_0_alone(folder),
        "failed": failed(folder),
        "stopped": stopped(folder),
        "in a DataLoader": fit(DataLoader(shuffled().to_torch(batch_size=4), batch_size=None)),
        "empty rank": fit(batches(rows.filter(lambda row: row["id"] == 0))),
        "not sharded": fit(loader("unsharded"), use_distributed_sampler=False),
        "own files": fit(batches(fr.read_parquet(folder / f"files {rank}"))),
        "own arguments": fit(batches(rows.filter(functools.partial(is_of_rank, rank=rank)))),
        "known and lopsided": fit(
            fr.from_items(
                [{"id": row} for row in (range(4) if rank else range(4, ROWS))]
            ).iter_torch_batches(batch_size=4)
        ),
        "exchanges": [exchanges(rows.iter_torch_batches(batch_size=size)) for size in (2, 4)],
        "several unequal": refusal(lambda: fit([loader("unequal"), loader("equal")])),
        "bad row": refusal(lambda: fit(batches(rows.map(fails_at_last_row)))),
        "evaluation": {
            "unsharded": evaluation(lambda: batches(rows)),
            "kept": evaluation(lambda: batches(kept)),
            "without a length": evaluation(lambda: batches(rows.filter(lambda row: True))),
            "limited": evaluation(
                lambda: batches(fr.range(80).filter(lambda row: row["id"] < 40).limit(ROWS))
            ),
            "one split": evaluation(lambda: batches(fr.from_generator(all_rows, shards=[0]))),
            "one batch each": evaluation(lambda: shuffled().iter_torch_batches(batch_size=16)),
            "in a DataLoader": evaluation(
                lambda: DataLoader(rows.to_torch(batch_size=8), batch_size=None)
            ),
        },
        "one row": evaluation(lambda: batches(fr.range(1))),
        "tensor parallel": in_parallel(1, lambda t, m: t.fit(m, loader("equal"), batches(rows))),
        "sharded weights": refusal(
            lambda: in_parallel(
                2, lambda t, m: t.validate(m, kept.iter_torch_batches(batch_size=1))
            )
        ),
        "evened": in_parallel(2, lambda t, m: t.validate(m, batches(rows))),
        "remainder": [
            warnings_of(lambda each=each: trainer().test(Counter(), batches(each), verbose=False))
            for each in (rows.shard(), kept, fr.range(32).shard(), rows.shard(rows_per_rank=2))
        ],
        "masked": in_parallel(
            2,
            lambda t, m: t.validate(m, batches(rows.shard(remainder="pad", mask_column="valid"))),
        ),
        "fabric": under_fabric(),
    }
    (folder / f"{rank}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    main(Path(sys.argv[1]))
