"""Extensions that write the values of channels to the log."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from bricks.extensions.aggregation import MonitoredQuantity
from bricks.extensions.base import SimpleExtension, TrainingExtension
from bricks.extensions.evaluators import Channels, DatasetEvaluator
from bricks.loop import TrainingLog


class MonitoringExtension(TrainingExtension):
    """Logs records under their names, joined to ``prefix`` and ``suffix`` by underscores."""

    SEPARATOR = "_"
    unsaved_attributes: tuple[str, ...] = ("prefix", "suffix", "variables")
    #: The channels that this extension logs. No other in the main loop may log one under the same full name.
    variables: Iterable[Any] = ()

    def __init__(self, prefix: str | None = None, suffix: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.prefix, self.suffix = prefix, suffix

    def record_name(self, variable: Any) -> str:
        """The name in the log of a variable, a quantity or a channel's name."""
        name = variable if isinstance(variable, str) else variable.name
        return self.SEPARATOR.join(part for part in (self.prefix, name, self.suffix) if part)

    def add_records(self, log: TrainingLog, record_tuples: Iterable[tuple[str, Any]]) -> None:
        """Write (name, value) pairs to the current row."""
        row = log.current_row
        for name, value in record_tuples:
            row[self.record_name(name)] = value

    def logged_names(self) -> Collection[str] | None:
        others = super().logged_names()
        return None if others is None else [self.record_name(x) for x in self.variables]

    def _require_own_channels(self) -> None:
        own = set(map(self.record_name, self.variables))
        for other in (member for extension in self.main_loop.extensions for member in extension.members()):
            if not isinstance(other, MonitoringExtension) or other is self:
                continue
            if clashes := sorted(own.intersection(map(other.record_name, other.variables))):
                raise ValueError(
                    f"{self.name} and {other.name} both log {', '.join(map(repr, clashes))}. "
                    "Give each monitor its own prefix=, such as 'train' and 'valid'."
                )
            # An evaluation would wipe what the quantity has gathered from the training batches.
            for x in self.variables if isinstance(self, TrainingDataMonitoring) else ():
                if isinstance(x, MonitoredQuantity) and any(x is theirs for theirs in other.variables):
                    raise ValueError(f"{self.name} and {other.name} share the quantity {x.name!r}. Make one for each.")


class DataStreamMonitoring(SimpleExtension, MonitoringExtension):
    """Evaluates channels on an epoch of ``data_stream``, by default before the first epoch and after each one."""

    unsaved_attributes = ("postponable",)

    def __init__(
        self,
        variables: Iterable[Any],
        data_stream: Any,
        updates: Any = None,
        *,
        prefix: str | None = None,
        suffix: str | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("after_epoch", True)
        kwargs.setdefault("before_first_epoch", True)
        super().__init__(**kwargs)
        self.prefix, self.suffix, self.data_stream = prefix, suffix, data_stream
        self._evaluator = DatasetEvaluator(variables, updates)
        self.variables = self._evaluator.channels.variables
        # An evaluation that updates variables cannot be abandoned half-way.
        self.postponable = not self._evaluator.updates

    def before_training(self) -> None:
        self._require_own_channels()

    def do(self, which_callback: str, *args: Any) -> None:
        self.add_records(self.main_loop.log, self._evaluator.evaluate(self.data_stream).items())


class TrainingDataMonitoring(SimpleExtension, MonitoringExtension):
    """Aggregates channels inside the training step, and logs them for the batches since it last fired.

    Each batch's values are those from before its update. With no trigger given, it fires after each epoch.
    """

    def __init__(
        self, variables: Iterable[Any], *, prefix: str | None = None, suffix: str | None = None, **kwargs: Any
    ) -> None:
        if kwargs.keys() <= {"name"}:
            kwargs["after_epoch"] = True
        super().__init__(**kwargs)
        self.prefix, self.suffix = prefix, suffix
        self._channels = Channels(variables, self.record_name)
        self.variables = self._channels.variables

    def before_training(self) -> None:
        self._require_own_channels()
        algorithm, channels = self.main_loop.algorithm, self._channels
        for method in ["add_updates", *["add_observer"] * bool(channels.requires)]:
            if not hasattr(algorithm, method):
                raise TypeError(
                    f"{self.name} needs an algorithm with {method}, which {type(algorithm).__name__} lacks. "
                    "Derive it from UpdatesAlgorithm, or use DataStreamMonitoring."
                )
        algorithm.add_updates(channels.updates)
        if channels.requires:
            algorithm.add_observer(channels.requires, channels.aggregate)
        channels.reset()

    def do(self, which_callback: str, *args: Any) -> None:
        self.add_records(self.main_loop.log, self._channels.read().items())
        self._channels.reset()
