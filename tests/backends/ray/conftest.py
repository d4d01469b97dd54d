import pytest


@pytest.fixture(autouse=True)
def on_the_cluster(ray_cluster):
    """Datasets choose their back end themselves here."""
