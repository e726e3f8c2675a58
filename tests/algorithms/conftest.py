import pytest

from bricks import config


@pytest.fixture
def without_compiling(monkeypatch):
    monkeypatch.setattr(config, "backend", "numpy")
