"""The task and the actor that Ray runs. Both go by value, so a node without Feedrail can say so."""

from collections.abc import Callable, Iterator
from typing import Any

from .nodes import make_check


def make_entries() -> tuple[Callable[..., Iterator[Any]], type]:
    check = make_check()

    def where() -> str:
        import ray

        return str(ray.get_runtime_context().get_node_id())

    def feedrail_task(message: dict[str, Any], *inputs: Any) -> Iterator[Any]:
        yield where()  # also tells a task that runs from one that waits for a CPU
        if (problem := check()) is not None:
            yield {"problem": problem}
            return
        from feedrail._backends.ray import worker

        yield from worker.serve(message, inputs)

    class FeedrailWorker:
        def ready(self) -> str:
            return where()

        def work(self, message: dict[str, Any], *inputs: Any) -> Iterator[Any]:
            yield from feedrail_task(message, *inputs)

        def abandon(self, job: str) -> None:
            if check() is None:
                from feedrail._backends.ray import worker

                worker.abandon(job)

    return feedrail_task, FeedrailWorker
