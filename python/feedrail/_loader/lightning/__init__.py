"""Lightning's Trainer over loaders: shards once, keeps ranks in step, and resumes exactly.

Lightning has no hook for a loader to announce itself, but it asks each for its length. A loader
then finds the Trainer on the call stack, and has Lightning iterate over a `Feed` in its place.
"""

from .adoption import feed_for
from .internals import is_launching, refuse_if_fit_is_fetching

__all__ = ["feed_for", "is_launching", "refuse_if_fit_is_fetching"]
