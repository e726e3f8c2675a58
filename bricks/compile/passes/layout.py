"""Choosing memory layouts: work on a transposed batch is done in the order in which it lies.

Convolution puts its channels last between two transpositions. Moving the second past all that follows lets it cancel
the next layer's first, so that a whole net and its gradient run channels-last.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from bricks import tensor as T
from bricks.graph import Node, Variable
from bricks.graph.body import Body
from bricks.graph.elementwise import Elementwise
from bricks.graph.joining import concatenate_p
from bricks.graph.loop import scan_p
from bricks.graph.origin import derived_from
from bricks.graph.reductions import reduce_p
from bricks.graph.slicing import pad_p, slice_p
from bricks.graph.traversal import transform

from ..views import is_permutation


class _Layout(NamedTuple):
    """Axis ``a`` of a tensor is axis ``order[a]`` of ``stored``."""

    stored: Variable
    order: tuple[int, ...]


def _transposes_examples(node: Node) -> bool:
    """Whether this moves the last axis of a computed tensor, and leaves its first."""
    if not is_permutation(node) or node.inputs[0].owner is None:
        return False
    order = node.params["order"]
    return order[0] == 0 and order[-1] != len(order) - 1


def choose_layouts(body: Body) -> Body:
    """Returns the body itself if there is nothing to gain."""
    layouts: dict[Variable, _Layout] = {}
    changed = False

    def rewrite(node: Node, inputs: list[Variable]) -> Sequence[Variable] | None:
        nonlocal changed
        if node.primitive is scan_p:
            inner = choose_layouts(node.params["body"])
            changed |= inner is not node.params["body"]
            return None if inner is node.params["body"] else node.copied(inputs, body=inner).outputs
        known = next((layouts[x] for x in inputs if x in layouts), None)
        with derived_from(node.origin):
            if known and (layout := _in_layout(node, inputs, known.order)):
                changed = True
                result = T.patternbroadcast(T.dimshuffle(layout.stored, layout.order), node.output.broadcastable)
                if layout.stored.ndim == len(known.order):
                    layouts[result] = layout
                return [result]
        if not known and _transposes_examples(node):
            result = node.rebuilt(inputs).output
            layouts[result] = _Layout(inputs[0], node.params["order"])
            return [result]
        return None

    new = transform(body.roots, rewrite)
    return body.mapped(new) if changed else body


def _in_layout(node: Node, inputs: list[Variable], order: tuple[int, ...]) -> _Layout | None:
    """The node's result from its operands transposed back. Simplifying then cancels each pair of transpositions."""
    inverse = sorted(range(len(order)), key=order.__getitem__)
    operands = [T.dimshuffle(x, inverse) if x.ndim == len(order) else x for x in inputs]
    if isinstance(node.primitive, Elementwise):
        return _Layout(node.copied(operands).output, order)
    if node.primitive in (slice_p, pad_p, concatenate_p):
        return _Layout(node.copied(operands, axis=order[node.params["axis"]]).output, order)
    if node.primitive is reduce_p:
        axes = node.params["axes"]
        kept = [place for axis, place in enumerate(order) if axis not in axes]
        reduced = node.copied(operands, axes=tuple(sorted(order[axis] for axis in axes))).output
        return _Layout(reduced, tuple(sorted(kept).index(place) for place in kept))
    return None
