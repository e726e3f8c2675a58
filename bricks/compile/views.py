"""Views as index arithmetic: where in its operand each element of a view comes from."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence

from bricks.graph import Node, Variable
from bricks.graph.node import produced_by
from bricks.graph.products import matmul_p
from bricks.graph.sizes import Dim, floor_divide, is_nonnegative, product
from bricks.graph.slicing import slice_p, window
from bricks.graph.views import broadcast_p, dimshuffle_p, formulas, reshape_p, specify_p
from bricks.graph.windows import source_index, span_of, windows_p

from .ir import contiguous_strides

VIEWS = {dimshuffle_p, reshape_p, broadcast_p, specify_p, slice_p, windows_p}
Index = tuple[Dim, ...]


def operand_index(node: Node, index: Index) -> Index:
    """The index into a view's operand of the view's element at ``index``."""
    x = node.inputs[0]
    if node.primitive is dimshuffle_p:
        order = node.params["order"]
        return tuple(index[order.index(axis)] if axis in order else 0 for axis in range(x.ndim))
    if node.primitive is reshape_p:
        return _reshaped(index, node.output.dims, x.dims)
    if node.primitive is slice_p:
        return placed(index, node.params["axis"], window(node)[0], node.params["step"])
    if node.primitive is windows_p:
        return source_index(index, **node.params)
    return broadcast_index(x, index)


def is_permutation(node: Node) -> bool:
    return node.primitive is dimshuffle_p and set(node.params["order"]) == set(range(node.inputs[0].ndim))


def source_order(node: Node) -> Callable[[Index], Index] | None:
    """If a view is best copied in the order of its operand: where each index into that lies in the view."""
    x, y = node.inputs[0], node.output
    if is_permutation(node) and node.params["order"][-1] == x.ndim - 1:
        return lambda index: tuple(index[axis] for axis in node.params["order"])
    if node.primitive is reshape_p and all(len(new) == 1 for new, _ in reshape_groups(y.dims, x.dims)):
        return lambda index: _reshaped(index, x.dims, y.dims)
    return None


def scatters_axes(reshape: Node) -> bool:
    """Whether a reshape runs together axes that a transposition before it has taken apart."""
    x = reshape.inputs[0]
    if not x.owner or not is_permutation(x.owner):
        return False
    order = x.owner.params["order"]
    ranks = sorted(order[axis] for axis in range(x.ndim) if x.dims[axis] != 1)
    groups = reshape_groups(reshape.output.dims, x.dims)
    places = ([ranks.index(order[axis]) for axis in old if x.dims[axis] != 1] for _, old in groups)
    return any(b != a + 1 for group in places for a, b in itertools.pairwise(group))


def is_strided(x: Variable) -> bool:
    """Whether views have made the last axis of ``x`` one that does not run along memory."""
    axis: int | None = x.ndim - 1
    while axis is not None and x.dims[axis] != 1 and (node := produced_by(x, dimshuffle_p, slice_p, specify_p)):
        if node.primitive is slice_p and node.params["axis"] == axis and node.params["step"] != 1:
            return True
        axis, x = node.params["order"][axis] if node.primitive is dimshuffle_p else axis, node.inputs[0]
    return axis is not None and x.dims[axis] != 1 and product(x.dims[axis + 1 :]) != 1


def spread_product(fold: Node) -> Node | None:
    """The product that gives each position's window to a fold, as in a transposed convolution."""
    reshape = produced_by(x := fold.inputs[0], reshape_p)
    node = reshape and produced_by(reshape.inputs[0], matmul_p)
    split = fold.params["axes"][-1] + 1
    return node if node and node.output.dims == (product(x.dims[:split]), product(x.dims[split:])) else None


def windows_overlap(node: Node) -> bool:
    """Whether an element may lie in several of a ``windows`` node's windows."""
    options = zip(formulas(node.inputs[1:]), node.params["step"], node.params["dilation"], strict=True)
    return not all(is_nonnegative(step - span_of(size, dilation)) for size, step, dilation in options)


def placed(index: Index, axis: int, start: Dim, step: int = 1) -> Index:
    return (*index[:axis], start + index[axis] * step, *index[axis + 1 :])


def broadcast_index(x: Variable, index: Index) -> Index:
    """The index into an operand that is a scalar, or that may broadcast along some axes."""
    return tuple(0 if dim == 1 else i for i, dim in zip(index, x.dims, strict=False))


def reshape_groups(new: Sequence[Dim], old: Sequence[Dim]) -> list[tuple[range, range]]:
    """Pair off runs of new and old axes that hold the same elements."""

    def boundaries(dims: Sequence[Dim]) -> dict[Dim, int]:
        totals = list(itertools.accumulate(dims, operator.mul, initial=1))
        return {total: axis for axis, total in enumerate(totals) if total != totals[-1] and total != 1}

    left, right = boundaries(new), boundaries(old)
    cuts = [(0, 0), *((axis, right[total]) for total, axis in left.items() if total in right), (len(new), len(old))]
    return [(range(a, c), range(b, d)) for (a, b), (c, d) in itertools.pairwise(cuts)]


def _reshaped(index: Index, new: Sequence[Dim], old: Sequence[Dim]) -> Index:
    result: list[Dim] = []
    for new_axes, old_axes in reshape_groups(new, old):
        strides = contiguous_strides([new[axis] for axis in new_axes])
        flat = sum(index[axis] * stride for axis, stride in zip(new_axes, strides, strict=True))
        before: Dim = 0
        for axis in old_axes:
            # Remainders are written as differences, so they cancel again in the position in a contiguous buffer.
            count = before if old[axis] == 1 else floor_divide(flat, product(old[axis + 1 : old_axes.stop]))
            result.append(count - before * old[axis])
            before = count
    return tuple(result)


def merges_last_axis(node: Node) -> bool:
    """Whether a reshape runs several axes together into its last, so that a loop along it would need divisions."""
    old = node.inputs[0].dims
    return sum(old[axis] != 1 for axis in reshape_groups(node.output.dims, old)[-1][1]) > 1
