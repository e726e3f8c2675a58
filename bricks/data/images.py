"""Random changes to images, whose last two axes are height and width."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bricks.data.batches import ItemSeeds, stack
from bricks.data.generators import as_generator
from bricks.data.schemes import whole_number
from bricks.data.streams import AbstractDataStream
from bricks.data.transformers import SourcewiseTransformer


class _RandomChange(SourcewiseTransformer):
    """Draws two uniform numbers for each example. All sources see the same, so an image stays aligned with its mask."""

    epoch_attributes = ("_seeds",)
    unsaved_attributes = ("_draws",)
    _seeds: Any = None

    def __init__(self, data_stream: AbstractDataStream, rng: Any = None, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self.rng = as_generator(rng)
        self.inherit_axis_labels()

    def get_epoch_iterator(self, as_dict: bool = False) -> Iterator[Any]:
        iterator = super().get_epoch_iterator(as_dict)
        self._seeds = ItemSeeds(self)
        return iterator

    def skip_items(self, requests: Iterator[Any] | None, count: int) -> int | None:
        skipped = super().skip_items(requests, count)
        self._seeds.position += skipped or 0
        return skipped

    def transform_example(self, example: tuple[Any, ...]) -> tuple[Any, ...]:
        self._draws = self._seeds.next_generator().random((1, 2))
        return super().transform_example(example)

    def transform_batch(self, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        size = max((len(batch[self.sources.index(source)]) for source in self.which_sources), default=0)
        self._draws = self._seeds.next_generator().random((size, 2))
        return super().transform_batch(batch)

    def transform_source_example(self, source_example: Any, source_name: str) -> Any:
        return self._checked(np.asarray(source_example)[None], self._draws, source_name)[0]

    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        images = source_batch if isinstance(source_batch, np.ndarray) else stack(source_batch)
        if not images.dtype.hasobject:
            return self._checked(images, self._draws, source_name)
        pairs = zip(images, self._draws, strict=True)
        return stack([self._checked(np.asarray(image)[None], draws[None], source_name)[0] for image, draws in pairs])

    def _checked(self, images: np.ndarray, draws: np.ndarray, source: str) -> np.ndarray:
        if images.ndim < 3:
            raise ValueError(
                f"{type(self).__name__} needs images, but an example of {source!r} has shape {images.shape[1:]}. "
                "Name the images in which_sources."
            )
        return self._change(images, draws, source)

    def _change(self, images: np.ndarray, draws: np.ndarray, source: str) -> np.ndarray:
        raise NotImplementedError


class RandomFixedSizeCrop(_RandomChange):
    """Cuts a window of ``(height, width)`` from each image, after adding ``padding`` zeros on each side.

    >>> stream = RandomFixedSizeCrop([{"image": np.ones((5, 3, 32, 32))}], (24, 28))
    >>> next(stream.get_epoch_iterator())[0].shape
    (5, 3, 24, 28)
    """

    unsaved_attributes = ("window_shape",)

    def __init__(
        self, data_stream: AbstractDataStream, window_shape: Sequence[int], padding: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(data_stream, **kwargs)
        if np.shape(window_shape) != (2,):
            raise ValueError(f"window_shape must be (height, width), not {window_shape!r}.")
        self.window_shape = tuple(whole_number("A window's size", size, 1) for size in window_shape)
        self.padding = whole_number("padding", padding, 0)

    def _change(self, images: np.ndarray, draws: np.ndarray, source: str) -> np.ndarray:
        places = np.add(images.shape[-2:], 2 * self.padding + 1) - self.window_shape
        if places.min() < 1:
            raise ValueError(
                f"An image of {source!r} has shape {images.shape[1:]}, too small for a window of {self.window_shape}. "
                "Its last two axes must be height and width."
            )
        if self.padding:
            images = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(self.padding, self.padding)] * 2)
        top, left = (draws * places).astype(np.intp).T
        windows = sliding_window_view(images, self.window_shape, (-2, -1))
        return np.moveaxis(windows, (-4, -3), (1, 2))[np.arange(len(images)), top, left]


class RandomHorizontalFlip(_RandomChange):
    """Mirrors each image from left to right with a ``probability``.

    >>> next(RandomHorizontalFlip([{"image": [[[1, 2, 3]]]}], probability=1).get_epoch_iterator())
    (array([[[3, 2, 1]]]),)
    """

    def __init__(self, data_stream: AbstractDataStream, probability: float = 0.5, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        if not 0 <= probability <= 1:
            raise ValueError(f"probability must be from 0 to 1, not {probability!r}.")
        self.probability = probability

    def _change(self, images: np.ndarray, draws: np.ndarray, source: str) -> np.ndarray:
        chosen, result = draws[:, 0] < self.probability, images.copy()
        result[chosen] = images[chosen, ..., ::-1]
        return result
