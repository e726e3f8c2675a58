"""`make test-cuda` runs these on the emulated GPU, and `make gpu-check` on a real one."""

import sys

import pytest

from bricks import config

collect_ignore = ["emulator", "check.py", "compiling.py"]


@pytest.fixture(autouse=True)
def on_cuda():
    assert config.backend == "cuda", "Run these with make test-cuda or make gpu-check."


@pytest.fixture
def finding_races(monkeypatch):
    if building := sys.modules.get("tests.cuda.emulator.building"):
        monkeypatch.setattr(building, "flags", [building.FIND_RACES])


@pytest.fixture
def gpu():
    """The emulated GPU, for tests that look inside it."""
    if "sitecustomize" not in sys.modules or "tests.cuda.emulator" not in sys.modules:
        pytest.skip("needs the emulated GPU")
    gpu = sys.modules["tests.cuda.emulator"].gpu
    before = gpu.capacity, gpu.backwards
    yield gpu
    gpu.capacity, gpu.backwards = before
