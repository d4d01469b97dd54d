"""Tells a look at the first batch from training on it."""

import weakref

from torch.optim.optimizer import register_optimizer_step_post_hook


class Peek:
    """Notes whether any optimizer steps, for as long as it lives."""

    def __init__(self) -> None:
        self.has_ended = False
        steps: list[None] = []
        handle = register_optimizer_step_post_hook(lambda *_: steps.append(None))
        weakref.finalize(self, handle.remove)
        self._steps = steps

    @property
    def has_stepped(self) -> bool:
        return bool(self._steps)
