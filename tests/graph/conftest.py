import pytest

from bricks import config


@pytest.fixture(params=["numpy", config.backend])
def backend(request):
    """Runs a test on the oracle, and on the back end that BRICKS_BACKEND names."""
    with config.override(backend=request.param):
        yield request.param


@pytest.fixture
def oracle():
    """For tests of the graph alone, which gain nothing from a C compiler."""
    with config.override(backend="numpy"):
        yield
