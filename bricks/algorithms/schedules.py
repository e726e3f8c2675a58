"""Rates that change with the number of updates, computed inside the step.

A schedule is a symbolic scalar, and goes wherever a number does: in a rule, a cost or another schedule. Its clock
counts the updates of the training steps that read it, from 0, and is saved with them.

>>> from bricks.algorithms import Adam
>>> rule = Adam(warm_up(cosine(1e-3, steps=10_000), steps=100))
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

from bricks import tensor as T
from bricks.config import config
from bricks.graph import Annotation, Variable, add_annotation

from .rules import counter, hyperparameter

__all__ = ["cosine", "exponential", "linear", "schedule", "step", "warm_up"]


def schedule(function: Callable[[Variable], Any]) -> Variable:
    """A schedule of your own: ``function(t)``, where ``t`` is the number of updates so far, as a symbolic float64.

    >>> inverse_root = schedule(lambda t: 0.1 / T.sqrt(t + 1))
    """
    clock, ticking = counter("schedule_time"), Annotation()
    ticking.updates[clock] = clock + 1
    time = clock.astype("float64").copy()
    add_annotation(time, ticking)
    return T.as_tensor_variable(function(time)).astype(config.floatX)


def _length(steps: Any, name: str = "steps", least: int = 1) -> Variable:
    """A number of updates, which a resumed script may change like any hyperparameter."""
    if isinstance(steps, bool) or not isinstance(steps, Integral | float) or not least <= float(steps) < math.inf:
        raise ValueError(f"{name} is a number of updates from {least} up, not {steps!r}.")
    return hyperparameter(steps, f"schedule_{name}", dtype="float64")


def _between(start: Any, end: Any, steps: Any, remaining: Callable[[Variable], Variable]) -> Variable:
    first, last, length = hyperparameter(start, "schedule_start"), hyperparameter(end, "schedule_end"), _length(steps)
    return schedule(lambda t: last + (first - last) * remaining(T.minimum(t / length, 1)))


def warm_up(rate: Any, steps: int) -> Variable:
    """Rises in a straight line from ``rate / steps`` to ``rate`` over the first ``steps`` updates."""
    full, length = hyperparameter(rate, "schedule_rate"), _length(steps, least=0)
    return schedule(lambda t: full * T.minimum((t + 1) / T.maximum(length, 1), 1))


def linear(start: Any, end: Any, steps: int) -> Variable:
    """Goes in a straight line from ``start`` to ``end`` in ``steps`` updates, and stays there."""
    return _between(start, end, steps, lambda progress: 1 - progress)


def cosine(start: Any, steps: int, end: Any = 0.0) -> Variable:
    """Goes along half a cosine from ``start`` to ``end`` in ``steps`` updates, and stays there."""
    return _between(start, end, steps, lambda progress: (1 + T.cos(math.pi * progress)) / 2)


def exponential(start: Any, factor: Any, every: int = 1, minimum: Any = 0.0) -> Variable:
    """Changes smoothly by ``factor`` in ``every`` so many updates, but does not fall below ``minimum``."""
    first, floor = hyperparameter(start, "schedule_start"), hyperparameter(minimum, "schedule_minimum")
    base, period = hyperparameter(factor, "schedule_factor", dtype="float64"), _length(every, "every")
    return schedule(lambda t: T.maximum(first * base ** (t / period), floor))


def step(start: Any, factor: Any, every: int | None = None, at: Iterable[int] | None = None) -> Variable:
    """Is multiplied by ``factor`` after ``every`` so many updates, or after each of the numbers in ``at``."""
    if (every is None) == (at is None):
        raise ValueError("Say when the rate drops with either every= or at=, as in at=[1000, 2000].")
    first, base = hyperparameter(start, "schedule_start"), hyperparameter(factor, "schedule_factor", dtype="float64")
    if at is None:
        period = _length(every, "every")
        return schedule(lambda t: first * base ** T.floor(t / period))
    marks = [_length(mark, "at") for mark in (at if isinstance(at, Iterable) else [at])]
    return schedule(lambda t: first * base ** sum((t >= mark).astype("float64") for mark in marks))
