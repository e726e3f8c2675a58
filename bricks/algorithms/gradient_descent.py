"""Gradient descent: gradients pass through a step rule, and the steps are subtracted from the parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bricks import tensor as T
from bricks.compile import function
from bricks.graph import ALGORITHM_BUFFER, SharedVariable, Variable, has_roles
from bricks.graph.gradient import as_variables

from .accumulation import Accumulation
from .base import Follower, Updates, UpdatesAlgorithm, as_updates, only_if
from .channels import published
from .clipping import total_norm
from .costs import SumOfCosts
from .feeding import Feed
from .objective import Objective, names_of
from .rules import Scale, StepRule, checked_count, counter, if_finite, require_rule
from .scalers import find_scalers, scaled


class Descent(UpdatesAlgorithm):
    """An algorithm with an objective. Its step counts the examples, and refuses a cost that is not finite."""

    unsaved_attributes: tuple[str, ...] = ("gradients",)

    def __init__(self, objective: Objective, moves: Updates, check: Variable | int, **kwargs: Any) -> None:
        self.cost, self._seen = objective.cost, counter("examples_seen", "float64")
        updates = [*moves, (self._seen, self._seen + objective.examples() + check)]
        super().__init__(
            [*updates, *as_updates(kwargs.pop("updates", None))], parameters=objective.parameters, **kwargs
        )
        self.add_carried_updates(as_variables(self.cost))

    @property
    def examples_seen(self) -> int:
        """The sum of what the cost's first mean has divided by: rows, or tokens under a mask."""
        return round(float(self._seen.get_value(borrow=True)))


class GradientDescent(Descent):
    """Minimises ``cost`` over ``parameters``, by default all those that it depends on.

    ``step_rule`` defaults to ``Scale(1.0)``. ``known_grads`` and ``consider_constant`` go to ``grad``. Alternatively,
    ``gradients`` maps each parameter to a gradient of your own, and no cost is needed. ``lr_scalers`` maps parameters
    to factors on their steps. With ``accumulate``, so many batches make one update, as if they were one batch.

    >>> from bricks import shared
    >>> w, x = shared(1.0, name="w"), T.scalar("x")
    >>> algorithm = GradientDescent(cost=(w - x) ** 2, parameters=[w], step_rule=Scale(0.25))
    >>> algorithm.initialize()
    >>> algorithm.process_batch({"x": 3})
    >>> float(w.get_value())
    2.0
    """

    unsaved_attributes = ("steps", "step_rule_updates", "channels", "_accumulation", "_moves", "_flush")

    def __init__(
        self,
        cost: Variable | SumOfCosts | None = None,
        parameters: Any = None,
        step_rule: StepRule | None = None,
        gradients: Any = None,
        known_grads: Mapping[Variable, Any] | None = None,
        consider_constant: Iterable[Variable] | None = None,
        *,
        lr_scalers: Mapping[SharedVariable, Any] | None = None,
        accumulate: int = 1,
        **kwargs: Any,
    ) -> None:
        self.step_rule = Scale() if step_rule is None else require_rule(step_rule)
        objective = Objective(cost, parameters, gradients, known_grads, consider_constant)
        self._accumulation, self.gradients = None, objective.gradients
        if checked_count("accumulate", accumulate) > 1:
            self._accumulation = Accumulation(objective.gradient_terms(), accumulate)
            self.gradients = {p: self._accumulation.gradients.get(p, p.zeros_like()) for p in objective.parameters}
        rule = scaled(self.step_rule, find_scalers(objective.parameters, lr_scalers))
        steps, rule_updates = rule.compute_steps(dict(self.gradients))
        if lost := [p for p in self.gradients if p not in steps]:
            raise ValueError(f"{type(self.step_rule).__name__}.compute_steps gave no step for {names_of(lost)}.")
        self.steps: dict[SharedVariable, Variable] = {p: T.as_tensor_variable(steps[p]) for p in self.gradients}
        self.step_rule_updates = as_updates(rule_updates)

        self._tolerant = getattr(self.step_rule, "handles_not_finite", False)
        #: The updates that wait for a complete group of batches.
        self._moves: dict[SharedVariable, Variable] = {}
        self._flush: Callable[[], Any] | None = None
        descent = [(p, p - step.astype(p.dtype)) for p, step in self.steps.items()]
        updates = self._when_due([*descent, *self.step_rule_updates])
        updates += self._accumulation.updates if self._accumulation else []
        check = 0 if self._tolerant else objective.finite_check(by_term=accumulate > 1)
        super().__init__(objective, updates, check, **kwargs)
        if self._accumulation and (names := Feed([value for _, value in self._flushing()]).names):
            raise ValueError(f"With accumulate=, the step rule cannot read {names} from a batch. Use a schedule.")

    def _when_due(self, updates: Updates) -> Updates:
        self._moves |= dict(updates)
        self._flush = None
        return only_if(self._accumulation.due, updates) if self._accumulation else updates

    def _carry(self, target: SharedVariable, value: Variable) -> tuple[SharedVariable, Variable]:
        if has_roles(target, [ALGORITHM_BUFFER]):  # A schedule's clock counts updates, not batches.
            return self._when_due([(target, value)])[0]
        return if_finite(target, value) if self._tolerant else (target, value)

    def follow_parameters(self, follower: Follower) -> None:
        self.add_updates(self._when_due(follower({parameter: self._moves[parameter] for parameter in self.parameters})))

    def _flushing(self) -> Updates:
        assert self._accumulation is not None
        return self._accumulation.without_batch(list(self._moves.items()))

    def finish_epoch(self) -> None:
        """Make an update from the batches accumulated so far, if there are any."""
        if self._accumulation and self._accumulation.pending.get_value():
            if self._flush is None:
                options: dict[str, Any] = {"name": "flush", "training": True} | self.function_kwargs
                self._flush = function([], updates=self._flushing(), **options)
            self._flush()

    def _per_update(self, variable: Variable, name: str | None) -> Variable:
        """A channel to which only the batches that make an update count."""
        channel = variable.copy(name)
        if self._accumulation:
            channel.tag.counts_if = self._accumulation.due
        return channel

    @functools.cached_property
    def total_gradient_norm(self) -> Variable:
        """The Euclidean norm of all gradients together, to monitor."""
        return self._per_update(total_norm(self.gradients.values()), "total_gradient_norm")

    @functools.cached_property
    def total_step_norm(self) -> Variable:
        """The Euclidean norm of all steps together, to monitor."""
        return self._per_update(total_norm(self.steps.values()), "total_step_norm")

    @functools.cached_property
    def channels(self) -> list[Variable]:
        """What the step rule publishes, to monitor."""
        return published(self.steps.values())
