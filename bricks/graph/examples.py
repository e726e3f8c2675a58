"""Example values: once an input has a ``tag.test_value``, each operation on it is evaluated as it is written."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from .dtypes import convert
from .interpreter import bind_shapes, interpret
from .leaves import SharedVariable, is_input
from .node import Node, format_shape
from .origin import RangeError, ShapeError, current_origin, inherited_origin
from .sizes import Dim, Symbol, symbols_of
from .traversal import sorted_nodes
from .variable import Example, Variable

_evaluating = ContextVar("evaluating", default=True)


@contextmanager
def without_examples() -> Iterator[None]:
    """Evaluate nothing that is built in this block, as when compiling."""
    token = _evaluating.set(False)
    try:
        yield
    finally:
        _evaluating.reset(token)


def example_of(x: Variable) -> Example | None:
    return x.tag.example if x.has_tag else None


class _Settled(Container[Variable]):
    """The variables that have an example, or are known to depend on an input without one."""

    def __contains__(self, x: Any) -> bool:
        return example_of(x) is not None


def evaluate_examples(node: Node) -> None:
    """Give a new node's outputs their examples, if an operand has one and the others can be computed."""
    if not (_evaluating.get() and any(map(example_of, node.inputs))):
        return
    operands = [x for inner in sorted_nodes(node.outputs, _Settled()) for x in inner.inputs]
    provisional = any(map(_is_provisional, operands))
    try:
        values, sizes = _evaluate(node, operands)
    except (ShapeError, RangeError) as error:
        # A transform may build for a branch that the example does not take, and a cost is NaN before initialize().
        if not (inherited_origin.get() or (provisional and isinstance(error, RangeError))):
            raise
        values, sizes = None, {}
    for position, y in enumerate(node.outputs):
        y.tag.example = Example(values and values[position], sizes, provisional)


def _is_provisional(x: Variable) -> bool:
    return example.provisional if (example := example_of(x)) else isinstance(x, SharedVariable) and not x.initialized


def _evaluate(node: Node, operands: list[Variable]) -> tuple[list[np.ndarray] | None, dict[Symbol, Dim]]:
    given: dict[Variable, np.ndarray] = {}
    sizes: dict[Symbol, Dim] = {}
    for x in operands:
        example = example_of(x)
        if example.value is None if example else is_input(x):
            return None, {}
        if example:
            given[x] = _checked(x, example.value) if example.sizes is None else example.value
            sizes |= bind_shapes([x], [given[x]]) if example.sizes is None else example.sizes
    if not symbols_of(*(dim for x in given for dim in x.dims)) <= sizes.keys():
        return None, {}
    return interpret(node.outputs, given, sizes), sizes


def _checked(x: Variable, value: Any) -> np.ndarray:
    array = convert(value, x.dtype, f"The test value of {x!r}")
    require_shape(x, array.shape)
    return array


def require_shape(x: Variable, shape: tuple[int, ...]) -> None:
    if len(shape) != x.ndim or any(isinstance(n, int) and n != m for n, m in zip(x.dims, shape, strict=True)):
        problem = f"The example for {x!r} has shape {shape}, but it was declared as {format_shape(x.dims, {})}."
        raise ShapeError(current_origin().explain(problem))
