"""What differs between the back ends of Keras."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from ..._plan.rank import running_distributed
from ..spread import Spread


def current_spread() -> Spread:
    """By the distribution that is set now."""
    distribution = keras.distribution.distribution()
    shards_itself = getattr(distribution, "auto_shard_dataset", True)
    if keras.backend.backend() == "jax" and distribution is not None:
        from ..jax.layout import spread_of

        spread = spread_of([distribution.get_data_layout((1,)).backend_layout])
        return dataclasses.replace(spread, shards_itself=shards_itself)
    if keras.backend.backend() == "torch" and (distributed := running_distributed()) is not None:
        rank = process = distributed.get_rank(), distributed.get_world_size()
        if distribution is not None:
            rank = distribution.data_shard_id, distribution.num_data_shards
        return Spread(1, rank, process, in_step=True, shards_itself=shards_itself)
    return Spread()


def how_to_widen() -> str | None:
    """None if 64-bit arrays reach the model as they are."""
    backend = keras.backend.backend()
    if backend == "jax":
        import jax

        if jax.dtypes.canonicalize_dtype(np.int64) == np.int64:
            return None
    if not hasattr(keras.config, "x64_mode"):
        return "Call jax.config.update('jax_enable_x64', True)" if backend == "jax" else None
    is_off = keras.config.x64_mode() == "off"
    return "Call keras.config.set_x64_mode('explicit_x64')" if is_off else None


def tf_dataset(
    batches: Callable[[], Iterator[Any]], samples: Sequence[Any], free: Any, is_sharded: bool
) -> Any:
    """`free` tells for each array of a batch whether its length may vary beyond the `samples`."""
    import tensorflow as tf

    def spec(is_free: bool, *arrays: Any) -> Any:
        if arrays[0] is None:
            return tf.type_spec_from_value(None)
        sizes = [set(each) for each in zip(*(array.shape for array in arrays), strict=True)]
        shape = [each.pop() if len(each) == 1 else None for each in sizes]
        unknown = max(len(shape) - 1, 2) if is_free else 1
        shape[:unknown] = [None] * len(shape[:unknown])
        dtype = arrays[0].dtype
        return tf.TensorSpec(shape, tf.string if str(dtype) == "object" else tf.as_dtype(dtype))

    signature = keras.tree.map_structure(spec, free, *samples)
    options = tf.data.Options()
    # The loader works ahead itself, and the tuner's thread can hang the interpreter's exit.
    options.autotune.enabled = False
    if is_sharded:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return tf.data.Dataset.from_generator(batches, output_signature=signature).with_options(options)
