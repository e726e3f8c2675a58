"""Channels for a model's layers, monitors that take over a name, and averaged parameters."""

import numpy as np
import pytest

from bricks import MainLoop, Model, config, shared, tensor as T
from bricks.algorithms import Alternate, GradientDescent
from bricks.data import DataStream, IndexableDataset, SequentialScheme
from bricks.extensions import (
    DatasetEvaluator,
    DataStreamMonitoring,
    EarlyStopping,
    FinishAfter,
    ParameterAveraging,
    TrainingDataMonitoring,
    channels,
)
from bricks.nn import MLP, Dropout, SimpleRecurrent, Tanh
from bricks.serialization import load_parameters


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setattr(config, "backend", "numpy")


def stream(values, batch_size):
    return DataStream(IndexableDataset({"x": np.float32(values)}), SequentialScheme(len(values), batch_size))


@pytest.mark.parametrize(("batch_size", "backend"), [(1, "numpy"), (3, "c"), (7, "numpy")])
def test_layer_channels_match_numpy_at_any_batch_size(batch_size, backend):
    config.backend = backend
    mlp, data = MLP([Tanh(), None], [3, 4, 2], seed=0), np.random.default_rng(0).normal(size=(7, 3))
    mlp.initialize()
    model = Model(Dropout().apply(mlp.apply(T.matrix("x"))))
    w0, b0, w1, b1 = (p.get_value() for p in model.parameters)
    hidden, per_unit = np.tanh(data @ w0 + b0), {}
    for name, w in [("mlp/linear_0.W", w0), ("mlp/linear_1.W", w1)]:
        per_unit |= {f"{name}_{kind}_norm_{{}}": np.linalg.norm(w, axis=a) for kind, a in [("row", 1), ("column", 0)]}
    for name, h in [("mlp/tanh", hidden), ("mlp/linear_1", hidden @ w1 + b1)]:
        statistics = {"max": h.max(0), "min": h.min(0), "mean": h.mean(0), "range": np.ptp(h, 0)}
        per_unit |= {f"{name}_{statistic}_x_{{}}_u": value for statistic, value in statistics.items()}
    expected = {name.format(f): getattr(x, f)() for name, x in per_unit.items() for f in ("max", "mean", "min")}
    assert DatasetEvaluator(channels(model)).evaluate(stream(data, batch_size)) == pytest.approx(expected, abs=1e-5)


def test_layer_channels_cover_sequences_and_repeated_applications_and_can_be_narrowed():
    cell, mlp = SimpleRecurrent(2, Tanh()), MLP([Tanh()], [2, 2])
    output = mlp.apply(mlp.apply(cell.apply(T.tensor3("x"))))
    layers = {x.name.partition("_range")[0] for x in channels(output) if "_range" in x.name}
    assert layers == {"simplerecurrent_states", "mlp/tanh", "mlp/tanh#2"}
    assert len(channels(output, bricks=[mlp], activations=False)) == 6


def descending(accumulate=1):
    w = shared(0.0, "w")
    return w, GradientDescent((w * T.vector("x")).mean(), [w], accumulate=accumulate)


def run(algorithm, values, *extensions, epochs=1):
    loop = MainLoop(algorithm, stream(values, 1), extensions=[*extensions, FinishAfter(after_n_epochs=epochs)])
    loop.run()
    return loop


@pytest.mark.parametrize(("choice", "expected"), [("keep_history", {1: 0, 2: 7}), ("overwrite", {2: 7})])
def test_a_monitor_can_take_over_a_name(choice, expected):
    w, algorithm = descending()
    loop = run(algorithm, [1], TrainingDataMonitoring([w]))
    later = TrainingDataMonitoring([w, T.constant(7).copy("w")], on_conflict=choice)
    loop.extensions[:0] = [later, FinishAfter(after_n_epochs=2)]
    loop.run()
    assert {time: row["w"] for time, row in loop.log.items() if "w" in row} == expected
    with pytest.raises(ValueError, match="Did you mean 'overwrite'"):
        TrainingDataMonitoring([w], on_conflict="overwite")


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, (1 + 3 + 7 + 15) / 4), ({"start": 2}, (7 + 15) / 2), ({"decay": 0.5}, ((2 + 7) / 2 + 15) / 2)],
)
@pytest.mark.parametrize("game", [lambda algorithm: algorithm, lambda algorithm: Alternate([algorithm])])
def test_averages_follow_the_parameters_and_leave_them_alone(options, expected, game):
    w, algorithm = descending()
    averaging = ParameterAveraging([w], **options)
    monitors = [DataStreamMonitoring([w], None), DataStreamMonitoring([w], None, prefix="mean", averaging=averaging)]
    w.set_value(100)
    log = run(game(algorithm), [-1, -2, -4, -8], *monitors, averaging).log
    assert (log[0]["mean_w"], log[4]["mean_w"], log[4]["w"]) == (100, pytest.approx(100 + expected), 115)
    with averaging.applied():
        assert w.get_value() == log[4]["mean_w"]
    assert w.get_value() == 115


def test_averages_count_updates_and_not_batches():
    w, algorithm = descending(accumulate=2)
    averaging = ParameterAveraging([w])
    run(algorithm, [-1, -1, -4], averaging)
    assert averaging.variables["w"].get_value() == (1 + 5) / 2


def test_the_best_file_holds_the_averages_that_were_validated(tmp_path):
    w, algorithm = descending()
    averaging = ParameterAveraging([w])
    monitor = DataStreamMonitoring([abs(w - 2).copy("loss")], None, averaging=averaging)
    stopping = EarlyStopping("loss", checkpoint_filename=tmp_path / "best.bricks", epochs=2, averaging=averaging)
    assert run(algorithm, [-1], averaging, monitor, stopping, epochs=9).status["epochs_done"] == 5
    assert load_parameters(tmp_path / "best.bricks") == {"w": (1 + 2 + 3) / 3}


def test_the_best_file_is_not_replaced_by_the_update_that_ends_the_epoch(tmp_path):
    w, algorithm = descending(accumulate=2)
    monitor = DataStreamMonitoring([w], None, after_epoch=False, every_n_batches=3)
    run(algorithm, [1, 1, -9], monitor, EarlyStopping("w", checkpoint_filename=tmp_path / "best.bricks", epochs=2))
    assert load_parameters(tmp_path / "best.bricks") == {"w": -1} and w.get_value() == 8


def test_averaging_that_would_do_nothing_is_an_error():
    w, algorithm = descending()
    with pytest.raises(ValueError, match="must be among the main loop's extensions"):
        run(algorithm, [1], DataStreamMonitoring([w], None, averaging=ParameterAveraging([w])))
    with pytest.raises(ValueError, match="trains none"):
        run(algorithm, [1], ParameterAveraging([shared(0.0, "other")]))
