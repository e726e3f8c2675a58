"""Train a net with two convolutions on Fashion-MNIST, and print its accuracy on the test images.

Stop it at any time with Ctrl-C, and continue with `bricks resume fashion_mnist.bricks`.
"""

import argparse
import math

from bricks import MainLoop, Model, nn, tensor as T
from bricks.algorithms import AdamW, GradientDescent, schedules
from bricks.data import DataStream, FashionMNIST, SequentialScheme, ShuffledScheme
from bricks.extensions import (
    Checkpoint,
    DatasetEvaluator,
    DataStreamMonitoring,
    FinishAfter,
    Printing,
    ProgressBar,
    TrainingDataMonitoring,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="the folder with the four .gz files; by default they are found or downloaded")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--examples", type=int, help="use only so many images of each set")
parser.add_argument("--checkpoint", default="fashion_mnist.bricks")
options = parser.parse_args()


def stream(which_set, scheme):
    images = FashionMNIST((which_set,), slice(options.examples), path=options.data, download=options.data is None)
    return DataStream.default_stream(images, iteration_scheme=scheme(images.num_examples, options.batch_size)), images


def stage(filters, name):
    convolution = nn.Convolutional((3, 3), filters, border_mode="half", use_bias=False)
    layers = [convolution, nn.SpatialBatchNormalization(), nn.Rectifier(), nn.MaxPooling((2, 2))]
    return nn.ConvolutionalSequence(layers, name=name)


(train_stream, train), (test_stream, _) = stream("train", ShuffledScheme), stream("test", SequentialScheme)

features = nn.ConvolutionalSequence([stage(32, "first"), stage(64, "second")], num_channels=1, image_size=(28, 28))
head = nn.MLP([nn.Rectifier(), nn.Softmax()], dims=[math.prod(features.get_dim("output")), 128, 10])
network = nn.Sequence([features, nn.Flattener(), nn.Dropout(0.25), head], name="network")
network.initialize()

# The training step uses dropout and batch statistics, and keeps the running averages that monitoring then uses.
labels, probabilities = T.lmatrix("targets").flatten(), network.apply(T.tensor4("features"))
cost = nn.CategoricalCrossEntropy().apply(labels, probabilities).copy("cost")
accuracy = (1 - nn.MisclassificationRate().apply(labels, probabilities)).copy("accuracy")

steps = options.epochs * math.ceil(train.num_examples / options.batch_size)
rate = schedules.warm_up(schedules.cosine(2e-3, steps), max(steps // 20, 1))
MainLoop(
    GradientDescent(cost=cost, step_rule=AdamW(rate)),
    train_stream,
    model=Model(cost),
    extensions=[
        FinishAfter(after_n_epochs=options.epochs),
        TrainingDataMonitoring([cost], prefix="train"),
        DataStreamMonitoring([cost, accuracy], test_stream, prefix="test", before_first_epoch=False),
        ProgressBar(),
        Printing(after_training=False),
        Checkpoint(options.checkpoint),
    ],
).run()

print(f"Test accuracy: {DatasetEvaluator([accuracy]).evaluate(test_stream)['accuracy']:.2%}")
