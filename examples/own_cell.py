"""Write a recurrent cell of your own, and train it to add the two marked numbers in a sequence."""

import argparse

import numpy as np

from bricks import MainLoop, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.core import Initializable
from bricks.data import DataStream, IndexableDataset, SequentialScheme, ShuffledScheme
from bricks.extensions import DatasetEvaluator, FinishAfter, Printing, TrainingDataMonitoring
from bricks.nn import BaseRecurrent, Linear, RecurrentLayer, SquaredError, apply_mask, recurrent


class MinimalGatedUnit(BaseRecurrent, Initializable):
    """One gate both chooses what the candidate sees of the state, and how much of the state it replaces."""

    def __init__(self, dim, **kwargs):
        super().__init__(**kwargs)
        self.dim = dim
        self.children = [Linear(dim, dim, use_bias=False, name=name) for name in ("gate", "candidate")]

    def get_dim(self, name):
        return 0 if name == "mask" else self.dim

    @recurrent(sequences=["inputs", "gate_inputs", "mask"], states=["states"], outputs=["states"])
    def apply(self, inputs, gate_inputs, states, mask=None):
        to_gate, to_candidate = self.children
        gate = T.sigmoid(gate_inputs + to_gate.apply(states))
        candidate = T.tanh(inputs + to_candidate.apply(gate * states))
        return apply_mask(mask, states + gate * (candidate - states), states)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--length", type=int, default=30)
options = parser.parse_args()
rng = np.random.default_rng(0)


def sums(count, scheme):
    numbers = rng.random((count, options.length))
    marks = rng.permuted(np.tile(np.arange(options.length) < 2, (count, 1)), axis=1)
    sources = {"items": np.stack([numbers, marks], axis=2), "total": (numbers * marks).sum(axis=1, keepdims=True)}
    return DataStream(IndexableDataset(sources), iteration_scheme=scheme(count, batch_size=32))


layer, output = RecurrentLayer(MinimalGatedUnit(32), input_dim=2), Linear(32, 1)
layer.initialize()
output.initialize()
states = layer.apply(T.tensor3("items").swapaxes(0, 1))  # Recurrent bricks take (time, batch, features).
error = SquaredError().apply(T.matrix("total"), output.apply(states[-1])).copy("error")

MainLoop(
    GradientDescent(cost=error, step_rule=Adam(0.01)),
    sums(4000, ShuffledScheme),
    extensions=[
        FinishAfter(after_n_epochs=options.epochs),
        TrainingDataMonitoring([error], prefix="train"),
        Printing(after_training=False),
    ],
).run()

held_out = DatasetEvaluator([error]).evaluate(sums(1000, SequentialScheme))["error"]
print(f"Held-out squared error: {held_out:.4f} (always answering 1 gives {1 / 6:.4f})")
