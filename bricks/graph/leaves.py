"""The variables that no operation computes: inputs, constants and shared variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from bricks.config import config

from .dtypes import FLOATS, as_dtype, as_numbers, convert
from .origin import ShapeError
from .sizes import Symbol
from .variable import Type, Variable

ALIGNMENT = 64


class UninitializedError(RuntimeError):
    """A parameter is read before it was initialised or set."""


def input_variable(
    name: str | None, dtype: Any, broadcastable: Sequence[bool], shape: Sequence[int | None] | None = None
) -> Variable:
    """A function's input. Sizes that ``shape`` leaves as ``None`` stay open."""
    if name is not None and not isinstance(name, str):
        raise TypeError(f"The first argument is the variable's name, not {name!r}. Sizes go in shape=.")
    sizes = [None] * len(broadcastable) if shape is None else list(shape) if isinstance(shape, Iterable) else [shape]
    if len(sizes) != len(broadcastable) or any(
        size is not None and not (isinstance(size, int | np.integer) and (size == 1 if flag else size >= 0))
        for size, flag in zip(sizes, broadcastable, strict=True)
    ):
        raise ShapeError(
            f"shape={shape} does not suit {name!r}: give a size or None for its {len(broadcastable)} axes."
        )
    sizes = [1 if flag else size for size, flag in zip(sizes, broadcastable, strict=True)]
    dims = [Symbol(f"{name or 'x'}.{axis}").size if size is None else int(size) for axis, size in enumerate(sizes)]
    return Variable(Type(as_dtype(dtype), tuple(dims), tuple(map(bool, broadcastable))), name=name)


class Constant(Variable):
    """A value that is fixed when the graph is built. Its axes of size 1 broadcast."""

    def __init__(self, value: np.ndarray, name: str | None = None) -> None:
        formula = int(value) if value.ndim == 0 and value.dtype == "int64" else None
        super().__init__(
            Type(as_dtype(value.dtype), value.shape, tuple(n == 1 for n in value.shape), formula), name=name
        )
        self.value = self.data = value
        value.flags.writeable = False

    def __repr__(self) -> str:
        return self.name or (str(self.value) if self.ndim == 0 else super().__repr__())


def _as_array(value: Any, dtype: Any, label: str) -> np.ndarray:
    """NumPy data keeps its type; Python floats become ``floatX``."""
    if dtype is None:
        dtype = as_numbers(value, label).dtype
        if dtype.kind == "f" and not isinstance(value, np.ndarray | np.generic):
            dtype = config.floatX
    return convert(value, as_dtype(dtype), label)


def constant(value: Any, name: str | None = None, dtype: Any = None) -> Constant:
    """A copy of ``value`` as a variable."""
    return Constant(np.array(_as_array(value, dtype, "A tensor"), order="C"), name)


def as_tensor_variable(value: Any, name: str | None = None) -> Variable:
    """``value`` as a variable: itself, a constant, or a list of variables stacked."""
    if isinstance(value, Variable):
        return value
    if is_symbolic(value):
        from .joining import stack

        return stack(value)
    # An empty tuple is the shape of a scalar, or an empty part of a shape.
    return constant(value, name, "int64" if isinstance(value, tuple) and not value else None)


def is_symbolic(value: Any) -> bool:
    """Whether this is a variable, or a list that holds one."""
    return isinstance(value, Variable) or (isinstance(value, list | tuple) and any(map(is_symbolic, value)))


def aligned_copy(value: np.ndarray) -> np.ndarray:
    """A contiguous copy that starts on a cache line."""
    memory = np.empty(value.nbytes + ALIGNMENT, np.uint8)
    array = np.ndarray(value.shape, value.dtype, memory, -memory.ctypes.data % ALIGNMENT)
    array[...] = value
    return array


class SharedVariable(Variable):
    """A variable that holds a value between calls. Its type, shape and storage never change.

    ``default_update``, if set, is applied by every function that reads the variable and does not update it.
    """

    mirror: Any = None  # The copy on a GPU, once a function there uses this variable.
    any_mirrored: ClassVar[bool] = False

    def __init__(self, value: np.ndarray, name: str | None, broadcastable: Sequence[bool] | None = None) -> None:
        flags = (False,) * value.ndim if broadcastable is None else tuple(map(bool, broadcastable))
        if len(flags) != value.ndim or any(flag and n != 1 for flag, n in zip(flags, value.shape, strict=True)):
            raise ShapeError(f"broadcastable={flags} does not suit a value of shape {value.shape}.")
        super().__init__(Type(as_dtype(value.dtype), value.shape, flags), name=name)
        self._array = aligned_copy(value)
        self.initialized = True
        self.default_update: Variable | None = None

    @property
    def storage(self) -> np.ndarray:
        """The value in host memory, brought up to date, for the caller to read or write."""
        if self.mirror:
            self.mirror.fetch()
            self.mirror.invalidate()
        return self._array

    def mirror_with(self, make: Callable[[np.ndarray], Any]) -> Any:
        SharedVariable.any_mirrored, self.mirror = True, make(self._array)
        return self.mirror

    def get_value(self, borrow: bool = False) -> np.ndarray:
        """A copy of the value or, with ``borrow``, its memory, which is valid until the next call of a function."""
        if self.mirror:
            self.mirror.fetch()
        return self.storage.view() if borrow else self._array.copy()

    def set_value(self, value: Any, borrow: bool = False) -> None:
        """Copy ``value``, which must have this variable's shape, into its storage."""
        array = convert(value, self.dtype, f"The shared variable {self}")
        if array.shape != self._array.shape:
            raise ShapeError(f"{self} has shape {self._array.shape} and keeps it, but was given {array.shape}.")
        self._array[...] = array
        if self.mirror:
            self.mirror.invalidate()
        self.initialized = True

    def require_initialized(self) -> None:
        """Raise an error that names the brick, if this parameter was never initialised or set."""
        if not self.initialized:
            owner = next((f" of {a.path}" for a in self.tag.annotations if hasattr(a, "path")), "")
            raise UninitializedError(
                f"The parameter {self}{owner} has no value yet. Call initialize() on its brick, or load or set it."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        make, arguments, state = super().__reduce__()
        return make, arguments, state | {"_array": self.storage, "mirror": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_array": aligned_copy(state["_array"])}


def shared(
    value: Any, name: str | None = None, borrow: bool = False, broadcastable: Sequence[bool] | None = None
) -> SharedVariable:
    """A variable that holds a copy of ``value`` between calls, and that functions can update.

    >>> count = shared(0, name="count")
    >>> count.set_value(3)
    >>> int(count.get_value())
    3
    """
    return SharedVariable(_as_array(value, None, "A shared variable"), name, broadcastable)


def uninitialized(
    shape: Sequence[int], name: str | None = None, dtype: Any = None, broadcastable: Sequence[bool] | None = None
) -> SharedVariable:
    """A shared variable full of NaNs, which no function will read until it has been set."""
    dtype = as_dtype(dtype)
    variable = SharedVariable(
        np.broadcast_to(np.array(np.nan if dtype in FLOATS else 0, dtype), shape), name, broadcastable
    )
    variable.initialized = False
    return variable


def is_input(variable: Variable) -> bool:
    """Whether a function's caller must supply this variable."""
    return variable.owner is None and not isinstance(variable, Constant | SharedVariable)
