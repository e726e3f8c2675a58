"""Replacing variables throughout a graph, in one sweep that reaches inside loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .elementwise import promoted
from .loop import OpenLoop, varying
from .node import Node
from .origin import ShapeError, current_origin, derived_from
from .random import keys_read_by, vary_by_step
from .traversal import nested_variables, sorted_nodes, sorted_variables, transform
from .variable import Variable
from .views import patternbroadcast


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
            node_now[x.owner] = _rebuilt(x.owner, new, replacements)
        new[x] = node_now[x.owner].outputs[x.index] if x.owner else x
        if x in replacements:
            value = as_substitute(replacements[x], x)
            new[x] = transform([value], given=_context(value, x, new, position))[value]
    return new


def _rebuilt(node: Node, new: dict[Variable, Variable], replacements: Mapping[Variable, Any]) -> Node:
    """A node on its new inputs. A loop also takes the replacements in its body, with whatever they read outside it."""
    inputs = [new[x] for x in node.inputs]
    if not any(x in replacements for x in nested_variables(node)):
        return node.rebuilt(inputs)
    old = node.params["body"]
    original = set(sorted_nodes(old.roots)).__contains__
    with derived_from(node.origin):
        body = old.mapped(substitute(old.roots, replacements))
        # A new draw that takes its shape from the step belongs to the step.
        nodes = sorted_nodes(body.roots)
        within = varying(nodes, body.inputs, original)
        keys = {key for n in nodes if n.output in within for key in keys_read_by(n)}
        body = body.mapped(transform(body.roots, given={key: vary_by_step(key, body.inputs[0]) for key in keys}))
        loop = OpenLoop(inputs[-1], node.params["reverse"], node.params["truncate"])
        # What the replacements read outside the loop is rebuilt too, like everything else there.
        opened = loop.enter(node, inputs, body, new)
        own = {opened[x] for x in varying(sorted_nodes(body.roots), body.inputs, original) if x.owner and x in opened}
        result = loop.close(lambda n: n.output in own)
    result.take_labels(node)
    return result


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
