"""Elementwise activations."""

from __future__ import annotations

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
