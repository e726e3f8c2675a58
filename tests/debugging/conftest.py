import pytest

from bricks import config


@pytest.fixture(params=["numpy", config.backend])
def backend(request):
    with config.override(backend=request.param):
        yield
