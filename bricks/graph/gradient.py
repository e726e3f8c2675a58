"""Reverse-mode differentiation. A gradient is an ordinary graph, so it can be differentiated again."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from .collector import collector_paused
from .conditional import Guard, find_guards, guard_of_use, only_if_taken
from .dtypes import FLOATS
from .elementwise import as_float, cast
from .identities import stop_gradient_p
from .leaves import as_tensor_variable
from .loop import Placeholder
from .node import Node
from .origin import ShapeError, current_origin, derived_from
from .stabilize import stabilize
from .traversal import leaves, nested_variables, sorted_nodes
from .variable import Variable
from .views import patternbroadcast, size_of, specify_shape


class DisconnectedInputError(ValueError):
    """A gradient is asked for with respect to a variable that the cost does not depend on."""


def grad(
    cost: Variable | None,
    wrt: Any,
    consider_constant: Variable | Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
    known_grads: Mapping[Variable, Any] | None = None,
) -> Any:
    """The gradient of a scalar with respect to a variable, or to each of a list of them.

    Nothing flows back through the variables in ``consider_constant``. ``known_grads`` gives the gradients of some
    variables outright, in place of what would have been computed for them. A variable that the cost does not depend
    on is an error, unless ``disconnected_inputs`` is ``"warn"`` or ``"ignore"``, which give zeros.

    >>> from bricks import tensor as T
    >>> x = T.scalar("x")
    >>> float(grad(grad(x**3, x), x).eval({x: 2}))
    12.0
    """
    targets, constants = as_variables([None] if wrt is None else wrt), as_variables(consider_constant)
    known = {x: fitted(g, x) for x, g in (known_grads or {}).items()}
    _check_arguments(cost, targets + constants, known, disconnected_inputs)
    seeds = known if cost is None or cost in known else known | {cost: cast(1, as_float(cost.dtype))}
    _check_variables(list(seeds), targets, constants)

    with collector_paused():
        stable = stabilize([*seeds, *targets, *constants], {*targets, *constants, *known})
        found = backpropagate(
            {stable[x]: g for x, g in seeds.items()},
            [stable[x] for x in targets],
            constants={stable[x] for x in constants},
            fixed={stable[x] for x in known},
        )
    if None in found and disconnected_inputs != "ignore":
        reached = _reached(list(seeds))
        if missing := [x for x in targets if x not in reached]:
            remedy = "Leave it out, or pass disconnected_inputs='ignore' to get zeros."
            message = current_origin().explain(f"The cost does not depend on {', '.join(map(repr, missing))}.", remedy)
            if disconnected_inputs == "raise":
                raise DisconnectedInputError(message)
            warnings.warn(message, stacklevel=2)
    results = [x.zeros_like() if g is None else g for x, g in zip(targets, found, strict=True)]
    return results[0] if isinstance(wrt, Variable) else tuple(results) if isinstance(wrt, tuple) else results


def as_variables(variables: Any) -> list[Variable]:
    """None, one or several variables as a list. Iterating over a lone one would give its rows."""
    if isinstance(variables, Variable) or not isinstance(variables, Iterable):
        return [] if variables is None else [variables]
    return list(variables)


def _check_variables(outputs: list[Variable], targets: list[Variable], constants: list[Variable]) -> None:
    for x in targets:
        if x.dtype not in FLOATS:
            problem = f"There is no gradient with respect to {x!r}, which is {x.dtype}."
            raise TypeError(current_origin().explain(problem, "Leave it out, or make it a float variable."))
    inner = {x for node in sorted_nodes(outputs) for x in nested_variables(node)}
    # A loop may also hold an outer variable, if that depends on constants alone.
    for x in inner.intersection([*outputs, *targets, *constants]):
        if any(isinstance(leaf, Placeholder) for leaf in leaves([x])):
            problem = f"{x!r} is one step's value inside a scan, which grad cannot refer to."
            remedy = "Use an output of the scan. To hold it constant, use graph.replace({x: tensor.stop_gradient(x)})."
            raise ValueError(current_origin().explain(problem, remedy))


def _check_arguments(cost: Any, variables: list[Any], known: Collection[Variable], disconnected_inputs: str) -> None:
    if disconnected_inputs not in ("raise", "warn", "ignore"):
        raise ValueError(f"disconnected_inputs is 'raise', 'warn' or 'ignore', not {disconnected_inputs!r}.")
    if cost is None and not known:
        raise ValueError("grad needs a cost or known_grads.")
    for x in variables if cost is None else [cost, *variables]:
        if not isinstance(x, Variable):
            raise TypeError(f"grad works on symbolic variables, but was given {type(x).__name__}.")
    if cost is not None and cost.ndim:
        problem = f"The cost must be a scalar, but {cost!r} has {cost.ndim} axes."
        raise ShapeError(current_origin().explain(problem, "Take its mean or sum."))


def fitted(g: Any, x: Variable) -> Variable:
    """A gradient for ``x``, with the type of ``x`` and checked to have its shape."""
    g = cast(as_tensor_variable(g), as_float(x.dtype))
    if g.dims != x.dims:
        g = specify_shape(g, x.shape, "A gradient has shape {0}, which is not the shape of its variable.")
    return patternbroadcast(g, x.broadcastable)


def _reached(outputs: Sequence[Variable]) -> set[Variable]:
    """The variables whose values, and not only shapes, the outputs depend on."""
    reached = set(outputs)
    for node in reversed(sorted_nodes(outputs)):
        if node.primitive is not size_of and not reached.isdisjoint(node.outputs):
            reached.update(node.inputs)
    return reached


def differentiable_leaves(outputs: Sequence[Variable]) -> list[Variable]:
    """The leaves that a gradient can arrive at: not only through integers, comparisons or ``stop_gradient``."""
    reached = set(outputs)
    for node in reversed(sorted_nodes(outputs)):
        if node.primitive.gradient and any(y in reached and y.dtype in FLOATS for y in node.outputs):
            reached.update(node.inputs)
    return [x for x in leaves(outputs) if x in reached and x.dtype in FLOATS]


def backpropagate(
    seeds: Mapping[Variable, Variable],
    targets: Sequence[Variable],
    constants: Collection[Variable] = (),
    fixed: Collection[Variable] = (),
    boundary: Collection[Variable] = (),
) -> list[Variable | None]:
    """Pull the seeds' gradients back to the targets, looking no further than ``boundary``. ``None`` stands for zero."""
    nodes = sorted_nodes(list(seeds), boundary)
    active, guards = active_variables(nodes, targets), find_guards(nodes, seeds)
    gradients = dict(seeds)

    def guard(x: Variable) -> Guard:
        return guards.get(x.owner, ()) if x.owner else ()

    for node in reversed(nodes):
        flowing = [None if y in constants else gradients.get(y) for y in node.outputs]
        if not (any(g is not None for g in flowing) and node.primitive.gradient) or active.isdisjoint(node.inputs):
            continue
        wanted = [x in active and x not in fixed for x in node.inputs]
        options = {"wanted": wanted} if node.primitive.selective else {}
        with derived_from(node.origin):
            for position, g in enumerate(node.primitive.gradient(node, *flowing, **options)):
                if g is not None and wanted[position]:
                    x = node.inputs[position]
                    g = only_if_taken(fitted(g, x), x, guard_of_use(node, position, guard(node.output)), guard(x))
                    gradients[x] = gradients[x] + g if x in gradients else g
    return [only_if_taken(gradients[x], x, guard(x), ()) if x in gradients else None for x in targets]


def active_variables(nodes: Sequence[Node], targets: Iterable[Variable]) -> set[Variable]:
    """The floating-point variables that vary with the targets."""
    active = {x for x in targets if x.dtype in FLOATS}
    for node in nodes:
        if node.primitive is not stop_gradient_p and not active.isdisjoint(node.inputs):
            active.update(y for y in node.outputs if y.dtype in FLOATS)
    return active
