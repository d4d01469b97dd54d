"""Where modules come from, found out without importing them."""

import functools
import os
import sys
import sysconfig
from importlib.machinery import ModuleSpec
from types import ModuleType


@functools.cache
def _library_folders() -> tuple[str, ...]:
    ours = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    return sysconfig.get_path("stdlib") + os.sep, ours + os.sep


def own_file(module: object) -> str | None:
    """The file of a module that is the user's own; None for Python's and for installed ones."""
    # Not getattr, which sets off lazy modules.
    is_module = issubclass(type(module), ModuleType)
    file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
    if not isinstance(file, str) or not os.path.isabs(file) or file.startswith(_library_folders()):
        return None
    return None if "/site-packages/" in file or "/dist-packages/" in file else file


def locate(name: str) -> ModuleSpec | None:
    """What importing `name` would find if it were not loaded yet. Its parents must be."""
    spec = None
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        folders = spec and spec.submodule_search_locations
        if spec and folders is None:
            return None
        prefix = ".".join(parts[:depth])
        finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
        try:
            spec = next(filter(None, (each.find_spec(prefix, folders) for each in finders)), None)
        except (ImportError, KeyError):
            return None
        if spec is None:
            return None
    return spec


def same_file(spec: ModuleSpec, file: str) -> bool:
    return spec.origin is not None and os.path.realpath(spec.origin) == os.path.realpath(file)
