"""Train an MLP on scikit-learn's 8 × 8 digits, and print its accuracy on held-out images.

Stop it at any time with Ctrl-C, and continue with `bricks resume digits.bricks`.
"""

import argparse

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from bricks import MainLoop, Model, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.data import DataStream, IndexableDataset, SequentialScheme, ShuffledScheme
from bricks.extensions import (
    Checkpoint,
    DatasetEvaluator,
    DataStreamMonitoring,
    FinishAfter,
    Printing,
    ProgressBar,
    TrainingDataMonitoring,
)
from bricks.nn import MLP, CategoricalCrossEntropy, MisclassificationRate, Rectifier, Softmax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--checkpoint", default="digits.bricks")
options = parser.parse_args()

images, labels = load_digits(return_X_y=True)
images = (images / 16).astype("float32")
train_x, test_x, train_y, test_y = train_test_split(images, labels, test_size=0.2, random_state=0)
train = IndexableDataset({"features": train_x, "targets": train_y})
test = IndexableDataset({"features": test_x, "targets": test_y})
train_stream = DataStream(train, iteration_scheme=ShuffledScheme(train.num_examples, batch_size=32))
test_stream = DataStream(test, iteration_scheme=SequentialScheme(test.num_examples, batch_size=256))

# Each input is fed from the source that has its name.
x, y = T.matrix("features"), T.lvector("targets")
mlp = MLP([Rectifier(), Softmax()], dims=[64, 128, 10])
mlp.initialize()
probabilities = mlp.apply(x)
cost = CategoricalCrossEntropy().apply(y, probabilities).copy("cost")
accuracy = (1 - MisclassificationRate().apply(y, probabilities)).copy("accuracy")

model = Model(cost)
MainLoop(
    GradientDescent(cost=cost, parameters=model.parameters, step_rule=Adam()),
    train_stream,
    model=model,
    extensions=[
        FinishAfter(after_n_epochs=options.epochs),
        TrainingDataMonitoring([cost], prefix="train", after_epoch=True),
        DataStreamMonitoring([cost, accuracy], test_stream, prefix="test"),
        ProgressBar(),
        Printing(after_epoch=False, every_n_epochs=10),
        Checkpoint(options.checkpoint),
    ],
).run()

print(f"Held-out accuracy: {DatasetEvaluator([accuracy]).evaluate(test_stream)['accuracy']:.1%}")
