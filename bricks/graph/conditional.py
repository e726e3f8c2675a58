"""The lazy conditional.

Its branches are ordinary parts of the graph. A node that only one branch needs is *guarded* by the condition, and
neither runs nor is checked unless that branch is taken.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .elementwise import cast, promoted
from .leaves import Constant, as_tensor_variable
from .node import Node, Primitive, measure, measured, remembered
from .origin import ShapeError, current_origin
from .sizes import Dim, choose, symbols_of, value_of
from .variable import Type, Variable
from .views import patternbroadcast, reshape, size_of

Guard = tuple[tuple[Variable, bool], ...]
"""Conditions from the outermost in, each a measured 0 or 1, with the side that must be taken."""


def _infer(node: Node, condition: Variable, a: Variable, b: Variable) -> Type:
    taken = condition.formula
    assert taken is not None
    dims = tuple(choose(taken, m, n) for m, n in zip(a.dims, b.dims, strict=True))
    return Type(a.dtype, dims, tuple(m and n for m, n in zip(a.broadcastable, b.broadcastable, strict=True)))


def _gradient(node: Node, g: Variable) -> list[Variable | None]:
    return [None, g, g]


ifelse_p = Primitive("ifelse", _infer, lambda condition, a, b: a if condition else b, _gradient)

when_p = Primitive("when", lambda node, *inputs, side: Type("bool", (), ()), lambda *inputs, side: np.True_)
"""Keeps an effect, its second input, under one side of a condition."""


def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """``then_branch`` if the scalar ``condition`` is not zero, and otherwise ``else_branch``; or lists of them.

    Whatever only the other branch needs is not computed, in the gradient either. The branches may differ in size.

    >>> from bricks import tensor as T
    >>> x = T.vector("x")
    >>> first = ifelse(x.shape[0] > 0, x[0], -1)
    >>> float(first.eval({x: [5]})), float(first.eval({x: []}))
    (5.0, -1.0)
    """
    condition = as_tensor_variable(condition)
    if condition.ndim:
        problem = f"The condition of ifelse must be a scalar, but has {condition.ndim} axes."
        raise ShapeError(current_origin().explain(problem, "tensor.switch chooses element by element."))
    if isinstance(then_branch, list | tuple):
        if not isinstance(else_branch, list | tuple) or len(then_branch) != len(else_branch):
            raise ValueError(current_origin().explain("The branches of ifelse must be lists of one length."))
        return [ifelse(condition, a, b, name) for a, b in zip(then_branch, else_branch, strict=True)]
    a, b = promoted([then_branch, else_branch])
    if a.ndim != b.ndim:
        raise ShapeError(current_origin().explain(f"The branches of ifelse have {a.ndim} and {b.ndim} axes."))
    if isinstance(condition, Constant):
        return a if condition.value else b
    result = ifelse_p(remembered(condition, "decided", lambda x: measured(cast(cast(x, "bool"), "int64"))), a, b)
    result.name = name
    return result


def guard_of_use(node: Node, position: int, guard: Guard) -> Guard:
    """The guard under which a node, itself under ``guard``, reads one of its inputs."""
    if position == 0 or node.primitive not in (ifelse_p, when_p):
        return guard
    branch = (node.inputs[0], node.params.get("side", position == 1))
    return guard if branch in guard else (*guard, branch)


def _common(a: Guard | None, b: Guard) -> Guard:
    return b if a is None or a == b else tuple(branch for branch in a if branch in b)


def find_guards(nodes: Sequence[Node], outputs: Iterable[Variable]) -> Mapping[Node, Guard]:
    """The guard of each node that has one: what all of its uses have in common. Reading a shape is no use."""
    if not any(node.primitive in (ifelse_p, when_p) for node in nodes):
        return {}
    data_sizes = symbols_of(*(node.output.formula or 0 for node in nodes if node.primitive is measure))
    used: dict[Node | None, Guard] = {x.owner: () for x in outputs}
    looked_at: dict[Node | None, Guard] = {}
    guards = {}
    for node in reversed(nodes):
        guards[node] = guard = used[node] if node in used else looked_at[node]
        shape_only = node.primitive is size_of and data_sizes.isdisjoint(symbols_of(node.output.formula or 0))
        uses = used if node in used and not shape_only else looked_at
        for position, x in enumerate(node.inputs):
            uses[x.owner] = _common(uses.get(x.owner), guard_of_use(node, position, guard))
    return {node: guard for node, guard in guards.items() if guard}


def is_taken(guard: Guard, sizes: Mapping[Any, Dim]) -> bool:
    return all(bool(value_of(condition.formula or 0, sizes)) == side for condition, side in guard)


def only_if_taken(g: Variable, x: Variable, inner: Guard, outer: Guard) -> Variable:
    """A gradient for ``x`` that was built under ``inner``, as seen under ``outer``: zero unless its branch is taken."""
    for condition, side in reversed([branch for branch in inner if branch not in outer]):
        if g.dims != x.dims:  # They are equal in this branch. Saying so keeps the result's sizes free of the condition.
            g = patternbroadcast(reshape(g, x.shape), x.broadcastable)
        g = ifelse_p(condition, *(g, x.zeros_like(g.dtype))[:: 1 if side else -1])
    return g
