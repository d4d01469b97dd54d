"""A Keras model that keeps, in its weights, the rows that its steps really got."""

import keras
import numpy as np

import feedrail as fr

_ROOM = 256


def table(rows):
    """`x` begins with the row's number."""
    ids = np.arange(rows)
    x = np.stack([ids, ids % 3], axis=1).astype(np.float32)
    return fr.from_numpy({"id": ids, "x": x, "y": (ids % 2).astype(np.float32)})


def order_of(ds, *epochs):
    loaders = [ds.iter_batches(epoch=epoch) for epoch in epochs or [0]]
    return [n for loader in loaders for batch in loader for n in batch["id"].tolist()]


class Recorder(keras.Model):
    """It predicts 0, and does not learn."""

    @classmethod
    def compiled(cls, **options):
        model = cls()
        model.compile(keras.optimizers.SGD(0.0), "mae", **options)
        return model

    def build(self, shape):
        self.scale = self.add_weight((), "zeros")
        self.training_log, self.other_log = (
            self.add_weight((_ROOM,), "zeros", trainable=False) for _ in range(2)
        )

    def call(self, x, training=False):
        log = self.training_log if training else self.other_log
        log.assign(keras.ops.concatenate([log.value, x[:, 0] + 1])[-_ROOM:])
        return x[:, :1] * self.scale

    def compute_output_shape(self, shape):
        return shape[0], 1

    def trained(self):
        return _taken(self.training_log)

    def evaluated(self):
        return _taken(self.other_log)


def _taken(log):
    value = log.value
    value = value.addressable_data(0) if hasattr(value, "addressable_data") else value
    numbers = [int(n) - 1 for n in keras.ops.convert_to_numpy(value) if n]
    log.assign(np.zeros(_ROOM, np.float32))
    return numbers
