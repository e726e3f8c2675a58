"""The training step: what it computes, what it is fed, and what it leaves alone when it fails."""

import numpy as np
import pytest

from bricks import Model, function, shared, tensor as T
from bricks.algorithms import Adam, GradientDescent, Momentum, Scale, UpdatesAlgorithm
from bricks.compile import MissingInputError, UnusedInputError
from bricks.core import Brick, application
from bricks.graph import DisconnectedInputError, RangeError, ShapeError, training_mode
from bricks.nn import MLP, CategoricalCrossEntropy, Linear, Softmax, Tanh

BATCH = {"features": np.random.default_rng(0).normal(size=(4, 3)), "targets": np.array([0, 9, 3, 3])}


def classifier(**options):
    mlp = MLP([Tanh(), Softmax()], [3, 5, 10], seed=0)
    mlp.initialize()
    probabilities = mlp.apply(T.matrix("features"))
    cost = CategoricalCrossEntropy().apply(T.lvector("targets"), probabilities)
    return GradientDescent(cost=cost, **options)


def state_of(algorithm):
    return {key: x.get_value() for key, x in algorithm.state_variables().items()}


def test_a_step_and_its_norms_match_backpropagation_by_hand():
    algorithm, norms = classifier(step_rule=Scale(0.5)), []
    algorithm.add_observer([algorithm.total_gradient_norm, algorithm.total_step_norm], lambda *v: norms.extend(v))
    w0, b0, w1, b1 = before = [p.get_value() for p in algorithm.parameters]
    hidden = np.tanh(BATCH["features"] @ w0 + b0)
    scores = np.exp(hidden @ w1 + b1)
    d1 = (scores / scores.sum(1, keepdims=True) - np.eye(10)[BATCH["targets"]]) / 4
    d0 = d1 @ w1.T * (1 - hidden**2)
    gradients = [BATCH["features"].T @ d0, d0.sum(0), hidden.T @ d1, d1.sum(0)]
    algorithm.process_batch(BATCH)
    for parameter, old, gradient in zip(algorithm.parameters, before, gradients, strict=True):
        np.testing.assert_allclose(parameter.get_value(), old - 0.5 * gradient, atol=1e-6)
    norm = np.sqrt(sum((g**2).sum() for g in gradients))
    np.testing.assert_allclose(norms, [norm, norm / 2], rtol=1e-5)


LINE = r".*\n  applied at test_gradient_descent.py:\d+: "


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_a_bad_batch_names_the_brick_and_the_line_and_changes_nothing(backend):
    algorithm = classifier(step_rule=Adam(), function_kwargs={"backend": backend})
    algorithm.process_batch(BATCH)
    before, linear, cost = state_of(algorithm), "/mlp/linear_0: ", "/categoricalcrossentropy: "
    for batch, error, message in [
        ({"targets": BATCH["targets"]}, MissingInputError, f"{linear}The batch has no source 'features'{LINE}prob"),
        ({"features": BATCH["features"], "target": [0]}, MissingInputError, f"{cost}{LINE}.*\n  Did you mean 'target'"),
        (
            BATCH | {"features": np.ones((4, 2))},
            ShapeError,
            rf"{linear}Expected 3 .*'features' has shape \(4, 2\){LINE}",
        ),
        (BATCH | {"features": np.ones((4, 1, 3))}, ShapeError, rf"{linear}'features' has shape \(4, 1, 3\){LINE}"),
        (BATCH | {"targets": [0]}, ShapeError, rf"{cost}.*\(4,\).*\(1,\){LINE}cost"),
        (BATCH | {"targets": [0, 1, 2, 10]}, RangeError, f"{cost}The label 10 is out of range{LINE}cost"),
        (BATCH | {"targets": [0, -1, 2, 3]}, RangeError, f"{cost}The label -1 is out of range{LINE}cost"),
        (tuple(BATCH.values()), TypeError, "A batch is a dictionary"),
    ]:
        with pytest.raises(error, match=message):
            algorithm.process_batch(batch)
        np.testing.assert_equal(state_of(algorithm), before)


def test_unused_sources_raise_warn_once_or_pass():
    batch = BATCH | {"weights": 1}
    with pytest.raises(UnusedInputError, match=r"\['weights'\]"):
        classifier().process_batch(batch)
    warning, ignoring = classifier(on_unused_sources="warn"), classifier(on_unused_sources="ignore")
    with pytest.warns(UserWarning, match="weights") as warned:
        for algorithm in (warning, warning, ignoring, ignoring):
            algorithm.process_batch(batch)
    assert len(warned) == 1
    np.testing.assert_equal(state_of(warning), state_of(ignoring))


def test_known_gradients_and_constants_shape_the_step():
    a, b = shared(2.0, "a"), shared(3.0, "b")
    held, given = a * a, 5 * b
    options = {"consider_constant": [held], "known_grads": {given: 2.0}}
    GradientDescent(cost=held * a, parameters=[a, b], **options).process_batch({})
    assert (a.get_value(), b.get_value()) == (2 - 4, 3 - 10)


def test_a_cost_divided_by_a_size_keeps_the_step_in_float32():
    w, x = shared(np.ones(2, "float32"), "w"), T.matrix("x")
    algorithm = GradientDescent(cost=(x @ w).sum() / x.shape[0], parameters=[w], step_rule=Momentum(0.1, 0.9))
    moved = [new for target, new in algorithm.updates if target.ndim]
    assert {v.dtype for v in (algorithm.cost, algorithm.gradients[w], *moved)} == {"float32"}


class Counter(Brick):
    def _allocate(self):
        self.calls = shared(0, "calls")

    @application
    def apply(self, x, application_call):
        application_call.updates[self.calls] = self.calls + 1
        return T.switch(training_mode(), 2 * x, x)


def test_the_step_runs_in_training_mode_with_the_graphs_own_updates():
    counter, w, seen = Counter(), shared(1.0, "w"), shared(0.0)
    cost = counter.apply(w)
    algorithm = GradientDescent(cost=cost, parameters=[w])
    algorithm.process_batch({})
    algorithm.add_updates({seen: cost})
    algorithm.process_batch({})
    assert (w.get_value(), seen.get_value(), counter.calls.get_value()) == (-3, -2, 2)
    assert function([], cost)() == -3 and counter.calls.get_value() == 2
    algorithm.add_updates([(counter.calls, 100)])
    algorithm.process_batch({})
    assert counter.calls.get_value() == 100
    with pytest.raises(ValueError, match="updated twice"):
        algorithm.add_updates([(seen, 0)])


def test_state_keys_are_paths_and_do_not_shift_when_updates_are_added():
    linear, stream, inner = Linear(1, 1, use_bias=False), shared(0.0), shared(1.0)
    stream.default_update = stream + inner
    written = shared(0.0)
    cost = linear.apply(T.matrix("x")).sum() * stream
    algorithm = GradientDescent(cost=cost, step_rule=Adam(), updates=[(written, 1)])
    before = algorithm.state_variables()
    assert set(before) == {
        *("/linear.W", "/linear.W:mean", "/linear.W:variance", "time", "shared", "shared#2", "shared#3"),
        *("learning_rate", "beta1", "beta2", "epsilon", "decay_factor", "examples_seen"),
    }
    assert {stream, inner, written} <= set(before.values())
    late = shared(0.0)
    algorithm.add_updates([(late, late + cost)])
    assert algorithm.state_variables() == before | {"shared#4": late}


def test_parameters_that_cannot_be_trained_are_explained():
    used, unused = Linear(1, 1, name="used"), Linear(1, 1, name="unused")
    cost = used.apply(T.matrix("x")).sum()
    everything = Model([cost, unused.apply(T.matrix("x"))]).get_parameter_dict()
    with pytest.raises(DisconnectedInputError, match=r"/unused.W, /unused.b.* Did you mean /used.W"):
        GradientDescent(cost=cost, parameters=everything)
    with pytest.raises(ValueError, match=r"/used.W is listed more than once"):
        GradientDescent(cost=cost, parameters=[used.W, used.W])
    with pytest.raises(ValueError, match=r"differ in /used.b"):
        GradientDescent(parameters=used.parameters, gradients={used.W: used.W})
    with pytest.raises(ValueError, match="no parameters"):
        GradientDescent(cost=T.scalar("x") ** 2)


def test_an_input_needs_a_name():
    total = shared(0.0)
    with pytest.raises(ValueError, match="An input has no name"):
        UpdatesAlgorithm([(total, total + T.scalar())]).initialize()
