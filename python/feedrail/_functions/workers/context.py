"""The surroundings that a child takes on before it imports or runs the user's code."""

import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._errors import UsageError
from ..._printable import printable

DEVICES = "CUDA_VISIBLE_DEVICES"

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "FEEDRAIL_THREADS",
)

# What keeps a server's imports from starting threads or the CUDA driver.
_FOR_SERVERS = dict.fromkeys(THREAD_VARIABLES, "1") | {
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}


class RuntimeEnv(NamedTuple):
    """A checked `runtime_env`. Workers with equal ones can share a server."""

    env_vars: tuple[tuple[str, str], ...] = ()
    working_dir: str | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "RuntimeEnv":
        if others := [key for key in given if key not in cls._fields]:
            raise UsageError(
                f"runtime_env takes 'env_vars' and 'working_dir', not {others[0]!r}."
                " Workers use this Python's packages, so install what they need beside Feedrail."
            )
        variables = given.get("env_vars") or {}
        if not isinstance(variables, Mapping):
            raise TypeError("runtime_env['env_vars'] must be a dict of strings")
        for name, value in variables.items():  # values may be secrets, so no message shows them
            if not isinstance(name, str) or not isinstance(value, str):
                raise TypeError(f"runtime_env['env_vars']: {name!r} and its value must be strings")
            if not name or "=" in name or "\0" in name + value:
                raise UsageError(f"runtime_env['env_vars']: {name!r} cannot be set")
        folder = given.get("working_dir")
        if folder is not None:
            if not isinstance(folder, str | os.PathLike):
                raise TypeError("runtime_env['working_dir'] must be the path of a folder")
            if not os.path.isdir(folder):
                name = printable(str(folder))
                raise FileNotFoundError(f"runtime_env['working_dir']: {name} is not a local folder")
            folder = os.path.abspath(folder)
        return cls(tuple(sorted(variables.items())), folder)


class Context(NamedTuple):
    environment: dict[str, str]
    folder: str
    path: list[str]
    arguments: list[str]  # sys.argv, which a module of settings may parse as it is imported
    threads: int = 1

    @classmethod
    def of_server(cls, runtime: RuntimeEnv) -> "Context":
        context = cls._from_here(runtime, _FOR_SERVERS)
        # Most of a fork's time goes into the page table, and a huge page is one entry for 512.
        context.environment.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
        return context

    @classmethod
    def of_worker(cls, runtime: RuntimeEnv, threads: int, devices: str | None) -> "Context":
        asked = dict(runtime.env_vars).get("OMP_NUM_THREADS", "")
        threads = int(asked) if asked.isdecimal() and int(asked) > 0 else threads
        context = cls._from_here(runtime, dict.fromkeys(THREAD_VARIABLES, str(threads)))
        if devices is not None:
            context.environment[DEVICES] = devices
        return context._replace(threads=threads)

    @classmethod
    def _from_here(cls, runtime: RuntimeEnv, defaults: Mapping[str, str]) -> "Context":
        variables = dict(runtime.env_vars)
        here = "/"
        with contextlib.suppress(FileNotFoundError):
            here = os.getcwd()
        folder = runtime.working_dir or here
        first = [runtime.working_dir, *variables.get("PYTHONPATH", "").split(os.pathsep)]
        path = [os.path.join(folder, entry) for entry in first if entry]
        path += [os.path.normpath(os.path.join(here, entry)) for entry in sys.path]
        return cls({**os.environ, **defaults, **variables}, folder, path, list(sys.argv))

    def replace(self, previous: "Context") -> None:
        """Moves this process on from `previous`, and keeps what its imports have set since."""
        for name in previous.environment.keys() - self.environment.keys():
            os.environ.pop(name, None)
        os.environ.update(self.environment.items() - previous.environment.items())
        known = {*previous.path, *self.path}
        sys.path[:] = self.path + [entry for entry in sys.path if entry not in known]
        if self.arguments != previous.arguments:
            sys.argv[:] = self.arguments
        with contextlib.suppress(FileNotFoundError):  # deleted since; threads would carry on too
            os.chdir(self.folder)

    @classmethod
    def inherited(cls) -> "Context":
        """What a child that has just started finds."""
        return cls(dict(os.environ), os.curdir, list(sys.path), list(sys.argv))
