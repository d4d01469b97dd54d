"""Reads a dataset once, and replays its rows as often as XGBoost asks."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xgboost import collective

from feedrail._dataset import Dataset
from feedrail._errors import DataError
from feedrail.xgboost import _engine
from feedrail.xgboost._collective import gather
from feedrail.xgboost._digest import MODULUS, digest_of
from feedrail.xgboost._features import Features, Matrix, find_field, numbers
from feedrail.xgboost._roles import Roles
from feedrail.xgboost._spool import Spool

_SAMPLING_BYTES = 8 << 20
_DIGEST_BYTES = 1 << 20
_VALUES_PER_BIN = 32


class Rows:
    """One trainer's rows, on disk. Under a collective, all trainers make the same calls."""

    def __init__(self, roles: Roles, features: Features | None, folder: str) -> None:
        """`features` are those of an earlier matrix or a model. None learns them from the rows."""
        self._roles = roles
        self._features = features
        self._matrix = Spool(folder)
        self._targets = {key: Spool(folder) for key in roles.targets}
        self._extremes: Matrix | None = None  # each feature's least and greatest value
        self._query_ids: list[pa.Array] = []  # of each run of rows
        self._run_starts: list[NDArray[np.int64]] = []
        self._query_starts = np.zeros(0, np.int64)
        self._order: list[int] | None = None  # of the spooled features, if not the final one
        self._recodings: dict[int, Matrix] = {}
        self.count = 0
        self.counts = [0]  # of all trainers
        self.has_missing = False
        self.label_digest = 0  # of all trainers' labels in the end, in whatever order

    @property
    def features(self) -> Features:
        assert self._features is not None
        return self._features

    @property
    def label_width(self) -> int:
        return self._targets["label"].width

    @property
    def has_bare_codes(self) -> bool:
        """XGBoost refuses the categories' names if any trainer has no rows."""
        return bool(self.features.categories) and not all(self.counts)

    def close(self) -> None:
        for spool in (self._matrix, *self._targets.values()):
            spool.close()

    def read(self, ds: Dataset, name: str) -> None:
        shared = self._roles.qid is not None and collective.get_world_size() > 1
        with _engine.blocks(self._narrowed(ds), ds) as batches:
            for batch in self._with_whole_queries(batches) if shared else batches:
                self._append(batch)
        self._agree(name)
        if self._roles.qid is not None and self.count:
            self._find_queries()

    def _narrowed(self, ds: Dataset) -> Dataset:
        """Checks the columns, and reads no others, if they are known without running anything."""
        schema = ds._plan.schema()
        if not schema:
            return ds
        for name in self._roles.others:
            find_field(schema, name)
        features = self._features or self._roles.features_in(schema)
        return ds.select_columns(
            list(dict.fromkeys(features.columns_in(schema) + self._roles.others))
        )

    def _with_whole_queries(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """A shard may begin inside a query, so its first one goes to the trainer before it."""
        rank = collective.get_rank()
        head: list[pa.RecordBatch] = []
        keeps = rank == 0
        for batch in batches:
            if not keeps:
                ids = self._ids(batch)
                first = self._ids(head[0])[0] if head else ids[0]
                end = pc.index(pc.equal(ids, first), False).as_py()
                keeps = end >= 0
                if end != 0:
                    head.append(batch.take(np.arange(end)) if keeps else batch)
                batch = batch.slice(max(end, 0))
            if keeps:
                yield batch
        for later_head, later_keeps in gather((head, keeps))[rank + 1 :]:
            yield from later_head if keeps else ()
            if later_keeps:
                break

    def _ids(self, batch: pa.RecordBatch) -> pa.Array:
        name = str(self._roles.qid)
        kind = find_field(batch.schema, name).type
        ids = batch[name].dictionary_decode() if pa.types.is_dictionary(kind) else batch[name]
        if ids.null_count:
            raise DataError(f"the query id '{name}' is null in some rows. Filter them out.")
        return ids

    def _append(self, batch: pa.RecordBatch) -> None:
        for key, spool in self._targets.items():
            values = numbers(batch, self._roles.targets[key], key.replace("_", " "))
            spool.append(values)
            if key == "label":
                self.label_digest += int(values.view(np.uint32).sum(dtype=np.uint64))
        if self._features is None:
            self._features = self._roles.features_in(batch.schema)
        matrix = self._features.encode(batch, self._roles.missing)
        self.has_missing = self.has_missing or bool(np.isnan(matrix.min()))
        self._note_extremes(matrix)
        self._matrix.append(matrix)
        if self._roles.qid is not None:
            runs = pc.run_end_encode(self._ids(batch), run_end_type=pa.int64())
            self._query_ids.append(runs.values)
            self._run_starts.append(self.count + np.append(0, runs.run_ends.to_numpy()[:-1]))
        self.count += batch.num_rows

    def _note_extremes(self, matrix: Matrix) -> None:
        # NumPy reduces long rows far faster than short ones, so several are taken as one.
        width = matrix.shape[1]
        joined = max(1, 1024 // width)
        whole = len(matrix) // joined * joined
        candidates = [matrix[whole:]] + ([] if self._extremes is None else [self._extremes])
        if whole:
            long = matrix[:whole].reshape(-1, joined * width)
            candidates += [each.reduce(long).reshape(-1, width) for each in (np.fmin, np.fmax)]
        rows = np.concatenate(candidates)
        self._extremes = np.stack([np.fmin.reduce(rows), np.fmax.reduce(rows)])
        for column in np.flatnonzero(np.isinf(self._extremes).any(axis=0)):
            raise DataError(
                f"feature '{self.features.names[column]}' has values that are infinite as float32, "
                "which XGBoost refuses. Replace them by null or by a finite number."
            )

    def _agree(self, name: str) -> None:
        """Settles the features, the codes and the widths with the other trainers."""
        mine = self._features
        widths = {key: spool.width for key, spool in self._targets.items()}
        learning = mine if mine and mine.learning else None
        reports = gather((self.count, widths, self.label_digest, learning))
        self.counts = [count for count, *_ in reports]
        self.label_digest = sum(digest for _, _, digest, _ in reports)
        if not any(self.counts):
            raise DataError(f"{name} has no rows.")
        for key, width in next(widths for count, widths, *_ in reports if count).items():
            self._targets[key].width = width
        if learned := [features for *_, features in reports if features]:
            self._features = Features.merge(learned)
        self._matrix.width = len(self.features.names)
        if mine is None or not mine.learning:
            return
        if mine.names != self.features.names:
            self._order = [mine.names.index(name) for name in self.features.names]
        for feature, provisional in mine.categories.items():
            final = self.features.categories[feature]
            codes = pc.index_in(provisional.cast(final.type), final).to_numpy()
            self._recodings[mine.names.index(feature)] = np.append(codes, np.nan).astype(np.float32)

    def _find_queries(self) -> None:
        runs = pc.run_end_encode(pa.concat_arrays(self._query_ids), run_end_type=pa.int64())
        counts = runs.values.value_counts()
        if len(counts) < len(runs.values):
            repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))[0]
            raise DataError(
                f"the rows of query {repeated.as_py()!r} are not consecutive. Sort the data by "
                f"'{self._roles.qid}', and do not shuffle it."
            )
        firsts = np.append(0, runs.run_ends.to_numpy()[:-1])
        self._query_starts = np.append(np.concatenate(self._run_starts)[firsts], self.count)
        self._query_ids, self._run_starts = [], []

    def _final(self, matrix: Matrix) -> Matrix:
        """Rewrites spooled rows in the final codes and order."""
        for column, codes in self._recodings.items():
            matrix[:, column] = codes[np.nan_to_num(matrix[:, column], nan=-1).astype(np.intp)]
        return matrix if self._order is None else matrix.take(self._order, axis=1)

    def _batch(self, matrix: Matrix, **targets: NDArray[Any]) -> dict[str, Any]:
        features = self.features
        batch: dict[str, Any] = {"feature_names": features.names, **targets}
        if not self.has_bare_codes:
            return batch | {"data": features.frame(matrix)}
        types = ["c" if name in features.categories else "float" for name in features.names]
        return batch | {"data": matrix, "feature_types": types}

    def _ranges(self, size: int) -> list[tuple[int, int]]:
        """Runs of whole queries of about `size` bytes. XGBoost needs one even without rows."""
        cuts = np.arange(0, self.count, max(1, size // (4 * self._matrix.width)))
        if len(self._query_starts):
            cuts = self._query_starts[np.searchsorted(self._query_starts, cuts)]
        return list(itertools.pairwise(sorted({*cuts.tolist(), self.count}))) or [(0, 0)]

    def replay(self, size: int) -> Iterator[dict[str, Any]]:
        """The arguments of `DataIter`'s callback, batch by batch."""
        for start, stop in self._ranges(size):
            targets: dict[str, NDArray[Any]] = {}
            for key, spool in self._targets.items():
                values = spool.read(start, stop)
                targets[key] = values[:, 0] if spool.width == 1 else values
            if len(self._query_starts):
                first, last = np.searchsorted(self._query_starts, [start, stop])
                starts = self._query_starts[first : last + 1] - start
                targets["group"] = np.diff(starts).astype(np.uint32)
                if "weight" in targets:
                    targets["weight"] = _per_query(targets["weight"], starts)
            yield self._batch(self._final(self._matrix.read(start, stop)), **targets)

    def digest(self) -> int:
        """Of this trainer's values, as XGBoost gets them. The trainers' add up to that of all."""
        total = 0
        for start, stop in self._ranges(_DIGEST_BYTES) if self.count else ():
            parts = [self._final(self._matrix.read(start, stop))]
            parts += [spool.read(start, stop) for spool in self._targets.values()]
            first, last = np.searchsorted(self._query_starts, [start, stop])
            total += digest_of(parts, self._query_starts[first:last] - start if last else None)
        return total % MODULUS

    def sample(self, share: float, bins: int) -> dict[str, Any]:
        """A uniform sample, with each feature's extremes so that the bins span every value."""
        generator = np.random.default_rng(collective.get_rank())
        chosen = generator.choice(self.count, round(share * self.count), replace=False)
        chosen.sort()
        spools = [self._matrix]
        if "weight" in self._targets and self._roles.qid is None:
            spools.append(self._targets["weight"])
        extra = 0 if self._extremes is None else 2
        samples = [np.ones((len(chosen) + extra, spool.width), np.float32) for spool in spools]
        for start, stop in self._ranges(_SAMPLING_BYTES):
            first, last = np.searchsorted(chosen, [start, stop])
            for spool, sample in zip(spools, samples, strict=True):
                sample[first:last] = spool.read(start, stop)[chosen[first:last] - start]
        if self._extremes is not None:
            samples[0][-extra:] = self._extremes
        matrix = self._final(samples[0])
        for column, name in enumerate(self.features.names):
            if extra and name in self.features.categories:
                matrix[-extra:, column] = 0, len(self.features.categories[name]) - 1
        if len(samples) == 1:
            stride = round(share * sum(self.counts)) // (_VALUES_PER_BIN * bins)
            return self._batch(_thinned(matrix, stride, bins) if stride > 1 and extra else matrix)
        weights = samples[1][:, 0]
        weights[len(chosen) :] = weights[: len(chosen)].mean() if len(chosen) else 1
        return self._batch(matrix, weight=weights)


def _thinned(sample: Matrix, stride: int, bins: int) -> Matrix:
    """Far fewer rows with the same quantiles, since sorting is much faster than XGBoost's sketch.

    Each feature keeps every `stride`-th of its sorted values, and up to `bins` of its distinct
    ones, so that rare values and sparse features lose no bins.
    """
    thinned = np.full((len(sample) // stride + 1 + bins, sample.shape[1]), np.nan, np.float32)
    for column in range(sample.shape[1]):
        values = np.sort(sample[:, column])
        values = values[: np.searchsorted(values, np.float32("nan"))]
        if not len(values):
            continue
        distinct = values[np.append(True, values[1:] != values[:-1])]
        places = np.linspace(0, len(distinct) - 1, min(bins, len(distinct))).round().astype(np.intp)
        kept = np.append(values[stride // 2 :: stride], distinct[places])
        thinned[: len(kept), column] = kept
    return thinned


def _per_query(weights: Matrix, starts: NDArray[np.int64]) -> Matrix:
    firsts = weights[starts[:-1]]
    if (np.repeat(firsts, np.diff(starts)) != weights).any():
        raise DataError("XGBoost weights whole queries, so all rows of one need the same weight.")
    return firsts
