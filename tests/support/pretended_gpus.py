"""Lets XGBoost be asked for a GPU on a machine without one, where it trains on the CPU."""

import xgboost

from feedrail.xgboost import _gpus


def pretending(monkeypatch):
    """A callback that turns off the rehearsal, here and in each worker that unpickles it."""

    class Pretence(xgboost.callback.TrainingCallback):
        def __getstate__(self):
            return True

        def __setstate__(self, state):
            _gpus.rehearse = lambda params: None

    monkeypatch.setattr(_gpus, "rehearse", lambda params: None)
    return Pretence()
