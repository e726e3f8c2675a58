"""Bricks applied one after another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from toolz import unique

from bricks.core import Brick, Feedforward, Initializable, application, lazy, replicate

from .linear import Linear


def as_method(step: Any) -> Any:
    if isinstance(step, type):
        raise TypeError(f"Expected a brick, but got its class. Write {step.__name__}() instead of {step.__name__}.")
    method = getattr(step, "apply", None) if isinstance(step, Brick) else step
    if not callable(method):
        raise TypeError(f"Expected a brick with an apply method, an application or a function, but got {step!r}.")
    return method


class Sequence(Brick):
    """Passes the outputs of each step to the next. A step is an application, a brick or a function of variables."""

    def __init__(self, application_methods: Iterable[Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.application_methods = [as_method(step) for step in application_methods if step is not None]
        if not self.application_methods:
            raise ValueError(f"{type(self).__name__} needs at least one step.")
        bricks = [method.brick for method in self.application_methods if hasattr(method, "brick")]
        self.children = unique([*bricks, *self.children])

    @application
    def apply(self, *args: Any) -> Any:
        for method in self.application_methods:
            result = method(*args)
            args = tuple(result) if isinstance(result, list | tuple) else (result,)
        return args

    @apply.property("inputs")
    def apply_inputs(self) -> Any:
        return getattr(self.application_methods[0], "inputs", None)

    @apply.property("outputs")
    def apply_outputs(self) -> Any:
        return getattr(self.application_methods[-1], "outputs", None)


class FeedforwardSequence(Sequence, Feedforward):
    """A ``Sequence`` with the ``input_dim`` of its first brick that has one and the ``output_dim`` of its last."""

    def _holder(self, name: str, bricks: Iterable[Brick]) -> Any:
        for brick in bricks:
            if hasattr(brick, name):
                return brick
        raise AttributeError(f"No brick in {self.path} has an {name}.")

    @property
    def input_dim(self) -> Any:
        return self._holder("input_dim", self.children).input_dim

    @input_dim.setter
    def input_dim(self, size: int) -> None:
        self._holder("input_dim", self.children).input_dim = size

    @property
    def output_dim(self) -> Any:
        return self._holder("output_dim", self.children[::-1]).output_dim

    @output_dim.setter
    def output_dim(self, size: int) -> None:
        self._holder("output_dim", self.children[::-1]).output_dim = size


class MLP(FeedforwardSequence, Initializable):
    """Linear layers, each followed by its activation, or by nothing where that is ``None``.

    ``dims`` has the input's size and then each layer's. The layers are copies of ``prototype``, by default ``Linear``.

    >>> from bricks import Model, tensor as T
    >>> from bricks.nn import Tanh
    >>> list(Model(MLP([Tanh(), None], [3, 4, 2], use_bias=False).apply(T.matrix("x"))).get_parameter_dict())
    ['/mlp/linear_0.W', '/mlp/linear_1.W']
    """

    @lazy(allocation=["dims"])
    def __init__(self, activations: Iterable[Any], dims: Any, prototype: Brick | None = None, **kwargs: Any) -> None:
        self.activations, self.dims = list(activations), None if dims is None else list(dims)
        self.prototype = Linear() if prototype is None else prototype
        stem = type(self.prototype).__name__.lower()
        self.linear_transformations: list[Any] = [
            replicate(self.prototype, f"{stem}_{i}") for i in range(len(self.activations))
        ]
        layers = zip(self.linear_transformations, self.activations, strict=True)
        super().__init__([step for layer in layers for step in layer], **kwargs)

    @property
    def input_dim(self) -> Any:
        given = self.dims[0] if self.dims else None
        return self.linear_transformations[0].input_dim if given is None else given

    @input_dim.setter
    def input_dim(self, size: int) -> None:
        self._set_dim(0, size)

    @property
    def output_dim(self) -> Any:
        return self.dims[-1] if self.dims else None

    @output_dim.setter
    def output_dim(self, size: int) -> None:
        self._set_dim(-1, size)

    def _set_dim(self, position: int, size: int) -> None:
        self.dims = list(self.dims or [None] * (len(self.activations) + 1))
        self.dims[position] = size

    def _push_allocation_config(self) -> None:
        if self.dims is None or len(self.dims) != len(self.activations) + 1:
            count = len(self.activations)
            problem = f"{count} activations call for {count + 1} dims, not {self.dims}."
            raise ValueError(self.explain(problem, "List the input's size first. None is a layer with no activation."))
        sizes = [self.input_dim, *self.dims[1:]]
        for layer, input_dim, output_dim in zip(self.linear_transformations, sizes, sizes[1:], strict=False):
            layer.input_dim, layer.output_dim = input_dim, output_dim
            self.push_use_bias(layer)
