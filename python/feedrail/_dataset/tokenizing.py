"""The method of `Dataset` that turns text into tokens."""

from .._plan.planned import Planned


class Tokenizing(Planned):
    pass
