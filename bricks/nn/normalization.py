"""Normalising each example by its own features."""

from __future__ import annotations

from functools import partial
from typing import Any

from bricks import tensor as T
from bricks.core import Feedforward, Initializable, application, lazy
from bricks.graph import BIAS, PARAMETER, SharedVariable, Variable
from bricks.graph.views import Shape

from .linear import expect_features, new_parameter


def moments(x: Variable, axes: tuple[int, ...]) -> tuple[Variable, Variable]:
    """The mean and the variance over some axes, which stay and broadcast."""
    mean = x.mean(axes, keepdims=True)
    deviation = x - mean
    variance = (deviation * deviation).mean(axes, keepdims=True)
    return mean, T.custom_gradient(variance, [x, mean], partial(_variance_gradient, axes))


def _variance_gradient(axes: tuple[int, ...], g: Variable, variance: Variable, x: Variable, mean: Variable) -> Any:
    """Deviations sum to zero, so nothing flows through the mean. Knowing that saves a pass over the data."""
    return [T.scale(g * 2 / Shape(x.shape[axis] for axis in axes).prod(), x - mean), None]


def check_epsilon(epsilon: float) -> float:
    if not 0 <= epsilon < 1:
        raise ValueError(f"epsilon is a small number that is added to the variance, not {epsilon!r}.")
    return epsilon


class _Normalization(Feedforward, Initializable):
    """The ``scale`` starts at one and the ``shift`` at zero, whatever initialisers the bricks around it have."""

    inferred_from_input = "dim"

    @lazy(allocation=["dim"])
    def __init__(self, dim: int, epsilon: float = 1e-5, **kwargs: Any) -> None:
        if {"weights_init", "biases_init"} & kwargs.keys():
            raise TypeError(f"{type(self).__name__} takes no initialisers. Use scale.set_value after initialize().")
        super().__init__(**kwargs)
        self.dim, self.epsilon = dim, check_epsilon(epsilon)

    input_dim = output_dim = property(lambda self: self.dim, lambda self, size: setattr(self, "dim", size))
    scale: SharedVariable
    shift: SharedVariable

    def _allocate(self) -> None:
        self.scale = new_parameter((self.dim,), "scale", PARAMETER)
        self.parameters.append(self.scale)
        if self.has_bias and self.use_bias:
            self.shift = new_parameter((self.dim,), "shift", BIAS)
            self.parameters.append(self.shift)

    def _initialize(self) -> None:
        for parameter in self.parameters:
            parameter.set_value([parameter is self.scale] * self.dim)


class LayerNormalization(_Normalization):
    """Gives the ``dim`` features in the last axis mean 0 and variance 1, then applies ``scale`` and ``shift``.

    >>> layer = LayerNormalization(2, epsilon=0)
    >>> layer.initialize()
    >>> layer.apply(T.constant([[10.0, 30.0]])).eval().tolist()
    [[-1.0, 1.0]]
    """

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        x = expect_features(input_, self.dim)
        mean, variance = moments(x, (x.ndim - 1,))
        output = (x - mean) * (1 / T.sqrt(variance + self.epsilon)) * self.scale
        return output + self.shift if self.use_bias else output


class RMSNormalization(_Normalization):
    """Divides the ``dim`` features in the last axis by their root mean square, then multiplies them by ``scale``.

    >>> layer = RMSNormalization(2, epsilon=0)
    >>> layer.initialize()
    >>> layer.apply(T.constant([[-4.0, 4.0]])).eval().tolist()
    [[-1.0, 1.0]]
    """

    has_bias = False

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        x = expect_features(input_, self.dim)
        return x * (1 / T.sqrt((x * x).mean(-1, keepdims=True) + self.epsilon)) * self.scale
