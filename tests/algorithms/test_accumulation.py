"""Several batches that make one update, costs made of terms, and costs that are not finite."""

import numpy as np
import pytest

from bricks import MainLoop, Model, config, function, shared, tensor as T
from bricks.algorithms import (
    Adam,
    BatchGradientDescent,
    CompositeRule,
    CostTerm,
    GradientDescent,
    RemoveNotFinite,
    Scale,
    SumOfCosts,
    l1_penalty,
    per_batch,
    schedules,
    weight_decay,
)
from bricks.data import DataStream, IndexableDataset, SequentialScheme
from bricks.extensions import Checkpoint, FinishAfter, TrainingDataMonitoring
from bricks.graph import BIAS, RangeError
from bricks.nn import Linear
from bricks.serialization import load_parameters

pytestmark = pytest.mark.usefixtures("without_compiling")
x, mask = T.vector("x"), T.vector("mask")


def train(algorithm, batch_size, *extensions, **sources):
    data = IndexableDataset({name: np.float32(value) for name, value in sources.items()})
    stream = DataStream(data, SequentialScheme(data.num_examples, batch_size))
    loop = MainLoop(algorithm, stream, extensions=[*extensions, FinishAfter(after_n_epochs=1)])
    loop.run()
    return loop


@pytest.mark.parametrize("supplied", [False, True])
def test_batches_weigh_by_their_tokens(supplied):
    w = shared(0.0, "w")
    source = {"gradients": {w: x.mean()}} if supplied else {"cost": (w * x).mean()}
    algorithm = GradientDescent(parameters=[w], accumulate=2, **source)
    algorithm.process_batch({"x": [4]})
    assert w.get_value() == 0
    algorithm.process_batch({"x": [0, 0, 0]})
    assert w.get_value() == -1 and algorithm.examples_seen == 4


def test_the_last_group_of_an_epoch_is_a_mean_of_its_own_batches():
    w, rate = shared(0.0, "w"), schedules.linear(1, 3, 2)
    algorithm = GradientDescent((w * x).mean(), [w], Scale(rate), accumulate=4)
    loop = train(algorithm, 1, x=np.ones(5))
    assert w.get_value() == -1 - 2 and rate.eval() == 3 and loop.status["examples_seen"] == 5


COSTS = {
    "clipped count": lambda w, v: (T.sqr(w * x - v) * mask).sum() / T.clip(mask.sum(), 1, 1e9),
    "guarded": lambda w, v: T.switch(mask.sum() > 0, (T.sqr(w * x - v) * mask).sum() / T.maximum(mask.sum(), 1), 0),
    "stacked": lambda w, v: T.stack([T.sqr(w - x).mean(), (v * x * mask).sum() / T.maximum(mask.sum(), 1)]).mean(),
    "weights": lambda w, v: (T.sqr(w * x - v) * (mask / T.maximum(mask.sum(), 1))).sum(),
    "sum": lambda w, v: (T.sqr(w * x - v) * mask).sum() / 2 + w * w,
    "sum and mean": lambda w, v: T.dot(w * x, mask) + T.sqr(v - x).mean() + w * v,
    "two counts": lambda w, v: (T.sqr(w - x) * mask).sum() / mask.sum() + T.sqr(v * x + w).mean() + w * v,
    "stopped": lambda w, v: T.stop_gradient(T.sqr(w - x).mean() + w * w) + (v * w * x * mask).sum() / mask.sum(),
    "own gradient": lambda w, v: SumOfCosts(
        [CostTerm((x * w).mean().copy("a"), 2, gradients={v: x.mean()}), ((w * x * mask).sum() / mask.sum()).copy("b")]
    ),
}


@pytest.mark.parametrize(("name", "backend"), [*((name, "numpy") for name in COSTS), ("two counts", "c")])
def test_accumulated_batches_equal_large_ones_term_by_term(name, backend):
    config.backend = backend
    data = {"x": np.random.default_rng(0).normal(size=11), "mask": [1, 0, 0, 0, 1, 1, 0, 1, 1, 1, 1]}
    results = []
    for batch_size, accumulate in [(6, 1), (2, 3)]:
        w, v = shared(0.5, "w"), shared(-1.0, "v")
        algorithm = GradientDescent(COSTS[name](w, v), [w, v], Adam(0.1, epsilon=1), accumulate=accumulate)
        monitor = TrainingDataMonitoring([algorithm.total_gradient_norm])
        loop = train(algorithm, batch_size, monitor, **data)
        results.append([w.get_value(), v.get_value(), loop.log.current_row["total_gradient_norm"]])
    np.testing.assert_allclose(*results, rtol=1e-5)


@pytest.mark.parametrize(
    "cost",
    [
        lambda w: T.sqrt(T.sqr(w - x).mean()),
        lambda w: (T.sigmoid(w * x) * mask).sum() / (T.sigmoid(w * x).sum() + mask.sum()),
        lambda w: (w * x * (mask / T.sqrt(mask.sum()))).sum(),
        lambda w: (w * x).max() + (w * x).sum(),
    ],
)
def test_a_cost_that_does_not_split_into_batches_is_refused_unless_it_is_per_batch(cost):
    w, batches = shared(0.5, "w"), [{"x": [1, 2], "mask": [1, 0]}, {"x": [4], "mask": [1]}]
    with pytest.raises(ValueError, match=r"(?s)neither a mean nor a sum.*per_batch"):
        GradientDescent(cost(w), [w], accumulate=2)
    slope = function([x, mask], T.grad(cost(w), w), on_unused_input="ignore")
    expected = 0.5 - np.mean([slope(**batch) for batch in batches])
    algorithm = GradientDescent(per_batch(cost(w)), [w], accumulate=2, on_unused_sources="ignore")
    for batch in batches:
        algorithm.process_batch(batch)
    assert w.get_value() == pytest.approx(expected, rel=1e-5) and algorithm.examples_seen == 3


def test_a_line_search_over_a_stream_adds_up_a_summed_cost():
    w, stream = shared(0.0, "w"), DataStream(IndexableDataset({"x": np.float32([1, 2, 9])}), SequentialScheme(3, 2))
    BatchGradientDescent(T.sqr(w - x).sum() + w * w, [w]).minimize(stream)
    assert w.get_value() == pytest.approx(12 / 4, rel=1e-3)


def test_a_sum_of_costs_weighs_and_monitors_its_terms_and_applies_their_updates():
    linear, calls = Linear(2, 1), shared(0, "calls")
    output = linear.apply(T.matrix("x"))
    linear.W.set_value([[1], [-2]])
    linear.b.set_value([3])
    fit = CostTerm(output.mean(), name="fit", updates={calls: calls + 1})
    pushed = CostTerm(linear.W.sum().copy("pushed"), 0.5, gradients={linear.b: [8]})
    cost = SumOfCosts([fit, (0.25, weight_decay(output)), (2, l1_penalty(Model(output), [BIAS])), pushed])
    loop = train(GradientDescent(cost), 1, TrainingDataMonitoring(cost.channels), x=[[1, 1]])
    expected = {"fit": 2, "weight_decay": 5, "l1_penalty": 3, "pushed": -1, "cost": 2 + 1.25 + 6 - 0.5}
    assert loop.log[1].items() >= expected.items() and calls.get_value() == 1
    assert linear.W.get_value().tolist() == [[1 - 1 - 0.5], [-2 - 1 + 1]] and linear.b.get_value() == 3 - 1 - 2 - 4


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_a_nan_cost_stops_the_run_and_keeps_the_last_good_checkpoint(backend, tmp_path):
    config.backend = backend
    w = shared(0.0, "w")
    checkpoint = Checkpoint(tmp_path / "run.bricks", every_n_batches=1)
    with pytest.raises(RangeError, match=r"(?s)The cost is NaN.*test_accumulation.py.*RemoveNotFinite"):
        train(GradientDescent((w * x).mean(), [w]), 1, checkpoint, x=[1, 2, np.nan, 4])
    assert w.get_value() == -3 and load_parameters(tmp_path / "run.bricks") == {"w": -3}


@pytest.mark.parametrize(("accumulate", "expected"), [(1, -7), (2, -1.5 - 4)])
def test_remove_not_finite_lets_the_run_go_on_and_guards_the_graphs_updates(accumulate, expected):
    w, total = shared(0.0, "w"), shared(0.0, "total")
    cost = SumOfCosts([CostTerm((w * x).mean(), name="term", updates={total: total + x.sum()})])
    rule = CompositeRule([Scale(), RemoveNotFinite()])
    train(GradientDescent(cost, [w], rule, accumulate=accumulate), 1, x=[1, 2, np.nan, 4])
    assert (w.get_value(), total.get_value()) == (expected, 7)


w = shared(0.0, "w")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: GradientDescent(w * w, [w], accumulate=0), "accumulate must be a whole number"),
        (lambda: GradientDescent(w * w, [w], Scale(T.scalar("rate")), accumulate=2), r"cannot read \['rate'\]"),
        (lambda: SumOfCosts([w * w]), "needs a name"),
        (lambda: SumOfCosts([w, w]), "'w' is used twice"),
        (lambda: SumOfCosts([(w, 0.5)]), "The weight comes first"),
        (lambda: SumOfCosts([x]), "are scalars"),
        (lambda: weight_decay(w * w), "found no parameter"),
        (lambda: TrainingDataMonitoring([SumOfCosts([w])]), "Use its .channels"),
    ],
)
def test_impossible_settings_are_refused(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
