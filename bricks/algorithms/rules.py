"""What a step rule is, the state that one may keep, and how rules combine."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from bricks import tensor as T
from bricks.core import parameter_path, shared_floatx, shared_floatx_zeros
from bricks.graph import ALGORITHM_BUFFER, ALGORITHM_HYPERPARAMETER, SharedVariable, Variable, add_role, shared
from bricks.graph.dtypes import FLOATS

from .base import Updates, as_updates

Steps = dict[SharedVariable, Variable]


def hyperparameter(value: Any, name: str, below: float = math.inf, dtype: str | None = None) -> Any:
    """A number, at least 0 and less than ``below``, as a shared variable. A symbolic scalar is used as it is."""
    if isinstance(value, Variable) and value.ndim == 0:
        return value if value.name or not value.owner else value.copy(name)
    number = None if isinstance(value, Variable) else np.asarray(value)
    if number is None or number.ndim or number.dtype.kind not in "iuf":
        raise TypeError(f"{name} is a number or a symbolic scalar, not {value!r}.")
    variable = shared_floatx(number, name, dtype=dtype)
    if not 0 <= variable.get_value() < below:
        limit = "finite" if below == math.inf else f"less than {below} in {variable.dtype}"
        hint = f" Did you mean {-value!r}?" if 0 < -number < below else ""
        if hint and name == "learning_rate":
            hint += " Steps are subtracted; to climb, negate the cost."
        raise ValueError(f"{name} must be at least 0 and {limit}, not {value!r}.{hint}")
    add_role(variable, ALGORITHM_HYPERPARAMETER)
    return variable


def buffer_for(parameter: SharedVariable, name: str) -> SharedVariable:
    """Zeros like a parameter, for a rule to keep between steps. Checkpoints save them as ``PATH:name``."""
    buffer = shared_floatx_zeros(parameter.dims, name, parameter.dtype, broadcastable=parameter.broadcastable)
    add_role(buffer, ALGORITHM_BUFFER)
    buffer.tag.for_parameter = parameter
    return buffer


def checked_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def counter(name: str, dtype: str = "int64") -> SharedVariable:
    """A scalar that starts at 0, for an algorithm to keep. It is not a float32, which stops counting at 2**24."""
    variable = shared(np.zeros((), dtype), name)
    add_role(variable, ALGORITHM_BUFFER)
    return variable


def decayed(average: Variable, value: Variable, decay: Variable) -> Variable:
    """An exponential moving average, after it has taken in one more value."""
    keep = decay.astype(average.dtype)
    return keep * average + (1 - keep) * value


def if_finite(target: SharedVariable, value: Variable) -> tuple[SharedVariable, Variable]:
    """An update that is left out if any of its new values is NaN or infinite."""
    return target, T.switch(T.all(T.isfinite(value)), value, target) if target.dtype in FLOATS else value


def label_of(variable: Variable) -> str:
    return parameter_path(variable) or repr(variable)


def require_among(variables: Iterable[Any], known: Collection[Variable], problem: str, error: type[Exception]) -> None:
    """Raise ``problem``, with the strangers in place of ``{}``, and suggest the known variable of the nearest name."""
    if strangers := [label_of(x) if isinstance(x, Variable) else repr(x) for x in variables if x not in known]:
        nearest = difflib.get_close_matches(strangers[0], [label_of(x) for x in known], n=1, cutoff=0)
        hint = "".join(f" Did you mean {name}?" for name in nearest)
        if nearest == strangers[:1]:
            hint = f" There is another variable called {nearest[0]}: was the model built twice?"
        raise error(problem.format(", ".join(strangers)) + hint)


class StepRule:
    """Turns the steps so far, at first the gradients, into new ones. The last rule's steps are subtracted.

    Define ``compute_step`` to treat each parameter alone, or ``compute_steps`` to see them all.

    >>> from bricks import tensor as T
    >>> class Sign(StepRule):
    ...     def compute_step(self, parameter, previous_step):
    ...         return T.sgn(previous_step), []
    >>> rule = CompositeRule([Sign(), Scale(0.01)])
    """

    #: Whether the rule bounds where a step may lead. ``lr_scalers`` apply before such rules at the end of a chain.
    constrains = False
    #: Whether the rule copes with NaN and infinity, so that a cost that is not finite need not stop the run.
    handles_not_finite = False

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        """One parameter's new step, and the updates of the rule's own state."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_step or compute_steps.")

    def compute_steps(self, previous_steps: Mapping[SharedVariable, Variable]) -> tuple[Steps, Updates]:
        """The new steps by parameter, and the updates of the rule's own state."""
        steps, updates = {}, []
        for parameter, previous_step in previous_steps.items():
            result = self.compute_step(parameter, previous_step)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(f"{type(self).__name__}.compute_step must return (step, list of updates).")
            steps[parameter] = result[0]
            updates += as_updates(result[1])
        return steps, updates


def require_rule(rule: Any) -> StepRule:
    if isinstance(rule, type) or not hasattr(rule, "compute_steps"):
        raise TypeError(f"Expected a step rule such as Adam() or CompositeRule([...]), but got {rule!r}.")
    return rule


class CompositeRule(StepRule):
    """Passes the steps through each of ``components`` in turn.

    With ``RemoveNotFinite`` anywhere among them, no buffer of any of them takes a value that is not finite.
    """

    def __init__(self, components: Iterable[StepRule]) -> None:
        self.components = [require_rule(rule) for rule in components]
        self.constrains = all(getattr(rule, "constrains", False) for rule in self.components)
        self.handles_not_finite = any(getattr(rule, "handles_not_finite", False) for rule in self.components)

    def compute_steps(self, previous_steps: Mapping[SharedVariable, Variable]) -> tuple[Steps, Updates]:
        steps, updates = dict(previous_steps), []
        for rule in self.components:
            steps, more = rule.compute_steps(steps)
            updates += as_updates(more)
        return steps, [if_finite(*pair) for pair in updates] if self.handles_not_finite else updates


class Wrapper(StepRule):
    """A rule that does something around another one, ``step_rule``."""

    def __init__(self, step_rule: StepRule) -> None:
        self.step_rule = require_rule(step_rule)
        self.constrains = getattr(step_rule, "constrains", False)
        self.handles_not_finite = getattr(step_rule, "handles_not_finite", False)


class Restrict(Wrapper):
    """Applies ``step_rule`` to ``variables`` only. The other parameters' steps pass unchanged.

    >>> biases = [shared_floatx_zeros(3, "b")]
    >>> rule = CompositeRule([Scale(0.1), Restrict(Scale(2), biases)])
    """

    def __init__(self, step_rule: StepRule, variables: Iterable[SharedVariable]) -> None:
        super().__init__(step_rule)
        if isinstance(variables, Variable):
            raise TypeError(f"variables is a list. Write [{variables!r}].")
        self.variables = list(variables.values() if isinstance(variables, Mapping) else variables)

    def compute_steps(self, previous_steps: Mapping[SharedVariable, Variable]) -> tuple[Steps, Updates]:
        chosen = {parameter: step for parameter, step in previous_steps.items() if parameter in self.variables}
        if not chosen:
            require_among(self.variables, previous_steps, "Restrict names only {}, which is not trained.", ValueError)
        steps, updates = self.step_rule.compute_steps(chosen) if chosen else ({}, [])
        return {**previous_steps, **steps}, updates


def copes_with_not_finite(rule: StepRule, parameter: SharedVariable) -> bool:
    """Whether a rule keeps NaN and infinity out of this parameter."""
    if isinstance(rule, Restrict):
        return parameter in rule.variables and copes_with_not_finite(rule.step_rule, parameter)
    inner = (
        rule.components if isinstance(rule, CompositeRule) else [rule.step_rule] if isinstance(rule, Wrapper) else []
    )
    if guards := [part for part in inner if getattr(part, "handles_not_finite", False)]:
        return any(copes_with_not_finite(part, parameter) for part in guards)
    return getattr(rule, "handles_not_finite", False)


class Scale(StepRule):
    """Multiplies the steps by ``learning_rate``, a shared variable that extensions may change."""

    def __init__(self, learning_rate: Any = 1.0) -> None:
        self.learning_rate = hyperparameter(learning_rate, "learning_rate")

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        return self.learning_rate.astype(parameter.dtype) * previous_step, []
