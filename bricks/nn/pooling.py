"""Pooling layers."""

from __future__ import annotations

from typing import Any

from bricks import tensor as T
from bricks.core import Feedforward, application, lazy
from bricks.graph import Variable
from bricks.graph.origin import inside_brick

from .image_shapes import expect_image_size, image_shape, known_sizes, stand_in, window_size


class Pooling(Feedforward):
    """Reduces each window of ``pooling_size`` to a number, with the options of ``tensor.max_pool``.

    ``input_dim`` is (channels, *lengths), and is needed only for ``get_dim``.
    """

    inferred_from_input = None
    num_channels: Any
    image_size: Any

    @lazy(allocation=["pooling_size"])
    def __init__(
        self,
        pooling_size: Any,
        step: Any = None,
        input_dim: Any = None,
        ignore_border: bool = True,
        padding: Any = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pooling_size, self.step, self.ignore_border, self.padding = pooling_size, step, ignore_border, padding
        self.input_dim = input_dim

    @property
    def input_dim(self) -> Any:
        return self.num_channels, *self._sizes()

    @input_dim.setter
    def input_dim(self, shape: Any) -> None:
        self.num_channels, self.image_size = (None, None) if shape is None else (shape[0], tuple(shape[1:]))

    @property
    def output_dim(self) -> Any:
        with inside_brick(self.path):
            return known_sizes(self._pool(stand_in(None, *self.input_dim), *self._options()))

    @property
    def num_output_channels(self) -> Any:
        return self.num_channels

    def _options(self) -> tuple[Any, ...]:
        return window_size(self.pooling_size, "pooling_size"), self.step, self.padding, self.ignore_border

    def _sizes(self) -> tuple[Any, ...]:
        return image_shape(self, self.image_size, len(self._options()[0]))

    def _pool(self, images: Variable, *options: Any) -> Variable:
        raise TypeError("Pooling is a base class. Use MaxPooling or AveragePooling.")

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_: Variable) -> Variable:
        return self._pool(expect_image_size(input_, self._sizes()), *self._options())


class MaxPooling(Pooling):
    """The largest element of each window.

    >>> MaxPooling((3, 3), step=2, padding=1, input_dim=(64, 112, 112)).get_dim("output")
    (64, 56, 56)
    """

    def _pool(self, images: Variable, *options: Any) -> Variable:
        return T.max_pool(images, *options)


class AveragePooling(Pooling):
    """The mean of each window. Padding counts towards it only with ``include_padding``.

    >>> AveragePooling((2,)).apply(T.constant([[[1.0, 2.0, 3.0, 5.0]]])).eval().tolist()
    [[[1.5, 4.0]]]
    """

    def __init__(self, *args: Any, include_padding: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.include_padding = include_padding

    def _pool(self, images: Variable, *options: Any) -> Variable:
        return T.average_pool(images, *options, include_padding=self.include_padding)  # type: ignore[misc]
