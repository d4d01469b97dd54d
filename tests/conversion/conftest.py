import pytest


@pytest.fixture(params=["threads", "processes"])
def compute(request):
    """Where a user's function runs."""
    return request.param
