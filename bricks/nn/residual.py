"""Residual connections."""

from __future__ import annotations

from typing import Any

from toolz import unique

from bricks import tensor as T
from bricks.core import Feedforward, Initializable, application
from bricks.graph import ShapeError, Variable

from .image_shapes import push_image_shape
from .sequences import as_method


class Residual(Feedforward, Initializable):
    """``x + brick(x)``, or ``shortcut(x) + brick(x)``. Either may be an application or a function too.

    Further arguments of ``apply``, such as a mask, go to ``brick``.

    >>> from bricks.nn import Rectifier
    >>> Residual(Rectifier()).apply(T.constant([-1.0, 2.0])).eval().tolist()
    [-1.0, 4.0]
    """

    def __init__(self, brick: Any, shortcut: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.methods = [as_method(step) for step in (brick, shortcut) if step is not None]
        self.branches = [getattr(method, "brick", method) for method in self.methods]
        self.children += unique(method.brick for method in self.methods if hasattr(method, "brick"))

    @property
    def input_dim(self) -> Any:
        return self.branches[0].input_dim

    @input_dim.setter
    def input_dim(self, size: Any) -> None:
        for branch in self.branches:
            if hasattr(branch, "input_dim"):
                branch.input_dim = size

    @property
    def output_dim(self) -> Any:
        return self.branches[0].output_dim

    def push_image_shape(self, shape: Any) -> Any:
        shapes = [push_image_shape(branch, shape) for branch in self.branches]
        return shapes[0] or (shape if len(shapes) == 1 else shapes[1])

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable, *args: Any, **kwargs: Any) -> Variable:
        main, *shortcut = self.methods
        change, kept = main(input_, *args, **kwargs), shortcut[0](input_) if shortcut else T.as_tensor(input_)
        remedy = "Give Residual a shortcut that makes the same change of shape."
        if change.ndim != kept.ndim:
            raise ShapeError(self.explain(f"The branch has {change.ndim} axes, and the shortcut {kept.ndim}.", remedy))
        sizes = ", ".join(f"{{{axis + 1}}}" for axis in range(kept.ndim))
        problem = f"The branch has shape {{0}}, but the shortcut has shape ({sizes})."
        return kept + T.specify_shape(change, kept.shape, problem, remedy)
