"""The methods of `Dataset` that run a user's function."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from .._arguments import arguments_of, explains_ray_arguments
from .._conversion.formats import BatchFormat
from .._errors import UsageError
from .._functions.options import Compute, OnError, apply_function
from .._plan.planned import Planned

if TYPE_CHECKING:
    from pyarrow.compute import Expression


def expression(expr: Any) -> "Expression":
    from pyarrow.compute import Expression

    if not isinstance(expr, Expression):
        raise TypeError(
            f"expr must be a pyarrow.compute.Expression such as pc.field('x') > 0, not {expr!r}."
        )
    return expr


class Mappable(Planned):
    @explains_ray_arguments
    def map_batches(
        self,
        fn: Callable[..., Any],
        *,
        batch_size: int | None = None,
        batch_format: BatchFormat = "numpy",
        schema: pa.Schema | None = None,
        compute: Compute = "threads",
        concurrency: int | None = None,
        num_cpus: float | None = None,
        num_gpus: float = 0,
        runtime_env: Mapping[str, Any] | None = None,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        fn_constructor_args: Iterable[Any] | None = None,
        fn_constructor_kwargs: Mapping[str, Any] | None = None,
        on_error: OnError = "raise",
        max_errors: int | None = 100,
        max_retries: int = 0,
    ) -> Self:
        """Transforms the rows a batch at a time.

        Args:
            fn: A function, a generator function, or a class whose instances are called. It gets
                a batch that is its own to change, and gives a dict of arrays or lists, a
                DataFrame, a Table or a RecordBatch, with any number of rows.
            batch_size: The rows in each call but the last. With None the engine chooses: a block
                that you cut comes whole, and any other in as few calls as its output allows.
            batch_format: "numpy" (a dict of arrays), "pandas" or "pyarrow".
            schema: The output's columns and types. Without it, an N-D array means a fixed shape
                and a list of arrays means ragged.
            compute: "threads", or "processes" for code that holds the GIL. On Ray either runs
                in its workers: a function as tasks, and a class as actors.
            concurrency: How many calls run at once; 1 is serial and in order. By default a
                class has one instance, and a function gets threads while they help.
            num_cpus: The cores that one call needs, which bounds the default concurrency.
            num_gpus: The devices, or the fraction of one, for each worker process.
            runtime_env: `env_vars` and `working_dir` for worker processes; all of Ray's on Ray.
            fn_args, fn_kwargs: Passed to each call after the batch.
            fn_constructor_args, fn_constructor_kwargs: Passed to the class.
            on_error: "skip" drops a batch that raises, warns and counts, up to `max_errors` times.
            max_retries: How often a call that raises is repeated first.
        """
        return apply_function(self, "map_batches", **arguments_of(Mappable.map_batches, locals()))

    @explains_ray_arguments
    def map(
        self,
        fn: Callable[..., Any],
        *,
        schema: pa.Schema | None = None,
        compute: Compute = "threads",
        concurrency: int | None = None,
        num_cpus: float | None = None,
        num_gpus: float = 0,
        runtime_env: Mapping[str, Any] | None = None,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        fn_constructor_args: Iterable[Any] | None = None,
        fn_constructor_kwargs: Mapping[str, Any] | None = None,
        on_error: OnError = "raise",
        max_errors: int | None = 100,
        max_retries: int = 0,
    ) -> Self:
        """Turns each row, a dict, into another. The options are those of `map_batches`."""
        return apply_function(self, "map", **arguments_of(Mappable.map, locals()))

    @explains_ray_arguments
    def flat_map(
        self,
        fn: Callable[..., Any],
        *,
        schema: pa.Schema | None = None,
        compute: Compute = "threads",
        concurrency: int | None = None,
        num_cpus: float | None = None,
        num_gpus: float = 0,
        runtime_env: Mapping[str, Any] | None = None,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        fn_constructor_args: Iterable[Any] | None = None,
        fn_constructor_kwargs: Mapping[str, Any] | None = None,
        on_error: OnError = "raise",
        max_errors: int | None = 100,
        max_retries: int = 0,
    ) -> Self:
        """Turns each row into the rows that `fn` returns or yields. See `map_batches`."""
        return apply_function(self, "flat_map", **arguments_of(Mappable.flat_map, locals()))

    @explains_ray_arguments
    def filter(
        self,
        fn: Callable[..., Any] | None = None,
        *,
        expr: "Expression | None" = None,
        compute: Compute = "threads",
        concurrency: int | None = None,
        num_cpus: float | None = None,
        num_gpus: float = 0,
        runtime_env: Mapping[str, Any] | None = None,
        fn_args: Iterable[Any] | None = None,
        fn_kwargs: Mapping[str, Any] | None = None,
        fn_constructor_args: Iterable[Any] | None = None,
        fn_constructor_kwargs: Mapping[str, Any] | None = None,
        on_error: OnError = "raise",
        max_errors: int | None = 100,
        max_retries: int = 0,
    ) -> Self:
        """Keeps the rows for which `fn(row)` or `expr` is true.

        An expression such as `pc.field("x") > 0` runs natively, and is far faster. The other
        options are for a function; see `map_batches`.
        """
        options = arguments_of(Mappable.filter, locals(), "expr")
        if (fn is None) == (expr is None):
            raise UsageError("filter needs either a function or expr=, and not both.")
        if expr is None and type(fn).__name__ == "Expression":
            raise TypeError("pass an expression by name: filter(expr=...).")
        if expr is None:
            return apply_function(self, "filter", **options)
        for name, default in inspect.signature(Mappable.filter).parameters.items():
            if name in options and options[name] != default.default:
                raise UsageError(f"{name} is for a function, but an expression runs natively.")
        return self._then("filter", expr=expression(expr))
