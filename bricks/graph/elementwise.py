"""What an elementwise primitive is: how its operands are promoted and broadcast, and how it is differentiated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from bricks.config import config

from .dtypes import FLOATS, INTEGERS, as_dtype, as_numbers, promote
from .leaves import Constant, as_tensor_variable, constant, is_symbolic
from .node import Node, Primitive
from .origin import current_origin
from .sizes import Dim
from .variable import Type, Variable
from .views import broadcast_p, dimshuffle_p, formulas, reshape_p, shape_padleft, specify_p

_BROADCAST_REMEDY = (
    "An axis broadcasts only if it was inserted (x[:, None]), kept by keepdims=True or declared with addbroadcast."
)


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Primitive):
    """A primitive that treats each element alone. ``code`` is its expression in C, on operands ``{0}``, ``{1}``..."""

    code: str = ""


def broadcast_dims(node: Node, operands: Sequence[Variable]) -> tuple[tuple[Dim, ...], tuple[bool, ...]]:
    """The sizes and broadcastable axes that operands of one rank, and scalars, have together."""
    tensors = [x for x in operands if x.ndim]
    if not tensors:
        return (), ()
    dims, flags = list(tensors[0].dims), list(tensors[0].broadcastable)
    for x in tensors[1:]:
        for axis, dim in enumerate(x.dims):
            if flags[axis]:
                dims[axis], flags[axis] = dim, x.broadcastable[axis]
            elif not x.broadcastable[axis] and dim != dims[axis]:
                shapes = " and ".join(f"{{{i}}}" for i, y in enumerate(node.inputs) if y in tensors)
                problem = f"Cannot combine shapes {shapes} in {node.primitive.name}."
                dims[axis] = node.require_equal(dims[axis], dim, problem, _BROADCAST_REMEDY)
    return tuple(dims), tuple(flags)


def sum_to(g: Variable, x: Variable) -> Variable:
    """Undo the broadcasting of ``x`` in its gradient."""
    if x.ndim == 0:
        return g.sum() if g.ndim else g
    axes = [axis for axis in range(x.ndim) if x.broadcastable[axis] and not g.broadcastable[axis]]
    return g.sum(axes, keepdims=True) if axes else g


def define(
    name: str,
    numpy_function: Callable[..., Any],
    code: str,
    *gradients: Callable[..., Variable] | None,
    dtype: str | None = None,
    formula: Callable[..., Dim | None] | None = None,
) -> Elementwise:
    """Make an elementwise primitive.

    Each of ``gradients`` maps (output gradient, output, *operands) to the gradient of one operand. The result has the
    last operand's type unless ``dtype`` is given. ``formula`` is the same operation on symbolic sizes.
    """

    def infer(node: Node, *operands: Variable, **params: Any) -> Type:
        known = formulas(operands)
        value = formula(*known) if formula and len(known) == len(operands) else None
        return Type(params.get("dtype", dtype or operands[-1].dtype), *broadcast_dims(node, operands), value)

    def gradient(node: Node, g: Variable) -> list[Variable | None]:
        return [
            sum_to(rule(g, node.output, *node.inputs), x) if rule and x.dtype in FLOATS else None
            for rule, x in zip(gradients, node.inputs, strict=False)
        ]

    return Elementwise(name, infer, numpy_function, gradient, code=code)


cast_p = define("cast", lambda x, dtype: x.astype(dtype), "{0}", lambda g, y, x: cast(g, x.dtype))


def _is_untyped(x: Any) -> bool:
    """Whether this is a Python number or an array or list of floats, which take their type from their use."""
    if isinstance(x, int | float):
        return True
    if not isinstance(x, np.ndarray | list | tuple) or is_symbolic(x) or (isinstance(x, tuple) and not x):
        return False
    return as_numbers(x, "A tensor").dtype.kind == "f"


def _truncated(array: np.ndarray, dtype: str) -> np.ndarray:
    return np.trunc(array) if array.dtype.kind == "f" and dtype in INTEGERS else array


def cast(x: Any, dtype: Any) -> Variable:
    """Convert to another element type. Floats are truncated towards zero to become integers."""
    dtype = as_dtype(dtype)
    if _is_untyped(x):
        # Straight to the type that is wanted: a detour through floatX would round.
        array = as_numbers(x, "A tensor")
        return constant(array != 0 if dtype == "bool" else _truncated(array, dtype), dtype=dtype)
    x = as_tensor_variable(x)
    if x.dtype == dtype:
        return x
    if isinstance(x, Constant) and x.ndim == 0 and x.dtype not in FLOATS:
        return Constant(x.value.astype(dtype))
    return cast_p(x, dtype=dtype)


def as_float(dtype: str) -> str:
    return dtype if dtype in FLOATS else config.floatX


def as_number(dtype: str) -> str:
    return "int8" if dtype == "bool" else dtype


def as_bits(dtype: str) -> str:
    if dtype in FLOATS:
        raise TypeError(current_origin().explain(f"&, |, ^ and ~ need booleans or integers, not {dtype}."))
    return dtype


def promoted(values: Sequence[Any], rule: Callable[[str], str] = str) -> list[Variable]:
    """The values as variables of one type. Python numbers and NumPy floats adapt to the variables beside them."""
    values = [x if _is_untyped(x) else as_tensor_variable(x) for x in values]
    dtypes = [x.dtype for x in values if isinstance(x, Variable)]
    loose = [x for x in values if not isinstance(x, Variable)]
    dtype = promote(dtypes or [as_dtype(x.dtype) for x in loose if isinstance(x, np.ndarray)] or ["bool"])
    if any(not isinstance(x, int) for x in loose):
        dtype = as_float(dtype)
    elif dtype not in FLOATS:
        whole = [x for x in loose if not isinstance(x, bool)]
        if whole and not (dtype in INTEGERS and all(np.iinfo(dtype).min <= x <= np.iinfo(dtype).max for x in whole)):
            dtype = promote([dtype, "int64"])
    dtype = rule(dtype)
    return [cast(x, dtype) if isinstance(x, Variable) else constant(x, dtype=dtype) for x in values]


def aligned(operands: Sequence[Variable]) -> list[Variable]:
    """The operands with axes inserted in front until they have one rank. Scalars stay scalars."""
    ndim = max(x.ndim for x in operands)
    return [shape_padleft(x, ndim - x.ndim) if 0 < x.ndim < ndim else x for x in operands]


def operation(primitive: Primitive, rule: Callable[[str], str], arity: int, doc: str) -> Callable[..., Variable]:
    """The function that users call for a primitive: it promotes by ``rule`` and aligns, then applies."""

    def apply(*operands: Any) -> Variable:
        if len(operands) != arity:
            raise TypeError(f"{primitive.name} takes {arity} operands, but was given {len(operands)}.")
        return primitive(*aligned(promoted(operands, rule)))

    apply.__name__ = apply.__qualname__ = primitive.name
    apply.__doc__ = doc
    names = ["x"] if arity == 1 else "abcdefgh"[:arity]
    apply.__signature__ = Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])  # type: ignore[attr-defined]
    return apply


def elementwise_primitive(
    name: str, numpy_function: Callable[..., Any], code: str, *gradients: Callable[..., Variable] | None
) -> Callable[..., Variable]:
    """A new operation on floats that fuses like the built-in ones, with an operand for each of ``gradients``.

    ``code`` is its expression in C, on the operands ``{0}``, ``{1}``... and the functions of ``math.h``. Each gradient
    maps (output gradient, output, *operands) to that of one operand, or is ``None``.

    >>> hypot = elementwise_primitive("example_hypot", np.hypot, "hypot({0}, {1})", None, None)
    >>> float(hypot(3, 4).eval())
    5.0
    """
    return operation(define(name, numpy_function, code, *gradients), as_float, len(gradients), f"``{code}``.")


def uniform_value(x: Variable) -> Any:
    """The number that every element of ``x`` is known to have, or ``None``."""
    while x.owner and x.owner.primitive in (broadcast_p, dimshuffle_p, reshape_p, specify_p):
        x = x.owner.inputs[0]
    return x.value.item() if isinstance(x, Constant) and x.value.size == 1 else None
