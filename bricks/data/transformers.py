"""Transformers: streams that change what another stream produces."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import length_hint
from typing import Any

from bricks.data.iterables import as_stream
from bricks.data.iterators import jumps, resumable, skip
from bricks.data.streams import AbstractDataStream, is_ours, known_sources, source_names


class Transformer(AbstractDataStream):
    """A stream that wraps another.

    A subclass implements ``transform_example`` or ``transform_batch``. To change the number of items, it overrides
    ``get_data`` and reads from ``self.child_epoch_iterator``. Checkpoints find its attributes by themselves.
    """

    epoch_attributes: tuple[str, ...] = ("child_epoch_iterator",)
    child_epoch_iterator: Any = None

    def __init__(self, data_stream: AbstractDataStream, produces_examples: bool | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_stream = data_stream = as_stream(data_stream)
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

    @property
    def _one_to_one(self) -> bool:
        """Whether each item is made from one item of the wrapped stream."""
        return type(self).get_data in (Transformer.get_data, Mapping.get_data)

    @property
    def _skips(self) -> bool:
        # A subclass that keeps more for each epoch would fall behind.
        return self._one_to_one and (is_ours(self) or self.epoch_attributes == Transformer.epoch_attributes)

    @property
    def has_explicit_position(self) -> bool:
        return is_ours(self) and self._one_to_one and getattr(self.data_stream, "has_explicit_position", False)

    def items_left(self, requests: Iterator[Any] | None) -> int:
        return length_hint(self.child_epoch_iterator if self._one_to_one else requests)

    def skip_items(self, requests: Iterator[Any] | None, count: int) -> int | None:
        return skip(self.child_epoch_iterator, count) if self._skips else None

    def can_jump(self, requests: Iterator[Any] | None) -> bool:
        return self._skips and jumps(self.child_epoch_iterator)

    def inherit_axis_labels(self) -> dict[str, Any]:
        """Take over the wrapped stream's labels, unless some were given. Returns the labels that were taken over."""
        if self.axis_labels is not None or not (labels := getattr(self.data_stream, "axis_labels", None)):
            return {}
        self.axis_labels = inherited = dict(labels)
        return inherited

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


class SourcewiseTransformer(Transformer):
    """Changes each of ``which_sources``, by default all, on its own.

    A subclass implements ``transform_source_example`` or ``transform_source_batch``, or ``transform_any_source``.
    """

    unsaved_attributes = ("which_sources",)

    def __init__(
        self,
        data_stream: AbstractDataStream,
        produces_examples: bool | None = None,
        which_sources: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, produces_examples, **kwargs)
        self.which_sources = known_sources(self, which_sources, self.data_stream.sources)

    def transform_example(self, example: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._each(self.transform_source_example, example)

    def transform_batch(self, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._each(self.transform_source_batch, batch)

    def _each(self, method: Callable[[Any, str], Any], data: tuple[Any, ...]) -> tuple[Any, ...]:
        values, sources = list(data), self.sources
        for source in self.which_sources:
            position = sources.index(source)
            values[position] = method(values[position], source)
        return tuple(values)

    def transform_source_example(self, source_example: Any, source_name: str) -> Any:
        return self.transform_any_source(source_example, source_name)

    def transform_source_batch(self, source_batch: Any, source_name: str) -> Any:
        return self.transform_any_source(source_batch, source_name)

    def transform_any_source(self, source_data: Any, source_name: str) -> Any:
        given, kind = ("single examples", "example") if self.produces_examples else ("batches", "batch")
        raise NotImplementedError(f"{type(self).__name__} was given {given}, but has no transform_source_{kind}.")


class Filter(Transformer):
    """Keeps the items for which ``predicate(item)`` is true.

    >>> from bricks.data import IterableDataset
    >>> list(Filter(IterableDataset([1, 2, 3]).get_example_stream(), lambda item: item[0] != 2).get_epoch_iterator())
    [(1,), (3,)]
    """

    def __init__(self, data_stream: AbstractDataStream, predicate: Callable[[Any], Any], **kwargs: Any) -> None:
        super().__init__(data_stream, **kwargs)
        if not callable(predicate):
            raise TypeError(f"Filter needs a function, not {predicate!r}.")
        self.predicate = predicate
        self.inherit_axis_labels()

    def get_data(self, request: Any = None) -> Any:
        while True:
            data = next(self.child_epoch_iterator)
            if self._guarded(self.predicate, data):
                return data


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
        self.sources = (*self.data_stream.sources, *self.add_sources)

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
