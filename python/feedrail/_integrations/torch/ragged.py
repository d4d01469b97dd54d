"""Makes one array of an Arrow column whose rows may differ in length."""

import dataclasses
import math
from typing import Any

import numpy as np
import pyarrow as pa

from ..._conversion.formats import to_numpy
from ..._conversion.kinds import Array, is_list, is_ragged_tensor
from ..._conversion.masked import as_integers
from ..._errors import SchemaError, UsageError


def without_mask(name: str, array: Array) -> Array:
    if type(array) is np.ndarray:
        return array
    if np.ma.is_masked(array):
        dtype = getattr(array, "integer_type", None) or array.dtype
        raise SchemaError(
            f"column '{name}' has nulls, which a tensor of {dtype} cannot hold. "
            f"Use fill_null({{'{name}': value}}), or cast it to a float type to get NaN."
        )
    exact = as_integers(array)
    return np.asarray(array if exact is None else exact)


@dataclasses.dataclass(frozen=True)
class Stacker:
    """Stacks the rows of one column, and pads them at their ends if it has a `pad_value`."""

    name: str
    pad_value: float | None
    dtype: np.dtype[Any] | None

    def stack(self, column: pa.Array, width: int | None) -> Array:
        """`width` is the length of the result's second axis, if that is fixed."""
        kind = column.type
        if pa.types.is_dictionary(kind):
            return self.stack(column.cast(kind.value_type), width)
        if is_ragged_tensor(kind):
            return self._stack_tensors(column, width)
        if is_list(kind):
            values, lengths = self._take_apart(column)
            return self._arrange(self.stack(values, None), lengths, width)
        array = to_numpy(column, plain_masks=True)
        if array.dtype == object and isinstance(kind, pa.FixedSizeListType):
            lengths = np.where(column.is_null(), 0, kind.list_size)
            return self._arrange(self.stack(column.flatten(), None), lengths, kind.list_size)
        return self._cast(without_mask(self.name, array))

    def stack_arrays(self, rows: list[Array | None], width: int | None) -> Array:
        """For rows that are arrays already."""
        if len({row.ndim for row in rows if row is not None}) > 1:
            rows = self._of_one_rank(rows)
        present = [self._cast(without_mask(self.name, row)) for row in rows if row is not None]
        shapes = np.array([row.shape for row in present])
        if len(present) < len(rows):
            self._require_padding("null rows")
        elif (shapes == shapes[0]).all() and width in (None, shapes[0, 0]):
            return np.stack(present)
        self._require_padding("rows of different shapes")
        shape = shapes.max(axis=0).tolist()
        shape[0] = self._width(shape[0], width)
        out = self._filled((len(rows), *shape), np.result_type(*{row.dtype for row in present}))
        for index, row in enumerate(rows):
            if row is not None:
                out[index][tuple(slice(size) for size in row.shape)] = row
        return out

    def _of_one_rank(self, rows: list[Array | None]) -> list[Array | None]:
        """An empty row, such as `np.array([])` among boxes, has as many axes as it takes."""
        ranks = {row.ndim for row in rows if row is not None and row.size}
        if len(ranks) > 1:
            raise SchemaError(
                f"column '{self.name}' has rows with {min(ranks)} and with {max(ranks)} axes, "
                "which make no tensor. Give them equally many, or pass a collate_fn."
            )
        empty = (0,) * max(ranks or {row.ndim for row in rows if row is not None})
        return [
            row if row is None or row.ndim == len(empty) else row.reshape(empty) for row in rows
        ]

    def widen(self, array: Array, width: int) -> Array:
        """For a column of a fixed shape."""
        values = self._cast(array).reshape(math.prod(array.shape[:2]), *array.shape[2:])
        return self._arrange(values, np.full(len(array), array.shape[1]), width)

    def _stack_tensors(self, column: pa.Array, width: int | None) -> Array:
        if column.null_count < len(column):
            return self.stack_arrays(to_numpy(column, plain_masks=True).tolist(), width)
        values, shapes = getattr(column, "storage", column).flatten()
        nothing = self.stack(values.values.slice(0, 0), None)
        nothing = nothing.reshape((0,) * getattr(shapes.type, "list_size", 1))
        if len(column):
            self._require_padding("null rows")
        return self._arrange(nothing, np.zeros(len(column), np.int64), width)

    def _take_apart(self, column: pa.Array) -> tuple[pa.Array, Array]:
        if len(column) == 0:
            return column.values.slice(0, 0), np.zeros(0, np.int64)
        kind = np.int32 if isinstance(column.type, pa.ListType) else np.int64
        offsets: Array = np.frombuffer(column.buffers()[1], kind, column.offset + len(column) + 1)
        offsets = offsets[column.offset :]
        lengths = offsets[1:] - offsets[:-1]
        if column.null_count:
            self._require_padding("null rows")
            return column.flatten(), np.where(column.is_null(), 0, lengths)
        return column.values.slice(offsets[0], offsets[-1] - offsets[0]), lengths

    def _arrange(self, values: Array, lengths: Array, width: int | None) -> Array:
        longest = int(lengths.max(initial=0))
        width = self._width(longest, width)
        shape = (len(lengths), width, *values.shape[1:])
        if len(values) == len(lengths) * width:
            return values.reshape(shape)
        self._require_padding(f"rows of different lengths ({lengths.min()} to {longest})")
        out = self._filled(shape, values.dtype)
        out[np.arange(width, dtype=lengths.dtype) < lengths[:, None]] = values
        return out

    def _width(self, longest: int, width: int | None) -> int:
        if width is not None and longest > width:
            raise SchemaError(
                f"column '{self.name}' has a row of length {longest}, but pad_to is {width}. "
                "Raise pad_to, or cut the rows in a map_batches."
            )
        return longest if width is None else width

    def _cast(self, array: Array) -> Array:
        return array if self.dtype is None else array.astype(self.dtype, copy=False)

    def _require_padding(self, what: str) -> None:
        if self.pad_value is None:
            raise SchemaError(
                f"column '{self.name}' has {what}, which make no tensor. Pass pad_value= to pad "
                "them, or a collate_fn."
            )

    def _filled(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        value = self.pad_value
        assert value is not None
        if dtype.kind in "biu":
            least, most = (
                (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            )
            if not least <= value <= most or value != int(value):
                raise UsageError(
                    f"pad_value {value!r} does not fit column '{self.name}', which is {dtype}. "
                    "Give that column another pad_value in a dict, or a wider type in dtypes."
                )
        return np.full(shape, value, dtype)
