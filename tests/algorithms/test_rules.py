"""Step rules against their formulas in NumPy."""

import numpy as np
import pytest

from bricks import shared, tensor as T
from bricks.algorithms import Adam, BasicMomentum, CompositeRule, GradientDescent, Momentum, Scale, StepRule
from bricks.graph import ALGORITHM_BUFFER, ALGORITHM_HYPERPARAMETER, has_roles

GRADIENTS = np.random.default_rng(0).normal(size=(20, 3))


def descend(rule, dtype="float32"):
    w = shared(np.zeros(3, dtype), "w")
    return w, GradientDescent(gradients={w: T.vector("g", dtype)}, step_rule=rule)


def momentum(rate, keep):
    velocity = 0
    for g in GRADIENTS:
        velocity = keep * velocity + rate * g
        yield velocity


def adam(rate=0.002, beta1=0.9, beta2=0.999, epsilon=1e-8, decay_factor=1):
    mean = variance = 0
    for t, g in enumerate(GRADIENTS, 1):
        keep = beta1 * decay_factor ** (t - 1)
        mean, variance = keep * mean + (1 - keep) * g, beta2 * variance + (1 - beta2) * g * g
        yield rate * np.sqrt(1 - beta2**t) / (1 - beta1**t) * mean / (np.sqrt(variance) + epsilon)


class Sign(StepRule):
    def compute_step(self, parameter, previous_step):
        return T.sgn(previous_step), []


class DoubledAdam(Adam):
    def compute_step(self, parameter, previous_step):
        step, updates = super().compute_step(parameter, previous_step)
        return 2 * step, updates


@pytest.mark.parametrize(
    ("rule", "steps", "dtype"),
    [
        (None, GRADIENTS, "float32"),
        (Scale(0.1), 0.1 * GRADIENTS, "float32"),
        (BasicMomentum(0.5), momentum(1, 0.5), "float32"),
        (Momentum(0.1, 0.9), momentum(0.1, 0.9), "float32"),
        (Adam(), adam(), "float32"),
        (Adam(0.1, 0.5, 0.75, 0.25, 0.9), adam(0.1, 0.5, 0.75, 0.25, 0.9), "float64"),
        (DoubledAdam(), adam(0.004), "float32"),
        (CompositeRule([Scale(5), Sign(), Scale(0.5)]), 0.5 * np.sign(GRADIENTS), "float32"),
    ],
)
def test_rules_follow_their_formulas(rule, steps, dtype):
    w, algorithm = descend(rule, dtype)
    for g, expected in zip(GRADIENTS, -np.cumsum(list(steps), axis=0), strict=True):
        algorithm.process_batch({"g": g})
        np.testing.assert_allclose(w.get_value(), expected, rtol=1e-4, atol=1e-6)


def test_a_change_of_rate_leaves_the_velocity_as_it_is():
    w, algorithm = descend(Momentum(1, 0.5))
    algorithm.process_batch({"g": [1, 1, 1]})
    algorithm.step_rule.learning_rate.set_value(0)
    algorithm.process_batch({"g": [1, 1, 1]})
    np.testing.assert_array_equal(w.get_value(), -1.5)


def test_adams_clock_advances_past_the_precision_of_float32():
    w, algorithm = descend(Adam())
    time = algorithm.state_variables()["time"]
    time.set_value(2**24)
    for _ in range(3):
        algorithm.process_batch({"g": [1, 1, 1]})
    assert time.get_value() == 2**24 + 3 and (w.get_value() < 0).all()


def test_a_rules_state_has_roles_and_the_parameters_type():
    state = descend(Momentum(0.1, 0.9), "float64")[1].state_variables()
    assert {key for key, x in state.items() if has_roles(x, [ALGORITHM_HYPERPARAMETER])} == {
        "learning_rate",
        "momentum",
    }
    assert has_roles(state["w:velocity"], [ALGORITHM_BUFFER]) and state["w:velocity"].dtype == "float64"


def test_a_rate_may_be_symbolic():
    w, algorithm = descend(Scale(T.scalar("rate") / 2))
    algorithm.process_batch({"g": [1, 2, 3], "rate": 4})
    np.testing.assert_array_equal(w.get_value(), [-2, -4, -6])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Scale(-0.1), "learning_rate must be at least 0"),
        (lambda: Scale(float("nan")), "learning_rate must be at least 0"),
        (lambda: Scale("0.1"), "learning_rate is a number"),
        (lambda: Adam(beta2=1 - 1e-9), "beta2 must be .* less than 1 in float32"),
        (lambda: CompositeRule([Adam]), "Expected a step rule"),
    ],
)
def test_impossible_settings_are_refused(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
