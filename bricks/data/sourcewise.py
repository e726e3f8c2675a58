"""Transformers that convert, choose, rename or join whole sources."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import length_hint
from typing import Any

import numpy as np

from bricks.config import config
from bricks.data.batches import each_example, stack
from bricks.data.iterables import as_stream
from bricks.data.iterators import Zipped
from bricks.data.streams import AbstractDataStream, known_sources, source_names
from bricks.data.transformers import SourcewiseTransformer, Transformer


class _Elementwise(SourcewiseTransformer):
    """Converts the values of sources, in batches of examples that differ in shape too."""

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self.inherit_axis_labels()

    def transform_source_example(self, source_example: Any, source_name: str) -> Any:
        return self.transform_any_source(np.asarray(source_example), source_name)

    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        return each_example(self.transform_any_source, source_batch, source_name)


class ScaleAndShift(_Elementwise):
    """Computes ``x * scale + shift``. Integers become ``floatX``, or int64 if both numbers are integers too.

    >>> stream = ScaleAndShift([{"x": np.uint8([0, 255])}], 2 / 255, -1, which_sources=("x",))
    >>> next(stream.get_epoch_iterator())
    (array([-1.,  1.], dtype=float32),)
    """

    def __init__(self, data_stream: AbstractDataStream, scale: Any, shift: Any, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self.scale, self.shift = scale, shift

    def transform_any_source(self, source_data: Any, source_name: str) -> Any:
        dtype, scale, shift = source_data.dtype, self.scale, self.shift
        if dtype.kind in "biu":
            dtype = "int64" if _is_whole(scale) and _is_whole(shift) else config.floatX
        elif dtype.kind not in "fc":
            raise TypeError(f"ScaleAndShift cannot scale {source_name!r}, of type {dtype}. Set which_sources.")
        result = source_data.astype(dtype)
        result *= scale
        if type(shift) not in (int, float) or shift:
            result += shift
        return result


def _is_whole(number: Any) -> bool:
    return type(number) is not float and np.asarray(number).dtype.kind in "biu"


class Cast(_Elementwise):
    """Converts to ``dtype``, which may be ``"floatX"``. A value outside an integer type's range is an error.

    >>> next(Cast([{"x": [1, 2]}], "floatX").get_epoch_iterator())
    (array([1., 2.], dtype=float32),)
    """

    def __init__(self, data_stream: AbstractDataStream, dtype: Any, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        self.dtype = np.dtype(config.floatX if isinstance(dtype, str) and dtype == "floatX" else dtype)

    def transform_any_source(self, source_data: Any, source_name: str) -> Any:
        dtype = self.dtype
        if dtype.kind in "iu" and source_data.dtype.kind in "iuf" and source_data.size:
            low, high, limits = source_data.min().item(), source_data.max().item(), np.iinfo(dtype)
            if not limits.min - 1 < low <= high < limits.max + 1:
                raise ValueError(f"{source_name!r} has values from {low} to {high}. Cast to a wider type than {dtype}.")
        return source_data.astype(dtype, copy=False)


class ForceFloatX(_Elementwise):
    """Converts the floating-point sources to ``floatX``, and leaves the others.

    >>> next(ForceFloatX([{"x": np.ones(1), "y": np.arange(1)}]).get_epoch_iterator())
    (array([1.], dtype=float32), array([0]))
    """

    def transform_any_source(self, source_data: Any, source_name: str) -> Any:
        return source_data.astype(config.floatX, copy=False) if source_data.dtype.kind == "f" else source_data


class Flatten(SourcewiseTransformer):
    """Makes each example a vector, and so each batch a matrix.

    >>> next(Flatten([{"x": np.ones((5, 2, 3))}]).get_epoch_iterator())[0].shape
    (5, 6)
    """

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        labels = self.inherit_axis_labels()
        for source in labels.keys() & self.which_sources:
            labels[source] = ("feature",) if self.produces_examples else ("batch", "feature")

    def transform_source_example(self, source_example: Any, source_name: str) -> Any:
        return np.ravel(source_example)

    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        batch = stack(source_batch) if isinstance(source_batch, list | tuple) else np.asarray(source_batch)
        if batch.dtype.hasobject:
            raise ValueError(f"The examples of {source_name!r} differ in shape. Pad or crop them before Flatten.")
        return batch.reshape(len(batch), math.prod(batch.shape[1:]))


class FilterSources(Transformer):
    """Keeps these sources, in the order that the wrapped stream has them.

    >>> next(FilterSources([{"x": 1, "y": 2}], ("y",)).get_epoch_iterator(as_dict=True))
    {'y': 2}
    """

    unsaved_attributes = ("_positions",)

    def __init__(self, data_stream: AbstractDataStream, sources: Sequence[str], **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        available = self.data_stream.sources
        self._positions = sorted(map(available.index, known_sources(self, sources, available)))
        self.sources = [available[position] for position in self._positions]
        if labels := self.inherit_axis_labels():
            self.axis_labels = {source: axes for source, axes in labels.items() if source in self.sources}

    def transform_batch(self, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple([batch[position] for position in self._positions])

    def transform_example(self, example: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.transform_batch(example)


class Rename(Transformer):
    """Renames sources by a dictionary from old names to new. ``on_non_existent="ignore"`` allows unknown ones.

    >>> Rename([{"x": 1, "y": 2}], {"x": "features"}).sources
    ('features', 'y')
    """

    def __init__(
        self, data_stream: AbstractDataStream, names: Mapping[str, str], on_non_existent: str = "raise", **kwargs: Any
    ) -> None:
        super().__init__(data_stream, **kwargs)
        if on_non_existent not in ("raise", "ignore"):
            raise ValueError(f"on_non_existent must be 'raise' or 'ignore', not {on_non_existent!r}.")
        if on_non_existent == "raise":
            known_sources(self, list(names), self.data_stream.sources)
        self.sources = [names.get(source, source) for source in self.data_stream.sources]
        if labels := self.inherit_axis_labels():
            self.axis_labels = {names.get(source, source): axes for source, axes in labels.items()}

    def transform_batch(self, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        return batch

    def transform_example(self, example: tuple[Any, ...]) -> tuple[Any, ...]:
        return example


class Merge(AbstractDataStream):
    """Joins the items of several streams side by side, under the names ``sources``. They must end together.

    >>> english, french = [{"words": "cat"}], [{"words": "chat"}]
    >>> next(Merge([english, french], ("source", "target")).get_epoch_iterator(as_dict=True))
    {'source': 'cat', 'target': 'chat'}
    """

    epoch_attributes = ("_zipped",)
    _zipped: Any = None

    def __init__(
        self,
        data_streams: Sequence[AbstractDataStream],
        sources: Sequence[str] | None = None,
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(axis_labels=axis_labels)
        self.data_streams = [as_stream(stream) for stream in data_streams]
        if len({stream.produces_examples for stream in self.data_streams}) != 1:
            raise ValueError("Merge needs streams that all produce examples, or all produce batches.")
        self.produces_examples = self.data_streams[0].produces_examples
        theirs = tuple(source for stream in self.data_streams for source in stream.sources)
        self.sources = source_names(theirs if sources is None else sources)
        if len(self.sources) != len(theirs):
            raise ValueError(f"Merge was given the names {self.sources}, but needs one for each of {theirs}.")

    def reset(self) -> None:
        for stream in self.data_streams:
            stream.reset()

    def close(self) -> None:
        for stream in self.data_streams:
            stream.close()

    def next_epoch(self) -> None:
        for stream in self.data_streams:
            stream.next_epoch()

    def get_epoch_iterator(self, as_dict: bool = False) -> Iterator[Any]:
        self.switch_to(None)
        self._zipped = None  # Tells the wrapped streams that an epoch nobody reads any more is over.
        labels = [f"Stream {i} of Merge, with the sources {s.sources}," for i, s in enumerate(self.data_streams, 1)]
        self._zipped = Zipped(labels, [stream.get_epoch_iterator() for stream in self.data_streams])
        return super().get_epoch_iterator(as_dict)

    def get_data(self, request: Any = None) -> Any:
        return tuple(chain.from_iterable(next(self._zipped)))

    def items_left(self, requests: Iterator[Any] | None) -> int:
        return length_hint(self._zipped)

    def skip_items(self, requests: Iterator[Any] | None, count: int) -> int | None:
        return self._zipped.skip(count) if type(self).get_data is Merge.get_data else None

    def can_jump(self, requests: Iterator[Any] | None) -> bool:
        return type(self).get_data is Merge.get_data and self._zipped.jumps
