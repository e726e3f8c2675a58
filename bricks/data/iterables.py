"""Any iterable of batches, such as a list, a generator or PyTorch's ``DataLoader``, as a stream."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from bricks.data.generators import get_states, preserved, set_states
from bricks.data.iterators import Counted, Unrepeatable, is_unrepeatable
from bricks.data.streams import AbstractDataStream, source_names
from bricks.data.workers import leave_signals_to
from bricks.serialization import describe_data, kinds
from bricks.serialization.messages import notify


def as_stream(data: Any) -> AbstractDataStream:
    """A stream as it is, or an ``IterableStream`` around an iterable.

    >>> as_stream([{"x": [1, 2]}, {"x": [3]}]).sources
    ('x',)
    """
    return data if hasattr(data, "get_epoch_iterator") else IterableStream(data)


class IterableStream(AbstractDataStream):
    """Each pass over ``iterable`` is an epoch. Its items are dictionaries, or tuples in the order of ``sources``.

    PyTorch's tensors become arrays. Without ``sources``, asking for them reads the first item.

    >>> list(IterableStream([(1, 2), (3, 4)], sources=("x", "y")).get_epoch_iterator(as_dict=True))
    [{'x': 1, 'y': 2}, {'x': 3, 'y': 4}]
    """

    holds_data = True
    _latest: Iterator[Any] | None = None

    def __init__(
        self, iterable: Iterable[Any], sources: Sequence[str] | None = None, produces_examples: bool = False
    ) -> None:
        if not isinstance(iterable, Iterable) or isinstance(iterable, str | bytes | Mapping | np.ndarray):
            raise TypeError(
                f"A {type(iterable).__name__} is not a data stream or an iterable of batches. "
                "Make a stream with DataStream(dataset, iteration_scheme=...)."
            )
        super().__init__()
        self.iterable = Unrepeatable(iterable) if is_unrepeatable(iterable) else iterable
        self.produces_examples, self._sources = produces_examples, None if sources is None else source_names(sources)
        # Checkpoints search these attributes for what changes from one epoch to the next.
        self._parts = [iterable, *(getattr(iterable, name, None) for name in _LOADER_PARTS if _is_loader(iterable))]
        self._torch = _TorchGenerators(iterable)
        holders = {f"_{name}": getattr(iterable, name) for name in _LOADER_PARTS if _is_loader(iterable)}
        for name, holder in (holders or {"_numbers": iterable}).items():
            cls: Any = type(holder)
            if hasattr(holder, "__dict__") and not isinstance(holder, kinds.CODE) and not kinds.is_resource(cls):
                setattr(self, name, _numbers_of(holder))
        if _is_loader(iterable) and getattr(iterable, "persistent_workers", False):
            notify(
                "The workers of this DataLoader keep state that cannot be saved, so a resumed run may get other "
                "batches. Pass persistent_workers=False to resume exactly."
            )

    @property
    def sources(self) -> tuple[str, ...]:  # type: ignore[override]
        if self._sources is None:
            if isinstance(self.iterable, Unrepeatable):
                first = self.iterable.peek()
            elif isinstance(self.iterable, Iterator):
                raise TypeError(
                    f"Looking for the sources of a {type(self.iterable).__name__} could lose its first item. "
                    "Name them: IterableStream(batches, sources=('features', 'targets'))."
                )
            else:
                with preserved(self.generators()):
                    first = list(islice(self.iterable, 1))
            if not first:
                raise ValueError("The iterable is empty, so its sources are unknown. Check that it has batches.")
            self._sources = tuple(self.named(first[0]))
        return self._sources

    def generators(self) -> list[Any]:
        """The random generators that the iterable may draw from."""
        torch, found = self._torch.generators(), kinds.generators_within(self._parts).values()
        return [*kinds.global_generators()[:2], *(other for other in found if other not in torch), *torch]

    def named(self, item: Any) -> dict[str, Any]:
        """An item as a dictionary of arrays."""
        sources = self._sources
        if isinstance(item, Mapping):
            if missing := [source for source in sources or () if source not in item]:
                raise ValueError(f"An item of the iterable has the keys {tuple(item)}, and lacks {missing[0]!r}.")
            return {source: _plain(item[source]) for source in sources or item}
        if sources is None:
            raise TypeError(
                f"An item of the iterable is a {type(item).__name__}, so its sources have no names. Yield "
                "dictionaries, or name them: IterableStream(batches, sources=('features', 'targets'))."
            )
        values = item if isinstance(item, tuple | list) else (item,)
        if len(values) != len(sources):
            raise ValueError(
                f"An item of the iterable has {len(values)} values, but the sources are {sources}. "
                "Yield a tuple with one value for each."
            )
        return dict(zip(sources, map(_plain, values), strict=True))

    def get_epoch_iterator(self, as_dict: bool = False) -> Iterator[Any]:
        return _Pass(self, None if as_dict else self.sources)

    def get_data(self, request: Any = None) -> Any:
        self._latest = self._latest or self.get_epoch_iterator()
        return next(self._latest)

    def reset(self) -> None:
        self._latest = None

    close = next_epoch = reset

    def fingerprint(self) -> dict[str, Any]:
        """What must be the same for a run to resume."""
        held = getattr(self.iterable, "dataset", None) if _is_loader(self.iterable) else None
        indices = getattr(held, "indices", None)  # Those of a Subset, which random_split makes.
        return {"length": _length(self.iterable), **describe_data({"batches": self.iterable, "indices": indices})}


class _Pass(Counted):
    """One epoch. A loader shuffles when its first item is read, so the generators are noted at that moment."""

    def __init__(self, stream: IterableStream, sources: Sequence[str] | None) -> None:
        items = _items(stream, sources)
        super().__init__(items)
        # A DataLoader that is collected as part of a cycle loses its queues first, and waits seconds for each worker.
        weakref.finalize(self, items.close)
        self.stream = stream
        self.start: list[Any] = []

    def __next__(self) -> Any:
        if not self.start:
            self.start = get_states(self.stream.generators())
        return super().__next__()

    def __length_hint__(self) -> int:
        return max(_length(self.stream.iterable) - self.position, 0)

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position, "generators": self.start}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_states(self.stream.generators(), state["generators"])
        super().load_state_dict(state)


def _items(stream: IterableStream, sources: Sequence[str] | None) -> Generator[Any, None, None]:
    for item in _started(stream.iterable):
        named = stream.named(item)
        yield named if sources is None else tuple(named.values())


def _started(iterable: Any) -> Iterable[Any]:
    """The workers of a ``DataLoader`` must outlive a signal to the whole job, or it raises before the run is saved."""
    if not _is_loader(iterable) or not iterable.num_workers:
        return iterable
    own = iterable.worker_init_fn
    iterable.worker_init_fn = partial(_start_worker, os.getpid(), own)
    try:
        return map(lambda item: item, iterable)  # noqa: C417 (this calls __iter__ now, and only once)
    finally:
        iterable.worker_init_fn = own


def _start_worker(parent: int, own: Any, number: int) -> None:
    leave_signals_to(parent)
    if own is not None:
        own(number)


class _TorchGenerators:
    """Puts the generators that PyTorch shuffles with into checkpoints."""

    holds_data = True

    def __init__(self, iterable: Any) -> None:
        holders = (iterable, iterable.sampler) if _is_loader(iterable) else ()
        self.own = [holder.generator for holder in holders if hasattr(getattr(holder, "generator", None), "get_state")]

    def generators(self) -> list[Any]:
        return [*self.own, *kinds.global_generators()[2:]]

    def state_dict(self) -> dict[str, Any]:
        return {"states": get_states(self.generators())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_states(self.generators(), state["states"])


class _Numbers:
    """Shows checkpoints the attributes of a user's iterable as those of a dataset: its counters, not its data."""

    holds_data = stands_in = True

    def __init__(self, iterable: Any) -> None:
        self.__dict__ = iterable.__dict__


def _numbers_of(holder: Any) -> _Numbers:
    unsaved = getattr(type(holder), "unsaved_attributes", ())
    return (type("_Numbers", (_Numbers,), {"unsaved_attributes": unsaved}) if unsaved else _Numbers)(holder)


_LOADER_PARTS = ("dataset", "sampler", "batch_sampler", "collate_fn")


def _is_loader(iterable: Any) -> bool:
    return isinstance(iterable, getattr(sys.modules.get("torch.utils.data"), "DataLoader", ()))


def _plain(value: Any) -> Any:
    torch = sys.modules.get("torch")
    return value.numpy(force=True) if torch and torch.is_tensor(value) else value


def _length(iterable: Any) -> int:
    with suppress(TypeError):  # A DataLoader has __len__ even if its dataset has none.
        return len(iterable)
    return 0
