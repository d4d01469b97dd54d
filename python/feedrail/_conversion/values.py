"""Turns a column of Python or NumPy values into an Arrow array, exactly or not at all.

Values are grouped by their class, and the groups joined by the engine's rule for widening. So
values mix within a block just as they do between blocks.
"""

import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from .. import _core
from . import arrays
from .kinds import (
    DTYPE,
    OPTIONAL,
    PIXELS,
    TENTATIVE,
    VALUE,
    Array,
    Column,
    is_json,
    is_sequence,
    is_tensor,
    value_type,
)
from .masked import as_integers
from .scalars import from_scalars, null_classes, variety_of
from .snapshots import CONTAINERS, Tensor, as_tensor, is_array, is_image, is_unchanged, snapshot

CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError, RecursionError)

_NUMBERS = (int, float, np.number)
_FAMILIES: dict[type, type] = {
    **{kind: kind for kind in (bool, int, float, str, bytes, dict, list, Tensor)},
    tuple: list,
    np.ndarray: Tensor,
}


@dataclasses.dataclass(frozen=True)
class Hint:
    """What is known of a column beside its values."""

    # The type that it is declared to have, or else had. A former type settles only what Python
    # cannot show: that pairs are a map, and that dicts are JSON.
    kind: pa.DataType | None = None
    is_declared: bool = False
    # Arrays stand for lists, as in a NumPy batch, and not for tensors.
    is_ragged: bool = False
    # The function was shown NaN for nulls.
    finds_nulls: bool = False

    @property
    def declared(self) -> pa.DataType | None:
        return self.kind if self.is_declared else None

    def within(self, kind: pa.DataType | None, *, is_ragged: bool = False) -> Self:
        return type(self)(kind, self.is_declared and kind is not None, is_ragged, self.finds_nulls)

    def of_items(self) -> Self:
        kind = self.kind
        return self.within(kind.value_type if kind is not None and is_sequence(kind) else None)


def from_numpy(array: Any, hint: Hint) -> Column:
    """An array whose first axis is the rows. Shares its memory where that can be."""
    tensor = as_tensor(array)
    array = tensor.array
    if array.ndim == 0:
        raise TypeError("it is a single value, not one for each row")
    values = _flat(array.reshape(-1), hint, array.ndim - 1)
    if array.ndim == 1:
        return values.marked(DTYPE, tensor.dtype_name.encode()) if tensor.dtype_name else values
    is_plain = pa.types.is_primitive(values.array.type) and array.dtype.kind not in "mM"
    as_one = is_plain and not pa.types.is_null(values.array.type) and 0 not in array.shape[1:]
    column = Column(arrays.of_one_shape(values.array, array.shape, as_tensor=as_one))
    return column.marked(DTYPE, tensor.dtype_name.encode())


def _flat(array: Array, hint: Hint, axes: int) -> Column:
    """The values of rows that have so many axes."""
    exact = as_integers(array)
    array = array if exact is None else exact
    kind = array.dtype.kind
    if kind in "OSUT":
        if len(array) == 0 and kind != "O":
            return Column(arrays.from_bytes([], is_text=kind != "S"))
        for _ in range(axes):
            hint = hint.of_items()
        return from_values(array.tolist(), hint.within(hint.kind, is_ragged=True))
    mask = None
    if type(array) is not np.ndarray:
        mask = np.ma.getmaskarray(array) if np.ma.is_masked(array) else None
        array = np.asarray(array)
    values = arrays.from_flat(array, mask, finds_nulls=hint.finds_nulls)
    declared = None if hint.declared is None else value_type(hint.declared)
    if kind == "M" and pa.types.is_timestamp(values.type) and getattr(declared, "tz", None):
        values = values.view(pa.timestamp(values.type.unit, "UTC"))  # NumPy has no zones
    return Column(values)


def from_values(items: Sequence[Any], hint: Hint) -> Column:
    classes = set(map(type, items))
    nulls = classes & null_classes()
    if classes == nulls:
        return Column(pa.nulls(len(items)))
    if nulls:
        groups = [[row for row, item in enumerate(items) if type(item) not in nulls]]
        return _in_groups(items, groups, hint, from_values)
    family = {kind: _family_of(kind) for kind in classes}
    families = set(family.values())
    if None in families:
        return from_values(snapshot(list(items)), hint)
    if is_json(hint.kind) and (hint.is_declared or dict in families or len(families) > 1):
        if (column := _as_json(items)) is not None:
            return column
        if hint.is_declared:
            raise TypeError("JSON holds only dicts with text keys, lists, text, numbers and bools")
    if families == {str, float} and _has_nan_for_text(items, hint.declared):
        raise TypeError("it holds both text and NaN. Give None for text that is missing")
    if len(families) > 1:
        return _by(lambda item: family[type(item)], items, hint, from_values)
    (only,) = families
    if only is dict:
        return _from_dicts(items, hint)
    if only is list:
        return _from_sequences(items, hint, are_tuples=classes == {tuple})
    if only is Tensor:
        return _by(_tensor_variety, list(map(as_tensor, items)), hint, _from_tensors)
    return _by(variety_of(classes.pop()), items, hint, _from_scalars)


def _has_nan_for_text(items: Sequence[Any], declared: pa.DataType | None) -> bool:
    if declared is not None and pa.types.is_floating(declared):
        return False  # The text is to be read as numbers.
    return all(math.isnan(item) for item in items if type(item) is float)


def _family_of(kind: type) -> type | None:
    """The class whose values are converted together. None if a snapshot would make it plain."""
    if kind in _FAMILIES:
        return _FAMILIES[kind]
    if issubclass(kind, pa.Scalar | pa.MonthDayNano | np.generic):
        return kind
    if is_array(kind) or is_image(kind):
        return Tensor
    return None if issubclass(kind, CONTAINERS) else kind


def _by(
    key: Callable[[Any], Hashable] | None,
    items: Sequence[Any],
    hint: Hint,
    convert: Callable[[Sequence[Any], Hint], Column],
) -> Column:
    keys = [] if key is None else list(map(key, items))
    groups: dict[Hashable, list[int]] = {each: [] for each in dict.fromkeys(keys)}
    if len(groups) < 2:
        return convert(items, hint)
    for row, each in enumerate(keys):
        groups[each].append(row)
    return _in_groups(items, list(groups.values()), hint, convert)


def _in_groups(
    items: Sequence[Any],
    groups: list[list[int]],
    hint: Hint,
    convert: Callable[[Sequence[Any], Hint], Column],
) -> Column:
    """The rows that are in no group are null."""
    parts = [convert([items[row] for row in rows], hint) for rows in groups]
    if hint.declared is not None and len(parts) > 1:
        parts = [Column(_core.cast_column(p.field(), p.array, hint.declared)) for p in parts]
    column = arrays.joined(parts)
    places = np.full(len(items), -1)
    places[np.concatenate(groups)] = np.arange(len(column.array))
    return column.holding(arrays.take(column.array, places))


def _from_scalars(items: Sequence[Any], hint: Hint) -> Column:
    if isinstance(items[0], np.datetime64):
        return _flat(np.array(items), hint, 0)
    return Column(from_scalars(items, hint.declared, hint.finds_nulls))


def _tensor_variety(tensor: Tensor) -> Hashable:
    array = tensor.array
    hidden = getattr(array, "integer_type", None), arrays.hidden_type_of(array)
    return array.dtype, array.ndim, tensor.dtype_name, tensor.pixels, hidden


def _from_tensors(tensors: Sequence[Tensor], hint: Hint) -> Column:
    """They have one dtype and one rank."""
    rows = [tensor.array for tensor in tensors]
    shapes = [row.shape for row in rows]
    flat, rank = _end_to_end(rows), len(shapes[0])
    if rank == 1:
        column = Column(arrays.lists_of(_flat(flat, hint, rank), arrays.offsets_of(map(len, rows))))
    elif rank == 0 or (not hint.is_ragged and len(set(shapes)) == 1 and flat.size):
        column = from_numpy(flat.reshape(len(rows), *shapes[0]), hint)
    else:
        column = Column(arrays.of_many_shapes(_flat(flat, hint, rank).array, shapes))
    is_fixed = isinstance(column.array.type, pa.FixedShapeTensorType)
    if not is_fixed and (not hint.is_ragged or (rank > 0 and is_tensor(hint.declared))):
        column = column.marked(VALUE, b"array")
    # An empty array is float64 unless told otherwise, which must not spread.
    if flat.size == 0 and flat.dtype == np.float64:
        column = column.marked(TENTATIVE, b"empty")
    column = column.marked(PIXELS, tensors[0].pixels.encode())
    return column.marked(DTYPE, tensors[0].dtype_name.encode())


def _end_to_end(rows: list[Array]) -> Array:
    flat: Array
    if all(type(row) is np.ndarray for row in rows):
        flat = np.concatenate(rows, axis=None)
        return flat.view(rows[0].dtype) if rows[0].dtype.metadata else flat
    exact = list(map(as_integers, rows))
    rows = rows if any(each is None for each in exact) else exact
    flat = np.ma.concatenate([np.ma.ravel(row) for row in rows])  # type: ignore[no-untyped-call]
    return flat


def _from_sequences(rows: Sequence[Sequence[Any]], hint: Hint, *, are_tuples: bool) -> Column:
    items = list(itertools.chain.from_iterable(rows))
    classes = set(map(type, items))
    if isinstance(hint.kind, pa.MapType) and (hint.is_declared or _are_pairs(items, classes)):
        return _from_pairs(rows, hint)
    has_tensors = any(_family_of(kind) is Tensor for kind in classes - null_classes())
    declared = hint.declared
    if isinstance(declared, pa.StructType) and not is_tensor(declared):
        return _from_fields(rows, [field.name for field in declared], hint)
    style = b"tuple" if are_tuples else b""
    if declared is None and (are_tuples or has_tensors) and _are_fields(rows, classes):
        names = [str(place) for place in range(len(rows[0]))]
        return _from_fields(rows, names, hint).marked(VALUE, style or b"list")
    if has_tensors and any(map(_is_foreign, items)):
        style = style or b"list"
    values = from_values(items, hint.of_items())
    return Column(arrays.lists_of(values, arrays.offsets_of(map(len, rows)))).marked(VALUE, style)


def _is_foreign(item: Any) -> bool:
    return _family_of(type(item)) is Tensor and as_tensor(item).is_foreign


def _are_fields(rows: Sequence[Sequence[Any]], classes: set[type]) -> bool:
    """Whether the places in a row hold different kinds of values, as in `(image, label)`."""
    nulls = null_classes()

    def sort_of(item: Any) -> Hashable:
        family = _family_of(type(item))
        if family is Tensor:
            tensor = as_tensor(item)
            return (tensor.array.dtype.kind in "SU" or tensor.array.dtype), tensor.dtype_name
        return float if isinstance(item, _NUMBERS) and family is not bool else family

    if len(set(map(len, rows))) > 1 or classes <= {int, float, *nulls}:
        return False
    return any(len({sort_of(item) for item in row if type(item) not in nulls}) > 1 for row in rows)


def _from_fields(rows: Sequence[Sequence[Any]], names: list[str], hint: Hint) -> Column:
    if any(len(row) != len(names) for row in rows):
        raise ValueError(f"a row does not have one value for each of {names}")
    members = {
        name: from_values([row[place] for row in rows], _member_hint(hint, name))
        for place, name in enumerate(names)
    }
    return Column(arrays.structs_of(members, len(rows)))


def _member_hint(hint: Hint, name: str) -> Hint:
    kind = hint.kind
    is_known = isinstance(kind, pa.StructType) and kind.get_field_index(name) >= 0
    return hint.within(kind.field(name).type if kind is not None and is_known else None)


def _from_dicts(rows: Sequence[Mapping[Any, Any]], hint: Hint) -> Column:
    if isinstance(hint.declared, pa.MapType):
        return _from_pairs([list(row.items()) for row in rows], hint)
    keys = dict.fromkeys(itertools.chain.from_iterable(rows))
    keys_vary = not keys or any(len(row) != len(keys) for row in rows)
    if keys_vary and not hint.is_declared and (column := _as_json(rows)) is not None:
        return column
    members = {}
    for key in keys:
        if not isinstance(key, str):
            raise TypeError(f"a dict has the key {key!r}. Use text, or declare a map in schema=")
        items = [row.get(key) for row in rows]
        members[key] = _from_member(items, _member_hint(hint, key))
        if members[key].array.null_count and not hint.is_declared:
            is_optional = sum(key not in row for row in rows) == members[key].array.null_count
            members[key] = members[key].marked(OPTIONAL, b"true" if is_optional else b"false")
    return Column(arrays.structs_of(members, len(rows)))


def _from_member(items: Sequence[Any], hint: Hint) -> Column:
    try:
        return from_values(items, hint)
    except CONVERSION_ERRORS:
        if hint.is_declared or (column := _as_json(items)) is None:
            raise
        return column


def _as_json(items: Sequence[Any]) -> Column | None:
    """None unless each value would read back as it is."""
    try:
        texts = [json.dumps(item, ensure_ascii=False, separators=(",", ":")) for item in items]
    except (TypeError, ValueError):
        return None
    if not is_unchanged(json.loads(f"[{','.join(texts)}]"), list(items)):
        return None
    column = from_values([None if text == "null" else text for text in texts], Hint()).array
    return Column(pa.ExtensionArray.from_storage(pa.json_(), column.cast(pa.string())))


def _are_pairs(items: Sequence[Any], classes: set[type]) -> bool:
    return classes <= {tuple} and all(len(item) == 2 for item in items)


def _from_pairs(rows: Sequence[Sequence[Any]], hint: Hint) -> Column:
    assert hint.kind is not None
    pairs = list(itertools.chain.from_iterable(rows))
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError("a map takes a dict, or a list of pairs")
    if not pairs:
        return Column(pa.array(rows, hint.kind))
    keys = from_values([key for key, _ in pairs], hint.within(hint.kind.key_type))
    values = from_values([value for _, value in pairs], hint.within(hint.kind.item_type))
    kind = pa.map_(keys.array.type, values.field("value"))
    offsets = arrays.from_flat(arrays.offsets_of(map(len, rows)))
    return Column(pa.MapArray.from_arrays(offsets, keys.array, values.array, kind))
