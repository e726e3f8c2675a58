"""Batch normalisation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bricks import graph, tensor as T
from bricks.core import (
    ApplicationCall,
    Constant,
    Feedforward,
    Initializable,
    application,
    lazy,
    shared_floatx_nans,
)
from bricks.graph import Role, ShapeError, SharedVariable, Variable, add_annotation, add_role, ifelse
from bricks.graph.batch_norm import as_estimate, switches
from bricks.graph.views import Shape

from .image_shapes import channels_of
from .normalization import check_epsilon, moments
from .sequences import MLP, Sequence as BrickSequence


class BatchNormalization(Feedforward, Initializable):
    """Gives each feature mean 0 and variance 1 over the batch, then applies ``scale`` and ``shift``.

    Inference uses ``population_mean`` and ``population_stdev`` instead. The algorithm that trains the brick keeps
    those as running averages, in which each batch has the weight ``momentum``. The deviation includes ``epsilon``.

    ``input_dim`` is the shape of one example. Its axes that are marked in ``broadcastable`` share their statistics and
    parameters, and may have the size ``None``. Any axes before it, such as time, count as batch.

    >>> from bricks import function
    >>> layer, x = BatchNormalization(1, epsilon=0), T.matrix("x")
    >>> layer.initialize()
    >>> function([x], layer.apply(x), training=True)([[10], [30]]).tolist()
    [[-1.0], [1.0]]
    """

    scale: Any
    shift: Any

    @lazy(allocation=["input_dim"])
    def __init__(
        self,
        input_dim: Any,
        broadcastable: Sequence[bool] | None = None,
        *,
        epsilon: float = 1e-4,
        momentum: float = 0.1,
        scale_init: Any = None,
        shift_init: Any = None,
        mean_only: bool = False,
        learn_shift: bool = True,
        learn_scale: bool = True,
        **kwargs: Any,
    ) -> None:
        if {"weights_init", "biases_init", "use_bias"} & kwargs.keys():
            raise TypeError("Batch normalisation takes scale_init, shift_init and learn_shift for its parameters.")
        super().__init__(**kwargs)
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum is a batch's weight in the running averages, from 0 to 1, not {momentum!r}.")
        self.input_dim, self.broadcastable = input_dim, broadcastable
        self.epsilon, self.momentum, self.mean_only = check_epsilon(epsilon), momentum, mean_only
        self.scale_init, self.shift_init = scale_init or Constant(1), shift_init or Constant(0)
        self.learn_shift, self.learn_scale = learn_shift, learn_scale and not mean_only

    output_dim = property(lambda self: self.input_dim, lambda self, size: setattr(self, "input_dim", size))

    def _layout(self) -> tuple[tuple[Any, ...], tuple[bool, ...]]:
        """The shape of an example, and which of its axes share statistics."""
        dims = tuple(self.input_dim) if isinstance(self.input_dim, Iterable) else (self.input_dim,)
        flags = self._shared_axes(len(dims))
        if len(flags) != len(dims):
            raise ValueError(self.explain(f"broadcastable={flags} does not suit input_dim={self.input_dim}."))
        return dims, flags

    def _shared_axes(self, rank: int) -> tuple[bool, ...]:
        return (False,) * rank if self.broadcastable is None else tuple(map(bool, self.broadcastable))

    def _infer_input_dim(self, input_: Variable) -> Any:
        # Of more axes than two, one could be time as well as part of the example.
        return super()._infer_input_dim(input_) if input_.ndim == 2 else None

    def _variable(self, name: str, role: Role) -> SharedVariable:
        dims, flags = self._layout()
        shape = [1 if shared else dim for dim, shared in zip(dims, flags, strict=True)]
        variable = shared_floatx_nans(shape, name=name, broadcastable=flags)
        add_role(variable, role)
        add_annotation(variable, self)
        if role.implies(graph.PARAMETER):
            self.parameters.append(variable)
        return variable

    def _allocate(self) -> None:
        self.shift = self._variable("batch_norm_shift", graph.BATCH_NORM_SHIFT_PARAMETER) if self.learn_shift else 0
        self.scale = self._variable("batch_norm_scale", graph.BATCH_NORM_SCALE_PARAMETER) if self.learn_scale else 1
        self.population_mean = self._variable("population_mean", graph.BATCH_NORM_POPULATION_MEAN)
        self.population_stdev = self._variable("population_stdev", graph.BATCH_NORM_POPULATION_STDEV)
        self._reset_statistics()

    def _reset_statistics(self) -> None:
        for statistic, value in ((self.population_mean, 0), (self.population_stdev, 1)):
            statistic.set_value(np.full(statistic.get_value().shape, value))

    def _initialize(self) -> None:
        self._reset_statistics()
        if self.learn_shift:
            self.shift_init.initialize(self.shift, self.rng)
        if self.learn_scale:
            self.scale_init.initialize(self.scale, self.rng)

    def _checked(self, input_: Any) -> tuple[Variable, tuple[int, ...]]:
        """The input, and the axes that statistics are taken over."""
        x, (dims, flags) = T.as_tensor_variable(input_), self._layout()
        leading = x.ndim - len(dims)
        remedy = "For images, use SpatialBatchNormalization((channels, None, None))."
        if leading < 1 or (leading > 1 and any(flags)):
            problem = f"Expected a batch of examples of shape {dims}, but the input has {x.ndim} axes."
            raise ShapeError(self.explain(problem, remedy))
        problem = f"Expected a batch of examples of shape {dims}, but {{name}} has shape {{0}}."
        x = T.specify_shape(x, [*[None] * leading, *dims], problem, "" if any(flags) else remedy)
        return x, tuple(axis for axis, shared in enumerate([*[True] * leading, *flags]) if shared)

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable, application_call: ApplicationCall) -> Variable:
        x, axes = self._checked(input_)
        uses_batch, maintains = switches(self)
        old_mean, old_stdev = self.population_mean, self.population_stdev
        leading = range(x.ndim - old_mean.ndim)
        mean, variance = (moment.squeeze(leading) for moment in moments(x, axes))
        mean = as_estimate(mean, old_mean)
        offset = _with_role(ifelse(uses_batch, mean, old_mean), graph.BATCH_NORM_OFFSET)
        new = {old_mean: old_mean + self.momentum * (mean - old_mean)}
        usable, factor = T.isfinite(mean), self.scale
        if not self.mean_only:
            stdev = as_estimate(T.sqrt(variance + self.epsilon), old_stdev)
            factor = factor / _with_role(ifelse(uses_batch, stdev, old_stdev), graph.BATCH_NORM_DIVISOR)
            count = Shape(x.shape[axis] for axis in axes).prod()
            unbiased = variance * count / (count - 1) + self.epsilon
            new[old_stdev] = T.sqrt((1 - self.momentum) * old_stdev * old_stdev + self.momentum * unbiased)
            usable = T.isfinite(unbiased)
        # A batch of one value has no variance. Neither it nor one with a NaN may spoil the averages for good.
        for old, value in new.items():
            application_call.updates[old] = ifelse(maintains, T.switch(usable, value, old).astype(old.dtype), old)
        return (x - offset) * factor + self.shift


def _with_role(variable: Variable, role: Role) -> Variable:
    add_role(tagged := variable.copy(role.name.lower()), role)
    return tagged


class SpatialBatchNormalization(BatchNormalization):
    """Batch normalisation for each channel of images. ``input_dim`` is (channels, height, width).

    Sizes after the first may be ``None``, and there may be one to three. A number alone is the channels of 2-D images.
    """

    def __init__(self, input_dim: Any = None, **kwargs: Any) -> None:
        if "broadcastable" in kwargs:
            raise TypeError(
                "SpatialBatchNormalization shares statistics over all spatial axes, so it needs no broadcastable."
            )
        super().__init__((input_dim, None, None) if isinstance(input_dim, int | np.integer) else input_dim, **kwargs)

    def _shared_axes(self, rank: int) -> tuple[bool, ...]:
        return False, *[True] * (rank - 1)

    def _infer_input_dim(self, input_: Variable) -> Any:
        return channels_of(input_) and (channels_of(input_), *[None] * (input_.ndim - 2))

    def push_image_shape(self, shape: Any) -> Any:
        if shape is not None and shape[0] is not None and (len(shape) > 1 or self.input_dim is None):
            self.input_dim = shape if len(shape) > 1 else (*shape, None, None)
        return self.input_dim


class BatchNormalizedMLP(MLP):
    """An ``MLP`` with batch normalisation before each activation, and by default no biases, which it would remove."""

    def __init__(
        self,
        activations: Iterable[Any],
        dims: Any = None,
        *args: Any,
        mean_only: bool = False,
        learn_scale: bool = True,
        learn_shift: bool = True,
        **kwargs: Any,
    ) -> None:
        activations = list(activations)
        options: dict[str, Any] = {"mean_only": mean_only, "learn_scale": learn_scale, "learn_shift": learn_shift}
        self.normalizations = [BatchNormalization(**options) for _ in activations]
        pairs = enumerate(zip(self.normalizations, activations, strict=True))
        steps = [BrickSequence(pair, name=f"batch_norm_activation_{i}") for i, pair in pairs]
        super().__init__(steps, dims, *args, **{"use_bias": False} | kwargs)

    def _push_allocation_config(self) -> None:
        super()._push_allocation_config()
        for normalization, size in zip(self.normalizations, self.dims[1:], strict=True):  # type: ignore[index]
            normalization.input_dim = size
