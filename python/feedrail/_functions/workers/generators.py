"""Gives each worker random numbers of its own from the generators that it got as copies.

A generator is copied by pickling, by forking, or by a module that seeds it as it is imported.
"""

import gc
import os
import random
import sys
from typing import Any

# Those of a fork server, whose workers do not walk its frozen objects.
_inherited: list[Any] = []


def note_generators() -> None:
    """Call it before `gc.freeze()`."""
    _inherited.extend(_unfrozen_generators())


def reseed_generators() -> None:
    """Call it once the user's function has been loaded."""
    for generator in (*_inherited, *_unfrozen_generators()):
        if isinstance(generator, random.Random):
            random.Random.seed(generator)
        elif hasattr(generator, "manual_seed"):
            generator.manual_seed(int.from_bytes(os.urandom(8)))
        else:
            generator.__setstate__(type(generator)().__getstate__())


def fresh_torch_generator(device: str) -> Any:
    """For unpickling one."""
    import torch

    return torch.Generator(device).manual_seed(int.from_bytes(os.urandom(8)))


def _with_subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_with_subclasses, kind.__subclasses__()))


def _unfrozen_generators() -> list[Any]:
    kinds = _with_subclasses(random.Random)
    if numpy_random := sys.modules.get("numpy.random"):
        names = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
        kinds |= {getattr(numpy_random, name) for name in names}
    objects = gc.get_objects()
    found = [each for each in objects if type(each) in kinds]
    if torch := sys.modules.get("torch"):
        # The collector knows only what refers to these.
        held = (each for each in gc.get_referents(*objects) if type(each) is torch.Generator)
        found += {each for each in held if each is not torch.default_generator}
    return found
