"""Dropping what a loop computes, carries or reads in vain."""

from __future__ import annotations

from typing import NamedTuple

from bricks.graph import Node, Variable
from bricks.graph.body import Body
from bricks.graph.loop import scan_p
from bricks.graph.traversal import leaves, sorted_nodes


class _Trimmed(NamedTuple):
    inputs: list[int]
    outputs: list[int]
    body: Body


def prune(body: Body) -> Body:
    """The body with its scans cut down to the outputs that are read."""
    nodes = sorted_nodes(body.roots)
    if not any(node.primitive is scan_p for node in nodes):
        return body
    needed, trimmed = set(body.roots), {}
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            if node.primitive is scan_p:
                trimmed[node] = _trim(node, needed)
            needed.update([node.inputs[i] for i in (*trimmed[node].inputs, -1)] if node in trimmed else node.inputs)
    new: dict[Variable, Variable] = {}
    for node in nodes:
        inputs = [new.get(x, x) for x in node.inputs]
        if plan := trimmed.get(node):
            sequences = sum(i < node.params["sequences"] for i in plan.inputs)
            carries = sum(i < node.params["carries"] for i in plan.outputs)
            smaller = node.copied(
                [inputs[i] for i in (*plan.inputs, -1)], body=plan.body, sequences=sequences, carries=carries
            )
            new.update(zip((node.outputs[i] for i in plan.outputs), smaller.outputs, strict=True))
        elif not needed.isdisjoint(node.outputs):
            new.update(zip(node.outputs, node.rebuilt(inputs).outputs, strict=True))
    return body.mapped(new)


def _trim(node: Node, needed: set[Variable]) -> _Trimmed:
    body, first, count = node.params["body"], node.params["sequences"], node.params["carries"]
    kept = {i for i, y in enumerate(node.outputs) if y in needed} | (
        {len(node.outputs) - 1} if node.params["until"] else set()
    )
    while True:
        inner = prune(Body(body.inputs, tuple(body.outputs[i] for i in sorted(kept)), body.effects))
        read = set(leaves(inner.roots))
        carried = {i for i in range(count) if body.inputs[first + i] in read}
        if carried <= kept:
            break
        kept |= carried
    inputs = [i for i, x in enumerate(body.inputs) if x in read or (first <= i < first + count and i - first in kept)]
    return _Trimmed(inputs, sorted(kept), Body(tuple(body.inputs[i] for i in inputs), inner.outputs, inner.effects))
