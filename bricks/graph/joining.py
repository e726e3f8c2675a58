"""Joining, splitting and repeating tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arithmetic import maximum
from .creation import arange, zeros
from .dtypes import FLOATS
from .elementwise import cast, promoted
from .identities import check_range
from .indexing import inc_subtensor, take
from .leaves import as_tensor_variable
from .node import Node, Primitive, measured
from .origin import ShapeError, current_origin
from .slicing import pad_p, slice_axis
from .variable import Type, Variable
from .views import (
    as_shape,
    as_size,
    broadcast_p,
    broadcast_to,
    expand_dims,
    flatten,
    normalize_axis,
    patternbroadcast,
    reshape,
    shape_padleft,
    specify_shape,
)


def _infer_concatenate(node: Node, *parts: Variable, axis: int) -> Type:
    dims = list(parts[0].dims)
    for position, part in enumerate(parts[1:], 1):
        problem = f"Cannot join shapes {{0}} and {{{position}}} along axis {axis}."
        for a, dim in enumerate(part.dims):
            dims[a] = dims[a] + dim if a == axis else node.require_equal(dims[a], dim, problem)
    flags = [a != axis and all(part.broadcastable[a] for part in parts) for a in range(len(dims))]
    return Type(parts[0].dtype, tuple(dims), tuple(flags))


def _pieces(x: Variable, lengths: Sequence[Any], axis: int) -> list[Variable]:
    ends = list(itertools.accumulate(lengths, initial=0))
    pieces = (slice_axis(x, axis, start, stop) for start, stop in itertools.pairwise(ends))
    problem = f"The lengths of the pieces do not fit axis {axis}."
    return [
        specify_shape(piece, [length if a == axis else None for a in range(x.ndim)], problem)
        for piece, length in zip(pieces, lengths, strict=True)
    ]


def _concatenate_gradient(node: Node, g: Variable) -> list[Variable]:
    axis = node.params["axis"]
    return _pieces(g, [part.shape[axis] for part in node.inputs], axis)


concatenate_p = Primitive(
    "concatenate", _infer_concatenate, lambda *parts, axis: np.concatenate(parts, axis), _concatenate_gradient
)


def _same_rank(tensors: Sequence[Any]) -> list[Variable]:
    if not isinstance(tensors, list | tuple) or not tensors:
        raise TypeError(current_origin().explain("Expected a list of at least one tensor."))
    parts = promoted(tensors)
    if len(ranks := {part.ndim for part in parts}) > 1:
        raise ShapeError(current_origin().explain(f"Cannot join tensors with {sorted(ranks)} axes."))
    return parts


def concatenate(tensors: Sequence[Any], axis: int = 0) -> Variable:
    """Join tensors along an axis that they have."""
    parts = _same_rank(tensors)
    return concatenate_p(*parts, axis=normalize_axis(axis, parts[0].ndim))


def stack(tensors: Sequence[Any], axis: int = 0) -> Variable:
    """Join tensors of one shape along a new axis."""
    return concatenate([expand_dims(part, axis) for part in _same_rank(tensors)], axis)


def split(x: Any, splits_size: Any, n_splits: int | None = None, axis: int = 0) -> list[Variable]:
    """Cut an axis into pieces of the listed lengths or, given one integer, into that many equal pieces."""
    x = as_tensor_variable(x)
    axis = normalize_axis(axis, x.ndim)
    if isinstance(splits_size, int | np.integer):
        lengths = [x.shape[axis] // splits_size] * int(splits_size)
    else:
        lengths = [as_size(length) for length in as_shape(splits_size, n_splits)]
    if not lengths or n_splits not in (None, len(lengths)):
        raise ValueError(current_origin().explain(f"Cannot split into {n_splits or 0} pieces of sizes {splits_size}."))
    problem = f"The pieces add up to {{1}} along axis {axis}, but {{name}} has shape {{0}}."
    x = specify_shape(x, [sum(lengths) if a == axis else None for a in range(x.ndim)], problem)
    return _pieces(x, lengths, axis)


def _repeat_axis(x: Variable, axis: int, times: Any, inner: bool) -> Variable:
    times = measured(as_size(times))
    spread = broadcast_p(expand_dims(x, axis + inner), times, axes=(axis + inner,))
    merged = reshape(spread, [size * times if a == axis else size for a, size in enumerate(x.shape)])
    return patternbroadcast(merged, [flag and a != axis for a, flag in enumerate(x.broadcastable)])


def tile(x: Any, reps: Any, ndim: int | None = None) -> Variable:
    """Repeat the whole tensor ``reps[i]`` times along each of its last axes."""
    x, counts = as_tensor_variable(x), as_shape(reps, ndim)
    x = shape_padleft(x, max(len(counts), ndim or 0, x.ndim) - x.ndim)
    for axis, times in enumerate(counts, x.ndim - len(counts)):
        x = x if isinstance(times, int) and times == 1 else _repeat_axis(x, axis, times, inner=False)
    return x


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Variable:
    """Repeat each element along an axis: all equally often, or each as often as a vector says."""
    x, repeats = flatten(x) if axis is None else as_tensor_variable(x), as_tensor_variable(repeats)
    axis = normalize_axis(axis or 0, x.ndim)
    if repeats.ndim == 0:
        return _repeat_axis(x, axis, repeats, inner=True)
    if repeats.ndim > 1 or repeats.dtype in FLOATS:
        raise TypeError(current_origin().explain(f"repeat needs an integer or a vector of integers, not {repeats!r}."))
    counts = check_range(cast(repeats, "int64"), 0, 2**62, "Cannot repeat an element {value} times.")
    counts = broadcast_to(counts, [x.shape[axis]])
    total = counts.sum()
    return take(x, inc_subtensor(zeros([total + 1], "int64")[counts.cumsum()], 1).cumsum()[:total], axis)


def roll(x: Any, shift: Any, axis: int | None = None) -> Variable:
    """Shift elements along an axis, bringing those that fall off back in at the other end."""
    x = as_tensor_variable(x)
    if axis is None:
        return patternbroadcast(reshape(roll(flatten(x), shift, 0), x.shape), x.broadcastable)
    length = x.shape[normalize_axis(axis, x.ndim)]
    return patternbroadcast(take(x, (arange(length) - as_size(shift)) % maximum(length, 1), axis), x.broadcastable)


def pad(x: Any, widths: Sequence[tuple[Any, Any]]) -> Variable:
    """Surround a tensor with zeros: ``widths`` has a pair (before, after) for each axis."""
    x = as_tensor_variable(x)
    if [len(as_shape(pair)) for pair in as_shape(widths)] != [2] * x.ndim:
        raise ShapeError(current_origin().explain(f"pad needs a pair of widths for each of {x.ndim} axes."))
    for axis, (before, after) in enumerate(widths):
        if not (isinstance(before, int) and isinstance(after, int) and before == after == 0):
            # As the sizes of a tensor, the widths are checked not to be negative.
            start, rest = zeros([before, after]).shape
            end = start + x.shape[axis]
            x = pad_p(x, end + rest, start, end, axis=axis, step=1, given=(True, True))
    return x
