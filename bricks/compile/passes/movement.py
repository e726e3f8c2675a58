"""Rewrite rules on where elements go: views, joins, gathers and scatters."""

from __future__ import annotations

import itertools

from bricks import tensor as T
from bricks.graph import Node, Variable
from bricks.graph.arithmetic import add_p
from bricks.graph.creation import iota_p
from bricks.graph.elementwise import uniform_value
from bricks.graph.identities import check_range_p
from bricks.graph.joining import concatenate_p
from bricks.graph.node import produced_by
from bricks.graph.products import matmul_p
from bricks.graph.sizes import Dim, is_nonnegative
from bricks.graph.slicing import pad_p, scatter_p, slice_p, window
from bricks.graph.views import broadcast_p, dimshuffle_p, reshape_p, specify_p

from ..views import is_permutation
from .rules import rule


@rule(specify_p, reshape_p, slice_p, pad_p, concatenate_p, tags=["movement"])
def nothing_moves(node: Node) -> Variable | None:
    x, y = node.inputs[0], node.output
    unchanged = (x.dims, x.broadcastable) == (y.dims, y.broadcastable) and node.params.get("step", 1) == 1
    return x if unchanged else None


@rule(dimshuffle_p, tags=["movement"])
def merge_dimshuffles(node: Node) -> Variable | None:
    order = node.params["order"]
    if inner := produced_by(node.inputs[0], dimshuffle_p):
        return T.dimshuffle(inner.inputs[0], [None if axis is None else inner.params["order"][axis] for axis in order])
    if inner := produced_by(node.inputs[0], broadcast_p):
        return T.dimshuffle(inner.inputs[0], order)
    return None


@rule(dimshuffle_p, tags=["movement"])
def transpose_operands(node: Node) -> Variable | None:
    """A product can write its transpose directly."""
    rank, product = node.output.ndim, produced_by(node.inputs[0], matmul_p)
    if product and is_permutation(node) and node.params["order"][-1] == rank - 2:
        transposed = matmul_p(*(T.swapaxes(x, -1, -2) for x in reversed(product.inputs)))
        return T.dimshuffle(
            transposed, [axis if axis < rank - 2 else 2 * rank - 3 - axis for axis in node.params["order"]]
        )
    return None


@rule(reshape_p, tags=["movement"])
def simpler_reshape(node: Node) -> Variable | None:
    x, dims = node.inputs[0], node.output.dims
    if inner := produced_by(x, reshape_p):
        return node.rebuilt([inner.inputs[0], *node.inputs[1:]]).output
    axes = [axis for axis in range(x.ndim) if x.dims[axis] != 1]
    if [x.dims[axis] for axis in axes] == [dim for dim in dims if dim != 1]:
        return T.dimshuffle(x, [None if dim == 1 else axes.pop(0) for dim in dims])
    return None


Segments = dict[tuple[Dim, Dim], Variable]


def _segments(x: Variable) -> tuple[int, Segments] | None:
    """For a tensor that is joined or padded along an axis: that axis, and the parts that are not zero by range."""
    if (node := produced_by(x, pad_p)) and node.params["step"] == 1:
        start, count = window(node)
        return node.params["axis"], {(start, start + count): node.inputs[0]}
    if node := produced_by(x, concatenate_p):
        axis = node.params["axis"]
        ends = itertools.accumulate((part.dims[axis] for part in node.inputs), initial=0)
        ranges = zip(itertools.pairwise(ends), node.inputs, strict=True)
        return axis, {span: part for span, part in ranges if uniform_value(part) != 0}
    return None


@rule(add_p, tags=["movement"])
def join_padded(node: Node) -> Variable | None:
    """The gradients of several slices of one tensor are written side by side, not padded and summed."""
    a, b = (_segments(x) if x.dims == node.output.dims else None for x in node.inputs)
    if not (a and b and a[0] == b[0]):
        return None
    axis, shape, length = a[0], list(node.output.shape), node.output.dims[a[0]]
    every = {*a[1], *b[1], (length, length)}
    spans = [(start, stop) for start, stop in every if isinstance(start, int) and isinstance(stop, int)]
    if len(spans) < len(every):
        return None
    parts, position = [], 0
    for start, stop in sorted(spans):
        if start < position:
            return None
        if start > position:
            parts.append(T.zeros([*shape[:axis], start - position, *shape[axis + 1 :]], node.output.dtype))
        if terms := [segments[start, stop] for segments in (a[1], b[1]) if (start, stop) in segments]:
            parts.append(sum(terms[1:], terms[0]))
        position = stop
    return T.concatenate(parts, axis)


@rule(slice_p, tags=["movement"])
def slice_of_join(node: Node) -> Variable | None:
    found, (start, count) = _segments(node.inputs[0]), window(node)
    if found and found[0] == node.params["axis"] and node.params["step"] == 1:
        return found[1].get((start, start + count))
    return None


def counted_axis(index: Variable) -> int | None:
    """The axis along which ``index`` counts 0, 1, 2..., if that is all it does."""
    if node := produced_by(index, dimshuffle_p):
        return (
            node.params["order"].index(0) if produced_by(node.inputs[0], iota_p) and 0 in node.params["order"] else None
        )
    return 0 if produced_by(index, iota_p) else None


@rule(check_range_p, tags=["movement"])
def checked_already(node: Node) -> Variable | None:
    x, low, high = node.inputs
    inner = x
    while view := produced_by(inner, dimshuffle_p):
        inner = view.inputs[0]
    known: tuple[Dim | None, Dim | None] = (None, None)
    if produced_by(inner, iota_p):
        known = (0, inner.dims[0] - 1)
    elif check := produced_by(inner, check_range_p):
        known = (check.inputs[1].formula, check.inputs[2].formula)
    if known[0] is None or known[1] is None or low.formula is None or high.formula is None:
        return None
    return x if is_nonnegative(known[0] - low.formula) and is_nonnegative(high.formula - known[1]) else None


@rule(scatter_p, tags=["movement"])
def one_hot(node: Node) -> Variable | None:
    """One value added to each row is a comparison with the column number, which fuses where a scatter would not."""
    base, values, *indices = node.inputs
    rank, column = base.ndim - 1, indices[-1]
    if (
        node.params["operator"] != "add"
        or len(indices) != base.ndim
        or rank == 0
        or values.dims[:rank] != base.dims[:rank]
    ):
        return None
    if [counted_axis(index) for index in indices[:-1]] != list(range(rank)) or values.dims[rank:] not in ((), (1,)):
        return None
    if any(index.dims[axis] != base.dims[axis] for axis, index in enumerate(indices[:-1])):
        return None
    if values.ndim == rank:
        values, column = T.shape_padright(values), T.shape_padright(column)
    width = base.dims[-1]
    dtype = "int32" if isinstance(width, int) and width < 2**31 else "int64"
    column = T.switch(column < 0, column + base.shape[-1], column).astype(dtype)
    hit = T.eq(T.arange(base.shape[-1], dtype=dtype), T.addbroadcast(column, -1) if column.ndim else column)
    return base + T.switch(hit, T.addbroadcast(values, -1), 0)


RULES = [
    nothing_moves,
    merge_dimshuffles,
    transpose_operands,
    simpler_reshape,
    join_padded,
    slice_of_join,
    checked_already,
    one_hot,
]
