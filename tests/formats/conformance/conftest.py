import pytest

from formats.conformance.formats import FORMATS
from formats.conformance.rows import LARGE, SMALL, Stored
from storage.fixtures import bucket, offline, server  # noqa: F401


@pytest.fixture(params=FORMATS, ids=lambda form: form.name)
def form(request):
    return request.param


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """Writes each format's files once."""
    kept = {}

    def get(form, shape):
        if (form.name, shape) not in kept:
            folder = form.write(tmp_path_factory.mktemp("rows") / "my data", *shape)
            kept[form.name, shape] = Stored(form, folder, list(range(sum(shape.counts))))
        return kept[form.name, shape]

    return get


@pytest.fixture
def large(form, written):
    return written(form, LARGE)


@pytest.fixture
def small(form, written):
    return written(form, SMALL)
