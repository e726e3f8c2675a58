"""Matrix products. All of them become one primitive, a batched product of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from toolz import frequencies, unique

from .arithmetic import switch
from .creation import eye
from .elementwise import promoted
from .node import Node, Primitive
from .origin import ShapeError, current_origin
from .variable import Type, Variable
from .views import (
    Shape,
    as_shape,
    broadcast_to,
    dimshuffle,
    flatten,
    normalize_axes,
    patternbroadcast,
    reshape,
    shape_padleft,
    shape_padright,
    specify_shape,
    swapaxes,
)

_MISMATCH = "Cannot multiply matrices of shapes {0} and {1}."


def _as_summand(dtype: str) -> str:
    """Products of booleans are counted in int64, as ``sum`` counts them."""
    return "int64" if dtype == "bool" else dtype


def _infer_matmul(node: Node, a: Variable, b: Variable) -> Type:
    node.require_equal(a.dims[-1], b.dims[-2], _MISMATCH)
    batch = [node.require_equal(m, n, _MISMATCH) for m, n in zip(a.dims[:-2], b.dims[:-2], strict=True)]
    flags = [m and n for m, n in zip(a.broadcastable[:-2], b.broadcastable[:-2], strict=True)]
    return Type(a.dtype, (*batch, a.dims[-2], b.dims[-1]), (*flags, a.broadcastable[-2], b.broadcastable[-1]))


def _matmul_gradient(node: Node, g: Variable) -> list[Variable]:
    a, b = node.inputs
    return [matmul_p(g, swapaxes(b, -1, -2)), matmul_p(swapaxes(a, -1, -2), g)]


matmul_p = Primitive("matmul", _infer_matmul, np.matmul, _matmul_gradient)


def contract(a: Variable, b: Variable, summed: tuple[Sequence[int], Sequence[int]], batch: Any = ((), ())) -> Variable:
    """Sum products over pairs of axes. The result has the ``batch`` axes, then the rest of ``a``, then of ``b``."""
    if not (a.ndim == b.ndim == len(batch[0]) + 2 and len(summed[0]) == 1):
        # The primitive's own check would show reshaped operands, which the user never saw.
        expected = dict(zip(summed[0], (b.shape[axis] for axis in summed[1]), strict=True))
        sizes = ", ".join(f"{{{position + 1}}}" for position in range(len(expected)))
        problem = f"A product sums over axes {tuple(sorted(expected))} of size {sizes}, but {{name}} has shape {{0}}."
        a = specify_shape(a, [expected.get(axis) for axis in range(a.ndim)], problem)
    free_a = [axis for axis in range(a.ndim) if axis not in (*batch[0], *summed[0])]
    free_b = [axis for axis in range(b.ndim) if axis not in (*batch[1], *summed[1])]
    if (
        len(free_a) > 1
        and not batch[0]
        and list(summed[0]) == [a.ndim - 1]
        and all(b.dims[axis] == 1 for axis in free_b)
    ):
        # With a single column there is nothing to gain from a matrix product, and `a` need not be flattened.
        column = shape_padright((a * dimshuffle(b, summed[1])).sum(-1, dtype=a.dtype), len(free_b))
        return patternbroadcast(column, [*a.broadcastable[:-1], *(b.broadcastable[axis] for axis in free_b)])
    product = matmul_p(_as_matrices(a, batch[0], free_a, summed[0]), _as_matrices(b, batch[1], summed[1], free_b))
    if len(free_a) == len(free_b) == 1:
        return product
    free = [(a, axis) for axis in free_a] + [(b, axis) for axis in free_b]
    result = reshape(product, [*product.shape[:-2], *(x.shape[axis] for x, axis in free)])
    return patternbroadcast(result, [*product.broadcastable[:-2], *(x.broadcastable[axis] for x, axis in free)])


def _as_matrices(x: Variable, batch: Sequence[int], rows: Sequence[int], columns: Sequence[int]) -> Variable:
    if len(rows) <= 1 and len(columns) <= 1:
        return dimshuffle(x, [*batch, rows[0] if rows else "x", columns[0] if columns else "x"])
    shape = x.shape
    merged = [Shape(shape[axis] for axis in axes).prod() for axes in (rows, columns)]
    return reshape(dimshuffle(x, [*batch, *rows, *columns]), [*(shape[axis] for axis in batch), *merged])


def dot(a: Any, b: Any) -> Variable:
    """NumPy's ``dot``: sum over the last axis of ``a`` and the second last, or only, axis of ``b``."""
    a, b = promoted([a, b], _as_summand)
    return contract(a, b, ([a.ndim - 1], [max(b.ndim - 2, 0)])) if a.ndim and b.ndim else a * b


def matmul(a: Any, b: Any) -> Variable:
    """``a @ b``: the product of matrices in the last two axes, broadcast over the others."""
    a, b = promoted([a, b], _as_summand)
    if not (a.ndim and b.ndim):
        raise ShapeError(current_origin().explain("@ cannot take a scalar.", "Use * to scale a tensor."))
    if a.ndim == 1 or b.ndim <= 2:
        return dot(a, b)
    a, b = (shape_padleft(x, max(a.ndim, b.ndim) - x.ndim) for x in (a, b))
    return matmul_p(_spread(a, b), _spread(b, a))


def _spread(x: Variable, other: Variable) -> Variable:
    """Repeat ``x`` along the batch axes that it broadcasts and ``other`` does not."""
    needed = [x.broadcastable[axis] and not other.broadcastable[axis] for axis in range(x.ndim - 2)] + [False, False]
    if not any(needed):
        return x
    own = [1 if flag else size for flag, size in zip(x.broadcastable, x.shape, strict=True)]
    return broadcast_to(
        x, [theirs if take else size for take, size, theirs in zip(needed, own, other.shape, strict=True)]
    )


def batched_dot(a: Any, b: Any) -> Variable:
    """``dot`` of each pair ``a[i]``, ``b[i]``."""
    a, b = promoted([a, b], _as_summand)
    if not (a.ndim and b.ndim):
        raise ShapeError(current_origin().explain("batched_dot cannot take a scalar, which has no batch axis."))
    if a.ndim < 2 or b.ndim < 2:
        return contract(a, b, ([], []), ([0], [0]))
    return contract(a, b, ([a.ndim - 1], [max(b.ndim - 2, 1)]), ([0], [0]))


def outer(a: Any, b: Any) -> Variable:
    """The matrix of all products of an element of ``a`` and one of ``b``."""
    a, b = promoted([a, b])
    return flatten(a)[:, None] * flatten(b)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    """Sum over the last ``axes`` axes of ``a`` and the first of ``b``, or over a pair of lists of axes."""
    a, b = promoted([a, b], _as_summand)
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else map(as_shape, axes)
    if len(left) != len(right):
        raise ShapeError(current_origin().explain(f"tensordot needs as many axes of each operand, not {axes}."))
    return contract(a, b, (normalize_axes(left, a.ndim), normalize_axes(right, b.ndim)))


def einsum(subscripts: str, *operands: Any) -> Variable:
    """A sum of products in Einstein's notation, such as ``"bij,bjk->bik"``. Operands are contracted left to right."""
    tensors = promoted(operands, _as_summand)
    terms, result = _parse_subscripts(subscripts, [x.ndim for x in tensors])
    x, labels = _trace(tensors[0], terms[0], result + "".join(terms[1:]))
    for position in range(1, len(terms)):
        later = result + "".join(terms[position + 1 :])
        y, others = _trace(tensors[position], terms[position], labels + later)
        batch = [label for label in labels if label in others and label in later]
        summed = [label for label in labels if label in others and label not in later]
        pairs = [([labels.index(c) for c in group], [others.index(c) for c in group]) for group in (summed, batch)]
        x = contract(x, y, *pairs)
        labels = "".join([*batch, *(c for c in labels + others if c not in batch and c not in summed)])
    return dimshuffle(x, [labels.index(label) for label in result])


def _parse_subscripts(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """One label per axis of each operand and of the result. Digits stand for the axes of an ellipsis."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    spans = [max(rank - len(term) + 3, 0) if "..." in term else 0 for term, rank in zip(written, ranks, strict=False)]
    ellipsis = "0123456789"[: max(spans, default=0)]
    terms = [term.replace("...", ellipsis[len(ellipsis) - n :]) for term, n in zip(written, spans, strict=False)]
    once = sorted(label for label, n in frequencies("".join(terms)).items() if n == 1 and label.isalpha())
    result = right.replace("...", ellipsis) if arrow else ellipsis + "".join(once)
    if (
        len(written) != len(ranks)
        or [len(term) for term in terms] != ranks
        or not all(c.isalpha() for c in (left + right).replace("...", "").replace(",", ""))
        or sorted(result) != sorted(set(result) & set("".join(terms)))
    ):
        raise ShapeError(
            current_origin().explain(f"The subscripts {subscripts!r} do not suit operands with {ranks} axes.")
        )
    return terms, result


def _trace(x: Variable, labels: str, needed: str) -> tuple[Variable, str]:
    """Take the diagonal where a label repeats, and sum over the labels that nothing else needs."""
    repeats = [axis for axis, label in enumerate(labels) if labels.index(label) < axis]
    for axis in repeats:
        first = labels.index(labels[axis])
        x = specify_shape(x, [x.shape[first] if a == axis else None for a in range(x.ndim)])
        diagonal = dimshuffle(
            eye(x.shape[first], dtype="bool"), [{first: 0, axis: 1}.get(a, "x") for a in range(x.ndim)]
        )
        x = switch(diagonal, x, 0)
    unused = [axis for axis, label in enumerate(labels) if label not in needed or axis in repeats]
    return x.sum(unused, dtype=x.dtype), "".join(label for label in unique(labels) if label in needed)
