"""Products with Jacobians, and whole Jacobians and Hessians, all by way of ``grad``."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .arithmetic import eq
from .creation import arange
from .elementwise import as_float, cast
from .gradient import fitted, grad
from .identities import copy
from .origin import current_origin
from .scan import scan
from .variable import Variable
from .views import reshape


def _listed(variables: Any) -> list[Any]:
    return list(variables) if isinstance(variables, list | tuple) else [variables]


def _like(results: list[Variable], model: Any) -> Any:
    return type(model)(results) if isinstance(model, list | tuple) else results[0]


def _paired(variables: Any, points: Any) -> list[tuple[Variable, Any]]:
    variables, points = _listed(variables), [points] if isinstance(variables, Variable) else _listed(points)
    if len(variables) != len(points):
        raise ValueError(current_origin().explain(f"Expected {len(variables)} eval_points, but got {len(points)}."))
    return list(zip(variables, points, strict=True))


def Lop(
    f: Any,
    wrt: Any,
    eval_points: Any,
    consider_constant: Iterable[Variable] | None = None,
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
    probes = [copy(y.zeros_like(as_float(y.dtype))) for y in _listed(f)]
    pulled = Lop(_listed(f), _listed(wrt), probes, disconnected_inputs=disconnected_inputs)
    directions = [fitted(v, x) for x, v in _paired(wrt, eval_points)]
    return _like(Lop(pulled, probes, directions, disconnected_inputs="ignore"), f)


def jacobian(
    expression: Variable,
    wrt: Any,
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The derivative of each element of ``expression``: its axes come first, then those of ``wrt``."""
    flat, variables = expression.flatten(), _listed(wrt)
    positions = arange(flat.shape[0])

    def row(i: Variable) -> Any:
        return Lop(
            flat, variables, cast(eq(positions, i), as_float(flat.dtype)), consider_constant, disconnected_inputs
        )

    rows, _ = scan(row, [positions], return_list=True)
    return _like([reshape(y, [*expression.shape, *x.shape]) for y, x in zip(rows, variables, strict=True)], wrt)


def hessian(
    cost: Variable, wrt: Any, consider_constant: Iterable[Variable] | None = None, disconnected_inputs: str = "raise"
) -> Any:
    """The second derivatives of a scalar with respect to a variable, or to each of a list of them alone."""
    constants = list(consider_constant or ())
    slopes = grad(cost, _listed(wrt), constants, disconnected_inputs)
    return _like([jacobian(g, x, constants, "ignore") for g, x in zip(slopes, _listed(wrt), strict=True)], wrt)
