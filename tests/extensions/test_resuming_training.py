"""Every rule, algorithm and training extension, stopped in mid-run and resumed, against a run that never stopped."""

import numpy as np
import pytest

from bricks import MainLoop, Model, RandomStreams, algorithms as A, config, extensions as E, shared, tensor as T
from bricks.algorithms import schedules
from bricks.data import DataStream, IndexableDataset, ShuffledScheme
from bricks.loop import BOOKKEEPING_KEYS
from bricks.nn import MLP, Dropout, Tanh
from bricks.serialization import load_parameters

BATCHES = 14


class Setup:
    """A noisy regression, in epochs of four batches."""

    def __init__(self, folder):
        self.folder, self.mlp, x = folder, MLP([Tanh(), None], [2, 3, 1], seed=0), T.matrix("x")
        self.mlp.initialize()
        noisy = Dropout(0.2, random_seed=1).apply(x) + RandomStreams(2).normal(x.shape, std=0.1)
        self.cost = T.sqr(self.mlp.apply(noisy) - x[:, :1]).mean().copy("cost")
        self.model = Model(self.cost)
        self.parameters = self.model.parameters
        self.rate = shared(0.3, "rate")

    def stream(self):
        data = IndexableDataset({"x": np.random.default_rng(0).normal(size=(7, 2))})
        return DataStream(data, ShuffledScheme(7, 2))

    def descent(self, rule=None, parameters=slice(None), **options):
        return A.GradientDescent(self.cost, self.parameters[parameters], rule or A.Momentum(self.rate, 0.5), **options)

    def halves(self):
        return self.descent(A.Adam(0.1), slice(2)), self.descent(parameters=slice(2, None), accumulate=3)


class Toggle(E.SimpleExtension):
    def do(self, which_callback, *args):
        player = self.main_loop.algorithm.players[0]
        player.frozen = not player.frozen


def alternate(s):
    first, second = s.halves()
    players = [A.Player(first, 3, fresh_batch=True), A.Player(second, sit_out=s.cost < 0.1)]
    return A.Alternate(players), Toggle(every_n_batches=4), E.ParameterAveraging(s.model)


def sum_of_costs(s):
    mean = shared(0.0, "mean")
    drift = A.CostTerm(mean * s.parameters[1].sum(), name="drift", updates={mean: 0.9 * mean + 0.1 * s.cost})
    cost = A.SumOfCosts([s.cost, (schedules.linear(0, 0.1, 9), A.weight_decay(s.model)), drift], name="total")
    return A.GradientDescent(cost, step_rule=A.Scale(0.1)), E.TrainingDataMonitoring(cost.channels)


def averaging(s):
    averages = E.ParameterAveraging(s.model, decay=0.8, start=2)
    monitor = E.DataStreamMonitoring([s.cost], s.stream(), prefix="mean", averaging=averages)
    stopping = E.EarlyStopping("mean_cost", checkpoint_filename=s.folder / "best.bricks", epochs=9, averaging=averages)
    return s.descent(accumulate=3), averages, monitor, stopping


RULES = {
    "Scale": lambda s: A.Scale(0.1),
    "Momentum": lambda s: A.Momentum(0.1, 0.9),
    "NesterovMomentum": lambda s: A.NesterovMomentum(0.1, 0.9),
    "RMSProp": lambda s: A.RMSProp(0.01),
    "AdaDelta": lambda s: A.AdaDelta(),
    "AdaGrad": lambda s: A.AdaGrad(0.1),
    "Adam": lambda s: A.Adam(0.1),
    "AdamW": lambda s: A.AdamW(0.1, weight_decay=0.1),
    "RProp": lambda s: A.RProp(0.1, keep_sign_on_zero=True, switching_threshold=0.01),
    "UpdateNormMonitor": lambda s: A.UpdateNormMonitor(A.Scale(0.1)),
    "clipping": lambda s: A.CompositeRule(
        [
            *(A.StepClipping(0.5), A.BasicRMSProp(), A.BasicMomentum(0.5), A.RemoveNotFinite()),
            A.Restrict(A.VariableClipping(1), s.parameters[:1]),
        ]
    ),
    "warm_up and cosine": lambda s: A.Adam(schedules.warm_up(schedules.cosine(0.1, 12), 7)),
    "exponential and step": lambda s: A.Scale(schedules.step(schedules.exponential(0.1, 0.9), 0.5, every=4)),
}
OTHERS = {
    "accumulate": lambda s: [s.descent(accumulate=3, lr_scalers={s.parameters[0]: 0.5})],
    "SumOfCosts": sum_of_costs,
    "Alternate": alternate,
    "Simultaneous": lambda s: [A.Simultaneous(s.halves()), Toggle(every_n_batches=4)],
    "BatchGradientDescent": lambda s: [A.BatchGradientDescent(s.cost, max_iterations=2)],
    "ParameterAveraging": averaging,
    "ReduceOnPlateau": lambda s: [s.descent(), E.ReduceOnPlateau("train_cost", s.rate, 0.5, 2, threshold=0.9)],
    "EarlyStopping": lambda s: [s.descent(), E.EarlyStopping("train_cost", choose_best=max, iterations=8)],
    "TrackTheBest": lambda s: [s.descent(), E.TrackTheBest("valid_cost")],
    "SharedVariableModifier": lambda s: [s.descent(), E.SharedVariableModifier(s.rate, lambda t, rate: 0.9 * rate)],
    "channels": lambda s: [s.descent(), E.TrainingDataMonitoring(E.channels(s.model), on_conflict="overwrite")],
}


def run(name, batches, folder):
    s = Setup(folder)
    algorithm, *others = [s.descent(RULES[name](s))] if name in RULES else OTHERS[name](s)
    extensions = [
        E.TrainingDataMonitoring([s.cost, *getattr(algorithm, "channels", [])], prefix="train", every_n_batches=3),
        E.DataStreamMonitoring([s.cost], s.stream(), prefix="valid"),
        *others,
        E.FinishAfter(after_n_batches=batches),
        E.Checkpoint(folder / "run.bricks", resume=True),
    ]
    loop = MainLoop(algorithm, s.stream(), s.model, extensions=extensions)
    loop.run()
    return {
        "state": {key: x.get_value() for key, x in algorithm.state_variables().items()},
        "log": {(t, k): v for t, row in loop.log.items() for k, v in row.items() if k not in BOOKKEEPING_KEYS},
        "status": {key: value for key, value in loop.status.items() if key != "resumed_from"},
        "best": [load_parameters(path) for path in folder.glob("best.bricks")],
    }


@pytest.mark.parametrize(("name", "backend"), [*((name, "numpy") for name in RULES | OTHERS), ("Alternate", "c")])
def test_a_resumed_run_is_bit_identical(name, backend, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(config, "backend", backend)
    for folder in (whole := tmp_path / "whole", parts := tmp_path / "parts"):
        folder.mkdir()
    expected = run(name, BATCHES, whole)
    for stop in (5, 8):  # In the middle of an epoch, and on its last batch.
        assert run(name, stop, parts)["status"]["iterations_done"] == stop
    np.testing.assert_equal(run(name, BATCHES, parts), expected)
    notices = capsys.readouterr().err
    assert notices.count("Resuming") == 2 and "not saved" not in notices and "not restored" not in notices
