"""What a step rule is, the state that one may keep, and the two simplest rules."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bricks.core import shared_floatx, shared_floatx_zeros
from bricks.graph import ALGORITHM_BUFFER, ALGORITHM_HYPERPARAMETER, SharedVariable, Variable, add_role

from .base import Updates, as_updates

Steps = dict[SharedVariable, Variable]


def hyperparameter(value: Any, name: str, below: float = math.inf) -> Any:
    """A number, at least 0 and less than ``below``, as a shared variable. A symbolic scalar is used as it is."""
    if isinstance(value, Variable) and value.ndim == 0:
        return value
    number = None if isinstance(value, Variable) else np.asarray(value)
    if number is None or number.ndim or number.dtype.kind not in "iuf":
        raise TypeError(f"{name} is a number or a symbolic scalar, not {value!r}.")
    variable = shared_floatx(number, name)
    if not 0 <= variable.get_value() < below:
        limit = "finite" if below == math.inf else f"less than {below} in {variable.dtype}"
        raise ValueError(f"{name} must be at least 0 and {limit}, not {value!r}.")
    add_role(variable, ALGORITHM_HYPERPARAMETER)
    return variable


def buffer_for(parameter: SharedVariable, name: str) -> SharedVariable:
    """Zeros like a parameter, for a rule to keep between steps. Checkpoints save them as ``PATH:name``."""
    buffer = shared_floatx_zeros(parameter.dims, name, parameter.dtype, broadcastable=parameter.broadcastable)
    add_role(buffer, ALGORITHM_BUFFER)
    buffer.tag.for_parameter = parameter
    return buffer


class StepRule:
    """Turns the steps so far, at first the gradients, into new ones. The last rule's steps are subtracted.

    Define ``compute_step`` to treat each parameter alone, or ``compute_steps`` to see them all.

    >>> from bricks import tensor as T
    >>> class Sign(StepRule):
    ...     def compute_step(self, parameter, previous_step):
    ...         return T.sgn(previous_step), []
    >>> rule = CompositeRule([Sign(), Scale(0.01)])
    """

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        """One parameter's new step, and the updates of the rule's own state."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_step or compute_steps.")

    def compute_steps(self, previous_steps: Mapping[SharedVariable, Variable]) -> tuple[Steps, Updates]:
        """The new steps by parameter, and the updates of the rule's own state."""
        steps, updates = {}, []
        for parameter, previous_step in previous_steps.items():
            result = self.compute_step(parameter, previous_step)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(f"{type(self).__name__}.compute_step must return (step, list of updates).")
            steps[parameter] = result[0]
            updates += as_updates(result[1])
        return steps, updates


def require_rule(rule: Any) -> StepRule:
    if isinstance(rule, type) or not hasattr(rule, "compute_steps"):
        raise TypeError(f"Expected a step rule such as Adam() or CompositeRule([...]), but got {rule!r}.")
    return rule


class CompositeRule(StepRule):
    """Passes the steps through each of ``components`` in turn."""

    def __init__(self, components: Iterable[StepRule]) -> None:
        self.components = [require_rule(rule) for rule in components]

    def compute_steps(self, previous_steps: Mapping[SharedVariable, Variable]) -> tuple[Steps, Updates]:
        steps, updates = dict(previous_steps), []
        for rule in self.components:
            steps, more = rule.compute_steps(steps)
            updates += as_updates(more)
        return steps, updates


class Scale(StepRule):
    """Multiplies the steps by ``learning_rate``, a shared variable that extensions may change."""

    def __init__(self, learning_rate: Any = 1.0) -> None:
        self.learning_rate = hyperparameter(learning_rate, "learning_rate")

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        return self.learning_rate.astype(parameter.dtype) * previous_step, []
