"""Adam (Kingma and Ba, 2015), and its form with decoupled weight decay (Loshchilov and Hutter, 2019)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from bricks import tensor as T
from bricks.graph import Role, SharedVariable, Variable, has_roles
from bricks.graph.roles import as_roles

from .base import Updates
from .rules import StepRule, Steps, buffer_for, counter, hyperparameter


class Adam(StepRule):
    """Steps of ``rate * mean / (sqrt(variance) + epsilon)``, from decaying averages of the step and its square.

    At step ``t`` the rate is ``learning_rate * sqrt(1 - beta2**t) / (1 - beta1**t)``, and the mean decays by
    ``beta1 * decay_factor**(t - 1)``.
    """

    def __init__(
        self,
        learning_rate: Any = 0.002,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        decay_factor: Any = 1,
    ) -> None:
        self.learning_rate = hyperparameter(learning_rate, "learning_rate")
        self.beta1 = hyperparameter(beta1, "beta1", below=1)
        self.beta2 = hyperparameter(beta2, "beta2", below=1)
        self.epsilon = hyperparameter(epsilon, "epsilon")
        self.decay_factor = hyperparameter(decay_factor, "decay_factor")

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        steps, updates = self._on_one_clock({parameter: previous_step})
        return steps[parameter], updates

    def compute_steps(self, previous_steps: Mapping[SharedVariable, Variable]) -> tuple[Steps, Updates]:
        if type(self).compute_step is not Adam.compute_step:  # A subclass has its say on each parameter.
            return super().compute_steps(previous_steps)
        return self._on_one_clock(previous_steps)

    def _epsilon(self, correction: Variable) -> Variable:
        return self.epsilon

    def _on_one_clock(self, previous_steps: Mapping[SharedVariable, Variable]) -> tuple[Steps, Updates]:
        time = counter("time")
        done, beta1, beta2 = (x.astype("float64") for x in (time, self.beta1, self.beta2))
        correction = T.sqrt(1 - beta2 ** (done + 1))
        rate = self.learning_rate * correction / (1 - beta1 ** (done + 1))
        decay = beta1 * self.decay_factor**done
        factors = [rate, decay, 1 - decay, beta2, 1 - beta2, self._epsilon(correction)]
        by_dtype = {p.dtype: [factor.astype(p.dtype) for factor in factors] for p in previous_steps}

        steps, updates = {}, [(time, time + 1)]
        for parameter, step in previous_steps.items():
            rate, keep_mean, add_mean, keep_variance, add_variance, epsilon = by_dtype[parameter.dtype]
            mean, variance = buffer_for(parameter, "mean"), buffer_for(parameter, "variance")
            new_mean = keep_mean * mean + add_mean * step
            new_variance = keep_variance * variance + add_variance * T.sqr(step)
            steps[parameter] = rate * new_mean / (T.sqrt(new_variance) + epsilon)
            updates += [(mean, new_mean), (variance, new_variance)]
        return steps, updates


class AdamW(Adam):
    """Adam, and then a shrinkage of each parameter by ``learning_rate * weight_decay``, whatever its gradient.

    As in the paper and in PyTorch, ``epsilon`` is added to the corrected root. With ``decayed_roles``, such as
    ``[WEIGHT]``, only the parameters that have one of them shrink.

    >>> rule = AdamW(3e-4, weight_decay=0.1)
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        *,
        weight_decay: Any = 0.01,
        decayed_roles: Iterable[Role] | None = None,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon)
        self.weight_decay = hyperparameter(weight_decay, "weight_decay")
        self.decayed_roles = None if decayed_roles is None else as_roles(decayed_roles)

    def _epsilon(self, correction: Variable) -> Variable:
        return self.epsilon * correction

    def _on_one_clock(self, previous_steps: Mapping[SharedVariable, Variable]) -> tuple[Steps, Updates]:
        steps, updates = super()._on_one_clock(previous_steps)
        shrinkage = self.learning_rate * self.weight_decay
        for parameter in steps:
            if self.decayed_roles is None or has_roles(parameter, self.decayed_roles):
                steps[parameter] += shrinkage.astype(parameter.dtype) * parameter
        return steps, updates
