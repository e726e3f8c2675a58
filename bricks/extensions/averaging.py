"""Averages of the parameters over training (Polyak and Juditsky, 1992)."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bricks import tensor as T
from bricks.algorithms.base import Updates
from bricks.algorithms.objective import checked_parameters
from bricks.algorithms.rules import buffer_for, checked_count, counter, hyperparameter
from bricks.core import Model
from bricks.extensions.base import TrainingExtension
from bricks.graph import SharedVariable, Variable
from bricks.loop import MainLoop
from bricks.serialization.weights import by_path


class ParameterAveraging(TrainingExtension):
    """Keeps an average of each parameter of a ``Model`` or a list, inside the training step. Training is unchanged.

    It is the plain mean over the updates after the first ``start``. With ``decay``, it turns into a moving average
    once that forgets faster. Pass the extension as ``averaging=`` to ``DataStreamMonitoring`` or ``EarlyStopping``.

    ``averages`` maps each parameter to its average, and serves as ``givens``. ``variables`` has the averages by path,
    with a model's running statistics, for ``save_parameters`` and ``Checkpoint(parameters=)``.

    >>> from bricks import shared
    >>> list(ParameterAveraging([shared(1.0, "w")], decay=0.999).variables)
    ['w']
    """

    unsaved_attributes = ("averages", "variables", "_averaged")

    def __init__(self, parameters: Any, decay: Any = None, start: int = 0, name: str | None = None) -> None:
        super().__init__(name)
        is_model = isinstance(parameters, Model)
        listed = checked_parameters(parameters.parameters if is_model else parameters)
        paths = parameters.get_persistent_dict() if is_model else by_path(listed)
        self.decay = None if decay is None else hyperparameter(decay, "average_decay", below=1, dtype="float64")
        self.start = checked_count("start", start, 0)
        self.averages = {parameter: buffer_for(parameter, "average") for parameter in listed}
        self.variables = {path: self.averages.get(x, x) for path, x in paths.items()}
        self._by_path = {path: self.averages[x] for path, x in paths.items() if x in self.averages}
        # The number of updates of each parameter that is trained, by whichever player.
        self._averaged: dict[SharedVariable, SharedVariable] = {}
        self._copy_idle()

    def require_in(self, main_loop: MainLoop) -> None:
        if not any(self is member for extension in main_loop.extensions for member in extension.members()):
            raise ValueError(f"{self.name} is used for averaging=, so it must be among the main loop's extensions.")

    def before_training(self) -> None:
        algorithm = self.main_loop.algorithm
        if not hasattr(algorithm, "follow_parameters"):
            raise TypeError(f"{self.name} needs an algorithm that derives from UpdatesAlgorithm.")
        if not any(target in self._averaged.values() for target, _ in algorithm.updates):  # As by an earlier loop.
            algorithm.follow_parameters(self._updates)
        if not self._averaged:
            raise ValueError(f"The algorithm trains none of the parameters of {self.name}.")
        self._copy_idle()
        self.main_loop.after_event(self._copy_idle)  # A later extension may yet load parameters.

    def on_resumption(self) -> None:
        self._copy_idle()

    def _updates(self, new_values: dict[SharedVariable, Variable]) -> Updates:
        return [pair for p, new in new_values.items() if p in self.averages for pair in self._updates_for(p, new)]

    def _updates_for(self, parameter: SharedVariable, new: Variable) -> Updates:
        mean, clock = self.averages[parameter], self._averaged.setdefault(parameter, counter("averaged_updates"))
        clock.tag.for_parameter = parameter
        weight = 1 / T.maximum(clock + 1 - self.start, 1).astype("float64")
        weight = weight if self.decay is None else T.maximum(weight, 1 - self.decay)
        return [(clock, clock + 1), (mean, mean + weight.astype(mean.dtype) * (new - mean))]

    def _copy_idle(self) -> None:
        """Until a parameter has been updated, it is its own average."""
        for parameter, average in self.averages.items():
            if parameter.initialized and not (parameter in self._averaged and self._averaged[parameter].get_value()):
                average.set_value(parameter.get_value(borrow=True))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Within this block the parameters hold their averages, for sampling or a test."""
        kept = {parameter: parameter.get_value() for parameter in self.averages}
        try:
            for parameter, average in self.averages.items():
                parameter.set_value(average.get_value(borrow=True))
            yield
        finally:
            for parameter, value in kept.items():
                parameter.set_value(value)
