"""Ordinary models, written as the manual suggests. Every size of a batch is left open."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bricks import Model, Rop, config, function, grad, nn, scan, shared, tensor as T
from bricks.graph import WEIGHT, Variable, add_role

from .. import zoo_models as zoo
from ..convolutional_models import EPSILON
from ..models import Program, Rule, Weights
from .training import trainer

# The inputs, the targets, the prediction and the loss.
Graph = tuple[list[Variable], list[Variable], Variable, Variable]


def _program(write: Callable[[Any], Graph]) -> Callable[[zoo.Zoo, Weights, Rule], Program]:
    def build(model: zoo.Zoo, weights: Weights, rule: Rule) -> Program:
        usual, config.floatX = config.floatX, model.dtype
        try:
            inputs, targets, prediction, loss = write(model)
            graph = Model(loss)
            graph.set_parameter_values(weights, exclude=lambda path: ".population_" in path)
            if model.inference:
                return Program(function(inputs, prediction), dict)
            return trainer(inputs + targets, loss, graph.get_parameter_dict(), rule)
        finally:
            config.floatX = usual

    return build


def _classifier(inputs: list[Variable], logits: Variable) -> Graph:
    labels, softmax = T.lvector("labels"), nn.Softmax()
    return inputs, [labels], softmax.apply(logits), softmax.categorical_cross_entropy(labels, logits).mean()


def _mlp(model: zoo.Dense, x: Variable) -> Variable:
    return nn.MLP([nn.Tanh(), nn.Tanh(), None], model.dims()).apply(x)


def _lstm(inputs: int, dim: int, name: str | None = None) -> nn.RecurrentLayer:
    return nn.RecurrentLayer(nn.LSTM(dim, peepholes=False), inputs, name=name)


@_program
def embedding(model: zoo.Embedding) -> Graph:
    words, candidates = T.lvector("words"), T.lmatrix("candidates")
    vectors = nn.LookupTable(model.words, model.width, name="words").apply(words)
    neighbours = nn.LookupTable(model.words, model.width, name="neighbours")
    scores = (neighbours.apply(candidates) * vectors[:, None]).sum(axis=2)
    loss = (T.softplus(-scores[:, 0]) + T.softplus(scores[:, 1:]).sum(axis=1)).mean()
    return [words], [candidates], (vectors @ neighbours.W.T).argmax(axis=1), loss


def _viterbi(scores: Variable, transitions: Variable) -> Variable:
    def forward(score: Variable, best: Variable) -> list[Variable]:
        paths = best[:, :, None] + transitions
        return [paths.max(axis=1) + score, paths.argmax(axis=1)]

    (best, pointers), _ = scan(forward, scores[1:], [scores[0], None])
    last = best[-1].argmax(axis=1)
    earlier, _ = scan(lambda pointer, tag: pointer[T.arange(tag.shape[0]), tag], pointers, last, go_backwards=True)
    return T.concatenate([earlier[::-1], last[None]])


@_program
def tagger(model: zoo.Tagger) -> Graph:
    words, tags = T.lmatrix("words"), T.lmatrix("tags")
    vectors = nn.LookupTable(model.words, model.width, name="words").apply(words)
    states, _ = nn.Bidirectional(_lstm(model.width, model.width)).apply(vectors)
    scores = nn.Linear(2 * model.width, model.tags, name="scores").apply(states)
    transitions = shared(np.zeros((model.tags, model.tags), "float32"), name="transitions")
    add_role(transitions, WEIGHT)

    def forward(score: Variable, total: Variable) -> Variable:
        return T.logsumexp(total[:, :, None] + transitions, axis=1) + score

    totals, _ = scan(forward, scores[1:], scores[0])
    gold = T.take_along_axis(scores, tags[:, :, None], axis=2).sum() + transitions[tags[:-1], tags[1:]].sum()
    loss = (T.logsumexp(totals[-1], axis=1).sum() - gold) / tags.shape[1]
    return [words], [tags], _viterbi(scores, transitions), loss


@_program
def autoencoder(model: zoo.Autoencoder) -> Graph:
    frames = T.tensor3("frames")
    code = _lstm(model.features, model.width, "encoder").apply(frames)[0][-1]
    states, _ = _lstm(model.width, model.width, "decoder").apply(T.repeat(code[None], frames.shape[0], axis=0))
    rebuilt = T.sigmoid(nn.Linear(model.width, model.features, name="frames").apply(states))
    return [frames], [], rebuilt, T.sqr(rebuilt - frames).sum(axis=2).mean()


def _convolution(size: int, filters: int, name: str, **options: Any) -> nn.Convolutional:
    return nn.Convolutional(size, filters, border_mode="half", filter_flip=False, name=name, **options)


@_program
def separable(model: zoo.Separable) -> Graph:
    h = images = T.tensor4("images")
    for path, inputs, outputs, size, step, groups in model.layers():
        layers = [
            _convolution(size, outputs, "conv", step=step, groups=groups, use_bias=False),
            nn.SpatialBatchNormalization(epsilon=EPSILON, name="norm"),
            nn.Rectifier(),
        ]
        h = nn.ConvolutionalSequence(layers, inputs, name=path[1:]).apply(h)
    return _classifier([images], nn.Linear(outputs, zoo.CLASSES).apply(h.mean(axis=(2, 3))))


@_program
def unet(model: zoo.UNet) -> Graph:
    def pair(x: Variable, inputs: int, width: int, name: str) -> Variable:
        layers = [_convolution(3, width, "conv_0"), nn.Rectifier(), _convolution(3, width, "conv_1"), nn.Rectifier()]
        return nn.ConvolutionalSequence(layers, inputs, name=name).apply(x)

    def stage(x: Variable, inputs: int, level: int) -> Variable:
        width = model.width << level
        x = pair(x, inputs, width, f"down_{level}")
        if level == model.depth:
            return x
        enlarge = nn.ConvolutionalTranspose(2, width, 2 * width, step=2, filter_flip=False, name=f"enlarge_{level}")
        below = enlarge.apply(stage(T.max_pool(x, 2), width, level + 1))
        return pair(T.concatenate([x, below], axis=1), 2 * width, width, f"up_{level}")

    images, masks = T.tensor4("images"), T.tensor4("masks")
    predicted = T.sigmoid(_convolution(1, 1, "mask", num_channels=model.width).apply(stage(images, 3, 0)))
    return [images], [masks], predicted, T.binary_crossentropy(predicted, masks).mean()


@_program
def graph_net(model: zoo.GraphNet) -> Graph:
    nodes, senders, receivers, width = T.matrix("nodes"), T.lvector("senders"), T.lvector("receivers"), model.width
    h = nn.Linear(model.features, width, name="embed").apply(nodes)
    for i in range(model.rounds):
        ends = T.concatenate([h[senders], h[receivers]], axis=1)
        messages = T.relu(nn.Linear(2 * width, width, name=f"message_{i}").apply(ends))
        received = T.inc_subtensor(T.zeros_like(h)[receivers], messages)
        h = h + T.relu(nn.Linear(width, width, name=f"update_{i}").apply(received))
    return _classifier([nodes, senders, receivers], nn.Linear(width, zoo.CLASSES, name="classes").apply(h))


@_program
def mixture(model: zoo.Mixture) -> Graph:
    x, y, size = T.matrix("x"), T.matrix("y"), model.dimensions
    outputs = _mlp(model, x).reshape((x.shape[0], model.components, 1 + 2 * size))
    logits, means, log_stds = outputs[:, :, 0], outputs[:, :, 1 : 1 + size], outputs[:, :, 1 + size :]
    densities = -0.5 * T.sqr((y[:, None] - means) / T.exp(log_stds)) - log_stds - 0.5 * math.log(2 * math.pi)
    loss = -T.logsumexp(T.log_softmax(logits) + densities.sum(axis=2), axis=1).mean()
    shares = T.softmax(logits)[:, :, None]
    variance = (shares * (T.exp(2 * log_stds) + T.sqr(means))).sum(axis=1) - T.sqr((shares * means).sum(axis=1))
    return [x], [y], variance, loss


@_program
def residual(model: zoo.Residual) -> Graph:
    x = T.matrix("x")
    h = nn.Linear(model.features, model.width, name="first").apply(x)
    for i in range(model.blocks):
        h = h + nn.MLP([nn.Rectifier(), None], [model.width] * 3, name=f"block_{i}").apply(h)
    return _classifier([x], nn.Linear(model.width, zoo.CLASSES, name="last").apply(h))


@_program
def curvature(model: zoo.Curvature) -> Graph:
    x, direction = T.matrix("x"), model.direction()
    _, (labels,), _, loss = _classifier([x], _mlp(model, x))
    parameters = Model(loss).get_parameter_dict()
    gradients = grad(loss, list(parameters.values()))
    product = Rop(gradients, list(parameters.values()), [shared(direction[path]) for path in parameters])
    penalty = model.penalty * sum(T.sqr(gradient).sum() for gradient in gradients)
    return [x, labels], [], sum(T.sqr(part).sum() for part in product), loss + penalty


@_program
def regression(model: zoo.Regression) -> Graph:
    x, y = T.matrix("x"), T.matrix("y")
    predicted = _mlp(model, x)
    return [x], [y], predicted, nn.SquaredError().apply(y, predicted)
