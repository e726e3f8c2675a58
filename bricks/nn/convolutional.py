"""Convolutional layers, and sequences of them. Images are (batch, channels, *lengths), with one to three lengths."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.core import Brick, Feedforward, Initializable, application, lazy
from bricks.graph import BIAS, FILTER, Variable
from bricks.graph.images import is_count, per_axis
from bricks.graph.origin import inside_brick

from .image_shapes import (
    channels_of,
    expect_image_size,
    image_shape,
    known_sizes,
    push_image_shape,
    stand_in,
    window_size,
)
from .linear import LinearLike, new_parameter
from .sequences import Sequence


class Convolutional(LinearLike):
    """Convolves ``num_channels`` channels with ``num_filters`` filters, and adds a bias to each.

    ``step``, ``border_mode``, ``dilation``, ``groups``, ``filter_flip`` and ``padding_mode`` are as in ``tensor.conv``.
    ``image_size`` and ``batch_size`` are checked if they are given. Without ``tied_biases`` each position has its own
    bias, which needs ``image_size``.

    >>> layer = Convolutional((3, 3), num_filters=8, num_channels=1, image_size=(28, 28), step=2, border_mode="half")
    >>> layer.get_dim("output")
    (8, 14, 14)
    """

    inferred_from_input = "num_channels"

    @lazy(allocation=["filter_size", "num_filters", "num_channels"])
    def __init__(
        self,
        filter_size: Any,
        num_filters: int,
        num_channels: int,
        batch_size: int | None = None,
        image_size: Any = None,
        step: Any = 1,
        border_mode: Any = "valid",
        tied_biases: bool = True,
        *,
        dilation: Any = 1,
        groups: int = 1,
        filter_flip: bool = True,
        padding_mode: str = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filter_size, self.num_filters, self.num_channels = filter_size, num_filters, num_channels
        self.batch_size, self.image_size, self.tied_biases = batch_size, image_size, tied_biases
        self.step, self.border_mode, self.dilation, self.groups = step, border_mode, dilation, groups
        self.filter_flip, self.padding_mode = filter_flip, padding_mode

    @property
    def num_output_channels(self) -> int:
        return self.num_filters

    def _infer_input_dim(self, input_: Variable) -> Any:
        return channels_of(input_)

    def _sizes(self) -> tuple[Any, ...]:
        return image_shape(self, self.image_size, len(window_size(self.filter_size, "filter_size")))

    def _filter_shape(self) -> tuple[int, ...]:
        for name in ("groups", "num_filters", "num_channels"):
            if not is_count(count := getattr(self, name)):
                raise ValueError(self.explain(f"{name} must be a whole number from 1 up, not {count!r}."))
            if count % self.groups:
                raise ValueError(self.explain(f"{name}={count} does not divide into {self.groups} groups."))
        return self.num_filters, self.num_channels // self.groups, *window_size(self.filter_size, "filter_size")

    def get_dim(self, name: str) -> Any:
        if name not in ("input_", "output"):
            return super().get_dim(name)
        self._require(self.allocation_args)
        with inside_brick(self.path):
            images = stand_in(None, self.num_channels, *self._sizes())
            return known_sizes(images if name == "input_" else self._convolve(images, stand_in(*self._filter_shape())))

    def _allocate(self) -> None:
        output = self.get_dim("output")
        if self.use_bias and not self.tied_biases and None in output:
            raise ValueError(self.explain("A bias for each position needs the size of the images.", "Give image_size."))
        self.parameters.append(new_parameter(self._filter_shape(), "W", FILTER))
        if self.use_bias:
            self.parameters.append(new_parameter(output[:1] if self.tied_biases else output, "b", BIAS))
        for parameter in self.parameters:
            self.add_auxiliary_variable(parameter.norm(2), name=f"{parameter.name}_norm")

    def _convolve(self, images: Variable, filters: Variable) -> Variable:
        options = self.border_mode, self.step, self.dilation, self.groups, self.filter_flip, self.padding_mode
        return T.conv(images, filters, *options)

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        x = expect_image_size(input_, self._sizes())
        output = self._convolve(T.specify_shape(x, [self.batch_size, *[None] * (x.ndim - 1)]), self.W)
        return output + T.shape_padright(self.b, output.ndim - 1 - self.b.ndim) if self.use_bias else output


class ConvolutionalTranspose(Convolutional):
    """The adjoint of a convolution from ``num_filters`` channels to ``num_channels``. A ``step`` enlarges images.

    The result has the size ``original_image_size``, or else the smallest that is possible plus ``unused_edge``.

    >>> ConvolutionalTranspose((4, 4), 3, 16, image_size=(7, 7), step=2, border_mode=1).get_dim("output")
    (3, 14, 14)
    """

    def __init__(
        self,
        filter_size: Any = None,
        num_filters: int | None = None,
        num_channels: int | None = None,
        original_image_size: Any = None,
        unused_edge: Any = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(filter_size, num_filters, num_channels, **kwargs)
        if self.padding_mode != "zeros":
            raise ValueError("ConvolutionalTranspose has no padding_mode but 'zeros'.")
        self.original_image_size, self.unused_edge = original_image_size, unused_edge

    def _convolve(self, images: Variable, filters: Variable) -> Variable:
        outputs, inputs, *size = self._filter_shape()
        grouped = filters.reshape([self.groups, outputs // self.groups, inputs, *size]).swapaxes(1, 2)
        adjoint = T.unbroadcast(grouped.reshape([self.num_channels, outputs // self.groups, *size]), 0, 1)
        options = self.border_mode, self.step, self.dilation, self.groups, self.filter_flip
        if self.original_image_size is None:
            return T.conv_transpose(images, adjoint, *options, self.unused_edge)
        if np.any(self.unused_edge):
            raise ValueError(self.explain("Give original_image_size or unused_edge, but not both."))
        original = per_axis(self.original_image_size, len(size), "original_image_size")
        counts = T.conv(stand_in(None, outputs, *original), adjoint, *options).dims[2:]
        smallest = T.conv_transpose(stand_in(None, self.num_channels, *counts), adjoint, *options).dims[2:]
        problem = f"original_image_size={original} calls for inputs of size {counts}, but {{name}} has shape {{0}}."
        images = T.specify_shape(images, [None, None, *counts], problem)
        return T.conv_transpose(images, adjoint, *options, [n - m for n, m in zip(original, smallest, strict=True)])


class ConvolutionalSequence(Sequence, Initializable, Feedforward):
    """Layers in a row, each of which is told the number of channels and the size of the images that it gets.

    ``border_mode``, ``tied_biases``, ``batch_size`` and ``use_bias``, if given, go to every convolution.

    >>> from bricks.nn import MaxPooling, Rectifier
    >>> layers = [Convolutional((5, 5), 20), Rectifier(), MaxPooling((2, 2))]
    >>> ConvolutionalSequence(layers, num_channels=1, image_size=(28, 28)).get_dim("output")
    (20, 12, 12)
    """

    inferred_from_input = "num_channels"

    @lazy(allocation=["num_channels"])
    def __init__(
        self,
        layers: Iterable[Any],
        num_channels: int,
        batch_size: int | None = None,
        image_size: Any = None,
        border_mode: Any = None,
        tied_biases: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layers, **kwargs)
        self.layers = [getattr(method, "brick", method) for method in self.application_methods]
        self.num_channels, self.image_size = num_channels, image_size
        self.batch_size, self.border_mode, self.tied_biases = batch_size, border_mode, tied_biases

    @property
    def num_output_channels(self) -> Any:
        return self.get_dim("output")[0]

    def _infer_input_dim(self, input_: Variable) -> Any:
        return channels_of(input_)

    def _input_shape(self) -> tuple[Any, ...]:
        size = self.image_size
        return self.num_channels, *(() if size is None else size if isinstance(size, Iterable) else (size, size))

    def _push_allocation_config(self) -> None:
        self.push_image_shape(None)

    def push_image_shape(self, shape: Any) -> Any:
        if shape is not None and shape[0] is not None:
            self.num_channels, self.image_size = shape[0], shape[1:] if any(shape[1:]) else self.image_size or shape[1:]
        shape = self._input_shape()
        for layer in self.layers:
            if isinstance(layer, Convolutional | ConvolutionalSequence):
                self.push_use_bias(layer)
                for name in ("batch_size", "border_mode", "tied_biases"):
                    if getattr(self, name) is not None:
                        setattr(layer, name, getattr(self, name))
            shape = push_image_shape(layer, shape)
        self._output_shape = shape
        return shape

    def get_dim(self, name: str) -> Any:
        if name == "input_":
            return self._input_shape()
        if name == "output":
            if not self.allocation_config_pushed:
                self.push_allocation_config()
            if self._output_shape is not None:
                return self._output_shape
        return Brick.get_dim(self, name)


class Flattener(Brick):
    """Runs all axes but the first together, as from images to the input of an ``MLP``.

    >>> Flattener().apply(T.zeros((2, 3, 4, 5))).eval().shape
    (2, 60)
    """

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return T.flatten(input_, 2)
