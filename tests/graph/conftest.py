import pytest

from bricks import config


@pytest.fixture(params=["numpy", "c"])
def backend(request):
    """Runs a test once on each back end."""
    with config.override(backend=request.param):
        yield request.param


@pytest.fixture
def oracle():
    """For tests of the graph alone, which gain nothing from a C compiler."""
    with config.override(backend="numpy"):
        yield
