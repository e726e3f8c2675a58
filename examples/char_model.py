"""Train an LSTM to predict the next character of a text file, and print what it writes as it learns.

Stop it at any time with Ctrl-C, and continue with `bricks resume char_model.bricks`.
"""

import argparse
from pathlib import Path

import numpy as np

from bricks import MainLoop, Model, function, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.data import IndexableDataset
from bricks.extensions import (
    Checkpoint,
    DatasetEvaluator,
    DataStreamMonitoring,
    FinishAfter,
    Printing,
    ProgressBar,
    SharedVariableModifier,
    SimpleExtension,
    TrainingDataMonitoring,
)
from bricks.nn import LSTM, CarriedState, LookupFeedback, Readout, SequenceGenerator, SoftmaxEmitter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="a UTF-8 text file, whose last twentieth is held out")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--dim", type=int, default=256)
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--length", type=int, default=64, help="the number of steps that a gradient goes back")
parser.add_argument("--checkpoint", default="char_model.bricks")
options = parser.parse_args()

text = options.text.read_text(encoding="utf-8")
if len(text) < 20 * options.batch_size:
    parser.error(f"The text needs at least {20 * options.batch_size} characters at this batch size.")
alphabet = sorted(set(text))
code_of = {character: code for code, character in enumerate(alphabet)}
codes = np.array([code_of[character] for character in text])


def windows(codes, batch_size, length):
    """The text cut into `batch_size` columns, read `length` rows at a time, so that each batch continues the last."""
    columns = codes[: len(codes) // batch_size * batch_size].reshape(batch_size, -1).T
    batches = [columns[start : start + length].copy() for start in range(0, len(columns), length)]
    return IndexableDataset({"characters": batches, "first": np.arange(len(batches)) == 0}).get_example_stream()


held_out = len(codes) // 20
train_stream = windows(codes[:-held_out], options.batch_size, options.length)
# Validation starts each batch from the initial state, so it reads long windows.
valid_stream = windows(codes[-held_out:], options.batch_size, 1000)

feedback = LookupFeedback(len(alphabet), 32)
readout = Readout(SoftmaxEmitter(), feedback, source_names=["states"], readout_dim=len(alphabet))
generator = SequenceGenerator(readout, LSTM(options.dim))
generator.initialize()
carry = CarriedState(options.batch_size, restart=T.bscalar("first"))
loss = generator.cost_matrix(T.lmatrix("characters"), carry=carry).mean().copy("loss")


class PrintSample(SimpleExtension):
    def __init__(self, **triggers):
        super().__init__(**triggers)
        # As an attribute, the function has its random state saved in checkpoints.
        self.sample = function([], generator.generate(n_steps=300, batch_size=1, as_dict=True)["outputs"][:, 0])

    def do(self, which_callback, *args):
        print("".join(alphabet[code] for code in self.sample()), end="\n\n")


adam = Adam(0.01)
batches = options.epochs * train_stream.dataset.num_examples
MainLoop(
    GradientDescent(cost=loss, step_rule=adam),
    train_stream,
    model=Model(loss),
    extensions=[
        FinishAfter(after_n_epochs=options.epochs),
        SharedVariableModifier(adam.learning_rate, lambda done: 0.01 * (1 - done / batches)),
        TrainingDataMonitoring([loss], prefix="train"),
        DataStreamMonitoring([loss], valid_stream, prefix="valid"),
        ProgressBar(),
        Printing(after_training=False),
        PrintSample(after_epoch=True),
        Checkpoint(options.checkpoint),
    ],
).run()

print(f"Validation loss: {DatasetEvaluator([loss]).evaluate(valid_stream)['loss']:.3f} nats per character")
