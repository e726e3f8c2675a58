"""Operations that leave a value as it is, but tag it, check it or change its gradient."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from .dtypes import FLOATS
from .elementwise import promoted
from .leaves import as_tensor_variable
from .node import Node, Primitive
from .origin import RangeError, current_origin
from .variable import Type, Variable


def _same_type(node: Node, x: Variable, *others: Variable, **params: Any) -> Type:
    return x.type


def _first(x: np.ndarray, *others: np.ndarray, **params: Any) -> np.ndarray:
    return x


def _custom_gradient(node: Node, g: Variable) -> list[Variable | None]:
    operands = node.inputs[1:]
    return [None, *rule_gradients(node, node.params["rule"](g, node.output, *operands), len(operands))]


def rule_gradients(node: Node, result: Any, count: int) -> list[Variable | None]:
    """What a user's gradient rule returned, as one entry for each of ``count`` inputs."""
    if result is None:
        raise ValueError(node.origin.explain("The gradient rule returned nothing.", "For zero, return [None]."))
    gradients = list(result) if isinstance(result, list | tuple) else [result]
    if len(gradients) != count:
        raise ValueError(node.origin.explain(f"Expected {count} gradients, one per input, but got {len(gradients)}."))
    return gradients


def range_failure(node: Node, value: Any, low: Any, high: Any) -> RangeError:
    """The error for a ``check_range`` node that met ``value``."""
    problem = node.params["problem"].format(value=value, low=low, high=high)
    return RangeError(node.origin.explain(problem, node.params["remedy"]))


def _evaluate_check(node: Node, sizes: Any, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    outside = (x < low) | (x > high)
    if outside.any():
        raise range_failure(node, x[outside].flat[0], low, high)
    return x


tag_p = Primitive("tag", _same_type, _first, lambda node, g: [g])
stop_gradient_p = Primitive("stop_gradient", _same_type, _first)
custom_gradient_p = Primitive("custom_gradient", _same_type, _first, _custom_gradient)
check_range_p = Primitive("check_range", _same_type, _evaluate_check, lambda node, g: [g], contextual=True)
training_p = Primitive("training", lambda node, bricks: Type("bool", (), ()), lambda bricks: False)
"""False, whatever the function's mode, if one of ``bricks`` is frozen when the function is compiled."""

mode_owners: ContextVar[tuple[Any, ...]] = ContextVar("mode_owners", default=())
#: While an algorithm compiles its step, whether each brick was frozen when the algorithm was made.
frozen_as: ContextVar[Mapping[Any, bool] | None] = ContextVar("frozen_as", default=None)


def copy(x: Any, name: str | None = None) -> Variable:
    """A new variable with the same value, to carry its own name, roles and annotations."""
    result = tag_p(as_tensor_variable(x))
    result.name = name
    return result


def stop_gradient(x: Any) -> Variable:
    """``x``, treated as a constant by ``grad``."""
    return stop_gradient_p(as_tensor_variable(x))


def custom_gradient(value: Any, inputs: Any, gradient: Callable[..., Any]) -> Variable:
    """``value``, differentiated by your rule: ``gradient(g, value, *inputs)`` gives a gradient for each input.

    >>> from bricks import grad, tensor as T
    >>> x = T.scalar("x")
    >>> straight_through = T.custom_gradient(T.round(x), [x], lambda g, y, x: [g])
    >>> float(grad(3 * straight_through, x).eval({x: 0.2}))
    3.0
    """
    if not callable(gradient):
        raise TypeError(current_origin().explain(f"The gradient must be a function, not {gradient!r}."))
    operands = inputs if isinstance(inputs, list | tuple) else [inputs]
    return custom_gradient_p(as_tensor_variable(value), *map(as_tensor_variable, operands), rule=gradient)


def check_range(
    x: Any, low: Any, high: Any, problem: str = "The value {value} is not in [{low}, {high}].", remedy: str = ""
) -> Variable:
    """``x``, checked to lie between two scalars, both included. NaN passes.

    A function that meets another value raises ``RangeError`` and updates nothing. ``problem`` is the error's text.
    """
    x = as_tensor_variable(x)
    checked, low, high = promoted([x, low, high])
    if low.ndim or high.ndim or (checked.dtype in FLOATS and x.dtype not in FLOATS):
        raise TypeError(current_origin().explain("The bounds must be scalars, and integers for a tensor of integers."))
    return check_range_p(checked, low, high, problem=problem, remedy=remedy).astype(x.dtype)


def training_mode() -> Variable:
    """A boolean scalar that is true in a training step and false in inference. Compiling folds it away.

    In an application of a brick that is frozen by then, it is false.
    """
    return training_p(bricks=mode_owners.get())
