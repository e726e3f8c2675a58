"""Extensions that steer a run: ending it, and changing its hyperparameters."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from bricks.extensions.base import SimpleExtension


class FinishAfter(SimpleExtension):
    """Ends training when a trigger fires, as in ``FinishAfter(after_n_epochs=5)``. A limit of 0 trains nothing.

    ``after_n_minutes`` limits the time that the run trains for, summed over its resumptions.
    """

    collective = True
    unsaved_attributes = ("limits", "max_seconds")

    def __init__(self, name: str | None = None, **triggers: Any) -> None:
        #: How long the run had trained when that was last compared with the limit.
        self.seconds = 0.0
        super().__init__(name, **triggers)

    def set_conditions(self, after_n_minutes: float | None = None, **triggers: Any) -> SimpleExtension:
        super().set_conditions(**triggers)
        counters = {"epochs_done": triggers.get("after_n_epochs"), "iterations_done": triggers.get("after_n_batches")}
        #: The value of each of the status's counters at which training ends.
        self.limits = {name: int(limit) for name, limit in counters.items() if limit is not None and limit is not False}
        self.max_seconds = math.inf
        if after_n_minutes is not None:
            if isinstance(after_n_minutes, bool) or not isinstance(after_n_minutes, Real) or not after_n_minutes >= 0:
                raise ValueError(f"after_n_minutes must be a number from 0 up, not {after_n_minutes!r}.")
            self.max_seconds = 60 * float(after_n_minutes)
            self.add_condition(["after_batch", "after_epoch"], self._out_of_time)
        return self

    def _out_of_time(self, log: Any) -> bool:
        loop = self.main_loop
        self.seconds = loop.team.from_first(loop.profile.elapsed) if loop.team else loop.profile.elapsed
        return self.seconds >= self.max_seconds

    def limit_reached(self) -> bool | None:
        if not self.limits and self.max_seconds == math.inf:
            return None
        counted = any(self.main_loop.status[name] >= limit for name, limit in self.limits.items())
        return counted or self.seconds >= self.max_seconds

    def do(self, which_callback: str, *args: Any) -> None:
        self.main_loop.log.current_row["training_finish_requested"] = True


class SharedVariableModifier(SimpleExtension):
    """Sets a shared variable to ``function(iterations_done)`` or ``function(iterations_done, old_value)``.

    It runs after every batch unless ``after_batch=False``. ``num_args`` says which form ``function`` has, if its
    signature does not.
    """

    def __init__(
        self, parameter: Any, function: Callable[..., Any], num_args: int | None = None, **kwargs: Any
    ) -> None:
        kwargs.setdefault("after_batch", True)
        super().__init__(**kwargs)
        if not hasattr(parameter, "set_value"):
            raise TypeError(
                f"{self.name} changes a shared variable, such as a rule's learning_rate, not {parameter!r}."
            )
        if num_args is None:
            positional = [p for p in inspect.signature(function).parameters.values() if p.kind < p.VAR_POSITIONAL]
            num_args = max(1, sum(p.default is p.empty for p in positional)) if positional else 0
        if num_args not in (1, 2):
            raise TypeError(f"The function of {self.name} must take (iterations_done) or (iterations_done, old_value).")
        self.parameter, self.function, self.num_args = parameter, function, num_args

    def do(self, which_callback: str, *args: Any) -> None:
        done = self.main_loop.status["iterations_done"]
        value = self.function(done) if self.num_args == 1 else self.function(done, self.parameter.get_value())
        if np.asarray(value).dtype.kind not in "biuf":
            raise TypeError(f"The function of {self.name} returned {value!r}. Return the variable's new value.")
        self.parameter.set_value(value)
