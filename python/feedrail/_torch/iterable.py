"""A loader dressed as an IterableDataset, for code that insists on a DataLoader."""

import ctypes
import multiprocessing.context
import multiprocessing.sharedctypes
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import cloudpickle
from torch.utils.data import IterableDataset, get_worker_info

from .._errors import UsageError
from .._loader import Loader, epoch_of
from .._loader.accelerate import refuse_if_passed_over
from .._plan.rank import Place
from .delivery import needs_cuda
from .wrappers import REMEDY, calling_wrapper


class Batchable(Protocol):
    @property
    def iter_torch_batches(self) -> Callable[..., Loader]: ...


class _ResumePoint(ctypes.Structure):
    """Where the next pass begins. It lies in memory that a DataLoader's workers share, because
    they get a new copy of the dataset in each epoch, or keep an old one."""

    _fields_ = (
        ("epoch", ctypes.c_int64),
        ("state", ctypes.c_int64),  # Which of the loaded states is in force, from 1; or 0.
        ("moved_by_worker", ctypes.c_bool),
        ("sought", ctypes.c_int64),  # The batch at which the pass starts, from 1; or 0.
    )


class TorchDataset(IterableDataset[Any]):
    """The batches of `iter_torch_batches`. Each pass is the next epoch.

    Under a DataLoader with workers, the first delivers every batch and the others none: the engine
    is parallel by itself, and this way the batches do not depend on the number of workers.
    """

    def __init__(self, dataset: Batchable, options: Mapping[str, Any]) -> None:
        self._dataset = dataset
        self._options = dict(options)
        self._loader: Loader | None = dataset.iter_torch_batches(**options)
        self._loader_pid = os.getpid()
        self._needs_cuda = needs_cuda(options.get("device"), options.get("pin_memory", False))
        self._state: Any = None
        self._allow: Sequence[str] = ()
        self._states_loaded = 0
        self._reads_for_all = False
        self._is_fetched_ahead = False  # By Accelerate, since the last call of `set_epoch`.
        self._place: Place | None = None
        self._share(_ResumePoint(options.get("epoch") or 0))

    def _share(self, point: _ResumePoint) -> None:
        self._point: Any = multiprocessing.sharedctypes.RawValue(_ResumePoint, *_values_of(point))
        self._point_pid = os.getpid()
        _ALL.add(self)

    def _own_point(self) -> Any:
        """A process that is no worker, such as a forked rank, counts its own epochs."""
        if self._point_pid != os.getpid() and get_worker_info() is None:
            self._share(self._point)
        return self._point

    def _local(self) -> Loader:
        if self._loader is None or self._loader_pid != os.getpid():
            options = self._options | {"epoch": self._own_point().epoch}
            self._loader = self._dataset.iter_torch_batches(**options)
            self._loader_pid = os.getpid()
            self._catch_up(self._loader)
        if self._reads_for_all:
            self._loader._trainer_rank = (0, 1)
        return self._loader

    def _is_accelerate_starting(self) -> bool:
        """Also adapts to it."""
        wrapper = calling_wrapper(self._local())
        self._reads_for_all |= wrapper is not None and wrapper.dispatches
        return wrapper is not None and wrapper.is_starting_a_pass

    def _catch_up(self, loader: Loader) -> None:
        point = self._own_point()
        if point.state not in (0, self._states_loaded):
            raise UsageError(
                "load_state_dict was called after the DataLoader's persistent workers had started. "
                "Call it before the first pass, or make a new DataLoader."
            )
        if point.state:
            loader.load_state_dict(self._state, allow=self._allow)
        loader.set_epoch(point.epoch)
        if point.sought:
            loader.seek(point.sought - 1)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if worker is not None:
            if worker.id > 0:
                return
            self._prepare_worker()
        loader, point = self._local(), self._own_point()
        if worker is not None or point.moved_by_worker:
            self._catch_up(loader)
        point.epoch, point.state, point.moved_by_worker = point.epoch + 1, 0, worker is not None
        point.sought = 0
        yield from loader

    def _prepare_worker(self) -> None:
        if self._needs_cuda:
            raise UsageError(
                "a DataLoader's worker cannot use the GPU for to_torch's device or pin_memory. Use "
                "num_workers=0, which loads in parallel too, or the DataLoader's own pin_memory."
            )
        if self._place is not None:
            self._place.adopt()

    def __len__(self) -> int:
        """The batches in an epoch. Raises TypeError where only running could tell."""
        self._is_accelerate_starting()
        return len(self._local())

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch, in persistent workers too."""
        self._is_fetched_ahead = self._is_accelerate_starting()
        if self._is_fetched_ahead:
            return  # It counts from 0 in each run, which would drop a loaded state.
        self._local().set_epoch(epoch)
        if not _is_idle_worker():
            point = self._own_point()
            if epoch != point.epoch:
                point.state = point.sought = 0
            point.epoch, point.moved_by_worker = epoch, False

    def seek(self, batches: int) -> None:
        """As `Loader.seek`, in persistent workers too."""
        self._local().seek(batches)
        if not _is_idle_worker():
            point = self._own_point()
            point.state, point.sought = 0, batches + 1

    def state_dict(self, *, gather: bool = False) -> dict[str, Any]:
        """As `Loader.state_dict`. After a pass in a worker, call `set_epoch` first."""
        return self._local()._gathered(self._own_state) if gather else self._own_state()

    def _own_state(self) -> dict[str, Any]:
        if self._is_fetched_ahead:
            raise UsageError(
                "Accelerate fetches batches ahead, so how many of them the loop has received is "
                f"not known. Between epochs, call set_epoch with the next epoch first. {REMEDY}"
            )
        if get_worker_info() is None and self._own_point().moved_by_worker:
            raise UsageError(
                "the batches went through a DataLoader's worker, so how many of them the loop has "
                "received is not known. Use num_workers=0 to save in mid-epoch; between epochs, "
                "call set_epoch with the next epoch first."
            )
        return self._local().state_dict()

    def load_state_dict(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, allow: Sequence[str] = ()
    ) -> None:
        """As `Loader.load_state_dict`."""
        if _is_idle_worker():
            return
        self._local().load_state_dict(state, allow=allow)
        self._state, self._allow = state, allow
        self._states_loaded += 1
        self._is_fetched_ahead = False
        point = self._own_point()
        point.epoch, point.state = epoch_of(state), self._states_loaded
        point.moved_by_worker, point.sought = False, 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        refuse_if_passed_over(self, sys._getframe(1))
        return type(self)

    def __getstate__(self) -> dict[str, Any]:
        point = self._own_point()
        state = vars(self) | {"_loader": None, "_options": cloudpickle.dumps(self._options)}
        if multiprocessing.context.get_spawning_popen() is None:
            return state | {"_point": _values_of(point)}
        # A worker that is not forked belongs to no process group.
        return state | {"_place": Place.here()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _options=cloudpickle.loads(state["_options"]))
        if isinstance(self._point, tuple):
            self._share(_ResumePoint(*self._point))
        _ALL.add(self)

    def __repr__(self) -> str:
        return f"TorchDataset({self._dataset!r})"


def _values_of(point: _ResumePoint) -> tuple[int, ...]:
    return point.epoch, point.state, point.moved_by_worker, point.sought


def _is_idle_worker() -> bool:
    worker = get_worker_info()
    return worker is not None and worker.id > 0


_ALL: weakref.WeakSet[TorchDataset] = weakref.WeakSet()


def _before_fork() -> None:
    if _ALL:
        Place.here()  # A forked worker inherits the share of the machine, and cannot ask Ray.
    for dataset in list(_ALL):
        dataset._own_point()


os.register_at_fork(before=_before_fork)
