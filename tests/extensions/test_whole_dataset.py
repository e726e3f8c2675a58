"""Monitored values that must not depend on how the data is batched or on what else watches the run."""

import numpy as np
import pytest

from bricks import MainLoop, config, nn, shared, tensor as T
from bricks.algorithms import Alternate, GradientDescent, Scale
from bricks.compile import MissingInputError
from bricks.data import DataStream, IndexableDataset, SequentialScheme
from bricks.extensions import DatasetEvaluator, DataStreamMonitoring, FinishAfter, ParameterAveraging, channels
from bricks.graph import ifelse
from bricks.graph.random import RandomStreams

v, m = T.vector("v"), T.vector("m")
V, M = np.arange(1, 8, dtype="float32"), np.float32([1, 0, 0, 0, 0, 1, 1])
MASKED = (V * M).sum() / M.sum()


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setattr(config, "backend", "numpy")


def stream(size, **sources):
    return DataStream(IndexableDataset(sources), SequentialScheme(7, size))


def train(algorithm, *extensions, epochs=1):
    MainLoop(algorithm, stream(7, v=V), extensions=[*extensions, FinishAfter(after_n_epochs=epochs)]).run()


@pytest.mark.parametrize(
    ("channel", "expected"),
    [
        ((v * m).sum() / T.clip(m.sum(), 1, 1e9), MASKED),
        (T.switch(m.sum() > 0, (v * m).sum() / m.sum(), 0), MASKED),
        (ifelse(T.eq(m.sum(), 0), 0, (v * m).sum() / m.sum()), MASKED),
        ((v * (m / m.sum())).sum(), MASKED),
        (T.dot(v, m / m.sum()), MASKED),
        (T.stack([v.mean(), (v * m).sum() / m.sum()]).mean(), (4 + MASKED) / 2),
        (T.exp((v * m).sum() / m.sum()), np.exp(MASKED)),
        (T.sqrt(T.sqr(v).mean()) + m.mean(), np.sqrt(20) + 3 / 7),
        (T.switch(v.mean() < 3, v.mean(), 0), 0),
        (v.sum() / T.sqrt(m.sum()), 28 / np.sqrt(3)),
        (v.max() / v.mean(), 7 / 4),
    ],
    ids=lambda value: "",
)
def test_a_mean_or_a_function_of_means_is_that_of_the_whole_dataset(channel, expected):
    evaluator = DatasetEvaluator([channel.copy("z")])
    for size in (7, 3, 2):
        assert evaluator.evaluate(stream(size, v=V, m=M))["z"] == pytest.approx(expected, rel=1e-5)


def test_the_units_of_a_one_dimensional_convolution_are_its_channels():
    layer, x = nn.Convolutional((3,), 4, 2), T.tensor3("x")
    layer.initialize()
    y = nn.Tanh().apply(layer.apply(x))
    batches = [np.random.default_rng(n).normal(size=(6, 2, n)).astype("float32") for n in (9, 12)]
    found = DatasetEvaluator(channels(y)).evaluate([{"x": batch} for batch in batches])
    expected = np.concatenate([y.eval({x: batch}) for batch in batches], 2).mean((0, 2)).max()
    assert found["tanh_mean_x_max_u"] == pytest.approx(expected, rel=1e-4)


def test_validating_a_noisy_cost_leaves_training_as_it_is():
    weights = []
    for count in (0, 1):
        w = shared(0.0, "w")
        cost = T.sqr(w - v + RandomStreams(1).normal(v.shape)).mean().copy("cost")
        train(GradientDescent(cost, [w], Scale(0.1)), *[DataStreamMonitoring([cost], stream(3, v=V))] * count, epochs=2)
        weights.append(w.get_value())
    assert weights[0] == weights[1]


def test_a_misnamed_validation_source_is_found_before_training():
    w = shared(0.0, "w")
    cost = (w * v).mean().copy("cost")
    with pytest.raises(MissingInputError, match="no source 'v'"):
        train(GradientDescent(cost, [w]), DataStreamMonitoring([cost], stream(3, vv=V), before_first_epoch=False))
    assert w.get_value() == 0


def test_an_average_spans_two_players_and_two_loops():
    w = shared(0.0, "w")
    averaging = ParameterAveraging([w])
    algorithm = Alternate([GradientDescent(-w, [w]), GradientDescent(-w, [w])], "ignore")
    for _ in range(2):
        train(algorithm, averaging)
    assert averaging.averages[w].get_value() == np.mean([1, 2, 3, 4])
