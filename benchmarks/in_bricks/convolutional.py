"""Convolutional nets. The size of the images is declared, and that of the batch left open."""

from __future__ import annotations

from bricks import Model, nn, tensor as T
from bricks.graph import Variable

from ..convolutional_models import CLASSES, EPSILON, LeNet, ResNet, Unit
from ..models import Program, Rule, Weights
from .training import trainer


def _images(model: LeNet | ResNet) -> Variable:
    return T.tensor4("features", shape=(None, model.channels, model.size, model.size))


def _classifier(images: Variable, logits: Variable, weights: Weights, rule: Rule) -> Program:
    labels = T.lvector("targets")
    loss = nn.Softmax().categorical_cross_entropy(labels, logits).mean()
    graph = Model(loss)
    graph.set_parameter_values(weights, exclude=lambda path: ".population_" in path)
    return trainer([images, labels], loss, graph.get_parameter_dict(), rule)


def lenet(model: LeNet, weights: Weights, rule: Rule) -> Program:
    layers = []
    for i, count in enumerate(model.filters):
        layers += [nn.Convolutional(model.filter_size, count, filter_flip=False, name=f"conv_{i}")]
        layers += [nn.Rectifier(), nn.MaxPooling(2)]
    x = _images(model)
    features = nn.Flattener().apply(nn.ConvolutionalSequence(layers, model.channels, name="features").apply(x))
    return _classifier(x, nn.MLP([nn.Rectifier(), None], [None, model.hidden, CLASSES]).apply(features), weights, rule)


def _unit(unit: Unit, x: Variable) -> Variable:
    options = {"step": unit.step, "border_mode": "half", "use_bias": False, "filter_flip": False}
    layers = [
        nn.Convolutional(unit.filter_size, unit.outputs, name="conv", **options),
        nn.SpatialBatchNormalization(epsilon=EPSILON, name="norm"),
    ]
    return nn.ConvolutionalSequence(layers, unit.inputs, name=unit.path[1:]).apply(x)


def resnet(model: ResNet, weights: Weights, rule: Rule) -> Program:
    x = _images(model)
    h = T.relu(_unit(model.stem(), x))
    for first, second, shortcut in model.blocks():
        h = T.relu(_unit(second, T.relu(_unit(first, h))) + (_unit(shortcut, h) if shortcut else h))
    return _classifier(x, nn.Linear(model.widths[-1], CLASSES).apply(h.mean((2, 3))), weights, rule)
