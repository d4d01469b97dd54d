"""Drawing rows from several datasets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._arguments import integer
from .._errors import UsageError
from .dataset import Dataset, datasets_in

Weights = Sequence[float] | Mapping[str, float]


def mix(
    datasets: Sequence[Dataset] | Mapping[str, Dataset],
    weights: Weights | Sequence[tuple[int, Weights]],
    *,
    seed: int | None = None,
) -> Dataset:
    """Draws each row from one of the datasets at random, in proportion to `weights`.

    It goes on until all have run out. To keep the proportions, `repeat()` them and `limit` the mix.
    `stats()` gives the share that each has had.

    Args:
        datasets: A list, or a dict that names them.
        weights: A list in the datasets' order, a dict with each of their names, or a schedule
            `[(rows_so_far, weights), ...]` that begins at 0. `rows_so_far` counts the rows of the
            mix in this epoch, over all ranks.
        seed: By default the plan's.
    """
    names = list(datasets) if isinstance(datasets, Mapping) else None
    for name in names or ():
        if not isinstance(name, str):
            raise TypeError(f"the names of datasets must be strings, not {name!r}.")
    inputs = datasets_in(datasets.values() if isinstance(datasets, Mapping) else datasets)
    first, *later = (
        {"rows_so_far": rows, "weights": _in_order(each, names)} for rows, each in _phases(weights)
    )
    if first["rows_so_far"] != 0:
        raise UsageError(
            f"a schedule begins at row 0, not {first['rows_so_far']}. Put (0, weights) first."
        )
    return Dataset._make(
        "mix", inputs, weights=first["weights"], later=later, names=names or [], seed=seed
    )


def _phases(weights: Any) -> list[tuple[int, Any]]:
    if hasattr(weights, "keys") or not isinstance(weights, Iterable):
        return [(0, weights)]
    items = list(weights)
    if not any(isinstance(item, list | tuple) for item in items):
        return [(0, items)]
    for item in items:
        if not isinstance(item, list | tuple) or len(item) != 2:
            raise TypeError(f"a schedule is a list of (rows_so_far, weights), but holds {item!r}.")
    return [(_whole(rows), each) for rows, each in items]


def _whole(rows: Any) -> int:
    """Such numbers are often written as 2e9."""
    is_whole = isinstance(rows, float) and rows.is_integer()
    return integer("rows_so_far", int(rows) if is_whole else rows, 0)


def _in_order(weights: Any, names: list[str] | None) -> list[float]:
    if not isinstance(weights, Iterable):
        raise TypeError(f"weights must be a list or a dict, not {weights!r}.")
    # A pandas Series has its names as a dict does.
    if not hasattr(weights, "keys") or not (names or isinstance(weights, Mapping)):
        return [float(weight) for weight in weights]
    if names is None:
        raise UsageError("weights by name need datasets by name: pass mix({name: dataset}, ...).")
    by_name: dict[str, Any] = dict(weights)
    if unknown := [name for name in by_name if name not in names]:
        raise UsageError(f"weights names {unknown[0]!r}, but the datasets are {names}.")
    if missing := [name for name in names if name not in by_name]:
        raise UsageError(f"the dataset {missing[0]!r} has no weight. Give it 0 to leave it out.")
    return [float(by_name[name]) for name in names]
