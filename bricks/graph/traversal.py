"""Walking and rebuilding graphs, without recursion and in time linear in their size."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from toolz import unique

from .body import Body
from .node import Node
from .variable import Variable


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
    outputs: Sequence[Variable],
    rewrite: Rewrite | None = None,
    given: Mapping[Variable, Variable] | None = None,
    deep: bool = False,
) -> dict[Variable, Variable]:
    """Rebuild a graph from the bottom up, and return what each variable became.

    ``given`` maps variables to their substitutes. ``rewrite(node, new_inputs)`` gives a node's new outputs, or
    ``None`` to keep the operation. With ``deep`` it is applied in the bodies of loops too.
    """
    given = given or {}
    new = dict(given)
    for node in sorted_nodes(outputs, given):
        inputs = [new.get(x, x) for x in node.inputs]
        results = rewrite(node, inputs) if rewrite else None
        changes: dict[str, Body] = {}
        if deep and (body := node.params.get("body")):
            inner = body.mapped(transform(body.roots, rewrite, deep=True))
            if inner.roots != body.roots:
                inputs, changes = _without_unread(node, inputs, inner)
        for old, result in zip(node.outputs, results or node.rebuilt(inputs, **changes).outputs, strict=True):
            new.setdefault(old, result)
    for x in outputs:
        new.setdefault(x, x)
    return new


def _without_unread(node: Node, inputs: list[Variable], body: Body) -> tuple[list[Variable], dict[str, Body]]:
    """Let go of the captured values that a changed body no longer reads, such as an unused random state."""
    read, fixed = set(leaves(body.roots)), node.params["sequences"] + node.params["carries"]
    kept = [position for position, x in enumerate(body.inputs) if position < fixed or x in read]
    smaller = Body(tuple(body.inputs[position] for position in kept), body.outputs, body.effects)
    return [inputs[position] for position in (*kept, -1)], {"body": smaller}


def nested_variables(node: Node) -> list[Variable]:
    """The variables that a loop's body computes, with those of the loops within it."""
    body = node.params.get("body")
    return [x for inner in sorted_nodes(body.roots if body else ()) for x in (*nested_variables(inner), *inner.outputs)]
