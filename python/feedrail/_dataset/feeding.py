"""The methods of `Dataset` that feed JAX and Keras."""

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from .._arguments import explains_ray_arguments
from .._integrations.arrays import ArrayBatching, require
from .._loader import Loader
from .consuming import Consumable
from .sharding import Sharding

if TYPE_CHECKING:
    from .._integrations.jax.layout import Shardings
    from .._integrations.keras.data import KerasData


class Feeding(Sharding, Consumable):
    @explains_ray_arguments
    def iter_jax_batches(
        self, *, sharding: "Shardings" = None, **batching: Unpack[ArrayBatching]
    ) -> Loader:
        """Like `iter_batches`, for dicts of JAX arrays that are on their devices ahead of the loop.

        Args:
            sharding: A `jax.Device`, a `jax.sharding.Sharding`, or a dict of them by column. None
                is the loop's default device. One that spans processes gives global arrays, to
                which each adds `batch_size` rows, and shards the dataset unless that is done.
            batching: The arguments of `iter_batches`, and two more. `dtypes` is one type for all
                arrays, or a dict for some columns. `pad_last_batch` names a column of bools to
                add, which is false on the repeated rows that then fill out a short batch.
        """
        require("jax", "iter_jax_batches")
        from .._integrations.jax.placing import jax_loader

        return jax_loader(self, sharding, _with_defaults("iter_jax_batches", batching))

    @explains_ray_arguments
    def to_keras(
        self,
        *,
        x: str | Sequence[str] | Mapping[str, str] | None = None,
        y: str | Sequence[str] | Mapping[str, str] | None = None,
        sample_weight: str | Sequence[str] | Mapping[str, str] | None = None,
        **batching: Unpack[ArrayBatching],
    ) -> "KerasData":
        """What `fit`, `evaluate` and `predict` of a Keras model take. Each pass is the next epoch.

        Args:
            x: The model's input: a column, a list of them, or a dict from its inputs' names to
                columns. By default all the other columns.
            y, sample_weight: The labels and their weights, likewise. In place of the three, a
                `collate_fn` may return `(x, y)` or `(x, y, sample_weight)`.
            batching: As for `iter_jax_batches`.
        """
        require("keras", "to_keras")
        from .._integrations.keras.data import KerasData
        from .._integrations.keras.roles import Roles

        return KerasData(self, Roles(x, y, sample_weight), _with_defaults("to_keras", batching))


def _with_defaults(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(Consumable.iter_batches).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    options = dict.fromkeys(ArrayBatching.__annotations__) | defaults
    for name in given.keys() - options.keys():
        raise TypeError(f"{method}() got an unexpected keyword argument {name!r}")
    return options | dict(given)
