"""Iterators over one epoch, whose position can be saved.

``state_dict`` gives the position as a few plain values. ``load_state_dict`` moves a new iterator there.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from bricks.serialization import has_state_dict

if TYPE_CHECKING:
    from bricks.data.streams import AbstractDataStream


def resumable(iterable: Iterable[Any]) -> Any:
    """An iterator over ``iterable`` that has ``state_dict`` and ``load_state_dict``.

    Lists, tuples and arrays jump to a saved position. Anything else is fast-forwarded to it.

    >>> first, second = resumable(x * x for x in range(4)), resumable(x * x for x in range(4))
    >>> next(first), next(first)
    (0, 1)
    >>> second.load_state_dict(first.state_dict())
    >>> list(second)
    [4, 9]
    """
    if isinstance(iterable, list | tuple | range) or hasattr(iterable, "__array_interface__"):
        return Cursor(iterable)  # type: ignore[arg-type]
    iterator = iter(iterable)
    return iterator if has_state_dict(iterator) else Counted(iterator)


def fast_forward(iterator: Iterator[Any], count: int) -> None:
    found = sum(1 for _ in islice(iterator, count))
    if found < count:
        raise ValueError(
            f"The run stopped after item {count} of its epoch, but the data now ends after {found}. "
            "Resume with the data that the run started with."
        )


class Cursor(Iterator[Any]):
    """Walks over a sequence."""

    def __init__(self, sequence: Sequence[Any]) -> None:
        self.sequence, self.position = sequence, 0

    def __next__(self) -> Any:
        if self.position >= len(self.sequence):
            raise StopIteration
        self.position += 1
        return self.sequence[self.position - 1]

    def __length_hint__(self) -> int:
        return max(len(self.sequence) - self.position, 0)

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = state["position"]


class Counted(Iterator[Any]):
    """Counts the items of an iterator that cannot tell its own position."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator, self.position = iterator, 0

    def __next__(self) -> Any:
        item = next(self.iterator)
        self.position += 1
        return item

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        fast_forward(self, state["position"] - self.position)


class Zipped(Iterator[tuple[Any, ...]]):
    """Walks over several named sources in step, which must end together."""

    def __init__(self, sources: Sequence[str], iterables: Sequence[Iterable[Any]]) -> None:
        self.sources, self.iterators = sources, [resumable(iterable) for iterable in iterables]

    def __next__(self) -> tuple[Any, ...]:
        items = tuple([next(iterator, self) for iterator in self.iterators])
        ended = [source for source, item in zip(self.sources, items, strict=True) if item is self]
        if len(ended) == len(items):
            raise StopIteration
        if ended:
            raise ValueError(f"The source {ended[0]!r} ended before the others. Give every source the same length.")
        return items

    def state_dict(self) -> dict[str, Any]:
        return {"sources": [iterator.state_dict() for iterator in self.iterators]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for iterator, position in zip(self.iterators, state["sources"], strict=True):
            iterator.load_state_dict(position)


class DataIterator(Iterator[Any]):
    """One epoch of a stream: tuples in the order of its sources, or dictionaries.

    Several epochs of one stream can be under way at once. The stream's ``epoch_attributes`` belong to the iterator
    that is reading, and wait in ``parked`` while another one is.
    """

    def __init__(
        self, data_stream: AbstractDataStream, request_iterator: Iterable[Any] | None = None, as_dict: bool = False
    ) -> None:
        self.data_stream, self.as_dict = data_stream, as_dict
        self.request_iterator = None if request_iterator is None else resumable(request_iterator)
        self.sources = tuple(getattr(data_stream, "sources", None) or ())
        self.parked: dict[str, Any] | None = None
        self.position, self.finished = 0, False
        data_stream.switch_to(self)

    def __next__(self) -> Any:
        if self.finished:
            raise StopIteration
        stream, requests = self.data_stream, self.request_iterator
        if self.parked is not None:
            stream.switch_to(self)
        try:
            data = stream.get_data() if requests is None else stream.get_data(next(requests))
        except StopIteration:
            self.finished = True
            raise
        self.position += 1
        if not self.as_dict:
            return data
        if not isinstance(data, tuple | list) or len(data) != len(self.sources):
            found = f"{len(data)} values" if isinstance(data, tuple | list) else f"a {type(data).__name__}"
            raise ValueError(
                f"{type(stream).__name__} has the sources {self.sources}, but produced {found}. "
                "Return a tuple with one value for each source."
            )
        return dict(zip(self.sources, data))  # noqa: B905 (checked above, and the keyword is slow)

    def __length_hint__(self) -> int:
        self.data_stream.switch_to(self)
        return self.data_stream.items_left(self.request_iterator)

    def _parts(self) -> dict[str, Any]:
        self.data_stream.switch_to(self)
        parts = {name: getattr(self.data_stream, name) for name in self.data_stream.epoch_attributes}
        return {name: part for name, part in {"requests": self.request_iterator, **parts}.items() if part is not None}

    def state_dict(self) -> dict[str, Any]:
        parts = self._parts()
        if not all(map(has_state_dict, parts.values())):
            return {"position": self.position}
        return {"position": self.position, "parts": {name: part.state_dict() for name, part in parts.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "parts" not in state:
            fast_forward(self, state["position"] - self.position)
            return
        self.position = state["position"]
        for name, part in self._parts().items():
            part.load_state_dict(state["parts"][name])
