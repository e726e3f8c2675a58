"""Costs against worked values, at the extremes and on bad input."""

import numpy as np
import pytest

from bricks import function, grad, nn, tensor as T
from bricks.graph import RangeError, ShapeError


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        (nn.SquaredError, (0.25 + 0.25 + 0.04 + 0.04) / 2),
        (nn.AbsoluteError, (0.5 + 0.5 + 0.2 + 0.2) / 2),
        (nn.BinaryCrossEntropy, -(2 * np.log(0.5) + 2 * np.log(0.8)) / 2),
        (nn.CategoricalCrossEntropy, -(np.log(0.5) + np.log(0.8)) / 2),
    ],
)
def test_costs_sum_over_features_and_average_over_examples(cost, expected):
    y, y_hat = T.matrix("y"), T.matrix("y_hat")
    value = cost().apply(y, y_hat).eval({y: [[1, 0], [0, 1]], y_hat: [[0.5, 0.5], [0.2, 0.8]]})
    assert value.dtype == "float32" and value == pytest.approx(expected)


def test_a_saturated_softmax_keeps_its_loss_and_gradient():
    z, y = T.matrix("z"), T.lvector("y")
    cost = nn.CategoricalCrossEntropy().apply(y, nn.Softmax().apply(z).reshape((-1, 2)))
    np.testing.assert_equal(function([z, y], [cost, grad(cost, z)])([[0, 1000]], [0]), [1000, [[-1, 1]]])


def test_a_saturated_logistic_keeps_its_loss_and_gradient():
    z, y = T.vector("z"), T.matrix("y")
    cost = nn.BinaryCrossEntropy().apply(y, nn.Logistic().apply(z).reshape((-1, 1)))
    np.testing.assert_equal(function([z, y], [cost, grad(cost, z)])([100], [[0]]), [100, [1]])


def test_unsigned_targets_do_not_wrap_around():
    p, y, other = T.matrix("p"), T.matrix("y", "uint8"), T.matrix("other", "uint8")
    assert grad(nn.BinaryCrossEntropy().apply(y, p), p).eval({p: [[0.25]], y: [[1]]}) == -4
    assert nn.AbsoluteError().apply(y, other).eval({y: [[1]], other: [[3]]}) == 2


def test_a_column_against_a_vector_is_an_error_not_a_matrix():
    linear, x, y = nn.Linear(5, 1), T.matrix("x"), T.vector("y")
    linear.initialize()
    with pytest.raises(ShapeError, match=r"(?s)/squarederror: .*costs do not broadcast"):
        nn.SquaredError().apply(y, linear.apply(x))
    with pytest.raises(ShapeError, match="Cannot combine shapes"):
        (linear.apply(x) - y).eval({x: np.ones((3, 5)), y: np.ones(3)})


@pytest.mark.parametrize("cost", [nn.BinaryCrossEntropy, nn.CategoricalCrossEntropy])
def test_logits_are_not_taken_for_probabilities(cost):
    y, z = T.matrix("y"), T.matrix("z")
    with pytest.raises(RangeError, match="not a probability"):
        cost().apply(y, z).eval({y: [[0, 1]], z: [[-2, 3]]})


@pytest.mark.parametrize("top_k", [1, 2, 5])
def test_misclassification_matches_a_stable_sort(top_k):
    rng, y, z = np.random.default_rng(0), T.lvector("y"), T.matrix("z")
    scores, labels = rng.integers(3, size=(50, 4)), rng.integers(4, size=50)
    hits = (np.argsort(-scores, 1, kind="stable")[:, :top_k] == labels[:, None]).any(1)
    assert nn.MisclassificationRate(top_k).apply(y, z).eval({y: labels, z: scores}) == pytest.approx(1 - hits.mean())


def test_misclassification_counts_nan_as_wrong_and_checks_its_labels():
    y, z = T.lvector("y"), T.matrix("z")
    rate = nn.MisclassificationRate().apply(y, z)
    assert rate.eval({y: [0, 0], z: [[np.nan, np.nan], [1, 0]]}) == 0.5
    with pytest.raises(RangeError, match="/misclassificationrate: The label -1"):
        rate.eval({y: [-1], z: [[1, 0]]})
    with pytest.raises(TypeError, match="before the predictions"):
        nn.MisclassificationRate().apply(z, y)
