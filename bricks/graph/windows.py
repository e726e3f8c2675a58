"""Sliding windows and their adjoint: the two primitives under convolution and pooling.

Both take ``axes``, which are adjacent, and a ``step`` and a ``dilation`` for each. Windows over axes 1 and 2 of an
(N, H, W, C) tensor have the shape (N, OH, OW, KH, KW, C), in which ``[n, i, j, k, l, c]`` is the operand's
``[n, i * step[0] + k * dilation[0], j * step[1] + l * dilation[1], c]``.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .node import Node, Primitive
from .sizes import Dim, floor_divide
from .variable import Type, Variable
from .views import formulas

Ints = tuple[int, ...]


def span_of(size: Any, dilation: int) -> Any:
    """How far a window reaches, from its first element to its last."""
    return (size - 1) * dilation + 1


def count_windows(length: Dim, size: Dim, step: int, dilation: int = 1) -> Dim:
    return floor_divide(length - span_of(size, dilation) + step, step)


def source_index(index: Sequence[Any], axes: Ints, step: Ints, dilation: Ints) -> tuple[Any, ...]:
    """Which element of the whole tensor is at ``index`` of its windows."""
    first, rank = axes[0], len(axes)
    places = (index[axis] * s + index[axis + rank] * d for axis, s, d in zip(axes, step, dilation, strict=True))
    return (*index[:first], *places, *index[first + 2 * rank :])


def _with_axes(x: Variable, start: int, stop: int, dims: Sequence[Dim]) -> Type:
    flags = (*x.broadcastable[:start], *[False] * len(dims), *x.broadcastable[stop:])
    return Type(x.dtype, (*x.dims[:start], *dims, *x.dims[stop:]), flags)


def _counts(node: Node, lengths: Sequence[Dim], sizes: Sequence[Dim], problem: str) -> list[Dim]:
    counts = []
    for length, size, step, dilation in zip(lengths, sizes, node.params["step"], node.params["dilation"], strict=True):
        node.require(size - 1, "A window cannot be empty.")
        node.require(length - span_of(size, dilation), problem, "Use larger images, padding, or a smaller window.")
        counts.append(count_windows(length, size, step, dilation))
    return counts


def _shown(rank: int) -> str:
    """Stands for a node's sizes in the text of a requirement."""
    return " × ".join(f"{{{position + 1}}}" for position in range(rank))


def _infer_windows(node: Node, x: Variable, *size: Variable, axes: Ints, dilation: Ints, **params: Any) -> Type:
    window = _shown(len(axes)) + (f" with dilation {dilation}" if max(dilation) > 1 else "")
    problem = f"A window of {window} is larger than the images, which are {{0}} when padded and with channels last."
    counts = _counts(node, [x.dims[axis] for axis in axes], formulas(size), problem)
    return _with_axes(x, axes[0], axes[-1] + 1, [*counts, *formulas(size)])


def _infer_fold(node: Node, x: Variable, *lengths: Variable, axes: Ints, **params: Any) -> Type:
    problem = f"Windows of shape {{0}} do not add up to images of {_shown(len(axes))}."
    counts = _counts(node, formulas(lengths), [x.dims[axis + len(axes)] for axis in axes], problem)
    for axis, count in zip(axes, counts, strict=True):
        node.require_equal(x.dims[axis], count, problem)
    return _with_axes(x, axes[0], axes[-1] + 1 + len(axes), formulas(lengths))


def _evaluate_windows(x: np.ndarray, *size: Any, axes: Ints, step: Ints, dilation: Ints) -> np.ndarray:
    spans = [span_of(int(k), d) for k, d in zip(size, dilation, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(x, tuple(spans), axes)
    every = np.moveaxis(every, range(x.ndim, every.ndim), [axis + len(axes) for axis in axes])
    return every[(*[slice(None)] * axes[0], *(slice(None, None, n) for n in (*step, *dilation)))]


def _evaluate_fold(x: np.ndarray, *lengths: Any, axes: Ints, step: Ints, dilation: Ints) -> np.ndarray:
    first, middle, last = axes[0], axes[0] + len(axes), axes[0] + 2 * len(axes)
    result = np.zeros((*x.shape[:first], *map(int, lengths), *x.shape[last:]), x.dtype)
    for offset in np.ndindex(x.shape[middle:last]):
        places = zip(offset, x.shape[first:middle], step, dilation, strict=True)
        key = [slice(k * d, k * d + count * s, s) for k, count, s, d in places]
        result[(*[slice(None)] * first, *key)] += x[(*[slice(None)] * middle, *offset)]
    return result


def _windows_gradient(node: Node, g: Variable) -> list[Variable]:
    shape = node.inputs[0].shape
    return [fold_p(g, *(shape[axis] for axis in node.params["axes"]), **node.params)]


def _fold_gradient(node: Node, g: Variable) -> list[Variable]:
    shape, axes = node.inputs[0].shape, node.params["axes"]
    return [windows_p(g, *(shape[axis + len(axes)] for axis in axes), **node.params)]


windows_p = Primitive("windows", _infer_windows, _evaluate_windows, _windows_gradient, sizes_from=1)
"""``windows_p(x, *size)``: a view of every window that fits. The window's own axes follow ``axes``."""

fold_p = Primitive("fold", _infer_fold, _evaluate_fold, _fold_gradient, sizes_from=1)
"""``fold_p(windows, *lengths)``: zeros of these lengths along ``axes``, with each window added in at its place."""
