"""Tensors that are made from nothing but sizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import sizes
from .arithmetic import ceil, eq, maximum, neq
from .dtypes import FLOATS, as_dtype
from .elementwise import cast, promoted
from .identities import check_range
from .leaves import as_tensor_variable
from .node import Node, Primitive
from .origin import current_origin
from .variable import Type, Variable
from .views import as_size, broadcast_like, broadcast_to, formulas, is_literal

_ZERO_STEP = "The step of arange cannot be zero."


def _infer_iota(node: Node, length: Variable) -> Type:
    return Type("int64", (sizes.positive(formulas([length])[0]),), (False,))


iota_p = Primitive("iota", _infer_iota, np.arange, sizes_from=0)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Variable:
    """Evenly spaced values from ``start`` up to, but without, ``stop``."""
    if stop is None:
        start, stop = 0, start
    if isinstance(step, int | float | np.number) and step == 0:
        raise ValueError(current_origin().explain(_ZERO_STEP))
    bounds = promoted([start, stop, step])
    if any(x.ndim for x in bounds):
        raise TypeError(current_origin().explain("The start, stop and step of arange must be scalars."))
    common = bounds[0].dtype
    if isinstance(step, Variable):
        step = step * check_range(cast(neq(step, 0), "int8"), 1, 1, _ZERO_STEP)
    if common in FLOATS:
        # In double precision, as NumPy does it: float32 would often count one more or one fewer.
        first, last, stride = (cast(x, "float64") for x in (start, stop, step))
        count = cast(maximum(ceil((last - first) / stride), 0), "int64")
        return cast(first + iota_p(count) * stride, dtype or common)
    if is_literal(start, 0) and is_literal(step, 1):
        return cast(iota_p(as_size(stop)), dtype or "int64")
    first, last, stride = map(as_size, (start, stop, step))
    return cast(first + iota_p(-((first - last) // stride)) * stride, dtype or "int64")


def alloc(value: Any, *shape: Any) -> Variable:
    """``value`` repeated to this shape."""
    return broadcast_to(value, shape)


def full(shape: Any, value: Any, dtype: Any = None) -> Variable:
    """``value`` repeated to this shape."""
    return broadcast_to(value if dtype is None else cast(value, dtype), shape)


def zeros(shape: Any, dtype: Any = None) -> Variable:
    """Zeros, of type ``floatX`` by default."""
    return full(shape, 0, as_dtype(dtype))


def ones(shape: Any, dtype: Any = None) -> Variable:
    """Ones, of type ``floatX`` by default."""
    return full(shape, 1, as_dtype(dtype))


def full_like(x: Any, value: Any, dtype: Any = None) -> Variable:
    """``value`` in the shape and, by default, the type of ``x``."""
    x = as_tensor_variable(x)
    return broadcast_like(cast(value, dtype or x.dtype), x)


def zeros_like(x: Any, dtype: Any = None) -> Variable:
    """Zeros in the shape and, by default, the type of ``x``."""
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Variable:
    """Ones in the shape and, by default, the type of ``x``."""
    return full_like(x, 1, dtype)


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """An ``n`` × ``m`` matrix with ones on diagonal ``k``."""
    return cast(eq(arange(n)[:, None] + k, arange(n if m is None else m)), dtype)


def tri(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """An ``n`` × ``m`` matrix with ones on and below diagonal ``k``."""
    return cast(arange(n)[:, None] + k >= arange(n if m is None else m), dtype)
