"""NumPy's indexing, for reading and for changed copies."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .arithmetic import minimum, switch
from .creation import arange, eye, ones_like, tri, zeros
from .dtypes import FLOATS
from .elementwise import aligned, cast, promoted
from .identities import check_range, tag_p
from .leaves import Constant, as_tensor_variable, constant
from .node import Node, Primitive, produced_by
from .origin import RangeError, ShapeError, current_origin
from .slicing import gather_p, scatter_p, slice_axis, slice_p, unslice
from .variable import Type, Variable
from .views import (
    broadcast_like,
    dimshuffle,
    dimshuffle_p,
    expand_dims,
    flatten,
    moveaxis,
    normalize_axis,
    patternbroadcast,
    specify_p,
    specify_shape,
)


def _problem(error: type[Exception], text: str) -> Exception:
    return error(current_origin().explain(text))


def _as_index(entry: Any) -> Any:
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    if isinstance(entry, str):
        raise _problem(TypeError, f"An index must be an integer, not {entry!r}. Insert an axis with None.")
    index = constant([], dtype="int64") if isinstance(entry, list) and not entry else as_tensor_variable(entry)
    if index.dtype in FLOATS or (index.dtype == "bool" and index.ndim == 0):
        raise _problem(TypeError, f"An index must be an integer, but {index!r} is {index.dtype}.")
    return index if index.dtype == "bool" else cast(index, "int64")


def _spell_out(x: Variable, key: Any) -> tuple[Variable, list[Any], bool]:
    """An entry for each axis and each ``None``, masks as integers; and whether the integer entries stand together."""
    entries = [_as_index(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    places = [place for place, entry in enumerate(entries) if isinstance(entry, Variable)]
    together = not places or places[-1] - places[0] == len(places) - 1
    masks = [entry for entry in entries if isinstance(entry, Variable) and entry.dtype == "bool"]
    used = sum(entry is not None and entry is not Ellipsis for entry in entries) + sum(m.ndim - 1 for m in masks)
    if entries.count(Ellipsis) > 1:
        raise _problem(IndexError, "An index can have only one ellipsis.")
    if used > x.ndim:
        raise _problem(IndexError, f"Too many indices for {x!r}, which has {x.ndim} axes.")
    spelled: list[Any] = []
    for entry in entries if Ellipsis in entries else [*entries, Ellipsis]:
        if entry is Ellipsis:
            spelled += [slice(None)] * (x.ndim - used)
        elif entry in masks:
            axis = len(spelled) - spelled.count(None)
            x = specify_shape(x, [*[None] * axis, *entry.shape, *[None] * (x.ndim - axis - entry.ndim)])
            spelled += nonzero(entry)
        else:
            spelled.append(entry)
    return x, spelled, together


def _pick(x: Variable, axis: int, index: int) -> Variable:
    problem = f"Index {index} is out of range for axis {axis}."
    part = slice_axis(x, axis, index, None if index == -1 else index + 1)
    return specify_shape(part, [1 if a == axis else None for a in range(x.ndim)], problem, error=RangeError)


def _checked(x: Variable, axis: int, index: Variable) -> Variable:
    return check_range(index, -x.shape[axis], x.shape[axis] - 1, "Index {value} is not in the range [{low}, {high}].")


def subtensor(x: Any, key: Any) -> Variable:
    """``x[key]``, with slices, integers, integer arrays and boolean masks as in NumPy."""
    source = as_tensor_variable(x)
    x, entries, together = _spell_out(source, key)
    any_array = any(isinstance(entry, Variable) and entry.ndim for entry in entries)
    order: list[Any] = []
    gathered: dict[int, Variable] = {}
    axis = 0
    for entry in entries:
        if entry is None:
            order.append("x")
            continue
        if isinstance(entry, slice):
            x = slice_axis(x, axis, entry.start, entry.stop, _step(entry))
            order.append(axis)
        elif isinstance(entry, Constant) and not any_array:
            x = _pick(x, axis, int(entry.value))
        else:
            gathered[axis] = _checked(x, axis, entry)
            order.append(axis)
        axis += 1
    if gathered:
        rest = [axis for axis in order if axis not in gathered]
        x = gather_p(dimshuffle(x, [*gathered, *rest]), *aligned(list(gathered.values())))
        rank, place = x.ndim - len(rest), order.index(min(gathered)) if together else 0
        order = [*range(rank, rank + place), *range(rank), *range(rank + place, x.ndim)]
    part = dimshuffle(x, order)
    return subtensor_p(part, depth=_distance(part, source))


def _step(entry: slice) -> int:
    if isinstance(entry.step, Variable) and not isinstance(entry.step, Constant):
        raise _problem(TypeError, "The step of a slice cannot be symbolic. Index with arange(start, stop, step).")
    step = 1 if entry.step is None else operator.index(getattr(entry.step, "value", entry.step))
    if step == 0:
        raise _problem(ValueError, "The step of a slice cannot be zero.")
    return step


def _distance(part: Variable, source: Variable) -> int:
    steps = 0
    while part is not source and part.owner:
        part, steps = part.owner.inputs[0], steps + 1
    return steps


subtensor_p = Primitive("subtensor", lambda node, part, depth: part.type, lambda part, depth: part, lambda node, g: [g])
"""Marks the end of one indexing expression, which took ``depth`` operations, so that it can be written to."""


def _undo(node: Node, part: Variable, operator: str) -> Variable:
    """Carry ``part`` back through one step of an indexing expression, into zeros."""
    operand = node.inputs[0]
    if node.primitive is slice_p:
        part = unslice(node, part)
    elif node.primitive is gather_p:
        part = scatter_p(operand.zeros_like(part.dtype), part, *node.inputs[1:], operator=operator)
    elif node.primitive is dimshuffle_p:
        order = node.params["order"]
        part = dimshuffle(part, [order.index(axis) if axis in order else "x" for axis in range(operand.ndim)])
    else:
        assert node.primitive is specify_p
    return patternbroadcast(part, operand.broadcastable)


def _write(part: Variable, value: Any, operator: str) -> Variable:
    part = as_tensor_variable(part)
    while produced_by(part, tag_p) and part.owner:
        part = part.owner.inputs[0]
    if not (marker := produced_by(part, subtensor_p)):
        raise _problem(TypeError, f"Expected an indexed variable such as x[1:], but got {part!r}.")
    if promoted([part, value])[0].dtype in FLOATS and part.dtype not in FLOATS:
        raise _problem(TypeError, f"Cannot write floats into a tensor of {part.dtype}. Cast one of them.")
    if operator == "add" and part.dtype == "bool":
        raise _problem(TypeError, "Cannot add to booleans. Cast them to integers, or use set_subtensor.")
    value = broadcast_like(cast(value, part.dtype), part)
    x, written = marker.inputs[0], ones_like(part, "bool")
    for remaining in reversed(range(marker.params["depth"])):
        node = x.owner
        assert node is not None
        x = node.inputs[0]
        if node.primitive is gather_p and remaining == 0:
            return scatter_p(x, value, *node.inputs[1:], operator=operator)
        value, written = _undo(node, value, operator), _undo(node, written, "set")
    return x + value if operator == "add" else switch(written, value, x)


def set_subtensor(part: Variable, value: Any) -> Variable:
    """A copy of ``x`` in which ``part``, written as ``x[...]``, is ``value``. With repeated indices the last wins."""
    return _write(part, value, "set")


def inc_subtensor(part: Variable, value: Any) -> Variable:
    """A copy of ``x`` with ``value`` added to ``part``, written as ``x[...]``. Repeated indices add up."""
    return _write(part, value, "add")


def take(x: Any, indices: Any, axis: int | None = None) -> Variable:
    """Index one axis; by default, the flattened tensor."""
    x = flatten(x) if axis is None else as_tensor_variable(x)
    return x[(*[slice(None)] * normalize_axis(axis or 0, x.ndim), _as_positions(indices))]


def _as_positions(indices: Any) -> Variable:
    positions = _as_index(indices)
    if not isinstance(positions, Variable) or positions.dtype == "bool":
        raise _problem(TypeError, f"Expected integer positions, but got {indices!r}. For a mask, write x[mask].")
    return positions


def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Variable:
    """Pick from each line along ``axis`` with that line's own indices."""
    x, indices = as_tensor_variable(x), _as_positions(indices)
    axis = normalize_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise _problem(IndexError, f"take_along_axis needs indices with {x.ndim} axes, not {indices.ndim}.")
    lines = [constant([0]) if flag else arange(size) for flag, size in zip(x.broadcastable, x.shape, strict=True)]
    grid = [expand_dims(line, [b for b in range(x.ndim) if b != a]) for a, line in enumerate(lines)]
    return x[(*grid[:axis], indices, *grid[axis + 1 :])]


def nonzero(x: Any) -> tuple[Variable, ...]:
    """The positions of the elements that are not zero, as one vector for each axis."""
    mask = cast(x, "bool")
    flat = flatten(mask)
    total = flat.cumsum()
    count = flat.sum()
    # The zeros all go to one spare place at the end.
    places = switch(flat, total - 1, count)
    positions = scatter_p(zeros([flat.shape[0] + 1], "int64"), arange(flat.shape[0]), places, operator="set")[:count]
    return tuple(positions // mask.shape[axis + 1 :].prod() % mask.shape[axis] for axis in range(mask.ndim))


def diagonal(x: Any) -> Variable:
    """The diagonal of the first two axes, as the last axis."""
    x = as_tensor_variable(x)
    positions = arange(minimum(x.shape[0], x.shape[1]))
    return moveaxis(x[positions, positions], 0, -1)


def trace(x: Any) -> Variable:
    """The sum of the diagonal."""
    return diagonal(x).sum(-1)


def diag(x: Any) -> Variable:
    """The diagonal of a matrix, or the matrix with a vector as its diagonal."""
    x = as_tensor_variable(x)
    if x.ndim not in (1, 2):
        raise _problem(ShapeError, f"diag needs a vector or a matrix, but {x!r} has {x.ndim} axes.")
    return switch(eye(x.shape[0], dtype="bool"), x, False) if x.ndim == 1 else diagonal(x)


def tril(x: Any, k: Any = 0) -> Variable:
    """The matrices in the last two axes, with zeros above diagonal ``k``."""
    x = as_tensor_variable(x)
    return switch(tri(x.shape[-2], x.shape[-1], k, "bool"), x, False)


def triu(x: Any, k: Any = 0) -> Variable:
    """The matrices in the last two axes, with zeros below diagonal ``k``."""
    x = as_tensor_variable(x)
    return switch(tri(x.shape[-2], x.shape[-1], k - 1, "bool"), False, x)


argsort_p = Primitive(
    "argsort",
    lambda node, x, axis: Type("int64", x.dims, x.broadcastable),
    lambda x, axis: np.argsort(x, axis, kind="stable"),
    lambda node, g: [None],
)


def argsort(x: Any, axis: int | None = -1) -> Variable:
    """The positions that would sort an axis. Equal elements keep their order, and NaNs go last."""
    x = flatten(x) if axis is None else as_tensor_variable(x)
    return argsort_p(x, axis=normalize_axis(axis or 0, x.ndim))


def sort(x: Any, axis: int | None = -1) -> Variable:
    """Sort an axis in ascending order."""
    x = flatten(x) if axis is None else as_tensor_variable(x)
    return take_along_axis(x, argsort(x, axis), axis or 0)


def top_k(x: Any, k: Any, axis: int = -1) -> tuple[Variable, Variable]:
    """The ``k`` largest elements along an axis, largest first, and their positions."""
    x = as_tensor_variable(x)
    axis = normalize_axis(axis, x.ndim)
    # Sorting the mirror image and mirroring back keeps equal elements in their order.
    descending = x.shape[axis] - 1 - slice_axis(argsort(slice_axis(x, axis, step=-1), axis), axis, step=-1)
    expected = [k if a == axis else None for a in range(x.ndim)]
    problem = f"top_k was asked for {{1}} elements, but axis {axis} has too few."
    positions = specify_shape(slice_axis(descending, axis, stop=k), expected, problem)
    return take_along_axis(x, positions, axis), positions
