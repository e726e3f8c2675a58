"""Gradient descent: gradients pass through a step rule, and the steps are subtracted from the parameters."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from toolz import frequencies

from bricks import tensor as T
from bricks.core import parameter_path
from bricks.graph import PARAMETER, DisconnectedInputError, SharedVariable, Variable, grad, has_roles
from bricks.graph.dtypes import FLOATS
from bricks.graph.gradient import fitted
from bricks.graph.traversal import leaves

from .base import UpdatesAlgorithm, as_updates
from .rules import Scale, StepRule, require_rule


class GradientDescent(UpdatesAlgorithm):
    """Minimises ``cost`` over ``parameters``, by default all those that it depends on.

    ``step_rule`` defaults to ``Scale(1.0)``. ``known_grads`` and ``consider_constant`` go to ``grad``. Alternatively,
    ``gradients`` maps each parameter to a gradient of your own, and no cost is needed.

    >>> from bricks import shared
    >>> w, x = shared(1.0, name="w"), T.scalar("x")
    >>> algorithm = GradientDescent(cost=(w - x) ** 2, parameters=[w], step_rule=Scale(0.25))
    >>> algorithm.initialize()
    >>> algorithm.process_batch({"x": 3})
    >>> float(w.get_value())
    2.0
    """

    unsaved_attributes = ("gradients", "steps", "step_rule_updates")

    def __init__(
        self,
        cost: Variable | None = None,
        parameters: Any = None,
        step_rule: StepRule | None = None,
        gradients: Any = None,
        known_grads: Mapping[Variable, Any] | None = None,
        consider_constant: Iterable[Variable] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(cost, Variable | None):
            raise TypeError(f"The cost is a symbolic scalar, not a {type(cost).__name__}.")
        self.cost, self.step_rule = cost, Scale() if step_rule is None else require_rule(step_rule)
        if gradients is None:
            self.gradients = _differentiate(cost, parameters, dict(known_grads or {}), consider_constant)
        elif known_grads or consider_constant:
            raise ValueError("known_grads and consider_constant have no effect on gradients=. Pass them to grad.")
        else:
            self.gradients = _supplied(dict(gradients), parameters)
        steps, rule_updates = self.step_rule.compute_steps(dict(self.gradients))
        if lost := [p for p in self.gradients if p not in steps]:
            raise ValueError(f"{type(self.step_rule).__name__}.compute_steps gave no step for {_names(lost)}.")
        self.steps: dict[SharedVariable, Variable] = {p: T.as_tensor_variable(steps[p]) for p in self.gradients}
        self.step_rule_updates = as_updates(rule_updates)
        descent = [(p, p - step.astype(p.dtype)) for p, step in self.steps.items()]
        super().__init__([*descent, *self.step_rule_updates, *as_updates(kwargs.pop("updates", None))], **kwargs)
        self._add_carried_updates([] if cost is None else [cost])
        self.parameters = list(self.gradients)

    @functools.cached_property
    def total_gradient_norm(self) -> Variable:
        """The Euclidean norm of all gradients together, to monitor."""
        return total_norm(self.gradients.values()).copy("total_gradient_norm")

    @functools.cached_property
    def total_step_norm(self) -> Variable:
        """The Euclidean norm of all steps together, to monitor."""
        return total_norm(self.steps.values()).copy("total_step_norm")


def total_norm(tensors: Iterable[Variable]) -> Variable:
    return T.sqrt(functools.reduce(operator.add, [T.sqr(x).sum() for x in tensors]))


def _names(variables: Iterable[Variable]) -> str:
    return ", ".join(parameter_path(x) or repr(x) for x in variables)


def _checked(parameters: Any) -> list[SharedVariable]:
    if isinstance(parameters, Variable):
        raise TypeError(f"parameters is a list. Write [{parameters!r}].")
    listed = list(parameters.values() if isinstance(parameters, Mapping) else parameters)
    if not listed:
        raise ValueError("There are no parameters to train. Pass parameters=[...], or build the cost with bricks.")
    for parameter in listed:
        if not isinstance(parameter, SharedVariable) or parameter.dtype not in FLOATS:
            raise TypeError(f"Only shared variables of floats can be trained, and {parameter!r} is not one.")
    if repeated := [parameter for parameter, count in frequencies(listed).items() if count > 1]:
        raise ValueError(f"{_names(repeated)} is listed more than once among the parameters.")
    return listed


def _differentiate(
    cost: Variable | None, parameters: Any, known_grads: dict[Variable, Any], constants: Iterable[Variable] | None
) -> dict[SharedVariable, Variable]:
    if cost is None and not known_grads:
        raise ValueError("GradientDescent needs a cost, known_grads or gradients.")
    reached = dict.fromkeys(leaves([*([] if cost is None else [cost]), *known_grads]))
    trained = _checked([x for x in reached if has_roles(x, [PARAMETER])] if parameters is None else parameters)
    if unreached := [parameter for parameter in trained if parameter not in reached]:
        raise DisconnectedInputError(
            f"The cost does not depend on {_names(unreached)}. Leave it out of parameters, or check the cost."
        )
    return dict(zip(trained, grad(cost, trained, constants, known_grads=known_grads), strict=True))


def _supplied(gradients: dict[Any, Any], parameters: Any) -> dict[SharedVariable, Variable]:
    trained = _checked(list(gradients) if parameters is None else parameters)
    if unmatched := [x for x in (*trained, *gradients) if x not in gradients or x not in trained]:
        raise ValueError(f"gradients and parameters must hold the same variables, but differ in {_names(unmatched)}.")
    return {parameter: fitted(gradients[parameter], parameter) for parameter in trained}
