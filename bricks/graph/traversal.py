"""Walking and rebuilding graphs, without recursion and in time linear in their size."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from toolz import unique

from .elementwise import promoted
from .node import Node
from .origin import ShapeError, current_origin
from .variable import Variable
from .views import patternbroadcast


def sorted_nodes(outputs: Iterable[Variable], stop: Container[Variable] = ()) -> list[Node]:
    """The nodes that compute ``outputs``, each after its inputs. Nothing behind a variable in ``stop`` is visited."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Any]] = [(None, iter(outputs))]
    while stack:
        node, inputs = stack[-1]
        for x in inputs:
            if x.owner is not None and x.owner not in seen and x not in stop:
                seen.add(x.owner)
                stack.append((x.owner, iter(x.owner.inputs)))
                break
        else:
            stack.pop()
            if node is not None:
                order.append(node)
    return order


def sorted_variables(outputs: Sequence[Variable]) -> list[Variable]:
    """All variables of a graph, each after those that it is computed from."""
    touched = (x for node in sorted_nodes(outputs) for x in (*node.inputs, *node.outputs))
    return list(unique([*touched, *outputs]))


def leaves(outputs: Sequence[Variable]) -> list[Variable]:
    """The inputs, constants and shared variables of a graph, in the order of their first use."""
    return [x for x in sorted_variables(outputs) if x.owner is None]


Rewrite = Callable[[Node, list[Variable]], Sequence[Variable] | None]


def transform(
    outputs: Sequence[Variable], rewrite: Rewrite | None = None, given: Mapping[Variable, Variable] | None = None
) -> dict[Variable, Variable]:
    """Rebuild a graph from the bottom up, and return what each variable became.

    ``given`` maps variables to their substitutes. ``rewrite(node, new_inputs)`` gives a node's new outputs, or
    ``None`` to keep the operation.
    """
    given = given or {}
    new = dict(given)
    for node in sorted_nodes(outputs, given):
        inputs = [new.get(x, x) for x in node.inputs]
        results = rewrite(node, inputs) if rewrite else None
        for old, result in zip(node.outputs, results or node.rebuilt(inputs).outputs, strict=True):
            new.setdefault(old, result)
    for x in outputs:
        new.setdefault(x, x)
    return new


def as_substitute(value: Any, old: Variable) -> Variable:
    """``value`` as a variable that can stand where ``old`` does."""
    new = value if isinstance(value, Variable) else promoted([old, value])[1]
    if new.dtype != old.dtype or new.ndim != old.ndim:
        problem = f"{old!r} is {old.dtype} with {old.ndim} axes, but its replacement is {new.dtype} with {new.ndim}."
        raise (TypeError if new.ndim == old.ndim else ShapeError)(current_origin().explain(problem))
    return patternbroadcast(new, old.broadcastable)


def substitute(outputs: Sequence[Variable], replacements: Mapping[Variable, Any]) -> dict[Variable, Variable]:
    """Make all replacements in one sweep, and return what each variable became.

    A replacement may be computed from the variable that it replaces and from that variable's ancestors, which then
    stand for their own rebuilt versions.
    """
    variables = sorted_variables(outputs)
    position = {x: place for place, x in enumerate(variables)}
    new: dict[Variable, Variable] = {}
    node_now: dict[Node, Node] = {}
    for x in variables:
        if x.owner and x.owner not in node_now:
            node_now[x.owner] = x.owner.rebuilt([new[operand] for operand in x.owner.inputs])
        new[x] = node_now[x.owner].outputs[x.index] if x.owner else x
        if x in replacements:
            value = as_substitute(replacements[x], x)
            new[x] = transform([value], given=_context(value, x, new, position))[value]
    return new


def _context(
    value: Variable, target: Variable, new: dict[Variable, Variable], position: dict[Variable, int]
) -> dict[Variable, Variable]:
    """The variables through which ``value`` hangs on ``target`` or its ancestors, with their rebuilt versions."""
    context, seen, stack = {}, {value}, [value]
    while stack:
        x = stack.pop()
        if x in new and (new[x] is x or _precedes(x, target, position)):
            context[x] = new[x]
        elif x.owner:
            stack += [operand for operand in x.owner.inputs if operand not in seen]
            seen.update(x.owner.inputs)
    return context


def _precedes(x: Variable, target: Variable, position: dict[Variable, int]) -> bool:
    seen, stack = {target}, [target]
    while stack and x not in seen:
        if node := stack.pop().owner:
            fresh = [operand for operand in node.inputs if operand not in seen and position[operand] >= position[x]]
            seen.update(fresh)
            stack += fresh
    return x in seen
