"""The recurrent examples, run briefly as a user runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name, folder, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True).stdout.decode()


def test_the_character_model_learns_a_text_and_prints_samples(tmp_path):
    (tmp_path / "text.txt").write_text("Die Größe der Straße [b]zählt[/b].\n" * 400, encoding="utf-8")
    arguments = ["--dim", "32", "--batch-size", "4", "--length", "20", "--epochs", "2"]
    output = output_of("char_model.py", tmp_path, "text.txt", *arguments)
    assert float(re.search(r"Validation loss: (\S+)", output)[1]) < 0.3
    assert "der Straße [b]zählt" in output


def test_the_reverser_gets_unseen_words_right(tmp_path):
    output = output_of("reverse_words.py", tmp_path, "--batches", "500", "--test-words", "200")
    assert float(re.search(r"exactly right: (.*)%", output)[1]) >= 95


def test_a_cell_of_ones_own_learns_to_add(tmp_path):
    output = output_of("own_cell.py", tmp_path, "--epochs", "4", "--length", "10")
    assert float(re.search(r"squared error: (\S+)", output)[1]) < 0.01
