"""Pooling, as reductions over windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .arithmetic import eq, isnan, minimum, switch
from .creation import arange
from .elementwise import as_float, cast, promoted
from .identities import custom_gradient
from .images import Widths, expect_images, patches, per_axis, window_axes
from .leaves import constant
from .origin import current_origin
from .variable import Variable
from .views import expand_dims, moveaxis
from .windows import Ints


def max_pool(input: Any, size: Any, step: Any = None, padding: Any = 0, ignore_border: bool = True) -> Variable:
    """The largest element of each window of (batch, channels, *lengths). ``step`` defaults to ``size``.

    Padding is never the largest. Without ``ignore_border``, a last window may reach over the edge. Of several equal
    elements, the first gets the gradient.

    >>> max_pool([[[1.0, 3, 2, 0, 7]]], 2).eval().tolist()
    [[[3.0, 2.0]]]
    """
    x, size, step, padding = _options(input, size, step, padding)
    seen = patches(x, size, step, (1,) * len(size), pooling_widths(size, step, padding, ignore_border), -np.inf)
    largest = custom_gradient(seen.max(window_axes(len(size))), [seen], partial(_to_first_largest, size))
    return moveaxis(largest, -1, 1)


def _to_first_largest(size: Ints, g: Variable, largest: Variable, seen: Variable) -> list[Variable]:
    axes, area = window_axes(len(size)), math.prod(size)
    # Places are numbered in the data's own type, so that one vector holds as many of either.
    places = constant(np.arange(area).reshape(*size, 1), dtype=seen.dtype)
    first = switch(eq(seen, expand_dims(largest, axes)) | isnan(seen), places, area).min(axes, keepdims=True)
    return [switch(eq(places, first), expand_dims(g, axes), 0)]


def average_pool(
    input: Any,
    size: Any,
    step: Any = None,
    padding: Any = 0,
    ignore_border: bool = True,
    include_padding: bool = False,
) -> Variable:
    """The mean of each window, with the arguments of ``max_pool``. With ``include_padding``, padding counts as zeros.

    >>> average_pool([[[1.0, 3, 2, 0, 7]]], 2, ignore_border=False).eval().tolist()
    [[[2.0, 1.0, 7.0]]]
    """
    x, size, step, padding = _options(input, size, step, padding)
    rank = len(size)
    widths = pooling_widths(size, step, padding, ignore_border)
    y = patches(x, size, step, (1,) * rank, widths).sum(window_axes(rank))
    area: Any = 1
    for axis, (k, s, p) in enumerate(zip(size, step, padding, strict=True), 1):
        if ignore_border and (include_padding or not p):
            area = area * k
        else:
            low, high = (-p, x.shape[axis + 1] + p) if include_padding else (0, x.shape[axis + 1])
            starts = arange(y.shape[axis]) * s - p
            counted = cast(minimum(starts + k, high) + minimum(-starts, -low), x.dtype)
            area = area * expand_dims(counted, [a for a in range(y.ndim) if a != axis])
    return moveaxis(y / area, -1, 1)


def _options(input: Any, size: Any, step: Any, padding: Any) -> tuple[Variable, Ints, Ints, Ints]:
    (x,) = promoted([input], as_float)
    rank = len(size) if isinstance(size, Sequence | np.ndarray) else min(max(x.ndim - 2, 1), 3)
    expect_images(x, rank)
    return x, *pooling_options(rank, size, step, padding)


def pooling_options(rank: int, size: Any, step: Any, padding: Any) -> tuple[Ints, Ints, Ints]:
    """The size, step and padding for each axis."""
    size, padding = per_axis(size, rank, "The pooling size"), per_axis(padding, rank, "padding", least=0)
    if any(p >= k for p, k in zip(padding, size, strict=True)):
        problem = f"With padding={padding}, a window of size {size} would hold nothing but padding."
        raise ValueError(current_origin().explain(problem))
    return size, size if step is None else per_axis(step, rank, "step"), padding


def pooling_widths(size: Ints, step: Ints, padding: Ints, ignore_border: bool) -> Widths:
    """To cover the border, leave room for one more window wherever there is something left, unless it is padding."""
    options = zip(size, step, padding, strict=True)
    return [(p, p if ignore_border else min(p + s - 1, k - 1)) for k, s, p in options]
