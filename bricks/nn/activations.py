"""Elementwise activations."""

from __future__ import annotations

import math
from typing import Any

from bricks import tensor as T
from bricks.core import Activation, application
from bricks.graph import Variable


class Identity(Activation):
    """Leaves its input as it is."""

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return T.as_tensor_variable(input_)


class Tanh(Activation):
    """The hyperbolic tangent."""

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return T.tanh(input_)


class Logistic(Activation):
    """``1 / (1 + exp(-x))``."""

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return T.sigmoid(input_)


class Softplus(Activation):
    """``log(1 + exp(x))``."""

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return T.softplus(input_)


class Rectifier(Activation):
    """``max(x, 0)``."""

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return T.relu(input_)


class LeakyRectifier(Activation):
    """``x`` where it is positive, and ``leak * x`` elsewhere."""

    def __init__(self, leak: Any = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.leak = leak

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return T.relu(input_, self.leak)


class GELU(Activation):
    """``x`` times the normal distribution function of ``x``, or with ``approximate`` the tanh form that GPT-2 uses.

    >>> GELU().apply(T.constant([0.0, 1.0])).eval().round(3)
    array([0.   , 0.841], dtype=float32)
    """

    def __init__(self, approximate: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(approximate, bool):
            raise TypeError(f"approximate is True or False, not {approximate!r}.")
        self.approximate = approximate

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        x = T.as_tensor_variable(input_)
        if self.approximate:  # (1 + tanh(u)) / 2 is the logistic function of 2u.
            return x * T.sigmoid(x * (math.sqrt(8 / math.pi) + math.sqrt(8 / math.pi) * 0.044715 * x * x))
        return x * (0.5 + 0.5 * T.erf(x * math.sqrt(0.5)))


class SiLU(Activation):
    """``x / (1 + exp(-x))``."""

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return input_ * T.sigmoid(input_)
