"""Iterators over one epoch, whose position can be saved.

``state_dict`` gives the position as a few plain values. ``load_state_dict`` moves a new iterator there.
``skip`` passes over items, without making them where that is possible.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from operator import length_hint
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from bricks.data.generators import preserved
from bricks.serialization.kinds import attributes, global_generators, has_state_dict, is_resource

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


class EpochIterator(Iterator[Any]):
    """The base of the library's iterators."""

    @property
    def jumps(self) -> bool:
        """Whether ``skip`` leaves the later items as they would have been, in a forked copy of the iterator too."""
        return False

    def skip(self, count: int) -> int:
        """Pass over ``count`` items. Returns how many there were, which is fewer at the end of the epoch."""
        return discard(self, count)

    def take(self, count: int) -> list[Any]:
        """The next ``count`` items, or those that are left."""
        return list(islice(self, count))


def take(iterator: Iterator[Any], count: int) -> list[Any]:
    return iterator.take(count) if isinstance(iterator, EpochIterator) else list(islice(iterator, count))


def discard(iterator: Iterator[Any], count: int) -> int:
    return sum(1 for _ in islice(iterator, count))


def jumps(iterator: Any) -> bool:
    return isinstance(iterator, EpochIterator) and iterator.jumps


def skip(iterator: Iterator[Any], count: int) -> int:
    """Pass over ``count`` items of any iterator, without loading them where it allows. Returns how many there were.

    >>> epoch = resumable("a b c".split())
    >>> skip(epoch, 1), next(epoch), skip(epoch, 5)
    (1, 'b', 1)
    """
    if count < 0:
        raise ValueError(f"An epoch cannot go back, so it cannot skip {count} items.")
    return iterator.skip(count) if isinstance(iterator, EpochIterator) else discard(iterator, count)


def fast_forward(iterator: Iterator[Any], count: int) -> None:
    require_reached(discard(iterator, count), count)


def require_reached(found: int, count: int) -> None:
    if found < count:
        raise ValueError(
            f"The run stopped after item {count} of its epoch, but the data now ends after {found}. "
            "Resume with the data that the run started with."
        )


class Cursor(EpochIterator):
    """Walks over a sequence."""

    jumps = True

    def __init__(self, sequence: Sequence[Any]) -> None:
        self.sequence, self.position = sequence, 0

    def __next__(self) -> Any:
        if self.position >= len(self.sequence):
            raise StopIteration
        self.position += 1
        return self.sequence[self.position - 1]

    def __length_hint__(self) -> int:
        return max(len(self.sequence) - self.position, 0)

    def skip(self, count: int) -> int:
        count = min(count, length_hint(self))
        self.position += count
        return count

    def take(self, count: int) -> list[Any]:
        if type(self) is not Cursor or type(self.sequence) not in (list, tuple, range, np.ndarray):
            return super().take(count)
        items = list(self.sequence[self.position : self.position + count])
        self.position += len(items)
        return items

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = state["position"]


class Counted(EpochIterator):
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


def is_unrepeatable(iterable: Any) -> TypeGuard[Iterator[Any]]:
    """Whether this is a generator or the like. An iterator written as a class may start again in ``__iter__``."""
    return isinstance(iterable, Iterator) and not isinstance(type(iterable).__iter__, FunctionType)


class Unrepeatable:
    """An iterator that later epochs go on reading. Checkpoints keep ``position``, and the next read catches up."""

    holds_data = True
    unsaved_attributes = ("_iterator", "_taken")

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator, self._taken, self.position = iterator, 0, 0

    def __iter__(self) -> Iterator[Any]:
        return map(Unrepeatable._read, repeat(self))

    def _read(self) -> Any:
        if self.position > self._taken:
            with preserved(global_generators()):  # They have been restored to their state after these items.
                fast_forward(self._iterator, self.position - self._taken)
            self._taken = self.position
        item = next(self._iterator)
        self.position = self._taken = self._taken + 1
        return item

    def peek(self) -> list[Any]:
        """The next item, if there is one, which stays unread."""
        first = list(islice(self._iterator, 1))
        self._iterator = chain(first, self._iterator)
        return first


class Zipped(EpochIterator):
    """Walks over several iterables in step, which must end together. ``labels`` names them for the error."""

    def __init__(self, labels: Sequence[str], iterables: Sequence[Iterable[Any]]) -> None:
        self.labels, self.iterators = labels, [resumable(iterable) for iterable in iterables]

    def __next__(self) -> tuple[Any, ...]:
        items = tuple([next(iterator, self) for iterator in self.iterators])
        for item in items:
            if item is self:
                self._require_equal([item is not self for item in items])
                raise StopIteration
        return items

    def _require_equal(self, counts: Sequence[int]) -> None:
        if min(counts) < max(counts):
            label = self.labels[counts.index(min(counts))]
            raise ValueError(f"{label} ended before the others. Give them all the same length.")

    def __length_hint__(self) -> int:
        return max(map(length_hint, self.iterators))

    @property
    def jumps(self) -> bool:
        return all(map(jumps, self.iterators))

    def skip(self, count: int) -> int:
        counts = [skip(iterator, count) for iterator in self.iterators]
        self._require_equal(counts)
        return counts[0]

    def take(self, count: int) -> list[Any]:
        if not self.jumps:  # Generators may depend on being read in step.
            return super().take(count)
        columns = [take(iterator, count) for iterator in self.iterators]
        self._require_equal([len(column) for column in columns])
        return list(zip(*columns, strict=True))

    def state_dict(self) -> dict[str, Any]:
        return {"sources": [iterator.state_dict() for iterator in self.iterators]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for iterator, position in zip(self.iterators, state["sources"], strict=True):
            iterator.load_state_dict(position)


def _holds_iterator(stream: Any) -> bool:
    """Whether a stream has a generator or the like, which only reading the epoch again brings back to its place."""
    held: list[Any] = [type(value) for value in attributes(stream).values() if not has_state_dict(value)]
    return any(issubclass(cls, Iterator) and not is_resource(cls) for cls in held)


class DataIterator(EpochIterator):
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
        if self.finished:
            return 0
        self.data_stream.switch_to(self)
        return self.data_stream.items_left(self.request_iterator)

    @property
    def jumps(self) -> bool:
        self.data_stream.switch_to(self)
        return self.data_stream.independent_items and self.data_stream.can_jump(self.request_iterator)

    def skip(self, count: int) -> int:
        if self.finished:
            return 0
        stream = self.data_stream
        stream.switch_to(self)
        skipped = stream.skip_items(self.request_iterator, count) if stream.independent_items else None
        if skipped is None:
            return discard(self, count)
        self.position += skipped
        self.finished = skipped < count
        return skipped

    def take(self, count: int) -> list[Any]:
        if self.finished:
            return []
        self.data_stream.switch_to(self)
        items = None if self.as_dict else self.data_stream.take_items(self.request_iterator, count)
        if items is None:
            return super().take(count)
        self.position += len(items)
        self.finished = len(items) < count
        return items

    def _parts(self) -> dict[str, Any]:
        self.data_stream.switch_to(self)
        parts = {name: getattr(self.data_stream, name) for name in self.data_stream.epoch_attributes}
        return {name: part for name, part in {"requests": self.request_iterator, **parts}.items() if part is not None}

    def state_dict(self) -> dict[str, Any]:
        if self.finished:
            return {"position": self.position, "finished": True}
        parts = {name: part.state_dict() if has_state_dict(part) else None for name, part in self._parts().items()}
        if any(part is None for part in parts.values()) or _holds_iterator(self.data_stream):
            return {"position": self.position}
        return {"position": self.position, "parts": parts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("finished"):
            self.position, self.finished = state["position"], True
            return
        if "parts" not in state:
            fast_forward(self, state["position"] - self.position)
            return
        self.position = state["position"]
        for name, part in self._parts().items():
            part.load_state_dict(state["parts"][name])
