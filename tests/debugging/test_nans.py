import numpy as np
import pytest

from bricks import as_op, config, function, grad, ifelse, scan, shared, tensor as T
from bricks.algorithms import GradientDescent, RemoveNotFinite
from bricks.compile import NaNError
from bricks.core import Brick, application
from bricks.graph import RangeError
from bricks.nn import Linear


@pytest.fixture(autouse=True)
def checking():
    with config.override(check_nans=True, backend="numpy"):
        yield


class Logarithm(Brick):
    @application
    def apply(self, x):
        return T.log(x - 5)


def failure(inputs, outputs, *values):
    with pytest.raises(NaNError) as caught:
        function(inputs, outputs)(*values)
    return str(caught.value)


def test_a_step_names_the_brick_and_line_and_changes_nothing(backend):
    linear = Linear(2, 2)
    cost = Logarithm().apply(linear.apply(T.matrix("x"))).mean()  # Its gradient is finite.
    linear.initialize()
    before = linear.W.get_value()
    with pytest.raises(NaNError, match=r"/logarithm: The first NaN comes from log\(-.*\n.*return T.log\(x - 5\)"):
        GradientDescent(cost).process_batch({"x": [[0.1, 0.2]]})
    np.testing.assert_array_equal(linear.W.get_value(), before)


def test_a_nan_that_only_the_gradient_has_is_found_before_the_update(backend):
    x, w = T.vector("x"), shared(np.float32([1, 1]), name="w")
    length = T.sqrt(((w - x) * (w - x)).sum())
    f = function([x], length, updates=[(w, w - grad(length, w))])
    with pytest.raises(NaNError, match=r"\(inf, 0\)(.|\n)*That infinity comes from .*\n.*length = T.sqrt"):
        f([1, 1])
    assert w.get_value().tolist() == [1, 1]
    assert f([1, 0]) == 1
    assert w.get_value().tolist() == [1, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_loop_names_the_first_step_that_fails(dtype):
    x = T.vector("x", dtype)
    states, _ = scan(lambda item, total: T.log(item) + T.tanh(total), x, T.zeros((), dtype))
    message = failure([x], states[::-1].astype("float32").max(), [1, 2, -3, -4])
    assert "log(-3), at step 2 of a scan" in message
    assert "states, _ = scan" in message


def test_the_gradient_of_a_loop_counts_steps_as_the_loop_does():
    x = T.vector("x")
    roots, _ = scan(lambda item: T.sqrt(item * item), x)
    assert "at step 1 of a scan" in failure([x], grad(roots.sum(), x), [1, 0, 2, 3])


def test_masks_and_unused_sides_raise_no_alarm(backend):
    x = T.vector("x")
    scores, safe = T.switch(x > 0, x, -np.inf), T.switch(x > 0, T.log(x), 0)
    lazy = ifelse(x.sum() > 9, T.sqrt(x), x)
    results = function([x], [scores, T.softmax(scores), safe, grad(safe.sum(), x), lazy])([-1, 1])
    assert [y.tolist() for y in results] == [[-np.inf, 1], [0, 1], [0, 0], [0, 1], [-1, 1]]


def test_a_nan_that_was_discarded_is_not_blamed_for_a_later_one():
    x = T.vector("x")
    partly = T.concatenate([T.log(x), T.sqrt(x - 2)])
    assert "sqrt(-3)" in failure([x], T.switch(T.arange(4) > 0, partly, 0).sum(), [-1, 1])
    assert "sqrt(-3)" in failure([x], T.softmax(partly[1:]), [-1, 1])


def test_inputs_parameters_and_numpy_functions_are_named():
    x, linear = T.matrix("features"), Linear(1, 1)
    y = linear.apply(x)
    linear.initialize()
    assert "The input features holds a NaN" in failure([x], y, [[np.nan]])
    assert "from arccos(float32[1, 1])" in failure([x], as_op(np.arccos)(x), [[2]])
    linear.b.set_value([np.nan])
    assert "The shared variable /linear.b holds a NaN" in failure([x], y, [[1]])


def test_an_infinite_cost_is_traced_and_other_errors_stay_as_they_are():
    x, i, w = T.vector("x"), T.lvector("i"), shared(100.0, name="w")
    with pytest.raises(RangeError, match=r"The first infinity comes from exp\(100\)"):
        GradientDescent(T.exp(w * x).sum(), [w]).process_batch({"x": [1]})
    with pytest.raises(RangeError):
        function([x, i], T.log(x)[i])([-1], [7])


def test_a_step_rule_may_discard_nans_and_the_mode_is_off_by_default():
    x, w = T.scalar("x"), shared(1.0, name="w")
    GradientDescent(T.sqrt(w * x), [w], RemoveNotFinite()).process_batch({"x": -1})
    assert np.isfinite(w.get_value())
    root = T.sqrt(x)
    with config.override(check_nans=False):
        assert np.isnan(root.eval({x: -1}))
    with pytest.raises(NaNError):
        root.eval({x: -1})
