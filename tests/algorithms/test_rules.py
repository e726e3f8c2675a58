"""Step rules against their formulas in NumPy."""

import numpy as np
import pytest

from bricks import shared, tensor as T
from bricks.algorithms import (
    AdaDelta,
    AdaGrad,
    Adam,
    AdamW,
    BasicMomentum,
    CompositeRule,
    GradientDescent,
    Momentum,
    NesterovMomentum,
    RemoveNotFinite,
    Restrict,
    RMSProp,
    RProp,
    Scale,
    StepClipping,
    StepRule,
    UpdateNormMonitor,
    VariableClipping,
    schedules,
)
from bricks.extensions import DatasetEvaluator
from bricks.graph import ALGORITHM_BUFFER, ALGORITHM_HYPERPARAMETER, WEIGHT, has_roles
from bricks.nn import MLP, Linear

GRADIENTS = np.random.default_rng(0).normal(size=(20, 3))


NUMPY = {"function_kwargs": {"backend": "numpy"}}


def descend(rule, dtype="float32", **options):
    w = shared(np.zeros(3, dtype), "w")
    return w, GradientDescent(gradients={w: T.vector("g", dtype)}, step_rule=rule, **options)


def steps_of(rule, gradients):
    w = shared(np.zeros(np.shape(gradients[0])), "w")
    g = T.TensorType("float64", [False] * w.ndim)("g")
    algorithm, steps = GradientDescent(gradients={w: g}, step_rule=rule, **NUMPY), []
    algorithm.add_observer([algorithm.steps[w]], steps.append)
    for gradient in gradients:
        algorithm.process_batch({"g": gradient})
    return np.array(steps)


def rmsprop(rate, keep, max_scaling):
    square = 0
    for g in GRADIENTS:
        square = keep * square + (1 - keep) * g * g
        yield rate * g / np.maximum(np.sqrt(square), 1 / max_scaling)


def adadelta(keep, epsilon):
    given = taken = 0
    for g in GRADIENTS:
        given = keep * given + (1 - keep) * g * g
        yield (step := np.sqrt((taken + epsilon) / (given + epsilon)) * g)
        taken = keep * taken + (1 - keep) * step**2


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
        (RMSProp(0.1, 0.8, max_scaling=1.5), rmsprop(0.1, 0.8, 1.5), "float32"),
        (AdaDelta(0.8, 0.01), adadelta(0.8, 0.01), "float32"),
        (AdaGrad(0.1, 0.5), 0.1 * GRADIENTS / (np.sqrt(np.cumsum(GRADIENTS**2, 0)) + 0.5), "float32"),
        (StepClipping(1.5), [g * min(1, 1.5 / np.linalg.norm(g)) for g in GRADIENTS], "float32"),
        (NesterovMomentum(0.1, 0.9), 0.9 * np.array([*momentum(0.1, 0.9)]) + 0.1 * GRADIENTS, "float32"),
        (DoubledAdam(), adam(0.004), "float32"),
        (CompositeRule([Scale(5), Sign(), Scale(0.5)]), 0.5 * np.sign(GRADIENTS), "float32"),
    ],
)
def test_rules_follow_their_formulas(rule, steps, dtype):
    w, algorithm = descend(rule, dtype)
    for g, expected in zip(GRADIENTS, -np.cumsum(list(steps), axis=0), strict=True):
        algorithm.process_batch({"g": g})
        np.testing.assert_allclose(w.get_value(), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("rule", "name", "settings"),
    [
        (RProp(0.1, min_rate=0.02, max_rate=0.15), "Rprop", {"lr": 0.1, "step_sizes": (0.02, 0.15)}),
        (AdamW(0.1, epsilon=0.01, weight_decay=0.3), "AdamW", {"lr": 0.1, "eps": 0.01, "weight_decay": 0.3}),
        (NesterovMomentum(0.1, 0.9), "SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ],
)
def test_rules_follow_pytorch_for_20_steps(rule, name, settings):
    torch = pytest.importorskip("torch")
    ours, theirs, x = shared(np.float32([1, -2, 3]), "w"), torch.tensor([1.0, -2, 3], requires_grad=True), T.vector("x")
    algorithm = GradientDescent(T.sqr(T.tanh(ours) - x).sum(), [ours], rule)
    optimizer = getattr(torch.optim, name)([theirs], **settings)
    for target in GRADIENTS.astype("float32"):
        algorithm.process_batch({"x": target})
        optimizer.zero_grad()
        ((theirs.tanh() - torch.tensor(target)) ** 2).sum().backward()
        optimizer.step()
        np.testing.assert_allclose(ours.get_value(), theirs.detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 2, 0, 2, 4, 0, -2]),
        ({"keep_sign_on_zero": True}, [1, 2, 0, 4, 8, 0, -4]),
        ({"keep_sign_on_zero": True, "switching_threshold": 0.1}, [1, 2, 0, 4, 0, 0, -2]),
    ],
)
def test_rprop_can_remember_a_sign_through_dropout(options, expected):
    np.testing.assert_array_equal(steps_of(RProp(1, 0.5, 2, **options), [3, 3, 0, 3, 0.01, -3, -3]), expected)


def test_adamw_decays_only_the_chosen_roles():
    linear = Linear(1, 1)
    cost = 0 * linear.apply(T.matrix("x")).sum()
    for parameter in linear.parameters:
        parameter.set_value(np.ones(parameter.dims))
    rule = AdamW(0.5, weight_decay=0.5, decayed_roles=[WEIGHT])
    GradientDescent(cost, step_rule=rule, **NUMPY).process_batch({"x": [[1]]})
    assert (linear.W.get_value(), linear.b.get_value()) == (0.75, 1)


def test_clipping_bounds_the_chosen_columns_even_with_scaled_rates():
    w, b = shared(np.float32([[3, 0.1], [4, 0.1]]), "w"), shared(np.float32([9]), "b")
    rule = CompositeRule([Adam(0.1), Restrict(VariableClipping(1, axis=0), [w])])
    GradientDescent(-w.sum() - b.sum(), [w, b], rule, lr_scalers={w: 3}, **NUMPY).process_batch({})
    np.testing.assert_allclose(w.get_value().T, [[3.3, 4.3] / np.hypot(3.3, 4.3), [0.4, 0.4]], rtol=1e-5)
    np.testing.assert_allclose(b.get_value(), 9.1)


def test_bricks_declare_scalers_that_multiply_and_the_argument_overrules():
    mlp = MLP([None, None], [1, 1, 1])
    mlp.initialize()
    first, second = mlp.linear_transformations
    mlp.lr_scalers, first.lr_scalers = 0.5, {first.W: 0.25}
    parameters = [first.W, first.b, second.W, second.b]
    before = [p.get_value().item() for p in parameters]
    algorithm = GradientDescent(
        sum(p.sum() for p in parameters), parameters, Adam(1), lr_scalers={second.b: 2}, **NUMPY
    )
    algorithm.process_batch({})
    moves = np.subtract(before, [p.get_value().item() for p in parameters])
    np.testing.assert_allclose(moves, [0.125, 0.5, 0.5, 2], rtol=1e-4)


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("make", [Adam, AdaDelta, RProp, lambda: UpdateNormMonitor(Momentum(0.1, 0.9))])
def test_one_bad_gradient_leaves_everything_finite_wherever_it_is_removed(position, bad, make):
    chain = [make(), StepClipping(5)]
    chain.insert(position, RemoveNotFinite())
    w, algorithm = descend(CompositeRule(chain), **NUMPY)
    for g in ([1, 1, 1], [1, bad, 1]):
        algorithm.process_batch({"g": g})
    assert all(np.isfinite(x.get_value()).all() for x in algorithm.state_variables().values())
    before = w.get_value()
    algorithm.process_batch({"g": [1, 1, 1]})
    assert bad == 1e30 or (w.get_value() < before).all()


def test_a_removed_step_is_as_if_the_batch_had_not_come():
    w, algorithm = descend(CompositeRule([Momentum(1, 0.5), RemoveNotFinite()]))
    for g in ([1, 1, 1], [2, np.nan, 2], [1, 1, 1]):
        algorithm.process_batch({"g": g})
    np.testing.assert_array_equal(w.get_value(), -2.5)


def test_rules_publish_their_buffers_and_the_norms_of_their_updates():
    random = np.random.default_rng(0)
    g, h = random.normal(size=(3, 2)), random.normal(size=(4, 2, 3, 3))
    w, filters = shared(np.zeros_like(g), "w"), shared(np.zeros_like(h), "filters")
    rule = CompositeRule([UpdateNormMonitor(Scale(2), decay=0.5), RMSProp(decay_rate=0.75)])
    algorithm = GradientDescent(gradients={w: g, filters: h}, step_rule=rule, **NUMPY)
    for _ in range(2):
        algorithm.process_batch({})
    values = DatasetEvaluator(algorithm.channels).evaluate(None)
    each = {
        "w_update_row_norm": np.linalg.norm(1.5 * g, axis=1),
        "w_update_column_norm": np.linalg.norm(1.5 * g, axis=0),
        "filters_update_kernel_norm": np.linalg.norm(1.5 * h.reshape(4, -1), axis=1),
        "w_rms": abs(2 * g) * np.sqrt(1 - 0.75**2),
        "filters_rms": abs(2 * h) * np.sqrt(1 - 0.75**2),
    }
    expected = {f"{name}_{f}": getattr(x, f)() for name, x in each.items() for f in ("max", "mean", "min")}
    assert values == pytest.approx(expected)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (schedules.warm_up(2, 4), [0.5, 1, 1.5, 2, 2, 2]),
        (schedules.linear(1, 3, 4), [1, 1.5, 2, 2.5, 3, 3]),
        (schedules.cosine(5, 3, end=1), [5, 4, 2, 1, 1, 1]),
        (schedules.exponential(8, 0.25, every=2, minimum=0.75), [8, 4, 2, 1, 0.75, 0.75]),
        (schedules.step(8, 0.5, every=2), [8, 8, 4, 4, 2, 2]),
        (schedules.step(8, 0.5, at=[1, 4]), [8, 4, 4, 4, 2, 2]),
        (schedules.warm_up(schedules.linear(4, 0, 4), 2), [2, 3, 2, 1, 0, 0]),
        (schedules.schedule(lambda t: t * t), [0, 1, 4, 9, 16, 25]),
    ],
)
def test_schedules_give_their_rates(schedule, expected):
    np.testing.assert_allclose(steps_of(Scale(schedule), np.ones(6)), expected, atol=1e-6)


@pytest.mark.parametrize("make", [Adam, AdamW, AdaGrad, RMSProp, RProp, Momentum, NesterovMomentum])
def test_a_schedule_serves_as_any_rules_rate_and_only_training_advances_it(make):
    rule = make(schedules.linear(0.1, 0, 2))
    w, algorithm = descend(rule, **NUMPY)
    path, rates = [], []
    for _ in range(3):
        rates.append(DatasetEvaluator([rule.learning_rate]).evaluate(None)["learning_rate"])
        algorithm.process_batch({"g": [1, 1, 1]})
        path.append(w.get_value()[0])
    assert 0 > path[0] > path[1] == path[2] and rates == pytest.approx([0.1, 0.05, 0])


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
        (lambda: RMSProp(-0.1), r"Did you mean 0.1\?"),
        (lambda: schedules.cosine(-0.1, 10), r"Did you mean 0.1\?"),
        (lambda: schedules.linear(1, 0, 0), "steps is a number of updates"),
        (lambda: schedules.step(1, 0.5), "either every= or at="),
        (lambda: RProp(increase_rate=0.5), "1 <= increase_rate"),
        (lambda: RProp(min_rate=2, max_rate=1), "min_rate <= max_rate"),
        (lambda: descend(VariableClipping(1, axis=1)), "w has 1 axes"),
        (lambda: descend(Restrict(Scale(), [shared(0.0, "w2")])), r"w2, which is not trained. Did you mean w\?"),
        (lambda: descend(Scale(), lr_scalers={shared(0.0, "w"): 2}), "was the model built twice"),
        (lambda: Scale(float("nan")), "learning_rate must be at least 0"),
        (lambda: Scale("0.1"), "learning_rate is a number"),
        (lambda: Adam(beta2=1 - 1e-9), "beta2 must be .* less than 1 in float32"),
        (lambda: CompositeRule([Adam]), "Expected a step rule"),
    ],
)
def test_impossible_settings_are_refused(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
