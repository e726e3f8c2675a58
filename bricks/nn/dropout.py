"""Dropout as a brick, which is active in training only."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from bricks import tensor as T
from bricks.core import Activation, Random, application
from bricks.graph import Variable, ifelse, training_mode
from bricks.graph.noise import check_drop_prob, drop
from bricks.graph.views import normalize_axes


class Dropout(Random, Activation):
    """In training, sets each element to zero with probability ``drop_prob`` and scales up the rest to keep the mean.

    In inference it is compiled away. Each application draws its own masks, anew in each call and each step of a loop.
    One mask serves all positions along ``shared_axes``: ``[0]`` drops the same units throughout a sequence.

    >>> from bricks import function
    >>> x = T.vector("x")
    >>> y = Dropout(0.5, random_seed=1).apply(x)
    >>> sorted(set(function([x], y, training=True)([1] * 100).tolist())), y.eval({x: [1, 1]}).tolist()
    ([0.0, 2.0], [1.0, 1.0])
    """

    def __init__(self, drop_prob: Any = 0.5, shared_axes: int | Iterable[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_drop_prob(drop_prob)
        self.drop_prob = drop_prob
        self.shared_axes = tuple(shared_axes) if isinstance(shared_axes, Iterable) else (shared_axes,)

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Any) -> Variable:
        check_drop_prob(self.drop_prob)
        x = T.as_tensor_variable(input_)
        if not isinstance(self.drop_prob, Variable) and self.drop_prob == 0:
            return x
        dropped = drop(x, self.drop_prob, self.random_streams, shared_axes=normalize_axes(self.shared_axes, x.ndim))
        # Unlike a switch, a conditional leaves no trace of the mask in the gradient for inference either.
        return ifelse(training_mode(), dropped, x)
