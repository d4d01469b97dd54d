import subprocess
import sys
from pathlib import Path

import pytest

from storage.fixtures import bucket, offline, server  # noqa: F401

BUILD = Path(__file__).parents[3] / "build" / "dev"
TOOLS = Path(sys.executable).parent


def cmake(*arguments):
    done = subprocess.run([TOOLS / "cmake", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="session")
def install():
    """Installs from the checkout's own build, so that the engine is not compiled again."""
    if not (BUILD / "libfeedrail.a").exists():
        pytest.skip("needs the build that `make build` leaves")
    return lambda *arguments: cmake("--install", BUILD, *arguments)


@pytest.fixture(scope="session")
def prefix(install, tmp_path_factory):
    """The C++ package, moved after it was installed."""
    folder = tmp_path_factory.mktemp("package")
    install("--component", "cpp", "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved")


@pytest.fixture(scope="session")
def build_project(prefix, tmp_path_factory):
    """Builds an outside project against the package, and returns its build folder."""

    def build(source):
        folder = tmp_path_factory.mktemp("outside")
        generator = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={TOOLS / 'ninja'}"]
        settings = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
        cmake("-S", source, "-B", folder, *generator, *settings)
        cmake("--build", folder)
        return folder

    return build
