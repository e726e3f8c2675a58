"""Rules that keep steps and parameters within bounds."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from bricks import tensor as T
from bricks.graph import SharedVariable, Variable

from .base import Updates
from .rules import StepRule, Steps, hyperparameter, label_of


def total_norm(tensors: Iterable[Variable]) -> Variable:
    """The Euclidean norm of some tensors together."""
    return T.sqrt(functools.reduce(operator.add, [T.sqr(x).sum() for x in tensors]))


class StepClipping(StepRule):
    """Scales all steps down together, so that their total norm is at most ``threshold``. None clips nothing.

    >>> from bricks.algorithms import Adam, CompositeRule
    >>> rule = CompositeRule([StepClipping(1.0), Adam()])
    """

    def __init__(self, threshold: Any = None) -> None:
        self.threshold = None if threshold is None else hyperparameter(threshold, "threshold")

    def compute_steps(self, previous_steps: Mapping[SharedVariable, Variable]) -> tuple[Steps, Updates]:
        if self.threshold is None:
            return dict(previous_steps), []
        # In float32, the square of an exploding gradient overflows, and the step would be zero.
        norm = total_norm(step.astype("float64") for step in previous_steps.values())
        factor = T.switch(norm <= self.threshold, 1, self.threshold / norm)
        return {parameter: factor.astype(step.dtype) * step for parameter, step in previous_steps.items()}, []


class VariableClipping(StepRule):
    """Changes each step so that the parameter's norm over ``axis`` ends up at most ``threshold``. It goes last.

    >>> from bricks.algorithms import CompositeRule, Scale
    >>> max_norm_columns = CompositeRule([Scale(0.1), VariableClipping(2.0, axis=0)])
    """

    constrains = True

    def __init__(self, threshold: Any, axis: int | Iterable[int] | None = None) -> None:
        self.threshold = hyperparameter(threshold, "threshold")
        self.axis = () if axis is None else tuple(axis) if isinstance(axis, Iterable) else (axis,)

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        if any(not -parameter.ndim <= axis < parameter.ndim for axis in self.axis):
            raise ValueError(
                f"VariableClipping has axis={self.axis}, but {label_of(parameter)} has {parameter.ndim} axes. "
                "Apply it to the weights alone, with Restrict."
            )
        moved, threshold = parameter - previous_step, self.threshold.astype(parameter.dtype)
        norm = T.sqrt(T.sqr(moved).sum(self.axis or None, keepdims=True))
        return T.switch(norm > threshold, parameter - threshold / norm * moved, previous_step), []


class RemoveNotFinite(StepRule):
    """Replaces a step that holds a NaN or an infinity by one that multiplies the parameter by ``scaler``.

    Wherever it stands in a chain, the other rules' buffers and the graph's running statistics stay finite too, and a
    cost that is not finite no longer stops the run.

    >>> from bricks.algorithms import Adam, CompositeRule
    >>> rule = CompositeRule([Adam(), RemoveNotFinite()])
    """

    constrains = handles_not_finite = True

    def __init__(self, scaler: Any = 1) -> None:
        self.scaler = hyperparameter(scaler, "scaler")

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        fallback = (1 - self.scaler.astype(parameter.dtype)) * parameter
        return T.switch(T.all(T.isfinite(previous_step)), previous_step, fallback), []
