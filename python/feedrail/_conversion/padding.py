"""What a loader's arguments ask for each column: padding, a mask, offsets, a cast."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from .._arguments import choice, column_names, integer
from .._errors import SchemaError, UsageError

T = TypeVar("T")

PadSide: TypeAlias = Literal["right", "left"]


class PerColumn(Generic[T]):
    """An argument that is one value for all columns, or a dict with a value for some."""

    def __init__(self, name: str, given: Any, check: Callable[[str, Any], T]) -> None:
        self.name = name
        self.named: dict[str, T] = {}
        self.common: T | None = None
        if isinstance(given, Mapping):
            self.named = {key: check(name, given[key]) for key in column_names(name, given)}
        elif given is not None:
            self.common = check(name, given)

    def __bool__(self) -> bool:
        return bool(self.named) or self.common is not None

    def of(self, column: str | None) -> T | None:
        return self.common if column is None else self.named.get(column, self.common)


@dataclasses.dataclass(frozen=True)
class Cast:
    kind: pa.DataType
    is_final: bool = True  # Otherwise it is a type to pad in, for one that NumPy lacks.


@dataclasses.dataclass(frozen=True)
class Padding:
    """For one column. cpp/bindings/padding.cc reads it, and loader/padder.h explains it."""

    value: float | None = None
    to: int = 0
    multiple: int = 1
    widens_fixed: bool = False
    on_left: bool = False
    kind: pa.DataType | None = None
    casts_fixed: bool = True
    stacks: bool = False
    as_offsets: bool = False
    is_named: bool = False
    mask: str = ""
    is_mask: bool = False
    is_exact: bool = False


def _number(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real | np.bool_):
        raise TypeError(f"{name} must be a number or a dict of them by column, not {value!r}.")
    if isinstance(value, numbers.Integral | np.bool_):
        return integer(name, int(value), most=2**64 - 1)
    return float(value)


def _length(name: str, value: Any) -> int:
    return integer(name, value, 1)


def _is_left(name: str, value: Any) -> bool:
    choice(name, value, ("right", "left"))
    return bool(value == "left")


def _mask_name(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError(f"{name} must give each column the name of its mask, not {value!r}.")
    return value


class Paddings:
    """With `casts`, the batches are for a framework, where every column of numbers is one array."""

    def __init__(
        self,
        pad_value: Any,
        pad_to: Any,
        pad_side: Any,
        pad_to_multiple_of: Any,
        mask_columns: Any,
        ragged: Any,
        casts: PerColumn[Cast] | None = None,
    ) -> None:
        choice("ragged", ragged, (None, "offsets"))
        if not isinstance(mask_columns, Mapping | None):
            raise TypeError(
                "mask_columns must be a dict such as {'input_ids': 'attention_mask'}, "
                f"not {mask_columns!r}."
            )
        self._value = PerColumn("pad_value", pad_value, _number)
        self._to = PerColumn("pad_to", pad_to, _length)
        self._left = PerColumn("pad_side", pad_side, _is_left)
        self._multiple = PerColumn("pad_to_multiple_of", pad_to_multiple_of, _length)
        self._masks = PerColumn("mask_columns", mask_columns, _mask_name)
        self._casts = casts
        self._as_offsets = ragged == "offsets"
        self._shaping = (self._value, self._to, self._left, self._multiple, self._masks)
        self._options = self._shaping if casts is None else (*self._shaping, casts)
        self.masks = self._masks.named
        self._check()

        self.common = self._for(None)
        self.named = {name: self._for(name) for option in self._options for name in option.named}
        for column, mask in self.masks.items():
            cast = (casts and casts.of(mask)) or Cast(pa.bool_())
            self.named[mask] = dataclasses.replace(
                self.named[column], value=0, kind=cast.kind, mask="", is_mask=True
            )
        self._needed = self.named.keys() - self.masks.values()

    def _check(self) -> None:
        for option in (self._to, self._multiple, self._left):
            if (option.common and not self._value) or any(
                asked and self._value.of(column) is None for column, asked in option.named.items()
            ):
                raise UsageError(f"{option.name} needs a pad_value for the columns that it pads.")
        if self._as_offsets and self._value.common is not None:
            raise UsageError(
                "ragged='offsets' pads nothing. To pad some columns, name them in a pad_value dict."
            )
        names = list(self.masks.values())
        for mask in names:
            if names.count(mask) > 1 or any(mask in option.named for option in self._shaping):
                raise UsageError(
                    f"'{mask}' is a mask in mask_columns, so it is padded as its column is, and "
                    "only dtypes may name it again."
                )

    def _for(self, column: str | None) -> Padding:
        value, mask = self._value.of(column), self._masks.of(column) or ""
        cast = None if self._casts is None else self._casts.of(column)
        is_padded = value is not None
        return Padding(
            value=value,
            to=(is_padded and self._to.of(column)) or 0,
            multiple=(is_padded and self._multiple.of(column)) or 1,
            widens_fixed=bool(mask) or column in self._to.named or column in self._multiple.named,
            on_left=bool(self._left.of(column)),
            kind=cast and cast.kind,
            casts_fixed=cast is None or cast.is_final,
            stacks=is_padded or bool(mask) or self._casts is not None,
            as_offsets=self._as_offsets and not is_padded and not mask,
            is_named=any(column in option.named for option in self._shaping),
            mask=mask,
        )

    def __bool__(self) -> bool:
        return bool(self._value or self._masks or self._as_offsets)

    def of(self, column: str) -> Padding:
        return self.named.get(column, self.common)

    def keep_to(self, columns: Iterable[str]) -> None:
        """Leaves the columns that neither this nor an argument names as they are."""
        self.named |= {name: self.of(name) for name in columns}
        self.common = Padding()

    def has_free_length(self, column: str | None = None) -> bool:
        """Whether that column, or any, is padded to a length that depends on the batch."""
        asked = [self.common, *self.named.values()] if column is None else [self.of(column)]
        return any(each.as_offsets or (each.value is not None and not each.to) for each in asked)

    def option_naming(self, column: str) -> str | None:
        return next((option.name for option in self._options if column in option.named), None)

    def check_names(self, batch: Mapping[str, Any]) -> None:
        for name in self._needed:
            if name not in batch:
                raise SchemaError(
                    f"{self.option_naming(name)} names the column '{name}', but the batch has "
                    f"{[each for each in batch if each not in self.masks.values()]}."
                )
