"""Making the shared variables of bricks, and the paths under which they are saved."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from bricks.graph import SharedVariable, Variable, get_brick, shared
from bricks.graph.dtypes import as_dtype, convert
from bricks.graph.leaves import uninitialized
from bricks.graph.origin import current_origin


def shared_floatx(
    value: Any, name: str | None = None, borrow: bool = False, dtype: Any = None, **kwargs: Any
) -> SharedVariable:
    """A shared variable that holds ``value`` as ``floatX``."""
    return shared(convert(value, as_dtype(dtype), f"The shared variable {name!r}"), name, borrow, **kwargs)


def shared_floatx_zeros(shape: Any, name: str | None = None, dtype: Any = None, **kwargs: Any) -> SharedVariable:
    """A shared variable of zeros."""
    return shared(np.zeros(_sizes(shape, name), as_dtype(dtype)), name, **kwargs)


def shared_floatx_nans(shape: Any, name: str | None = None, dtype: Any = None, **kwargs: Any) -> SharedVariable:
    """A shared variable with no value yet. It shows NaNs, and no function reads it until it has been set."""
    return uninitialized(_sizes(shape, name), name, dtype, **kwargs)


def _sizes(shape: Any, name: str | None) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        problem = f"{name or 'A shared variable'} cannot have the shape {sizes}."
        raise ValueError(current_origin().explain(problem, "Sizes are whole numbers from 0 up."))
    return tuple(map(int, sizes))


def parameter_path(variable: Variable) -> str | None:
    """The path of a brick's shared variable, such as ``/mlp/linear_0.W``; ``None`` for any other variable."""
    brick = get_brick(variable) if isinstance(variable, SharedVariable) else None
    return None if brick is None else brick.get_hierarchical_name(variable)


def index_by_path(entries: Iterable[tuple[str, SharedVariable]]) -> dict[str, SharedVariable]:
    """The variables by path, which no two may share."""
    found: dict[str, SharedVariable] = {}
    clashes = [path for path, variable in entries if found.setdefault(path, variable) is not variable]
    if clashes:
        raise ValueError(
            f"Several parameters have the same path: {', '.join(dict.fromkeys(clashes))}. "
            "Give their bricks, or the variables themselves, different names with name=."
        )
    return found
