"""A transposed convolution as a convolution.

The gradient for a convolution's images is a product that spreads each position over a window, and a fold that adds the
windows up. With a step of one, a convolution of the padded gradient gives the same, in longer sums and with no fold.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from bricks import tensor as T
from bricks.graph import Node, Variable
from bricks.graph.body import Body
from bricks.graph.origin import derived_from
from bricks.graph.products import matmul_p
from bricks.graph.sizes import Dim, product
from bricks.graph.slicing import slice_axis, slice_p, window
from bricks.graph.traversal import sorted_nodes, transform
from bricks.graph.windows import fold_p, span_of, windows_p

from ..memory import typical
from ..views import spread_product
from .simplify import size_variable

# The convolution also multiplies the zeros around the gradient. It may do this many times the arithmetic.
MAX_WORK = 1.3


def convolve_transposed(body: Body) -> Body:
    """Returns the body itself if there is nothing to gain."""
    nodes = sorted_nodes(body.roots)
    uses = Counter([*body.roots, *(x for node in nodes for x in node.inputs)])
    inner = {node.inputs[0] for node in nodes if node.primitive is slice_p and uses[node.inputs[0]] == 1}
    now: dict[Variable, Variable] = {}
    changed = False

    def rewrite(node: Node, inputs: list[Variable]) -> Sequence[Variable] | None:
        nonlocal changed
        now.update(zip(node.inputs, inputs, strict=True))
        if node.output in inner:
            return None
        crops = {}
        while node.primitive is slice_p and node.inputs[0] in inner and node.inputs[0].owner:
            if node.params["step"] != 1 or node.params["axis"] in crops:
                return None
            crops[node.params["axis"]], node = window(node), node.inputs[0].owner
        if node.primitive is not fold_p or not (spread := spread_product(node)):
            return None
        with derived_from(spread.origin):
            result = _as_convolution(node, crops, *(now[x] for x in spread.inputs))
        changed |= result is not None
        return None if result is None else [result]

    new = transform(body.roots, rewrite)
    return body.mapped(new) if changed else body


def _as_convolution(fold: Node, crops: dict[int, tuple[Dim, Dim]], g: Variable, w: Variable) -> Variable | None:
    """``crops`` are the start and the length of the part of each axis that is wanted."""
    axes, dilation, dims = fold.params["axes"], fold.params["dilation"], fold.inputs[0].dims
    positions, size, channels = dims[: axes[-1] + 1], dims[axes[-1] + 1 : -1], dims[-1]
    if set(fold.params["step"]) != {1} or not set(crops) <= set(axes) or len(size) != len(axes):
        return None
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * (len(positions) + 1)
    lengths = list(positions)
    for axis, k, d in zip(axes, size, dilation, strict=True):
        start, lengths[axis] = crops.get(axis, (0, fold.output.dims[axis]))
        widths[axis] = span_of(k, d) - 1 - start, start + lengths[axis] - positions[axis]
    if not all(isinstance(width, int) and width >= 0 for pair in widths for width in pair):
        return None
    if typical(product(lengths)) > MAX_WORK * typical(product(positions)):
        return None

    def reshaped(x: Variable, *dims: Dim) -> Variable:
        return T.reshape(x, [*map(size_variable, dims)])

    features, rank = g.dims[-1], len(axes)
    padded = T.pad(reshaped(g, *positions, features), widths)
    seen = windows_p(padded, *map(size_variable, size), **fold.params)
    filters = T.dimshuffle(reshaped(w.T, *size, channels, features), [*range(rank), rank + 1, rank])
    for axis in range(rank):
        filters = slice_axis(filters, axis, step=-1)
    depth = product(size) * features
    result = matmul_p(reshaped(seen, product(lengths), depth), reshaped(filters, depth, channels))
    return T.patternbroadcast(reshaped(result, *lengths, channels), fold.output.broadcastable)
