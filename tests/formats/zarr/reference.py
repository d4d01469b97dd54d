"""Writes arrays with zarr-python, and reads them with Feedrail in a form to compare."""

import warnings

import numpy as np
import zarr

import feedrail as fr


def write(path, values, name=None, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about types and codecs that have no specification yet
        array = zarr.create_array(
            str(path), name=name, shape=values.shape, dtype=values.dtype, **settings
        )
        array[...] = values
    return array


def numbers(*shape, dtype="float32"):
    """Distinct values, none of them zero, so that no chunk equals the default fill value."""
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


def gather(dataset, batch_size=None):
    batches = list(dataset.iter_batches(batch_size=batch_size))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def read(store, *arrays, **options):
    (column,) = gather(fr.read_zarr(store, *arrays, **options)).values()
    return column


def assert_same(found, expected):
    """Equal in shape, values and dtype, but for the differences that docs/zarr.md states."""
    kind = expected.dtype.kind
    if kind in "USTOV":
        assert found.tolist() == expected.tolist()
        return
    if kind == "c":
        expected = np.stack([expected.real, expected.imag], axis=-1)
    expected = expected.astype(expected.dtype.newbyteorder("="))
    if kind in "mM":
        exact_unit = found.dtype.kind == kind
        expected = expected.astype(found.dtype) if exact_unit else expected.view("int64")
    np.testing.assert_array_equal(found, expected, strict=True)
