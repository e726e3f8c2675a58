"""Ten ordinary models, each for training or for inference.

A batch is the model's inputs and then, in training, its targets. What inference returns is positive, an integer or a
float64, so that the frameworks' results can be compared element by element. Images and filters are as in
``convolutional_models``, and sequences are time-major.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .models import Batch, Model, Rule, Shapes, Weights, generator

CLASSES = 10


class Weight(NamedTuple):
    """``uses`` counts the products that each element is part of in a forward pass. Its first values are normal."""

    shape: tuple[int, ...]
    std: float = 0.1
    uses: int = 0
    mean: float = 0


Plan = dict[str, Weight]


def _linear(path: str, inputs: int, outputs: int, rows: int, gain: float = 1) -> Plan:
    return {f"{path}.W": Weight((inputs, outputs), gain * inputs**-0.5, rows), f"{path}.b": Weight((outputs,))}


def _mlp(path: str, dims: tuple[int, ...], rows: int, gain: float = 1) -> Plan:
    layers = [_linear(f"{path}/linear_{i}", *sizes, rows, gain) for i, sizes in enumerate(pairwise(dims))]
    return {name: weight for layer in layers for name, weight in layer.items()}


def _lstm(path: str, inputs: int, dim: int, rows: int, input_rows: int) -> Plan:
    plan = _linear(f"{path}/fork/fork_inputs", inputs, 4 * dim, input_rows)
    plan[f"{path}/lstm.W_state"] = Weight((dim, 4 * dim), dim**-0.5, rows)
    return plan | {f"{path}/lstm.initial_{name}": Weight((dim,)) for name in ("state", "cells")}


def _filters(path: str, inputs: int, outputs: int, size: int, positions: int) -> Plan:
    return {f"{path}.W": Weight((outputs, inputs, size, size), inputs**-0.5 / size, positions)}


@dataclass(frozen=True)
class Zoo(Model):
    family, rule, dtype = "zoo", "adam", "float32"

    batch: int
    width: int
    inference: bool = field(default=False, kw_only=True)

    @abstractmethod
    def plan(self) -> Plan:
        """The weights, beginning with the one that is applied first."""

    @abstractmethod
    def examples(self, random: np.random.Generator) -> tuple[Batch, Batch]:
        """The inputs and the targets."""

    def shapes(self) -> Shapes:
        return {name: weight.shape for name, weight in self.plan().items()}

    def weights(self) -> Weights:
        plan = self.plan().items()
        return {name: generator(name).standard_normal(w.shape, self.dtype) * w.std + w.mean for name, w in plan}

    def batches(self) -> list[Batch]:
        inputs, targets = self.examples(generator("examples"))
        return [inputs if self.inference else inputs + targets]

    def flop(self) -> float:
        first, *later = (math.prod(weight.shape) * weight.uses for weight in self.plan().values())
        return 2 * (first + sum(later) if self.inference else 2 * first + 3 * sum(later))


class Embedding(Zoo):
    """Skip-gram with negative sampling: a target row is the true neighbour and then the drawn words.

    Inference finds the likeliest neighbour among all words, for a sixteenth of the batch.
    """

    builder, rule, words, negatives = "embedding", "sgd", 50_000, 15

    def plan(self) -> Plan:
        table = Weight((self.words, self.width), self.width**-0.25)
        return {"/words.W": table, "/neighbours.W": table._replace(uses=self.batch // 16 * self.inference)}

    def examples(self, random: np.random.Generator) -> tuple[Batch, Batch]:
        words = random.integers(self.words, size=self.batch // 16 if self.inference else self.batch)
        return (words,), (random.integers(self.words, size=(self.batch, 1 + self.negatives)),)

    def check_start(self) -> tuple[Weights, Rule]:
        return self.weights(), Rule(self.rule, rate=1)  # A row is in few examples, so its gradient is small.


class Tagger(Zoo):
    """An embedding, a bidirectional LSTM and a linear-chain CRF. Inference is Viterbi decoding."""

    builder, words, tags, length = "tagger", 5000, 17, 30

    def plan(self) -> Plan:
        rows, width = self.length * self.batch, self.width
        plan = {"/words.W": Weight((self.words, width), 1), "transitions": Weight((self.tags, self.tags), 0.3)}
        for direction in ("forward", "backward"):
            plan |= _lstm(f"/bidirectional/{direction}", width, width, rows, rows)
        return plan | _linear("/scores", 2 * width, self.tags, rows)

    def examples(self, random: np.random.Generator) -> tuple[Batch, Batch]:
        shape = self.length, self.batch
        return (random.integers(self.words, size=shape),), (random.integers(self.tags, size=shape),)


class Autoencoder(Zoo):
    """An LSTM's last state is the input at every step of another, which reconstructs the frames."""

    builder, features, length = "autoencoder", 40, 50

    def plan(self) -> Plan:
        rows, width = self.length * self.batch, self.width
        plan = _lstm("/encoder", self.features, width, rows, rows) | _lstm("/decoder", width, width, rows, self.batch)
        return plan | _linear("/frames", width, self.features, rows)

    def examples(self, random: np.random.Generator) -> tuple[Batch, Batch]:
        return (random.random((self.length, self.batch, self.features), "float32"),), ()


class Layer(NamedTuple):
    """A convolution, which is depthwise if it has groups, then batch normalisation and ReLU."""

    path: str
    inputs: int
    outputs: int
    size: int
    step: int = 1
    groups: int = 1


class Separable(Zoo):
    """A MobileNet with a stem and four depthwise-separable blocks. Inference uses the running statistics."""

    builder, rule, side = "separable", "sgd", 32
    move_tolerance = 0.05  # As for the ResNet.

    def layers(self) -> list[Layer]:
        layers = [Layer("/stem", 3, self.width, 3)]
        for i, step in enumerate((2, 1, 2, 1)):
            width = layers[-1].outputs
            layers += [Layer(f"/depthwise_{i}", width, width, 3, step, groups=width)]
            layers += [Layer(f"/pointwise_{i}", width, width * step, 1)]
        return layers

    def plan(self) -> Plan:
        plan, side = {}, self.side
        for path, inputs, outputs, size, step, groups in self.layers():
            side //= step
            plan |= _filters(f"{path}/conv", inputs // groups, outputs, size, self.batch * side**2)
            plan[f"{path}/norm.batch_norm_scale"] = Weight((outputs, 1, 1), mean=1)
            plan[f"{path}/norm.batch_norm_shift"] = Weight((outputs, 1, 1))
        return plan | _linear("/linear", outputs, CLASSES, self.batch)

    def examples(self, random: np.random.Generator) -> tuple[Batch, Batch]:
        images = random.random((self.batch, 3, self.side, self.side), "float32")
        return (images,), (random.integers(CLASSES, size=self.batch),)


@dataclass(frozen=True)
class UNet(Zoo):
    """Two poolings and two transposed convolutions, with a pair of convolutions at each stage, for a binary mask."""

    builder, depth = "unet", 2

    side: int

    def plan(self) -> Plan:
        plan: Plan = {}

        def add(path: str, inputs: int, outputs: int, size: int, level: int) -> None:
            plan.update(_filters(path, inputs, outputs, size, self.batch * (self.side >> level) ** 2))
            plan[f"{path}.b"] = Weight((outputs,))

        for level in range(self.depth + 1):
            width = self.width << level
            add(f"/down_{level}/conv_0", width // 2 if level else 3, width, 3, level)
            add(f"/down_{level}/conv_1", width, width, 3, level)
            if level < self.depth:
                add(f"/enlarge_{level}", 2 * width, width, 2, level + 1)
                add(f"/up_{level}/conv_0", 2 * width, width, 3, level)
                add(f"/up_{level}/conv_1", width, width, 3, level)
        add("/mask", self.width, 1, 1, 0)
        return plan

    def examples(self, random: np.random.Generator) -> tuple[Batch, Batch]:
        images = random.random((self.batch, 3, self.side, self.side), "float32")
        return (images,), (images[:, :1].round(),)


class GraphNet(Zoo):
    """Rounds of messages, each made from both ends of an edge and summed at its receiver. ``batch`` counts nodes."""

    builder, features, degree, rounds = "graph_net", 32, 8, 3

    def plan(self) -> Plan:
        plan = _linear("/embed", self.features, self.width, self.batch)
        for i in range(self.rounds):
            plan |= _linear(f"/message_{i}", 2 * self.width, self.width, self.batch * self.degree)
            plan |= _linear(f"/update_{i}", self.width, self.width, self.batch, 1 / self.degree)
        return plan | _linear("/classes", self.width, CLASSES, self.batch)

    def examples(self, random: np.random.Generator) -> tuple[Batch, Batch]:
        senders, receivers = random.integers(self.batch, size=(2, self.batch * self.degree))
        nodes = random.random((self.batch, self.features), "float32")
        return (nodes, senders, receivers), (random.integers(CLASSES, size=self.batch),)


class Dense(Zoo):
    """A model around one MLP with two hidden layers and tanh."""

    features, outputs = 32, CLASSES

    def dims(self) -> tuple[int, ...]:
        return self.features, self.width, self.width, self.outputs

    def plan(self) -> Plan:
        return _mlp("/mlp", self.dims(), self.batch)

    def examples(self, random: np.random.Generator) -> tuple[Batch, Batch]:
        return (random.random((self.batch, self.features), self.dtype),), (self.targets(random),)

    def targets(self, random: np.random.Generator) -> np.ndarray:
        return random.integers(CLASSES, size=self.batch)


class Mixture(Dense):
    """Each diagonal Gaussian has a logit, its means and its log deviations. Inference gives the mixture's variance."""

    builder, components, dimensions = "mixture", 10, 4
    outputs = components * (1 + 2 * dimensions)

    def targets(self, random: np.random.Generator) -> np.ndarray:
        return random.standard_normal((self.batch, self.dimensions), "float32")


class Residual(Dense):
    """164 linear layers: the first, the last, and residual blocks of two with a ReLU between."""

    builder, blocks = "residual", 81

    def plan(self) -> Plan:
        plan = _linear("/first", self.features, self.width, self.batch)
        for i in range(self.blocks):
            plan |= _mlp(f"/block_{i}", (self.width,) * 3, self.batch, gain=0.3)
        return plan | _linear("/last", self.width, CLASSES, self.batch)

    def check_start(self) -> tuple[Weights, Rule]:
        return self.weights(), Rule(self.rule, rate=1e-4, epsilon=1e-4)  # The moves of all the layers add up.


class Curvature(Dense):
    """A classifier whose loss has the squared norm of its own gradient added, so that training needs the Hessian.

    Inference multiplies the cross-entropy's Hessian by ``direction()``, and gives the square of the product's norm.
    """

    builder, rule, penalty = "curvature", "sgd", 0.1

    def direction(self) -> Weights:
        return {name: generator(f"along {name}").standard_normal(s, "float32") for name, s in self.shapes().items()}

    def batches(self) -> list[Batch]:
        inputs, targets = self.examples(generator("examples"))
        return [inputs + targets]


class Regression(Dense):
    """The squared error of one output, all in float64."""

    builder, dtype, outputs = "regression", "float64", 1

    def targets(self, random: np.random.Generator) -> np.ndarray:
        return random.standard_normal((self.batch, 1))
