"""Factors on single parameters' learning rates."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Collection, Mapping
from typing import Any

from bricks.graph import SharedVariable, Variable, get_brick

from .base import Updates
from .channels import UpdateNormMonitor
from .rules import CompositeRule, StepRule, hyperparameter, require_among


def find_scalers(parameters: Collection[SharedVariable], given: Any) -> dict[SharedVariable, Variable]:
    """Each parameter's factor, if it has one: from ``given``, or else the product of those that its bricks declare.

    A brick's ``lr_scalers`` is a dictionary by parameter, or one factor for everything inside it.
    """
    if not isinstance(given, Mapping | None):
        raise TypeError(f"lr_scalers is a dictionary from parameters to factors, not {given!r}.")
    require_among(given or (), parameters, "lr_scalers has {}, which is not trained.", ValueError)
    found = {}
    for parameter in parameters:
        if factors := [given[parameter]] if given and parameter in given else _declared(parameter):
            scalars = [hyperparameter(factor, "lr_scaler") for factor in factors]
            found[parameter] = functools.reduce(operator.mul, scalars).astype(parameter.dtype)
    return found


def _declared(parameter: SharedVariable) -> list[Any]:
    brick, factors = get_brick(parameter), []
    for owner in brick.get_unique_path() if brick else ():
        declared = getattr(owner, "lr_scalers", None)
        if isinstance(declared, Mapping):
            own = [x for inner in owner.walk() for x in inner.parameters]
            require_among(declared, own, f"The lr_scalers of {owner.path} have {{}}, which is not in it.", ValueError)
            declared = declared.get(parameter)
        if declared is not None:
            factors.append(declared)
    return factors


class _ScaleEach(StepRule):
    def __init__(self, scalers: Mapping[SharedVariable, Variable]) -> None:
        self.scalers = scalers

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        return self.scalers[parameter] * previous_step if parameter in self.scalers else previous_step, []


def scaled(rule: StepRule, scalers: Mapping[SharedVariable, Variable]) -> StepRule:
    """``rule`` with its steps scaled as late as can be: only the constraints at its end come after."""
    if not scalers:
        return rule
    if getattr(rule, "constrains", False):
        return CompositeRule([_ScaleEach(scalers), rule])
    result = copy.copy(rule)
    if isinstance(result, UpdateNormMonitor):
        result.step_rule = scaled(result.step_rule, scalers)
    elif isinstance(result, CompositeRule):
        parts = result.components = list(result.components)
        last = max(i for i, part in enumerate(parts) if not getattr(part, "constrains", False))
        parts[last] = scaled(parts[last], scalers)
    else:
        result = CompositeRule([rule, _ScaleEach(scalers)])
    return result
