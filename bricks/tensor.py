"""Symbolic tensors with NumPy's vocabulary, usually imported as ``from bricks import tensor as T``.

>>> from bricks import tensor as T
>>> x = T.matrix("x")
>>> T.tanh(x).sum(axis=1).eval({x: [[0, 0], [0, 0]]})
array([0., 0.], dtype=float32)
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from bricks.graph import Variable, grad, operations as _operations
from bricks.graph.leaves import input_variable
from bricks.graph.operations import *  # noqa: F403


@dataclass(frozen=True)
class TensorType:
    """Makes inputs of one element type and rank: ``TensorType("float32", [False, True])("column")``.

    ``shape=`` fixes some sizes, with ``None`` for those that stay open.
    """

    dtype: str | None
    broadcastable: Sequence[bool]

    def __call__(
        self, name: str | None = None, dtype: Any = None, shape: Sequence[int | None] | None = None
    ) -> Variable:
        return input_variable(name, dtype or self.dtype, self.broadcastable, shape)


def _family(*broadcastable: bool) -> list[TensorType]:
    return [TensorType(dtype, broadcastable) for dtype in (None, "int8", "int32", "int64", "float32", "float64")]


scalar, bscalar, iscalar, lscalar, fscalar, dscalar = _family()
vector, bvector, ivector, lvector, fvector, dvector = _family(False)
matrix, bmatrix, imatrix, lmatrix, fmatrix, dmatrix = _family(False, False)
row, brow, irow, lrow, frow, drow = _family(True, False)
col, bcol, icol, lcol, fcol, dcol = _family(False, True)
tensor3, btensor3, itensor3, ltensor3, ftensor3, dtensor3 = _family(*[False] * 3)
tensor4, btensor4, itensor4, ltensor4, ftensor4, dtensor4 = _family(*[False] * 4)
tensor5, btensor5, itensor5, ltensor5, ftensor5, dtensor5 = _family(*[False] * 5)


def shape(x: Any) -> Any:
    """A tuple of symbolic integers."""
    return _operations.as_tensor_variable(x).shape


TensorVariable = Variable
where, sign, square, pow = _operations.switch, _operations.sgn, _operations.sqr, _operations.power
abs_, as_tensor, shape_padaxis = _operations.abs, _operations.as_tensor_variable, _operations.expand_dims

nnet = SimpleNamespace(
    sigmoid=_operations.sigmoid,
    softplus=_operations.softplus,
    relu=_operations.relu,
    softmax=_operations.softmax,
    logsoftmax=_operations.log_softmax,
    conv2d=_operations.conv2d,
    conv3d=_operations.conv3d,
    binary_crossentropy=_operations.binary_crossentropy,
    categorical_crossentropy=_operations.categorical_crossentropy,
)

sys.modules[f"{__name__}.nnet"] = nnet  # type: ignore[assignment]  # For `from bricks.tensor.nnet import ...`.

__all__ = [
    "TensorType",
    "TensorVariable",
    "abs_",
    "as_tensor",
    "grad",
    "nnet",
    "pow",
    "shape",
    "shape_padaxis",
    "sign",
    "square",
    "where",
]
__all__ += _operations.__all__
__all__ += [name for name, value in list(globals().items()) if isinstance(value, TensorType)]
