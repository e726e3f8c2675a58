"""Extensions that write the values of channels to the log."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import combinations
from typing import Any

from bricks.algorithms.feeding import reachable_leaves
from bricks.data import as_stream
from bricks.extensions.aggregation import MonitoredQuantity
from bricks.extensions.base import SimpleExtension, TrainingExtension
from bricks.extensions.evaluators import Channels, DatasetEvaluator, by_name
from bricks.extensions.records import unknown
from bricks.graph import RANDOM_STATE, SharedVariable, has_roles
from bricks.loop import TrainingLog
from bricks.loop.lockstep import AT_WORK

_ON_CONFLICT = ("error", "keep_history", "overwrite")


class MonitoringExtension(TrainingExtension):
    """Logs records under their names, joined to ``prefix`` and ``suffix`` by underscores.

    A name that another monitor logs too is an error, unless ``on_conflict`` lets this one take it over: with
    ``"keep_history"`` the records so far stay in the log, and with ``"overwrite"`` they go.
    """

    SEPARATOR = "_"
    unsaved_attributes: tuple[str, ...] = ("prefix", "suffix", "variables", "on_conflict", "_given_up")
    #: The channels that this extension logs.
    variables: Iterable[Any] = ()
    on_conflict = "error"
    _given_up: frozenset[str] = frozenset()
    _has_overwritten = False

    def __init__(self, prefix: str | None = None, suffix: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.prefix, self.suffix = prefix, suffix

    def record_name(self, variable: Any) -> str:
        """The name in the log of a variable, a quantity or a channel's name."""
        name = variable if isinstance(variable, str) else variable.name
        return self.SEPARATOR.join(part for part in (self.prefix, name, self.suffix) if part)

    def _own_names(self) -> set[str]:
        return set(map(self.record_name, self.variables)) - self._given_up

    def logged_names(self) -> Collection[str] | None:
        return None if super().logged_names() is None else self._own_names()

    def add_records(self, log: TrainingLog, record_tuples: Iterable[tuple[str, Any]]) -> None:
        """Write (name, value) pairs to the current row."""
        if self.on_conflict == "overwrite" and not self._has_overwritten:
            for name in self._own_names():
                log.status.pop(f"best_{name}", None)
                for row in list(log.values()):
                    row.pop(name, None)
            self._has_overwritten = True
        row = log.current_row
        for name, value in record_tuples:
            if (full_name := self.record_name(name)) not in self._given_up:
                row[full_name] = value

    def _configure(self, variables: Iterable[Any], prefix: str | None, suffix: str | None, on_conflict: str) -> None:
        if on_conflict not in _ON_CONFLICT:
            raise ValueError(f"{self.name}: {unknown('choice for on_conflict', on_conflict, _ON_CONFLICT)}")
        self.prefix, self.suffix, self.on_conflict = prefix, suffix, on_conflict
        self.variables = list(by_name(variables, last_wins=on_conflict != "error").values())

    def _require_own_channels(self) -> None:
        members = [member for extension in self.main_loop.extensions for member in extension.members()]
        monitors = [member for member in members if isinstance(member, MonitoringExtension)]
        for first, second in combinations(monitors, 2):
            if clashes := sorted(first._own_names() & second._own_names()):
                if first.on_conflict == second.on_conflict == "error":
                    raise ValueError(
                        f"{first.name} and {second.name} both log {', '.join(map(repr, clashes))}. Give each monitor "
                        "its own prefix=, such as 'train' and 'valid', or let one take over with on_conflict=."
                    )
                loser = second if second.on_conflict == "error" else first
                loser._given_up = loser._given_up.union(clashes)
            # An evaluation would wipe what the quantity has gathered from the training batches.
            if isinstance(first, TrainingDataMonitoring) or isinstance(second, TrainingDataMonitoring):
                for x in first.variables:
                    if isinstance(x, MonitoredQuantity) and any(x is theirs for theirs in second.variables):
                        problem = f"{first.name} and {second.name} share the quantity {x.name!r}."
                        raise ValueError(f"{problem} Make one for each.")


class DataStreamMonitoring(SimpleExtension, MonitoringExtension):
    """Evaluates channels on an epoch of ``data_stream``, by default before the first epoch and after each one.

    With ``averaging``, a ``ParameterAveraging``, its averages stand in for the parameters.
    """

    collective = True
    unsaved_attributes = ("postponable", "_averaging", "_shared_noise")

    def __init__(
        self,
        variables: Iterable[Any],
        data_stream: Any,
        updates: Any = None,
        *,
        prefix: str | None = None,
        suffix: str | None = None,
        averaging: Any = None,
        on_conflict: str = "error",
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("after_epoch", True)
        kwargs.setdefault("before_first_epoch", True)
        super().__init__(**kwargs)
        self._configure(variables, prefix, suffix, on_conflict)
        self.data_stream, self._averaging = None if data_stream is None else as_stream(data_stream), averaging
        self._evaluator = DatasetEvaluator(self.variables, updates, averaging=averaging)
        # An evaluation that updates variables cannot be abandoned half-way.
        self.postponable = not self._evaluator.updates
        self._shared_noise: list[SharedVariable] = []

    def before_training(self) -> None:
        self._require_own_channels()
        if self._averaging is not None:
            self._averaging.require_in(self.main_loop)
        feed = self._evaluator.feed()
        if sources := getattr(self.data_stream, "sources", None):
            feed.check(dict.fromkeys(sources))
        if noise := {x for x in reachable_leaves(feed.results) if has_roles(x, [RANDOM_STATE])}:
            in_training: dict[str, Any] = getattr(self.main_loop.algorithm, "state_variables", dict)()
            self._shared_noise = [x for x in in_training.values() if x in noise]

    def do(self, which_callback: str, *args: Any) -> None:
        loop = self.main_loop
        # Training draws the same random numbers with this monitor as without it.
        states = [(x, x.get_value()) for x in self._shared_noise]
        try:
            self.add_records(loop.log, self._evaluator.evaluate(self.data_stream, loop).items())
        finally:
            for x, state in states:
                x.set_value(state)


class TrainingDataMonitoring(SimpleExtension, MonitoringExtension):
    """Aggregates channels inside the training step, and logs them for the batches since it last fired.

    Each batch's values are those from before its update. With no trigger given, it fires after each epoch.
    """

    collective = True
    unsaved_attributes = ("_common",)

    def __init__(
        self,
        variables: Iterable[Any],
        *,
        prefix: str | None = None,
        suffix: str | None = None,
        on_conflict: str = "error",
        **kwargs: Any,
    ) -> None:
        if kwargs.keys() <= {"name"}:
            kwargs["after_epoch"] = True
        super().__init__(**kwargs)
        self._configure(variables, prefix, suffix, on_conflict)
        self._channels = Channels(self.variables, self.record_name)

    def before_training(self) -> None:
        self._require_own_channels()
        algorithm, channels = self.main_loop.algorithm, self._channels
        for method in ["add_updates", *["add_observer"] * bool(channels.requires)]:
            if not hasattr(algorithm, method):
                raise TypeError(
                    f"{self.name} needs an algorithm with {method}, which {type(algorithm).__name__} lacks. "
                    "Derive it from UpdatesAlgorithm, or use DataStreamMonitoring."
                )
        if self.main_loop.team is not None:
            self._prepare_to_merge()
        channels.add_to(algorithm)
        channels.reset()

    def _prepare_to_merge(self) -> None:
        loop, channels = self.main_loop, self._channels
        if names := channels.unmergeable():
            raise ValueError(
                f"{self.name} cannot combine {names} over the ranks, since an AggregationScheme does not say how. "
                "Use the functions of aggregation, or a MonitoredQuantity."
            )
        channels.clock = lambda: loop.status["iterations_done"]
        self._common = {name for name, sources in channels.sources().items() if loop.algorithm.uses_gradients(sources)}

    def forget_batches(self) -> None:
        """Called when a run resumes with another number of ranks: the sums so far are those of rank 0 alone."""
        self._channels.reset()

    def do(self, which_callback: str, *args: Any) -> None:
        loop = self.main_loop
        if loop.team is not None:
            self._channels.merge(
                loop.team.gather(self._channels.share()), loop.status.get(AT_WORK, 1) - 1, self._common
            )
        self.add_records(loop.log, self._channels.read().items())
        self._channels.reset()
