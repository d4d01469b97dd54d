"""A cache folder of a test's own, and what is staged in it."""

import pytest


@pytest.fixture(autouse=True, name="cache_home")
def own_cache_home(tmp_path_factory, monkeypatch):
    """The user's cache folder, for this process and those that it starts."""
    caches = tmp_path_factory.mktemp("caches")
    monkeypatch.setenv("XDG_CACHE_HOME", str(caches))
    return caches / "feedrail"


def entries(folder):
    return sorted(folder.rglob("*.rows"))
