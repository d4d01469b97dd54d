"""Checks the options of a user's function, and puts it into a plan."""

import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias, TypeVar

import pyarrow as pa

from .._arguments import integer, optional_integer, optional_schema
from .._conversion.formats import format_named
from .._errors import UsageError
from .._plan.planned import Planned
from .._printable import printable
from .arguments import Arguments
from .instances import keeps_state
from .placement import Demand, Placed
from .runner import Function, body_of

Compute: TypeAlias = Literal["threads", "processes"]
OnError: TypeAlias = Literal["raise", "skip"]
D = TypeVar("D", bound=Planned)


def name_of(fn: Any) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return str(getattr(fn, "__name__", None) or type(fn).__name__)


def _check_callable(kind: str, fn: Any, has_constructor_arguments: bool) -> None:
    is_class, name = isinstance(fn, type), printable(name_of(fn))
    if not callable(fn):
        raise TypeError(f"{kind} needs a function or a class, not {type(fn).__name__}.")
    if is_class and not any("__call__" in vars(base) for base in fn.__mro__):
        raise TypeError(f"{kind} calls the instances of a class, but {name} has no __call__.")
    if has_constructor_arguments and not is_class:
        raise UsageError(
            "fn_constructor_args and fn_constructor_kwargs are for a class; use fn_args."
        )
    body = body_of(fn)
    if inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body):
        raise TypeError(f"{name} is async. Pass a plain function: waiting ones get more threads.")
    if kind in ("map", "filter") and inspect.isgeneratorfunction(body):
        raise TypeError(f"{kind} cannot take a generator function; use flat_map.")


def _amount(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 <= float(value) < float("inf"):
        raise UsageError(f"{name} must not be negative, but is {value}.")
    return float(value)


def apply_function(
    dataset: D,
    kind: str,
    fn: Callable[..., Any],
    *,
    batch_size: int | None = None,
    batch_format: str = "numpy",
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
    name: str | None = None,
    looks_up_rows: bool = False,
) -> D:
    _check_callable(kind, fn, bool(fn_constructor_args or fn_constructor_kwargs))
    if compute not in ("threads", "processes"):
        raise UsageError(
            f"compute must be 'threads' or 'processes', not {compute!r}. For a pool of actors, "
            "pass a class with compute='processes' and concurrency=n."
        )
    if isinstance(concurrency, tuple):
        raise TypeError(
            "concurrency is one number, not a range. Leave it out to let the engine choose."
        )
    concurrency = optional_integer("concurrency", concurrency, 1, 4096)

    function = Function(
        kind,
        fn,
        format_named(batch_format),
        optional_schema(schema),
        tuple(fn_args or ()),
        dict(fn_kwargs or {}),
        tuple(fn_constructor_args or ()),
        dict(fn_constructor_kwargs or {}),
        on_error == "skip",
        integer("max_retries", max_retries, 0),
    )
    cpus = 0.0 if num_cpus is None else _amount("num_cpus", num_cpus)
    gpus = _amount("num_gpus", num_gpus or 0)
    in_processes = compute == "processes"
    name = name or f"{kind}({name_of(fn)})"
    if runtime_env is not None and not isinstance(runtime_env, Mapping):
        raise TypeError(f"runtime_env must be a dict, not {type(runtime_env).__name__}")
    demand = Demand(in_processes, concurrency, cpus, gpus, dict(runtime_env or {}))
    # What is looked up is data, which may move or hold anything.
    arguments = Arguments() if looks_up_rows else Arguments(function)
    runner = Placed(function, name, demand, arguments)
    return dataset._then(
        "function",
        function=runner,
        kind=kind,
        name=name,
        batch_size=batch_size,
        schema=schema,
        concurrency=runner.local_concurrency,
        is_class=function.is_class,
        is_serial=(concurrency or int(function.is_class)) == 1 or keeps_state(fn),
        expands=function.expands,
        in_processes=in_processes,
        uses_gpus=gpus > 0,
        looks_up_rows=looks_up_rows,
        on_error=on_error,
        max_errors=max_errors,
    )
