"""Turns what user code returns into a record batch.

A column keeps its former type only where the function left it unchanged.
"""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from .. import _core
from .._errors import SchemaError
from . import frames
from .annotations import drop_outdated
from .arrays import hidden_type_of, whole, with_own_zone
from .formats import Row, to_lists, to_pandas, to_rows
from .kinds import (
    DTYPE,
    INFERRED,
    MARKS,
    TENTATIVE,
    VALUE,
    Column,
    any_field,
    fixed_shape,
    holds_arrays,
    is_json,
    is_sequence,
    is_tensor,
    mark,
    value_type,
)
from .nulls import restore_null_floats, restore_null_rows
from .shown import ShownColumn
from .snapshots import copy_of_other, is_array, is_unchanged, snapshot
from .values import CONVERSION_ERRORS, Hint, from_numpy, from_values

# A snapshot of a row, and the ids that its values had if some given ones are containers.
CopiedRow: TypeAlias = tuple[Row, dict[str, int] | None]


class Results:
    """Converts the results of one call, or data that came from no call."""

    def __init__(
        self, given: pa.RecordBatch | None = None, declared: pa.Schema | None = None
    ) -> None:
        self._given = _bare_rows(0) if given is None else given
        self._declared = pa.schema([]) if declared is None else declared
        self._objects: dict[str, ShownColumn] = {}
        self._arrays: dict[str, Any] = {}  # NumPy's, other than those of `_objects`
        self._copies: dict[str, Any] = {}  # of those among them that are matrices of objects
        self._dtypes: dict[str, Any] = {}  # pandas'
        # The latest spare row, and for the ids of its values those of the given ones.
        self._spare: tuple[Row, dict[int, int]] = {}, {}
        self._has_containers = False

    def present(self, batch_format: str) -> Any:
        """The given batch for the function."""
        if batch_format == "pyarrow":
            return pa.Table.from_batches([self._given])
        if batch_format == "pandas":
            frame = to_pandas(self._given, names_types=True)
            self._dtypes = frame.dtypes.to_dict()
            names = (name for name, dtype in self._dtypes.items() if dtype == np.dtype(object))
            self._remember({name: frames.items_of(frame[name]) for name in names})
            return frame
        batch = _core.to_numpy(self._given, names_types=True)
        self._arrays = {name: a for name, a in batch.items() if not _is_of_objects(a)}
        self._copies = {name: snapshot(a) for name, a in self._arrays.items() if _has_objects(a)}
        objects = (name for name in batch if name not in self._arrays)
        self._remember({name: batch[name].tolist() for name in objects})
        return batch

    def present_rows(self, *, for_filter: bool) -> list[Row]:
        """The given rows for a function, whose results go to `copy_row`."""
        columns = to_lists(self._given, names_types=True)
        if not for_filter:
            self._remember(columns)
        self._has_containers = any(shown.is_mutable for shown in self._objects.values())
        return to_rows(columns, self._given.num_rows)

    def _remember(self, columns: Mapping[str, list[Any]]) -> None:
        for field, array in zip(self._given.schema, self._given.columns, strict=True):
            if field.name in columns:
                self._objects[field.name] = ShownColumn(field, array, columns[field.name])

    def spare_row(self, row: Row) -> Row:
        """A copy of a given row, to give in its place."""
        spare = {
            name: copy.deepcopy(value)
            if isinstance(value, list | tuple | dict | np.ndarray)
            else value
            for name, value in row.items()
        }
        self._spare = spare.copy(), {id(spare[name]): id(value) for name, value in row.items()}
        return spare

    def copy_row(self, row: Any) -> CopiedRow:
        """What a function has just given for a row, which it may go on to change."""
        if not self._has_containers or not isinstance(row, Mapping):
            return _core.snapshot(row, copy_of_other), None
        originals = self._spare[1]
        return snapshot(row), {name: originals.get(id(v), id(v)) for name, v in row.items()}

    def from_rows(self, copies: list[CopiedRow], origins: Sequence[int] = ()) -> pa.RecordBatch:
        """`origins` are the numbers of the given rows that each row came from."""
        rows = [row for row, _ in copies]

        def convert(name: str, items: list[Any]) -> Column:
            def find(shown: ShownColumn) -> Column | None:
                ids = (own.get(name, id(None)) for _, own in copies if own is not None)
                return shown.at(origins, ids if self._has_containers else map(id, items), items)

            kept = self._unchanged(name, find)
            return kept or self._from_items(items, self._hint(name))

        names = dict.fromkeys(itertools.chain.from_iterable(rows))
        columns = {name: [row.get(name) for row in rows] for name in names}
        return self._assemble(columns, convert) if names else _bare_rows(len(rows))

    def from_batch(self, value: Any) -> pa.RecordBatch:
        if isinstance(value, pa.RecordBatch | pa.Table):
            return _from_arrow(value)
        if frames.is_frame(value):
            columns = frames.columns_of(value)
            return self._assemble(columns, self._from_series) if columns else _bare_rows(len(value))
        if isinstance(value, Mapping):
            return self._assemble(value, self._from_column)
        raise TypeError(
            "a batch must be a dict of arrays or lists, a pandas.DataFrame, a pyarrow.Table or a "
            f"pyarrow.RecordBatch, not {type(value).__name__}."
        )

    def _assemble(
        self, columns: Mapping[str, Any], convert: Callable[[str, Any], Column]
    ) -> pa.RecordBatch:
        fields: list[pa.Field] = []
        arrays: list[pa.Array] = []
        metadata = self._given.schema.metadata
        for name, values in columns.items():
            if not isinstance(name, str):
                raise SchemaError(f"a column's name must be a str, not {name!r}.")
            if len(self._declared) and self._declared.get_field_index(name) < 0:
                continue
            try:
                column = convert(name, values)
            except CONVERSION_ERRORS as error:
                reason = str(error).removesuffix(".")
                raise SchemaError(f"column '{name}' cannot be stored: {reason}.") from error
            if arrays and len(column.array) != len(arrays[0]):
                raise SchemaError(
                    f"column '{name}' has {len(column.array)} rows, "
                    f"but '{fields[0].name}' has {len(arrays[0])}."
                )
            former = self._former(name)
            if metadata and former is not None:
                drop_outdated(metadata, name, self._given.column(name), column.array)
            fields.append(_field_of(name, column, former))
            arrays.append(column.array)
        if columns and not arrays:
            raise SchemaError(f"none of the columns {list(columns)} is in schema=.")
        return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields, metadata))

    def _former(self, name: str) -> pa.Field | None:
        index = self._given.schema.get_field_index(name)
        return self._given.schema.field(index) if index >= 0 else None

    @functools.cached_property
    def _showed_nulls(self) -> bool:
        return any(map(_has_validity, self._given.columns))

    def _hint(self, name: str, *, is_ragged: bool = False) -> Hint:
        is_declared = self._declared.get_field_index(name) >= 0
        field = self._declared.field(name) if is_declared else self._former(name)
        kind = None if field is None else field.type
        return Hint(kind, is_declared, is_ragged, self._showed_nulls)

    def _unchanged(self, name: str, find: Callable[[ShownColumn], Column | None]) -> Column | None:
        """What `find` gives for the given column of that name, or for one that was renamed."""
        declared = self._hint(name).declared
        if declared is not None and any_field(pa.field("", declared), lambda f: is_json(f.type)):
            return None  # A cast would take text for the JSON that it spells.
        objects = {
            key: each
            for key, each in self._objects.items()
            if declared is None
            or each.field.type == declared
            or not any_field(each.field, _is_coded)
        }
        renamed = (each for key, each in objects.items() if key != name and not each.is_plain)
        same = objects.get(name)
        if same is not None and (column := find(same)):
            return column
        found = (column for column in map(find, renamed) if column)
        return next((each for each in found if each.array.null_count < len(each.array)), None)

    def _from_items(self, items: Sequence[Any], hint: Hint) -> Column:
        column = from_values(items, hint)
        may_vary = any_field(
            column.field(),
            lambda field: (
                field.type == pa.uint64()
                or (pa.types.is_struct(field.type) and not is_tensor(field.type))
            ),
        )
        return column.marked(INFERRED, b"true") if may_vary else column

    def _from_objects(self, name: str, items: list[Any], *, stacks: bool = False) -> Column:
        """A batch's list of values. Its arrays are ragged, unless they came in as tensors."""
        if column := self._unchanged(name, lambda shown: shown.among(items)):
            return column
        former = self._former(name)
        if former is not None and fixed_shape(former.type):
            first = next((item for item in items if item is not None), None)
            stacks = stacks or (
                bool(self._dtypes) and getattr(first, "shape", ()) == fixed_shape(former.type)
            )
        stacks = stacks or (former is not None and mark(former, VALUE) == b"array")
        column = self._from_items(items, self._hint(name, is_ragged=not stacks))
        return self._with_lost_nulls(_laid_out_as(column, former), former)

    def _with_lost_nulls(self, column: Column, former: pa.Field | None) -> Column:
        if former is None or not self._showed_nulls:
            return column
        if not pa.types.is_floating(value_type(column.array.type)):
            return column
        return column.holding(restore_null_floats(column.array, self._given.column(former.name)))

    def _from_column(self, name: str, values: Any) -> Column:
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return Column(whole(values))
        if frames.is_frame(values):
            return self._from_array(name, values.to_numpy())
        if (series := frames.as_series(values)) is not None:
            return self._from_series(name, series)
        if is_array(values):
            return self._from_array(name, values)
        if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
            raise TypeError(f"it is a single {type(values).__name__}, not a value for each row")
        return self._from_objects(name, list(values))

    def _from_array(self, name: str, array: Any) -> Column:
        if _is_of_objects(array):
            return self._from_objects(name, array.tolist())
        if isinstance(array, np.ndarray) and hidden_type_of(array) is not None:
            array = with_own_zone(name, array, self._arrays)
        keys = [name] if array is self._arrays.get(name) else self._arrays
        source = next((key for key in keys if self._arrays[key] is array), None)
        former = self._former(source or name)
        if source in self._copies and is_unchanged(array, self._copies[source]):
            return Column.of(former, self._given.column(source))
        column = from_numpy(array, self._hint(name))
        if former is None:
            return column
        old = self._given.column(former.name)
        if source is None:
            column = _laid_out_as(column, former)
        else:  # Changes in place cannot have given it another dtype or shape.
            column = _as_before(column, former)
            if not _fits_small_floats(array, mark(former, DTYPE)):
                column = column.marked(DTYPE, b"")
        column = self._with_lost_nulls(column, former)
        if column.array.type == old.type and fixed_shape(old.type):
            return column.holding(restore_null_rows(column.array, old))
        return column

    def _from_series(self, name: str, series: Any) -> Column:
        if series.dtype == object:
            items = frames.items_of(series)
            is_tensor = np.ndim(next((i for i in items if isinstance(i, np.ndarray)), ())) > 1
            return self._from_objects(name, items, stacks=is_tensor)
        former = self._former(name)
        is_numpy = isinstance(series.dtype, np.dtype)
        if is_numpy and series.dtype.kind == "M":
            # pandas gives all columns of one unit the dtype of the first, and so its zone.
            times = series.to_numpy().view(series.dtype.name)
            given = {name: self._arrays[name]} if name in self._arrays else {}
            return self._from_array(name, with_own_zone(name, times, given))
        if is_numpy and (former is not None or series.dtype.kind != "f"):
            return self._from_array(name, series.to_numpy())
        # To pandas, NaN is what is missing.
        column = Column(whole(pa.array(series, from_pandas=True)))
        if former is not None and name in self._dtypes and series.dtype == self._dtypes[name]:
            return _as_before(column, former)
        if column.array.type == pa.large_string() and not hasattr(series.dtype, "pyarrow_dtype"):
            return _as_before(column, pa.field(name, pa.string()))
        return column


def _is_coded(field: pa.Field) -> bool:
    """Whether a cast sees something else in it than a function does."""
    return is_json(field.type) or mark(field, VALUE) in (b"tuple", b"list")


def _has_objects(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype == object


def _is_of_objects(array: Any) -> bool:
    return _has_objects(array) and array.ndim == 1


def _as_before(column: Column, former: pa.Field) -> Column:
    """For values that are shown just as the former ones were."""
    try:
        array = _core.cast_column(column.field(), column.array, former.type)
    except CONVERSION_ERRORS:
        return column
    return Column.of(former, array).marked(TENTATIVE, b"")


def _laid_out_as(column: Column, former: pa.Field | None) -> Column:
    """Of the layouts of lists and tensors that are shown alike, the one that it had."""
    kind = column.array.type
    if former is None:
        return column
    is_marked = mark(former, VALUE) == b"array"
    if is_marked and all(pa.types.is_primitive(each) for each in (kind, former.type)):
        return column.marked(VALUE, b"array")  # of no axes
    if not all(is_sequence(each) or is_tensor(each) for each in (kind, former.type)):
        return column
    if not is_marked and fixed_shape(kind) != fixed_shape(former.type):
        return column
    is_plain = not pa.types.is_nested(value_type(kind)) and mark(former, VALUE) in (b"", b"array")
    if is_plain and (is_tensor(kind) or holds_arrays(former) or fixed_shape(kind)):
        with contextlib.suppress(*CONVERSION_ERRORS):
            layout = _core.with_values_of(former.type, kind)
            array = _core.cast_column(column.marked(VALUE, b"array").field(), column.array, layout)
            return column.holding(array).marked(VALUE, mark(former, VALUE))
    return column


def _fits_small_floats(array: Any, dtype_name: bytes) -> bool:
    return dtype_name == b"bfloat16" and not (np.asarray(array).view(np.uint32) & 0xFFFF).any()


def _has_validity(column: pa.Array) -> bool:
    if isinstance(column, pa.ExtensionArray):
        return _has_validity(column.storage)
    if isinstance(column, pa.StructArray):
        inner = any(map(_has_validity, map(column.field, range(column.type.num_fields))))
    else:
        inner = is_sequence(column.type) and _has_validity(column.values)
    return bool(column.null_count) or inner


def _field_of(name: str, column: Column, former: pa.Field | None) -> pa.Field:
    """A column of the former type keeps that field's other metadata, and its promise of values."""
    array = column.array
    if former is None or former.type != array.type:
        return column.field(name)
    others = {key: value for key, value in (former.metadata or {}).items() if key not in MARKS}
    is_nullable = former.nullable or array.null_count > 0
    return pa.field(name, array.type, is_nullable, {**others, **column.marks} or None)


def _from_arrow(rows: pa.Table | pa.RecordBatch) -> pa.RecordBatch:
    if isinstance(rows, pa.Table):
        arrays = list(map(whole, rows.columns))
        if not arrays:
            return _bare_rows(rows.num_rows)
        fields = [field.with_type(a.type) for field, a in zip(rows.schema, arrays, strict=True)]
        rows = pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields, rows.schema.metadata))
    for index, field in enumerate(rows.schema):
        if field.metadata and mark(field, TENTATIVE) and rows[index].null_count < rows.num_rows:
            column = Column.of(field, rows[index]).marked(TENTATIVE, b"")
            rows = rows.set_column(index, _field_of(field.name, column, field), column.array)
    return rows


def _bare_rows(count: int) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(count)], names=["rows"]).select([])
