"""Preparing loops to run fast: pack their weights once, and give each thread the whole loop on its own rows.

Threads then meet once a loop instead of several times a step, and a row's data stays in one core's cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bricks.graph import Node, Primitive, Variable
from bricks.graph.body import Body
from bricks.graph.creation import iota_p
from bricks.graph.external import external_p
from bricks.graph.loop import OpenLoop, Placeholder, placeholders, scan_p
from bricks.graph.origin import derived_from
from bricks.graph.products import matmul_p
from bricks.graph.sizes import Dim, Symbol, divide_terms, product, substitute, symbols_of
from bricks.graph.slicing import gather_p, scatter_p
from bricks.graph.traversal import sorted_nodes, transform
from bricks.graph.views import broadcast_p, reshape_p, specify_p
from bricks.graph.windows import fold_p

from .hoist import batch_sizes, tied_to_step
from .movement import counted_axis
from .resolve import specialized
from .simplify import size_variable

pack_p = Primitive("pack", lambda node, b: b.type, lambda b: b)
"""The right operand of a product, in the order in which the product reads it. Nothing else may read it."""

by_rows_p = Primitive("by_rows", lambda node, *inputs, types, **params: list(types), lambda *inputs, **params: None)
"""Runs ``body`` on ``count`` rows from ``first`` on, for ranges that cover ``rows``, side by side."""


def pack_weights(body: Body) -> Body:
    def rewrite(node: Node, inputs: list[Variable]) -> Sequence[Variable] | None:
        if node.primitive is not scan_p:
            return None
        node = node.copied(inputs, body=pack_weights(node.params["body"]))
        with derived_from(node.origin):
            return _with_packed_weights(OpenLoop.of(node, node.inputs)).outputs

    return body.mapped(transform(body.roots, rewrite))


def _with_packed_weights(loop: OpenLoop) -> Node:
    """Pack, before the loop, each right operand of a product that is the same at every step."""
    tied = tied_to_step(loop)
    changing = loop.varying(lambda node: tied(node) or bool(node.requirements))
    packed: dict[Variable, Variable] = {}
    new: dict[Variable, Variable] = {}
    for node in loop.nodes():
        operands = [new.get(x, x) for x in node.inputs]
        if node.primitive is matmul_p and operands[1].ndim == 2 and node.inputs[1] not in changing:
            with derived_from(node.origin):
                operands[1] = packed.setdefault(operands[1], pack_p(operands[1]))
        new.update(zip(node.outputs, node.rebuilt(operands).outputs, strict=True))
    loop.map(new)
    # An inner loop's packing stays inside if its weight changes in this one.
    stays = {new[x] for x in changing if x in new}
    return loop.close(lambda n: n.output not in loop.outside and (n.primitive is not pack_p or n.output in stays))


def split_rows(body: Body) -> Body:
    def rewrite(node: Node, inputs: list[Variable]) -> Sequence[Variable] | None:
        if node.primitive is not scan_p:
            return None
        node = node.rebuilt(inputs)
        with derived_from(node.origin):
            for rows in batch_sizes(node.outputs[: node.params["carries"]] or node.params["body"].inputs):
                if _rows_are_independent(node, rows) and (split := _split(node, rows)):
                    return split
        return node.copied(inputs, body=split_rows(node.params["body"])).outputs

    return body.mapped(transform(body.roots, rewrite))


def row_axis(x: Variable, rows: Symbol) -> int | None:
    return next((axis for axis, dim in enumerate(x.dims) if rows in symbols_of(dim)), None)


def _rows_are_independent(node: Node, rows: Symbol) -> bool:
    """Follow the rows through the body. ``spacing`` is how far apart they are along an axis that they share."""
    body, first = node.params["body"], node.params["sequences"]
    edges = [*body.inputs, *body.outputs]
    if rows in symbols_of(node.inputs[-1].formula or 0) or not all(_plain(x, rows) for x in edges):
        return False
    spacing: dict[Variable, Dim] = {x: 1 for x in body.inputs if row_axis(x, rows) is not None}
    for inner in sorted_nodes(body.roots):
        y, found = inner.output, {spacing[x] for x in inner.inputs if x in spacing}
        if (
            inner.primitive in (external_p, scan_p)
            or len(found) > 1
            or sum(rows in symbols_of(dim) for dim in y.dims) > 1
        ):
            return False
        if row_axis(y, rows) is None:
            if found:
                return False
        elif (result := _spacing_after(inner, rows, found.pop() if found else None)) is None:
            return False
        else:
            spacing[y] = result
    pairs = zip(body.inputs[first : first + node.params["carries"]], body.outputs, strict=False)
    return all(row_axis(x, rows) == row_axis(y, rows) for x, y in pairs)


def _plain(x: Variable, rows: Symbol) -> bool:
    return [dim for dim in x.dims if rows in symbols_of(dim)] in ([], [rows.size])


def _spacing_after(node: Node, rows: Symbol, spacing: Dim | None) -> Dim | None:
    """The spacing of rows in a node's output, or ``None`` if it mixes them."""
    x, y = node.inputs[0], node.output
    before, after = row_axis(x, rows), row_axis(y, rows)
    assert after is not None
    if spacing is None:
        return 1 if node.primitive in (broadcast_p, iota_p) and y.dims[after] == rows.size else None
    if node.primitive is reshape_p and before is not None:
        result, rest = divide_terms(spacing * product(x.dims[before + 1 :]), product(y.dims[after + 1 :]))
        return result if rest == 0 and divide_terms(y.dims[after], result * rows.size)[1] == 0 else None
    if node.primitive in (gather_p, scatter_p):
        indices = node.inputs[1 + (node.primitive is scatter_p) :]
        with_rows = [index for index in indices if row_axis(index, rows) is not None]
        if before is not None and before < len(indices):
            counted = counted_axis(indices[before])
            return (
                spacing
                if counted is not None and indices[before].dims[counted] == x.dims[before] == rows.size
                else None
            )
        return None if before is not None and with_rows else spacing
    if node.primitive is matmul_p:
        b = row_axis(node.inputs[1], rows)
        return None if before == x.ndim - 1 or b == x.ndim - 2 else spacing
    if node.primitive is fold_p and after in node.params["axes"]:
        return None
    along = (*node.params.get("axes", ()), node.params.get("axis"))
    if node.primitive is not specify_p and any(
        row_axis(operand, rows) in along for operand in node.inputs if row_axis(operand, rows) is not None
    ):
        return None
    return spacing


def _split(node: Node, rows: Symbol) -> Sequence[Variable] | None:
    count, first = Symbol("rows"), Symbol("first_row")
    local = {rows: count.size}
    inputs: list[Variable] = [Placeholder(specialized(x.type, local)) for x in node.inputs]

    def localize(inner: Node, operands: list[Variable]) -> Sequence[Variable] | None:
        """Shapes shrink to the task's rows. A size or a row number that serves as a value stays what it was."""
        if inner.primitive in (broadcast_p, reshape_p, specify_p, iota_p):
            start = inner.primitive.sizes_from or 0
            operands[start:] = [size_variable(substitute(x.formula or 0, local)) for x in operands[start:]]
        axis = row_axis(inner.inputs[0], rows) if inner.primitive in (gather_p, scatter_p) else None
        if axis is not None and (position := axis + 1 + (inner.primitive is scatter_p)) < len(operands):
            operands[position] = operands[position] - size_variable(first.size)
        result = inner.rebuilt(operands).output
        return [
            result + size_variable(first.size)
            if inner.primitive is iota_p and row_axis(inner.output, rows) == 0
            else result
        ]

    step = node.params["body"]
    step = step.mapped(
        transform(step.roots, localize, dict(zip(step.inputs, placeholders(inputs, **node.params), strict=True)))
    )
    # Sizes that are only known to be equal when the function runs would no longer be.
    if any(r.exact and count in symbols_of(r.size) for inner in sorted_nodes(step.roots) for r in inner.requirements):
        return None
    params: dict[str, Any] = {
        "rows": rows,
        "count": count,
        "first": first,
        "types": tuple(y.type for y in node.outputs),
    }
    body = Body(tuple(inputs), node.copied(inputs, body=step).outputs)
    return Node(by_rows_p, node.inputs, params | {"body": body}).outputs
