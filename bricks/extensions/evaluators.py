"""Aggregating named channels over batches, and over a whole data stream."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
from toolz import groupby

from bricks import tensor as T
from bricks.algorithms.base import Updates, as_updates
from bricks.algorithms.feeding import Feed
from bricks.algorithms.state import state_by_key
from bricks.compile import function
from bricks.data import as_stream
from bricks.extensions.aggregation import Folds, MonitoredQuantity, aggregator_for
from bricks.graph import ComputationGraph, Variable, shared
from bricks.loop.lockstep import Marked, require_same_stream


class Channels:
    """Variables and quantities by name, with what a compiled function must do on each batch to aggregate them.

    The function applies ``updates``, and the values of ``requires``, if there are any, go to ``aggregate``.
    ``record_name`` gives the full name of a channel, which its shared variables bear.
    """

    def __init__(self, variables: Iterable[Any], record_name: Callable[[str], str] = str) -> None:
        self._by_name = by_name(variables)
        self.names, self.variables = list(self._by_name), list(self._by_name.values())
        self._quantities = {
            name: aggregator_for(x) if isinstance(x, Variable) else x for name, x in self._by_name.items()
        }
        # Each channel counts its own batches, since one may join a run that is under way.
        self._batches = {name: shared(0, "batches") for name in self.names}
        self._streamed = [q for q in self._quantities.values() if q.requires or not q.accumulation_updates]
        self._updates: dict[str, Updates] = {}
        for name, quantity in self._quantities.items():
            quantity.name, batches = name, self._batches[name]
            updates = self._updates[name] = [(batches, batches + 1), *quantity.accumulation_updates]
            for key, target in state_by_key(target for target, _ in updates).items():
                target.name, target.tag.per_rank = f"{record_name(name)}:{key}", True
        self.updates = [pair for updates in self._updates.values() for pair in updates]
        self.requires = _requirements(self._streamed)
        #: In a distributed run, the number of the current step. Values then wait in ``_kept`` for those of other ranks.
        self.clock: Callable[[], int] | None = None
        self._kept: list[tuple[int, tuple[np.ndarray, ...]]] = []

    def sources(self) -> dict[str, Sequence[Variable]]:
        """The variables that each channel is made from."""
        return {name: [x] if isinstance(x, Variable) else x.requires for name, x in self._by_name.items()}

    def add_to(self, algorithm: Any) -> None:
        """Make the aggregation part of an algorithm's step; of several steps, part of the one that suits a channel."""
        find_host = getattr(algorithm, "host_for", lambda variables: algorithm)
        sources = self.sources()
        for names in groupby(lambda name: id(find_host(sources[name])), self.names).values():
            host = find_host(sources[names[0]])
            host.add_updates([pair for name in names for pair in self._updates[name]])
            if streamed := [quantity for quantity in self._streamed if quantity.name in names]:
                callback = self.aggregate if streamed == self._streamed else partial(_aggregate, streamed)
                host.add_observer(_requirements(streamed), callback)

    def reset(self) -> None:
        self._kept = []
        for name, quantity in self._quantities.items():
            self._batches[name].set_value(0)
            quantity.initialize()

    def aggregate(self, *values: np.ndarray) -> None:
        if self.clock is None:
            _aggregate(self._streamed, *values)
        else:
            self._kept.append((self.clock(), values))

    def unmergeable(self) -> list[str]:
        """The channels with symbolic aggregations of the user's own, which do not say how two of them combine."""
        return [name for name, q in self._quantities.items() if q.accumulation_updates and not isinstance(q, Folds)]

    def share(self) -> dict[str, Any]:
        """What this rank has gathered since the last reset."""
        folds = {name: q.partial_results() for name, q in self._quantities.items() if isinstance(q, Folds)}
        return {
            "batches": {n: int(x.get_value()) for n, x in self._batches.items()},
            "folds": folds,
            "kept": self._kept,
        }

    def merge(self, shares: Sequence[dict[str, Any]], last: int, common: Collection[str] = ()) -> None:
        """Take in all ranks' batches, of which rank ``last`` had the latest. ``common`` channels count once."""
        for name, quantity in self._quantities.items():
            ordered = shares[:1] if name in common else [*shares[last + 1 :], *shares[: last + 1]]
            self._batches[name].set_value(sum(share["batches"][name] for share in ordered))
            parts = [share["folds"].get(name) for share in ordered if share["batches"][name]]
            if parts and isinstance(quantity, Folds):
                quantity.merge(parts)
        kept = [(step, rank, values) for rank, share in enumerate(shares) for step, values in share["kept"]]
        for _, rank, values in sorted(kept, key=lambda entry: entry[:2]):
            _aggregate(self._streamed, *values, leave_out=common if rank else ())
        self._kept = []

    def read(self) -> dict[str, Any]:
        """The value of each channel that has seen a batch since it was reset."""
        seen = [name for name, batches in self._batches.items() if batches.get_value(borrow=True)]
        return {name: self._quantities[name].get_aggregated_value() for name in seen}

    def release(self) -> None:
        """Drop the batches that were kept for variables. A user's quantity stays as it is, for them to look at."""
        for name, x in zip(self.names, self.variables, strict=True):
            if isinstance(x, Variable):
                self._quantities[name].initialize()

    def state_dict(self) -> dict[str, Any]:
        """By name, so that a resumed script may add or remove channels."""
        targets = {target for target, _ in self.updates}
        used = state_by_key([*(value for _, value in self.updates), *self.requires])
        return {
            "sums": {target.name: target.get_value() for target, _ in self.updates},
            # A checkpoint finds the state of these objects itself, and restores it in place.
            "quantities": {quantity.name: quantity for quantity in self._streamed},
            "kept": self._kept,
            "variables": {key: x for key, x in used.items() if x not in targets},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        same = list(state["quantities"]) == [quantity.name for quantity in self._streamed]
        self._kept = list(state.get("kept", ())) if same else []
        for target, _ in self.updates:
            saved = state["sums"].get(target.name)
            if saved is not None and saved.shape == target.dims:
                target.set_value(saved)


def _requirements(quantities: list[MonitoredQuantity]) -> list[Variable]:
    requires = [x for quantity in quantities for x in quantity.requires]
    return [T.constant(0)] if quantities and not requires else requires  # A function without results never calls back.


def _aggregate(quantities: list[MonitoredQuantity], *values: np.ndarray, leave_out: Collection[str] = ()) -> None:
    remaining = iter(values)
    for quantity in quantities:
        own = tuple(islice(remaining, len(quantity.requires)))
        if quantity.name not in leave_out:
            quantity.aggregate(*own)


def by_name(variables: Iterable[Any], last_wins: bool = False) -> dict[str, Any]:
    """Checked channels by their names, which must differ unless the last of a name wins."""
    if isinstance(variables, Variable | MonitoredQuantity):
        raise TypeError(f"The channels to monitor are a list. Write [{variables.name or 'variable'}].")
    found: dict[str, Any] = {}
    for x in variables:
        if not isinstance(x, Variable | MonitoredQuantity):
            hint = " Use its .channels." if hasattr(x, "channels") else ""
            raise TypeError(f"A channel is a symbolic variable or a MonitoredQuantity, and {x!r} is neither.{hint}")
        if not x.name:
            raise ValueError(f"The channel {x!r} has no name to be logged under. Give it one, as in x.copy('cost').")
        if x.name in found and not last_wins:
            raise ValueError(f"Two channels are called {x.name!r}. Rename one, as in x.copy('other_name').")
        found[x.name] = x
    return found


class DatasetEvaluator:
    """Aggregates variables and ``MonitoredQuantity`` objects over an epoch of a stream, in inference mode.

    ``updates`` are applied on each batch, for example to carry a recurrent state along. With ``averaging``, a
    ``ParameterAveraging``, its averages stand in for the parameters.

    >>> from bricks.data import DataStream, IndexableDataset, SequentialScheme
    >>> stream = DataStream(IndexableDataset({"x": np.arange(5)}), iteration_scheme=SequentialScheme(5, 2))
    >>> DatasetEvaluator([T.vector("x").mean().copy("mean")]).evaluate(stream)
    {'mean': 2.0}
    """

    unsaved_attributes = ("updates", "_step", "_givens")

    def __init__(self, variables: Iterable[Any], updates: Any = None, *, averaging: Any = None) -> None:
        self.updates, self._givens = as_updates(updates), None if averaging is None else averaging.averages
        self.channels = Channels(variables)
        # Through this, checkpoints find the variables that the updates carry from one evaluation to the next.
        self._updated = ComputationGraph(x for pair in self.updates for x in pair)

    def feed(self) -> Feed:
        """What a batch must supply."""
        return Feed([*(value for _, value in (*self.channels.updates, *self.updates)), *self.channels.requires])

    @cached_property
    def _step(self) -> tuple[Feed, Callable[..., list[np.ndarray]]]:
        updates, requires, feed = [*self.channels.updates, *self.updates], self.channels.requires, self.feed()
        options: dict[str, Any] = {"name": "evaluate", "training": False, "on_unused_input": "ignore"}
        return feed, function(feed.inputs, requires, updates, self._givens, **options)

    def evaluate(self, data_stream: Any, main_loop: Any = None) -> dict[str, Any]:
        """The value of each channel, by name. If none depends on data, the stream is not read and may be ``None``.

        Given a distributed ``main_loop``, its ranks must all make this call, and share the batches out if they can.
        """
        feed, channels = self._step[0], self.channels
        epoch = as_stream(data_stream).get_epoch_iterator(as_dict=True) if feed.inputs else iter([{}])
        if main_loop is None or main_loop.team is None:
            self._run(epoch)
        elif self.updates or channels.unmergeable() or not feed.inputs:
            main_loop.apart(partial(self._run, epoch))
        else:
            shares = main_loop.apart(partial(self._run_share, epoch, main_loop.rank, main_loop.ranks))
            lengths, marks, gathered = zip(*shares, strict=True)
            require_same_stream("The stream to evaluate on", lengths, marks)
            channels.merge(gathered, last=(lengths[0] - 1) % main_loop.ranks)
        if not (results := channels.read()) and channels.names:
            raise ValueError(f"The stream has no batches to evaluate {channels.names} on. Check that it is not empty.")
        channels.release()
        return results

    def _run(self, batches: Iterable[Any]) -> None:
        feed, step = self._step
        self.channels.reset()
        for batch in batches:
            feed.check(batch)
            if values := step(*feed.select(batch)):
                self.channels.aggregate(*values)

    def _run_share(self, epoch: Iterator[Any], rank: int, ranks: int) -> tuple[int, int, dict[str, Any]]:
        marked = Marked(epoch)

        def own_batches() -> Iterator[Any]:
            marked.skip(rank)
            for batch in marked:
                yield batch
                marked.skip(ranks - 1)

        self.channels.clock = itertools.count().__next__
        try:
            self._run(own_batches())
            return marked.position, marked.mark, self.channels.share()
        finally:
            self.channels.clock = None
