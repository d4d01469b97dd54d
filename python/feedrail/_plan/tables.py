"""Rows in this process's memory, as the source of a plan."""

import abc

import pyarrow as pa

from .. import _core
from .planned import Planned, Portable


class InMemory(Portable):
    @abc.abstractmethod
    def schema(self) -> pa.Schema: ...


class Tables(InMemory):
    def __init__(self, tables: list[pa.Table], split_per_table: bool) -> None:
        self._tables, self._split_per_table = tables, split_per_table

    def slot(self) -> _core.Slot:
        return _core.table_source(self._tables, self._split_per_table)

    def schema(self) -> pa.Schema:
        return Planned._make("source", source=self)._plan.schema()
