"""Runs a script with what pages of fragments take for granted: a model, its data, and the file of a finished run."""

import runpy
import sys

import numpy as np

from bricks import MainLoop, Model, config, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.data import DataStream, IndexableDataset, SequentialScheme
from bricks.extensions import Checkpoint, DataStreamMonitoring, FinishAfter
from bricks.nn import MLP, MisclassificationRate, Softmax, Tanh


def a_small_run():
    images = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")
    labels = images[:, :3].argmax(axis=1)
    stream = DataStream(IndexableDataset({"features": images, "targets": labels}), SequentialScheme(12, 6))
    mlp, y = MLP([Tanh(), None], [4, 5, 3]), T.lvector("targets")
    mlp.initialize()
    logits = mlp.apply(T.matrix("features"))
    losses = Softmax().categorical_cross_entropy(y, logits)
    cost = losses.mean().copy("cost")
    error_rate = MisclassificationRate().apply(y, logits).copy("error_rate")
    model = Model(cost)
    extensions = [DataStreamMonitoring([cost], stream, prefix="valid"), FinishAfter(after_n_epochs=1)]
    MainLoop(GradientDescent(cost), stream, model, extensions=[*extensions, Checkpoint("run.bricks")]).run()
    return {
        "images": images,
        "labels": labels,
        **dict.fromkeys(["stream", "train_stream", "valid_stream"], stream),
        "losses": losses,
        "cost": cost,
        "error_rate": error_rate,
        "model": model,
        "W": mlp.children[0].W,
        "accuracy": 1 - error_rate,
        "critic_descent": GradientDescent(cost, parameters=mlp.children[-1].parameters),
        "generator_descent": GradientDescent(cost, parameters=mlp.children[0].parameters),
        "algorithm": GradientDescent(cost, step_rule=Adam()),
    }


if __name__ == "__main__":
    with config.override(backend="numpy"):
        runpy.run_path(sys.argv[1], a_small_run(), "__main__")
