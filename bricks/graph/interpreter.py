"""Evaluating a graph with each primitive's NumPy meaning."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from .conditional import find_guards, is_taken
from .leaves import Constant, SharedVariable
from .node import Node, measure
from .sizes import Dim, Symbol, as_symbol, symbols_of, value_of
from .traversal import sorted_nodes
from .variable import Variable
from .views import size_of


def bind_shapes(inputs: Sequence[Any], arrays: Sequence[np.ndarray]) -> dict[Symbol, Dim]:
    """The values that these arrays give to their inputs' open sizes."""
    pairs = (
        (as_symbol(dim), n)
        for x, array in zip(inputs, arrays, strict=True)
        for dim, n in zip(x.dims, array.shape, strict=True)
    )
    return {symbol: n for symbol, n in pairs if symbol}


def evaluate_node(node: Node, arrays: Sequence[np.ndarray], sizes: dict[Symbol, Dim]) -> list[np.ndarray]:
    """Check a node's requirements and compute its outputs. A size that it measures is added to ``sizes``."""
    for requirement in node.requirements:
        if not requirement.holds(sizes):
            raise requirement.failure(sizes)
    primitive = node.primitive
    if primitive is measure and (symbol := as_symbol(node.output.formula or 0)):
        sizes[symbol] = int(arrays[0])
    with np.errstate(all="ignore"):
        result = (
            primitive.evaluate(node, sizes, *arrays)
            if primitive.contextual
            else primitive.evaluate(*arrays, **node.params)
        )
        results = result if isinstance(result, list) else [result]
        return [np.asarray(value, y.dtype) for value, y in zip(results, node.outputs, strict=True)]


evaluator: ContextVar[Callable[..., list[np.ndarray]]] = ContextVar("evaluator", default=evaluate_node)
"""What ``interpret`` evaluates nodes with, in the bodies of loops too."""


def interpret(outputs: Sequence[Variable], given: Mapping[Variable, Any], sizes: dict[Symbol, Dim]) -> list[np.ndarray]:
    """The values of ``outputs``, from those of the inputs."""
    values, evaluate = dict(given), evaluator.get()
    nodes = sorted_nodes(outputs, given)
    guards = find_guards(nodes, outputs)
    last_use = {x: node for node in nodes for x in node.inputs} | dict.fromkeys(outputs)
    sizes.update(dict.fromkeys(symbols_of(*(n.output.formula or 0 for n in guards if n.primitive is measure)), 0))

    def value(x: Variable) -> Any:
        """``None`` for a variable of a branch that was not taken."""
        if x in values:
            return values[x]
        return x.value if isinstance(x, Constant) else x.storage if isinstance(x, SharedVariable) else None

    for node in nodes:
        if node.primitive is size_of and value(node.inputs[0]) is None:
            values[node.output] = np.asarray(value_of(node.output.formula or 0, sizes))
        elif is_taken(guards.get(node, ()), sizes):
            values.update(zip(node.outputs, evaluate(node, [value(x) for x in node.inputs], sizes), strict=True))
        for x in node.inputs:
            if last_use[x] is node:
                values.pop(x, None)
    return [value(x) for x in outputs]
