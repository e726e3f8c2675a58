"""Costs. Each takes the targets ``y`` and then the predictions ``y_hat``, and gives a mean over examples."""

from __future__ import annotations

from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.core import Brick, application
from bricks.graph import ShapeError, Variable
from bricks.graph.dtypes import FLOATS
from bricks.graph.losses import check_labels, match_targets


class Cost(Brick):
    """A brick whose ``apply`` gives a scalar."""


class CostMatrix(Cost):
    """A cost for each element, which ``apply`` sums over axis 1 and then averages. Subclasses define ``cost_matrix``.

    A vector is taken to have one element for each example.
    """

    @application(outputs=["cost"])
    def apply(self, *args: Any, **kwargs: Any) -> Variable:
        costs = self.cost_matrix(*args, **kwargs)
        return (costs.sum(axis=1) if costs.ndim > 1 else costs).mean()

    @application
    def cost_matrix(self, y: Variable, y_hat: Variable) -> Variable:
        raise NotImplementedError(f"{type(self).__name__} must define the application cost_matrix(y, y_hat).")


def _residual(y: Any, y_hat: Any) -> Variable:
    # Unsigned integers would wrap around, so integer predictions become floats.
    y, y_hat = T.as_tensor_variable(y), T.as_tensor_variable(y_hat)
    return match_targets(y, y_hat.shape) - (y_hat if y_hat.dtype in FLOATS else y_hat.astype("floatX"))


class SquaredError(CostMatrix):
    """``(y - y_hat) ** 2``.

    >>> y, y_hat = T.matrix("y"), T.matrix("y_hat")
    >>> float(SquaredError().apply(y, y_hat).eval({y: [[1, 2], [0, 0]], y_hat: [[0, 0], [0, 1]]}))
    3.0
    """

    @application
    def cost_matrix(self, y: Variable, y_hat: Variable) -> Variable:
        return T.sqr(_residual(y, y_hat))


class AbsoluteError(CostMatrix):
    """``abs(y - y_hat)``."""

    @application
    def cost_matrix(self, y: Variable, y_hat: Variable) -> Variable:
        return abs(_residual(y, y_hat))


class BinaryCrossEntropy(CostMatrix):
    """The cross-entropy of independent probabilities, such as those of ``Logistic``."""

    @application
    def cost_matrix(self, y: Variable, y_hat: Variable) -> Variable:
        return T.binary_crossentropy(y_hat, y)


class CategoricalCrossEntropy(Cost):
    """The mean cross-entropy of rows of probabilities, against integer labels or other such rows."""

    @application(outputs=["cost"])
    def apply(self, y: Variable, y_hat: Variable) -> Variable:
        return T.categorical_crossentropy(y_hat, y).mean()


class MisclassificationRate(Cost):
    """The fraction of rows of scores whose integer label is not among their ``top_k`` best.

    A tie goes to the lower class, as in ``argmax``. A row that holds a NaN is a mistake.
    """

    def __init__(self, top_k: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(top_k, int | np.integer) or top_k < 1:
            raise ValueError(f"top_k must be a whole number from 1 up, not {top_k!r}.")
        self.top_k = top_k

    @application(outputs=["error_rate"])
    def apply(self, y: Variable, y_hat: Variable) -> Variable:
        y, scores = T.as_tensor_variable(y), T.as_tensor_variable(y_hat)
        if y.dtype in FLOATS:
            remedy = "Declare them with tensor.lvector, and pass them before the predictions."
            raise TypeError(self.explain(f"The labels are {y.dtype}, not integers.", remedy))
        if not scores.ndim:
            raise ShapeError(self.explain("The predictions are a scalar, not rows with a score for each class."))
        labels = check_labels(match_targets(y, scores.shape[:-1]), scores.shape[-1])[..., None]
        own = T.take_along_axis(scores, labels, -1)
        ahead = (scores > own) | (T.eq(scores, own) & (T.arange(scores.shape[-1]) < labels))
        return ((ahead.sum(-1) >= self.top_k) | T.isnan(scores).any(-1)).mean()
