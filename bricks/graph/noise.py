"""Dropout and noise, added to a finished graph."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from .arithmetic import switch
from .computation_graph import ComputationGraph
from .dtypes import FLOATS
from .elementwise import cast
from .gradient import as_variables
from .identities import check_range
from .origin import current_origin
from .random import RandomStreams
from .roles import DROPOUT, add_role
from .variable import Variable
from .views import patternbroadcast


def apply_dropout(
    computation_graph: ComputationGraph,
    variables: Variable | Iterable[Variable],
    drop_prob: Any,
    rng: RandomStreams | None = None,
    seed: int | None = None,
    custom_divisor: Any = None,
) -> ComputationGraph:
    """A copy of a graph in which each element of these variables is zero with probability ``drop_prob``.

    The others are divided by ``1 - drop_prob``, or by ``custom_divisor``. The copy drops in every call, whatever the
    mode, so use the original for inference. A variable inside a scan gets a new mask in each step. The replacements
    have the role ``DROPOUT``, and the variable that they replace as ``tag.replacement_of``.

    >>> from bricks import tensor as T
    >>> x = T.vector("x")
    >>> (dropped,) = apply_dropout(ComputationGraph(x + 1), [x], 0.5, seed=1).outputs
    >>> sorted(set(dropped.eval({x: [1] * 100}).tolist()))
    [1.0, 3.0]
    """
    check_drop_prob(drop_prob)
    if rng is not None and (seed is not None or not isinstance(rng, RandomStreams)):
        raise TypeError(current_origin().explain("Give either rng, which is a RandomStreams, or a seed."))
    streams = rng or RandomStreams(seed)

    def replacement(x: Variable) -> Variable:
        result = drop(x, drop_prob, streams, custom_divisor)
        add_role(result, DROPOUT)
        result.tag.replacement_of = x
        return result

    return _replace_each(computation_graph, variables, replacement)


def apply_noise(
    computation_graph: ComputationGraph, variables: Variable | Iterable[Variable], level: Any, seed: int | None = None
) -> ComputationGraph:
    """A copy of a graph with Gaussian noise of standard deviation ``level`` added to these variables.

    Noise on a weight is drawn once a call, so all steps of a sequence see the same weight. Noise on a variable inside
    a scan is drawn in each step.
    """
    if isinstance(level, numbers.Real) and not float(level) >= 0:
        raise ValueError(current_origin().explain(f"level is a standard deviation, and cannot be {level}."))
    streams = RandomStreams(seed)

    def replacement(x: Variable) -> Variable:
        return x + _like(x, lambda shape: streams.normal(shape, std=level, dtype=x.dtype))

    return _replace_each(computation_graph, variables, replacement)


def _replace_each(graph: ComputationGraph, variables: Any, replacement: Callable[[Variable], Any]) -> ComputationGraph:
    if not isinstance(graph, ComputationGraph):
        problem = f"Expected a ComputationGraph, not {graph!r}."
        raise TypeError(current_origin().explain(problem, "Pass ComputationGraph(cost), and use the result's outputs."))
    chosen = as_variables(variables)
    if not chosen:
        warnings.warn("No variables were given, so the graph stays as it is. Check the filter.", stacklevel=3)
    return graph.replace({x: replacement(x) for x in dict.fromkeys(chosen)})


def check_drop_prob(drop_prob: Any) -> None:
    """Refuse a number that is no probability of dropping. A variable is checked when it is computed."""
    if not isinstance(drop_prob, Variable) and not (isinstance(drop_prob, numbers.Real) and 0 <= float(drop_prob) < 1):
        raise ValueError(current_origin().explain(f"drop_prob must be at least 0 and less than 1, not {drop_prob!r}."))


def drop(
    x: Variable, drop_prob: Any, streams: RandomStreams, divisor: Any = None, shared_axes: Iterable[int] = ()
) -> Variable:
    """``x`` with dropout. All positions along ``shared_axes`` are kept or dropped together."""
    if isinstance(drop_prob, Variable):
        problem = "drop_prob must be at least 0 and less than 1, not {value}."
        drop_prob = check_range(drop_prob, 0, 1 - 2.0**-24, problem)
    keep = 1 - drop_prob
    # 24 random bits are plenty for a mask, and take half the work of a float64's.
    mask = _like(x, lambda shape: streams.binomial(shape, p=cast(keep, "float32"), dtype="bool"), shared_axes)
    return switch(mask, x * cast(1 / (keep if divisor is None else divisor), x.dtype), 0)


def _like(x: Variable, draw: Callable[[list[Any]], Variable], shared_axes: Iterable[int] = ()) -> Variable:
    """A draw for each element of ``x``. Reading the shape of ``x`` makes it part of any loop that ``x`` is in."""
    if not isinstance(x, Variable) or x.dtype not in FLOATS:
        found = f"{x!r}, which is {x.dtype}" if isinstance(x, Variable) else repr(x)
        raise TypeError(current_origin().explain(f"Dropout and noise need float variables, but got {found}."))
    if x.ndim == 0:
        return draw(list(x[None].shape))[0]
    ones = set(shared_axes)
    result = draw([1 if axis in ones else n for axis, n in enumerate(x.shape)])
    return patternbroadcast(result, [flag or axis in ones for axis, flag in enumerate(x.broadcastable)])
