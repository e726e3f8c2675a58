"""Iteration schemes: which examples each request to a dataset asks for, and in what order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Integral
from operator import length_hint
from typing import Any

import numpy as np

from bricks.data.generators import as_generator, next_seed
from bricks.data.iterators import Cursor, EpochIterator
from bricks.serialization import sample_digest


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def _indices(examples: int | Iterable[int]) -> Any:
    if not isinstance(examples, Iterable):
        return range(whole_number("examples", examples, 0))
    indices = np.array(examples if isinstance(examples, np.ndarray) else list(examples))
    if indices.ndim != 1 or (indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0)):
        raise ValueError(
            "examples must be a count or a flat sequence of indices from 0 up, "
            f"not {indices.dtype} values of shape {indices.shape} starting {indices.ravel()[:3].tolist()}."
        )
    return indices.astype(np.intp, copy=False)


class IndexRequests(EpochIterator):
    """The requests of one epoch. A seed fixes their order and a position counts the examples handed out."""

    jumps = True

    def __init__(self, indices: Any, batch_size: int | None, seed: int | None = None, sort: bool = False) -> None:
        self.indices, self.batch_size, self.seed, self.sort = indices, batch_size, seed, sort
        self.position, self.count = 0, len(indices)
        #: Datasets that index arrays set this, to get arrays instead of lists.
        self.as_arrays = False

    @cached_property
    def order(self) -> np.ndarray:
        indices = self.indices
        order = np.arange(indices.start, indices.stop, indices.step) if type(indices) is range else np.array(indices)
        if self.seed is not None:
            np.random.default_rng(self.seed).shuffle(order)
        return order

    def __next__(self) -> Any:
        start = self.position
        if start >= self.count:
            raise StopIteration
        if self.batch_size is None:
            self.position += 1
            return int(self.order[start])
        self.position += self.batch_size
        request = self.order[start : self.position]
        if self.sort:
            request.sort()
        return request if self.as_arrays else request.tolist()

    def __length_hint__(self) -> int:
        return len(range(self.position, self.count, self.batch_size or 1))

    def skip(self, count: int) -> int:
        count = min(count, length_hint(self))
        self.position += count * (self.batch_size or 1)
        return count

    def take(self, count: int) -> list[Any]:
        if self.batch_size is not None:
            return super().take(count)
        start = self.position
        return self.order[start : start + self.skip(count)].tolist()

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed, "position": self.position, "batch_size": self.batch_size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seed, self.position = state["seed"], state["position"]
        self.batch_size = state.get("batch_size", self.batch_size)
        vars(self).pop("order", None)


class IterationScheme(ABC):
    """Makes the requests of each epoch. ``requests_examples`` says whether one request is an example or a batch."""

    requests_examples: bool

    @abstractmethod
    def get_request_iterator(self) -> Iterator[Any]:
        """The requests of a new epoch."""


class BatchSizeScheme(IterationScheme):
    """A scheme whose requests are batch sizes."""

    requests_examples = False


class _OverIndices(IterationScheme):
    unsaved_attributes: tuple[str, ...] = ("indices", "sorted_indices")

    def __init__(self, examples: int | Iterable[int]) -> None:
        self.indices = _indices(examples)

    def fingerprint(self) -> dict[str, Any]:
        """What must be the same for a run to resume."""
        return {
            "number of examples": len(self.indices),
            "sample of indices": sample_digest(self.indices),
            "batch size": getattr(self, "batch_size", None),
            "shuffling": hasattr(self, "rng"),
        }


class BatchScheme(_OverIndices):
    """A scheme whose requests are lists of indices. ``examples`` is a count or the indices to visit."""

    requests_examples = False

    def __init__(self, examples: int | Iterable[int], batch_size: int) -> None:
        super().__init__(examples)
        self.batch_size = whole_number("batch_size", batch_size, 1)


class IndexScheme(_OverIndices):
    """A scheme whose requests are single indices. ``examples`` is a count or the indices to visit."""

    requests_examples = True


class SequentialScheme(BatchScheme):
    """Batches in order. The last one may be short.

    >>> list(SequentialScheme(5, batch_size=2).get_request_iterator())
    [[0, 1], [2, 3], [4]]
    """

    def get_request_iterator(self) -> Iterator[list[int]]:
        return IndexRequests(self.indices, self.batch_size)


class ShuffledScheme(BatchScheme):
    """Batches in a new random order each epoch. The last one may be short.

    ``rng`` is a NumPy generator or a seed, by default ``config.seed``. ``sorted_indices`` sorts within each batch.
    """

    def __init__(
        self, examples: int | Iterable[int], batch_size: int, rng: Any = None, sorted_indices: bool = False
    ) -> None:
        super().__init__(examples, batch_size)
        self.rng, self.sorted_indices = as_generator(rng), sorted_indices

    def get_request_iterator(self) -> Iterator[list[int]]:
        return IndexRequests(self.indices, self.batch_size, next_seed(self.rng), self.sorted_indices)


class SequentialExampleScheme(IndexScheme):
    """Single examples in order."""

    def get_request_iterator(self) -> Iterator[int]:
        return Cursor(self.indices) if type(self.indices) is range else IndexRequests(self.indices, None)


class ShuffledExampleScheme(IndexScheme):
    """Single examples in a new random order each epoch. ``rng`` is a NumPy generator or a seed."""

    def __init__(self, examples: int | Iterable[int], rng: Any = None) -> None:
        super().__init__(examples)
        self.rng = as_generator(rng)

    def get_request_iterator(self) -> Iterator[int]:
        return IndexRequests(self.indices, None, next_seed(self.rng))


class _SizeRequests(Cursor):
    """Counts to ``total`` in steps of ``batch_size``, or for ever if it is None."""

    def __init__(self, batch_size: int, total: int | None) -> None:
        super().__init__(range(total or 0, 0, -batch_size))
        self.batch_size, self.endless = batch_size, total is None

    def __next__(self) -> int:
        return self.batch_size if self.endless else min(self.batch_size, super().__next__())

    def skip(self, count: int) -> int:
        return count if self.endless else super().skip(count)


class ConstantScheme(BatchSizeScheme):
    """Asks for ``batch_size`` examples: ``times`` times, until ``num_examples`` are reached, or for ever.

    >>> list(ConstantScheme(3, num_examples=7).get_request_iterator())
    [3, 3, 1]
    """

    def __init__(self, batch_size: int, num_examples: int | None = None, times: int | None = None) -> None:
        if num_examples is not None and times is not None:
            raise ValueError("ConstantScheme takes num_examples or times, not both.")
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.num_examples = None if num_examples is None else whole_number("num_examples", num_examples, 1)
        self.times = None if times is None else whole_number("times", times, 1)

    def get_request_iterator(self) -> Iterator[int]:
        return _SizeRequests(self.batch_size, self.times * self.batch_size if self.times else self.num_examples)
