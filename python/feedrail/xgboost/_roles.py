"""Which columns are features, and which are labels, weights, margins or query ids."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa

from feedrail._arguments import column_names
from feedrail._errors import SchemaError, UsageError
from feedrail.xgboost._features import Features, expand, find_field

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")  # row numbers, which often give the label away


def as_names(names: str | Iterable[str] | None, argument: str) -> list[str]:
    listed = [] if names is None else column_names(argument, names)
    if len(set(listed)) < len(listed):
        raise UsageError(f"{argument} names a column twice: {listed}")
    return listed


@dataclasses.dataclass(frozen=True)
class Roles:
    """What each column is for."""

    targets: dict[str, list[str]]  # by XGBoost's name for them: label, weight, base_margin
    features: list[str] | None
    qid: str | None
    missing: float

    @classmethod
    def parse(
        cls,
        label_column: str | Sequence[str],
        feature_columns: Sequence[str] | None,
        weight_column: str | None,
        qid_column: str | None,
        base_margin_column: str | Sequence[str] | None,
        missing: float | None,
    ) -> "Roles":
        given = {"label": label_column, "weight": weight_column, "base_margin": base_margin_column}
        targets = {key: as_names(names, f"{key}_column") for key, names in given.items()}
        if not targets["label"]:
            raise UsageError("label_column must name a column")
        features = None if feature_columns is None else as_names(feature_columns, "feature_columns")
        if features == []:
            raise UsageError("feature_columns is empty")
        # As a plain float it is compared in the matrix's own precision.
        marker = math.nan if missing is None else float(missing)
        roles = cls({k: v for k, v in targets.items() if v}, features, qid_column, marker)
        roles.refuse_label(features or ())
        return roles

    def refuse_label(self, features: Iterable[str]) -> None:
        for name in set(features) & set(self.targets["label"]):
            raise UsageError(f"'{name}' is the label, so it cannot be a feature too")

    @property
    def others(self) -> list[str]:
        """The columns that are not features unless they are named as such."""
        return [*itertools.chain(*self.targets.values()), *as_names(self.qid, "qid_column")]

    def features_in(self, schema: pa.Schema) -> Features:
        columns = self.features or [
            name
            for name in schema.names
            if name not in self.others and not _PANDAS_INDEX.fullmatch(name)
        ]
        if not columns:
            raise SchemaError("the dataset has no column that could be a feature.")
        return Features(
            list(expand(find_field(schema, name) for name in columns)), {}, learning=True
        )
