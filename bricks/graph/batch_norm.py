"""Batch normalisation by hand, for training schemes in which the function's mode should not decide.

An application of the brick has two switches, which are both the mode unless it is transformed: whether to normalise
with the batch's statistics, and whether to update the running ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from toolz import frequencies

from .computation_graph import ComputationGraph
from .identities import copy, training_mode
from .leaves import SharedVariable, constant
from .origin import current_origin
from .roles import BATCH_NORM_MINIBATCH_ESTIMATE, add_role, has_roles
from .variable import Variable

_BY_HAND = {"uses_batch": True, "maintains": False}
_forced: ContextVar[frozenset[Any]] = ContextVar("forced", default=frozenset())


def switches(brick: Any) -> list[Variable]:
    """The two switches for a new application of ``brick``."""
    found = [copy(constant(value) if brick in _forced.get() else training_mode()) for value in _BY_HAND.values()]
    for variable, value in zip(found, _BY_HAND.values(), strict=True):
        variable.tag.when_normalized_by_hand = value
    return found


def as_estimate(statistic: Variable, population: SharedVariable) -> Variable:
    """A batch's statistic, marked for ``get_batch_normalization_updates``."""
    estimate = copy(statistic, str(population.name).replace("population", "minibatch"))
    estimate.tag.estimates = population
    add_role(estimate, BATCH_NORM_MINIBATCH_ESTIMATE)
    return estimate


@contextmanager
def batch_normalization(*bricks: Any) -> Iterator[None]:
    """In this block, applications in these bricks are built as ``apply_batch_normalization`` would leave them."""
    token = _forced.set(_forced.get().union(*(brick.walk() for brick in bricks)))
    try:
        yield
    finally:
        _forced.reset(token)


def apply_batch_normalization(computation_graph: ComputationGraph) -> ComputationGraph:
    """A copy of a graph that uses each batch's statistics in every mode, and leaves the running ones to you.

    Training needs none of this. Use it to evaluate with batch statistics, or to keep averages by your own rule.
    """
    if not isinstance(computation_graph, ComputationGraph):
        problem = f"Expected a ComputationGraph, not {computation_graph!r}."
        raise TypeError(current_origin().explain(problem, "Pass ComputationGraph(cost), and use the result's outputs."))
    found = [x for x in computation_graph if x.has_tag and hasattr(x.tag, "when_normalized_by_hand")]
    return computation_graph.replace({x: constant(x.tag.when_normalized_by_hand) for x in found})


def get_batch_normalization_updates(
    training_graph: ComputationGraph, allow_duplicates: bool = False
) -> list[tuple[SharedVariable, Variable]]:
    """Each running statistic in a graph, with the batch's estimate of it.

    A brick that is applied twice has two estimates of each, which is an error without ``allow_duplicates``.
    """
    pairs = [(x.tag.estimates, x) for x in training_graph if has_roles(x, [BATCH_NORM_MINIBATCH_ESTIMATE])]
    if not set(training_graph.scan_variables).isdisjoint(estimate for _, estimate in pairs):
        problem = "A batch normalisation is applied inside a scan, so it has no estimate outside the steps."
        remedy = "Let GradientDescent keep its running statistics, or apply the brick to the whole sequence."
        raise ValueError(current_origin().explain(problem, remedy))
    if not allow_duplicates and max(frequencies(target for target, _ in pairs).values(), default=0) > 1:
        problem = "A batch normalisation is applied more than once in this graph, so it has several estimates."
        raise ValueError(current_origin().explain(problem, "Pass allow_duplicates=True, and combine them."))
    return pairs
