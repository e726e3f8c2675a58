"""`continue_training`, on a script with a `TrainingAlgorithm` of its own."""

import subprocess
import sys

import pytest

from bricks.algorithms import TrainingAlgorithm
from bricks.serialization import continue_training, load_log
from tests.cli.test_resume import ENVIRONMENT

SCRIPT = """
import sys
from bricks import MainLoop
from bricks.algorithms import TrainingAlgorithm
from bricks.extensions import Checkpoint, FinishAfter

class Summing(TrainingAlgorithm):
    total = 0
    def initialize(self):
        pass
    def process_batch(self, batch):
        self.total += batch["x"]
        print(self.total)

extensions = [FinishAfter(after_n_batches=int(sys.argv[-1])), Checkpoint("run.bricks")]
MainLoop(Summing(), [{"x": 1}, {"x": 10}, {"x": 100}], extensions=extensions).run()
"""


def test_continue_training_goes_on_from_the_next_batch(tmp_path, capsys):
    (tmp_path / "train.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "train.py", "2"], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, check=True)
    continue_training(tmp_path / "run.bricks", ["4"])
    assert capsys.readouterr().out.split() == ["111", "112"]
    assert load_log(tmp_path / "run.bricks").status["iterations_done"] == 4


def test_an_algorithm_must_define_its_two_methods():
    with pytest.raises(TypeError, match=r"initialize.*process_batch"):
        TrainingAlgorithm()
