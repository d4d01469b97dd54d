import pytest

from feedrail._backends.ray.shares import even_share

NODES = [{"CPU": 16}, {"CPU": 6, "GPU": 2}, {}]


@pytest.fixture
def on_the_cluster():
    """These need no cluster."""


@pytest.mark.parametrize(
    ("workers", "gpus", "share"),
    [
        (1, 0, 16),
        (2, 0, 8),
        (3, 0, 6),
        (4, 0, 5),
        (22, 0, 1),
        (33, 0, 0.666),
        (1, 1, 6),
        (2, 1, 3),
        (3, 1, 0),
        (6, 1 / 3, 1),
    ],
)
def test_workers_get_the_largest_share_that_fits_the_nodes(workers, gpus, share):
    assert even_share(NODES, workers, gpus) == share
