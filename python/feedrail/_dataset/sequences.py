"""The methods of `Dataset` that fit sequences of unequal lengths into batches."""

from .._plan.planned import Planned


class Sequences(Planned):
    pass
