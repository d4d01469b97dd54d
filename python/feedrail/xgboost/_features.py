"""Turns a batch's columns into the float32 matrix that XGBoost takes."""

import collections
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from feedrail import _core
from feedrail._conversion.nulls import values_with_nulls
from feedrail._errors import DataError, SchemaError
from feedrail.xgboost._garbling import UNCERTAIN, Readings

Matrix = NDArray[np.float32]

_MOST_CATEGORIES = 2**24  # XGBoost holds a code as a float32


def is_categorical(kind: pa.DataType) -> bool:
    types = pa.types
    tests = (types.is_dictionary, types.is_string, types.is_large_string, types.is_string_view)
    return any(test(kind) for test in tests)


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_null)
    return any(test(kind) for test in tests)


def _width(kind: pa.DataType) -> int | None:
    """The number of values in a row of a tensor column; None for any other column."""
    kind = getattr(kind, "storage_type", kind)
    if not pa.types.is_fixed_size_list(kind):
        return None
    return int(kind.list_size) * (_width(kind.value_type) or 1)


def _flatten(column: pa.Array) -> pa.Array:
    """A tensor column's values, with nulls in place of those of a null row."""
    column = getattr(column, "storage", column)
    if not pa.types.is_fixed_size_list(column.type):
        return column
    return _flatten(values_with_nulls(column))


def find_field(schema: pa.Schema, name: str) -> pa.Field:
    if name not in schema.names:
        raise SchemaError(f"there is no column '{name}'. The columns are {_listed(schema.names)}.")
    return schema.field(name)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")


def _stack_flat(columns: pa.RecordBatch, rows: int) -> Matrix:
    matrix: Matrix = _core.stack_as_float32(columns).to_numpy().reshape(rows, -1)
    return matrix


def _stack(columns: Sequence[tuple[str, pa.Array]], rows: int) -> Matrix:
    """Numbers and tensors of numbers side by side, with NaN for null."""
    parts: list[Matrix] = []
    for is_flat, group in itertools.groupby(columns, lambda each: _width(each[1].type) is None):
        run = dict(group)
        flat = [run] if is_flat else [{name: _flatten(each)} for name, each in run.items()]
        for arrays in flat:
            parts.append(_stack_flat(pa.RecordBatch.from_pydict(arrays), rows))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def numbers(batch: pa.RecordBatch, names: Sequence[str], role: str) -> Matrix:
    """Columns that may hold no null or NaN, such as the label."""
    for name in names:
        if is_categorical(kind := find_field(batch.schema, name).type):
            raise SchemaError(f"the {role} '{name}' is {kind}. Map its values to numbers first.")
    matrix = _stack([(name, batch[name]) for name in names], batch.num_rows)
    if not np.isfinite(matrix).all():
        raise DataError(
            f"the {role} {_listed(names)} is null, NaN or infinite in some rows, or too large for "
            "float32. Filter them out, or use fill_null."
        )
    return matrix


def expand(fields: Iterable[pa.Field]) -> dict[str, tuple[str, int]]:
    """Each feature that the columns offer, with its column and its place in that column."""
    offered: list[tuple[str, tuple[str, int]]] = []
    for field in fields:
        width = _width(field.type)
        names = [field.name] if width is None else [f"{field.name}_{i}" for i in range(width)]
        offered += [(name, (field.name, i)) for i, name in enumerate(names)]
    features = dict(offered)
    if len(features) < len(offered):
        [(name, _)] = collections.Counter(name for name, _ in offered).most_common(1)
        raise SchemaError(f"two features are called '{name}'. Rename one of their columns.")
    return features


class Features:
    """The features of a model, in order, and the categories of those that have any.

    A category's code is its position. Unless `learning`, an unknown one is a missing value, and
    threads may share the object.
    """

    def __init__(
        self, names: Sequence[str], categories: Mapping[str, pa.Array], *, learning: bool = False
    ) -> None:
        self.names = list(names)
        self.categories = dict(categories)
        self.learning = learning
        self.ambiguous: dict[str, Readings] = {}  # of those whose categories may be garbled
        self.numeric: set[str] = set()  # seen with numbers, while learning
        self._plain: pa.Schema | None = None  # one in which every feature is a column of numbers

    def columns_in(self, schema: pa.Schema) -> list[str]:
        """The columns that hold the features."""
        return list(dict.fromkeys(column for column, _ in self._locate(schema)))

    def _locate(self, schema: pa.Schema) -> list[tuple[str, int]]:
        offered = expand(field for field in schema if _width(field.type) is not None)
        offered |= {field.name: (field.name, 0) for field in schema if _width(field.type) is None}
        if absent := [name for name in self.names if name not in offered]:
            raise SchemaError(
                f"the model needs the features {_listed(absent)}, which the dataset lacks. "
                f"Its columns are {_listed(schema.names)}."
            )
        return [offered[name] for name in self.names]

    def encode(self, batch: pa.RecordBatch, missing: float) -> Matrix:
        """With NaN for `missing`, for which XGBoost would also take a category's code."""
        matrix = self._values(batch)
        if math.isnan(missing):
            return matrix
        numeric = [name not in self.categories for name in self.names]
        return np.where((matrix == missing) & numeric, np.nan, matrix)

    def _values(self, batch: pa.RecordBatch) -> Matrix:
        if self._plain is not None and batch.schema.equals(self._plain):
            return _stack_flat(batch.select(self.names), batch.num_rows)
        places = self._locate(batch.schema)
        names = dict.fromkeys(column for column, _ in places)
        columns = [(name, self._as_numbers(name, batch[name])) for name in names]
        matrix = _stack(columns, batch.num_rows)
        if not self.categories and all(_is_number(column.type) for _, column in columns):
            self._plain = batch.schema
        widths = (_width(column.type) or 1 for _, column in columns)
        starts = dict(zip(names, itertools.accumulate(widths, initial=0), strict=False))
        order = [starts[column] + place for column, place in places]
        return matrix if order == list(range(matrix.shape[1])) else matrix.take(order, axis=1)

    def _as_numbers(self, name: str, column: pa.Array) -> pa.Array:
        kind = column.type
        if pa.types.is_null(kind):
            return column
        if self.learning and is_categorical(kind) and name not in self.numeric:
            whole = pa.types.is_dictionary(kind) and pa.types.is_integer(kind.value_type)
            self.categories.setdefault(name, pa.array([], pa.int64() if whole else pa.string()))
        if name in self.categories:
            return self._codes(name, column)
        if is_categorical(kind):
            raise SchemaError(f"feature '{name}' is {kind} here, but numeric in the training data.")
        if not _is_number(kind) and _width(kind) is None:
            raise SchemaError(
                f"column '{name}' is {kind}, which cannot be a feature. Cast it to a number or a "
                "string, or leave it out with feature_columns."
            )
        if self.learning:
            self.numeric.add(name)
        return column

    def _codes(self, name: str, column: pa.Array) -> pa.Array:
        known = self.categories[name]
        if not is_categorical(column.type) and not pa.types.is_integer(column.type):
            raise SchemaError(
                f"feature '{name}' is {column.type} here, but categorical in the training data."
            )
        if not pa.types.is_dictionary(column.type):
            column = column.dictionary_encode()
        try:
            values = column.dictionary.cast(known.type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise SchemaError(f"feature '{name}' has {known.type} categories: {error}") from None
        if name in self.ambiguous:
            return _ambiguous_codes(name, self.ambiguous[name], values, column.indices)
        codes = pc.index_in(values, known)
        if self.learning and codes.null_count > values.null_count:
            fresh = values.filter(codes.is_null()).drop_null().unique()
            known = self.categories[name] = _checked(name, pa.concat_arrays([known, fresh]))
            codes = pc.index_in(values, known)
        return codes.take(column.indices)

    @classmethod
    def merge(cls, learned: Sequence["Features"]) -> "Features":
        """One mapping for all. It is sorted, so it depends on neither row order nor sharding."""
        first = learned[0]
        categories = {}
        for other in learned:
            if set(other.names) != set(first.names):
                differing = sorted(set(other.names) ^ set(first.names))
                raise SchemaError(f"only some rows have the features {_listed(differing)}.")
        for name in first.names:
            found = [each.categories[name] for each in learned if name in each.categories]
            if found and any(name in each.numeric for each in learned):
                raise SchemaError(f"feature '{name}' is numeric in some rows and not in others.")
            if found:
                categories[name] = _checked(name, pa.concat_arrays(found).unique().sort())
        return cls(first.names, storable(categories))

    def frame(self, matrix: Matrix) -> Any:
        """The matrix in a form from which XGBoost takes the categories into the model."""
        if not self.categories:
            return matrix
        columns: dict[str, Any] = {}
        for name, values in zip(self.names, np.ascontiguousarray(matrix.T), strict=True):
            columns[name] = values
            if name in self.categories:
                absent = np.isnan(values)
                codes = pa.array(np.where(absent, 0, values).astype(np.int32), mask=absent)
                columns[name] = pa.DictionaryArray.from_arrays(codes, self.categories[name])
        table = pa.table(columns)
        # XGBoost takes integer categories from pandas alone.
        return table.to_pandas() if _has_integers(self.categories) else table


def _ambiguous_codes(
    name: str, readings: Readings, values: pa.Array, indices: pa.Array
) -> pa.Array:
    column = values.take(indices).dictionary_encode()  # without nulls and unused values
    codes = pa.array(readings.codes_of(column.dictionary.to_pylist()), pa.int32())
    if (first := pc.index(codes, UNCERTAIN).as_py()) >= 0:
        raise DataError(
            f"the model cannot tell which category of the feature {name!r} the value "
            f"{column.dictionary[first].as_py()!r} is, since XGBoost garbles non-ASCII "
            "categories that a pandas frame brings. Give the model its true ones with "
            "feedrail.xgboost.restore_categories."
        )
    return codes.take(column.indices)


def _checked(name: str, categories: pa.Array) -> pa.Array:
    if len(categories) >= _MOST_CATEGORIES:
        raise DataError(
            f"column '{name}' has more than the {_MOST_CATEGORIES:,} categories that XGBoost "
            "allows. Leave it out with feature_columns."
        )
    return categories


def _has_integers(categories: Mapping[str, pa.Array]) -> bool:
    return any(pa.types.is_integer(each.type) for each in categories.values())


def storable(categories: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """XGBoost needs a category in each feature, and garbles non-ASCII ones that pandas brings."""
    strings = [each for each in categories.values() if pa.types.is_string(each.type)]
    if any(pc.string_is_ascii(each).false_count for each in strings):
        categories = {name: each.cast(pa.string()) for name, each in categories.items()}
    return {name: pa.array(each.to_pylist() or [""]) for name, each in categories.items()}
