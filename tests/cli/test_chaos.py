"""A run with everything that makes resuming hard, killed again and again."""

import random
import signal
import subprocess
import sys
import time

import numpy as np

from bricks.serialization import load_log, load_parameters
from tests.cli.test_resume import ENVIRONMENT, python
from tests.loop.toys import records

KILLS, LEEWAY = 20, 8
SCRIPT = """
import os, signal, time
import numpy as np
from bricks import MainLoop, Model, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.data import DataStream, IndexableDataset, Mapping, MultiProcessing, ShuffledScheme
from bricks.extensions import *
from bricks.nn import MLP, Dropout, Softmax, Tanh

rng = np.random.default_rng(0)
ready, last = map(int, os.environ.get("WINDOW", "1000000 1000000").split())

def stream(examples):
    x = rng.normal(size=(examples, 5)).astype("float32")
    dataset = IndexableDataset({"x": x, "y": (x[:, :3] + rng.normal(0, 0.5, (examples, 3))).argmax(axis=1)})
    noisy = Mapping(DataStream(dataset, ShuffledScheme(examples, 8)), lambda b: (b[0] + rng.normal(0, 0.1, 5), b[1]))
    return MultiProcessing(noisy, max_store=4, workers=2)

class Window(TrainingExtension):
    # Says when the signal may come, and keeps the run from ending before it has.
    def after_batch(self, batch):
        status = self.main_loop.status
        if status["iterations_done"] >= ready:
            print("ready", flush=True)
        while status["iterations_done"] >= last and not status["batch_interrupt_received"]:
            time.sleep(0.001)

class Draws(TrainingExtension):
    total = 0.0
    def before_training(self):
        np.random.seed(0)
    def after_batch(self, batch):
        self.total += batch["x"].sum() + np.random.rand()
        self.main_loop.log.current_row["total"] = self.total

mlp = MLP([Tanh(), None], [5, 16, 3])
mlp.initialize()
logits = mlp.apply(Dropout(0.2).apply(T.matrix("x")))
cost = Softmax().categorical_cross_entropy(T.lvector("y"), logits).mean().copy("cost")
model = Model(cost)
algorithm = GradientDescent(cost=cost, parameters=model.parameters, step_rule=Adam(0.02))
MainLoop(algorithm, stream(60), model, extensions=[
    Checkpoint("run.bricks", every_n_batches=3, keep_last=2), Draws(), Window(),
    TrainingDataMonitoring([cost], prefix="train", every_n_batches=5),
    CompositeExtension([DataStreamMonitoring([cost], stream(40), prefix="valid")]),
    EarlyStopping("valid_cost", checkpoint_filename="best.bricks", epochs=8),
    FinishAfter(after_n_epochs=200)]).run()
"""


def test_a_run_killed_twenty_times_ends_exactly_as_an_unbroken_one(tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    for folder in (unbroken, broken):
        folder.mkdir()
        (folder / "train.py").write_text(SCRIPT)
    result = python(unbroken, "train.py")
    assert result.returncode == 0, result.stderr
    status = load_log(unbroken / "run.bricks").status
    assert status["epochs_done"] < 200, "it is to stop early"

    rng, command = random.Random(0), [sys.executable, "train.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    for ready in sorted(rng.sample(range(4, status["iterations_done"] - LEEWAY - KILLS), KILLS)):
        number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
        environment = ENVIRONMENT | {"WINDOW": f"{ready} {ready + LEEWAY}"}
        with subprocess.Popen(command, cwd=broken, env=environment, **pipes) as process:
            process.stdout.readline()
            time.sleep(rng.uniform(0, 0.03))
            process.send_signal(number)
            errors = process.communicate(timeout=120)[1]  # This also waits for the workers, which share the pipes.
        assert process.returncode == (143 if number == signal.SIGTERM else -number), errors
        assert " is not " not in errors and " is now " not in errors and "damaged" not in errors, errors
        command = [sys.executable, "-m", "bricks", "resume", "run.bricks"]
    result = python(broken, *command[1:])
    assert result.returncode == 0, result.stderr

    for name in ("run.bricks", "best.bricks"):
        ours, theirs = (load_parameters(folder / name) for folder in (broken, unbroken))
        assert {key: value.tobytes() for key, value in ours.items()} == {k: v.tobytes() for k, v in theirs.items()}
        np.testing.assert_equal(records(load_log(broken / name)), records(load_log(unbroken / name)))
