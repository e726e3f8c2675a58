"""Algorithms that apply a fixed list of updates to each batch, in one compiled call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.compile import function
from bricks.core import is_maintained, parameter_path
from bricks.core.freezing import Freezing
from bricks.graph import PARAMETER, ComputationGraph, RangeError, SharedVariable, Variable, get_brick, has_roles
from bricks.graph.elementwise import promoted
from bricks.serialization.messages import notify

from .feeding import Feed, checked_policy
from .state import state_by_key

Updates = list[tuple[SharedVariable, Variable]]
#: Makes further updates from the new values of the parameters.
Follower = Callable[[dict[SharedVariable, Variable]], Updates]
_STALE = -1
NOT_FINITE = "The cost is NaN or infinite."


def as_updates(updates: Any) -> Updates:
    """A dictionary or a list of pairs as a list of (shared variable, symbolic new value)."""
    pairs = []
    for pair in updates.items() if isinstance(updates, Mapping) else updates or ():
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], SharedVariable)):
            raise TypeError(f"Updates are a list of (shared variable, new value) pairs, and {pair!r} is not one.")
        pairs.append((pair[0], pair[1] if isinstance(pair[1], Variable) else promoted(pair)[1]))
    return pairs


def only_if(condition: Variable, updates: Updates) -> Updates:
    """Updates that change nothing unless a scalar is true."""
    return [(target, T.switch(condition, value, target)) for target, value in updates]


def report_stale(statistics: Iterable[SharedVariable], updates: Updates) -> None:
    """Give notice of the running statistics that training neither uses nor updates."""
    updated = dict(updates)
    if paths := sorted({get_brick(x).path for x in statistics if x not in updated}):
        notify(
            f"This algorithm does not train {', '.join(paths)}. It normalises by each batch there, but leaves the "
            "running statistics that inference uses. Unless another algorithm trains that part, freeze() it first."
        )


class TrainingAlgorithm(ABC):
    """What ``MainLoop`` drives."""

    @abstractmethod
    def initialize(self) -> None:
        """Get ready for the first batch."""

    @abstractmethod
    def process_batch(self, batch: Mapping[str, Any]) -> None:
        """Learn from a dictionary of sources."""

    def finish_epoch(self) -> None:  # noqa: B027 (optional)
        """Complete whatever waits for more batches, since the epoch has no more."""


class UpdatesAlgorithm(TrainingAlgorithm):
    """Applies ``updates``, and those that their graphs carry, in training mode. A batch that fails changes nothing.

    Inputs are fed from the sources of the same names. ``on_unused_sources`` is ``"raise"``, ``"warn"`` or
    ``"ignore"``. ``function_kwargs`` go to ``function``. ``parameters`` are those that it trains, by default the
    updated variables that have that role. Running statistics are maintained only for their bricks.

    >>> from bricks import shared, tensor as T
    >>> total = shared(0.0, name="total")
    >>> algorithm = UpdatesAlgorithm([(total, total + T.vector("x").sum())])
    >>> algorithm.process_batch({"x": [1, 2]})
    >>> float(algorithm.state_variables()["total"].get_value())
    3.0
    """

    unsaved_attributes: tuple[str, ...] = (
        *("updates", "parameters", "inputs", "function", "function_kwargs"),
        *("carried", "observers", "_feed", "_select", "_source_count", "freezing", "unmaintained"),
    )

    def __init__(
        self,
        updates: Any = None,
        function_kwargs: Mapping[str, Any] | None = None,
        on_unused_sources: str = "raise",
        *,
        parameters: Iterable[SharedVariable] | None = None,
        theano_func_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.function_kwargs = dict(function_kwargs or theano_func_kwargs or {})
        self.on_unused_sources = checked_policy(on_unused_sources)
        self.updates: Updates = []
        #: The variables whose updates came with a graph, and may be replaced.
        self.carried: set[Variable] = set()
        self.observers: dict[Callable[..., None], list[Variable]] = {}
        # The number of sources in a batch that has passed the checks, so that most batches skip them.
        self._source_count = _STALE
        pairs = as_updates(updates)
        self.parameters = [x for x, _ in pairs if has_roles(x, [PARAMETER])] if parameters is None else [*parameters]
        self.freezing = Freezing([value for _, value in pairs])
        #: The running statistics of bricks that are neither trained nor frozen.
        self.unmaintained: list[SharedVariable] = []
        self.add_updates(pairs)

    def add_updates(self, updates: Any) -> None:
        """Make more updates part of the step. One for a variable that the graph itself updates takes its place."""
        merged, carried = dict(self.updates), set(self.carried)
        pairs = as_updates(updates)
        for target, value in pairs:
            if merged.get(target, value) is not value and target not in carried:
                raise ValueError(f"{target!r} is updated twice. Combine the two updates into one expression.")
            merged[target] = value
            carried.discard(target)
        self.updates, self.carried = list(merged.items()), carried
        self.add_carried_updates([value for _, value in pairs])

    def add_carried_updates(self, outputs: Iterable[Variable]) -> None:
        """Add the updates that the annotations of a graph bring, such as those of running statistics."""
        present, trained = dict(self.updates), set(self.parameters)
        for target, value in as_updates(ComputationGraph(outputs).updates):
            if target not in present and is_maintained(target, trained):
                self.updates.append(self._carry(target, value))
                self.carried.add(target)
            elif target not in present and not self.freezing.frozen.get(get_brick(target), True):
                self.unmaintained.append(target)
        self._source_count = _STALE

    def _carry(self, target: SharedVariable, value: Variable) -> tuple[SharedVariable, Variable]:
        return target, value

    def follow_parameters(self, follower: Follower) -> None:
        """Whenever the parameters move, also apply the updates ``follower({parameter: its new value})``."""
        new = dict(self.updates)
        self.add_updates(follower({parameter: new.get(parameter, parameter) for parameter in self.parameters}))

    def host_for(self, variables: Sequence[Variable]) -> UpdatesAlgorithm:
        """The algorithm whose step should compute these variables for a monitor."""
        return self

    def add_observer(self, variables: Sequence[Variable], callback: Callable[..., None]) -> None:
        """After each step, call ``callback`` with the values that the step computed for these variables."""
        self.observers[callback] = list(variables)
        self.add_carried_updates(variables)

    def state_variables(self) -> dict[str, SharedVariable]:
        """Every shared variable that the step reads or writes, under keys that later updates leave unchanged."""
        return state_by_key([*self.parameters, *(x for pair in self.updates for x in pair), *self._read()])

    def _observed(self) -> list[Variable]:
        return [x for variables in self.observers.values() for x in variables]

    def _read(self) -> list[Variable]:
        """What a batch is needed for, besides the updates."""
        return self._observed()

    def initialize(self) -> None:
        """Compile the step, which is then ``self.function``."""
        feed = Feed([*(value for _, value in self.updates), *self._read()])
        options: dict[str, Any] = {"name": "step", "training": True, "on_unused_input": "ignore"} | self.function_kwargs
        self.freezing.require_heeded()
        report_stale(self.unmaintained, self.updates)
        with self.freezing.applied():
            self.function = self._compile(feed.inputs, options)
        self.inputs, self._feed, self._select = feed.inputs, feed, feed.select
        self._source_count = len(set(feed.names))

    def _compile(self, inputs: list[Variable], options: dict[str, Any]) -> Any:
        return function(inputs, self._observed(), self.updates, **options)

    def process_batch(self, batch: Mapping[str, Any]) -> None:
        """Take one step. It is compiled first if that is still to do."""
        if len(batch) != self._source_count:
            self._admit(batch)
        try:
            arguments = self._select(batch)
        except (LookupError, TypeError):
            self._feed.check(batch)
            raise
        self.freezing.require_heeded()
        try:
            observed = self.function(*arguments)
        except RangeError as error:
            if NOT_FINITE in str(error):
                self._blame_earlier_step()
            raise
        if observed:
            values = iter(observed)
            for callback, variables in self.observers.items():
                callback(*islice(values, len(variables)))

    def _blame_earlier_step(self) -> None:
        trained = [x for x, _ in self.updates if x in self.parameters or has_roles(x, [PARAMETER])]
        if spoilt := [parameter_path(x) or repr(x) for x in trained if not np.isfinite(x.get_value(borrow=True)).all()]:
            raise RangeError(
                f"{NOT_FINITE} So is {', '.join(spoilt)}, since before this batch. An earlier step had a finite cost "
                "but not a finite gradient or update, as for a square root or a norm at 0. Add an epsilon there, lower "
                "the learning rate, or add RemoveNotFinite() to the step rule. The last checkpoint stays as it is."
            )

    def _admit(self, batch: Mapping[str, Any]) -> None:
        if self._source_count == _STALE:
            self.initialize()
        self._feed.check(batch)
        self._feed.report_unused(batch, self.on_unused_sources)
        self._source_count = len(batch)
