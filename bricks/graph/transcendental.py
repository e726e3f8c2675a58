"""Powers, exponentials, trigonometry and special functions. Each is one record: NumPy, C and derivative."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .arithmetic import chain, eq, scale, switch
from .dtypes import FLOATS, INTEGERS
from .elementwise import Elementwise, aligned, as_float, as_number, cast, define, operation, promoted
from .leaves import Constant, as_tensor_variable
from .node import PRIMITIVES
from .origin import current_origin
from .variable import Variable


def _function(name: str, numpy_function: Any, c_name: str, derivative: Callable[..., Any], doc: str) -> Any:
    return operation(define(name, numpy_function, c_name + "({0})", chain(derivative)), as_float, 1, doc)


def _each(function: Callable[..., float]) -> Callable[..., np.ndarray]:
    return lambda *arrays: np.frompyfunc(function, len(arrays), 1)(*arrays)


def _log_gamma(x: float) -> float:
    return math.inf if (x <= 0 and float(x).is_integer()) or x > 2e305 else math.lgamma(x)


def _polygamma(order: float, x: float) -> float:
    """Reflect or step up to where the asymptotic series converges (Abramowitz and Stegun, 6.4.6 and 6.4.11)."""
    n, x = int(order), np.float64(x)
    if n < 0 or not x > -1e6 or (x <= 0 and float(x).is_integer()):
        return math.nan
    steps = x + np.arange(math.ceil(max(0, 20 + n - x)))
    x += len(steps)
    series = (math.factorial(n - 1) / x**n if n else -np.log(x)) + math.factorial(n) / (2 * x ** (n + 1))
    for k, bernoulli in enumerate([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730], 1):
        series += bernoulli * math.factorial(2 * k + n - 1) / math.factorial(2 * k) / x ** (2 * k + n)
    return float((-1) ** (n + 1) * (series + math.factorial(n) * (1 / steps ** (n + 1)).sum()))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


_ERF_SCALE = 2 / math.sqrt(math.pi)

exp = _function("exp", np.exp, "exp", lambda y, x: y, "The exponential.")
expm1 = _function("expm1", np.expm1, "expm1", lambda y, x: exp(x), "``exp(x) - 1``, accurate near zero.")
log = _function("log", np.log, "log", lambda y, x: 1 / x, "The natural logarithm.")
log1p = _function("log1p", np.log1p, "log1p", lambda y, x: 1 / (1 + x), "``log(1 + x)``, accurate near zero.")
sqrt = _function("sqrt", np.sqrt, "sqrt", lambda y, x: 0.5 / y, "The square root.")
sin = _function("sin", np.sin, "sin", lambda y, x: cos(x), "The sine.")
cos: Callable[..., Variable] = _function("cos", np.cos, "cos", lambda y, x: -sin(x), "The cosine.")
tan = _function("tan", np.tan, "tan", lambda y, x: 1 + y * y, "The tangent.")
arcsin = _function("arcsin", np.arcsin, "asin", lambda y, x: 1 / sqrt(1 - x * x), "The inverse sine.")
arccos = _function("arccos", np.arccos, "acos", lambda y, x: -1 / sqrt(1 - x * x), "The inverse cosine.")
arctan = _function("arctan", np.arctan, "atan", lambda y, x: 1 / (1 + x * x), "The inverse tangent.")
sinh = _function("sinh", np.sinh, "sinh", lambda y, x: cosh(x), "The hyperbolic sine.")
cosh: Callable[..., Variable] = _function("cosh", np.cosh, "cosh", lambda y, x: sinh(x), "The hyperbolic cosine.")
tanh = _function("tanh", np.tanh, "tanh", lambda y, x: 1 - y * y, "The hyperbolic tangent.")
arcsinh = _function("arcsinh", np.arcsinh, "asinh", lambda y, x: 1 / sqrt(x * x + 1), "The inverse of sinh.")
arccosh = _function("arccosh", np.arccosh, "acosh", lambda y, x: 1 / sqrt(x * x - 1), "The inverse of cosh.")
arctanh = _function("arctanh", np.arctanh, "atanh", lambda y, x: 1 / (1 - x * x), "The inverse of tanh.")
erf = _function("erf", _each(math.erf), "erf", lambda y, x: _ERF_SCALE * exp(-x * x), "The error function.")
erfc = _function("erfc", _each(math.erfc), "erfc", lambda y, x: -_ERF_SCALE * exp(-x * x), "``1 - erf(x)``.")
gammaln = _function("gammaln", _each(_log_gamma), "lgamma", lambda y, x: psi(x), "``log(abs(gamma(x)))``.")
sigmoid = _function("sigmoid", _sigmoid, "sigmoid", lambda y, x: y * (1 - y), "``1 / (1 + exp(-x))``.")
softplus = _function(
    "softplus", lambda x: np.logaddexp(0, x), "softplus", lambda y, x: sigmoid(x), "``log(1 + exp(x))``."
)

exp_p, log_p, log1p_p, sigmoid_p = (PRIMITIVES[name] for name in ("exp", "log", "log1p", "sigmoid"))
_polygamma_p: Elementwise = define(
    "polygamma", _each(_polygamma), "polygamma({0}, {1})", None, chain(lambda y, n, x: _polygamma_p(n + 1, x))
)
_arctan2_p = define(
    "arctan2",
    np.arctan2,
    "atan2({0}, {1})",
    chain(lambda y, a, b: b / (a * a + b * b)),
    chain(lambda y, a, b: -a / (a * a + b * b)),
)
power_p = define(
    "power",
    np.power,
    "pow({0}, {1})",
    chain(lambda y, a, b: scale(b, power(a, b - 1))),
    chain(lambda y, a, b: y * log(switch(eq(a, 0), 1, a))),
)

arctan2 = operation(_arctan2_p, as_float, 2, "The angle of the point ``(b, a)``.")


def power(base: Any, exponent: Any) -> Variable:
    """``base ** exponent``. The result is an integer only for an integer base and a constant exponent from 0 up."""
    base, exponent = promoted([base, exponent], as_number)
    n = exponent.value.item() if isinstance(exponent, Constant) and exponent.ndim == 0 else None
    if n is not None and n == 0.5:
        return sqrt(base)
    if n is not None and float(n).is_integer() and (0 < abs(n) <= 4 or (n > 0 and base.dtype not in FLOATS)):
        return _whole_power(base, int(n)) if n > 0 else _whole_power(1 / base, -int(n))
    if n == 0 and base.dtype not in FLOATS:
        return base.ones_like()
    return power_p(*aligned([cast(x, as_float(base.dtype)) for x in (base, exponent)]))


def _whole_power(x: Variable, n: int) -> Variable:
    if n == 1:
        return x
    half = _whole_power(x, n // 2)
    return half * half * x if n % 2 else half * half


def polygamma(n: Any, x: Any) -> Variable:
    """Derivative ``n + 1`` of ``gammaln``. It is NaN at the poles: zero and the negative integers."""
    order = as_tensor_variable(n)
    if order.dtype not in INTEGERS or (isinstance(order, Constant) and (order.value < 0).any()):
        raise ValueError(current_origin().explain(f"The order of polygamma is an integer from 0 up, not {n!r}."))
    return _polygamma_p(*aligned(promoted([order, x], as_float)))


def psi(x: Any) -> Variable:
    """The digamma function, which is the derivative of ``gammaln``."""
    return polygamma(0, x)


def log2(x: Any) -> Variable:
    """The logarithm to base 2."""
    return log(x) / math.log(2)


def log10(x: Any) -> Variable:
    """The logarithm to base 10."""
    return log(x) / math.log(10)


def exp2(x: Any) -> Variable:
    """``2 ** x``."""
    return power(2.0, x)
