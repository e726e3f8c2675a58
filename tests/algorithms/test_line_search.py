"""Conjugate gradient and steepest descent, against known minima."""

import numpy as np
import pytest

from bricks import MainLoop, RandomStreams, config, shared, tensor as T
from bricks.algorithms import BatchGradientDescent
from bricks.data import DataStream, IndexableDataset, SequentialScheme
from bricks.extensions import FinishAfter, TrainingDataMonitoring

pytestmark = pytest.mark.usefixtures("without_compiling")
RANDOM = np.random.default_rng(0)
ROTATION = np.linalg.qr(RANDOM.normal(size=(20, 20)))[0]
MATRIX, SOLUTION = ROTATION * np.geomspace(1, 100, 20) @ ROTATION.T, RANDOM.normal(size=20)
FEATURES, TARGETS = RANDOM.normal(size=(11, 3)), RANDOM.normal(size=11)


def minimize(cost, w, data=None, **options):
    result = BatchGradientDescent(cost, [w], **options).minimize(data)
    assert (np.diff(result.costs) < 0).all()
    return result


def quadratic():
    w = shared(np.zeros(20), "w")
    return w @ MATRIX @ w / 2 - w @ (MATRIX @ SOLUTION), w


def test_conjugate_gradient_solves_a_quadratic_far_sooner_than_steepest_descent():
    cost, w = quadratic()
    result = minimize(cost, w)
    np.testing.assert_allclose(w.get_value(), SOLUTION, atol=1e-6, rtol=0)
    assert len(result.costs) < 45
    assert minimize(*quadratic(), conjugate=False, max_iterations=45).cost > result.cost + 1e-3


def test_conjugate_gradient_solves_rosenbrocks_function():
    config.backend = "c"
    w = shared(np.float64([-1.2, 1]), "w")
    assert minimize(100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2, w, tolerance=1e-8).converged
    np.testing.assert_allclose(w.get_value(), 1, atol=1e-6, rtol=0)


def test_the_tolerance_and_the_limit_end_the_search():
    loose, short = minimize(*quadratic(), tolerance=1), minimize(*quadratic(), max_iterations=3)
    assert loose.converged and 0.1 < loose.gradient_norm <= 1
    assert not short.converged and len(short.costs) == 4


def ridge():
    w = shared(np.zeros(3), "w")
    return (T.sqr(T.dmatrix("features") @ w - T.dvector("targets")).mean() + 0.5 * (w @ w)).copy("cost"), w


def stream(batch_size):
    return DataStream(IndexableDataset({"features": FEATURES, "targets": TARGETS}), SequentialScheme(11, batch_size))


RIDGE = np.linalg.solve(FEATURES.T @ FEATURES / 11 + 0.5 * np.eye(3), FEATURES.T @ TARGETS / 11)


def test_a_stream_of_uneven_batches_gives_the_minimum_over_all_examples():
    cost, w = ridge()
    minimize(cost, w, stream(4))
    np.testing.assert_allclose(w.get_value(), RIDGE, atol=1e-6)


def test_in_a_main_loop_monitors_see_the_minimum():
    cost, w = ridge()
    extensions = [TrainingDataMonitoring([cost]), FinishAfter(after_n_epochs=1)]
    loop = MainLoop(BatchGradientDescent(cost, [w]), stream(11), extensions=extensions)
    loop.run()
    assert loop.log[1]["cost"] == pytest.approx(np.mean((FEATURES @ RIDGE - TARGETS) ** 2) + 0.5 * RIDGE @ RIDGE)


def test_constraints_hold_and_lead_to_the_constrained_minimum():
    w = shared(np.float64([5, 5, 5]), "w")
    cost = (T.sqr(w - np.float64([2, -1, 0.5])) * np.float64([1, 3, 9])).sum()
    minimize(cost, w, constraints={w: lambda w: T.clip(w, 0, 1)})
    np.testing.assert_allclose(w.get_value(), [1, 0, 0.5], atol=1e-5)


def test_scalers_precondition_and_zero_holds_a_parameter_still():
    a, b, c = (shared(np.float64(1), name) for name in "abc")
    options = {"lr_scalers": {a: 2**-10, c: 0}, "max_iterations": 1}
    assert BatchGradientDescent(1024 * a * a + b * b + c * c, [a, b, c], **options).minimize().converged
    assert c.get_value() == 1


@pytest.mark.parametrize(("sign", "expected"), [(1, 0), (-1, 1)])
def test_supplied_gradients_steer_but_never_raise_the_cost(sign, expected):
    w = shared(np.ones(2), "w")
    minimize(T.stop_gradient(w @ w), w, gradients={w: sign * w * np.float64([1, 2])})
    np.testing.assert_allclose(w.get_value(), expected, atol=1e-5)


def test_the_search_backs_away_from_where_the_cost_is_undefined():
    w = shared(np.float64([0.01, 0.99]), "w")
    minimize(-(T.log(w[0]) + 99 * T.log(0.02 - w[0])) + T.binary_crossentropy(w[1], 0.9), w)
    np.testing.assert_allclose(w.get_value(), [0.0002, 0.9], rtol=1e-2)


def test_noise_is_fixed_during_a_minimisation_and_new_for_the_next():
    w = shared(np.zeros(2), "w")
    algorithm, found = BatchGradientDescent(T.sqr(w - RandomStreams(0).normal((2,))).sum(), [w]), []
    algorithm.add_observer([algorithm.cost, w], lambda cost, value: found.append((cost, value[0])))
    for _ in range(2):
        algorithm.process_batch({})
    assert found[0][0] < 1e-12 and found[1][0] < 1e-12 and found[0][1] != found[1][1]


def test_a_nan_at_the_start_is_an_error_and_changes_nothing():
    w = shared(np.ones(2), "w")
    with pytest.raises(ValueError, match="NaN or infinite at the start"):
        BatchGradientDescent((w * T.dvector("x")).sum(), [w]).process_batch({"x": [np.nan, 1]})
    np.testing.assert_array_equal(w.get_value(), 1)
