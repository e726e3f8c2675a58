"""Aggregating named channels over batches, and over a whole data stream."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.algorithms.base import Updates, as_updates
from bricks.algorithms.feeding import Feed
from bricks.algorithms.state import state_by_key
from bricks.compile import function
from bricks.extensions.aggregation import MonitoredQuantity, aggregator_for
from bricks.graph import ComputationGraph, Variable, shared


class Channels:
    """Variables and quantities by name, with what a compiled function must do on each batch to aggregate them.

    The function applies ``updates``, and the values of ``requires``, if there are any, go to ``aggregate``.
    ``record_name`` gives the full name of a channel, which its shared variables bear.
    """

    def __init__(self, variables: Iterable[Any], record_name: Callable[[str], str] = str) -> None:
        if isinstance(variables, Variable | MonitoredQuantity):
            raise TypeError(f"The channels to monitor are a list. Write [{variables.name or 'variable'}].")
        self.variables = list(variables)
        self.names = _names(self.variables)
        self._quantities = {
            name: aggregator_for(x) if isinstance(x, Variable) else x
            for name, x in zip(self.names, self.variables, strict=True)
        }
        # Each channel counts its own batches, since one may join a run that is under way.
        self._batches = {name: shared(0, "batches") for name in self.names}
        self._streamed = [q for q in self._quantities.values() if q.requires or not q.accumulation_updates]
        self.requires = [x for quantity in self._streamed for x in quantity.requires]
        self.updates: Updates = []
        for name, quantity in self._quantities.items():
            quantity.name, batches = name, self._batches[name]
            updates = [(batches, batches + 1), *quantity.accumulation_updates]
            for key, target in state_by_key(target for target, _ in updates).items():
                target.name = f"{record_name(name)}:{key}"
            self.updates += updates
        if self._streamed and not self.requires:
            self.requires = [T.constant(0)]  # A function that has no results does not call back.

    def reset(self) -> None:
        for name, quantity in self._quantities.items():
            self._batches[name].storage.fill(0)
            quantity.initialize()

    def aggregate(self, *values: np.ndarray) -> None:
        remaining = iter(values)
        for quantity in self._streamed:
            quantity.aggregate(*islice(remaining, len(quantity.requires)))

    def read(self) -> dict[str, Any]:
        """The value of each channel that has seen a batch since it was reset."""
        return {name: q.get_aggregated_value() for name, q in self._quantities.items() if self._batches[name].storage}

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
            "variables": {key: x for key, x in used.items() if x not in targets},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for target, _ in self.updates:
            saved = state["sums"].get(target.name)
            if saved is not None and saved.shape == target.dims:
                target.set_value(saved)


def _names(variables: list[Any]) -> list[str]:
    names: list[str] = []
    for x in variables:
        if not isinstance(x, Variable | MonitoredQuantity):
            raise TypeError(f"A channel is a symbolic variable or a MonitoredQuantity, and {x!r} is neither.")
        if not x.name:
            raise ValueError(f"The channel {x!r} has no name to be logged under. Give it one, as in x.copy('cost').")
        if x.name in names:
            raise ValueError(f"Two channels are called {x.name!r}. Rename one, as in x.copy('other_name').")
        names.append(x.name)
    return names


class DatasetEvaluator:
    """Aggregates variables and ``MonitoredQuantity`` objects over an epoch of a stream, in inference mode.

    ``updates`` are applied on each batch, for example to carry a recurrent state along.

    >>> from bricks.data import DataStream, IndexableDataset, SequentialScheme
    >>> stream = DataStream(IndexableDataset({"x": np.arange(5)}), iteration_scheme=SequentialScheme(5, 2))
    >>> DatasetEvaluator([T.vector("x").mean().copy("mean")]).evaluate(stream)
    {'mean': 2.0}
    """

    unsaved_attributes = ("updates", "_step")

    def __init__(self, variables: Iterable[Any], updates: Any = None) -> None:
        self.updates = as_updates(updates)
        self.channels = Channels(variables)
        # Through this, checkpoints find the variables that the updates carry from one evaluation to the next.
        self._updated = ComputationGraph(x for pair in self.updates for x in pair)

    @cached_property
    def _step(self) -> tuple[Feed, Callable[..., list[np.ndarray]]]:
        updates, requires = [*self.channels.updates, *self.updates], self.channels.requires
        feed = Feed([*(value for _, value in updates), *requires])
        return feed, function(feed.inputs, requires, updates, name="evaluate", training=False, on_unused_input="ignore")

    def evaluate(self, data_stream: Any) -> dict[str, Any]:
        """The value of each channel, by name. If none depends on data, the stream is not read and may be ``None``."""
        (feed, step), channels = self._step, self.channels
        if feed.inputs and not hasattr(data_stream, "get_epoch_iterator"):
            raise TypeError(f"The channels need {feed.names} from a DataStream, not a {type(data_stream).__name__}.")
        channels.reset()
        batches = 0
        for batch in data_stream.get_epoch_iterator(as_dict=True) if feed.inputs else [{}]:
            feed.check(batch)
            if values := step(*feed.select(batch)):
                channels.aggregate(*values)
            batches += 1
        if not batches:
            raise ValueError(f"The stream has no batches to evaluate {channels.names} on. Check that it is not empty.")
        results = channels.read()
        channels.release()
        return results
