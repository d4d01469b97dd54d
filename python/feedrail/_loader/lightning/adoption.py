"""Puts a feed in the place of each loader that a loop of Lightning's sets up."""

import functools
import sys
from typing import Any

from ..._errors import UsageError
from .callback import Follower
from .evaluation import EvaluationFeed
from .feed import Feed
from .internals import Setup
from .training import TrainingFeed


def feed_for(loader: Any) -> Feed | None:
    """None unless a loop of Lightning's is asking for this loader's length."""
    setup = Setup.of_caller()
    if setup is None:
        return None
    given = setup.current.given if isinstance(setup.current, Feed) else setup.current
    if not _holds(given, loader, setup.trains):
        return None
    for index, each in enumerate(setup.loaders):
        is_new = isinstance(each, Feed) and each.siblings is setup.loaders
        if each is setup.current and not is_new:
            setup.loaders[index] = feed = _feed(setup, given, loader)
            return feed
    return next(each for each in setup.loaders if isinstance(each, Feed) and each.given is given)


def _feed(setup: Setup, given: Any, loader: Any) -> Feed:
    feed: Feed
    follower = Follower.of(setup)
    if setup.trains:
        follower.take_saved_states()
        feed = TrainingFeed(setup, given, loader, follower)
    else:
        feed = EvaluationFeed(setup, given, loader)
    feed.on_measure = functools.partial(_successor, feed.siblings, loader)
    return feed


def _successor(siblings: list[Any], loader: Any) -> Feed | None:
    """A CombinedLoader of the program's brings its feeds along when it is set up again."""
    setup = Setup.of_caller()
    return None if setup is None or setup.loaders is siblings else feed_for(loader)


def _holds(given: Any, loader: Any, trains: bool) -> bool:
    """Whether `given` is the loader, its `to_torch()`, or a plain DataLoader around that."""
    data = sys.modules["torch.utils.data"]
    if not isinstance(given, data.DataLoader):
        is_dataset = isinstance(given, data.IterableDataset) and hasattr(given, "_local")
        return given is loader or (is_dataset and given._local() is loader)
    if not _holds(given.dataset, loader, trains):
        return False
    if given.batch_size is None and type(given).__iter__ is data.DataLoader.__iter__:
        return True
    if trains and not hasattr(given, "state_dict"):
        raise UsageError(
            "Lightning could not resume this DataLoader, which regroups the batches of to_torch() "
            "or iterates in a way of its own. Pass the dataset itself, or a plain DataLoader with "
            "batch_size=None."
        )
    return False
