"""Convolution and its transpose, as products of windows and filters.

Users see (batch, channels, ...), but everything between two dimshuffles here has its channels last.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .elementwise import as_float, promoted
from .images import (
    PADDING_MODES,
    border_widths,
    expect_images,
    is_count,
    patches,
    per_axis,
    spatial_axes,
    window_axes,
)
from .origin import ShapeError, current_origin
from .products import matmul_p
from .slicing import slice_axis
from .variable import Variable
from .views import dimshuffle, expand_dims, is_literal, moveaxis, reshape, specify_shape, swapaxes
from .windows import fold_p, span_of


def conv(
    input: Any,
    filters: Any,
    border_mode: Any = "valid",
    step: Any = 1,
    dilation: Any = 1,
    groups: int = 1,
    filter_flip: bool = True,
    padding_mode: str = "zeros",
) -> Variable:
    """Convolve (batch, channels, *lengths) with (filters, channels / groups, *size), over one to three axes.

    ``border_mode`` is ``"valid"``, ``"full"``, ``"half"``, ``"same"``, ``"causal"``, a width, or for each axis a width
    or a pair of them. The border is ``"zeros"``, or with ``padding_mode`` it may ``"reflect"`` or ``"replicate"`` the
    edge or be ``"circular"``. ``filter_flip=False`` gives the cross-correlation that other frameworks compute.

    >>> conv([[[1.0, 2, 4, 8]]], [[[1.0, -1]]]).eval().tolist()
    [[[1.0, 2.0, 4.0]]]
    """
    x, w, size = _operands(input, filters, groups, filter_flip)
    rank = len(size)
    step, dilation = per_axis(step, rank, "step"), per_axis(dilation, rank, "dilation")
    if padding_mode not in PADDING_MODES:
        raise ValueError(current_origin().explain(f"padding_mode is one of {PADDING_MODES}, not {padding_mode!r}."))
    x = expect_channels(x, w.shape[1] * groups)
    seen = patches(x, size, step, dilation, border_widths(border_mode, size, step, dilation), padding_mode)
    if groups > 1 and w.dims[1] == 1:
        return moveaxis(_depthwise(seen, w, groups), -1, 1)
    positions, area = seen.shape[: 1 + rank], w.shape[2:].prod()
    rows, depth = positions.prod(), area * w.shape[1]
    if groups == 1:
        y = matmul_p(reshape(seen, [rows, depth]), _as_matrices(w, groups))
    else:
        split = moveaxis(reshape(seen, [rows, area, groups, w.shape[1]]), 2, 0)
        y = swapaxes(matmul_p(reshape(split, [groups, rows, depth]), _as_matrices(w, groups)), 0, 1)
    return moveaxis(reshape(y, [*positions, w.shape[0]]), -1, 1)


def conv_transpose(
    input: Any,
    filters: Any,
    border_mode: Any = "valid",
    step: Any = 1,
    dilation: Any = 1,
    groups: int = 1,
    filter_flip: bool = True,
    unused_edge: Any = 0,
) -> Variable:
    """The adjoint of ``conv`` with the same arguments, so ``filters`` is (input channels, outputs / groups, *size).

    With a step, images of several sizes convolve to the size of ``input``. The result has the smallest of them, plus
    ``unused_edge``, which is less than the step.

    >>> conv_transpose([[[1.0, 2]]], [[[1.0, 1]]], step=2).eval().tolist()
    [[[1.0, 1.0, 2.0, 2.0]]]
    """
    x, w, size = _operands(input, filters, groups, filter_flip)
    rank = len(size)
    step, dilation = per_axis(step, rank, "step"), per_axis(dilation, rank, "dilation")
    edges = per_axis(unused_edge, rank, "unused_edge", least=0)
    if any(edge >= s for edge, s in zip(edges, step, strict=True)):
        raise ValueError(current_origin().explain(f"unused_edge={edges} must be less than step={step}."))
    x = moveaxis(expect_channels(x, w.shape[0]), 1, -1)
    options = zip(x.shape[1:-1], size, step, dilation, edges, strict=True)
    lengths = [(count - 1) * s + span_of(k, d) + edge for count, k, s, d, edge in options]
    y = fold_p(_spread(x, w, groups), *lengths, axes=spatial_axes(rank), step=step, dilation=dilation)
    for axis, (before, after) in enumerate(border_widths(border_mode, size, step, dilation), 1):
        if not (is_literal(before, 0) and is_literal(after, 0)):
            stop = y.shape[axis] - after
            expected = [stop - before if a == axis else None for a in range(y.ndim)]
            problem = f"The border is wider than the result, which would have {{1}} positions along axis {axis + 1}."
            y = specify_shape(slice_axis(y, axis, before, stop), expected, problem)
    return moveaxis(y, -1, 1)


def expect_channels(images: Variable, channels: Any) -> Variable:
    problem = "Expected {1} input channels, but {name} has shape {0}."
    remedy = "The channels are axis 1. Transpose data that has them last, or change the number that is expected."
    return specify_shape(images, [None, channels, *[None] * (images.ndim - 2)], problem, remedy)


def _operands(input: Any, filters: Any, groups: int, flip: bool) -> tuple[Variable, Variable, list[Any]]:
    """The images, the filters to correlate them with, and the size of those."""
    x, w = promoted([input, filters], as_float)
    if not 3 <= w.ndim <= 5:
        problem = f"Filters have two axes of channels and one to three spatial ones, but these have {w.ndim} in all."
        raise ShapeError(current_origin().explain(problem))
    expect_images(x, w.ndim - 2)
    if not is_count(groups):
        raise ValueError(current_origin().explain(f"groups must be a whole number from 1 up, not {groups!r}."))
    if groups > 1:
        problem = f"Filters of shape {{0}} do not divide into {groups} groups."
        w = specify_shape(w, [w.shape[0] // groups * groups, *[None] * (w.ndim - 1)], problem)
    for axis in range(2, w.ndim) if flip else ():
        w = w if w.dims[axis] == 1 else slice_axis(w, axis, step=-1)
    return x, w, [dim if isinstance(dim, int) else size for dim, size in zip(w.dims[2:], w.shape[2:], strict=True)]


def _taps_first(w: Variable) -> Variable:
    """Filters as (*size, channels, filters)."""
    return dimshuffle(w, [*range(2, w.ndim), 1, 0])


def _as_matrices(w: Variable, groups: int) -> Variable:
    """Filters as (size × channels, filters), or with groups a stack of those."""
    depth = w.shape[1:].prod()
    if groups == 1:
        return reshape(_taps_first(w), [depth, w.shape[0]])
    return swapaxes(reshape(_taps_first(w), [depth, groups, w.shape[0] // groups]), 0, 1)


def _depthwise(seen: Variable, w: Variable, groups: int) -> Variable:
    """Where each filter reads one channel, a sum along the channels' vectors takes the place of a product."""
    rank, size = w.ndim - 2, w.shape[2:]
    if w.dims[0] == groups:
        return (seen * reshape(_taps_first(w), [*size, groups])).sum(window_axes(rank))
    products = expand_dims(seen, -1) * reshape(_taps_first(w), [*size, groups, w.shape[0] // groups])
    return reshape(products.sum(window_axes(rank)), [*seen.shape[: 1 + rank], w.shape[0]])


def _spread(x: Variable, w: Variable, groups: int) -> Variable:
    """The window that each position of channels-last images contributes to a transposed convolution."""
    positions, size = x.shape[:-1], w.shape[2:]
    if groups > 1 and w.dims[:2] == (groups, 1):
        return expand_dims(x, window_axes(len(size))) * reshape(_taps_first(w), [*size, groups])
    rows, matrices = positions.prod(), swapaxes(_as_matrices(w, groups), -1, -2)
    if groups == 1:
        y = matmul_p(reshape(x, [rows, w.shape[0]]), matrices)
    else:
        y = matmul_p(swapaxes(reshape(x, [rows, groups, w.shape[0] // groups]), 0, 1), matrices)
        y = moveaxis(reshape(y, [groups, rows, size.prod(), w.shape[1]]), 0, 2)
    return reshape(y, [*positions, *size, w.shape[1] * groups])


def _over(rank: int) -> Callable[..., Variable]:
    def convolve(
        input: Any,
        filters: Any,
        input_shape: Sequence[Any] | None = None,
        filter_shape: Sequence[Any] | None = None,
        border_mode: Any = "valid",
        subsample: Any = 1,
        filter_flip: bool = True,
        *,
        filter_dilation: Any = 1,
        num_groups: int = 1,
    ) -> Variable:
        x, w = promoted([input, filters], as_float)
        expect_images(x, rank)
        x, w = (v if shape is None else specify_shape(v, shape) for v, shape in ((x, input_shape), (w, filter_shape)))
        return conv(x, w, border_mode, subsample, filter_dilation, num_groups, filter_flip)

    convolve.__name__ = convolve.__qualname__ = f"conv{rank}d"
    convolve.__doc__ = f"``conv`` for {rank}-D data, with Theano's arguments. Shapes that are given are checked."
    return convolve


conv1d, conv2d, conv3d = _over(1), _over(2), _over(3)
