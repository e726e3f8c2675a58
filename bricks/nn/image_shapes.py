"""The shapes of images, as layers check them and pass them on. A size that is open is ``None``."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from bricks import tensor as T
from bricks.core import Activation, Brick
from bricks.graph import Variable
from bricks.graph.images import expect_images, is_count, per_axis
from bricks.graph.leaves import input_variable


def window_size(size: Any, name: str) -> tuple[int, ...]:
    """A size for each spatial axis. A number alone is a square."""
    return per_axis(size, len(size) if isinstance(size, Iterable) else 2, name)  # type: ignore[arg-type]


def image_shape(brick: Brick, image_size: Any, rank: int) -> tuple[Any, ...]:
    """A size or ``None`` for each spatial axis."""
    sizes = tuple(image_size) if isinstance(image_size, Iterable) else (image_size,) * rank
    if all(size is None for size in sizes):
        return (None,) * rank
    if len(sizes) != rank or not all(size is None or is_count(size) for size in sizes):
        raise ValueError(brick.explain(f"image_size={image_size!r} does not suit a window with {rank} axes."))
    return sizes


def expect_image_size(input_: Any, sizes: tuple[Any, ...]) -> Variable:
    x = T.as_tensor_variable(input_)
    expect_images(x, len(sizes))
    problem = f"Expected images of size {sizes}, but {{name}} has shape {{0}}."
    return T.specify_shape(x, [None, None, *sizes], problem, "Leave out image_size to accept any size.")


def stand_in(*shape: Any) -> Variable:
    """A tensor of this shape, to learn the shape of a result from."""
    return input_variable(None, None, [False] * len(shape), shape)


def known_sizes(images: Variable) -> tuple[Any, ...]:
    """The shape of one example, with ``None`` for what is open."""
    return tuple(dim if isinstance(dim, int) else None for dim in images.dims[1:])


def channels_of(images: Variable) -> int | None:
    return known_sizes(images)[0] if images.ndim > 2 else None


def push_image_shape(layer: Any, shape: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    """Tell a layer the (channels, *lengths) of its input, and return those of its output, if they are known.

    A layer takes part by having ``num_channels``, ``image_size`` and ``get_dim("output")``, or ``push_image_shape``.
    """
    if isinstance(layer, Activation):
        return shape
    if hasattr(layer, "push_image_shape"):
        return layer.push_image_shape(shape)
    if not hasattr(layer, "num_channels"):
        return None
    if shape is not None and shape[0] is not None:
        layer.num_channels = shape[0]
        if len(shape) > 1 and (any(shape[1:]) or layer.image_size is None):
            layer.image_size = shape[1:]
    if layer.num_channels is None:
        return None
    layer.push_allocation_config()
    return layer.get_dim("output")
