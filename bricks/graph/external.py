"""Operations that call a user's NumPy function from inside a compiled step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .dtypes import as_dtype, convert, promote
from .identities import rule_gradients
from .leaves import as_tensor_variable
from .node import Node, Primitive, measured
from .origin import ShapeError, current_origin
from .variable import Type, Variable
from .views import as_shape, as_size, formulas


def _infer(
    node: Node, *inputs: Variable, results: tuple[tuple[str, int], ...], arity: int, **params: Any
) -> list[Type]:
    dims = formulas(inputs[arity:])
    for dim in dims:
        node.require(dim, "The shape rule gave a negative size.")
    sizes = iter(dims)
    return [Type(dtype, tuple(next(sizes) for _ in range(ndim)), (False,) * ndim) for dtype, ndim in results]


def call_external(node: Node, arrays: Sequence[np.ndarray], shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """Run the user's function on copies of its operands, and check the results against their declared types."""
    function = node.params["function"]
    name = getattr(function, "__name__", "the function")
    try:
        returned = function(*(np.array(array) for array in arrays[: node.params["arity"]]))
    except Exception as error:
        error.add_note(node.origin.explain(f"Raised by {name}, inside a compiled function."))
        raise
    values = list(returned) if len(shapes) > 1 and isinstance(returned, list | tuple) else [returned]
    if len(values) != len(shapes):
        raise ShapeError(node.origin.explain(f"{name} returned {len(values)} results instead of {len(shapes)}."))
    results = [convert(value, x.dtype, f"The result of {name}") for value, x in zip(values, node.outputs, strict=True)]
    for result, shape in zip(results, shapes, strict=True):
        if result.shape != shape:
            raise ShapeError(node.origin.explain(f"{name} returned shape {result.shape}, but its rule says {shape}."))
    return results


def _evaluate(node: Node, values: Any, *arrays: np.ndarray) -> list[np.ndarray]:
    sizes = iter(arrays[node.params["arity"] :])
    return call_external(node, arrays, [tuple(int(next(sizes)) for _ in range(x.ndim)) for x in node.outputs])


def _gradient(node: Node, *gradients: Variable | None) -> list[Variable | None]:
    rule, operands = node.params["gradient"], node.inputs[: node.params["arity"]]
    if rule is None:
        remedy = "Give as_op a gradient=, or wrap the result in tensor.stop_gradient."
        raise NotImplementedError(node.origin.explain("This operation has no gradient.", remedy))
    filled = [y.zeros_like() if g is None else g for g, y in zip(gradients, node.outputs, strict=True)]
    result = rule(*((filled[0], node.output) if len(filled) == 1 else (filled, list(node.outputs))), *operands)
    return rule_gradients(node, result, len(operands))


external_p = Primitive("external", _infer, _evaluate, _gradient, contextual=True)


def as_op(
    function: Callable[..., Any] | None = None,
    *,
    shape: Callable[..., Any] | None = None,
    dtype: Any = None,
    gradient: Callable[..., Any] | None = None,
) -> Any:
    """Make an operation of a NumPy function, which must depend on its arguments alone.

    ``shape(*input_shapes)`` gives the result's shape, by default that of the first input. ``dtype`` is by default the
    inputs' common type. ``gradient(g, output, *inputs)`` builds a symbolic gradient for each input. For several
    results give a list of dtypes; ``shape`` then returns a list of shapes, and ``g`` and ``output`` are lists.

    >>> import numpy as np
    >>> from bricks import tensor as T
    >>> @as_op(shape=lambda x: x[:-1])
    ... def median(x):
    ...     return np.median(x, axis=-1)
    >>> median(T.constant([[1.0, 5.0, 2.0]])).eval()
    array([2.], dtype=float32)
    """
    if function is None:
        return functools.partial(as_op, shape=shape, dtype=dtype, gradient=gradient)
    if not (callable(function) and all(rule is None or callable(rule) for rule in (shape, gradient))):
        raise TypeError("as_op takes a function, and functions for shape= and gradient=.")
    several = isinstance(dtype, list | tuple)
    if several and len(dtype) < 2:
        raise TypeError("A list of dtypes is for two or more results. For one, give its dtype alone.")

    @functools.wraps(function)
    def apply(*operands: Any) -> Any:
        inputs = [as_tensor_variable(x) for x in operands]
        if not (inputs or shape):
            raise TypeError(current_origin().explain("An operation without inputs needs a shape= rule."))
        dtypes = dtype if several else [dtype or (promote(x.dtype for x in inputs) if inputs else None)]
        shapes: list[Any] = [inputs[0].shape] * len(dtypes) if shape is None else []
        if shape is not None:
            declared = shape(*(x.shape for x in inputs))
            shapes = [as_shape(entry) for entry in (declared if several else [declared])]
        if len(shapes) != len(dtypes):
            raise ShapeError(current_origin().explain(f"Expected {len(dtypes)} shapes, but got {len(shapes)}."))
        results = tuple((as_dtype(name), len(entry)) for name, entry in zip(dtypes, shapes, strict=True))
        sizes = [measured(as_size(size)) for entry in shapes for size in entry]
        params = {"function": function, "gradient": gradient, "results": results, "arity": len(inputs)}
        outputs = Node(external_p, inputs + sizes, params).outputs
        return list(outputs) if several else outputs[0]

    return apply
