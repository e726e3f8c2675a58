"""Operations along axes: reductions, cumulative sums and softmax."""

from __future__ import annotations

from typing import Any

import numpy as np

from .arithmetic import abs, eq, isfinite, isnan, maximum, scale, switch
from .creation import arange
from .dtypes import FLOATS
from .elementwise import as_float, cast
from .identities import stop_gradient
from .leaves import as_tensor_variable
from .node import Node, Primitive
from .origin import current_origin
from .transcendental import exp, log, sqrt
from .variable import Type, Variable
from .views import Shape, broadcast_like, expand_dims, flatten, normalize_axes, normalize_axis, reshape

_NUMPY: dict[str, Any] = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def _infer_reduce(node: Node, x: Variable, operator: str, axes: tuple[int, ...]) -> Type:
    if operator in ("maximum", "minimum"):
        for axis in axes:
            node.require(x.dims[axis] - 1, f"Axis {axis} of shape {{0}} is empty, so it has no {operator}.")
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return Type(x.dtype, tuple(x.dims[a] for a in kept), tuple(x.broadcastable[a] for a in kept))


def _evaluate_reduce(x: np.ndarray, operator: str, axes: tuple[int, ...]) -> np.ndarray:
    return _NUMPY[operator].reduce(x, axes, "float64" if x.dtype.kind == "f" and operator == "add" else x.dtype)


def _reduce_gradient(node: Node, g: Variable) -> list[Variable]:
    (x,), axes = node.inputs, node.params["axes"]
    g, y = expand_dims(g, axes), expand_dims(node.output, axes)
    match node.params["operator"]:
        case "add":
            return [broadcast_like(g, x)]
        case "mul":
            return [scale(g, _product_of_others(x, axes))]
    chosen = eq(x, y) | isnan(x)
    return [switch(chosen, g / sum(cast(chosen, x.dtype), axes, keepdims=True), 0)]


def _product_of_others(x: Variable, axes: tuple[int, ...]) -> Variable:
    """For each element, the product of the rest. Zeros stay factors of their own, so that no division meets one."""
    zero = eq(x, 0)
    nonzero, zeros = switch(zero, 1, x), switch(zero, x, 0)
    other_zeros = sum(zero, axes, keepdims=True) - zero
    # One other zero gives 0 as a sum that still depends on it, which keeps the second derivative right.
    factor = switch(eq(other_zeros, 0), 1, switch(eq(other_zeros, 1), sum(zeros, axes, keepdims=True) - zeros, 0))
    return factor * prod(nonzero, axes, keepdims=True) / nonzero


reduce_p = Primitive("reduce", _infer_reduce, _evaluate_reduce, _reduce_gradient)


def _reduce(x: Variable, operator: str, axis: Any, keepdims: bool) -> Variable:
    axes = tuple(sorted(normalize_axes(axis, x.ndim)))
    if not axes:
        return x
    result = reduce_p(x, operator=operator, axes=axes)
    return expand_dims(result, axes) if keepdims else result


def _widened(x: Any, dtype: Any) -> Variable:
    x = as_tensor_variable(x)
    return cast(x, dtype or (x.dtype if x.dtype in (*FLOATS, "uint64") else "int64"))


def _floating(x: Any) -> Variable:
    x = as_tensor_variable(x)
    return cast(x, as_float(x.dtype))


def sum(x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Variable:
    """The sum over these axes, by default all. Integers and booleans are summed as int64."""
    return _reduce(_widened(x, dtype), "add", axis, keepdims)


def prod(x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Variable:
    """The product over these axes, by default all."""
    if isinstance(x, Shape) and axis is None and dtype is None and not keepdims:
        return x.prod()
    return _reduce(_widened(x, dtype), "mul", axis, keepdims)


def _extreme(x: Any, operator: str, axis: Any, keepdims: bool) -> Variable:
    x = as_tensor_variable(x)
    return cast(_reduce(cast(x, "int32") if x.dtype == "bool" else x, operator, axis, keepdims), x.dtype)


def max(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The largest element, or NaN if there is one. Ties share the gradient equally."""
    return _extreme(x, "maximum", axis, keepdims)


def min(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """The smallest element, or NaN if there is one. Ties share the gradient equally."""
    return _extreme(x, "minimum", axis, keepdims)


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Whether some element is not zero."""
    return sum(cast(x, "bool"), axis, keepdims=keepdims) > 0


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """Whether no element is zero."""
    return ~any(~cast(x, "bool"), axis, keepdims)


def _count(x: Variable, axis: Any) -> Variable:
    shape = x.shape
    return Shape(shape[a] for a in normalize_axes(axis, x.ndim)).prod()


def mean(x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Variable:
    """The mean over these axes, by default all."""
    x = _floating(x if dtype is None else cast(x, dtype))
    return sum(x, axis, keepdims=keepdims) / _count(x, axis)


def var(x: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Variable:
    """The variance, with ``ddof`` taken off the number of elements."""
    x = _floating(x)
    deviation = x - mean(x, axis, keepdims=True)
    count = _count(x, axis)
    return sum(deviation * deviation, axis, keepdims=keepdims) / (maximum(count - ddof, 0) if ddof else count)


def std(x: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Variable:
    """The standard deviation."""
    return sqrt(var(x, axis, ddof, keepdims))


def norm(x: Any, L: float = 2, axis: Any = None, keepdims: bool = False) -> Variable:
    """The ``L``-norm of the elements along these axes."""
    x = _floating(x)
    if np.inf == L:
        return max(abs(x), axis, keepdims)
    if L <= 0:
        raise ValueError(current_origin().explain(f"A norm needs a positive order, not {L}."))
    return sum(x * x if L == 2 else abs(x) ** L, axis, keepdims=keepdims) ** (1 / L)


def _position_of(x: Any, operator: str, axis: int | None, keepdims: bool) -> Variable:
    x = stop_gradient(x)
    if axis is None:
        result = _position_of(flatten(x), operator, 0, False)
        return reshape(result, [1] * x.ndim) if keepdims else result
    axis = normalize_axis(axis, x.ndim)
    positions = expand_dims(arange(x.shape[axis]), [a for a in range(x.ndim) if a != axis])
    chosen = eq(x, _extreme(x, operator, axis, True)) | isnan(x)
    return min(switch(chosen, positions, x.shape[axis]), axis, keepdims)


def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Variable:
    """The position of the first largest element."""
    return _position_of(x, "maximum", axis, keepdims)


def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Variable:
    """The position of the first smallest element."""
    return _position_of(x, "minimum", axis, keepdims)


def _same_shape(node: Node, x: Variable, axis: int) -> Type:
    return Type(x.dtype, x.dims, x.broadcastable)


def _cumsum_gradient(node: Node, g: Variable) -> list[Variable]:
    axis = node.params["axis"]
    backwards = (slice(None),) * axis + (slice(None, None, -1),)
    return [cumsum(g[backwards], axis)[backwards]]


cumsum_p = Primitive(
    "cumsum",
    _same_shape,
    lambda x, axis: np.cumsum(x, axis, "float64" if x.dtype.kind == "f" else None),
    _cumsum_gradient,
)


def cumsum(x: Any, axis: int | None = None) -> Variable:
    """The running sum along an axis; by default, of the flattened tensor."""
    x = _widened(x, None)
    return cumsum_p(flatten(x), axis=0) if axis is None else cumsum_p(x, axis=normalize_axis(axis, x.ndim))


def _evaluate_log_softmax(x: np.ndarray, axis: int) -> np.ndarray:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _softmax_gradient(node: Node, g: Variable) -> list[Variable]:
    weighted = scale(g, node.output)
    return [weighted - scale(sum(weighted, node.params["axis"], keepdims=True), node.output)]


def _log_softmax_gradient(node: Node, g: Variable) -> list[Variable]:
    axis = node.params["axis"]
    return [g - scale(sum(g, axis, keepdims=True), softmax(node.inputs[0], axis))]


softmax_p = Primitive("softmax", _same_shape, lambda x, axis: np.exp(_evaluate_log_softmax(x, axis)), _softmax_gradient)
log_softmax_p = Primitive("log_softmax", _same_shape, _evaluate_log_softmax, _log_softmax_gradient)


def softmax(x: Any, axis: int = -1) -> Variable:
    """Probabilities in proportion to ``exp(x)`` along an axis."""
    x = _floating(x)
    return softmax_p(x, axis=normalize_axis(axis, x.ndim))


def log_softmax(x: Any, axis: int = -1) -> Variable:
    """The logarithm of the softmax, without overflow or underflow."""
    x = _floating(x)
    return log_softmax_p(x, axis=normalize_axis(axis, x.ndim))


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """``log(sum(exp(x)))``, without overflow. If all terms are ``-inf`` so is the result, with gradient zero."""
    x = _floating(x)
    top = max(stop_gradient(x), axis, keepdims=True)
    top = switch(isfinite(top), top, 0)
    total = sum(exp(x - top), axis, keepdims=True)
    result = switch(eq(total, 0), -np.inf, log(total)) + top
    return result if keepdims else result.squeeze(normalize_axes(axis, x.ndim))
