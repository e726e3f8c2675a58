"""Element types, how they combine, and how outside data is converted to them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from bricks.config import config

FLOATS = ("float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
ITEMSIZE = {name: np.dtype(name).itemsize for name in ("bool", *INTEGERS, *FLOATS)}


def as_dtype(dtype: Any) -> str:
    """The name of a supported element type. ``None`` and ``"floatX"`` mean ``config.floatX``."""
    if dtype is None or (isinstance(dtype, str) and dtype == "floatX"):
        return config.floatX
    try:
        name = dtype if isinstance(dtype, str) and dtype in ITEMSIZE else np.dtype(dtype).name
    except TypeError:
        raise TypeError(f"{dtype!r} is not an element type. Choose one of {', '.join(ITEMSIZE)}.") from None
    if name not in ITEMSIZE:
        raise TypeError(f"Tensors cannot hold {name}. Convert the data to one of {', '.join(ITEMSIZE)}.")
    return name


def promote(dtypes: Iterable[str]) -> str:
    """The type in which operands meet. Integers never widen a float."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    if floats := distinct.intersection(FLOATS):
        return max(floats)
    result = np.result_type(*distinct).name
    if result in FLOATS:
        raise TypeError("No integer type holds both uint64 and signed values. Cast one of the operands.")
    return result


def as_numbers(value: Any, label: str) -> np.ndarray:
    """``value`` as an array of booleans, integers or floats. ``label`` says in an error what it is for."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{label} was given a masked array. Fill it, and pass the mask as an input of its own.")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{label} needs a rectangular array; pad rows of unequal length. ({error})") from None
    if array.dtype.kind not in "biuf":
        if isinstance(value, int):
            raise ValueError(f"{label} cannot hold the value {value}, which needs more than 64 bits.")
        kind = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise TypeError(f"{label} needs numbers, but was given {kind}.")
    return array


def convert(value: Any, dtype: str, label: str) -> np.ndarray:
    """``value`` as an array of ``dtype``. Floats may be rounded; any other change of value is an error."""
    array = as_numbers(value, label)
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
    if np.can_cast(array.dtype, dtype) or (dtype in FLOATS and (array.dtype.kind != "f" or np.isfinite(result).all())):
        return result
    changed = np.isinf(result) & np.isfinite(array) if dtype in FLOATS else result != array
    if changed.any():
        raise ValueError(f"{label} is {dtype}, which cannot hold the value {array[changed].flat[0]}.")
    return result
