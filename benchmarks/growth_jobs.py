"""How long each phase takes between the first brick and the first step, for a graph of a given size."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np

from bricks import Model, function, grad, nn, tensor as T

from .contenders import Contender
from .timing import MIN_SAMPLES

PHASES = ("graph", "gradient", "compile")


class Growth(NamedTuple):
    """A residual net. If its layers are ``tied``, it is an unrolled loop, in which one weight has many gradients."""

    phase: str
    layers: int
    tied: bool


def phase_time(contender: Contender, subject: Growth, seconds: float) -> float:
    """A shallow net goes first, for the imports and what all programs share. Only a first compile is cold."""
    _time(subject._replace(layers=1), width=48)
    return median(_time(subject, width=64) for _ in range(1 if subject.phase == "compile" else MIN_SAMPLES))


def _time(subject: Growth, width: int) -> float:
    phases = _phases(subject, width)
    for _ in range(PHASES.index(subject.phase)):
        next(phases)
    start = perf_counter()
    next(phases)
    return perf_counter() - start


def _phases(subject: Growth, width: int) -> Iterator[None]:
    """Pauses after each of ``PHASES``."""
    x, y = T.matrix("features"), T.lvector("targets")
    h = x
    for i in range(subject.layers):
        if i == 0 or not subject.tied:
            layer = nn.MLP([nn.Tanh()], [width, width], name=f"layer_{i}")
            layer.initialize()
        h = h + layer.apply(h)
    loss = nn.Softmax().categorical_cross_entropy(y, h).mean()
    parameters = Model(loss).parameters
    yield
    updates = [(p, p - 1e-6 * g) for p, g in zip(parameters, grad(loss, parameters), strict=True)]
    yield
    function([x, y], loss, updates=updates)(np.ones((8, width), "float32"), np.arange(8))
    yield
