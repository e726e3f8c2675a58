"""What convolution and pooling share: their options, their padding, and the channels-last order that they work in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arithmetic import clip, maximum, minimum
from .creation import arange, full
from .indexing import take
from .joining import concatenate, pad
from .origin import ShapeError, current_origin
from .variable import Variable
from .views import as_size, is_literal, moveaxis
from .windows import Ints, span_of, windows_p

Widths = list[tuple[Any, Any]]
PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= least)


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> Ints:
    """An option that is one whole number, or one for each spatial axis."""
    values = list(value) if isinstance(value, Sequence | np.ndarray) else [value] * rank
    if len(values) != rank or not all(is_count(n, least) for n in values):
        problem = f"{name} must be a whole number from {least} up, or {rank} of them, not {value!r}."
        raise ValueError(current_origin().explain(problem))
    return tuple(map(int, values))


def border_widths(border_mode: Any, size: Sequence[Any], step: Ints, dilation: Ints) -> Widths:
    """The padding before and after each spatial axis."""
    rank = len(size)
    if not isinstance(border_mode, str):
        entries = border_mode if isinstance(border_mode, Sequence | np.ndarray) else [border_mode] * rank
        if len(entries) != rank:
            problem = f"border_mode={border_mode!r} does not have an entry for each of the {rank} spatial axes."
            raise ValueError(current_origin().explain(problem, "An entry is a width, or a pair (before, after)."))
        pairs = [per_axis(entry, 2, "Each entry of border_mode", least=0) for entry in entries]
        return [(before, after) for before, after in pairs]
    if border_mode == "same" and max(step) > 1:
        problem = "Frameworks disagree on what border_mode='same' means with a step."
        raise ValueError(current_origin().explain(problem, "Use 'half', or give the widths (before, after)."))
    extras = [span_of(k, d) - 1 for k, d in zip(size, dilation, strict=True)]
    match border_mode:
        case "valid":
            return [(0, 0)] * rank
        case "full":
            return [(n, n) for n in extras]
        case "half":
            return [((n + 1) // 2, (n + 1) // 2) for n in extras]
        case "same":
            return [(n // 2, n - n // 2) for n in extras]
        case "causal":
            return [(n, 0) for n in extras]
    problem = f"border_mode is 'valid', 'full', 'half', 'same', 'causal' or widths, not {border_mode!r}."
    raise ValueError(current_origin().explain(problem))


def expect_images(x: Variable, rank: int) -> None:
    if not 1 <= rank <= 3:
        raise ShapeError(current_origin().explain(f"A window has one, two or three spatial axes, not {rank}."))
    if x.ndim != rank + 2:
        axes = ["length", "height, width", "depth, height, width"][rank - 1]
        problem = f"Expected the {rank + 2} axes (batch, channels, {axes}), but the input has {x.ndim}."
        remedy = "Reshape it. A single channel needs its axis too, as in x[:, None]."
        raise ShapeError(current_origin().explain(problem, remedy))


def patches(
    images: Variable, size: Sequence[Any], step: Ints, dilation: Ints, widths: Widths, fill: str | float = "zeros"
) -> Variable:
    """The windows (N, *positions, *size, C) of (N, C, *lengths) images, padded in a mode or with a number."""
    x = moveaxis(images, 1, -1)
    for axis, (before, after) in enumerate(widths, 1):
        if not (is_literal(before, 0) and is_literal(after, 0)):
            x = _padded(x, axis, before, after, fill)
    return windows_p(x, *map(as_size, size), axes=spatial_axes(len(size)), step=step, dilation=dilation)


def spatial_axes(rank: int) -> Ints:
    """Those of channels-last images."""
    return tuple(range(1, 1 + rank))


def window_axes(rank: int) -> Ints:
    """Those that run within each of the windows that ``patches`` gives."""
    return tuple(range(1 + rank, 1 + 2 * rank))


def _padded(x: Variable, axis: int, before: Any, after: Any, fill: str | float) -> Variable:
    shape = x.shape
    if fill == "zeros":
        return pad(x, [(before, after) if a == axis else (0, 0) for a in range(x.ndim)])
    if not isinstance(fill, str):
        first, last = (full([*shape[:axis], width, *shape[axis + 1 :]], fill, x.dtype) for width in (before, after))
        return concatenate([first, x, last], axis)
    length = shape[axis]
    places = arange(length + before + after) - before
    if fill == "replicate":
        return take(x, clip(places, 0, length - 1), axis)
    if fill == "circular":
        return take(x, places % maximum(length, 1), axis)
    period = maximum(2 * length - 2, 1)
    return take(x, minimum(places % period, period - places % period), axis)
