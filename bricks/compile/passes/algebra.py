"""Rewrite rules on values. None of them turns a NaN or an infinity into a number."""

from __future__ import annotations

import math

from bricks import tensor as T
from bricks.graph import Constant, Node, RangeError, Variable
from bricks.graph.arithmetic import add_p, div_p, mul_p, neg_p, scale_p, sub_p, switch_p
from bricks.graph.dtypes import FLOATS
from bricks.graph.elementwise import cast_p, uniform_value
from bricks.graph.external import external_p
from bricks.graph.interpreter import evaluate_node
from bricks.graph.loop import scan_p
from bricks.graph.node import measure, produced_by
from bricks.graph.products import matmul_p
from bricks.graph.reductions import log_softmax_p, reduce_p, softmax_p
from bricks.graph.sizes import product
from bricks.graph.views import broadcast_p, dimshuffle_p

from .rules import rule

FOLDED_ELEMENTS = 64


@rule(tags=["required"])
def empty_result(node: Node) -> Variable | None:
    if 0 in node.output.dims and uniform_value(node.output) is None and node.primitive is not external_p:
        return T.constant(0, dtype=node.output.dtype)
    return None


@rule(tags=["algebra"])
def fold_constants(node: Node) -> Variable | None:
    size = product(node.output.dims)
    if (
        node.primitive in (external_p, measure, broadcast_p, scan_p)
        or not node.inputs
        or uniform_value(node.output) is not None
    ):
        return None
    if not all(isinstance(x, Constant) for x in node.inputs) or node.primitive.name in ("iota", "specify"):
        return None
    if not isinstance(size, int) or size > FOLDED_ELEMENTS:
        return None
    try:
        return T.constant(evaluate_node(node, [x.value for x in node.inputs], {})[0])  # type: ignore[attr-defined]
    except RangeError:
        return None  # It may be in a branch that never runs.


def unbroadcast(x: Variable) -> Variable:
    """The smallest tensor that ``x`` is a repetition of."""
    if (value := uniform_value(x)) is not None:
        return x if x.ndim == 0 else T.constant(value, dtype=x.dtype)
    x = node.inputs[0] if (node := produced_by(x, broadcast_p)) else x
    return node.inputs[0] if (node := produced_by(x, dimshuffle_p)) and node.inputs[0].ndim == 0 else x


@rule("elementwise", tags=["algebra"])
def broadcast_last(node: Node) -> Variable | None:
    """Compute once what would be the same all along an axis."""
    return node.rebuilt([unbroadcast(x) for x in node.inputs]).output


@rule(add_p, sub_p, mul_p, div_p, scale_p, tags=["algebra"])
def neutral_operand(node: Node) -> Variable | None:
    a, b = node.inputs
    neutral = 0 if node.primitive in (add_p, sub_p) else 1
    if uniform_value(b) == neutral:
        return a
    if uniform_value(a) == neutral and node.primitive is not div_p:
        return -b if node.primitive is sub_p else b
    return None


@rule(scale_p, tags=["algebra"])
def plain_product(node: Node) -> Variable | None:
    """The guard against 0 × ∞ is needless beside a constant, or a factor that is finite by its nature."""
    g, d = node.inputs
    factor, derivative = uniform_value(g), uniform_value(d)
    if factor == 0:
        return g
    converted = produced_by(d, cast_p)
    finite = (derivative is not None and math.isfinite(derivative)) or (
        converted and converted.inputs[0].dtype not in FLOATS
    )
    return g * d if factor is not None or finite else None


@rule(neg_p, add_p, sub_p, tags=["algebra"])
def absorb_negation(node: Node) -> Variable | None:
    if not (negation := produced_by(node.inputs[-1], neg_p)):
        return None
    (x,) = negation.inputs
    return x if node.primitive is neg_p else node.inputs[0] - x if node.primitive is add_p else node.inputs[0] + x


@rule(switch_p, tags=["algebra"])
def decided_switch(node: Node) -> Variable | None:
    condition, a, b = node.inputs
    value = uniform_value(condition)
    return a if a is b or value else None if value is None else b


@rule(reduce_p, tags=["algebra"])
def reduce_one_element(node: Node) -> Variable | None:
    (x,), axes = node.inputs, node.params["axes"]
    return T.squeeze(x, axes) if all(x.dims[axis] == 1 for axis in axes) else None


@rule(softmax_p, log_softmax_p, tags=["required"])
def expand_softmax(node: Node) -> Variable:
    (x,), axis = node.inputs, node.params["axis"]
    shifted = x - x.max(axis, keepdims=True)
    total = T.exp(shifted).sum(axis, keepdims=True)
    return T.exp(shifted) * (1 / total) if node.primitive is softmax_p else shifted - T.log(total)


@rule(matmul_p, tags=["required"])
def integer_product(node: Node) -> Variable | None:
    a, b = node.inputs
    return None if a.dtype in FLOATS else (T.expand_dims(a, -1) * T.expand_dims(b, -3)).sum(-2, dtype=a.dtype)


@rule(matmul_p, tags=["algebra"])
def thin_product(node: Node) -> Variable | None:
    """An outer product, or a matrix times a vector, is a loop that can fuse with its neighbours."""
    a, b = node.inputs
    if a.dims[-1] == 1:
        return T.addbroadcast(a, -1) * T.addbroadcast(b, -2)
    if b.dims[-1] == 1:
        return T.expand_dims(_times_column(a, b), -1)
    if a.dims[-2] == 1 and a.ndim > 2:
        return T.expand_dims(_times_column(T.swapaxes(b, -1, -2), T.swapaxes(a, -1, -2)), -2)
    return None


def _times_column(matrix: Variable, column: Variable) -> Variable:
    """Multiply and sum in the order in which the matrix lies in memory."""
    column = T.addbroadcast(column, -1)
    if _is_transposed(matrix):
        return (T.swapaxes(matrix, -1, -2) * column).sum(-2)
    return (matrix * T.swapaxes(column, -1, -2)).sum(-1)


def _is_transposed(x: Variable) -> bool:
    """Whether the second last axis of ``x`` is the one that runs along memory."""
    axis: int | None = x.ndim - 2
    while axis is not None and (node := produced_by(x, dimshuffle_p)):
        axis, x = node.params["order"][axis], node.inputs[0]
    return axis == x.ndim - 1


RULES = [
    empty_result,
    fold_constants,
    broadcast_last,
    neutral_operand,
    plain_product,
    absorb_negation,
    decided_switch,
    reduce_one_element,
    expand_softmax,
    integer_product,
    thin_product,
]
