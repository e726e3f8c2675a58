import pickle

import numpy as np
import pytest

from bricks import function, grad, scan, shared, tensor as T
from bricks.algorithms import GradientDescent
from bricks.graph import ComputationGraph, RangeError, ShapeError
from bricks.nn import LSTM, MLP, Tanh


def with_example(x, value):
    x.tag.test_value = value
    return x


def test_results_and_gradients_get_the_values_that_a_function_gives():
    x, mlp = with_example(T.tensor3("x"), np.linspace(-1, 1, 18).reshape(3, 2, 3)), MLP([Tanh()], [3, 8])
    lstm = LSTM(2)
    mlp.initialize()
    lstm.initialize()
    states, _ = lstm.apply(mlp.apply(x))
    cost = -T.log(T.softmax(states[-1]))[:, 0].mean()
    results = [states, cost, *grad(cost, ComputationGraph(cost).parameters)]
    for y, expected in zip(results, function([x], results, backend="numpy")(x.tag.test_value), strict=True):
        np.testing.assert_allclose(y.tag.test_value, expected, rtol=1e-4, atol=1e-6)


def test_a_mistake_is_raised_by_the_line_that_makes_it():
    x, y = with_example(T.matrix("x"), np.ones((2, 3))), with_example(T.matrix("y"), np.ones((4, 5)))
    with pytest.raises(ShapeError, match=r"\(2, 3\).*\(4, 5\)(.|\n)*x @ y"):
        x @ y
    with pytest.raises(RangeError):
        x[with_example(T.lvector("i"), [2])]
    with pytest.raises(ShapeError, match=r"example for v has shape \(1, 1\)"):
        with_example(T.vector("v"), [[1]]) + 1


def test_sizes_that_depend_on_data_and_loops_are_followed():
    x, w = with_example(T.vector("x"), [1, 0, 3]), shared(2.0)
    picked = x[(x > 0).nonzero()] * (w + 1)
    assert scan(lambda item, total: total + item, picked, 0.0)[0].tag.test_value.tolist() == [3, 12]


def test_a_value_that_needs_an_input_without_an_example_has_none():
    x = with_example(T.vector("x"), [1])
    assert not hasattr((T.tanh(x + T.vector("y")) * x).tag, "test_value")


def test_examples_follow_a_replacement_and_stay_out_of_functions_and_pickles():
    x = with_example(T.vector("x"), np.ones(100_000))
    hidden = x + 1
    (changed,) = ComputationGraph((hidden * 2).sum()).replace({hidden: x}).outputs
    assert (changed + 0).tag.test_value == 200_000
    assert function([x], changed, backend="numpy")([1, 2]) == 6
    assert len(pickle.dumps(changed)) < 10_000


def test_an_algorithm_can_be_built_on_examples_from_before_initialization():
    x, mlp = with_example(T.matrix("x"), np.ones((5, 3))), MLP([Tanh()], [3, 2])
    y = mlp.apply(x)
    assert y.tag.test_value.shape == (5, 2)
    mlp.initialize()
    algorithm = GradientDescent(y.mean(), function_kwargs={"backend": "numpy"})
    algorithm.process_batch({"x": np.ones((4, 3))})
    assert algorithm.examples_seen > 0
