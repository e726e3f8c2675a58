"""Shapes, and the operations that rearrange a tensor without computing anything."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from . import sizes
from .dtypes import INTEGERS
from .leaves import Constant, as_tensor_variable, constant
from .node import Node, Primitive
from .origin import ShapeError, current_origin
from .variable import Type, Variable

size_of = Primitive("size_of", lambda node, x, axis: Type("int64", (), (), x.dims[axis]), lambda x, axis: x.shape[axis])


class Shape(tuple[Variable, ...]):
    """The sizes of a variable's axes."""

    @classmethod
    def of(cls, x: Variable) -> Shape:
        return cls(size_of(x, axis=axis) for axis in range(x.ndim))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Shape(super().__getitem__(key))
        if isinstance(key, Variable | list | np.ndarray):
            return as_tensor_variable(self)[key]
        if not -len(self) <= key < len(self):
            raise IndexError(current_origin().explain(f"There is no axis {key} in a tensor with {len(self)} axes."))
        return super().__getitem__(key)

    def prod(self) -> Variable:
        return reduce(operator.mul, self) if self else constant(1)

    def astype(self, dtype: Any) -> Variable:
        return as_tensor_variable(self).astype(dtype)

    def eval(self, inputs_to_values: Any = None) -> Any:
        return as_tensor_variable(self).eval(inputs_to_values)


def as_size(size: Any) -> Variable:
    """An integer or a symbolic integer as a 64-bit scalar."""
    variable = None if size is None else as_tensor_variable(size)
    if variable is None or variable.ndim or variable.dtype not in INTEGERS:
        found = size if variable is None else f"{variable!r} ({variable.dtype})"
        raise TypeError(current_origin().explain(f"A size or position must be one integer, not {found}."))
    return variable.astype("int64")


def as_shape(shape: Any, ndim: int | None = None) -> list[Any]:
    """The entries of a shape that is given as one size, a sequence of sizes, or a symbolic vector."""
    if not (isinstance(shape, Variable) and shape.ndim == 1):
        return list(shape) if _is_sequence(shape) else [shape]
    if not isinstance(shape.dims[0], int):
        if ndim is None:
            remedy = "Give a tuple of sizes, or declare the length with tensor.specify_shape."
            raise TypeError(current_origin().explain(f"The length of {shape!r} is not known yet.", remedy))
        shape = specify_shape(shape, [ndim], "Expected {1} sizes, but {name} has shape {0}.")
    return _entries(shape)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and getattr(value, "ndim", None) != 0


def _entries(vector: Variable) -> list[Any]:
    """The elements of a vector. Those that it was joined from are recovered, so that sizes stay known and -1 free."""
    if isinstance(vector, Constant):
        return vector.value.tolist()
    node = vector.owner
    if node and node.primitive.name == "concatenate" and all(isinstance(x.dims[0], int) for x in node.inputs):
        return [entry for part in node.inputs for entry in _entries(part)]
    if node and node.primitive is dimshuffle_p and (scalar := node.inputs[0]).ndim == 0:
        return [scalar.value.item() if isinstance(scalar, Constant) else scalar]
    return list(vector)


def is_literal(size: Any, value: int) -> bool:
    return isinstance(size, int | np.integer) and bool(size == value)


def formulas(variables: Iterable[Variable]) -> tuple[sizes.Dim, ...]:
    return tuple(x.formula for x in variables if x.formula is not None)


def normalize_axis(axis: int, ndim: int) -> int:
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
        raise TypeError(current_origin().explain(f"An axis must be one Python integer, not {axis!r}."))
    if not -ndim <= axis < ndim:
        raise ShapeError(current_origin().explain(f"There is no axis {axis} in a tensor with {ndim} axes."))
    return int(axis) % ndim


def normalize_axes(axes: int | Iterable[int] | None, ndim: int) -> tuple[int, ...]:
    listed = range(ndim) if axes is None else as_shape(axes)
    result = tuple(normalize_axis(axis, ndim) for axis in listed)
    if len(set(result)) < len(result):
        raise ShapeError(current_origin().explain(f"The axes {axes} name one axis twice."))
    return result


def _infer_dimshuffle(node: Node, x: Variable, order: tuple[int | None, ...]) -> Type:
    for axis in range(x.ndim):
        if axis not in order:
            node.require_equal(x.dims[axis], 1, f"Cannot drop axis {axis} of shape {{0}}, whose size is not 1.")
    dims = tuple(1 if axis is None else x.dims[axis] for axis in order)
    return Type(x.dtype, dims, tuple(axis is None or x.broadcastable[axis] for axis in order))


def _evaluate_dimshuffle(x: np.ndarray, order: tuple[int | None, ...]) -> np.ndarray:
    kept = [axis for axis in order if axis is not None]
    moved = x.transpose(kept + [axis for axis in range(x.ndim) if axis not in kept])
    return moved.reshape([1 if axis is None else x.shape[axis] for axis in order])


def _dimshuffle_gradient(node: Node, g: Variable) -> list[Variable]:
    order = node.params["order"]
    return [dimshuffle(g, [order.index(axis) if axis in order else "x" for axis in range(node.inputs[0].ndim)])]


dimshuffle_p = Primitive("dimshuffle", _infer_dimshuffle, _evaluate_dimshuffle, _dimshuffle_gradient)


def dimshuffle(x: Any, *pattern: Any) -> Variable:
    """Reorder axes. ``"x"`` inserts an axis that broadcasts, and an axis of size 1 may be left out."""
    x = as_tensor_variable(x)
    listed = as_shape(pattern[0]) if len(pattern) == 1 else pattern
    kept = iter(normalize_axes([axis for axis in listed if axis not in ("x", None)], x.ndim))
    order = tuple(None if axis in ("x", None) else next(kept) for axis in listed)
    return x if order == tuple(range(x.ndim)) else dimshuffle_p(x, order=order)


def transpose(x: Any, *axes: Any) -> Variable:
    """Permute the axes; by default, reverse them."""
    x = as_tensor_variable(x)
    order = range(x.ndim)[::-1] if not axes or axes[0] is None else as_shape(axes[0]) if len(axes) == 1 else axes
    if len(order) != x.ndim:
        raise ShapeError(current_origin().explain(f"transpose needs all {x.ndim} axes, but was given {tuple(order)}."))
    return dimshuffle(x, order)


def swapaxes(x: Any, axis1: int, axis2: int) -> Variable:
    """Exchange two axes."""
    x = as_tensor_variable(x)
    a, b = normalize_axis(axis1, x.ndim), normalize_axis(axis2, x.ndim)
    return dimshuffle(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def moveaxis(x: Any, source: int, destination: int) -> Variable:
    """Move one axis, keeping the others in order."""
    x = as_tensor_variable(x)
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return dimshuffle(x, order)


def expand_dims(x: Any, axis: int | Sequence[int]) -> Variable:
    """Insert axes that broadcast, at these positions of the result."""
    x, inserted = as_tensor_variable(x), as_shape(axis)
    ndim, old = x.ndim + len(inserted), iter(range(x.ndim))
    axes = normalize_axes(inserted, ndim)
    return dimshuffle(x, ["x" if position in axes else next(old) for position in range(ndim)])


def shape_padleft(x: Any, n_ones: int = 1) -> Variable:
    """Insert leading axes that broadcast."""
    return expand_dims(x, range(n_ones))


def shape_padright(x: Any, n_ones: int = 1) -> Variable:
    """Append axes that broadcast."""
    return expand_dims(x, range(-n_ones, 0))


def squeeze(x: Any, axis: int | Sequence[int] | None = None) -> Variable:
    """Drop these axes of size 1; by default, those that broadcast."""
    x = as_tensor_variable(x)
    dropped = [a for a in range(x.ndim) if x.broadcastable[a]] if axis is None else normalize_axes(axis, x.ndim)
    return dimshuffle(x, [a for a in range(x.ndim) if a not in dropped])


def _infer_reshape(node: Node, x: Variable, *shape: Variable, ones: tuple[bool, ...], free: int | None) -> Type:
    dims = list(formulas(shape))
    shown = ["-1" if axis == free else f"{{{axis + 1}}}" for axis in range(len(dims))]
    problem = f"Cannot reshape {{name}} from {{0}} to ({', '.join(shown)})."
    for dim in dims:
        node.require(dim, problem)
    if free is not None:
        dims[free] = sizes.floor_divide(sizes.product(x.dims), sizes.product(dims))
    node.require_equal(sizes.product(x.dims), sizes.product(dims), problem)
    return Type(x.dtype, tuple(dims), ones)


def _evaluate_reshape(node: Node, values: Any, x: np.ndarray, *shape: Any) -> np.ndarray:
    return x.reshape([sizes.value_of(dim, values) for dim in node.output.dims])


reshape_p = Primitive(
    "reshape",
    _infer_reshape,
    _evaluate_reshape,
    lambda node, g: [reshape(g, node.inputs[0].shape)],
    sizes_from=1,
    contextual=True,
)


def reshape(x: Any, shape: Any, *more: Any, ndim: int | None = None) -> Variable:
    """The same elements in another shape. One size may be -1, and a literal 1 makes an axis that broadcasts."""
    if len(more) == 1 and _is_sequence(shape):
        (ndim,), more = more, ()
    entries = [shape, *more] if more else as_shape(shape, ndim)
    if ndim not in (None, len(entries)):
        raise ShapeError(current_origin().explain(f"reshape was given {len(entries)} sizes, but ndim={ndim}."))
    free = [axis for axis, size in enumerate(entries) if is_literal(size, -1)]
    if len(free) > 1:
        raise ShapeError(current_origin().explain("Only one size in a reshape can be -1."))
    known = [as_size(1 if axis in free else size) for axis, size in enumerate(entries)]
    ones = tuple(is_literal(size, 1) for size in entries)
    return reshape_p(as_tensor_variable(x), *known, ones=ones, free=free[0] if free else None)


def flatten(x: Any, ndim: int = 1, outdim: int | None = None) -> Variable:
    """Merge the trailing axes, so that ``ndim`` remain."""
    x, ndim = as_tensor_variable(x), ndim if outdim is None else outdim
    if not 1 <= ndim <= max(x.ndim, 1):
        raise ShapeError(current_origin().explain(f"Cannot flatten a tensor with {x.ndim} axes to {ndim}."))
    if ndim == x.ndim:
        return x
    flat = reshape(x, [*x.shape[: ndim - 1], x.shape[ndim - 1 :].prod()])
    return patternbroadcast(flat, [*x.broadcastable[: ndim - 1], all(x.broadcastable[ndim - 1 :])])


def _infer_broadcast(node: Node, x: Variable, *shape: Variable, axes: tuple[int, ...]) -> Type:
    dims = list(x.dims)
    for position, (axis, dim) in enumerate(zip(axes, formulas(shape), strict=True), 1):
        node.require(dim, f"A size cannot be negative, but axis {axis} was given {{{position}}}.")
        dims[axis] = dim
    return Type(x.dtype, tuple(dims), tuple(flag and axis not in axes for axis, flag in enumerate(x.broadcastable)))


def _evaluate_broadcast(x: np.ndarray, *shape: Any, axes: tuple[int, ...]) -> np.ndarray:
    given = dict(zip(axes, shape, strict=True))
    return np.broadcast_to(x, [int(given.get(axis, n)) for axis, n in enumerate(x.shape)])


broadcast_p = Primitive(
    "broadcast",
    _infer_broadcast,
    _evaluate_broadcast,
    lambda node, g: [g.sum(node.params["axes"], keepdims=True)],
    sizes_from=1,
)


def broadcast_to(x: Any, shape: Any) -> Variable:
    """Repeat ``x`` along new leading axes and those that broadcast. Its other axes must have these sizes already."""
    x, entries = as_tensor_variable(x), as_shape(shape)
    if x.ndim > len(entries):
        raise ShapeError(current_origin().explain(f"Cannot broadcast {x.ndim} axes to {len(entries)}."))
    x = shape_padleft(x, len(entries) - x.ndim)
    fixed = [None if flag else size for flag, size in zip(x.broadcastable, entries, strict=True)]
    x = specify_shape(x, fixed)
    axes = tuple(axis for axis, flag in enumerate(x.broadcastable) if flag and not is_literal(entries[axis], 1))
    return broadcast_p(x, *(as_size(entries[axis]) for axis in axes), axes=axes) if axes else x


def broadcast_like(x: Any, model: Variable) -> Variable:
    """Repeat ``x`` to the shape of ``model``, whose own broadcastable axes it takes on."""
    shape = [1 if flag else size for flag, size in zip(model.broadcastable, model.shape, strict=True)]
    return patternbroadcast(broadcast_to(x, shape), model.broadcastable)


def _infer_specify(
    node: Node, x: Variable, *shape: Variable, axes: tuple[int, ...], flags: tuple[bool, ...], message: tuple[Any, ...]
) -> Type:
    dims = list(x.dims)
    for axis, dim in zip(axes, formulas(shape), strict=True):
        dims[axis] = node.require_equal(dim, dims[axis], *message)
    return Type(x.dtype, tuple(dims), flags)


specify_p = Primitive("specify", _infer_specify, lambda x, *shape, **params: x, lambda node, g: [g], sizes_from=1)


def specify_shape(
    x: Any, shape: Any, problem: str | None = None, remedy: str = "", error: type[Exception] = ShapeError
) -> Variable:
    """``x``, checked to have these sizes; ``None`` leaves an axis free.

    ``problem`` replaces the error's text. In it ``{name}`` is the variable's name, ``{0}`` its shape, and ``{1}``,
    ``{2}``... the sizes that were given.
    """
    x, entries = as_tensor_variable(x), as_shape(shape)
    if len(entries) != x.ndim:
        raise ShapeError(current_origin().explain(f"{x!r} has {x.ndim} axes, but {len(entries)} were expected."))
    axes = tuple(axis for axis, size in enumerate(entries) if size is not None)
    if not axes:
        return x
    wanted = ", ".join(f"{{{axes.index(axis) + 1}}}" if axis in axes else "any" for axis in range(x.ndim))
    message = (problem or f"Expected shape ({wanted}), but {{name}} has shape {{0}}.", remedy, error)
    return specify_p(x, *(as_size(entries[axis]) for axis in axes), axes=axes, flags=x.broadcastable, message=message)


def patternbroadcast(x: Any, broadcastable: Sequence[bool]) -> Variable:
    """Declare which axes broadcast. Those must have size 1."""
    x, flags = as_tensor_variable(x), tuple(map(bool, broadcastable))
    if len(flags) != x.ndim:
        raise ShapeError(current_origin().explain(f"The pattern {flags} does not suit a tensor with {x.ndim} axes."))
    if flags == x.broadcastable:
        return x
    axes = tuple(axis for axis in range(x.ndim) if flags[axis] and not x.broadcastable[axis])
    message = (f"Axes {axes} were declared to broadcast, but {{name}} has shape {{0}}.",)
    return specify_p(x, *[constant(1)] * len(axes), axes=axes, flags=flags, message=message)


def addbroadcast(x: Variable, *axes: int) -> Variable:
    """Declare that these axes have size 1 and broadcast."""
    chosen = normalize_axes(axes, x.ndim)
    return patternbroadcast(x, [flag or axis in chosen for axis, flag in enumerate(x.broadcastable)])


def unbroadcast(x: Variable, *axes: int) -> Variable:
    """Stop these axes from broadcasting."""
    chosen = normalize_axes(axes, x.ndim)
    return patternbroadcast(x, [flag and axis not in chosen for axis, flag in enumerate(x.broadcastable)])
