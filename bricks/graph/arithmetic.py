"""Arithmetic, comparisons, logic and selection."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from . import sizes
from .dtypes import FLOATS
from .elementwise import aligned, as_bits, as_float, as_number, cast, define, operation, promoted
from .leaves import as_tensor_variable
from .node import Primitive
from .variable import Variable


def chain(derivative: Callable[..., Any]) -> Callable[..., Variable]:
    """The gradient rule for an operand whose derivative is ``derivative(output, *operands)``."""
    return lambda g, *values: scale(g, derivative(*values))


def _size_quotient(a: sizes.Dim, b: sizes.Dim) -> sizes.Dim | None:
    return sizes.floor_divide(a, b) if isinstance(b, int) and b > 0 else None


def _size_remainder(a: sizes.Dim, b: sizes.Dim) -> sizes.Dim | None:
    return None if (quotient := _size_quotient(a, b)) is None else a - b * quotient


_PRODUCT_RULE = chain(lambda y, a, b: b), chain(lambda y, a, b: a)

add_p = define("add", np.add, "{0} + {1}", lambda g, *_: g, lambda g, *_: g, formula=operator.add)
sub_p = define("sub", np.subtract, "{0} - {1}", lambda g, *_: g, lambda g, *_: -g, formula=operator.sub)
neg_p = define("neg", np.negative, "-{0}", lambda g, *_: -g, formula=operator.neg)
mul_p = define("mul", np.multiply, "{0} * {1}", *_PRODUCT_RULE, formula=operator.mul)
scale_p = define("scale", lambda g, d: np.where(g == 0, g, g * d), "where({0} == 0, {0}, {0} * {1})", *_PRODUCT_RULE)
div_p = define("true_div", np.divide, "{0} / {1}", chain(lambda y, a, b: 1 / b), chain(lambda y, a, b: -y / b))
floor_div_p = define("floor_div", np.floor_divide, "floor_div({0}, {1})", formula=_size_quotient)
mod_p = define(
    "mod", np.mod, "mod({0}, {1})", lambda g, *_: g, chain(lambda y, a, b: -(a // b)), formula=_size_remainder
)
abs_p = define("abs", np.abs, "where({0} <= 0, 0 - {0}, {0})", chain(lambda y, x: sgn(x)))
sign_p = define("sgn", np.sign, "where({0} > 0, 1, where({0} < 0, -1, {0}))")
maximum_p = define(
    "maximum",
    np.maximum,
    "where(({0} > {1}) | ({0} != {0}), {0}, {1})",
    lambda g, y, a, b: switch(a < b, 0, g),
    lambda g, y, a, b: switch(a < b, g, 0),
    formula=sizes.maximum,
)
minimum_p = define(
    "minimum",
    np.minimum,
    "where(({0} < {1}) | ({0} != {0}), {0}, {1})",
    lambda g, y, a, b: switch(a > b, 0, g),
    lambda g, y, a, b: switch(a > b, g, 0),
    formula=sizes.minimum,
)
switch_p = define(
    "switch",
    np.where,
    "where({0}, {1}, {2})",
    None,
    lambda g, y, condition, a, b: switch(condition, g, 0),
    lambda g, y, condition, a, b: switch(condition, 0, g),
)
lt_p = define("lt", np.less, "{0} < {1}", dtype="bool")
le_p = define("le", np.less_equal, "{0} <= {1}", dtype="bool")
eq_p = define("eq", np.equal, "{0} == {1}", dtype="bool")
neq_p = define("neq", np.not_equal, "{0} != {1}", dtype="bool")
and_p = define("and_", np.bitwise_and, "{0} & {1}")
or_p = define("or_", np.bitwise_or, "{0} | {1}")
xor_p = define("xor", np.bitwise_xor, "{0} ^ {1}")


def _or_logical(numeric: Primitive, logical: Primitive, a: Any, b: Any) -> Variable:
    """Two masks give a mask, as in NumPy: an integer result would index by position."""
    operands = aligned(promoted([a, b]))
    return (logical if operands[0].dtype == "bool" else numeric)(*operands)


def add(first: Any, *others: Any) -> Variable:
    """The sum of the operands. Booleans are counted, as int8."""
    return reduce(_add, others, first) if others else as_tensor_variable(first)


def mul(first: Any, *others: Any) -> Variable:
    """The product of the operands."""
    return reduce(partial(_or_logical, mul_p, and_p), others, first) if others else as_tensor_variable(first)


def maximum(a: Any, b: Any) -> Variable:
    """The larger of ``a`` and ``b``, or NaN. A tie's gradient goes to ``a``."""
    return _or_logical(maximum_p, or_p, a, b)


def minimum(a: Any, b: Any) -> Variable:
    """The smaller of ``a`` and ``b``, or NaN. A tie's gradient goes to ``a``."""
    return _or_logical(minimum_p, and_p, a, b)


_add = operation(add_p, as_number, 2, "``a + b``.")
sub = operation(sub_p, as_number, 2, "``a - b``.")
neg = operation(neg_p, as_number, 1, "``-x``.")
scale = operation(scale_p, as_float, 2, "``g * d``, but 0 wherever ``g`` is 0, even if ``d`` is infinite or NaN.")
true_div = operation(div_p, as_float, 2, "``a / b``.")
floor_div = operation(floor_div_p, as_number, 2, "``a // b``.")
mod = operation(mod_p, as_number, 2, "``a % b``, with the sign of ``b``.")
abs = operation(abs_p, as_number, 1, "The absolute value.")
sgn: Callable[..., Variable] = operation(sign_p, as_number, 1, "The sign: -1, 0 or 1.")
lt = operation(lt_p, as_number, 2, "``a < b``.")
le = operation(le_p, as_number, 2, "``a <= b``.")
eq = operation(eq_p, as_number, 2, "Whether the elements are equal.")
neq = operation(neq_p, as_number, 2, "Whether the elements differ.")
and_ = operation(and_p, as_bits, 2, "``a & b``.")
or_ = operation(or_p, as_bits, 2, "``a | b``.")
xor = operation(xor_p, as_bits, 2, "``a ^ b``.")


def gt(a: Any, b: Any) -> Variable:
    """``a > b``."""
    return lt(b, a)


def ge(a: Any, b: Any) -> Variable:
    """``a >= b``."""
    return le(b, a)


def invert(x: Any) -> Variable:
    """``~x``."""
    x = as_tensor_variable(x)
    return xor(x, ~np.zeros((), as_bits(x.dtype)))


def switch(condition: Any, a: Any, b: Any) -> Variable:
    """``a`` where the condition is not zero and ``b`` elsewhere. The unused side adds nothing to gradients."""
    return switch_p(*aligned([cast(condition, "bool"), *promoted([a, b])]))


def clip(x: Any, low: Any, high: Any) -> Variable:
    """Limit values to the range from ``low`` to ``high``, either of which may be ``None``."""
    x = x if low is None else maximum(x, low)
    return as_tensor_variable(x if high is None else minimum(x, high))


def sqr(x: Any) -> Variable:
    """``x * x``."""
    x = as_tensor_variable(x)
    return x * x


def inv(x: Any) -> Variable:
    """``1 / x``."""
    return true_div(1, x)


def isnan(x: Any) -> Variable:
    """Whether an element is NaN."""
    return neq(x, x)


def isinf(x: Any) -> Variable:
    """Whether an element is infinite."""
    return eq(abs(x), np.inf)


def isfinite(x: Any) -> Variable:
    """Whether an element is neither infinite nor NaN."""
    return lt(abs(x), np.inf)


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Variable:
    """Whether ``abs(a - b) <= atol + rtol * abs(b)``."""
    a, b = promoted([a, b], as_float)
    return eq(a, b) | (isfinite(b) & (abs(a - b) <= atol + rtol * abs(b)))


def relu(x: Any, alpha: Any = 0) -> Variable:
    """``x`` where it is positive, and ``alpha * x`` elsewhere. NaN stays NaN."""
    x = as_tensor_variable(x)
    return switch(x <= 0, 0 if isinstance(alpha, int | float) and alpha == 0 else alpha * x, x)


def _rounding(name: str, numpy_function: Callable[..., Any], c_function: str, doc: str) -> Callable[[Any], Variable]:
    primitive = define(name, numpy_function, c_function + "({0})")

    def apply(x: Any) -> Variable:
        x = as_tensor_variable(x)
        return primitive(x) if x.dtype in FLOATS else x

    apply.__name__, apply.__doc__ = name, doc
    return apply


floor = _rounding("floor", np.floor, "floor", "Round down.")
ceil = _rounding("ceil", np.ceil, "ceil", "Round up.")
trunc = _rounding("trunc", np.trunc, "trunc", "Round towards zero.")
round = _rounding("round", np.rint, "rint", "Round to the nearest whole number, and halves to the even one.")
