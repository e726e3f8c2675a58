"""Batch normalisation, its running statistics, and freezing."""

import pickle

import numpy as np
import pytest

from bricks import Model, config, function, grad, nn, scan, tensor as T
from bricks.algorithms import GradientDescent, Scale
from bricks.core import Brick, Selector, application
from bricks.graph import (
    ComputationGraph,
    apply_batch_normalization,
    batch_normalization,
    get_batch_normalization_updates,
)
from bricks.serialization import load_parameters, save_parameters
from tests.graph.comparisons import assert_gradients_match_differences, normal

DATA = 3 + 2 * normal(6, 3, dtype="float32")


@pytest.fixture(autouse=True)
def interpreted():
    with config.override(backend="numpy"):
        yield


def ready(brick):
    brick.initialize()
    return brick


def standardized(x, axes=0):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-4)


def statistics(layer):
    return layer.population_mean.get_value(), layer.population_stdev.get_value()


def train(cost, *batches, **options):
    algorithm = GradientDescent(cost, step_rule=Scale(0.01), **options)
    for batch in batches:
        algorithm.process_batch({"x": batch})


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_training_keeps_running_averages_unasked_and_inference_uses_them(backend):
    layer, x = ready(nn.SpatialBatchNormalization(3, momentum=0.25)), T.tensor4("x")
    y, batches = layer.apply(x), [1 + 2 * normal(4, 3, 2, 5), normal(2, 3, 3, 3)]
    with config.override(backend=backend):
        found = function([x], y, training=True)(batches[0])
        np.testing.assert_allclose(found, standardized(batches[0], (0, 2, 3)), atol=1e-5)
        train(T.sin(y).mean(), *batches)
    mean, variance = 0, 1
    for batch in batches:
        mean = 0.75 * mean + 0.25 * batch.mean((0, 2, 3))[:, None, None]
        variance = 0.75 * variance + 0.25 * (batch.var((0, 2, 3), ddof=1)[:, None, None] + 1e-4)
    np.testing.assert_allclose(statistics(layer), [mean, np.sqrt(variance)], 1e-5)
    expected = (batches[0] - mean) / np.sqrt(variance) * layer.scale.get_value() + layer.shift.get_value()
    np.testing.assert_allclose(y.eval({x: batches[0]}), expected, atol=1e-5)


def test_derivatives_through_the_statistics_match_differences():
    def normalized(x):
        with config.override(floatX="float64"), batch_normalization(layer := ready(nn.BatchNormalization(3))):
            return layer.apply(x) + ready(nn.LayerNormalization(3)).apply(x)

    assert_gradients_match_differences([normalized], {"x": normal(2, 4, 3)})


def test_a_batch_of_one_or_with_a_nan_leaves_the_averages_alone():
    layer, x = ready(nn.BatchNormalization(3)), T.matrix("x")
    step = function([x], updates=ComputationGraph(layer.apply(x)).updates, training=True)
    for batch in (DATA[:1], DATA * np.nan, DATA[:0]):
        step(batch)
    np.testing.assert_array_equal(statistics(layer), [[0] * 3, [1] * 3])


def test_two_applications_both_count_towards_the_averages():
    layer, x = ready(nn.BatchNormalization(3, momentum=1)), T.matrix("x")
    train(T.sin(layer.apply(x) + layer.apply(x + 10)).mean(), DATA)
    np.testing.assert_allclose(statistics(layer)[0], DATA.mean(0) + 5, 1e-5)


class Noisy(Brick):
    @application
    def apply(self, x):
        return nn.Dropout().apply(x)


@pytest.mark.parametrize("before_applying", [True, False])
def test_a_frozen_body_runs_as_in_inference_and_stays_bit_identical(before_applying):
    body = ready(nn.Sequence([nn.BatchNormalizedMLP([nn.Tanh()], [3, 4]), nn.Dropout(), Noisy()]))
    head, x = ready(nn.Linear(4, 1)), T.matrix("x")
    body.freeze(before_applying)
    features = body.apply(x)
    body.freeze()
    before, weights = Model(features).get_parameter_values(), head.W.get_value()
    train(T.sqr(head.apply(features) - 1).mean(), DATA, DATA)
    np.testing.assert_equal(Model(features).get_parameter_values(), before)
    assert (head.W.get_value() != weights).all()
    np.testing.assert_array_equal(function([x], features, training=True)(DATA), features.eval({x: DATA}))
    body.freeze(False)
    assert (function([x], features, training=True)(DATA) == 0).any()


@pytest.mark.parametrize("learn", [True, False])
def test_statistics_are_kept_only_for_the_bricks_that_are_trained(learn):
    first, second = (
        ready(nn.BatchNormalizedMLP([None], [3, 3], learn_scale=learn, learn_shift=learn, name=name)) for name in "ab"
    )
    cost = T.sin(second.apply(first.apply(T.matrix("x")) + 1)).mean()
    train(cost, DATA, parameters=Selector(second).get_parameters())
    assert [statistics(net.normalizations[0])[0].any() for net in (first, second)] == [False, True]


def test_a_graph_that_was_transformed_by_hand_ignores_the_mode_and_leaves_updates_to_the_user():
    layer, x = ready(nn.BatchNormalization(3)), T.matrix("x")
    graph = apply_batch_normalization(ComputationGraph(layer.apply(x)))
    np.testing.assert_allclose(graph.outputs[0].eval({x: DATA}), standardized(DATA), atol=1e-5)
    cost = T.sin(graph.outputs[0]).mean()
    train(cost, DATA)
    np.testing.assert_array_equal(statistics(layer), [[0] * 3, [1] * 3])
    train(cost, DATA, updates=get_batch_normalization_updates(graph))
    np.testing.assert_allclose(statistics(layer), [DATA.mean(0), np.sqrt(DATA.var(0) + 1e-4)], 1e-5)
    with pytest.raises(ValueError, match="applied more than once"):
        get_batch_normalization_updates(ComputationGraph(layer.apply(layer.apply(x))))


def test_saved_weights_include_the_statistics_and_give_the_same_outputs(tmp_path):
    x = T.matrix("x")
    trained, fresh = (ready(nn.BatchNormalizedMLP([nn.Tanh()], [3, 4])).apply(x) for _ in range(2))
    train(trained.mean(), DATA)
    save_parameters(Model(trained), tmp_path / "best.safetensors")
    Model(fresh).set_parameter_values(values := load_parameters(tmp_path / "best.safetensors"))
    x2, copied = pickle.loads(pickle.dumps([x, trained]))
    np.testing.assert_array_equal([fresh.eval({x: DATA}), copied.eval({x2: DATA})], [trained.eval({x: DATA})] * 2)
    names = ["batch_norm_scale", "batch_norm_shift", "population_mean", "population_stdev"]
    paths = [f"batch_norm_activation_0/batchnormalization.{name}" for name in names] + ["linear_0.W"]
    assert sorted(values) == [f"/batchnormalizedmlp/{path}" for path in paths]


def test_mean_only_without_parameters_just_centres():
    layer, x = ready(nn.BatchNormalization(3, mean_only=True, learn_shift=False)), T.matrix("x")
    np.testing.assert_allclose(function([x], layer.apply(x), training=True)(DATA), DATA - DATA.mean(0), atol=1e-5)
    assert layer.parameters == []


def normalized_steps(layer, x, **options):
    return scan(lambda item, state: layer.apply(item + state) ** 2, x, x[0].zeros_like(), **options)[0]


@pytest.mark.parametrize(("backend", "checkpoint_every"), [("numpy", None), ("numpy", 2), (config.backend, None)])
def test_each_step_of_a_loop_counts_as_a_batch(backend, checkpoint_every):
    layer, x, steps = ready(nn.BatchNormalization(3)), T.tensor3("x"), np.stack([DATA, 2 * DATA[::-1], -DATA])
    states = normalized_steps(layer, x, checkpoint_every=checkpoint_every)
    state, mean, variance = 0, 0, 1
    for item in steps:
        mean += 0.1 * ((item + state).mean(0) - mean)
        variance += 0.1 * ((item + state).var(0, ddof=1) + 1e-4 - variance)
        state = standardized(item + state) ** 2
    with config.override(backend=backend):
        np.testing.assert_allclose(function([x], states[-1], training=True)(steps), state, atol=1e-4)
        train(states.mean(), steps)
        inferred = states.eval({x: steps[:1]})[0]
    np.testing.assert_allclose(statistics(layer), [mean, np.sqrt(variance)], atol=1e-5)
    expected = (DATA - mean) / np.sqrt(variance) * layer.scale.get_value() + layer.shift.get_value()
    np.testing.assert_allclose(inferred, expected**2, rtol=1e-4, atol=1e-5)


def test_a_frozen_brick_in_a_loop_keeps_its_statistics():
    layer, x = ready(nn.BatchNormalization(3)), T.tensor3("x")
    cost = scan(lambda step: layer.apply(step), x)[0].sum()
    layer.freeze()
    with pytest.warns(UserWarning, match="although frozen"):
        train(cost, DATA[None], parameters=[layer.shift])
    np.testing.assert_allclose(layer.shift.get_value(), [-0.06] * 3)
    np.testing.assert_array_equal(statistics(layer), [[0] * 3, [1] * 3])


def test_images_given_to_the_plain_brick_are_an_error():
    x = T.tensor4("x")
    with pytest.raises(ValueError, match=r"(?s)has shape \(2, 3, 5, 5\).*SpatialBatchNormalization"):
        ready(nn.BatchNormalization(3)).apply(x).eval({x: normal(2, 3, 5, 5)})


def test_results_gradients_and_averages_are_pytorchs():
    torch = pytest.importorskip("torch")
    images, x = normal(4, 3, 2, 5, dtype="float32"), T.tensor4("x")
    ours, theirs = ready(nn.SpatialBatchNormalization(3, epsilon=1e-5)), torch.nn.BatchNorm2d(3)
    ours.population_stdev.set_value(np.full((3, 1, 1), np.sqrt(1 + 1e-5)))
    y = ours.apply(x)
    outputs = [y, grad(T.exp(y).sum(), x)]
    found = function([x], outputs, updates=ComputationGraph(y).updates, training=True)(images)
    expected = theirs(tensor := torch.tensor(images, requires_grad=True))
    expected.exp().sum().backward()
    np.testing.assert_allclose(found, [expected.detach().numpy(), tensor.grad.numpy()], atol=1e-5)
    np.testing.assert_allclose(y.eval({x: images}), theirs.eval()(tensor).detach().numpy(), atol=1e-6)


@pytest.mark.parametrize("frozen", [False, True])
def test_two_applications_in_a_step_count_equally(frozen):
    layer, x = nn.BatchNormalization(1, momentum=0.5), T.tensor3("x")
    layer.initialize()
    layer.freeze(frozen)
    graph = ComputationGraph(scan(lambda step: layer.apply(step) + layer.apply(step + 10), x)[0])
    function([x], graph.outputs, graph.updates, training=True, backend="numpy")([[[0], [2]], [[4], [6]]])
    assert layer.population_mean.get_value() == (0 if frozen else 0.25 * 6 + 0.5 * 10)
    with pytest.raises(ValueError, match="inside a scan"):
        get_batch_normalization_updates(graph, allow_duplicates=True)
