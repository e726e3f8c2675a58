"""Datasets: named sources of examples."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Sized
from numbers import Integral
from typing import Any

import numpy as np

from bricks.data.iterators import Unrepeatable, Zipped, is_unrepeatable, resumable
from bricks.data.schemes import BatchSizeScheme, IterationScheme, SequentialExampleScheme
from bricks.data.streams import AbstractDataStream, DataStream, source_names
from bricks.serialization import describe_data


class Dataset(ABC):
    """Named sources of examples. A subclass sets ``provides_sources`` and implements ``get_data``.

    ``sources`` picks and orders some of the provided sources. A dataset that reads in sequence keeps its place in
    the state that ``open`` returns, so that several streams can read it at once.
    """

    provides_sources: tuple[str, ...] = ()
    #: Triples of a transformer class, its arguments and its keywords, for ``DataStream.default_stream``.
    default_transformers: tuple[Any, ...] = ()
    #: Checkpoints keep only the numbers and random generators of an object that holds data.
    holds_data = True

    def __init__(self, sources: Sequence[str] | None = None, axis_labels: Mapping[str, Any] | None = None) -> None:
        if not self.provides_sources:
            raise ValueError(f"{type(self).__name__} has no sources. Set provides_sources before Dataset.__init__.")
        if sources is not None:
            self.sources = source_names(sources)
            if not self.sources or any(source not in self.provides_sources for source in self.sources):
                raise ValueError(
                    f"{type(self).__name__} cannot provide the sources {self.sources}. "
                    f"Choose from {tuple(self.provides_sources)}."
                )
        self.axis_labels = axis_labels

    @property
    def sources(self) -> tuple[str, ...]:
        return getattr(self, "_sources", self.provides_sources)

    @sources.setter
    def sources(self, sources: tuple[str, ...]) -> None:
        self._sources = sources

    @property
    def example_iteration_scheme(self) -> IterationScheme | None:
        """The scheme that visits each example once, or None if the dataset needs no requests."""
        return getattr(self, "_example_iteration_scheme", None)

    @example_iteration_scheme.setter
    def example_iteration_scheme(self, scheme: IterationScheme | None) -> None:
        self._example_iteration_scheme = scheme

    def open(self) -> Any:
        """The state for reading from the start, such as a file or an iterator."""
        return None

    def close(self, state: Any) -> None:  # noqa: B027 (optional hook)
        """Release what ``open`` acquired."""

    def reset(self, state: Any) -> Any:
        """The state for reading from the start again."""
        self.close(state)
        return self.open()

    def next_epoch(self, state: Any) -> Any:
        """The state for the epoch that follows."""
        return self.reset(state)

    @property
    def carries_state(self) -> bool:
        """Whether an epoch follows on from the state of the last one."""
        return type(self).next_epoch is not Dataset.next_epoch

    @abstractmethod
    def get_data(self, state: Any = None, request: Any = None) -> tuple[Any, ...]:
        """One value for each of ``sources``. Raises ``StopIteration`` if there is no more."""

    def filter_sources(self, data: Sequence[Any]) -> tuple[Any, ...]:
        """From one value for each provided source, those of the chosen sources."""
        by_name = dict(zip(self.provides_sources, data, strict=True))
        return tuple(by_name[source] for source in self.sources)

    def get_example_stream(self) -> DataStream:
        """A stream of single examples in order."""
        return DataStream(self, iteration_scheme=self.example_iteration_scheme)

    def apply_default_transformers(self, stream: AbstractDataStream) -> AbstractDataStream:
        for transformer, args, kwargs in self.default_transformers:
            stream = transformer(stream, *args, **kwargs)
        return stream

    def accept_scheme(self, scheme: IterationScheme | None) -> bool:
        """Raise if ``scheme`` cannot read this dataset. Returns whether to request batches as arrays, not lists."""
        return False

    def fingerprint(self) -> dict[str, Any]:
        """What must be the same for a run to resume: by default, a sample of each array or list attribute."""
        held = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray | list)}
        count = getattr(self, "num_examples", None)
        return {"sources": list(self.sources), "number of examples": str(count), **describe_data(held)}


def _named(data: Any, sources: Sequence[str]) -> dict[str, Any]:
    named = dict(data) if isinstance(data, Mapping) else {(sources or ("data",))[0]: data}
    lengths = {source: _length(values) for source, values in named.items() if isinstance(values, Sized)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"Every source needs the same number of examples, but they have {lengths}.")
    return named


def _length(values: Any) -> int:
    # Sparse matrices have a shape but refuse len().
    return values.shape[0] if getattr(values, "shape", None) else len(values)


class IterableDataset(Dataset):
    """Examples read in order from iterables: a dictionary of them by source, or a single one, called ``data``.

    >>> list(IterableDataset({"x": [1, 2], "y": "ab"}).get_example_stream().get_epoch_iterator())
    [(1, 'a'), (2, 'b')]
    """

    def __init__(self, iterables: Any, **kwargs: Any) -> None:
        named = _named(iterables, self.provides_sources)
        self.provides_sources = tuple(named)
        super().__init__(**kwargs)
        self.iterables = [named[source] for source in self.sources]
        for source, iterable in zip(self.sources, self.iterables, strict=True):
            if not isinstance(iterable, Iterable):
                raise TypeError(f"The source {source!r} must be iterable, but it is a {type(iterable).__name__}.")
        once = all(map(is_unrepeatable, self.iterables))
        self._unrepeatable = Unrepeatable(self._zipped()) if once else None

    def _zipped(self) -> Zipped:
        return Zipped([f"The source {source!r}" for source in self.sources], self.iterables)

    @property
    def num_examples(self) -> float:
        """The number of examples, or NaN if no source knows its length."""
        return next((_length(values) for values in self.iterables if isinstance(values, Sized)), float("nan"))

    def open(self) -> Any:
        return self._zipped() if self._unrepeatable is None else resumable(self._unrepeatable)

    def get_data(self, state: Any = None, request: Any = None) -> tuple[Any, ...]:
        if state is None or request is not None:
            raise ValueError("An IterableDataset is read in order: pass the state from open() and no request.")
        return next(state)

    def fingerprint(self) -> dict[str, Any]:
        return describe_data(dict(zip(self.sources, self.iterables, strict=True)))


class IndexableDataset(Dataset):
    """Examples held in arrays or lists: a dictionary of them by source, or a single one, called ``data``.

    An array may be memory-mapped, as by ``np.load(path, mmap_mode="r")``. ``start`` and ``stop`` keep a slice of
    the examples. Each source is also an attribute.

    >>> dataset = IndexableDataset({"x": np.arange(5) * 10, "name": list("abcde")})
    >>> dataset.get_data(request=[3, 0])
    (array([30,  0]), ['d', 'a'])
    """

    def __init__(self, indexables: Any, start: int | None = None, stop: int | None = None, **kwargs: Any) -> None:
        named = _named(indexables, self.provides_sources)
        self.provides_sources = tuple(named)
        super().__init__(**kwargs)
        for source in self.sources:
            if not isinstance(named[source], Sized) or not hasattr(named[source], "__getitem__"):
                raise TypeError(
                    f"The source {source!r} is a {type(named[source]).__name__}, which cannot be indexed. "
                    "Pass an array or a list, or use IterableDataset."
                )
        whole = start is None and stop is None
        chosen = [named[source] if whole else named[source][start:stop] for source in self.sources]
        # A plain view of a memory map is quicker to index, and its batches do not pose as files.
        self.indexables = [np.asarray(values) if isinstance(values, np.memmap) else values for values in chosen]
        self.start, self.stop = start, stop
        self.example_iteration_scheme = SequentialExampleScheme(self.num_examples)

    def __getattr__(self, name: str) -> Any:
        if "indexables" in vars(self) and name != "_sources" and name in self.sources:
            return self.indexables[self.sources.index(name)]
        raise AttributeError(f"{type(self).__name__} has no attribute or source {name!r}.")

    @property
    def num_examples(self) -> int:
        return _length(self.indexables[0])

    def get_data(self, state: Any = None, request: Any = None) -> tuple[Any, ...]:
        if state is not None or request is None:
            raise ValueError(
                "An IndexableDataset needs requests. Give its stream an iteration_scheme, such as "
                f"SequentialScheme({self.num_examples}, batch_size)."
            )
        if type(request) is not np.ndarray or request.dtype.kind == "b":
            if isinstance(request, Integral | slice):
                return tuple([values[request] for values in self.indexables])
            request = np.asarray(request, dtype=None if len(request) else np.intp)
            request = np.arange(self.num_examples)[request] if request.dtype.kind == "b" else request
        return tuple([_rows(values, request) for values in self.indexables])

    def accept_scheme(self, scheme: IterationScheme | None) -> bool:
        if type(self).get_data is not IndexableDataset.get_data:
            return False
        if isinstance(scheme, BatchSizeScheme):
            raise ValueError(
                f"{type(scheme).__name__} requests batch sizes, but an IndexableDataset needs indices. "
                "Use SequentialScheme or ShuffledScheme."
            )
        indices: Any = getattr(scheme, "indices", ())
        last = (indices[-1] if type(indices) is range else np.max(indices)) if len(indices) else -1
        if last >= self.num_examples:
            raise ValueError(
                f"{type(scheme).__name__} visits example {last}, but the dataset has only {self.num_examples}. "
                "Give the scheme dataset.num_examples."
            )
        return True

    def fingerprint(self) -> dict[str, Any]:
        return describe_data(dict(zip(self.sources, self.indexables, strict=True)))


class Column(ABC):
    """A source that is read from a file, a batch of rows at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def take(self, indices: np.ndarray) -> np.ndarray:
        """The rows at these indices, which may repeat and come in any order."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Integral):
            return self.take(np.array([index]))[0]
        return self.take(np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index))


def split_names(which_sets: Sequence[str], available: Sequence[str], owner: str) -> tuple[str, ...]:
    if isinstance(which_sets, str):
        raise TypeError(f"which_sets is a tuple of names. Write ({which_sets!r},) instead of {which_sets!r}.")
    if not which_sets or len(set(which_sets)) < len(which_sets) or not set(which_sets) <= set(available):
        raise ValueError(
            f"which_sets is {tuple(which_sets)}, but must name some splits of {owner}: {tuple(available)}."
        )
    return tuple(which_sets)


def checked_subset(subset: Any, count: int) -> Any:
    """A slice or an array of indices within ``count`` examples. None stands for all of them."""
    if subset is None:
        return slice(None)
    if isinstance(subset, slice):
        fits = all(end is None or abs(end) <= count for end in (subset.start, subset.stop))
    else:
        subset = np.asarray(subset)
        fits = subset.ndim == 1 and subset.dtype.kind in "iu" and ((subset >= 0) & (subset < count)).all()
    if not fits:
        raise ValueError(f"subset must be a slice or a list of indices within the {count} examples, not {subset}.")
    return subset


def _rows(values: Any, indices: np.ndarray) -> Any:
    if isinstance(values, np.ndarray):
        # take is the faster of the two, but would first copy the whole of a strided array.
        return values.take(indices, 0) if values.flags.c_contiguous else values[indices]
    if isinstance(values, Column):
        return values.take(indices)
    if hasattr(values, "iloc"):  # Plain indexing of a pandas object goes by label.
        return values.iloc[indices].to_numpy()
    return [values[index] for index in indices.tolist()]
