"""Checkpoints of runs whose state is in shared variables."""

import io

import numpy as np
import pytest

from bricks import MainLoop, Model, function, shared, tensor as T
from bricks.algorithms import GradientDescent, Momentum
from bricks.core import IsotropicGaussian
from bricks.data import DataStream, IndexableDataset, ShuffledScheme
from bricks.extensions import Checkpoint, FinishAfter, SharedVariableModifier, TrainingExtension
from bricks.graph import UninitializedError
from bricks.nn import MLP, Tanh
from bricks.serialization import CheckpointError, load_parameters, save_parameters


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.bricks"


def build(
    batches, path=None, rate=0.1, hidden=4, scale=1.0, decay=0.0, initialize=True, kind=GradientDescent, **options
):
    mlp = MLP([Tanh(), None], [3, hidden, 1], weights_init=IsotropicGaussian(0.5), seed=0)
    if initialize:
        mlp.initialize()
    output = mlp.apply(T.matrix("x"))
    cost = scale * T.sqr(output - 1).mean() + shared(decay, name="decay") * output.mean()
    model, rule = Model(cost), Momentum(rate, 0.5)
    algorithm = kind(cost=cost, parameters=model.parameters, step_rule=rule)
    data = IndexableDataset({"x": np.random.default_rng(0).normal(size=(6, 3))})
    halve = SharedVariableModifier(rule.learning_rate, lambda n, old: old / 2, after_batch=False, after_epoch=True)
    extensions = [halve, FinishAfter(after_n_batches=batches)]
    extensions += [Checkpoint(path, resume=True, **options)] if path else []
    return MainLoop(algorithm, DataStream(data, ShuffledScheme(6, 2)), model, extensions=extensions)


def train(*args, **options):
    loop = build(*args, **options)
    loop.run()
    return loop


def rate_of(loop):
    return loop.extensions[0].parameter.get_value()


def test_a_decayed_rate_survives_unless_the_script_edits_it(path):
    train(4, path)
    resumed = train(5, path)
    assert rate_of(resumed) == np.float32(0.05)
    np.testing.assert_equal(load_parameters(path), train(5).model.get_parameter_values())
    edited = train(7, path, rate=0.4, decay=0.5)
    assert rate_of(edited) == np.float32(0.2)
    assert sorted(edited.log[5]["hyperparameters_changed"].values()) == [(0.0, 0.5), (0.05, 0.4)]
    assert rate_of(train(8, path, rate=0.4, decay=0.5)) == np.float32(0.2)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"hidden": 5}, r"/mlp/linear_0.W was \(3, 4\) float32 and is \(3, 5\)"), ({"scale": 2.5}, r"now has: .*2\.5")],
)
def test_a_changed_model_is_an_error_that_lists_the_differences(change, message, path):
    bias = train(4, path).model.get_parameter_values()["/mlp/linear_1.b"]
    with pytest.raises(CheckpointError, match=message):
        train(4, path, **change)
    assert train(4, path, allow_changes=True, **change).model.get_parameter_values()["/mlp/linear_1.b"] == bias != 0


class Averages(TrainingExtension):
    """Holds shared variables as keys, as values, and only inside a compiled function."""

    def before_training(self):
        self.sums = {parameter: shared(0.0) for parameter in self.main_loop.model.parameters}
        self.last = dict.fromkeys(self.sums)
        count = shared(0)
        updates = [(total, total + parameter.sum()) for parameter, total in self.sums.items()]
        self.step = function([], count, updates=[*updates, (count, count + 1)])

    def after_batch(self, batch):
        values = [total.get_value() for total in self.sums.values()]
        self.main_loop.log.current_row["averages"] = [self.step(), *values, *self.last.values()]
        self.last = {parameter: parameter.get_value() for parameter in self.sums}


def test_shared_variables_in_an_extension_are_found(path, capsys):
    loops = [build(4, path), build(7, path), build(7)]
    for loop in loops:
        loop.extensions.append(Averages())
        loop.run()
    np.testing.assert_equal(loops[1].log[5]["averages"], loops[2].log[5]["averages"])
    assert " is not " not in capsys.readouterr().err


def test_a_subclass_of_an_algorithm_keeps_its_own_attributes(path, capsys):
    class Counting(GradientDescent):
        examples = 0

        def process_batch(self, batch):
            super().process_batch(batch)
            self.examples += len(batch["x"])

    for batches in (2, 5):
        loop = train(batches, path, kind=Counting)
    assert loop.algorithm.examples == 10
    np.testing.assert_equal(load_parameters(path), train(5).model.get_parameter_values())
    assert " is not " not in capsys.readouterr().err


def test_without_a_model_the_algorithms_parameters_are_saved_by_path(path):
    loop = build(2, path)
    model, loop.model = loop.model, None
    loop.run()
    np.testing.assert_equal(load_parameters(path), model.get_parameter_values())


def test_a_model_is_saved_by_path_and_only_once_initialised():
    model, file = build(1).model, io.BytesIO()
    save_parameters(model, file)
    np.testing.assert_equal(load_parameters(file), model.get_parameter_values())
    with pytest.raises(UninitializedError, match="/mlp/linear_"):
        save_parameters(build(1, initialize=False).model, file)


def test_the_modifier_takes_the_count_and_refuses_a_function_that_returns_nothing():
    loop, variable = build(3), shared(0.0)
    loop.extensions.append(SharedVariableModifier(variable, lambda n, factor=2: n * factor))
    loop.run()
    assert variable.get_value() == 6
    loop = build(3)
    loop.extensions.append(SharedVariableModifier(variable, lambda n: None))
    with pytest.raises(TypeError, match="returned None"):
        loop.run()
