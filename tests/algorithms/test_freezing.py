"""An algorithm keeps to what was frozen when it was made."""

import numpy as np
import pytest

from bricks import Model, nn, tensor as T
from bricks.algorithms import Alternate, BatchGradientDescent, GradientDescent, Scale, Simultaneous

pytestmark = pytest.mark.usefixtures("without_compiling")
x, BATCH = T.matrix("x"), {"x": np.random.default_rng(0).normal(3, 2, size=(8, 3)).astype("float32")}


def network():
    body, head = nn.BatchNormalization(3), nn.Linear(3, 1)
    body.initialize()
    head.initialize()
    return body, head, T.sqr(head.apply(body.apply(x)) - x[:, :1]).mean()


@pytest.mark.parametrize(
    "make",
    [
        lambda cost: GradientDescent(cost, step_rule=Scale(0.01)),
        lambda cost: Alternate([Simultaneous([GradientDescent(cost, step_rule=Scale(0.01))])]),
        lambda cost: BatchGradientDescent(cost, max_iterations=2),
    ],
)
def test_making_the_second_phases_algorithm_early_does_not_change_the_first(make):
    weights = []
    for early in (False, True):
        body, head, cost = network()
        head.W.set_value(np.ones((3, 1)))
        body.freeze()
        first = make(cost)
        if early:
            body.freeze(False)
            GradientDescent(cost)
        first.process_batch(BATCH)
        weights.append(head.W.get_value())
    np.testing.assert_array_equal(*weights)


def test_a_brick_frozen_for_the_second_player_still_trains_in_the_first():
    body, _, cost = network()
    first = GradientDescent(cost, step_rule=Scale(0))
    body.freeze()
    second = GradientDescent(cost, step_rule=Scale(0))
    Alternate([first, second]).process_batch(BATCH)
    np.testing.assert_allclose(body.population_mean.get_value(), 0.1 * BATCH["x"].mean(0), rtol=1e-5)


def test_players_that_move_at_once_must_agree():
    body, head, cost = network()
    first = GradientDescent(cost, body.parameters)
    body.freeze()
    with pytest.raises(ValueError, match="frozen for only some"):
        Simultaneous([first, GradientDescent(cost, head.parameters)])


@pytest.mark.parametrize("compiled", [False, True])
def test_a_freeze_that_no_algorithm_takes_up_is_an_error(compiled):
    _, head, cost = network()
    algorithm = GradientDescent(cost)
    if compiled:
        algorithm.process_batch(BATCH)
    head.freeze()
    with pytest.raises(ValueError, match="/linear was frozen after the algorithm was made"):
        algorithm.process_batch(BATCH)


def test_listing_frozen_parameters_warns():
    body, _, cost = network()
    body.freeze()
    with pytest.warns(UserWarning, match="batch_norm_scale.*although frozen"):
        GradientDescent(cost, Model(cost).parameters)


def test_statistics_that_nothing_keeps_get_a_notice(capsys):
    body, head, cost = network()
    Alternate([GradientDescent(cost, head.parameters), GradientDescent(cost, body.parameters)]).initialize()
    assert not capsys.readouterr().err
    GradientDescent(cost, head.parameters).initialize()
    assert "does not train /batchnormalization" in capsys.readouterr().err


@pytest.mark.parametrize("frozen", [False, True])
def test_after_minimising_inference_gives_the_cost_that_was_found(frozen):
    body, _, cost = network()
    body.freeze(frozen)
    result = BatchGradientDescent(cost, max_iterations=2).minimize(BATCH)
    assert cost.eval({x: BATCH["x"]}) == pytest.approx(result.cost, rel=1e-3, abs=1e-6)
    assert body.population_mean.get_value().any() != frozen
