"""Adding a scatter into zeros, or a multiple of one, by touching only the scattered rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from bricks import tensor as T
from bricks.graph import Node, Variable
from bricks.graph.arithmetic import add_p, mul_p, neg_p, sub_p
from bricks.graph.body import Body
from bricks.graph.conditional import ifelse_p
from bricks.graph.elementwise import uniform_value
from bricks.graph.loop import scan_p
from bricks.graph.node import produced_by
from bricks.graph.origin import derived_from
from bricks.graph.sizes import choose, is_nonnegative
from bricks.graph.slicing import scatter_p
from bricks.graph.traversal import sorted_nodes, transform
from bricks.graph.views import broadcast_p

from .simplify import size_variable


def scatter_in_place(body: Body) -> Body:
    """This makes plain gradient descent on a large table cost only the rows of the batch."""
    uses = Counter([*body.roots, *(x for node in sorted_nodes(body.roots) for x in node.inputs)])
    now: dict[Variable, Variable] = {}

    def scattered(term: Variable) -> list[Variable] | None:
        """The values and indices, if this is a scatter into zeros, or is one in some branch and otherwise zeros."""
        if uses[term] > 1 or not (node := produced_by(term, scatter_p, ifelse_p)):
            return None
        first, *rest = node.inputs
        if node.primitive is scatter_p:
            adds = node.params["operator"] == "add" and uniform_value(now[first]) == 0
            return [now[x] for x in rest] if adds else None
        for side, (branch, other) in ((True, rest), (False, rest[::-1])):
            if uniform_value(other) == 0 and branch.dims == term.dims and (operands := scattered(branch)):
                return _only_if(now[first], side, operands)
        return None

    def rewrite(node: Node, inputs: list[Variable]) -> Sequence[Variable] | None:
        now.update(zip(node.inputs, inputs, strict=True))
        if node.primitive is scan_p:
            return node.copied(inputs, body=scatter_in_place(node.params["body"])).outputs
        if (
            node.primitive not in (add_p, sub_p)
            or uses[term := node.inputs[1]] > 1
            or inputs[0].type != node.output.type
        ):
            return None
        factors = []
        if product := produced_by(term, mul_p):
            *factors, term = sorted(product.inputs, key=lambda x: x.ndim)
        if not term.owner or term.type != node.output.type or any(x.ndim for x in factors):
            return None
        with derived_from(term.owner.origin):
            if not (operands := scattered(term)):
                return None
            values, *indices = operands
            values = mul_p(now[factors[0]], values) if factors else values
            return [
                scatter_p(inputs[0], neg_p(values) if node.primitive is sub_p else values, *indices, operator="add")
            ]

    return body.mapped(transform(body.roots, rewrite))


def _only_if(condition: Variable, side: bool, operands: list[Variable]) -> list[Variable] | None:
    """A scatter's operands, on a new leading axis that has one row if their branch is taken and otherwise none."""
    if len({x.ndim for x in operands[1:]}) > 1 or not all(is_nonnegative(n) for x in operands for n in x.dims):
        return None
    rows = size_variable(choose(condition.formula or 0, int(side), int(not side)))
    zeros = (T.patternbroadcast(T.zeros([*map(size_variable, x.dims)], x.dtype), x.broadcastable) for x in operands)
    lazy = (ifelse_p(condition, *pair[:: 1 if side else -1]) for pair in zip(operands, zeros, strict=True))
    return [broadcast_p(T.shape_padleft(x), rows, axes=(0,)) for x in lazy]
