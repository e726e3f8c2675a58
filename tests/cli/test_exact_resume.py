"""A compiled model, stopped by another process's SIGTERM and resumed from the command line."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from bricks.serialization import load_log, load_parameters
from tests.cli.test_resume import ENVIRONMENT, python, resume
from tests.loop.toys import records

SCRIPT = """
import os, sys
import numpy as np
from bricks import MainLoop, Model, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.data import DataStream, IndexableDataset, Mapping, ShuffledScheme
from bricks.extensions import *
from bricks.nn import MLP, CategoricalCrossEntropy, Dropout, Softmax, Tanh

rng = np.random.default_rng(0)
features = rng.normal(size=(50, 5)).astype("float32")
dataset = IndexableDataset({"x": features, "y": features[:, :3].argmax(axis=1)})

def pause(place, status):
    if os.environ.get("PAUSE") == f"{place} {status['iterations_done']}":
        print("paused", file=sys.stderr, flush=True)
        sys.stdin.readline()

class Pause(TrainingExtension):
    def before_batch(self, batch):
        pause("training", self.main_loop.status)

def noisy(place):
    def add_noise(batch):
        pause(place, loop.status)
        return batch[0] + rng.normal(0, 0.1, batch[0].shape), batch[1]
    return Mapping(DataStream(dataset, iteration_scheme=ShuffledScheme(50, 8)), add_noise)

mlp = MLP([Tanh(), Softmax()], [5, 7, 3])
mlp.initialize()
cost = CategoricalCrossEntropy().apply(T.lvector("y"), mlp.apply(Dropout(0.1).apply(T.matrix("x"))))
cost.name = "cost"
model = Model(cost)
algorithm = GradientDescent(cost=cost, parameters=model.parameters, step_rule=Adam(0.05))
loop = MainLoop(algorithm, noisy("reading"), model=model, extensions=[
    Checkpoint("run.bricks"), Pause(), FinishAfter(after_n_epochs=4),
    DataStreamMonitoring([cost], noisy("validation"), prefix="valid"),
    TrainingDataMonitoring([cost, algorithm.total_gradient_norm], prefix="train", after_epoch=True),
    Printing(), ProgressBar()])
loop.run()
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "train.py").write_text(SCRIPT)
    result = python(folder, "train.py")
    assert result.returncode == 0, result.stderr
    return folder / "run.bricks"


@pytest.mark.parametrize(
    ("pause", "stopped_at"),
    [("training 9", 10), ("training 13", 14), ("validation 14", 14)],
    ids=["mid-epoch", "last batch", "in validation"],
)
def test_a_run_with_shuffling_adam_and_dropout_resumes_bit_identically(pause, stopped_at, unbroken, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    path, environment = tmp_path / "run.bricks", ENVIRONMENT | {"PAUSE": pause}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "train.py"], cwd=tmp_path, env=environment, text=True, **pipes) as process:
        assert "paused\n" in process.stderr
        process.send_signal(signal.SIGTERM)
        assert "SIGTERM: stopping after this batch.\n" in process.stderr
        _, errors = process.communicate("\n", timeout=120)
    assert process.returncode == 143, errors
    assert load_log(path).status["iterations_done"] == stopped_at
    assert "valid_cost" not in load_log(path).get(stopped_at, {})

    result = resume(tmp_path, path)
    assert result.returncode == 0, result.stderr
    assert " is not " not in result.stderr and " is now " not in result.stderr
    weights, log = load_parameters(path), load_log(path)
    assert len(weights) == 4 and log[28]["valid_cost"] < log[0]["valid_cost"] / 2
    np.testing.assert_equal(weights, load_parameters(unbroken))
    assert records(log) == records(load_log(unbroken))
