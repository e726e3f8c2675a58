"""A user's script: `python train.py MODEL`. With PAUSE set, it waits for a line of input in its second epoch."""

import os
import sys

import numpy as np

from bricks import MainLoop, Model, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.data import DataStream, IndexableDataset, ShuffledScheme
from bricks.extensions import Checkpoint, FinishAfter, TrainingDataMonitoring, TrainingExtension
from bricks.nn import LSTM, MLP, Convolutional, Linear, MaxPooling, Rectifier, Softmax, Tanh


def initialized(brick):
    brick.initialize()
    return brick


def mlp(images):
    return initialized(MLP([Tanh(), Tanh()], [36, 32, 16])).apply(images.flatten(2))


def lstm(images):
    rows = initialized(Linear(6, 64)).apply(images[:, 0].swapaxes(0, 1))
    return initialized(LSTM(16)).apply(rows)[0][-1]


def convolutional(images):
    maps = Rectifier().apply(initialized(Convolutional((3, 3), 4, 1)).apply(images))
    return MaxPooling((2, 2)).apply(maps).flatten(2)


MODELS = {model.__name__: model for model in (mlp, lstm, convolutional)}


class Pause(TrainingExtension):
    def before_batch(self, batch):
        if "PAUSE" in os.environ and self.main_loop.status["iterations_done"] == 13:
            print("paused", flush=True)
            sys.stdin.readline()


def main_loop(name):
    labels = np.arange(200) % 2
    images = np.random.default_rng(0).normal(labels[:, None, None, None] - 0.5, size=(200, 1, 6, 6))
    stream = DataStream(IndexableDataset({"x": images, "y": labels}), ShuffledScheme(200, 20))
    scores = initialized(Linear(16, 2, name="readout")).apply(MODELS[name](T.tensor4("x")))
    cost = Softmax().categorical_cross_entropy(T.lvector("y"), scores).mean().copy("cost")
    model = Model(cost)
    algorithm = GradientDescent(cost=cost, parameters=model.parameters, step_rule=Adam(0.01))
    monitor = TrainingDataMonitoring([cost], after_epoch=True)
    extensions = [monitor, Pause(), Checkpoint("run.bricks"), FinishAfter(after_n_epochs=5)]
    return MainLoop(algorithm, stream, model, extensions=extensions)


if __name__ == "__main__":
    main_loop(sys.argv[1]).run()
