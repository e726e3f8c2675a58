"""Costs made of named terms, and penalties on parameters."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from toolz import frequencies

from bricks import tensor as T
from bricks.graph import WEIGHT, Annotation, ComputationGraph, Role, Variable, add_annotation, has_roles
from bricks.graph.gradient import fitted
from bricks.graph.roles import as_roles

from .base import as_updates


@dataclass(frozen=True)
class CostTerm:
    """A scalar in a ``SumOfCosts``, with its ``weight``. It is monitored under ``name``, by default its own.

    ``gradients``, by parameter, take the place of all of the term's own. ``updates`` are applied by the training step.
    """

    value: Variable
    weight: Any = 1.0
    _: KW_ONLY
    name: str | None = None
    gradients: Mapping[Variable, Any] | None = None
    updates: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.value, Variable) or self.value.ndim or T.as_tensor_variable(self.weight).ndim:
            raise TypeError(f"A term and its weight are scalars, but got {self.value!r} and {self.weight!r}.")
        if not (self.name or self.value.name):
            raise ValueError("A term needs a name to be monitored under. Give it one, as in term.copy('penalty').")

    def weighted(self) -> Variable:
        term = self.value
        if self.gradients is not None:
            given = {x: fitted(g, x) for x, g in dict(self.gradients).items()}
            term = T.custom_gradient(term, [*given, *given.values()], _given_gradients)
        if self.updates is not None:
            term, carrier = term.copy(), Annotation()
            carrier.updates.update(as_updates(self.updates))
            add_annotation(term, carrier)
        return self.weight * term


def _given_gradients(g: Variable, value: Variable, *operands: Variable) -> list[Variable | None]:
    gradients = operands[len(operands) // 2 :]
    return [*(g * gradient for gradient in gradients), *[None] * len(gradients)]


class SumOfCosts:
    """A weighted sum, ``total``. Each of ``terms`` is a named scalar, a ``(weight, scalar)`` pair or a ``CostTerm``.

    An algorithm takes it as its cost. ``channels`` has the total and each term, unweighted, to monitor.

    >>> error, size = T.scalar("error"), T.scalar("size")
    >>> cost = SumOfCosts([error, (0.5, size)])
    >>> cost.channels, float(cost.total.eval({error: 1, size: 4}))
    ([cost, error, size], 3.0)
    """

    def __init__(self, terms: Iterable[Any], name: str = "cost") -> None:
        if isinstance(terms, Variable | Mapping) or not (listed := [_as_term(term) for term in terms]):
            raise TypeError("SumOfCosts takes a list of terms, as in [likelihood, (1e-4, weight_decay(model))].")
        self.terms = listed
        self.total = functools.reduce(operator.add, [term.weighted() for term in listed]).copy(name)
        self.channels = [self.total, *(term.value.copy(term.name or term.value.name) for term in listed)]
        if repeated := [key for key, count in frequencies(x.name for x in self.channels).items() if count > 1]:
            raise ValueError(f"The sum and its terms need different names, but {repeated[0]!r} is used twice.")


def _as_term(term: Any) -> CostTerm:
    if isinstance(term, CostTerm):
        return term
    weight, value = term if isinstance(term, tuple | list) and len(term) == 2 else (1.0, term)
    if isinstance(weight, Variable) and not isinstance(value, Variable):
        raise TypeError(f"The weight comes first. Write ({value!r}, {weight!r}).")
    return CostTerm(value.total if isinstance(value, SumOfCosts) else value, weight)


def _penalty(name: str, size: Callable[[Variable], Variable], source: Any, roles: Iterable[Role]) -> Variable:
    source = source.values() if isinstance(source, Mapping) else source
    variables = ComputationGraph(source).shared_variables if isinstance(source, Variable) else list(source)
    wanted = as_roles(roles)
    if not (chosen := [x for x in variables if not x.owner and has_roles(x, wanted)]):
        raise ValueError(f"{name} found no parameter with one of the roles {wanted}. Pass a Model, or other roles=.")
    return functools.reduce(operator.add, [size(x).sum() for x in chosen]).copy(name)


def weight_decay(source: Any, roles: Iterable[Role] = (WEIGHT,)) -> Variable:
    """The sum of squares of the parameters with one of these roles, from a cost, a ``Model``, a list or a dictionary.

    >>> from bricks.nn import Linear
    >>> error = Linear(3, 1).apply(T.matrix("x")).mean().copy("error")
    >>> SumOfCosts([error, (1e-4, weight_decay(error))]).channels
    [cost, error, weight_decay]
    """
    return _penalty("weight_decay", T.sqr, source, roles)


def l1_penalty(source: Any, roles: Iterable[Role] = (WEIGHT,)) -> Variable:
    """As ``weight_decay``, but the sum of absolute values."""
    return _penalty("l1_penalty", T.abs, source, roles)
