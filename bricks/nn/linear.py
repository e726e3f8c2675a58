"""Affine maps and maxout. All act on the last axis, whatever axes come before it."""

from __future__ import annotations

from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.core import Brick, Feedforward, Initializable, application, lazy, shared_floatx_nans
from bricks.graph import BIAS, WEIGHT, Role, ShapeError, SharedVariable, Variable, add_role
from bricks.graph.origin import current_origin


def expect_features(input_: Any, size: Any) -> Variable:
    """The input, checked to have this many features in its last axis."""
    input_ = T.as_tensor_variable(input_)
    if not input_.ndim:
        raise ShapeError(current_origin().explain(f"Expected {size} input features, but the input is a scalar."))
    problem = "Expected {1} input features, but {name} has shape {0}."
    remedy = "The features are the last axis. Reshape the data, or change the size of the brick."
    return T.specify_shape(input_, [None] * (input_.ndim - 1) + [size], problem, remedy)


def new_parameter(shape: tuple[int, ...], name: str, role: Role) -> SharedVariable:
    parameter = shared_floatx_nans(shape, name=name)
    add_role(parameter, role)
    return parameter


class LinearLike(Initializable):
    """A brick whose parameters are the weights ``W`` and, with ``use_bias``, the biases ``b``."""

    @property
    def W(self) -> SharedVariable:
        return self._allocated_parameter(0)

    @property
    def b(self) -> SharedVariable:
        if not self.use_bias:
            raise AttributeError(f"{self.path} has no b, because use_bias is off.")
        return self._allocated_parameter(1)

    def _allocated_parameter(self, position: int) -> SharedVariable:
        if position >= len(self.parameters):
            raise AttributeError(f"{self.path} has not made this parameter. Call allocate() or initialize() first.")
        return self.parameters[position]

    def _initialize(self) -> None:
        self.weights_init.initialize(self.W, self.rng)
        if self.use_bias:
            self.biases_init.initialize(self.b, self.rng)


class Linear(LinearLike, Feedforward):
    """``x @ W + b``, from ``input_dim`` features to ``output_dim``.

    >>> from bricks.core import Constant
    >>> linear, x = Linear(2, 1, weights_init=Constant(2), biases_init=Constant(1)), T.matrix("x")
    >>> linear.initialize()
    >>> linear.apply(x).eval({x: [[3, 4]]})
    array([[15.]], dtype=float32)
    """

    @lazy(allocation=["input_dim", "output_dim"])
    def __init__(self, input_dim: int, output_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.output_dim = input_dim, output_dim

    def _allocate(self) -> None:
        self.parameters.append(new_parameter((self.input_dim, self.output_dim), "W", WEIGHT))
        if self.use_bias:
            self.parameters.append(new_parameter((self.output_dim,), "b", BIAS))
        for parameter in self.parameters:
            self.add_auxiliary_variable(parameter.norm(2), name=f"{parameter.name}_norm")

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        output = T.dot(expect_features(input_, self.input_dim), self.W)
        return output + self.b if self.use_bias else output


class Bias(Feedforward, Initializable):
    """``x + b``."""

    inferred_from_input = "dim"

    @lazy(allocation=["dim"])
    def __init__(self, dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim = dim

    def _set_dim(self, dim: int) -> None:
        self.dim = dim

    input_dim = output_dim = property(lambda self: self.dim, _set_dim)

    def _allocate(self) -> None:
        self.parameters.append(new_parameter((self.dim,), "b", BIAS))

    def _initialize(self) -> None:
        self.biases_init.initialize(self.parameters[0], self.rng)

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return expect_features(input_, self.dim) + self.parameters[0]


class Maxout(Brick):
    """The largest of each run of ``num_pieces`` features."""

    @lazy(allocation=["num_pieces"])
    def __init__(self, num_pieces: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_pieces = num_pieces

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        x, pieces = T.as_tensor_variable(input_), self.num_pieces
        if not isinstance(pieces, int | np.integer) or pieces < 1:
            raise ValueError(self.explain(f"num_pieces must be a whole number from 1 up, not {pieces!r}."))
        groups = x.shape[-1] // pieces
        problem = f"Expected a multiple of {pieces} input features, but {{name}} has shape {{0}}."
        x = T.specify_shape(x, [None] * (x.ndim - 1) + [groups * pieces], problem)
        return x.reshape([*x.shape[:-1], groups, pieces]).max(-1)


class LinearMaxout(Initializable, Feedforward):
    """A linear map to ``output_dim * num_pieces`` features, followed by ``Maxout``."""

    @lazy(allocation=["input_dim", "output_dim", "num_pieces"])
    def __init__(self, input_dim: int, output_dim: int, num_pieces: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_dim, self.output_dim, self.num_pieces = input_dim, output_dim, num_pieces
        self.linear, self.maxout = Linear(), Maxout()
        self.children += [self.linear, self.maxout]

    def _push_allocation_config(self) -> None:
        self.linear.input_dim, self.linear.output_dim = self.input_dim, self.output_dim * self.num_pieces
        self.maxout.num_pieces = self.num_pieces
        self.push_use_bias(self.linear)

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return self.maxout.apply(self.linear.apply(input_))
