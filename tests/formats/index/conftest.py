import pytest

from storage.fixtures import bucket, offline, server  # noqa: F401


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """The folder of the user's index, empty at first."""
    home = tmp_path_factory.mktemp("caches")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home / "feedrail"
