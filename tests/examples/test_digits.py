"""The digits example, run as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path

from bricks.serialization import load_parameters

SCRIPT = Path(__file__).parents[2] / "examples" / "digits.py"


def test_the_digits_example_learns_and_saves(tmp_path):
    result = subprocess.run([sys.executable, SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert float(re.search(r"Held-out accuracy: (.*)%", result.stdout)[1]) >= 95
    assert load_parameters(tmp_path / "digits.bricks")["/mlp/linear_0.W"].shape == (64, 128)
