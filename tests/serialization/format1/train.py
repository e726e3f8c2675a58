"""The script that wrote stopped.zip, as ``python train.py 7``. That file is never written again."""

import signal
import sys

import numpy as np

from bricks import MainLoop, Model, config, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.data import DataStream, IndexableDataset, ShuffledScheme
from bricks.extensions import Checkpoint, FinishAfter, TrainingDataMonitoring, TrainingExtension
from bricks.nn import Linear


class Counter(TrainingExtension):
    def __init__(self, stop):
        super().__init__()
        self.stop, self.total = stop, 0.0

    def after_batch(self, batch):
        self.total += float(batch["y"].sum())
        self.main_loop.log.current_row["total"] = self.total
        if self.main_loop.status["iterations_done"] == self.stop:
            signal.raise_signal(signal.SIGTERM)


def main(stop):
    config.backend = "numpy"
    x = np.arange(20, dtype="float32").reshape(10, 2) / 16
    stream = DataStream(IndexableDataset({"x": x, "y": x[:, :1] * 2 - 1}), ShuffledScheme(10, 2))
    linear = Linear(2, 1)
    linear.initialize()
    linear.W.set_value([[0.5], [-0.5]])
    cost = ((linear.apply(T.matrix("x")) - T.matrix("y")) ** 2).mean().copy("cost")
    algorithm = GradientDescent(cost=cost, parameters=Model(cost).parameters, step_rule=Adam(0.1))
    extensions = [
        Counter(stop),
        TrainingDataMonitoring([cost]),
        FinishAfter(after_n_epochs=3),
        Checkpoint("run.bricks"),
    ]
    MainLoop(algorithm, stream, Model(cost), extensions=extensions).run()


if __name__ == "__main__":
    main(int(sys.argv[1]))
