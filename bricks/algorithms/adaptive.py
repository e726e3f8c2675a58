"""Rules that give each weight a rate of its own, from the history of its gradient."""

from __future__ import annotations

from typing import Any

from bricks import tensor as T
from bricks.graph import SharedVariable, Variable

from .base import Updates
from .channels import publish, summaries
from .rules import CompositeRule, Scale, StepRule, buffer_for, decayed, hyperparameter


class BasicRMSProp(StepRule):
    """Divides the step by its running root mean square, or by ``1 / max_scaling`` if that is larger.

    It publishes the largest, mean and smallest root of each parameter.
    """

    def __init__(self, decay_rate: Any = 0.9, max_scaling: Any = 1e5) -> None:
        self.decay_rate = hyperparameter(decay_rate, "decay_rate", below=1)
        if not isinstance(max_scaling, Variable) and max_scaling == 0:
            raise ValueError("max_scaling must be more than 0.")
        self.max_scaling = hyperparameter(max_scaling, "max_scaling")

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        mean_square = buffer_for(parameter, "mean_square")
        new = decayed(mean_square, T.sqr(previous_step), self.decay_rate)
        step = previous_step / T.maximum(T.sqrt(new), 1 / self.max_scaling.astype(parameter.dtype))
        return publish(step, parameter, summaries("rms", T.sqrt(mean_square))), [(mean_square, new)]


class RMSProp(CompositeRule):
    """``BasicRMSProp`` and then ``Scale`` (Tieleman and Hinton, 2012).

    >>> rule = RMSProp(learning_rate=0.001)
    """

    def __init__(self, learning_rate: Any = 1.0, decay_rate: Any = 0.9, max_scaling: Any = 1e5) -> None:
        basic, scale = BasicRMSProp(decay_rate, max_scaling), Scale(learning_rate)
        super().__init__([basic, scale])
        self.learning_rate, self.decay_rate = scale.learning_rate, basic.decay_rate


class AdaGrad(StepRule):
    """Steps of ``learning_rate * step / (sqrt(sum of all its squares so far) + epsilon)`` (Duchi et al., 2011).

    >>> rule = AdaGrad(learning_rate=0.1)
    """

    def __init__(self, learning_rate: Any = 0.002, epsilon: Any = 1e-6) -> None:
        self.learning_rate = hyperparameter(learning_rate, "learning_rate")
        self.epsilon = hyperparameter(epsilon, "epsilon")

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        rate, epsilon = (x.astype(parameter.dtype) for x in (self.learning_rate, self.epsilon))
        total = buffer_for(parameter, "sum_of_squares")
        new = total + T.sqr(previous_step)
        return rate * previous_step / (T.sqrt(new) + epsilon), [(total, new)]


class AdaDelta(StepRule):
    """Multiplies the step by the root mean square of the earlier results over that of the steps (Zeiler, 2012).

    >>> rule = AdaDelta(decay_rate=0.9)
    """

    def __init__(self, decay_rate: Any = 0.95, epsilon: Any = 1e-6) -> None:
        self.decay_rate = hyperparameter(decay_rate, "decay_rate", below=1)
        self.epsilon = hyperparameter(epsilon, "epsilon")

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        epsilon = self.epsilon.astype(parameter.dtype)
        given, taken = buffer_for(parameter, "mean_square"), buffer_for(parameter, "mean_square_update")
        new = decayed(given, T.sqr(previous_step), self.decay_rate)
        step = T.sqrt(taken + epsilon) / T.sqrt(new + epsilon) * previous_step
        return step, [(given, new), (taken, decayed(taken, T.sqr(step), self.decay_rate))]


class RProp(StepRule):
    """iRprop− (Igel and Hüsken, 2000): each weight moves against the sign of its gradient, by a size of its own.

    The size starts at ``learning_rate`` and grows while the sign holds. When the sign flips, it shrinks and the weight
    rests for a step. Changing ``learning_rate`` scales all the sizes.

    For dropout, ``keep_sign_on_zero`` lets a weight whose gradient is zero remember its last sign as well as its size,
    and a gradient smaller than ``switching_threshold`` counts as zero.

    >>> rule = RProp(0.01, keep_sign_on_zero=True, switching_threshold=1e-6)
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        decrease_rate: Any = 0.5,
        increase_rate: Any = 1.2,
        min_rate: Any = 1e-6,
        max_rate: Any = 50,
        *,
        keep_sign_on_zero: bool = False,
        switching_threshold: Any = 0.0,
    ) -> None:
        self.learning_rate = hyperparameter(learning_rate, "learning_rate")
        self.decrease_rate = hyperparameter(decrease_rate, "decrease_rate", below=1)
        self.increase_rate = hyperparameter(increase_rate, "increase_rate")
        self.min_rate, self.max_rate = hyperparameter(min_rate, "min_rate"), hyperparameter(max_rate, "max_rate")
        self.switching_threshold = hyperparameter(switching_threshold, "switching_threshold")
        self.keep_sign_on_zero = keep_sign_on_zero
        for low, high, wanted in [
            (1, increase_rate, "1 <= increase_rate"),
            (min_rate, max_rate, "min_rate <= max_rate"),
        ]:
            if not isinstance(low, Variable) and not isinstance(high, Variable) and low > high:
                raise ValueError(f"RProp needs {wanted}, but {low!r} is more than {high!r}.")

    def compute_step(self, parameter: SharedVariable, previous_step: Variable) -> tuple[Variable, Updates]:
        settings = (self.learning_rate, self.decrease_rate, self.increase_rate, self.min_rate, self.max_rate)
        rate, decrease, increase, low, high = (x.astype(parameter.dtype) for x in settings)
        last_sign, gain = buffer_for(parameter, "sign"), buffer_for(parameter, "gain")
        gain.set_value(gain.get_value() + 1)
        sign = T.switch(abs(previous_step) < self.switching_threshold, 0, T.sgn(previous_step))
        held, flipped = sign * last_sign > 0, sign * last_sign < 0
        new_gain = gain * T.switch(held, increase, T.switch(flipped, decrease, 1))
        new_gain = T.switch(rate > 0, T.clip(new_gain, low / rate, high / rate), gain)
        direction = T.switch(flipped, 0, sign)
        remembered = T.switch(T.eq(sign, 0), last_sign, direction) if self.keep_sign_on_zero else direction
        return rate * new_gain * direction, [(last_sign, remembered), (gain, new_gain)]
