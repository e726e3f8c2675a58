"""Making a stream's items ahead of time, in worker processes.

Workers are forked for each epoch, so the stream in the main process stays where the epoch began. An epoch's position
is then only its seed and the number of items handed out, however far the workers have run ahead.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from operator import length_hint
from typing import Any

from bricks.data.datasets import Dataset
from bricks.data.generators import as_generator, next_number, next_seed, preserved, reseed
from bricks.data.iterators import EpochIterator, discard, jumps, require_reached, skip
from bricks.data.schemes import whole_number
from bricks.data.streams import AbstractDataStream, is_ours
from bricks.data.transformers import Transformer
from bricks.data.workers import Worker
from bricks.serialization import kinds, sample_digest
from bricks.serialization.capture import Capture
from bricks.serialization.messages import notify
from bricks.serialization.restore import Restore

_ITEM, _SKIPPED, _END = range(3)
_MAX_WORKERS = 128


class MultiProcessing(Transformer):
    """Makes up to ``max_store`` items ahead, in ``workers`` processes, or with none in this one.

    The items and their order do not depend on the number of workers: before each item, the random generators that
    the wrapped stream draws from are seeded from ``rng``, the epoch and the item's place. A stream that can only be
    read in order gets one worker.

    >>> from bricks.data import IterableDataset, Mapping
    >>> squares = Mapping(IterableDataset([1, 2, 3]).get_example_stream(), lambda data: (data[0] ** 2,))
    >>> list(MultiProcessing(squares, workers=2).get_epoch_iterator())
    [(1,), (4,), (9,)]
    """

    unsaved_attributes = ("max_store", "workers", "share", "_warned")
    #: ``(r, n)`` promises that only the items r, r + n, ... of an epoch are read. Workers do not make the others.
    share = (0, 1)
    _warned = False

    def __init__(
        self, data_stream: AbstractDataStream, max_store: int = 100, workers: int = 1, rng: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.max_store, self.workers = whole_number("max_store", max_store, 1), whole_number("workers", workers, 0)
        if workers > _MAX_WORKERS:
            raise ValueError(f"workers can be at most {_MAX_WORKERS}, not {workers}.")
        for stage in _stages(self.data_stream):
            if workers and isinstance(stage, Dataset) and stage.carries_state:
                raise ValueError(
                    f"The epochs of {type(stage).__name__} follow on from each other (it overrides next_epoch), "
                    "but workers last for one epoch. Pass workers=0, or make each epoch start afresh."
                )
        self.rng = as_generator(rng)
        self.inherit_axis_labels()

    def get_epoch_iterator(self, as_dict: bool = False) -> Iterator[Any]:
        iterator = super().get_epoch_iterator(as_dict)
        epoch = _Epoch(self.data_stream, self.child_epoch_iterator, next_seed(self.rng, "MultiProcessing"))
        if self.workers > 1 and not epoch.shared and not self._warned:
            self._warned = True
            notify(
                f"MultiProcessing uses one worker instead of {self.workers}, since its stream can only be read in "
                "order. Put it before any Filter, Unpack or BucketByLength, and read a dataset by index."
            )
        if self.workers:
            workers = min(self.workers, self.max_store) if epoch.shared else 1
            self.child_epoch_iterator = _InWorkers(epoch, workers, self.max_store // workers, self.share)
        else:
            self.child_epoch_iterator = _InProcess(epoch)
        return iterator

    def get_data(self, request: Any = None) -> Any:
        return next(self.child_epoch_iterator)

    def items_left(self, requests: Iterator[Any] | None) -> int:
        return length_hint(self.child_epoch_iterator)

    def skip_items(self, requests: Iterator[Any] | None, count: int) -> int | None:
        return skip(self.child_epoch_iterator, count)

    def close(self) -> None:
        if isinstance(self.child_epoch_iterator, _InWorkers):
            self.child_epoch_iterator.stop()
        super().close()


def _stages(stream: Any) -> list[Any]:
    """A stream with all the streams and datasets that it reads."""
    stages = [stream]
    for stage in stages:
        held = [getattr(stage, name, None) for name in ("data_stream", "dataset")]
        held += getattr(stage, "data_streams", ())
        stages += [part for part in held if part is not None and not any(part is other for other in stages)]
    return stages


def _users_generators(stream: Any) -> list[Any]:
    """The generators that a stream may draw from for an item. Our own stages use theirs only to open an epoch."""
    found = []
    for stage in _stages(stream):
        held = [v for v in getattr(stage, "__dict__", {}).values() if not (is_ours(stage) and kinds.is_generator(v))]
        found += [generator for value in (stage, *held) for generator in kinds.generators_within(value).values()]
    known = set(map(id, kinds.global_generators()))
    return list({id(generator): generator for generator in found if id(generator) not in known}.values())


class _Epoch:
    """An epoch of the wrapped stream, whose random numbers depend only on the number of the item being made."""

    def __init__(self, stream: Any, items: Iterator[Any], seed: int) -> None:
        self.stream, self.items, self.seed = stream, items, seed
        #: Whether several workers can each make some of the items.
        self.shared = jumps(items)
        self.length = length_hint(items)
        self._own = _users_generators(stream)
        self._keys = [next_number(generator) for generator in self._own]  # So the user's seeds still count.

    def generators(self) -> list[Any]:
        return [*self._own, *kinds.global_generators()]

    def make(self, index: int) -> Any:
        for generator, key in zip(self.generators(), itertools.chain(self._keys, itertools.count()), strict=False):
            reseed(generator, f"{self.seed} {index} {key}")
        return next(self.items)

    def advance(self, start: int, count: int) -> int:
        """Pass over ``count`` items, of which the first has the number ``start``. Returns how many there were."""
        return skip(self.items, count) if self.shared else discard(map(self.make, itertools.count(start)), count)

    def capture(self, copy: bool = False) -> tuple[Any, Capture]:
        """The attributes of the stream, without its random generators."""
        capture = Capture(self.generators(), copy=copy)
        return capture.tree(self.stream, "data_stream", graphs=False), capture


class _Position(EpochIterator):
    def __init__(self, epoch: _Epoch) -> None:
        self.epoch, self.position = epoch, 0

    def __length_hint__(self) -> int:
        return max(self.epoch.length - self.position, 0)

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.epoch.seed, "position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch.seed, self.position = state["seed"], state["position"]


class _InProcess(_Position):
    def __next__(self) -> Any:
        self.position += 1
        with preserved(self.epoch.generators()):
            return self.epoch.make(self.position - 1)

    def skip(self, count: int) -> int:
        with preserved(self.epoch.generators()):
            skipped = self.epoch.advance(self.position, count)
        self.position += skipped
        return skipped

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch.seed, count = state["seed"], state["position"] - self.position
        require_reached(self.skip(count), count)


class _InWorkers(_Position):
    """The workers start at the first read, so that they see what resuming and ``before_epoch`` have set."""

    def __init__(self, epoch: _Epoch, workers: int, slots: int, share: tuple[int, int]) -> None:
        super().__init__(epoch)
        self.count, self.slots, self.share = workers, slots, share if epoch.shared else (0, 1)
        self.workers: list[Worker] = []
        self._at_first_read: tuple[Any, Capture] | None = None

    def stop(self) -> None:
        while self.workers:
            self.workers.pop().stop()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stop()
        super().load_state_dict(state)
        # The loop has put the stream back to the epoch's first read, and will now bring it up to date.
        self._at_first_read = self.epoch.capture(copy=True) if self.position else None

    def __next__(self) -> Any:
        kind, item = self._receive()
        if kind == _SKIPPED:
            raise ValueError(f"Item {self.position - 1} is outside the share {self.share} of MultiProcessing.")
        if kind == _END:
            raise StopIteration
        return item

    def skip(self, count: int) -> int:
        return next((skipped for skipped in range(count) if self._receive()[0] == _END), count)

    def _owner(self, index: int) -> int:
        return index // self.share[1] % self.count

    def _receive(self) -> tuple[int, Any]:
        try:
            while len(self.workers) < self.count:
                self.workers.append(Worker(self._messages(len(self.workers)), self.slots))
            worker = self.workers[self._owner(self.position)]
            kind, value = worker.receive()
            if kind == _END:
                self._finish(value, [other for other in self.workers if other is not worker])
            else:
                self.position += 1
            return kind, value
        except BaseException:
            self.stop()  # A later read starts new workers at the same item.
            raise

    def _finish(self, changes: Any, others: list[Worker]) -> None:
        if any(worker.receive()[0] != _END for worker in others):
            raise ValueError("The workers of MultiProcessing disagree on the length of the epoch. Use workers=1.")
        self.stop()
        if changes is not None:
            tree, arrays, untouched = changes
            Restore(arrays, edited=untouched).value(tree, "data_stream", self.epoch.stream)

    def _messages(self, number: int) -> Iterator[tuple[int, Any]]:
        """What one worker sends. This runs in its process."""
        if self._at_first_read is not None:  # The first workers never saw what has changed since.
            tree, capture = self._at_first_read
            Restore(capture.arrays, overwrite=True).value(tree, "data_stream", self.epoch.stream)
        yield from self._some_items(number) if self.epoch.shared else self._all_items()

    def _all_items(self) -> Iterator[tuple[int, Any]]:
        """Every item, and then what making them has changed in the stream."""
        epoch = self.epoch
        before = _Attributes(epoch)
        with preserved(epoch.generators()):
            require_reached(epoch.advance(0, self.position), self.position)
            yield from ((_ITEM, item) for item in map(epoch.make, itertools.count(self.position)))
        after = _Attributes(epoch)
        untouched = {path for path, value in before.settings.items() if after.settings.get(path) == value}
        yield _END, None if after.changed_since(before) is None else (after.tree, after.arrays, untouched)

    def _some_items(self, number: int) -> Iterator[tuple[int, Any]]:
        """One worker's part of the items. The first may set things up, but the others must change nothing."""
        epoch, (rank, ranks) = self.epoch, self.share
        require_reached(epoch.advance(0, self.position), self.position)
        made, first = 0, None
        for index in itertools.count(self.position):
            if self._owner(index) != number or index % ranks != rank:
                if not epoch.advance(index, 1):
                    break
                if self._owner(index) == number:
                    yield _SKIPPED, None
                continue
            try:
                item = epoch.make(index)
            except StopIteration:
                break
            made += 1
            if made <= 2:
                first = _unchanged(first, epoch)
            yield _ITEM, item
        _unchanged(first, epoch)
        yield _END, None


class _Attributes:
    """The attributes of a stream at one moment."""

    def __init__(self, epoch: _Epoch) -> None:
        self.tree, capture = epoch.capture()
        self.arrays, self.settings = capture.arrays, capture.settings
        self.values = self.settings | {path: sample_digest(array) for path, array in self.arrays.items()}

    def changed_since(self, before: _Attributes) -> str | None:
        """The path of something that differs."""
        changed = (path for path, value in self.values.items() if before.values.get(path) != value)
        return next(changed, None if self.tree == before.tree else "data_stream")


def _unchanged(before: _Attributes | None, epoch: _Epoch) -> _Attributes:
    now = _Attributes(epoch)
    if before is not None and (path := now.changed_since(before)):
        raise ValueError(
            f"Making items changes {path} in a worker of MultiProcessing, and the change would be lost. Set "
            "independent_items = False on that stream to have it read in order, or list a cache in unsaved_attributes."
        )
    return now
