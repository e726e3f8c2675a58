"""Which running statistics a training step maintains."""

import subprocess
import sys

import numpy as np
import pytest

from bricks import MainLoop, Model, function, tensor as T
from bricks.algorithms import Adam, Alternate, CompositeRule, GradientDescent, Player, RemoveNotFinite
from bricks.data import DataStream, IndexableDataset, SequentialScheme
from bricks.extensions import DataStreamMonitoring, EarlyStopping, FinishAfter, TrainingDataMonitoring
from bricks.nn import BatchNormalizedMLP, Linear, Tanh

pytestmark = pytest.mark.usefixtures("without_compiling")
DATA = np.random.default_rng(0).normal(3, 2, size=(8, 3)).astype("float32")


def network(frozen=False):
    body, head, x = BatchNormalizedMLP([Tanh()], [3, 4], name="body"), Linear(4, 2, name="head"), T.matrix("x")
    body.initialize()
    head.initialize()
    if frozen:
        body.freeze()
    logits = head.apply(body.apply(x))
    return head, logits, T.sqr(logits - x[:, :2]).mean().copy("cost")


def stream():
    return DataStream(IndexableDataset({"x": DATA}), SequentialScheme(8, 4))


def changed_by(algorithm, cost):
    model = Model(cost)
    before = model.get_parameter_values()
    extensions = [TrainingDataMonitoring([cost]), FinishAfter(after_n_epochs=2)]
    MainLoop(algorithm, stream(), extensions=extensions).run()
    return {path for path, value in model.get_parameter_values().items() if value.tobytes() != before[path].tobytes()}


@pytest.mark.parametrize("frozen", [False, True])
def test_training_only_the_head_leaves_the_rest_bit_identical(frozen):
    head, _, cost = network(frozen)
    algorithm = GradientDescent(cost, None if frozen else head.parameters, Adam())
    assert changed_by(algorithm, cost) == {"/head.W", "/head.b"}


def test_training_everything_moves_the_statistics_but_a_player_that_sits_out_does_not():
    head, _, cost = network()
    assert changed_by(GradientDescent(cost, step_rule=Adam()), cost) == set(Model(cost).get_persistent_dict())
    players = [Player(GradientDescent(cost), sit_out=cost > 0), GradientDescent(cost, head.parameters, Adam())]
    assert changed_by(Alternate(players), cost) == {"/head.W", "/head.b"}


def test_a_removed_nan_batch_leaves_the_statistics_finite():
    *_, cost = network()
    GradientDescent(cost, step_rule=CompositeRule([Adam(), RemoveNotFinite()])).process_batch({"x": DATA * np.nan})
    assert all(np.isfinite(value).all() for value in Model(cost).get_parameter_values().values())


RELOAD = """
import runpy, sys
import numpy as np
from bricks import Model, function
from bricks.serialization import load_parameters
module = runpy.run_path(sys.argv[1])
model = Model(module["network"]()[1])
model.set_parameter_values(load_parameters("best.bricks"))
np.save("logits.npy", function(model.inputs, model.outputs[0], backend="numpy")(module["DATA"]))
"""


def test_the_best_weights_give_the_same_logits_in_another_process(tmp_path):
    _, logits, cost = network()
    predict, seen = function(Model(logits).inputs, logits), []

    class Recording(DataStreamMonitoring):
        def do(self, which_callback, *args):
            seen.append(predict(DATA))
            self.main_loop.log.current_row["score"] = [3, 1, 2, 2][len(seen) - 1]

    extensions = [
        Recording([], None, before_first_epoch=False),
        EarlyStopping("score", checkpoint_filename=tmp_path / "best.bricks", epochs=2),
    ]
    MainLoop(GradientDescent(cost, step_rule=Adam(0.1)), stream(), Model(cost), extensions=extensions).run()
    subprocess.run([sys.executable, "-c", RELOAD, __file__], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "logits.npy"), seen[1])
    assert not np.allclose(seen[1], seen[3])
