"""Each model's sizes, starting weights and batches, in NumPy, so that every framework starts alike.

A framework builds a model with the function ``model.builder`` of its module ``model.family``, which takes
``(model, weights, rule)`` and returns a ``Program``.
"""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

Weights = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]
Batch = tuple[np.ndarray, ...]

BETA1, BETA2 = 0.9, 0.999


class Rule(NamedTuple):
    """SGD or Adam. The defaults are for timing: a model that memorised its batch would run into denormal numbers."""

    name: str
    rate: float = 1e-6
    epsilon: float = 1e-8


class Program(NamedTuple):
    """``step(*batch)`` returns its result read back, and ``weights()`` gives the trained values by name."""

    step: Callable[..., Any]
    weights: Callable[[], Weights]
    index_dtype: str = "int64"


def generator(label: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(label.encode()))


class Model(ABC):
    family: ClassVar[str]
    builder: ClassVar[str]
    rule: str
    # Of each weight's move, not of its value. One ReLU whose input rounds to the other side of zero costs about 1e-3.
    move_tolerance: ClassVar[float] = 1e-2

    @abstractmethod
    def shapes(self) -> Shapes: ...

    @abstractmethod
    def batches(self) -> list[Batch]:
        """The batches that the steps cycle through."""

    @abstractmethod
    def flop(self) -> float:
        """The arithmetic in one step's matrix products."""

    def weights(self) -> Weights:
        """None is zero, so that a term that one framework left out shows in the first loss."""
        return {
            name: generator(name).standard_normal(shape, "float32") * (shape[0] ** -0.5 if len(shape) > 1 else 0.1)
            for name, shape in self.shapes().items()
        }

    def check_start(self) -> tuple[Weights, Rule]:
        """Weights and a rule for comparing frameworks.

        The timing rate would move the weights only by rounding. With the usual ε, Adam's first steps follow just the
        signs of the gradients, which hides an error of scale and magnifies the rounding of those near zero.
        """
        return self.weights(), Rule(self.rule, rate=1e-2 if self.rule == "sgd" else 1e-3, epsilon=1e-4)


@dataclass(frozen=True)
class MLP(Model):
    """Batches are ``(features, labels)``. With ``bare``, Bricks writes it with ``tensor`` in place of bricks."""

    family, builder = "mlp", "mlp"

    dims: tuple[int, ...]
    activation: str
    batch: int
    rule: str
    bare: bool = False

    def layers(self) -> list[tuple[str, str]]:
        """The names of each layer's matrix and bias."""
        return [(f"/mlp/linear_{i}.W", f"/mlp/linear_{i}.b") for i in range(len(self.dims) - 1)]

    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        for (matrix, bias), (inputs, outputs) in zip(self.layers(), pairwise(self.dims), strict=True):
            shapes |= {matrix: (inputs, outputs), bias: (outputs,)}
        return shapes

    def examples(self, count: int) -> Batch:
        random = generator("examples")
        return random.random((count, self.dims[0]), "float32"), random.integers(self.dims[-1], size=count)

    def batches(self) -> list[Batch]:
        return [self.examples(self.batch)]

    def flop(self) -> float:
        first, *later = (inputs * outputs for inputs, outputs in pairwise(self.dims))
        return 2 * self.batch * (2 * first + 3 * sum(later))  # The features need no gradient.
