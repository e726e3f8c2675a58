"""What is minimised: a cost, its parameters and their gradients, whole or in terms that add up over batches."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from toolz import frequencies

from bricks import tensor as T
from bricks.core import is_frozen
from bricks.graph import PARAMETER, DisconnectedInputError, SharedVariable, Variable, grad, has_roles
from bricks.graph.counts import Term, mean_terms
from bricks.graph.dtypes import FLOATS
from bricks.graph.gradient import as_variables, fitted
from bricks.graph.leaves import is_input
from bricks.graph.origin import ShapeError, current_origin
from bricks.graph.traversal import leaves

from .costs import SumOfCosts
from .rules import Steps, label_of, require_among


class GradientTerm(NamedTuple):
    """Gradients that are means over ``count`` examples. With no count, each batch weighs the same."""

    gradients: Steps
    count: Variable | None  # type: ignore[assignment]


def as_total(mean: Variable, count: Variable | None) -> Variable:
    """A mean times its count. A batch with nothing in it has a mean of NaN, and must not spoil the others."""
    return mean if count is None else T.switch(T.eq(count, 0), 0, mean * count.astype(mean.dtype))


class Objective:
    """The arguments that the descent algorithms share, checked."""

    def __init__(
        self,
        cost: Any,
        parameters: Any,
        gradients: Any = None,
        known_grads: Mapping[Variable, Any] | None = None,
        consider_constant: Iterable[Variable] | None = None,
    ) -> None:
        self.cost: Variable | None = cost.total if isinstance(cost, SumOfCosts) else cost
        if not isinstance(self.cost, Variable | None):
            raise TypeError(f"The cost is a symbolic scalar, not a {type(cost).__name__}.")
        if self.cost is not None and self.cost.ndim:
            problem = f"The cost must be a scalar, but {self.cost!r} has {self.cost.ndim} axes."
            raise ShapeError(current_origin().explain(problem, "Take its mean or sum."))
        self._known, self._constants = dict(known_grads or {}), as_variables(consider_constant)
        self._supplied = gradients is not None
        if gradients is None:
            self.gradients = _differentiate(self.cost, parameters, self._known, self._constants)
        elif self._known or self._constants:
            raise ValueError("known_grads and consider_constant have no effect on gradients=. Pass them to grad.")
        else:
            self.gradients = _fitted(dict(gradients), parameters)
        self.parameters = list(self.gradients)
        self.terms: list[Term] = [] if self.cost is None else mean_terms(self.cost, {*self._constants})
        self._counts = [term.count for term in self.terms if term.count is not None]

    def gradient_terms(self) -> list[GradientTerm]:
        """The gradients in parts, so that over several batches each part is the sum of its totals over its counts."""
        if self._supplied and len(self._counts) != 1:
            return [GradientTerm({p: x}, count) for p, g in self.gradients.items() for x, count in mean_terms(g)]
        # A term that no data enters, such as weight decay, is the same under any weighting.
        from_data = [term for term in self.terms if any(map(is_input, leaves([term.value])))]
        if self._supplied or self._known or len(from_data) <= 1:
            return [GradientTerm(self.gradients, self._counts[0] if len(self._counts) == 1 else None)]
        parts = []
        for value, count in self.terms:
            present = set(leaves([value]))
            reached = [parameter for parameter in self.parameters if parameter in present]
            gradients = grad(value, reached, self._constants, disconnected_inputs="ignore")
            parts.append(GradientTerm(dict(zip(reached, gradients, strict=True)), count))
        return parts

    def examples(self) -> Variable:
        """What the cost's first mean divides by; or else the length of the first input."""
        inputs = [x for x in leaves([*as_variables(self.cost), *self.gradients.values()]) if is_input(x)]
        lengths = [x.shape[0] for x in inputs if x.ndim]
        return T.cast([*self._counts, *lengths, len(inputs[:1])][0], "float64")

    def finite_check(self, by_term: bool = False) -> Variable:
        """A zero, which stops the step before any write unless the cost is finite. ``by_term`` lets a mean be empty."""
        if self.cost is None:
            return T.constant(0)
        cost = functools.reduce(operator.add, [as_total(*term) for term in self.terms]) if by_term else self.cost
        remedy = (
            "This batch changed nothing, and the last checkpoint stays as it is. Lower the learning rate, check the "
            "data, or add RemoveNotFinite() to the step rule to skip such batches."
        )
        return T.check_range(T.cast(~T.isfinite(cost), "int64"), 0, 0, "The cost is NaN or infinite.", remedy)


def names_of(variables: Iterable[Variable]) -> str:
    return ", ".join(map(label_of, variables))


def checked_parameters(parameters: Any) -> list[SharedVariable]:
    """A list, or a dictionary's values, as distinct shared variables of floats."""
    if isinstance(parameters, Variable):
        raise TypeError(f"parameters is a list. Write [{parameters!r}].")
    listed = list(parameters.values() if isinstance(parameters, Mapping) else parameters)
    if not listed:
        raise ValueError("There are no parameters to train. Pass parameters=[...], or build the cost with bricks.")
    for parameter in listed:
        if not isinstance(parameter, SharedVariable) or parameter.dtype not in FLOATS:
            raise TypeError(f"Only shared variables of floats can be trained, and {parameter!r} is not one.")
    if repeated := [parameter for parameter, count in frequencies(listed).items() if count > 1]:
        raise ValueError(f"{names_of(repeated)} is listed more than once among the parameters.")
    return listed


def _differentiate(
    cost: Variable | None, parameters: Any, known_grads: dict[Variable, Any], constants: list[Variable]
) -> Steps:
    if cost is None and not known_grads:
        raise ValueError("The algorithm needs a cost, known_grads or gradients.")
    reached = dict.fromkeys(
        x for x in leaves([*as_variables(cost), *known_grads]) if isinstance(x, SharedVariable) and x.dtype in FLOATS
    )
    own = [x for x in reached if has_roles(x, [PARAMETER]) and not is_frozen(x)]
    trained = checked_parameters(own if parameters is None else parameters)
    problem = "The cost does not depend on {}. Leave it out of parameters, or check the cost."
    require_among(trained, reached, problem, DisconnectedInputError)
    return dict(zip(trained, grad(cost, trained, constants, known_grads=known_grads), strict=True))


def _fitted(gradients: dict[Any, Any], parameters: Any) -> Steps:
    trained = checked_parameters(list(gradients) if parameters is None else parameters)
    if unmatched := [x for x in (*trained, *gradients) if x not in gradients or x not in trained]:
        raise ValueError(f"gradients and parameters must hold the same variables, but differ in {names_of(unmatched)}.")
    return {parameter: fitted(gradients[parameter], parameter) for parameter in trained}
