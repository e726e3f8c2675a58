"""Aggregating channels over a stream and over training batches."""

import signal

import numpy as np
import pytest

from bricks import MainLoop, Model, RandomStreams, shared, tensor as T
from bricks.algorithms import Adam, GradientDescent, Scale, UpdatesAlgorithm
from bricks.compile import MissingInputError
from bricks.data import DataStream, IndexableDataset, SequentialScheme, ShuffledScheme
from bricks.extensions import (
    Checkpoint,
    DatasetEvaluator,
    DataStreamMonitoring,
    FinishAfter,
    MonitoredQuantity,
    TrainingDataMonitoring,
    aggregation,
)
from bricks.graph import ComputationGraph, ShapeError, training_mode
from bricks.nn import MLP, SquaredError, Tanh
from bricks.serialization import load_log

x = T.vector("x")
LOSSES = np.float32([1, 2, 3, 4, 5])


def stream(batch_size, **sources):
    data = IndexableDataset(sources or {"x": LOSSES})
    return DataStream(data, SequentialScheme(data.num_examples, batch_size))


def train(monitors, batch_size=2, epochs=1):
    algorithm = UpdatesAlgorithm(on_unused_sources="ignore")
    loop = MainLoop(algorithm, stream(batch_size), extensions=[*monitors, FinishAfter(after_n_epochs=epochs)])
    loop.run()
    return loop.log


class Median(MonitoredQuantity):
    def initialize(self):
        self.values = []

    def aggregate(self, values):
        self.values.extend(values.tolist())

    def get_aggregated_value(self):
        return float(np.median(self.values))


class Product(aggregation.AggregationScheme):
    def __init__(self, variable):
        self.variable = variable

    def get_aggregator(self):
        total = shared(0.0)
        return aggregation.Aggregator(self, [(total, 1)], [(total, total * self.variable)], total)


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_a_mean_does_not_depend_on_the_batch_size(batch_size):
    loss = x.mean().copy("loss")
    monitors = [DataStreamMonitoring([loss], stream(batch_size), prefix="valid"), TrainingDataMonitoring([loss])]
    log = train(monitors, batch_size)
    assert (log[0]["valid_loss"], log.current_row["valid_loss"], log.current_row["loss"]) == (3, 3, 3)


def channels():
    product = x.prod().copy("product")
    product.tag.aggregation_scheme = Product(product)
    return [
        x.sum().copy("no_count"),
        aggregation.mean(x.sum(), x.shape[0] + 1).copy("ratio"),
        aggregation.sum(x.shape[0]).copy("examples"),
        aggregation.minimum(T.stack([x.min(), -x.max()]).copy("least")),
        aggregation.maximum((-x.sum()).astype("int32").copy("most")),
        aggregation.take_last(x.copy("last")),
        aggregation.concatenate((2 * x).copy("all")),
        aggregation.concatenate(x.sum().copy("sums")),
        shared(0.5, "rate"),
        Median([x * x], "median"),
        product,
    ]


EXPECTED = {"no_count": 5, "ratio": 15 / 8, "examples": 5, "least": [1, -5], "most": -3, "last": [5], "rate": 0.5}
EXPECTED |= {"all": 2 * LOSSES, "sums": [3, 7, 5], "median": 9, "product": 120}


def test_every_aggregation_starts_afresh_on_each_evaluation():
    evaluator = DatasetEvaluator(channels())
    evaluator.evaluate(stream(1, x=[-100.0, 100.0]))
    np.testing.assert_equal(evaluator.evaluate(stream(2)), EXPECTED)


def test_every_aggregation_works_in_training_and_starts_afresh_each_epoch():
    log = train([TrainingDataMonitoring(channels())], epochs=2)
    for iteration in (3, 6):
        np.testing.assert_equal({name: log[iteration][name] for name in EXPECTED}, EXPECTED)


def test_each_term_is_weighed_by_its_own_count_and_empty_masks_do_no_harm():
    mask = T.vector("mask")
    masked = (x * mask).sum()
    evaluator = DatasetEvaluator(
        [(masked / mask.sum() + x.mean()).copy("both"), (masked / T.maximum(mask.sum(), 1)).copy("guarded")]
    )
    assert evaluator.evaluate(stream(2, x=LOSSES, mask=[0, 0, 1, 1, 1])) == {"both": 4 + 3, "guarded": 4}
    np.testing.assert_equal(evaluator.evaluate(stream(2, x=LOSSES, mask=[0] * 5)), {"both": np.nan, "guarded": 0})


def test_a_channel_of_random_numbers_alone_is_averaged():
    coin = RandomStreams(0).binomial((1,))[0].copy("coin")
    assert 0.3 < DatasetEvaluator([coin, x.sum().copy("x")]).evaluate(stream(1, x=np.zeros(200)))["coin"] < 0.7


def test_a_list_of_batches_serves_for_validation():
    batches, loss = [{"x": LOSSES[:1]}, {"x": LOSSES[1:]}], x.mean().copy("loss")
    assert train([DataStreamMonitoring([loss], batches)])[3]["loss"] == 3
    assert DatasetEvaluator([loss]).evaluate(batches) == {"loss": 3}


def test_sums_keep_small_values_beside_large_ones():
    total = aggregation.sum(x.sum().copy("total"))
    assert DatasetEvaluator([total]).evaluate(stream(1, x=[2.0**24, 1, 1, 1])) == {"total": 2**24 + 3}


def test_an_aggregation_follows_a_rewritten_graph():
    graph = ComputationGraph([aggregation.mean(x.sum().copy("mean"), x.shape[0]), aggregation.sum(x.sum().copy("sum"))])
    assert DatasetEvaluator(graph.replace({x: 2 * x}).outputs).evaluate(stream(2)) == {"mean": 6, "sum": 30}


def test_training_monitors_see_training_mode_and_evaluation_does_not():
    mode = T.switch(training_mode(), 10 * x, x).mean().copy("mode")
    log = train([TrainingDataMonitoring([mode], suffix="train"), DataStreamMonitoring([mode], stream(2))])
    assert (log[3]["mode_train"], log[3]["mode"]) == (30, 3)


def test_a_training_monitor_covers_the_batches_since_it_fired_before_their_updates():
    w = shared(0.0, "w")
    cost = (w + x).mean().copy("cost")
    monitor = TrainingDataMonitoring([cost], every_n_batches=2, after_epoch=True, before_training=True)
    algorithm = GradientDescent(cost=cost, parameters=[w], step_rule=Scale(10))
    loop = MainLoop(algorithm, stream(1, x=LOSSES[:4]), extensions=[monitor, FinishAfter(after_n_epochs=1)])
    loop.run()
    assert {time: row["cost"] for time, row in loop.log.items()} == {2: (1 - 8) / 2, 4: (-17 - 26) / 2}


def test_compiled_channels_bring_nothing_back_to_python_on_each_batch():
    monitor = TrainingDataMonitoring([x.mean().copy("loss"), aggregation.maximum(x.max().copy("worst"))])
    train([monitor])
    assert monitor.main_loop.algorithm.function(LOSSES) == []
    assert not monitor.handles("after_batch") and not monitor.handles("before_batch")


def test_an_evaluation_applies_its_updates_and_needs_no_stream_without_inputs():
    seen = shared(0.0, "seen")
    assert DatasetEvaluator([seen], updates=[(seen, seen + x.sum())]).evaluate(stream(2)) == {"seen": 10}
    assert DatasetEvaluator([seen]).evaluate(None) == {"seen": 15}


def test_channels_that_would_be_confused_are_errors():
    loss, median = x.mean().copy("loss"), Median([x], "median")
    with pytest.raises(ValueError, match="Two channels are called 'loss'"):
        DatasetEvaluator([loss, x.max().copy("loss")])
    with pytest.raises(ValueError, match="has no name"):
        TrainingDataMonitoring([x.mean()])
    with pytest.raises(ValueError, match="both log 'loss'"):
        train([TrainingDataMonitoring([loss]), DataStreamMonitoring([loss], stream(2))])
    with pytest.raises(ValueError, match="share the quantity 'median'"):
        train([TrainingDataMonitoring([median]), DataStreamMonitoring([median], stream(2), prefix="valid")])


def test_streams_that_do_not_suit_the_channels_are_errors():
    evaluator = DatasetEvaluator([(2 * x).copy("each")])
    with pytest.raises(ShapeError, match=r"'each' had shape \(2,\) and then \(1,\)"):
        evaluator.evaluate(stream(2))
    with pytest.raises(MissingInputError, match="no source 'x'"):
        evaluator.evaluate(stream(2, y=LOSSES))
    with pytest.raises(ValueError, match="no batches"):
        evaluator.evaluate(stream(2, x=LOSSES[:0]))


def run(batches, path=None, extra=False):
    mlp, features = MLP([Tanh(), None], [2, 3, 1], seed=0), T.matrix("x")
    mlp.initialize()
    output = mlp.apply(features)
    cost = SquaredError().apply(features[:, :1], output).copy("cost")
    algorithm = GradientDescent(cost=cost, step_rule=Adam(0.1))
    data = IndexableDataset({"x": np.random.default_rng(0).normal(size=(7, 2))})
    drift, carried = shared(0.0), shared(0.0)
    drift.default_update = drift + 1
    first = [aggregation.sum(features.shape[0].copy("examples"))] if extra else []
    during = [
        cost,
        algorithm.total_step_norm,
        aggregation.concatenate(output.copy("all")),
        Median([output[:, 0]], "mid"),
    ]
    after = [cost, (cost + drift + carried).copy("drifting")]
    extensions = [
        TrainingDataMonitoring(first + during, prefix="train", every_n_batches=3),
        DataStreamMonitoring(
            after, DataStream(data, ShuffledScheme(7, 3)), [(carried, carried + cost)], prefix="valid"
        ),
        FinishAfter(after_n_batches=batches),
        *([Checkpoint(path, resume=True)] if path else []),
    ]
    loop = MainLoop(algorithm, DataStream(data, ShuffledScheme(7, 2)), Model(cost), extensions=extensions)
    loop.run()
    return {(t, name): v for t, row in loop.log.items() for name, v in row.items() if name[:6] in ("train_", "valid_")}


@pytest.mark.parametrize("stop", [2, 4, 5])
def test_monitors_resume_exactly(stop, tmp_path, capsys):
    run(stop, tmp_path / "run.bricks")
    np.testing.assert_equal(run(9, tmp_path / "run.bricks"), run(9))
    assert "not saved" not in (notices := "".join(capsys.readouterr())) and "not restored" not in notices


def test_a_channel_added_on_resuming_starts_fresh_and_leaves_the_others_exact(tmp_path):
    run(5, tmp_path / "run.bricks")
    records = run(9, tmp_path / "run.bricks", extra=True)
    assert (records.pop((6, "train_examples")), records.pop((9, "train_examples"))) == (2, 5)
    np.testing.assert_equal(records, run(9))


def test_a_validation_that_sigterm_cuts_short_is_done_again_on_resuming(tmp_path):
    class Interrupting(Median):
        def aggregate(self, values):
            super().aggregate(values)
            if signals and len(self.values) == 4:
                signal.raise_signal(signals.pop())

    def start():
        channels = [x.mean().copy("loss"), Interrupting([x], "median")]
        monitor = DataStreamMonitoring(channels, stream(2), before_first_epoch=False)
        return train([monitor, Checkpoint(tmp_path / "run.bricks", resume=True)])

    signals = [signal.SIGTERM]
    with pytest.raises(SystemExit, match="143"):
        start()
    assert not any("loss" in row for row in load_log(tmp_path / "run.bricks").values())
    assert start()[3].items() >= {"loss": 3, "median": 3}.items()
