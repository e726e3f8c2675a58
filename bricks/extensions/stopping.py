"""Extensions that follow a record of the log: noting its best value, stopping, and lowering a rate."""

from __future__ import annotations

import math
import os
from collections.abc import Collection
from typing import Any

import numpy as np

from bricks.algorithms.rules import checked_count
from bricks.extensions.base import CompositeExtension, SimpleExtension
from bricks.extensions.checkpoint import Checkpoint
from bricks.extensions.records import (
    ROW_EVENTS,
    Choice,
    beats,
    checked_choice,
    checked_name,
    require_in_time,
    require_record,
)
from bricks.graph import ALGORITHM_HYPERPARAMETER, SharedVariable, has_roles
from bricks.loop import MainLoop, TrainingLog
from bricks.serialization.messages import notify

_WRITING_EVENTS = ("before_epoch", "after_batch", "after_epoch")


class _Watcher(SimpleExtension):
    """Reads one record. With no trigger given it looks after each epoch, and whenever else its writer logs it."""

    #: Whether the value from before the first epoch counts.
    _takes_baseline = True

    unsaved_attributes: tuple[str, ...] = ("_follows_writer",)

    def __init__(self, watched: str, **kwargs: Any) -> None:
        self.record_name, self._follows_writer = checked_name(watched), kwargs.keys() <= {"name"}
        kwargs.setdefault("after_epoch", True)
        super().__init__(**kwargs)

    def before_training(self) -> None:
        writers = require_record(self, self.record_name)
        if self._follows_writer and any(writer.handles("after_batch") for writer in writers):
            self.add_condition(["after_batch"], self._has_news)
        require_in_time(self, self.record_name, writers, [event for event in ROW_EVENTS if self.handles(event)])
        if self._follows_writer and self._takes_baseline and any(x.handles("before_epoch") for x in writers):
            self.add_condition(["before_epoch"], lambda log: not log.status["epochs_done"] and self._has_news(log))

    def _has_news(self, log: TrainingLog) -> bool:
        return self.record_name in log.current_row

    def _current_value(self) -> Any:
        value = self.main_loop.log.current_row.get(self.record_name)
        if value is not None and np.size(value) != 1:
            raise ValueError(f"{self.name} compares numbers, but {self.record_name!r} has shape {np.shape(value)}.")
        return value


class TrackTheBest(_Watcher):
    """Keeps the best value of a record in ``status["best_" + record_name]``. A NaN is never the best.

    On a new best it logs True under ``notification_name``, by default ``record_name + "_best_so_far"``.

    >>> TrackTheBest("valid_accuracy", choose_best=max).notification_name
    'valid_accuracy_best_so_far'
    """

    def __init__(
        self, record_name: str, notification_name: str | None = None, choose_best: Choice = min, **kwargs: Any
    ) -> None:
        super().__init__(record_name, **kwargs)
        self.notification_name = notification_name or f"{record_name}_best_so_far"
        self.best_name, self.choose_best = f"best_{record_name}", checked_choice(choose_best)

    def logged_names(self) -> Collection[str]:
        return [self.notification_name]

    def before_training(self) -> None:
        super().before_training()
        for other in (member for extension in self.main_loop.extensions for member in extension.members()):
            rival = isinstance(other, TrackTheBest) and other.best_name == self.best_name and other
            if rival and rival.choose_best(0, 1) != self.choose_best(0, 1):
                raise ValueError(
                    f"{self.name} and {other.name} disagree on the best {self.record_name!r}, and would both keep it "
                    f"in status[{self.best_name!r}]. Monitor a copy of the channel under another name for one of them."
                )

    def do(self, which_callback: str, *args: Any) -> None:
        value, loop = self._current_value(), self.main_loop
        if value is None:
            return
        # Another tracker of the same record may have just put this very value in the status.
        news = loop.status.get(f"_{self.best_name}_at") == (loop.status["iterations_done"], value)
        if news or beats(value, loop.status.get(self.best_name), self.choose_best):
            loop.status[self.best_name] = value
            loop.status[f"_{self.best_name}_at"] = (loop.status["iterations_done"], value)
            loop.log.current_row[self.notification_name] = True


class FinishIfNoImprovementAfter(_Watcher):
    """Ends training once so many ``iterations`` or ``epochs`` have passed since ``notification_name`` was logged.

    The count starts at the first notification, or at the first value that its ``TrackTheBest`` sees, even a NaN. What
    is left of it is logged under ``patience_log_record``.

    >>> FinishIfNoImprovementAfter("valid_cost_best_so_far", epochs=3).patience_log_record
    'valid_cost_best_so_far_patience_epochs'
    """

    unsaved_attributes = ("_tracked",)

    def __init__(
        self,
        notification_name: str,
        iterations: int | None = None,
        epochs: int | None = None,
        patience_log_record: str | None = None,
        **kwargs: Any,
    ) -> None:
        if (iterations is None) == (epochs is None):
            raise ValueError("Say how long to wait for an improvement with either iterations= or epochs=.")
        super().__init__(notification_name, **kwargs)
        self.notification_name, self.unit = notification_name, "iterations" if epochs is None else "epochs"
        self.patience = checked_count(self.unit, iterations if epochs is None else epochs, 1)
        self.patience_log_record = patience_log_record or f"{notification_name}_patience_{self.unit}"
        self.last_best: int | None = None
        self.waited = 0
        self._tracked: list[str] = []

    def logged_names(self) -> Collection[str]:
        return [self.patience_log_record]

    def before_training(self) -> None:
        super().before_training()
        members = [member for extension in self.main_loop.extensions for member in extension.members()]
        trackers = [x for x in members if isinstance(x, TrackTheBest)]
        self._tracked = [x.record_name for x in trackers if x.notification_name == self.notification_name]
        if self._follows_writer and self.unit == "iterations" and self.handles("after_batch"):
            self.add_condition(["after_batch"], lambda log: self._count_since_best() >= self.patience)

    def _has_news(self, log: TrainingLog) -> bool:
        row = log.current_row
        return bool(row.get(self.notification_name)) or (
            self.last_best is None and any(x in row for x in self._tracked)
        )

    def _count_since_best(self) -> int:
        return 0 if self.last_best is None else self.main_loop.status[f"{self.unit}_done"] - self.last_best

    def limit_reached(self) -> bool:
        return self.waited >= self.patience

    def do(self, which_callback: str, *args: Any) -> None:
        row = self.main_loop.log.current_row
        if self._has_news(self.main_loop.log):
            self.last_best = self.main_loop.status[f"{self.unit}_done"]
        if self.last_best is not None:
            self.waited = self._count_since_best()
            row[self.patience_log_record] = self.patience - self.waited
            if self.limit_reached():
                row["training_finish_requested"] = True
                for name in self._tracked:
                    if f"best_{name}" not in self.main_loop.status:
                        notify(f"Training stops with no best model, since {name!r} has been NaN from the start.")


class EarlyStopping(CompositeExtension):
    """``TrackTheBest`` and ``FinishIfNoImprovementAfter`` together, which also saves the run at each new best.

    That goes to ``checkpoint_filename``, through ``checkpoint_extension`` if one is given. With ``averaging``, a
    ``ParameterAveraging``, ``load_parameters`` gives its averages from that file.

    >>> stopping = EarlyStopping("valid_cost", checkpoint_filename="best.bricks", epochs=5)
    """

    # The sub-extensions are saved as such. The checkpoint may be the main loop's own.
    unsaved_attributes = ("_checkpoints", "_averaging")

    def __init__(
        self,
        record_name: str,
        checkpoint_extension: Checkpoint | None = None,
        checkpoint_filename: str | os.PathLike[str] | None = None,
        notification_name: str | None = None,
        choose_best: Choice = min,
        iterations: int | None = None,
        epochs: int | None = None,
        *,
        averaging: Any = None,
        name: str | None = None,
        **triggers: Any,
    ) -> None:
        name = name or type(self).__name__
        if "patience" in triggers:
            raise TypeError(f"{name} takes its patience as epochs= or iterations=.")
        tracker = TrackTheBest(record_name, notification_name, choose_best, name=name, **triggers)
        stopper = FinishIfNoImprovementAfter(tracker.notification_name, iterations, epochs, **triggers)
        super().__init__([tracker, stopper], name=name)
        self.record_name, self.notification_name = record_name, tracker.notification_name
        given = checkpoint_extension
        if checkpoint_filename is not None:
            if checkpoint_extension is None or averaging is not None:
                parameters = None if averaging is None else averaging.variables
                checkpoint_extension = Checkpoint(checkpoint_filename, parameters, after_training=False, name="Best")
            events = dict.fromkeys([*_WRITING_EVENTS, *tracker._conditions])
            checkpoint_extension.add_condition([*events], self._has_new_best, (checkpoint_filename,))
        elif checkpoint_extension is not None or averaging is not None:
            raise ValueError("Say where to save the best model, with checkpoint_filename=.")
        self._checkpoints = [x for x in dict.fromkeys([given, checkpoint_extension]) if x is not None]
        self._averaging = averaging
        self._saved_best: Any = None

    def _has_new_best(self, log: TrainingLog) -> bool:
        """True once for each best. The end of an epoch shares its last batch's row, and may move the parameters."""
        best = log.status.get(f"best_{self.record_name}")
        if not log.current_row.get(self.notification_name) or best == self._saved_best:
            return False
        self._saved_best = best
        return True

    def before_training(self) -> None:
        if self._averaging is not None:
            self._averaging.require_in(self.main_loop)

    def _attach(self, main_loop: MainLoop) -> None:
        members = [member for extension in main_loop.extensions for member in extension.members()]
        self.sub_extensions += [checkpoint for checkpoint in self._checkpoints if checkpoint not in members]
        super()._attach(main_loop)


class ReduceOnPlateau(_Watcher):
    """Multiplies a shared variable by ``factor`` whenever a record has failed to improve ``patience`` times in a row.

    An improvement must exceed ``threshold`` times the best value. The next ``cooldown`` values after a reduction do
    not count. The variable stays at or above ``minimum``, and each new value is logged as ``<its name>_reduced_to``.

    >>> from bricks.algorithms import Adam
    >>> rule = Adam()
    >>> plateau = ReduceOnPlateau("valid_cost", rule.learning_rate, factor=0.5, patience=3)
    """

    _takes_baseline = False

    def __init__(
        self,
        record_name: str,
        parameter: SharedVariable,
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        cooldown: int = 0,
        minimum: float = 0.0,
        choose_best: Choice = min,
        **kwargs: Any,
    ) -> None:
        super().__init__(record_name, **kwargs)
        if not isinstance(parameter, SharedVariable) or parameter.ndim:
            raise TypeError(
                f"{self.name} changes a shared scalar, such as a rule's learning_rate, not {parameter!r}. "
                "With a schedule, make a shared variable, start the schedule from it, and pass it here."
            )
        if not (0 < factor < 1 and 0 <= threshold < 1 and 0 <= minimum < math.inf):
            raise ValueError(
                f"{self.name} needs 0 < factor < 1, 0 <= threshold < 1 and minimum >= 0, "
                f"not {factor!r}, {threshold!r} and {minimum!r}."
            )
        self.parameter, self.factor, self.threshold, self.minimum = parameter, factor, threshold, minimum
        self.patience, self.cooldown = checked_count("patience", patience, 1), checked_count("cooldown", cooldown, 0)
        self.choose_best = checked_choice(choose_best)
        self.notification_name = f"{parameter.name or 'rate'}_reduced_to"
        self.best: Any = None
        self.failures, self.resting, self.last_seen = 0, 0, -1

    def logged_names(self) -> Collection[str]:
        return [self.notification_name]

    def before_training(self) -> None:
        super().before_training()
        algorithm = self.main_loop.algorithm
        if hasattr(algorithm, "state_variables") and self.parameter not in algorithm.state_variables().values():
            problem = f"{self.name} changes {self.parameter!r}, which the algorithm does not read."
            if has_roles(self.parameter, [ALGORITHM_HYPERPARAMETER]):
                raise ValueError(f"{problem} Pass that of the rule in use, as in algorithm.step_rule.learning_rate.")
            notify(problem)  # A variable of the user's own may be meant for an extension or a stream.

    def do(self, which_callback: str, *args: Any) -> None:
        value, now = self._current_value(), self.main_loop.status["iterations_done"]
        if value is None or now == self.last_seen:
            return
        self.last_seen = now
        if beats(value, self.best, self.choose_best) and not self._is_near_best(value):
            self.best, self.failures = value, 0
        elif not self.resting:
            self.failures += 1
        self.resting = max(self.resting - 1, 0)
        if self.failures >= self.patience:
            self.failures, self.resting = 0, self.cooldown
            old = self.parameter.get_value()
            if (new := np.maximum(old * self.factor, self.minimum).astype(old.dtype)) < old:
                self.parameter.set_value(new)
                self.main_loop.log.current_row[self.notification_name] = float(new)

    def _is_near_best(self, value: Any) -> bool:
        return self.best is not None and abs(value - self.best) < self.threshold * abs(self.best)
