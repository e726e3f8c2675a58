"""The primitives behind indexing: a slice and its adjoint, a gather and its adjoint."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import sizes
from .arithmetic import eq, switch
from .creation import arange, zeros, zeros_like
from .elementwise import broadcast_dims
from .node import Node, Primitive
from .origin import RangeError
from .variable import Type, Variable
from .views import as_size, formulas, reshape, shape_padright


def _bounds(values: Sequence[Any], given: tuple[bool, bool]) -> list[Any]:
    """The start and stop of a slice, with ``None`` for the one that is left open."""
    remaining = iter(values)
    return [next(remaining) if present else None for present in given]


def window(node: Node) -> tuple[sizes.Dim, sizes.Dim]:
    """The first position and the number of items that a ``slice`` node reads, or a ``pad`` node writes."""
    x, *rest = node.inputs
    bounds = formulas(rest)
    length, bounds = (x.dims[node.params["axis"]], bounds) if node.primitive is slice_p else (bounds[0], bounds[1:])
    start, stop = _bounds(bounds, node.params["given"])
    return sizes.slice_extent(length, start, stop, node.params["step"])


def _with_size(x: Variable, axis: int, size: sizes.Dim) -> Type:
    flags = tuple(flag and a != axis for a, flag in enumerate(x.broadcastable))
    return Type(x.dtype, (*x.dims[:axis], size, *x.dims[axis + 1 :]), flags)


def _key(bounds: Sequence[Any], axis: int, step: int, given: tuple[bool, bool]) -> tuple[slice, ...]:
    start, stop = _bounds([int(bound) for bound in bounds], given)
    return (*[slice(None)] * axis, slice(start, stop, step))


def _infer_pad(node: Node, x: Variable, length: Variable, *bounds: Variable, axis: int, **params: Any) -> Type:
    node.require_equal(x.dims[axis], window(node)[1], f"Axis {axis} of shape {{0}} does not fit the slice it goes in.")
    return _with_size(x, axis, formulas([length])[0])


def _evaluate_pad(x: np.ndarray, length: Any, *bounds: Any, axis: int, **params: Any) -> np.ndarray:
    result = np.zeros((*x.shape[:axis], int(length), *x.shape[axis + 1 :]), x.dtype)
    result[_key(bounds, axis, **params)] = x
    return result


def unslice(node: Node, part: Variable) -> Variable:
    """Zeros in the shape of a ``slice`` node's operand, with ``part`` where the slice was."""
    x, *bounds = node.inputs
    return pad_p(part, x.shape[node.params["axis"]], *bounds, **node.params)


slice_p = Primitive(
    "slice",
    lambda node, x, *bounds, axis, **params: _with_size(x, axis, window(node)[1]),
    lambda x, *bounds, **params: x[_key(bounds, **params)],
    lambda node, g: [unslice(node, g)],
    sizes_from=1,
)
pad_p = Primitive(
    "pad", _infer_pad, _evaluate_pad, lambda node, g: [slice_p(g, *node.inputs[2:], **node.params)], sizes_from=1
)


def slice_axis(x: Variable, axis: int, start: Any = None, stop: Any = None, step: int = 1) -> Variable:
    """``x[start:stop:step]`` along one axis."""
    bounds = [as_size(bound) for bound in (start, stop) if bound is not None]
    if not bounds and step == 1:
        return x
    return slice_p(x, *bounds, axis=axis, step=step, given=(start is not None, stop is not None))


def _infer_gather(node: Node, x: Variable, *indices: Variable) -> Type:
    dims, flags = broadcast_dims(node, indices)
    for axis in range(len(indices)):
        needed = sizes.minimum(sizes.product(dims), 1)
        node.require(x.dims[axis] - needed, "Cannot index into an empty axis of shape {0}.", error=RangeError)
    return Type(x.dtype, dims + x.dims[len(indices) :], flags + x.broadcastable[len(indices) :])


def _infer_scatter(node: Node, base: Variable, values: Variable, *indices: Variable, operator: str) -> Type:
    for expected, found in zip(_infer_gather(node, base, *indices).dims, values.dims, strict=True):
        node.require_equal(expected, found, "Values of shape {1} do not fit the indexed part of shape {0}.")
    return Type(base.dtype, base.dims, base.broadcastable)


def _evaluate_scatter(base: np.ndarray, values: np.ndarray, *indices: np.ndarray, operator: str) -> np.ndarray:
    result = base.copy()
    if operator == "add":
        np.add.at(result, indices, values)
    else:
        result[indices] = values
    return result


def _gather_gradient(node: Node, g: Variable) -> list[Variable]:
    x, *indices = node.inputs
    return [scatter_p(zeros_like(x), g, *indices, operator="add")]


def _scatter_gradient(node: Node, g: Variable) -> list[Variable]:
    base, values, *indices = node.inputs
    picked = gather_p(g, *indices)
    if node.params["operator"] == "add":
        return [g, picked]
    # Of the values that were written to one place, only the last has any effect.
    trailing = base.ndim - len(indices)
    shape = values.shape[: values.ndim - trailing]
    order = reshape(arange(shape.prod()), shape)
    last = gather_p(scatter_p(zeros(base.shape[: len(indices)], "int64"), order, *indices, operator="set"), *indices)
    survives = shape_padright(eq(last, order), trailing)
    return [scatter_p(g, zeros_like(values), *indices, operator="set"), switch(survives, picked, 0)]


gather_p = Primitive("gather", _infer_gather, lambda x, *indices: x[indices], _gather_gradient)
"""``x[i, j, ...]`` on the leading axes. Indices are int64, already checked, and may count from the end."""

scatter_p = Primitive("scatter", _infer_scatter, _evaluate_scatter, _scatter_gradient)
"""A copy of ``base`` with ``values`` added at, or written to, the places that ``gather`` would read."""
