"""Adding a scatter into zeros, or a multiple of one, by touching only the scattered rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from bricks.graph import Node, Variable
from bricks.graph.arithmetic import add_p, mul_p, neg_p, sub_p
from bricks.graph.body import Body
from bricks.graph.elementwise import uniform_value
from bricks.graph.loop import scan_p
from bricks.graph.node import produced_by
from bricks.graph.origin import derived_from
from bricks.graph.slicing import scatter_p
from bricks.graph.traversal import sorted_nodes, transform


def scatter_in_place(body: Body) -> Body:
    """This makes plain gradient descent on a large table cost only the rows of the batch."""
    uses = Counter([*body.roots, *(x for node in sorted_nodes(body.roots) for x in node.inputs)])
    now: dict[Variable, Variable] = {}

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
        scatter = produced_by(term, scatter_p)
        if not scatter or uses[term] > 1 or term.type != node.output.type or any(x.ndim for x in factors):
            return None
        zeros, values, *indices = (now[x] for x in scatter.inputs)
        if scatter.params["operator"] != "add" or uniform_value(zeros) != 0:
            return None
        with derived_from(scatter.origin):
            values = mul_p(now[factors[0]], values) if factors else values
            return [
                scatter_p(inputs[0], neg_p(values) if node.primitive is sub_p else values, *indices, operator="add")
            ]

    return body.mapped(transform(body.roots, rewrite))
