"""Pickles the user's code for a worker, and notes which modules it is going to import."""

import dis
import functools
import inspect
import io
import marshal
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from ..._printable import printable
from ..runner import Function
from .generators import fresh_torch_generator
from .modules import locate, own_file, same_file

_lock = threading.RLock()  # cloudpickle's list of modules to send by value is global
_CACHED_FUNCTION: Any = type(functools.cache(len))


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Pickled(NamedTuple):
    data: bytes
    modules: tuple[str, ...]


def pack(value: object, name: str, parts: Mapping[str, object] | None = None) -> Pickled:
    """Pickles `value`, or raises a TypeError that says what in it cannot be.

    The message calls `value` by `name`, and looks for the culprit among `parts`, which are the
    pieces of `value` by the names that the user knows them by.
    """
    try:
        return _pickle(value)
    except Exception as error:
        route, culprit = _find_culprit(value, parts)
        kind = f"{type(culprit).__module__}.{type(culprit).__qualname__}".removeprefix("builtins.")
        message = (
            f"{name} cannot be sent to a worker process: {' > '.join(route) or 'it'} is a {kind}, "
            f"which cannot be pickled ({error}). Create it inside the function, or in the __init__ "
            "of a class, which runs in the worker."
        )
        raise TypeError(printable(message)) from error


def pack_function(function: Function, name: str) -> Pickled:
    """The worker makes it again with `hosted.load_function`."""
    parts = {
        "fn": function.fn,
        "fn_args": function.args,
        "fn_kwargs": function.kwargs,
        "fn_constructor_args": function.constructor_args,
        "fn_constructor_kwargs": function.constructor_kwargs,
    }
    return pack(vars(function), name, parts)


def _pickle(value: object) -> Pickled:
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    with _lock:
        try:
            pickler.dump(value)
        finally:
            for module in pickler.by_value:
                cloudpickle.unregister_pickle_by_value(module)
    return Pickled(stream.getvalue(), tuple(pickler.modules))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.modules: dict[str, None] = {}  # in the order met
        self.by_value: list[ModuleType] = []
        self._met: set[str] = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        self._scanned: set[object] = set()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType):
            self._meet(value.__name__)
        elif isinstance(value, FunctionType | type):
            self._meet(value.__module__)
            self._scan(value)
        elif type(value) is functools.cached_property:  # it holds a lock before Python 3.12
            state = {name: part for name, part in vars(value).items() if name != "lock"}
            return functools.cached_property, (value.func,), state
        elif type(value) is getattr(sys.modules.get("torch"), "Generator", None):
            self._meet("torch")
            return fresh_torch_generator, (str(value.device),)  # type: ignore[attr-defined]
        elif type(value) is _CACHED_FUNCTION:
            return self._reduce_cached(value)
        return super().reducer_override(value)

    def _reduce_cached(self, cached: Any) -> Any:
        """Pickle only ever names such a function, and a worker may have nowhere to look it up."""
        self._meet(cached.__module__)
        self._scan(cached)
        found: object = sys.modules.get(cached.__module__)
        for name in getattr(cached, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        if found is cached and cached.__module__ in self.modules:
            return NotImplemented
        return _cache, (cached.__wrapped__, cached.cache_parameters())

    def _meet(self, name: str) -> None:
        if name in self._met or name not in sys.modules:
            return
        self._met.add(name)
        if _is_importable(name):
            self.modules[name] = None
        else:
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self.by_value.append(sys.modules[name])

    def _scan(self, value: object) -> None:
        """Notes the imports inside the user's function or class, and inside those that it uses."""
        if isinstance(value, staticmethod | classmethod):
            value = value.__func__
        if isinstance(value, functools.cached_property):
            value = value.func
        if type(value) is _CACHED_FUNCTION:
            value = vars(value)["__wrapped__"]
        if not isinstance(value, FunctionType | type) or id(value) in self._scanned:
            return
        self._scanned.add(id(value))
        home = sys.modules.get(value.__module__)
        if home is not None and value.__module__ != "__main__" and own_file(home) is None:
            return
        if isinstance(value, type):
            used = [*value.__bases__, *vars(value).values()]
        else:
            self.modules.update(dict.fromkeys(_imports(value.__code__)))
            used = [*_globals(value).values(), *_closure(value).values()]
        for each in used:
            self._scan(each)


def _cache(function: Callable[..., object], settings: dict[str, Any]) -> object:
    return functools.lru_cache(**settings)(function)


def _is_importable(name: str) -> bool:
    """False for a module that was made or loaded by hand, as test runners and plug-ins do."""
    module = sys.modules[name]
    if getattr(getattr(module, "__spec__", None), "_initializing", False) and own_file(module):
        return False  # its top level runs this dataset, and would again in the server, and so on
    if (file := own_file(module)) is not None:
        spec = locate(name)
        return not file.endswith(".py") or (spec is not None and same_file(spec, file))
    return "." in name or hasattr(module, "__file__") or locate(name) is not None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _imports(function: CodeType) -> Iterator[str]:
    """Its absolute imports, as far as the point where it may be preparing the environment."""
    for code in _codes(function):
        level: Any = None  # this and `names` are the two constants before an import
        names: Any = None
        for instruction in dis.get_instructions(code):
            if instruction.opname == "EXTENDED_ARG":
                continue
            if instruction.opname == "IMPORT_NAME" and level == 0:
                yield instruction.argval
                # `from a import b` may name a module. The server passes over what is none.
                yield from (f"{instruction.argval}.{each}" for each in names or ())
            elif instruction.opcode in dis.hasname and instruction.argval in ("environ", "putenv"):
                return
            level, names = names, instruction.argval


def _globals(function: FunctionType) -> dict[str, object]:
    names = (name for code in _codes(function.__code__) for name in code.co_names)
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def _closure(function: FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return found


def _find_culprit(value: object, parts: Mapping[str, object] | None) -> tuple[list[str], object]:
    route: list[str] = []
    visited = {id(value): value}
    candidates = iter(parts.items()) if parts else _parts(value)
    while found := next(
        ((label, part) for label, part in candidates if id(part) not in visited and _fails(part)),
        None,
    ):
        label, value = found
        route.append(label)
        visited[id(value)] = value
        candidates = _parts(value)
    return route, value


def _fails(value: object) -> bool:
    try:
        _pickle(value)
    except Exception:
        return True
    return False


def _parts(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, FunctionType):
        yield from ((f"variable {name!r}", part) for name, part in _closure(value).items())
        yield from ((f"global {name!r}", part) for name, part in _globals(value).items())
        for name, parameter in inspect.signature(value, follow_wrapped=False).parameters.items():
            yield f"default of {name!r}", parameter.default
    elif isinstance(value, MethodType):
        yield from (("self", value.__self__), (value.__name__, value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("func", value.func), ("args", value.args), ("keywords", value.keywords))
    elif isinstance(value, Mapping):
        yield from ((f"item {key!r}", part) for key, part in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((f"item {index}", part) for index, part in enumerate(value))
    elif (
        isinstance(value, type)
        or own_file(sys.modules.get(type(value).__module__))
        or (type(value).__module__ == "__main__")
    ):
        for name, part in getattr(value, "__dict__", {}).items():
            if name not in ("__dict__", "__weakref__", "_abc_impl"):
                yield f"attribute {name!r}", part
        yield "its class", type(value)
