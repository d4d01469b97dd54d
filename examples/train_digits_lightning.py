"""Trains a small classifier from Parquet files under Lightning, stops in mid-epoch, and resumes
from a checkpoint with the very next batch. On several devices, the loaders shard themselves.
Needs lightning and scikit-learn.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository): 1,797 images of 8 by 8 pixels.
"""

import tempfile
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits

import feedrail as fr


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
        )

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layers(batch["pixels"]), batch["label"])

    def validation_step(self, batch):
        right = self.layers(batch["pixels"]).argmax(1) == batch["label"]
        self.log("accuracy", right.float().mean(), batch_size=len(right), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.005)


def fit(folder, checkpoint=None, **length):
    train, test = fr.read_parquet(folder / "digits").train_test_split(0.2, seed=0)
    saver = ModelCheckpoint(folder / "checkpoints", every_n_train_steps=50)
    trainer = lightning.Trainer(devices=1, logger=False, callbacks=[saver], **length)
    trainer.fit(
        Classifier(),
        train.shuffle(seed=0).iter_torch_batches(batch_size=64),
        test.iter_torch_batches(),
        ckpt_path=checkpoint,
    )
    print(f"step {trainer.global_step}: test accuracy {trainer.callback_metrics['accuracy']:.1%}")
    return saver.best_model_path


def main(folder):
    digits = load_digits()
    columns = {"pixels": (digits.data / 16).astype("float32"), "label": digits.target}
    fr.from_numpy(columns).write_parquet(folder / "digits")

    lightning.seed_everything(0)
    checkpoint = fit(folder, max_steps=100)
    fit(folder, checkpoint, max_epochs=15)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
