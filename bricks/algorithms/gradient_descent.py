"""Gradient descent: gradients pass through a step rule, and the steps are subtracted from the parameters."""

from __future__ import annotations

import difflib
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bricks import tensor as T
from bricks.compile import function
from bricks.graph import ALGORITHM_BUFFER, RANDOM_STATE, SharedVariable, Variable, has_roles
from bricks.graph.counts import SUMMED, per_batch
from bricks.graph.gradient import as_variables
from bricks.graph.leaves import is_input

from .accumulation import Accumulation, add_mean, all_finite
from .base import _STALE, Follower, Updates, UpdatesAlgorithm, as_updates, only_if
from .channels import published
from .clipping import total_norm
from .costs import SumOfCosts
from .feeding import Feed, reachable_leaves
from .objective import Objective, as_total, names_of
from .replica import Message, Replica, depending
from .rules import Scale, StepRule, Steps, checked_count, copes_with_not_finite, counter, if_finite, require_rule
from .scalers import find_scalers, scaled


def _varies(value: Variable) -> bool:
    """Whether a batch or a random number enters."""
    return any(is_input(x) or has_roles(x, [RANDOM_STATE]) for x in reachable_leaves([value]))


def _is_per_rank(variable: Variable) -> bool:
    return getattr(variable.tag, "per_rank", False)


def _check_keywords(given: Iterable[str]) -> None:
    known = [name for kind in (GradientDescent, UpdatesAlgorithm) for name in inspect.signature(kind).parameters]
    for name in given:
        if name in ("learning_rate", "lr"):
            raise TypeError(f"{name} belongs to the step rule, as in step_rule=Scale(0.1) or Adam(0.001).")
        if name not in known:
            hint = "".join(f" Did you mean {x}?" for x in difflib.get_close_matches(name, known, n=1))
            raise TypeError(f"GradientDescent has no argument {name}.{hint}")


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

    unsaved_attributes = (
        "steps",
        "step_rule_updates",
        "channels",
        "_accumulation",
        "_moves",
        "_flush",
        "_objective",
        "_skipped",
        "_team",
    )
    _team: Any = None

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
        _check_keywords(kwargs)
        self.step_rule = Scale() if step_rule is None else require_rule(step_rule)
        objective = Objective(cost, parameters, gradients, known_grads, consider_constant)
        self._objective, self._accumulation = objective, None
        # A distributed step replaces these variables, so none may be a parameter or an input as well.
        self.gradients = {
            p: gradient if gradient.owner else gradient.copy() for p, gradient in objective.gradients.items()
        }
        self._tolerant = all(copes_with_not_finite(self.step_rule, p) for p in objective.parameters)
        if checked_count("accumulate", accumulate) > 1:
            objective.require_divisible("With accumulate=")
            self._accumulation = Accumulation(objective.gradient_terms(), accumulate, self._tolerant)
            self.gradients = {p: self._accumulation.gradients.get(p, p.zeros_like()) for p in objective.parameters}
        rule = scaled(self.step_rule, find_scalers(objective.parameters, lr_scalers))
        steps, rule_updates = rule.compute_steps(dict(self.gradients))
        if lost := [p for p in self.gradients if p not in steps]:
            raise ValueError(f"{type(self.step_rule).__name__}.compute_steps gave no step for {names_of(lost)}.")
        self.steps: dict[SharedVariable, Variable] = {p: T.as_tensor_variable(steps[p]) for p in self.gradients}
        self.step_rule_updates = as_updates(rule_updates)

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
                with self.freezing.applied():
                    self._flush = function([], updates=self._flushing(), **options)
            self._flush()

    def distribute(self, team: Any) -> None:
        """From now on, make each update from the batches of all ranks of a team; or with None, from one batch."""
        if team is not None:
            self._objective.require_divisible("In a distributed run")
        if team is not self._team:
            self._team, self._source_count = team, _STALE

    def _compile(self, inputs: list[Variable], options: dict[str, Any]) -> Any:
        if self._team is None:
            return super()._compile(inputs, options)
        message, objective = Message(), self._objective
        combined = self._combine(message)
        examples = objective.examples() + (0 if self._tolerant else objective.finite_check(by_term=True))
        combined[dict(self.updates)[self._seen]] = self._seen + message.total(examples)
        common = set(self.common_variables())
        return Replica(self._team, inputs, self._observed(), self.updates, message, combined, common, options)

    def _combine(self, message: Message) -> dict[Variable, Variable]:
        """What takes the place of the variables through which a batch reaches the step rule."""
        if accumulation := self._accumulation:
            return {
                accumulation.sums[store]: store + message.total(value.astype(store.dtype), store).astype(store.dtype)
                for store, value in accumulation.addends.items()
            }
        means: Steps = {}
        terms = [({p: as_total(g, n) for p, g in own.items()}, n) for own, n in self._objective.gradient_terms()]
        finite = all_finite(x for totals, _ in terms for x in totals.values())

        def summed(value: Variable, like: SharedVariable | None = None) -> Variable:
            return message.total(T.switch(finite, value, 0) if self._tolerant else value, like)

        for totals, count in terms:
            weight: Variable = T.constant(1.0, dtype="float64")
            if count is not SUMMED:
                weight = summed(T.constant(1) if count is None else count)
            for parameter, total in totals.items():
                add_mean(means, parameter, summed(total, parameter), weight)
        combined: dict[Variable, Variable] = {}
        if self._tolerant:  # A step with no good batch is for the step rule to deal with.
            good = summed(T.constant(1))
            means = {p: T.switch(good > 0, mean, math.nan) for p, mean in means.items()}
            combined[self._skipped] = 1 - good / message.total(T.constant(1))
        return combined | {gradient: means.get(p, p.zeros_like()) for p, gradient in self.gradients.items()}

    def _entries(self) -> list[Variable]:
        accumulation = self._accumulation
        return [accumulation.sums[x] for x in accumulation.addends] if accumulation else [*self.gradients.values()]

    def uses_gradients(self, variables: Iterable[Variable]) -> bool:
        """Whether any of these is computed from the gradients, which in a distributed run cover all ranks' batches."""
        variables = list(variables)
        return not depending(variables, self._entries()).isdisjoint(variables)

    def common_variables(self) -> list[SharedVariable]:
        """The variables that every rank updates alike: parameters, and the step rule's buffers and random numbers."""
        from_batch = set(reachable_leaves(self._entries()))
        read = [x for x in reachable_leaves(self._moves.values()) if x not in from_batch]
        drawn = [x for x in read if isinstance(x, SharedVariable) and x.default_update is not None]
        common = [*self._moves, *(self._accumulation.sums if self._accumulation else ()), self._seen, *drawn]
        # One that no batch enters, such as a temperature or an average, moves on a rank with no batch too.
        known = set(common)
        clocks = {x: value for x, value in self.updates if x not in known}
        own = {x for x, value in clocks.items() if _is_per_rank(x) or _varies(value)}
        while own:  # What is computed from a rank's own variables is its own too.
            clocks = {x: value for x, value in clocks.items() if x not in own}
            own = {x for x, value in clocks.items() if not own.isdisjoint(reachable_leaves([value]))}
        return [*common, *clocks]

    def fixed_variables(self) -> list[SharedVariable]:
        """The variables that the cost reads and the step leaves alone, but for those with ``tag.per_rank``."""
        read, updated = reachable_leaves([*self._entries(), *as_variables(self.cost)]), dict(self.updates)
        fixed = [x for x in read if isinstance(x, SharedVariable) and x.default_update is None and x not in updated]
        return [x for x in fixed if not _is_per_rank(x)]

    def sit_out(self) -> None:
        """Take a distributed step for which this rank has no batch."""
        if self._source_count == _STALE:
            self.initialize()
        self.function.sit_out()

    @property
    def message_bytes(self) -> int | None:
        """How much a distributed step sums over the ranks, once it is compiled."""
        step = getattr(self, "function", None)
        return step.message_bytes if isinstance(step, Replica) else None

    def _per_update(self, variable: Variable, name: str | None) -> Variable:
        """A channel to which only the batches that make an update count."""
        channel = per_batch(variable).copy(name)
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
    def not_finite(self) -> Variable:
        """1 if a gradient is NaN or infinite, and else 0. Monitored, it is the share of batches that were skipped."""
        return per_batch(self._skipped).copy("not_finite")

    @functools.cached_property
    def _skipped(self) -> Variable:
        finite = self._accumulation.finite if self._accumulation else all_finite(self.gradients.values())
        return (~finite).astype("float64")

    @functools.cached_property
    def channels(self) -> list[Variable]:
        """What the step rule publishes, to monitor."""
        return published(self.steps.values())
