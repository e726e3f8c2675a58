"""From scores in the last axis to probabilities."""

from __future__ import annotations

from bricks import tensor as T
from bricks.core import ApplicationCall, Brick, application
from bricks.graph import Variable

from .extra_dims import WithExtraDims


class Softmax(Brick):
    """Probabilities in proportion to the exponentials of the scores."""

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return T.softmax(input_)

    @application(inputs=["input_"], outputs=["output"])
    def log_probabilities(self, input_: Variable) -> Variable:
        return T.log_softmax(input_)

    @application(inputs=["y", "x"], outputs=["output"])
    def categorical_cross_entropy(self, application_call: ApplicationCall, y: Variable, x: Variable) -> Variable:
        """The cost of each row of scores ``x``, against integer labels or distributions ``y``."""
        application_call.add_auxiliary_variable(T.log_softmax(x), name="log_probabilities")
        return T.categorical_crossentropy(T.softmax(x), y)


class NDimensionalSoftmax(Softmax):
    """A ``Softmax`` whose applications accept ``extra_ndim``."""

    decorators = (WithExtraDims(),)
