"""Turning a check that failed in native code into the exception that the NumPy back end would raise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np

from bricks.graph import RangeError
from bricks.graph.dtypes import FLOATS
from bricks.graph.identities import range_failure
from bricks.graph.interpreter import bind_shapes
from bricks.graph.node import Requirement
from bricks.graph.sizes import Dim, Symbol

from .ir import Stage
from .passes.resolve import certain_requirements
from .program import Program


def out_of_range(check: Stage, value: float, low: float, high: float) -> RangeError:
    assert check.node is not None
    kind = np.dtype(check.value.dtype).type if check.value.dtype in FLOATS else int
    return range_failure(check.node, *map(kind, (value, low, high)))


def raise_for_sizes(
    program: Program, shapes: Sequence[Sequence[int]], check: Requirement | None, measured: Mapping[Symbol, Dim]
) -> NoReturn:
    """``check`` is ``None`` if an input's shape is not the one that its use implies."""
    stand_ins = [np.broadcast_to(np.zeros((), x.dtype), shape) for x, shape in zip(program.inputs, shapes, strict=True)]
    program.convert(stand_ins)
    known = bind_shapes(program.inputs, stand_ins)
    # Unifying sizes loses sight of which operation asked for what, so look for the first that is let down.
    for requirement in certain_requirements(program.results):
        if not requirement.holds(known):
            raise requirement.failure(known)
    assert check is not None
    raise check.failure({**known, **measured})
