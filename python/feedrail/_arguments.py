"""Checks of arguments' Python types, and advice on Ray Data's arguments that mean nothing here."""

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any, ParamSpec, TypeVar

import pyarrow as pa

from . import _core
from ._errors import UsageError

P = ParamSpec("P")
R = TypeVar("R")

_THREADS = "use with_options(threads=...), or a function's concurrency="
_STORAGE = "use storage_options= or filesystem="
_INSTEAD = {
    "_collate_fn": "use collate_fn=",
    "_finalize_fn": "use finalize_fn=",
    "allow_pickle": "nothing is ever unpickled; save the array with a dtype of numbers or strings",
    "arrow_open_stream_args": f"compression is told by content; for the store, {_STORAGE}",
    "arrow_parquet_args_fn": "use compression=",
    "concurrency": _THREADS,
    "convert_options": "use column_types=, null_values=, decimal= or date_format=",
    "decoder": "use decode=False for bytes, decode_images() for images, and map() for the rest",
    "expand_json": "the column holds the text; parse it in map()",
    "file_extensions": "use a glob such as 'data/*.parquet'",
    "filename_provider": "files are named in the order of their rows",
    "filerename": "use .rename_columns()",
    "fileselect": "use suffixes=",
    "filter": "use .filter(expr=...)",
    "ignore_missing_paths": "use a glob, which matches only what exists",
    "lines": "JSON Lines and arrays are told apart by content",
    "max_calls": "workers last across epochs",
    "max_restarts": "a lost worker is replaced automatically",
    "max_task_retries": "use max_retries=",
    "memory": "use with_options(memory_limit=...)",
    "meta_provider": "metadata is read in parallel by itself",
    "min_rows_per_file": "use target_file_size= or max_rows_per_file=",
    "num_cpus": _THREADS,
    "num_gpus": "pass it to map_batches, with compute='processes'",
    "parallelism": "use override_num_blocks=",
    "parse_options": "use delimiter=, quote= or escape= for CSV, and schema= for JSON",
    "partition_filter": "use .filter(expr=...) on the partition columns",
    "partitioning": "Hive partition folders are always read",
    "prefetch_blocks": "use prefetch_batches=",
    "ray_remote_args": "use concurrency=, num_cpus=, num_gpus= or runtime_env= on a function",
    "ray_remote_args_fn": "use num_cpus=, num_gpus= or runtime_env=",
    "read_options": "use skip_rows=, header= or encoding=",
    "resources": "use num_cpus= or num_gpus=",
    "retry_exceptions": "use max_retries=",
    "scheduling_strategy": "use concurrency=",
    "shuffle": "use .shuffle()",
    "stratify": "rows are split by a hash of their position, which keeps the classes' shares",
    "tensor_column_schema": "use schema=",
    "tf_schema": "use schema=, a pyarrow.Schema",
    "tfx_read_options": "types are inferred by themselves; see infer= and schema=",
    "try_create_dir": "the folder is always made",
    "udf_modifying_row_count": "a function may always change the number of rows",
    "zero_copy_batch": "batches are always writable, and not copied",
}


def explains_ray_arguments(function: Callable[P, R]) -> Callable[P, R]:
    """Has `function` say what to use instead of a Ray Data argument that it does not take."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        for name in kwargs:
            if name not in known and name in _INSTEAD:
                raise TypeError(
                    f"{function.__name__}() has no argument '{name}': {_INSTEAD[name]}."
                )
        return function(*args, **kwargs)

    return checked


def arguments_of(
    function: Callable[..., Any], names: dict[str, Any], *left_out: str
) -> dict[str, Any]:
    """A function's arguments among its `locals()`, to be passed on by name."""
    code = inspect.unwrap(function).__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {name: names[name] for name in parameters if name not in ("self", *left_out)}


def integer(name: str, value: Any, least: int = -(2**63), most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    number = operator.index(value)
    if number < least:
        raise UsageError(f"{name} must be at least {least}, not {number}.")
    if number > most:
        raise UsageError(f"{name} must be at most {most}, not {number}.")
    return number


def optional_integer(
    name: str, value: Any, least: int = -(2**63), most: int = 2**63 - 1
) -> int | None:
    return None if value is None else integer(name, value, least, most)


def size_of(name: str, value: Any) -> int | None:
    """Bytes, from a number or from text such as "512MiB"."""
    if isinstance(value, str):
        try:
            return _core.parse_bytes(value)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return optional_integer(name, whole)


def choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def column_names(name: str, value: str | Iterable[str]) -> list[str]:
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, str) for item in names):
        raise TypeError(f"{name} must be a column name or a list of them, not {value!r}.")
    return names


def optional_schema(value: Any) -> pa.Schema | None:
    if value is not None and not isinstance(value, pa.Schema):
        raise TypeError(f"schema must be a pyarrow.Schema, not {type(value).__name__}.")
    return value


def optional_callable(name: str, value: Any) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}.")
