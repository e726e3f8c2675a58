"""Data streams: a dataset read according to a scheme, one epoch at a time."""

from __future__ import annotations

import difflib
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from operator import length_hint
from typing import TYPE_CHECKING, Any

from bricks.data.iterators import DataIterator, EpochIterator, Zipped, jumps, skip, take
from bricks.data.schemes import BatchScheme, IndexRequests, IndexScheme, IterationScheme

if TYPE_CHECKING:
    from bricks.data.datasets import Dataset


def source_names(sources: Sequence[str]) -> tuple[str, ...]:
    if isinstance(sources, str):
        raise TypeError(f"Sources are a tuple of names. Write ({sources!r},) instead of {sources!r}.")
    if len(set(sources)) < len(sources):
        raise ValueError(f"The sources {tuple(sources)} repeat a name. Give each source its own.")
    return tuple(sources)


def known_sources(owner: Any, names: Sequence[str] | None, available: Sequence[str]) -> tuple[str, ...]:
    """``names``, checked against the sources of the stream that ``owner`` wraps. None stands for all."""
    chosen = source_names(available if names is None else names)
    for name in chosen:
        if name not in available:
            close = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(str(name), available, 1))
            raise ValueError(
                f"{type(owner).__name__} names the source {name!r}, but its stream has {tuple(available)}.{close}"
            )
    return chosen


def is_ours(*values: Any) -> bool:
    """Whether the classes of these objects are this package's own, so that all that they do is known."""
    return all(type(value).__module__.startswith("bricks.data.") for value in values)


class AbstractDataStream(ABC):
    """Produces epochs of examples or of batches. A subclass has ``sources`` and implements ``get_data``."""

    sources: tuple[str, ...]
    #: The attributes that belong to one epoch, in addition to the base class's. Each epoch under way sees its own.
    epoch_attributes: tuple[str, ...] = ()
    unsaved_attributes: tuple[str, ...] = ("_reader", "axis_labels", "_produces_examples", "sources", "_sources")
    #: False says that making an item changes the later ones, so that none is skipped or left to another worker.
    independent_items = True
    _reader: weakref.ref[DataIterator] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        names = [name for base in cls.__mro__ for name in vars(base).get("epoch_attributes", ())]
        cls.epoch_attributes = tuple(dict.fromkeys(names))
        # They are saved with the position of the epoch that they belong to.
        cls.unsaved_attributes = (*cls.unsaved_attributes, *cls.epoch_attributes)

    def __init__(
        self, iteration_scheme: IterationScheme | None = None, axis_labels: Mapping[str, Any] | None = None
    ) -> None:
        if iteration_scheme is not None and not hasattr(iteration_scheme, "get_request_iterator"):
            raise TypeError(f"iteration_scheme must be a scheme such as SequentialScheme, not {iteration_scheme!r}.")
        self.iteration_scheme, self.axis_labels = iteration_scheme, axis_labels

    @property
    def produces_examples(self) -> bool:
        """Whether each item is a single example rather than a batch."""
        if "_produces_examples" in vars(self):
            return self._produces_examples
        if self.iteration_scheme is None:
            raise ValueError(f"{type(self).__name__} has no iteration scheme, so it must set produces_examples.")
        return self.iteration_scheme.requests_examples

    @produces_examples.setter
    def produces_examples(self, value: bool) -> None:
        self._produces_examples = value

    @property
    def has_explicit_position(self) -> bool:
        """Whether an epoch iterator's state alone is known to rebuild it. If not, the loop notes how epochs start."""
        return False

    @abstractmethod
    def get_data(self, request: Any = None) -> Any:
        """The next item: one value for each source. Raises ``StopIteration`` at the end of the epoch."""

    def reset(self) -> None:  # noqa: B027 (optional hook)
        """Go back to the start."""

    def close(self) -> None:  # noqa: B027 (optional hook)
        """Release files and other resources."""

    def next_epoch(self) -> None:  # noqa: B027 (optional hook)
        """Move on to the next epoch."""

    def get_epoch_iterator(self, as_dict: bool = False) -> Iterator[Any]:
        """A new epoch, as tuples in the order of ``sources`` or as dictionaries."""
        scheme = self.iteration_scheme
        return DataIterator(self, None if scheme is None else scheme.get_request_iterator(), as_dict)

    def iterate_epochs(self, as_dict: bool = False) -> Iterator[Iterator[Any]]:
        """One epoch after another, for ever."""
        while True:
            yield self.get_epoch_iterator(as_dict=as_dict)

    def items_left(self, requests: Iterator[Any] | None) -> int:
        """How many items the current epoch still has, or 0 if that is unknown."""
        return length_hint(requests)

    def skip_items(self, requests: Iterator[Any] | None, count: int) -> int | None:
        """Pass over items of the current epoch and return how many there were, or None if they must be made."""
        return None

    def take_items(self, requests: Iterator[Any] | None, count: int) -> list[Any] | None:
        """Up to ``count`` items of the current epoch, or None if that is no quicker than one by one."""
        return None

    def can_jump(self, requests: Iterator[Any] | None) -> bool:
        """Whether ``skip_items`` reads nothing, so that several workers can share the current epoch."""
        return False

    def switch_to(self, iterator: DataIterator | None) -> bool:
        """Give ``epoch_attributes`` the values of another epoch. Returns whether an unfinished one had to wait."""
        reader = None if self._reader is None else self._reader()
        if reader is iterator:
            return False
        if reader is not None and not reader.finished:
            reader.parked = {name: getattr(self, name) for name in self.epoch_attributes}
        self._reader = None if iterator is None else weakref.ref(iterator)
        if iterator is not None and iterator.parked is not None:
            vars(self).update(iterator.parked)
            iterator.parked = None
        return reader is not None and not reader.finished


class DataStream(AbstractDataStream):
    """Reads a dataset according to an iteration scheme, or example by example if there is none.

    >>> from bricks.data import IndexableDataset, SequentialScheme
    >>> stream = DataStream(IndexableDataset({"x": [1, 2, 3]}), iteration_scheme=SequentialScheme(3, 2))
    >>> list(stream.get_epoch_iterator(as_dict=True))
    [{'x': [1, 2]}, {'x': [3]}]
    """

    epoch_attributes = ("data_state",)
    unsaved_attributes = ("_is_open", "_takes_arrays")

    def __init__(
        self,
        dataset: Dataset,
        iteration_scheme: IterationScheme | None = None,
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        if not hasattr(dataset, "provides_sources"):
            raise TypeError(f"DataStream reads a Dataset, not a {type(dataset).__name__}. Wrap it in IndexableDataset.")
        super().__init__(iteration_scheme, axis_labels)
        if iteration_scheme is None:
            self.produces_examples = True
        labels = getattr(dataset, "axis_labels", None)
        if axis_labels is None and labels:
            dropped = "batch" if self.produces_examples else None
            self.axis_labels = {name: tuple(axis for axis in axes if axis != dropped) for name, axes in labels.items()}
        self.dataset, self.sources = dataset, tuple(dataset.sources)
        self._takes_arrays = dataset.accept_scheme(iteration_scheme)
        # Opening waits for the first epoch, so that a resumed run opens with its random generators restored.
        self.data_state: Any = None
        self._is_open = False
        # The state of a dataset whose epochs follow on from each other, which checkpoints must therefore hold.
        self._carried_state: Any = None

    @classmethod
    def default_stream(cls, dataset: Dataset, **kwargs: Any) -> AbstractDataStream:
        """A stream with the dataset's default transformers applied."""
        return dataset.apply_default_transformers(cls(dataset, **kwargs))

    @property
    def has_explicit_position(self) -> bool:
        return self._takes_arrays and is_ours(self, self.dataset, self.iteration_scheme)

    def _moving_part(self, requests: Iterator[Any] | None) -> Iterator[Any] | None:
        """The one iterator that holds the position in the epoch, if there is such a one."""
        if type(self).get_data is not DataStream.get_data:
            return None
        if requests is None:
            one_each = type(self.dataset).get_data.__module__.startswith("bricks.data.")
            return self.data_state if one_each and isinstance(self.data_state, EpochIterator) else None
        by_index = isinstance(self.iteration_scheme, BatchScheme | IndexScheme) or self._takes_arrays
        return requests if by_index and self.data_state is None else None

    def items_left(self, requests: Iterator[Any] | None) -> int:
        return length_hint(self._moving_part(requests) if requests is None else requests)

    def skip_items(self, requests: Iterator[Any] | None, count: int) -> int | None:
        part = self._moving_part(requests)
        return None if part is None else skip(part, count)

    def take_items(self, requests: Iterator[Any] | None, count: int) -> list[Any] | None:
        part = self._moving_part(requests)
        if requests is None:
            return part.take(count) if isinstance(part, Zipped) else None
        if part is None or not (self._takes_arrays and self.produces_examples):
            return None
        return list(zip(*self.dataset.get_data(None, take(requests, count)), strict=True))

    def can_jump(self, requests: Iterator[Any] | None) -> bool:
        return jumps(self._moving_part(requests))

    def get_data(self, request: Any = None) -> Any:
        if not self._is_open:
            self.next_epoch()
        return self.dataset.get_data(self.data_state, request)

    def get_epoch_iterator(self, as_dict: bool = False) -> Iterator[Any]:
        if self.switch_to(None):
            self.data_state = self.dataset.open()
        else:
            self.next_epoch()
        iterator = super().get_epoch_iterator(as_dict)
        requests = getattr(iterator, "request_iterator", None)
        if isinstance(requests, IndexRequests):
            requests.as_arrays = self._takes_arrays and type(self).get_data is DataStream.get_data
        return iterator

    def next_epoch(self) -> None:
        if self._carried_state is not None:
            self._opened(self.dataset.next_epoch(self._carried_state))
        else:
            self._opened(self.dataset.next_epoch(self.data_state) if self._is_open else self.dataset.open())

    def reset(self) -> None:
        self.close()

    def close(self) -> None:
        if self._is_open:
            self.dataset.close(self.data_state)
        self.data_state, self._carried_state, self._is_open = None, None, False

    def _opened(self, state: Any) -> None:
        self.data_state, self._is_open = state, True
        if self.dataset.carries_state:
            self._carried_state = state
