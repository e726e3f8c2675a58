"""Convolutional nets. Batches are ``(images, labels)``, with images as NCHW and filters as OIHW, not flipped."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from .models import Batch, Model, Rule, Shapes, Weights, generator

CLASSES = 10
EPSILON = 1e-5


class Convolutional(Model):
    family, rule = "convolutional", "sgd"
    batch: int
    channels: int
    size: int

    def batches(self) -> list[Batch]:
        random, shape = generator("images"), (self.batch, self.channels, self.size, self.size)
        return [(random.random(shape, "float32"), random.integers(CLASSES, size=self.batch))]

    def weights(self) -> Weights:
        weights = super().weights()
        for name, value in weights.items():
            if value.ndim == 4:  # A filter's inputs are its last three axes.
                value *= (len(value) / value[0].size) ** 0.5
            elif name.endswith("scale"):
                value += 1
        return weights


@dataclass(frozen=True)
class LeNet(Convolutional):
    """Two convolutions, each with ReLU and 2 × 2 max pooling, and a hidden layer."""

    builder = "lenet"

    batch: int
    size: int = 28
    channels: int = 1
    filters: tuple[int, int] = (20, 50)
    filter_size: int = 5
    hidden: int = 500

    def sides(self) -> tuple[int, int]:
        """The side of each convolution's result."""
        first = self.size - self.filter_size + 1
        return first, first // 2 - self.filter_size + 1

    def shapes(self) -> Shapes:
        (first, second), square = self.filters, (self.filter_size,) * 2
        layers = {
            "/features/conv_0": ((first, self.channels, *square), first),
            "/features/conv_1": ((second, first, *square), second),
            "/mlp/linear_0": ((second * (self.sides()[1] // 2) ** 2, self.hidden), self.hidden),
            "/mlp/linear_1": ((self.hidden, CLASSES), CLASSES),
        }
        return {f"{path}.{name}": s for path, (w, b) in layers.items() for name, s in (("W", w), ("b", (b,)))}

    def flop(self) -> float:
        first, second, *dense = (math.prod(shape) for shape in self.shapes().values() if len(shape) > 1)
        a, b = self.sides()
        return 2 * self.batch * (2 * first * a * a + 3 * (second * b * b + sum(dense)))  # Images need no gradient.


class Unit(NamedTuple):
    """A convolution that keeps the size apart from its step, and then batch normalisation."""

    path: str
    inputs: int
    outputs: int
    filter_size: int
    step: int


@dataclass(frozen=True)
class ResNet(Convolutional):
    """He et al.'s net for CIFAR, with ``6 * depth + 2`` layers, and projections where the shape changes."""

    builder = "resnet"
    # With twelve million ReLUs, PyTorch's moves in float32 are 1.6% from its own in float64, and 9% at a rate of 1e-2.
    move_tolerance = 0.05

    batch: int
    size: int = 32
    channels: int = 3
    widths: tuple[int, ...] = (16, 32, 64)
    depth: int = 3

    def check_start(self) -> tuple[Weights, Rule]:
        return self.weights(), Rule(self.rule, rate=1e-3)

    def stem(self) -> Unit:
        return Unit("/stem", self.channels, self.widths[0], 3, 1)

    def blocks(self) -> list[tuple[Unit, Unit, Unit | None]]:
        """The two units of each block, and that of its shortcut."""
        blocks, inputs = [], self.widths[0]
        for number, width in enumerate(width for width in self.widths for _ in range(self.depth)):
            step = 1 if width == inputs else 2
            shortcut = Unit(f"/shortcut_{number}", inputs, width, 1, step) if step > 1 else None
            first, second = (
                Unit(f"/first_{number}", inputs, width, 3, step),
                Unit(f"/second_{number}", width, width, 3, 1),
            )
            blocks.append((first, second, shortcut))
            inputs = width
        return blocks

    def units(self) -> list[Unit]:
        return [self.stem(), *(unit for block in self.blocks() for unit in block if unit)]

    def shapes(self) -> Shapes:
        shapes: Shapes = {"/linear.W": (self.widths[-1], CLASSES), "/linear.b": (CLASSES,)}
        for path, inputs, outputs, size, _ in self.units():
            shapes[f"{path}/conv.W"] = (outputs, inputs, size, size)
            shapes |= {f"{path}/norm.batch_norm_{name}": (outputs, 1, 1) for name in ("scale", "shift")}
        return shapes

    def flop(self) -> float:
        sides = {width: -(-self.size // 2**stage) for stage, width in enumerate(self.widths)}
        stem, *later = (u.inputs * u.outputs * (u.filter_size * sides[u.outputs]) ** 2 for u in self.units())
        return 2 * self.batch * (2 * stem + 3 * (sum(later) + self.widths[-1] * CLASSES))
