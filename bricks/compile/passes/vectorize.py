"""Doing a step's work for all steps at once, on tensors with a leading axis of time."""

from __future__ import annotations

from collections.abc import Container, Sequence

from bricks import tensor as T
from bricks.graph import Node, Variable
from bricks.graph.elementwise import Elementwise
from bricks.graph.identities import check_range_p
from bricks.graph.indexing import argsort_p
from bricks.graph.joining import concatenate_p
from bricks.graph.products import matmul_p
from bricks.graph.reductions import cumsum_p, reduce_p
from bricks.graph.slicing import gather_p, pad_p, slice_p
from bricks.graph.views import broadcast_p, dimshuffle_p, reshape_p, specify_p

from .simplify import size_variable

_ALONG_AXIS = {slice_p, pad_p, cumsum_p, argsort_p}
_ON_FIRST_INPUT = {*_ALONG_AXIS, reduce_p, broadcast_p, dimshuffle_p, reshape_p, specify_p, check_range_p}


def can_vectorize(node: Node, varying: Container[Variable]) -> bool:
    if node.primitive in _ON_FIRST_INPUT or node.primitive is matmul_p:
        return not any(x in varying for x in node.inputs[1:]) and (
            node.primitive is not matmul_p or node.output.ndim == 2
        )
    return isinstance(node.primitive, Elementwise) or node.primitive in (concatenate_p, gather_p)


def vectorize(nodes: Sequence[Node], stacks: dict[Variable, Variable], length: Variable) -> None:
    """Add the nodes' results to ``stacks``. An input that is not there yet is the same at every step."""
    for node in nodes:
        if node.output not in stacks:
            result = _vectorized(node, stacks, length)
            stacks[node.output] = T.patternbroadcast(result, [False, *node.output.broadcastable])


def _vectorized(node: Node, stacks: dict[Variable, Variable], length: Variable) -> Variable:
    primitive, params, rank = node.primitive, node.params, node.output.ndim
    shape = [length, *map(size_variable, node.output.dims)]

    def lined_up(x: Variable, ndim: int) -> Variable:
        if x in stacks:
            return T.shape_padright(stacks[x], ndim - x.ndim)
        return T.shape_padleft(x) if x.ndim else x

    if isinstance(primitive, Elementwise):
        return primitive(*(lined_up(x, rank) for x in node.inputs), **params)
    if primitive is concatenate_p:
        parts = [stacks[x] if x in stacks else broadcast_p(T.shape_padleft(x), length, axes=(0,)) for x in node.inputs]
        return concatenate_p(*parts, axis=params["axis"] + 1)
    first, *rest = node.inputs
    if primitive is gather_p:
        ndim = max(index.ndim for index in rest)
        indices = [lined_up(index, ndim) for index in rest]
        steps = [T.shape_padright(T.arange(length), ndim)] * (first in stacks)
        return gather_p(stacks.get(first, first), *steps, *indices)
    x = stacks[first]
    if primitive is matmul_p:
        return T.reshape(matmul_p(T.reshape(x, [length * x.shape[1], x.shape[2]]), *rest), shape)
    if primitive is reshape_p:
        return T.reshape(x, shape)
    if primitive is specify_p:
        return T.specify_shape(x, shape)
    if primitive is dimshuffle_p:
        return T.dimshuffle(x, [0, *(axis if axis is None else axis + 1 for axis in params["order"])])
    if primitive in _ALONG_AXIS:
        params = params | {"axis": params["axis"] + 1}
    elif "axes" in params:
        params = params | {"axes": tuple(axis + 1 for axis in params["axes"])}
    return node.copied([x, *rest], **params).output
