"""Algorithms that apply a fixed list of updates to each batch, in one compiled call."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from bricks.compile import UnusedInputError, function
from bricks.graph import PARAMETER, ComputationGraph, SharedVariable, Variable, has_roles
from bricks.graph.elementwise import promoted

from .feeding import Feed
from .state import state_by_key

Updates = list[tuple[SharedVariable, Variable]]
_STALE = -1


def as_updates(updates: Any) -> Updates:
    """A dictionary or a list of pairs as a list of (shared variable, symbolic new value)."""
    pairs = []
    for pair in updates.items() if isinstance(updates, Mapping) else updates or ():
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], SharedVariable)):
            raise TypeError(f"Updates are a list of (shared variable, new value) pairs, and {pair!r} is not one.")
        pairs.append((pair[0], pair[1] if isinstance(pair[1], Variable) else promoted(pair)[1]))
    return pairs


class TrainingAlgorithm(ABC):
    """What ``MainLoop`` drives."""

    @abstractmethod
    def initialize(self) -> None:
        """Get ready for the first batch."""

    @abstractmethod
    def process_batch(self, batch: Mapping[str, Any]) -> None:
        """Learn from a dictionary of sources."""


class UpdatesAlgorithm(TrainingAlgorithm):
    """Applies ``updates``, and those that their graphs carry, in training mode. A batch that fails changes nothing.

    Inputs are fed from the sources of the same names. ``on_unused_sources`` is ``"raise"``, ``"warn"`` or
    ``"ignore"``. ``function_kwargs`` go to ``function``.

    >>> from bricks import shared, tensor as T
    >>> total = shared(0.0, name="total")
    >>> algorithm = UpdatesAlgorithm([(total, total + T.vector("x").sum())])
    >>> algorithm.process_batch({"x": [1, 2]})
    >>> float(algorithm.state_variables()["total"].get_value())
    3.0
    """

    unsaved_attributes: tuple[str, ...] = (
        *("updates", "parameters", "inputs", "function", "function_kwargs"),
        *("_carried", "_observers", "_feed", "_select", "_source_count"),
    )

    def __init__(
        self,
        updates: Any = None,
        function_kwargs: Mapping[str, Any] | None = None,
        on_unused_sources: str = "raise",
        *,
        theano_func_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if on_unused_sources not in ("raise", "warn", "ignore"):
            raise ValueError(f"on_unused_sources is 'raise', 'warn' or 'ignore', not {on_unused_sources!r}.")
        self.function_kwargs = dict(function_kwargs or theano_func_kwargs or {})
        self.on_unused_sources = on_unused_sources
        self.updates: Updates = []
        self._carried: set[Variable] = set()
        self._observers: dict[Callable[..., None], list[Variable]] = {}
        # The number of sources in a batch that has passed the checks, so that most batches skip them.
        self._source_count = _STALE
        self.add_updates(updates)
        self.parameters = [x for x, _ in self.updates if has_roles(x, [PARAMETER])]

    def add_updates(self, updates: Any) -> None:
        """Make more updates part of the step. One for a variable that the graph itself updates takes its place."""
        merged, carried = dict(self.updates), set(self._carried)
        pairs = as_updates(updates)
        for target, value in pairs:
            if merged.get(target, value) is not value and target not in carried:
                raise ValueError(f"{target!r} is updated twice. Combine the two updates into one expression.")
            merged[target] = value
            carried.discard(target)
        self.updates, self._carried = list(merged.items()), carried
        self._add_carried_updates([value for _, value in pairs])

    def _add_carried_updates(self, outputs: Iterable[Variable]) -> None:
        """Add the updates that the annotations of a graph bring, such as those of running statistics."""
        present = dict(self.updates)
        new = [pair for pair in as_updates(ComputationGraph(outputs).updates) if pair[0] not in present]
        self.updates += new
        self._carried.update(target for target, _ in new)
        self._source_count = _STALE

    def add_observer(self, variables: Sequence[Variable], callback: Callable[..., None]) -> None:
        """After each step, call ``callback`` with the values that the step computed for these variables."""
        self._observers[callback] = list(variables)
        self._add_carried_updates(variables)

    def state_variables(self) -> dict[str, SharedVariable]:
        """Every shared variable that the step reads or writes, under keys that later updates leave unchanged."""
        return state_by_key([*self.parameters, *(x for pair in self.updates for x in pair), *self._observed()])

    def _observed(self) -> list[Variable]:
        return [x for variables in self._observers.values() for x in variables]

    def initialize(self) -> None:
        """Compile the step, which is then ``self.function``."""
        feed = Feed([*(value for _, value in self.updates), *self._observed()])
        options: dict[str, Any] = {"name": "step", "training": True, "on_unused_input": "ignore"} | self.function_kwargs
        self.function = function(feed.inputs, self._observed(), self.updates, **options)
        self.inputs, self._feed, self._select = feed.inputs, feed, feed.select
        self._source_count = len(set(feed.names))

    def process_batch(self, batch: Mapping[str, Any]) -> None:
        """Take one step. It is compiled first if that is still to do."""
        if len(batch) != self._source_count:
            self._admit(batch)
        try:
            arguments = self._select(batch)
        except (LookupError, TypeError):
            self._feed.check(batch)
            raise
        if observed := self.function(*arguments):
            values = iter(observed)
            for callback, variables in self._observers.items():
                callback(*islice(values, len(variables)))

    def _admit(self, batch: Mapping[str, Any]) -> None:
        if self._source_count == _STALE:
            self.initialize()
        self._feed.check(batch)
        unused = [source for source in batch if source not in self._feed.names]
        if unused and self.on_unused_sources != "ignore":
            message = (
                f"The batch has the sources {unused}, which the step does not use; its inputs are {self._feed.names}. "
                "Check the cost, leave them out of the stream, or pass on_unused_sources='ignore'."
            )
            if self.on_unused_sources == "raise":
                raise UnusedInputError(message)
            warnings.warn(message, stacklevel=3)
        self._source_count = len(batch)
