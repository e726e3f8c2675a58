"""Ways to draw a parameter's starting values."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from bricks.config import config
from bricks.graph import SharedVariable
from bricks.graph.origin import current_origin

Shape = tuple[int, ...]


class NdarrayInitialization(ABC):
    """Fills parameters with the arrays that ``generate`` returns."""

    @abstractmethod
    def generate(self, rng: Any, shape: Shape) -> np.ndarray:
        """An array of this shape. ``rng`` is a NumPy generator."""

    def initialize(self, var: SharedVariable, rng: Any, shape: Shape | None = None) -> None:
        """Set the value of a shared variable."""
        var.set_value(self.generate(rng, var.get_value(borrow=True).shape if shape is None else shape))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in vars(self).items())})"


def _floatx(values: Any) -> np.ndarray:
    return np.asarray(values, config.floatX)


def _spread(value: float, name: str) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a number from 0 up, not {value!r}.")
    return value


def _require_matrix(initializer: NdarrayInitialization, shape: Shape) -> None:
    if len(shape) != 2:
        problem = f"{type(initializer).__name__} initialises matrices, not a parameter of shape {tuple(shape)}."
        raise ValueError(current_origin().explain(problem, "Give this brick an initialiser of its own."))


class Constant(NdarrayInitialization):
    """A number, or an array that broadcasts to the parameter's shape."""

    def __init__(self, constant: Any) -> None:
        self.constant = np.array(constant, float)

    def generate(self, rng: Any, shape: Shape) -> np.ndarray:
        try:
            return np.array(np.broadcast_to(self.constant, shape), config.floatX)
        except ValueError:
            problem = f"A constant of shape {self.constant.shape} cannot fill a parameter of shape {tuple(shape)}."
            raise ValueError(current_origin().explain(problem)) from None


class IsotropicGaussian(NdarrayInitialization):
    """Independent normal values."""

    def __init__(self, std: float = 1, mean: float = 0) -> None:
        self.std, self.mean = _spread(std, "std"), mean

    def generate(self, rng: Any, shape: Shape) -> np.ndarray:
        return _floatx(rng.normal(self.mean, self.std, shape))


class Uniform(NdarrayInitialization):
    """Independent values in an interval around ``mean``, given by its whole ``width`` or its standard deviation."""

    def __init__(self, mean: float = 0.0, width: float | None = None, std: float | None = None) -> None:
        if (width is None) == (std is None):
            raise ValueError("Uniform takes either width= or std=, as in Uniform(width=0.2) for [-0.1, 0.1].")
        self.mean = mean
        self.width = _spread(width or 0, "width") if std is None else math.sqrt(12) * _spread(std, "std")

    def generate(self, rng: Any, shape: Shape) -> np.ndarray:
        return _floatx(rng.uniform(self.mean - self.width / 2, self.mean + self.width / 2, shape))


class Identity(NdarrayInitialization):
    """A matrix with ``mult`` on its diagonal."""

    def __init__(self, mult: float = 1) -> None:
        self.mult = mult

    def generate(self, rng: Any, shape: Shape) -> np.ndarray:
        _require_matrix(self, shape)
        return _floatx(self.mult * np.eye(shape[0], shape[1]))


class Orthogonal(NdarrayInitialization):
    """A random matrix whose rows or columns, whichever are fewer, are orthogonal and of length ``scale``."""

    def __init__(self, scale: float = 1) -> None:
        self.scale = scale

    def generate(self, rng: Any, shape: Shape) -> np.ndarray:
        _require_matrix(self, shape)
        q, r = np.linalg.qr(rng.normal(size=(max(shape), min(shape))))
        q *= np.where(np.diag(r) < 0, -1, 1)  # Without this, the signs that QR prefers would bias the draw.
        return _floatx(self.scale * (q if shape[0] >= shape[1] else q.T))


class Sparse(NdarrayInitialization):
    """In each row, ``num_init`` random entries come from ``weights_init`` and the rest from ``sparse_init``.

    A ``num_init`` below 1 is a fraction of the row. ``sparse_init`` defaults to zeros.
    """

    def __init__(
        self, num_init: float, weights_init: NdarrayInitialization, sparse_init: NdarrayInitialization | None = None
    ) -> None:
        if not (0 < num_init < 1 or (num_init >= 1 and float(num_init).is_integer())):
            raise ValueError(f"num_init is a number of entries or a fraction between 0 and 1, not {num_init!r}.")
        self.num_init, self.weights_init, self.sparse_init = num_init, weights_init, sparse_init or Constant(0)

    def generate(self, rng: Any, shape: Shape) -> np.ndarray:
        _require_matrix(self, shape)
        count = int(self.num_init * shape[1] if self.num_init < 1 else self.num_init)
        if not 0 < count <= shape[1]:
            problem = f"Sparse with num_init={self.num_init} would set {count} entries in rows of {shape[1]}."
            raise ValueError(current_origin().explain(problem))
        weights = np.array(self.sparse_init.generate(rng, shape), config.floatX)
        for row, values in zip(weights, self.weights_init.generate(rng, (shape[0], count)), strict=True):
            row[rng.choice(shape[1], count, replace=False)] = values
        return weights


def _fans(shape: Shape) -> tuple[int, int]:
    """The inputs and outputs of each unit: matrices are inputs × outputs, and filters outputs × inputs × kernel."""
    if len(shape) <= 2:
        fan_in, fan_out = (shape[0], shape[-1]) if shape else (1, 1)
    else:
        fan_in, fan_out = (size * math.prod(shape[2:]) for size in (shape[1], shape[0]))
    return max(fan_in, 1), max(fan_out, 1)


class Glorot(NdarrayInitialization):
    """Uniform, with variance ``gain**2 * 2 / (fan_in + fan_out)``. The default for weights."""

    def __init__(self, gain: float = 1) -> None:
        self.gain = _spread(gain, "gain")

    def generate(self, rng: Any, shape: Shape) -> np.ndarray:
        return Uniform(std=self.gain * math.sqrt(2 / sum(_fans(shape)))).generate(rng, shape)


class He(NdarrayInitialization):
    """Normal, with variance ``gain**2 * 2 / fan_in``, which suits rectifiers."""

    def __init__(self, gain: float = 1) -> None:
        self.gain = _spread(gain, "gain")

    def generate(self, rng: Any, shape: Shape) -> np.ndarray:
        return IsotropicGaussian(self.gain * math.sqrt(2 / _fans(shape)[0])).generate(rng, shape)
