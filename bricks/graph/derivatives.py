"""Products with Jacobians, and whole Jacobians and Hessians, all by way of ``grad``."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .arithmetic import eq
from .conditional import find_guards
from .creation import arange
from .elementwise import as_float
from .gradient import as_variables, fitted, grad
from .identities import copy
from .node import Node
from .origin import current_origin
from .random import key_p
from .scan import scan
from .traversal import sorted_nodes, transform
from .variable import Variable
from .views import reshape


def _like(results: list[Variable], model: Any) -> Any:
    return results[0] if isinstance(model, Variable) else tuple(results) if isinstance(model, tuple) else results


def _paired(variables: Any, points: Any) -> list[tuple[Variable, Any]]:
    points = [points] if isinstance(variables, Variable) else as_variables(points)
    variables = as_variables(variables)
    if len(variables) != len(points):
        raise ValueError(current_origin().explain(f"Expected {len(variables)} eval_points, but got {len(points)}."))
    return list(zip(variables, points, strict=True))


def _probe(y: Variable) -> Variable:
    """A stand-in for a gradient of ``y``."""
    return copy(y.zeros_like(as_float(y.dtype)))


def Lop(
    f: Any,
    wrt: Any,
    eval_points: Any,
    consider_constant: Variable | Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """``eval_points``, which are shaped like ``f``, times the Jacobian of ``f`` with respect to ``wrt``."""
    return grad(None, wrt, consider_constant, disconnected_inputs, {copy(y): v for y, v in _paired(f, eval_points)})


def Rop(f: Any, wrt: Any, eval_points: Any, disconnected_inputs: str = "raise") -> Any:
    """The Jacobian of ``f`` with respect to ``wrt``, times ``eval_points``, which are shaped like ``wrt``.

    >>> from bricks import tensor as T
    >>> x = T.vector("x")
    >>> Rop(x**2, x, T.ones_like(x)).eval({x: [1, 2]})
    array([2., 4.], dtype=float32)
    """
    # Lop is linear in its vector, so its own gradient there is the transposed map, wherever it is taken.
    outputs, pairs = as_variables(f), _paired(wrt, eval_points)
    probes = [_probe(y) for y in outputs]
    pulled = Lop(outputs, [x for x, _ in pairs], probes, disconnected_inputs=disconnected_inputs)
    directions = [fitted(v, x) for x, v in pairs]
    return _like(Lop(pulled, probes, directions, disconnected_inputs="ignore"), f)


def jacobian(
    expression: Variable,
    wrt: Any,
    consider_constant: Variable | Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The derivative of each element of ``expression``: its axes come first, then those of ``wrt``."""
    flat, variables = expression.flatten(), as_variables(wrt)
    positions, probe = arange(flat.shape[0]), _probe(flat)
    pulled = Lop(flat, variables, probe, consider_constant, disconnected_inputs)
    guards = find_guards(sorted_nodes(pulled), pulled)

    # What a loop captures is always computed, so the branches of conditionals move into it. Keys would vary there.
    def moved(node: Node, inputs: list[Variable]) -> Sequence[Variable] | None:
        return node.copied(inputs).outputs if node in guards and node.primitive is not key_p else None

    def row(i: Variable) -> list[Variable]:
        new = transform(pulled, moved, {probe: fitted(eq(positions, i), probe)})
        return [new[g] for g in pulled]

    rows, _ = scan(row, [positions], return_list=True)
    return _like([reshape(y, [*expression.shape, *x.shape]) for y, x in zip(rows, variables, strict=True)], wrt)


def hessian(
    cost: Variable,
    wrt: Any,
    consider_constant: Variable | Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The second derivatives of a scalar with respect to a variable, or to each of a list of them alone."""
    variables, constants = as_variables(wrt), as_variables(consider_constant)
    slopes = grad(cost, variables, constants, disconnected_inputs)
    return _like([jacobian(g, x, constants, "ignore") for g, x in zip(slopes, variables, strict=True)], wrt)
