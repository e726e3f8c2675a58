"""Making batches of examples and taking them apart: batching, sorting, bucketing and padding."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import length_hint
from typing import Any

import numpy as np

from bricks.config import config
from bricks.data.generators import as_generator, next_seed
from bricks.data.iterators import jumps, skip, take
from bricks.data.schemes import BatchScheme, IterationScheme, whole_number
from bricks.data.streams import AbstractDataStream, known_sources
from bricks.data.transformers import Transformer

#: The most that a checkpoint holds of the examples that wait in one transformer.
_SAVED_BYTES, _SAVED_OBJECTS = 2**24, 2**19


def stack(examples: Sequence[Any]) -> np.ndarray:
    """Examples as one array, or as a vector of objects if their shapes differ."""
    try:
        return np.array(examples)
    except ValueError:
        return np.fromiter(examples, object, len(examples))


def each_example(function: Callable[[np.ndarray, str], Any], batch: Any, source: str) -> np.ndarray:
    """``function`` of a whole batch, or of each example if their shapes differ."""
    if type(batch) is not np.ndarray:
        batch = stack(batch) if isinstance(batch, list | tuple) else np.asarray(batch)
    if not batch.dtype.hasobject or batch.ndim != 1:
        return function(batch, source)
    return np.fromiter((function(np.asarray(example), source) for example in batch), object, len(batch))


def _columns(examples: Sequence[Sequence[Any]]) -> tuple[np.ndarray, ...]:
    return tuple([stack(column) for column in zip(*examples, strict=True)])


def _examples(owner: Any, batch: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    if len(set(sizes := [len(values) for values in batch])) > 1:
        raise ValueError(f"{type(owner).__name__} was given a batch whose sources differ in size: {sizes}.")
    return zip(*batch, strict=True)


def _require(owner: Transformer, *, examples: bool) -> None:
    if owner.data_stream.produces_examples != examples:
        wanted, remedy = ("single examples", "Unpack") if examples else ("batches", "Batch")
        raise ValueError(f"{type(owner).__name__} needs a stream of {wanted}. Wrap its stream in {remedy} first.")
    labels = owner.inherit_axis_labels()
    if owner.produces_examples != examples:
        for source, axes in labels.items():
            labels[source] = ("batch", *axes) if examples else tuple(axis for axis in axes if axis != "batch")


class Batch(Transformer):
    """Gathers examples into batches of the sizes that ``iteration_scheme`` requests.

    With ``strictness=1`` a short last batch is dropped, and with 2 it is an error.

    >>> from bricks.data import ConstantScheme, IterableDataset
    >>> list(Batch(IterableDataset([1, 2, 3]).get_example_stream(), ConstantScheme(2)).get_epoch_iterator())
    [(array([1, 2]),), (array([3]),)]
    """

    def __init__(
        self, data_stream: AbstractDataStream, iteration_scheme: IterationScheme, strictness: int = 0, **kwargs: Any
    ) -> None:
        if getattr(iteration_scheme, "requests_examples", True) or isinstance(iteration_scheme, BatchScheme):
            raise TypeError(f"Batch needs a scheme of batch sizes, such as ConstantScheme(32), not {iteration_scheme}.")
        if strictness not in (0, 1, 2):
            raise ValueError(f"strictness must be 0, 1 or 2, not {strictness!r}.")
        super().__init__(data_stream, iteration_scheme=iteration_scheme, **kwargs)
        _require(self, examples=True)
        self.strictness = strictness

    def _is_batch(self, found: int, size: int) -> bool:
        if 0 < found < size and self.strictness == 2:
            raise ValueError(f"The last batch has {found} examples instead of {size}. Drop it with strictness=1.")
        return found == size or (found > 0 and self.strictness == 0)

    def get_data(self, request: Any = None) -> Any:
        examples = take(self.child_epoch_iterator, request)
        if not self._is_batch(len(examples), request):
            raise StopIteration
        return _columns(examples)

    def items_left(self, requests: Iterator[Any] | None) -> int:
        examples, size = length_hint(self.child_epoch_iterator), getattr(self.iteration_scheme, "batch_size", None)
        batches = 0 if size is None else examples // size if self.strictness else -(-examples // size)
        return min(filter(None, (batches, length_hint(requests))), default=0)

    def skip_items(self, requests: Any, count: int) -> int | None:
        if type(self).get_data is not Batch.get_data:
            return None
        skipped = 0
        for size in islice(requests, count):
            if not self._is_batch(skip(self.child_epoch_iterator, size), size):
                break
            skipped += 1
        return skipped

    def can_jump(self, requests: Iterator[Any] | None) -> bool:
        return type(self).get_data is Batch.get_data and jumps(requests) and jumps(self.child_epoch_iterator)


class _Waiting(deque[Any]):
    """Items that have been read and not yet handed on. If they cannot be saved, resuming reads the epoch again."""

    def state_dict(self) -> dict[str, Any] | None:
        return {"items": list(self)} if _is_small_and_plain(self) else None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.clear()
        self.extend(state["items"])


def _is_small_and_plain(items: Iterable[Any]) -> bool:
    size, found = 0, list(items)
    for item in found:
        if type(item) in (list, tuple) or (type(item) is np.ndarray and item.dtype == object and item.ndim):
            found.extend(item)
        elif type(item) is dict:
            found.extend(item.items())
        elif type(item) is np.ndarray and not item.dtype.hasobject:
            size += item.nbytes + 256
        elif type(item) in (str, bytes):
            size += len(item)
        elif type(item) not in (int, float, bool, type(None)) and not isinstance(item, np.generic):
            return False
        if size > _SAVED_BYTES or len(found) > _SAVED_OBJECTS:
            return False
    return True


class _Buffered(Transformer):
    """A transformer that makes several items at once."""

    epoch_attributes = ("_waiting",)
    _waiting: Any = None

    def get_epoch_iterator(self, as_dict: bool = False) -> Iterator[Any]:
        iterator = super().get_epoch_iterator(as_dict)
        self._waiting = _Waiting()
        return iterator

    def get_data(self, request: Any = None) -> Any:
        while not self._waiting:
            self._waiting.extend(self._next_items())
        return self._waiting.popleft()

    def _next_items(self) -> Iterable[Any]:
        raise NotImplementedError


class Unpack(_Buffered):
    """Hands out the examples of each batch one by one.

    >>> list(Unpack([{"x": [1, 2], "y": "ab"}]).get_epoch_iterator())
    [(1, 'a'), (2, 'b')]
    """

    def __init__(self, data_stream: AbstractDataStream, **kwargs: Any) -> None:
        super().__init__(data_stream, produces_examples=True, **kwargs)
        _require(self, examples=False)

    def _next_items(self) -> Iterable[Any]:
        return _examples(self, next(self.child_epoch_iterator))


class SortMapping:
    """A function for ``Mapping`` that sorts the examples of a batch by ``key(example)``.

    >>> SortMapping(lambda example: len(example[0]))((["bb", "a"], [0, 1]))
    (['a', 'bb'], [1, 0])
    """

    def __init__(self, key: Callable[[Any], Any], reverse: bool = False) -> None:
        self.key, self.reverse = key, reverse

    def __call__(self, batch: Sequence[Any]) -> tuple[Any, ...]:
        keys = [self.key(example) for example in _examples(self, batch)]
        order = sorted(range(len(keys)), key=keys.__getitem__, reverse=self.reverse)
        return tuple(v[order] if isinstance(v, np.ndarray) else [v[index] for index in order] for v in batch)


class ItemSeeds:
    """A random generator for each of an epoch's items, which does not depend on the items before it."""

    def __init__(self, owner: Any) -> None:
        self.seed, self.position = next_seed(owner.rng, type(owner).__name__), 0

    def next_generator(self) -> np.random.Generator:
        self.position += 1
        return np.random.default_rng([self.seed, self.position])

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed, "position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seed, self.position = state["seed"], state["position"]


class BucketByLength(_Buffered):
    """Makes batches of examples of similar length, so that little of each is padding.

    It reads ``pool_size`` batches' worth of examples, sorts them by ``key``, cuts them into batches and shuffles
    those. ``key`` is the name of a source, by default the first, or a function from an example to its length.
    ``max_tokens`` also keeps a batch's size times its greatest length within a limit.

    >>> from bricks.data import IterableDataset
    >>> words = IterableDataset(["a", "bbbb", "c", "ddd"]).get_example_stream()
    >>> sorted(batch.tolist() for (batch,) in BucketByLength(words, 2).get_epoch_iterator())
    [['a', 'c'], ['ddd', 'bbbb']]
    """

    epoch_attributes = ("_seeds",)
    _seeds: Any = None

    def __init__(
        self,
        data_stream: AbstractDataStream,
        batch_size: int,
        key: str | Callable[[Any], int] | None = None,
        pool_size: int = 50,
        max_tokens: int | None = None,
        rng: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, produces_examples=False, **kwargs)
        _require(self, examples=True)
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.pool_size = whole_number("pool_size", pool_size, 1)
        self.max_tokens = None if max_tokens is None else whole_number("max_tokens", max_tokens, 1)
        self.key = key if callable(key) else known_sources(self, None if key is None else [key], self.sources)[0]
        self.rng = as_generator(rng)

    def get_epoch_iterator(self, as_dict: bool = False) -> Iterator[Any]:
        iterator = super().get_epoch_iterator(as_dict)
        self._seeds = ItemSeeds(self)
        return iterator

    def items_left(self, requests: Iterator[Any] | None) -> int:
        unread = 0 if self.max_tokens else length_hint(self.child_epoch_iterator)
        return unread and len(self._waiting) + -(-unread // self.batch_size)

    def _lengths(self, pool: list[Any]) -> list[int]:
        if callable(self.key):
            return [self._guarded(self.key, example) for example in pool]
        position = self.sources.index(self.key)
        try:
            return [len(example[position]) for example in pool]
        except TypeError:
            raise TypeError(f"The examples of {self.key!r} have no length. Give BucketByLength another key.") from None

    def _next_items(self) -> Iterable[Any]:
        pool = take(self.child_epoch_iterator, self.batch_size * self.pool_size)
        if not pool:
            raise StopIteration
        lengths, limit = self._lengths(pool), self.max_tokens or float("inf")
        if max(lengths) > limit:
            raise ValueError(f"An example has length {max(lengths)}, above max_tokens. Filter it out, or raise that.")
        batches: list[list[Any]] = [[]]
        for index in sorted(range(len(pool)), key=lengths.__getitem__):
            size = len(batches[-1])
            if size == self.batch_size or (size + 1) * lengths[index] > limit:
                batches.append([])
            batches[-1].append(pool[index])
        return [_columns(batches[index]) for index in self._seeds.next_generator().permutation(len(batches))]


class Padding(Transformer):
    """Pads the sequences of each batch with zeros to the longest, and adds a source ``NAME_mask`` after each.

    ``mask_sources`` are the sources to pad, by default all. The results are batch × time, or with ``time_major``
    time × batch, as recurrent bricks take them.

    >>> batch = next(Padding([{"words": [[7], [8, 9]]}]).get_epoch_iterator(as_dict=True))
    >>> batch["words"].tolist(), batch["words_mask"].tolist()
    ([[7, 0], [8, 9]], [[1.0, 0.0], [1.0, 1.0]])
    """

    unsaved_attributes = ("mask_sources",)

    def __init__(
        self,
        data_stream: AbstractDataStream,
        mask_sources: Sequence[str] | None = None,
        mask_dtype: Any = None,
        time_major: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        _require(self, examples=False)
        given = self.data_stream.sources
        self.mask_sources, self.time_major = known_sources(self, mask_sources, given), time_major
        self.mask_dtype = np.dtype(config.floatX if mask_dtype is None else mask_dtype)
        self.sources = [name for s in given for name in ((s, f"{s}_mask") if s in self.mask_sources else (s,))]
        if time_major and "axis_labels" not in kwargs and self.axis_labels:
            labels = self.axis_labels.items()
            self.axis_labels = {s: (*a[1::-1], *a[2:]) if s in self.mask_sources else a for s, a in labels}

    def transform_batch(self, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        result: list[Any] = []
        for source, values in zip(self.data_stream.sources, batch, strict=True):
            result += self._padded(values, source) if source in self.mask_sources else [values]
        return tuple(result)

    def _padded(self, sequences: Any, source: str) -> list[np.ndarray]:
        sequences = sequences.tolist() if getattr(sequences, "dtype", None) == np.object_ else list(sequences)
        try:
            lengths = list(map(len, sequences))
            steps = _joined(sequences if all(lengths) else [sequence for sequence in sequences if len(sequence)])
            if steps.dtype.kind in "OSU":
                raise TypeError(f"they hold {steps.dtype}")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Padding needs the examples of {source!r} to be sequences of numbers that differ only in length "
                f"({error}). Name the sources to pad in mask_sources."
            ) from None
        mask = np.arange(max(lengths, default=0), dtype=np.int32) < np.array(lengths, np.int32)[:, None]
        if self.time_major:
            padded = np.zeros((*mask.T.shape, *steps.shape[1:]), steps.dtype)
            padded.swapaxes(0, 1)[mask] = steps
            return [padded, mask.T.astype(self.mask_dtype, order="C")]
        padded = np.zeros((*mask.shape, *steps.shape[1:]), steps.dtype)
        padded[mask] = steps
        return [padded, mask.astype(self.mask_dtype)]


def _joined(sequences: list[Any]) -> np.ndarray:
    if not sequences:
        return np.zeros(0, np.int64)  # Every other type can hold it.
    if isinstance(sequences[0], list | tuple):
        return np.array(list(chain.from_iterable(sequences)))
    return np.concatenate(sequences)
