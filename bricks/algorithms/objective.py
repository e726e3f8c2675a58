"""What is minimised: a cost, its parameters and their gradients, whole or in terms that add up over batches."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from toolz import frequencies

from bricks import tensor as T
from bricks.core import is_frozen
from bricks.graph import PARAMETER, DisconnectedInputError, Node, SharedVariable, Variable, grad, has_roles
from bricks.graph.counts import SUMMED, Term, mean_terms, sum_terms
from bricks.graph.dtypes import FLOATS
from bricks.graph.gradient import as_variables, differentiable_leaves, fitted
from bricks.graph.identities import check_range_p
from bricks.graph.leaves import is_input
from bricks.graph.origin import ShapeError, current_origin
from bricks.graph.traversal import leaves, transform

from .base import NOT_FINITE
from .costs import SumOfCosts
from .rules import Steps, label_of, require_among


class GradientTerm(NamedTuple):
    """Gradients that are means over ``count`` examples. With no count, each batch weighs the same."""

    gradients: Steps
    count: Variable | None  # type: ignore[assignment]


def as_total(mean: Variable, count: Variable | None) -> Variable:
    """A mean times its count. A batch with nothing in it has a mean of NaN, and must not spoil the others."""
    return mean if count is None or count is SUMMED else T.switch(T.eq(count, 0), 0, mean * count.astype(mean.dtype))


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
        self.terms: list[Term] = []
        self._indivisible = False
        for term in [] if self.cost is None else mean_terms(self.cost, {*self._constants}):
            if term.count is None:
                split = sum_terms(term.value, {*self._constants})
            else:  # A divisor that is itself being trained, as in the Dice loss, counts no examples.
                split = [term] if self.gradients.keys().isdisjoint(differentiable_leaves([term.count])) else None
            self.terms += split or [Term(term.value, None)]
            self._indivisible |= split is None
        self._counts = [term.count for term in self.terms if term.count is not None]

    def require_divisible(self, occasion: str) -> None:
        """Raise an error unless the gradient on several batches follows from those on each."""
        if self._indivisible and not self._supplied:
            problem = (
                f"{occasion}, several batches stand for one large batch. But part of this cost is neither a mean nor "
                "a sum over examples, so its gradient on a large batch does not follow from those on small ones."
            )
            remedy = (
                "Minimise a mean, such as the mean square instead of its root. To average over the batches "
                "nonetheless, wrap that part in bricks.algorithms.per_batch()."
            )
            raise ValueError(current_origin().explain(problem, remedy))

    def gradient_terms(self) -> list[GradientTerm]:
        """The gradients in parts, so that over several batches each part is the sum of its totals over its counts."""
        if self._supplied and len(self._counts) != 1:
            return [GradientTerm({p: x}, count) for p, g in self.gradients.items() for x, count in mean_terms(g)]
        # A term that no data enters, such as weight decay, is the same under any weighting.
        from_data = [term for term in self.terms if any(map(is_input, leaves([term.value])))]
        # It would be counted once for each batch, though, if it went with a sum.
        apart = len(self.terms) > 1 and any(count is SUMMED for count in self._counts)
        if self._supplied or self._known or (len(from_data) <= 1 and not apart):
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
        counts = [count for count in self._counts if count is not SUMMED]
        return T.cast([*counts, *lengths, len(inputs[:1])][0], "float64")

    def finite_check(self, by_term: bool = False) -> Variable:
        """A zero, which stops the step before any write unless the cost is finite. ``by_term`` lets a mean be empty."""
        if self.cost is None:
            return T.constant(0)
        cost = functools.reduce(operator.add, [as_total(*term) for term in self.terms]) if by_term else self.cost
        remedy = (
            "This batch changed nothing, and the last checkpoint stays as it is. Lower the learning rate, check the "
            "data, or add RemoveNotFinite() to the step rule to skip such batches."
        )
        return T.check_range(T.cast(~T.isfinite(cost), "int64"), 0, 0, NOT_FINITE, remedy)


def checked_only_if(plays: Variable, value: Variable) -> Variable:
    """``value``, with its ``finite_check`` as that of a player, which does not apply while it sits out."""

    def gate(node: Node, inputs: list[Variable]) -> list[Variable] | None:
        if node.primitive is not check_range_p or node.params["problem"] != NOT_FINITE:
            return None
        remedy = node.params["remedy"].replace("This batch", "This player's turn")
        return list(node.rebuilt([T.switch(plays, inputs[0], 0), *inputs[1:]], remedy=remedy).outputs)

    return transform([value], gate)[value]


def names_of(variables: Iterable[Variable]) -> str:
    return ", ".join(map(label_of, variables))


def checked_parameters(parameters: Any) -> list[SharedVariable]:
    """A list, or a dictionary's values, as distinct shared variables of floats."""
    if isinstance(parameters, Variable):
        raise TypeError(f"parameters is a list. Write [{parameters!r}].")
    listed = list(parameters.values() if isinstance(parameters, Mapping) else parameters)
    if not listed:
        raise ValueError(
            "There are no parameters to train. Pass parameters=[...], or build the cost with bricks. "
            "A bare shared variable is found only if it has a role: add_role(variable, PARAMETER)."
        )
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
    outputs = [*as_variables(cost), *known_grads]
    reached = dict.fromkeys(x for x in leaves(outputs) if isinstance(x, SharedVariable) and x.dtype in FLOATS)
    flowing = set(differentiable_leaves(outputs))
    own = [x for x in reached if has_roles(x, [PARAMETER]) and not is_frozen(x)]
    trained = checked_parameters(([x for x in own if x in flowing] or own) if parameters is None else parameters)
    problem = "The cost does not depend on {}. Leave it out of parameters, or check the cost."
    require_among(trained, reached, problem, DisconnectedInputError)
    if cut_off := [x for x in trained if x not in flowing]:
        problem = (
            f"No gradient reaches {names_of(cut_off)}: the cost depends on it only through stop_gradient, comparisons "
            "or integers, such as those of argmax or an error rate."
        )
        remedy = "Leave it out of parameters, or minimise a smooth cost such as the cross-entropy."
        raise DisconnectedInputError(current_origin().explain(problem, remedy))
    if frozen := [x for x in trained if is_frozen(x)]:
        message = f"parameters= lists {names_of(frozen)}, which will be trained although frozen. Leave them out."
        warnings.warn(message, stacklevel=4)
    return dict(zip(trained, grad(cost, trained, constants, known_grads=known_grads), strict=True))


def _fitted(gradients: dict[Any, Any], parameters: Any) -> Steps:
    trained = checked_parameters(list(gradients) if parameters is None else parameters)
    if unmatched := [x for x in (*trained, *gradients) if x not in gradients or x not in trained]:
        raise ValueError(f"gradients and parameters must hold the same variables, but differ in {names_of(unmatched)}.")
    return {parameter: fitted(gradients[parameter], parameter) for parameter in trained}
