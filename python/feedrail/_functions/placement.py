"""A user's function with what it asks for, which is checked once the back end is known."""

import contextlib
import dataclasses
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from .. import _core
from .._errors import UsageError, warn
from . import instances
from .arguments import Arguments, UserCode
from .runner import Function, Runner


@dataclasses.dataclass(frozen=True)
class Demand:
    """As the user gave it."""

    in_processes: bool
    concurrency: int | None
    num_cpus: float
    num_gpus: float
    runtime_env: Mapping[str, Any]


class Placed(UserCode):
    """What the engine calls for each batch on this machine, and what Ray's workers are made for."""

    def __init__(self, function: Function, name: str, demand: Demand, arguments: Arguments) -> None:
        self.function = function
        self.name = name
        self.demand = demand
        self.arguments = arguments
        self.identity = uuid.uuid4().hex
        self.actors: Any = None  # A cluster's pool for it, which lasts as long as the function.
        self._warning: str | None = None
        self._runner: Callable[..., None] | None = None
        workers: int | None = 1
        with contextlib.suppress(UsageError, FileNotFoundError):  # a cluster may well grant it
            self._runner, workers = self._place_locally()
        self.local_concurrency = workers or None

    def __reduce__(self) -> tuple[Any, ...]:
        return Placed, (self.function, self.name, self.demand, self.arguments)

    def slot(self) -> _core.Slot:
        return _core.function(self)

    def __call__(self, batch: pa.RecordBatch, call: _core.Call) -> None:
        assert self._runner is not None
        self._runner(batch, call)

    def data(self) -> Any:
        """A function that looks rows up says where."""
        return getattr(self.function.fn, "looked_up", None)

    def keeps_state(self) -> bool:
        """Whether its output may depend on its earlier calls, as far as it says or has shown."""
        runner = self._runner
        return instances.keeps_state(self.function.fn) or (
            isinstance(runner, Runner) and runner.has_changed_buffers()
        )

    def has_one_instance(self, is_local: bool) -> bool:
        """Whether all its calls go to one object."""
        demand = self.demand
        if self.function.is_class:
            return demand.concurrency in (None, 1)
        return is_local and (not demand.in_processes or demand.concurrency == 1)

    def check_locally(self) -> None:
        """Raises if this machine cannot give the function what it asks for."""
        if self._runner is None:
            self._runner, _ = self._place_locally()
        if (warning := self._warning) is not None:
            self._warning = None
            warn(warning)

    def _place_locally(self) -> tuple[Callable[..., None], int | None]:
        """The runner, and its concurrency unless the engine is to choose."""
        return self._on_processes() if self.demand.in_processes else self._on_threads()

    def _on_threads(self) -> tuple[Callable[..., None], int | None]:
        demand, cores = self.demand, _core.cores()
        if demand.num_gpus or demand.runtime_env:
            option = "num_gpus" if demand.num_gpus else "runtime_env"
            raise UsageError(f"{option} sets up a worker process, so it needs compute='processes'.")
        if demand.num_cpus > cores:
            raise UsageError(
                f"num_cpus is {demand.num_cpus:g}, but this process has {cores} cores."
            )
        concurrency = demand.concurrency
        if demand.num_cpus and concurrency is None and not self.function.is_class:
            concurrency = min(int(cores / demand.num_cpus), 4096)
        return Runner(self.function, concurrency), concurrency

    def _on_processes(self) -> tuple[Callable[..., None], int | None]:
        """Only a plan that has workers pays for importing their modules."""
        from .workers.context import RuntimeEnv
        from .workers.function import ProcessRunner
        from .workers.resources import Needs, count_workers

        demand, is_class = self.demand, self.function.is_class
        needs = Needs(demand.num_cpus, demand.num_gpus, RuntimeEnv.parse(demand.runtime_env))
        workers = asked = demand.concurrency
        if demand.num_cpus or demand.num_gpus:
            wanted = asked or (1 if is_class else _core.cores())
            workers = count_workers(self.name, needs, wanted, exact=is_class)
            if asked and workers < asked:
                self._warning = (
                    f"{self.name} asks for {asked} workers, but not all fit. It gets {workers}."
                )
        return ProcessRunner(self.function, self.name, needs, workers), workers
