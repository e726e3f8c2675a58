"""Settings from the environment."""

from pathlib import Path

import pytest

from bricks.config import Config


@pytest.mark.parametrize(
    ("variable", "text", "name", "value"),
    [
        ("BRICKS_BACKEND", "numpy", "backend", "numpy"),
        ("BRICKS_FLOATX", "float64", "floatX", "float64"),
        ("BRICKS_THREADS", "3", "threads", 3),
        ("BRICKS_CACHE", "built", "cache", Path("built").absolute()),
        ("BRICKS_SEED", "0", "seed", 0),
        ("BRICKS_PROFILE", "1", "profile", True),
        ("BRICKS_PROFILE", "0", "profile", False),
    ],
)
def test_a_variable_sets_its_attribute(variable, text, name, value, monkeypatch):
    monkeypatch.setenv(variable, text)
    assert getattr(Config(), name) == value


@pytest.mark.parametrize(("name", "text"), [("floatX", "float16"), ("threads", "0"), ("seed", "-1")])
def test_a_bad_value_names_its_variable(name, text, monkeypatch):
    monkeypatch.setenv(f"BRICKS_{name.upper()}", text)
    with pytest.raises(ValueError, match=f"BRICKS_{name.upper()} cannot be '{text}'"):
        getattr(Config(), name)
