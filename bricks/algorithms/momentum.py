"""Momentum, plain and Nesterov's."""

from __future__ import annotations

from typing import Any

from bricks.graph import SharedVariable, Variable

from .base import Updates
from .rules import CompositeRule, Scale, StepRule, buffer_for, hyperparameter


class BasicMomentum(StepRule):
    """``velocity = momentum * velocity + step``, and the velocity is the new step."""

    def __init__(self, momentum: Any = 0.0) -> None:
        self.momentum = hyperparameter(momentum, "momentum", below=1)

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        velocity = buffer_for(parameter, "velocity")
        step = self.momentum.astype(parameter.dtype) * velocity + previous_step
        return step, [(velocity, step)]


class Momentum(CompositeRule):
    """``Scale`` and then ``BasicMomentum``. The rate is inside the velocity, so a change of rate fades in."""

    def __init__(self, learning_rate: Any = 1.0, momentum: Any = 0.0) -> None:
        scale, basic = Scale(learning_rate), BasicMomentum(momentum)
        super().__init__([scale, basic])
        self.learning_rate, self.momentum = scale.learning_rate, basic.momentum


class NesterovMomentum(BasicMomentum):
    """Momentum that looks ahead: with ``Momentum``'s new velocity, the step is ``momentum * velocity + rate * step``.

    >>> rule = NesterovMomentum(0.01, 0.9)
    """

    def __init__(self, learning_rate: Any = 1.0, momentum: Any = 0.0) -> None:
        super().__init__(momentum)
        self.learning_rate = hyperparameter(learning_rate, "learning_rate")

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        scaled = self.learning_rate.astype(parameter.dtype) * previous_step
        velocity, updates = super().compute_step(parameter, scaled)
        return self.momentum.astype(parameter.dtype) * velocity + scaled, updates
