"""Inputs on which a careless implementation gives NaN, a wrong number or a wrong shape."""

import numpy as np
import pytest

from bricks import function, grad, shared, tensor as T
from bricks.graph import RangeError, ShapeError
from bricks.graph.origin import inside_brick
from tests.graph.comparisons import assert_matches_numpy, normal

pytestmark = pytest.mark.usefixtures("backend")


def test_the_log_of_a_reshaped_softmax_is_exact_for_huge_logits():
    x = T.vector("x")
    logs = T.log(T.nnet.softmax(x).copy().reshape((1, -1)))
    loss = T.nnet.categorical_crossentropy(T.nnet.softmax(x).reshape((1, -1)), [0]).sum()
    results = function([x], [logs, grad(-logs[0, 0], x), loss, grad(loss, x)])([0, 1000])
    assert [result.tolist() for result in results] == [[[-1000, 0]], [-1, 1], 1000, [-1, 1]]


def test_the_cross_entropy_of_a_saturated_sigmoid_is_exact():
    x, y = T.vector("x"), T.matrix("y")
    loss = T.nnet.binary_crossentropy(T.nnet.sigmoid(x).reshape((-1, 1)), y)
    losses, slopes = function([x, y], [loss, grad(loss.sum(), x)])([100, -100], [[0], [1]])
    assert (losses.tolist(), slopes.tolist()) == ([[100], [100]], [1, -1])


def test_the_unused_side_of_a_switch_leaks_no_nan():
    x = T.matrix("x")
    norm = T.sqrt(T.sqr(x).sum(axis=1))
    slope = grad(T.switch(norm > 0.5, norm, 1).sum(), x)
    first, second = function([x], [slope, grad(slope[:, 0].sum(), x)])([[3, 4], [0, 0]])
    np.testing.assert_allclose(first, [[0.6, 0.8], [0, 0]], rtol=1e-6)
    np.testing.assert_allclose(second, [[16 / 125, -12 / 125], [0, 0]], rtol=1e-5)


def test_an_unsigned_label_gives_the_gradient_of_a_float_label():
    p, unsigned, real = T.vector("p"), T.vector("unsigned", "uint8"), T.vector("real")
    slopes = [grad(T.nnet.binary_crossentropy(p, label).sum(), p) for label in (unsigned, real)]
    assert function([p, unsigned, real], slopes)([0.25], [1], [1]) == [-4, -4]


def test_dividing_by_a_size_keeps_cost_gradient_and_update_float32():
    x, w = T.matrix("x"), shared(np.ones(2, "float32"))
    cost = x.dot(w).sum() / x.shape[0]
    results = function([x], [cost, grad(cost, w)], updates={w: w - 0.5 * grad(cost, w)})(np.array([[1, 2], [3, 4.0]]))
    assert [(value.dtype, value.tolist()) for value in (*results, w.get_value())] == [
        ("float32", 5),
        ("float32", [2, 3]),
        ("float32", [0, -0.5]),
    ]


def test_an_open_size_of_one_does_not_broadcast():
    a, b = T.vector("a"), T.vector("b")
    with pytest.raises(ShapeError, match=r"\(1,\) and \(3,\)"):
        function([a, b], a + b)([1], [1, 2, 3])


def test_a_mismatch_in_a_fused_chain_names_shapes_brick_and_line_and_updates_nothing():
    a, b, w = T.matrix("a"), T.matrix("b"), shared(1.0)
    with inside_brick("/model/sum"):
        total = T.tanh(a * w) + T.exp(b)
    step = function([a, b], updates={w: w - grad(T.sqr(total).sum(), w)})
    with pytest.raises(ShapeError, match=r"(?s)/model/sum.*\(8, 3\) and \(8, 4\).*test_numbers.py:\d+: total = "):
        step(np.ones((8, 3)), np.ones((8, 4)))
    assert w.get_value() == 1


def test_a_column_of_predictions_minus_a_vector_of_targets_is_an_error():
    x, y = T.matrix("x"), T.vector("y")
    residual = x.dot(shared(np.ones((5, 1), "float32"))) + shared(np.zeros(1, "float32")) - y
    with pytest.raises(ShapeError, match=r"\(4, 1\) and \(1, 4\)"):
        function([x, y], residual)(np.ones((4, 5)), np.ones(4))


def test_twenty_million_small_values_are_summed_accurately():
    x = T.matrix("x")
    results = function([x], [x.sum(), x.sum(0).sum(), x.mean() * 2e7])(np.full((10**7, 2), 0.1, "float32"))
    np.testing.assert_allclose(results, 2e6, rtol=1e-4)


def test_a_bad_label_or_token_is_an_error_and_updates_nothing():
    tokens, labels, table = T.lvector("tokens"), T.lvector("labels"), shared(normal(6, 10))
    cost = T.nnet.categorical_crossentropy(T.nnet.softmax(table[tokens]), labels).mean()
    step = function([tokens, labels], cost, updates={table: table - grad(cost, table)})
    for token, label, text in [(0, 10, "label 10"), (0, -1, "label -1"), (6, 0, "Index 6"), (10**12, 0, "Index 1000")]:
        with pytest.raises(RangeError, match=text):
            step([1, token], [1, label])
    np.testing.assert_array_equal(table.get_value(), normal(6, 10))


def test_logits_in_place_of_probabilities_are_an_error():
    p, labels = T.matrix("p"), T.lvector("labels")
    with pytest.raises(RangeError, match=r"(?s)prediction of -2.0 .* not logits"):
        function([p, labels], T.nnet.categorical_crossentropy(p, labels))([[0.5, -2]], [0])


def test_empty_strided_and_read_only_inputs_give_numpys_result():
    x, w = normal(6, 4), normal(4, 4)
    frozen = x.copy()
    frozen.flags.writeable = False
    layouts = [x[:0], x[::-2], np.asfortranarray(x), np.broadcast_to(x[0], (5, 4)), frozen, normal(3, 8)[:, ::2]]
    cases = [lambda m, x, w: m.tanh(x @ w), lambda x: x.T @ x, lambda x: x.mean(0), lambda x: x]
    assert_matches_numpy(cases, *({"x": layout, "w": w.T} for layout in layouts))
