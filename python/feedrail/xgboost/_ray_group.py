"""A job's trainers as Ray actors."""

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import xgboost

from feedrail._backends.ray.cluster import connect
from feedrail._backends.ray.nodes import make_check
from feedrail._errors import WorkerError
from feedrail._functions.workers.context import THREAD_VARIABLES
from feedrail._functions.workers.pickling import pack
from feedrail.xgboost import _actor
from feedrail.xgboost._driver import Driver
from feedrail.xgboost._gpus import is_on_gpu
from feedrail.xgboost._placement import Request, reserved
from feedrail.xgboost._shard import Tracker, start_tracker
from feedrail.xgboost._trainer import Job, Result
from feedrail.xgboost._worker_group import UnfitWorkerError, WorkerGroup

_FAILURE_TIMEOUT_S = 10
_CLEANUP_TIMEOUT_S = 10
_DEFAULTS = ("FEEDRAIL_SEED", "FEEDRAIL_MEMORY_LIMIT", "FEEDRAIL_CACHE_DIR", "FEEDRAIL_CACHE_LIMIT")
_LIMITS = "FEEDRAIL_MAX_"


class _Worker(NamedTuple):
    actor: Any
    node: str
    address: str
    folder: str


class RayTrainers:
    """Starts a worker group for each attempt at one job. The checkpoint stays here between them."""

    def __init__(self, job: Job, workers: int, cpus: float) -> None:
        """With `cpus` 0, the trainers divide the cluster's."""
        self._wanted = Request(workers, cpus, int(is_on_gpu(job.params)))
        self._temp_dir = job.quantising.temp_dir
        self._driver = Driver(job.checkpoint_dir)
        pickled = pack(job, "The XGBoost job", {"ds": job.ds, "evals": job.evals, **job.options})
        self._ray = connect()
        self._pickled_job = self._ray.put(pickled.data)
        self._placed_before = False

    @contextlib.contextmanager
    def start_group(self) -> Iterator[WorkerGroup]:
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        actors: list[Any] = []
        unfinished: dict[int, _Worker] = {}

        def close() -> None:
            while actors:
                self._ray.kill(actors.pop())

        with reserved(self._wanted, shrink=self._placed_before) as (group, granted):
            self._placed_before = True
            threads = max(1, int(granted.cpus))
            kind = self._ray.remote(num_cpus=granted.cpus, num_gpus=granted.gpus)(_actor_class())
            try:
                for rank in range(granted.workers):
                    place = PlacementGroupSchedulingStrategy(group, rank)
                    actors.append(kind.options(scheduling_strategy=place).remote())
                workers = self._set_up(actors, group, threads)
                unfinished.update(enumerate(workers))

                def track() -> Tracker:
                    call = actors[0].call.remote(start_tracker, len(workers), workers[0].address)
                    return cast(Tracker, self._get(call, 0))

                def train(rank: int, tracker: Tracker) -> Result | None:
                    kind, value = self._train(workers, rank, tracker, threads)
                    del unfinished[rank]
                    if kind == "failed":
                        raise value.rebuild()
                    return cast(Result | None, pickle.loads(value))

                yield WorkerGroup(len(workers), track, train, close, _FAILURE_TIMEOUT_S)
            finally:
                close()
                self._driver.hide_progress()
                self._remove_folders(list(unfinished.values()))

    def _set_up(self, actors: Sequence[Any], group: Any, threads: int) -> list[_Worker]:
        handshake = _make_handshake(threads)
        calls = [actor.call.remote(handshake) for actor in actors]
        while self._ray.wait(calls, num_returns=len(calls), timeout=1)[1]:
            if self._ray.util.placement_group_table(group)["state"] != "CREATED":
                raise WorkerError("a Ray node was lost while its XGBoost trainer was starting")
        replies = [self._get(call, rank) for rank, call in enumerate(calls)]
        for problem, _, _ in replies:
            if problem is not None:
                raise UnfitWorkerError(problem)
        calls = [actor.call.remote(_actor.make_folder, self._temp_dir) for actor in actors]
        return [
            _Worker(actors[rank], node, address, self._get(calls[rank], rank))
            for rank, (_, node, address) in enumerate(replies)
        ]

    def _train(
        self, workers: Sequence[_Worker], rank: int, tracker: Tracker, threads: int
    ) -> _actor.Message:
        """Serves one trainer's calls, and returns its last message."""
        actor, node, _, folder = workers[rank]
        sharers = sum(worker.node == node for worker in workers)
        call = actor.call.remote(
            _actor.begin, self._pickled_job, rank, len(workers), tracker, threads, sharers, folder
        )
        while True:
            kind, value = self._get(call, rank)
            if kind != "call":
                return kind, value
            method, arguments = value
            call = actor.call.remote(_actor.resume, getattr(self._driver, method)(*arguments))

    def _get(self, call: Any, rank: int) -> Any:
        errors = self._ray.exceptions
        try:
            return self._ray.get(call)
        except errors.RayTaskError as error:
            error.cause.add_note(f"On the Ray node of XGBoost trainer {rank}.")
            raise error.cause from None
        except errors.RayError as error:
            # Indented lines hold the actor's identifiers.
            lines = [line for line in str(error).splitlines() if line[:1].strip()]
            raise WorkerError(f"XGBoost trainer {rank} was lost: {' '.join(lines)}") from None

    def _remove_folders(self, workers: Sequence[_Worker]) -> None:
        """A killed trainer cannot remove its own. Those on lost nodes stay."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        def remove(folder: str) -> None:
            import shutil

            shutil.rmtree(folder, ignore_errors=True)

        task = self._ray.remote(num_cpus=0, max_retries=0)(remove)
        calls = [
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote(
                folder
            )
            for _, node, _, folder in workers
        ]
        for call in self._ray.wait(calls, num_returns=len(calls), timeout=_CLEANUP_TIMEOUT_S)[0]:
            with contextlib.suppress(self._ray.exceptions.RayError):
                self._ray.get(call)  # or Ray would log the error


def _actor_class() -> type:
    """Ray sends a local class by value, so it starts even where Feedrail is missing."""

    class XGBoostTrainer:
        def call(self, function: Any, *arguments: Any) -> Any:
            return function(*arguments)

    return XGBoostTrainer


def _make_environment_setter(threads: int) -> Callable[[], None]:
    """What gives an actor the driver's variables. A limit that only its node sets is dropped."""
    environment = {"FEEDRAIL_SEED": "0", "FEEDRAIL_BACKEND": "local"}
    environment |= {
        name: value
        for name, value in os.environ.items()
        if value and (name in _DEFAULTS or name.startswith(_LIMITS))
    }
    environment |= dict.fromkeys(THREAD_VARIABLES, str(threads))

    def set_environment() -> None:
        for name in [name for name in os.environ if name.startswith(_LIMITS)]:
            del os.environ[name]
        os.environ.update(environment)

    return set_environment


def _make_handshake(threads: int) -> Callable[[], tuple[str | None, str, str]]:
    """An actor's first call, by value too: any problem, its node's id and its address."""
    check_feedrail, check_xgboost = make_check(), make_check("XGBoost", xgboost.__version__)
    set_environment = _make_environment_setter(threads)

    def handshake() -> tuple[str | None, str, str]:
        import ray

        set_environment()  # before the libraries that read the variables are loaded
        address = ray.util.get_node_ip_address()
        problem = check_feedrail() or check_xgboost()
        return problem, ray.get_runtime_context().get_node_id(), address

    return handshake
