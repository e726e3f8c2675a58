"""Gradients that are missing, huge or not finite, and steps that must not be taken."""

import numpy as np
import pytest

from bricks import nn, shared, tensor as T
from bricks.algorithms import (
    Alternate,
    BatchGradientDescent,
    CompositeRule,
    GradientDescent,
    Player,
    RemoveNotFinite,
    Restrict,
    Scale,
    Simultaneous,
    StepClipping,
    schedules,
    weight_decay,
)
from bricks.graph import DisconnectedInputError, RangeError

pytestmark = pytest.mark.usefixtures("without_compiling")
s = T.scalar("s")


def test_remove_not_finite_lifts_the_stop_only_if_it_covers_every_parameter():
    w, v = shared(1.0, "w"), shared(1.0, "v")
    one, other = (Restrict(RemoveNotFinite(), [parameter]) for parameter in (w, v))
    with pytest.raises(RangeError, match="The cost is NaN"):
        GradientDescent((w + v) * s, [w, v], CompositeRule([one, Scale()])).process_batch({"s": np.nan})
    GradientDescent((w + v) * s, [w, v], CompositeRule([one, other])).process_batch({"s": np.nan})
    assert w.get_value() == v.get_value() == 1


@pytest.mark.parametrize("game", [Alternate, Simultaneous])
def test_a_nan_cost_stops_the_run_only_on_a_turn_that_is_played(game):
    w, v = shared(-1.0, "w"), shared(1.0, "v")
    algorithm = game([Player(GradientDescent(T.log(w), [w]), sit_out=s > 0), GradientDescent(2 * v, [v])])
    algorithm.process_batch({"s": 1})
    assert w.get_value() == v.get_value() == -1
    with pytest.raises(RangeError, match="This player's turn changed nothing"):
        algorithm.process_batch({"s": 0})


@pytest.mark.parametrize(("last", "expected"), [(0, -1), (1, 1)])
def test_the_end_of_an_epoch_does_not_move_a_player_that_sits_out(last, expected):
    w = shared(1.0, "w")
    algorithm = Alternate([Player(GradientDescent(w * w, [w], accumulate=4), sit_out=s > 0)])
    for value in (0, last):
        algorithm.process_batch({"s": value})
    algorithm.finish_epoch()
    assert w.get_value() == expected


def test_a_parameter_that_an_earlier_gradient_spoilt_is_named():
    w = shared(0.0, "w")
    algorithm = GradientDescent(T.sqrt(w * w), [w])
    algorithm.process_batch({})
    with pytest.raises(RangeError, match="So is w, since before this batch"):
        algorithm.process_batch({})


def test_a_group_goes_on_without_its_bad_batches_and_they_are_counted():
    w, skipped = shared(8.0, "w"), []
    algorithm = GradientDescent(w * s, [w], RemoveNotFinite(scaler=0.5), accumulate=2)
    algorithm.add_observer([algorithm.not_finite], skipped.append)
    for value in (np.nan, 2, np.inf, np.nan):
        algorithm.process_batch({"s": value})
    assert w.get_value() == (8 - 2) * 0.5 and skipped == [1, 0, 1, 1]


def test_clipping_copes_with_gradients_whose_squares_overflow():
    w = shared(np.zeros(2, "float32"), "w")
    GradientDescent((w * np.float32([3e20, 4e20])).sum(), [w], StepClipping(1)).process_batch({})
    np.testing.assert_allclose(w.get_value(), [-0.6, -0.8], rtol=1e-6)


def test_a_parameter_that_no_gradient_reaches_is_refused_if_listed_and_else_left_out():
    student, teacher, x = nn.Linear(3, 3, name="student"), nn.Linear(3, 3, name="teacher"), T.matrix("x")
    cost = T.sqr(student.apply(x) - T.stop_gradient(teacher.apply(x))).mean()
    assert set(GradientDescent(cost).parameters) == set(student.parameters)
    with pytest.raises(DisconnectedInputError, match="No gradient reaches /teacher"):
        GradientDescent(cost, [student.W, teacher.W])
    with pytest.raises(DisconnectedInputError, match="No gradient reaches /student"):
        GradientDescent(nn.MisclassificationRate().apply(T.lvector("y"), student.apply(x)))


def test_a_line_search_converges_against_a_constraint():
    w = shared(np.zeros(2), "w")
    cost = T.sqr(w - np.array([3, 0.5])).sum()
    assert BatchGradientDescent(cost, [w], constraints={w: lambda w: T.clip(w, 0, 1)}).minimize().converged
    np.testing.assert_allclose(w.get_value(), [1, 0.5], atol=1e-6)


def test_a_warm_up_of_no_steps_and_a_dictionary_of_parameters_are_accepted():
    layer = nn.Linear(1, 1)
    layer.initialize()
    layer.W.set_value([[3]])
    assert schedules.warm_up(2, 0).eval() == 2 and weight_decay({"W": layer.W, "b": layer.b}).eval() == 9


@pytest.mark.parametrize(("keyword", "hint"), [("learning_rate", "step_rule="), ("acumulate", "mean accumulate")])
def test_a_wrong_keyword_gets_a_hint(keyword, hint):
    with pytest.raises(TypeError, match=hint):
        GradientDescent(s, **{keyword: 2})
