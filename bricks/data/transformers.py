"""Transformers: streams that change what another stream produces."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import length_hint
from typing import Any

from bricks.data.iterators import resumable
from bricks.data.streams import AbstractDataStream, source_names


class Transformer(AbstractDataStream):
    """A stream that wraps another.

    A subclass implements ``transform_example`` or ``transform_batch``. To change the number of items, it overrides
    ``get_data`` and reads from ``self.child_epoch_iterator``. Checkpoints find its attributes by themselves.
    """

    epoch_attributes: tuple[str, ...] = ("child_epoch_iterator",)
    child_epoch_iterator: Any = None

    def __init__(self, data_stream: AbstractDataStream, produces_examples: bool | None = None, **kwargs: Any) -> None:
        if not hasattr(data_stream, "get_epoch_iterator"):
            raise TypeError(
                f"{type(self).__name__} wraps a data stream, not a {type(data_stream).__name__}. "
                "Make one with DataStream(dataset, iteration_scheme=...)."
            )
        super().__init__(**kwargs)
        self.data_stream = data_stream
        if produces_examples is None and self.iteration_scheme is None:
            produces_examples = data_stream.produces_examples
        if produces_examples is not None:
            self.produces_examples = produces_examples

    @property
    def sources(self) -> tuple[str, ...]:
        return self._sources if "_sources" in vars(self) else self.data_stream.sources

    @sources.setter
    def sources(self, sources: Sequence[str]) -> None:
        self._sources = source_names(sources)

    def reset(self) -> None:
        self.data_stream.reset()

    def close(self) -> None:
        self.data_stream.close()

    def next_epoch(self) -> None:
        self.data_stream.next_epoch()

    def get_epoch_iterator(self, as_dict: bool = False) -> Iterator[Any]:
        self.switch_to(None)
        self.child_epoch_iterator = None  # Tells the wrapped stream that an epoch nobody reads any more is over.
        self.child_epoch_iterator = resumable(self.data_stream.get_epoch_iterator())
        return super().get_epoch_iterator(as_dict)

    def items_left(self, requests: Iterator[Any] | None) -> int:
        one_to_one = type(self).get_data in (Transformer.get_data, Mapping.get_data)
        return length_hint(self.child_epoch_iterator if one_to_one else requests)

    def get_data(self, request: Any = None) -> Any:
        if request is not None:
            raise ValueError(f"{type(self).__name__} takes no requests. Remove its iteration_scheme.")
        if self.produces_examples != self.data_stream.produces_examples:
            raise NotImplementedError(
                f"{type(self).__name__} turns examples into batches or the reverse, so it must override get_data."
            )
        data = next(self.child_epoch_iterator)
        return self._guarded(self.transform_example if self.produces_examples else self.transform_batch, data)

    def transform_example(self, example: tuple[Any, ...]) -> tuple[Any, ...]:
        raise NotImplementedError(f"{type(self).__name__} was given single examples, but has no transform_example.")

    def transform_batch(self, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        raise NotImplementedError(f"{type(self).__name__} was given batches, but has no transform_batch.")

    def _guarded(self, function: Callable[[Any], Any], data: Any) -> Any:
        try:
            return function(data)
        except StopIteration as error:
            raise RuntimeError(
                f"The function of {type(self).__name__} raised StopIteration, which would cut the epoch short."
            ) from error


class Mapping(Transformer):
    """Applies a function to each item. Its result replaces the item, or is appended as ``add_sources``.

    The function takes and returns a tuple in the order of the sources, or with ``mapping_accepts=dict`` a dictionary.

    >>> from bricks.data import IterableDataset
    >>> stream = Mapping(IterableDataset([1, 2]).get_example_stream(), lambda data: (-data[0],), add_sources=["minus"])
    >>> list(stream.get_epoch_iterator(as_dict=True))
    [{'data': 1, 'minus': -1}, {'data': 2, 'minus': -2}]
    """

    unsaved_attributes = ("add_sources",)

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mapping: Callable[[Any], Any],
        add_sources: Sequence[str] | None = None,
        mapping_accepts: type = list,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        if not callable(mapping):
            raise TypeError(f"Mapping needs a function, not {mapping!r}.")
        if mapping_accepts not in (list, tuple, dict):
            raise ValueError(f"mapping_accepts must be list or dict, not {mapping_accepts!r}.")
        self.mapping, self.mapping_accepts = mapping, mapping_accepts
        self.add_sources = source_names(add_sources or ())
        self.sources = (*data_stream.sources, *self.add_sources)

    @property
    def has_explicit_position(self) -> bool:
        return type(self) is Mapping and getattr(self.data_stream, "has_explicit_position", False)

    def get_data(self, request: Any = None) -> Any:
        if request is not None:
            raise ValueError("Mapping takes no requests. Remove its iteration_scheme.")
        data = next(self.child_epoch_iterator)
        if self.mapping_accepts is dict:
            result = self._guarded(self.mapping, dict(zip(self.data_stream.sources, data, strict=True)))
        else:
            result = self._guarded(self.mapping, data)
        expected = self.add_sources or self._sources
        if isinstance(result, dict) and result.keys() == set(expected):
            result = [result[source] for source in expected]
        if not isinstance(result, tuple | list) or len(result) != len(expected):
            found = f"a {type(result).__name__}"
            if isinstance(result, tuple | list | dict):
                found = f"the keys {tuple(result)}" if isinstance(result, dict) else f"{len(result)} values"
            raise ValueError(
                f"The function {getattr(self.mapping, '__name__', self.mapping)} of Mapping returned {found}. "
                f"Return a tuple with one value for each of {expected}, or name new sources in add_sources."
            )
        return (*data, *result) if self.add_sources else tuple(result)
