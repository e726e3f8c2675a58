"""Multilayer perceptrons, from bricks and from bare tensors."""

from __future__ import annotations

from bricks import Model, nn, tensor as T
from bricks.graph import Variable

from ..models import MLP, Program, Rule, Weights
from .training import Parameters, as_parameters, trainer

Graph = tuple[list[Variable], Variable, Parameters]


def mlp(model: MLP, weights: Weights, rule: Rule) -> Program:
    return trainer(*(from_tensors if model.bare else from_bricks)(model, weights), rule)


def from_bricks(model: MLP, weights: Weights, inputs: tuple[Variable, Variable] | None = None) -> Graph:
    x, y = inputs or (T.matrix("features"), T.lvector("targets"))
    activation = {"tanh": nn.Tanh, "relu": nn.Rectifier}[model.activation]
    network = nn.MLP([*(activation() for _ in model.dims[2:]), nn.Softmax()], model.dims)
    loss = nn.CategoricalCrossEntropy().apply(y, network.apply(x))
    graph = Model(loss)
    graph.set_parameter_values(weights)
    return [x, y], loss, graph.get_parameter_dict()


def from_tensors(model: MLP, weights: Weights) -> Graph:
    x, y, p = T.matrix("features"), T.lvector("targets"), as_parameters(weights)
    activation = {"tanh": T.tanh, "relu": T.nnet.relu}[model.activation]
    h = x
    for i, (matrix, bias) in enumerate(model.layers()):
        h = T.dot(activation(h) if i else h, p[matrix]) + p[bias]
    return [x, y], -T.log(T.nnet.softmax(h))[T.arange(y.shape[0]), y].mean(), p
