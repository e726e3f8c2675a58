"""``ifelse`` runs one branch only, forwards and backwards."""

import numpy as np
import pytest

from bricks import as_op, function, grad, hessian, ifelse, jacobian, scan, shared, tensor as T
from bricks.graph import RangeError, ShapeError


def witness(calls, name):
    """The identity, which notes each time that it or its gradient runs."""

    def noting(text, gradient=None):
        return as_op(lambda x: calls.append(text) or x, gradient=gradient)

    return noting(name, lambda g, y, x: [noting(f"{name}'")(g)])


def test_only_the_chosen_branch_and_its_gradient_run(backend):
    calls, x, first, second = [], T.vector("x"), T.lscalar("first"), T.scalar("second")
    a, b, c = (witness(calls, name)(x) for name in "abc")
    y = ifelse(first, a * a, ifelse(second, 3 * b, -c))
    run = function([x, first, second], [y, grad((y * y).sum(), x)])
    for conditions, name, expected in [((7, 1), "a", [4, 32]), ((0, 0.5), "b", [6, 36]), ((0, 0), "c", [-2, 4])]:
        calls.clear()
        assert [v.item() for v in run([2], *conditions)] == expected
        assert calls == [name, f"{name}'"]


def test_each_step_of_a_loop_takes_its_own_branch(backend):
    calls, x = [], T.vector("x")
    up, down = witness(calls, "up"), witness(calls, "down")
    states, _ = scan(lambda x, s: ifelse(x > 0, up(s + x), down(2 * s)), x, 1.0)
    run = function([x], [states, grad(states[-1], x)])
    assert [v.tolist() for v in run([1, -1, 3])] == [[2, 4, 7], [2, 0, 1]]
    # The NumPy back end runs the forward loop a second time for the gradient.
    assert calls == ["up", "down", "up"] * (2 if backend == "numpy" else 1) + ["up'", "down'", "up'"]


def test_the_other_branch_may_be_out_of_range_ill_shaped_or_nan(backend):
    x, y, index = T.vector("x"), T.vector("y"), T.lvector("index")
    fits = T.eq(x.shape[0], y.shape[0])
    total = ifelse(fits, (x * y).sum(), x.sum())
    root = ifelse(x.sum() > 0, T.sqrt(x.sum()), x.sum())
    picked, _ = scan(lambda i: ifelse(i < x.shape[0], x[i], -1), index)
    run = function([x, y, index], [total, root, picked, *(grad(v.sum(), x) for v in (total, root, picked))])
    assert [v.tolist() for v in run([1, 3], [5, 6], [1, 2, 1])] == [23, 2, [3, -1, 3], [5, 6], [0.25] * 2, [0, 2]]
    assert [v.tolist() for v in run([-4], [5, 6], [9])] == [-4, -4, [-1], [1], [1], [0]]
    assert [v.tolist() for v in run([], [5], [0])] == [0, 0, [-1], [], [], []]
    with pytest.raises(RangeError):
        run([1], [1], [-2])


def test_branches_may_differ_in_size_and_hold_loops(backend):
    x, y, flag, count = T.vector("x"), T.vector("y"), T.bscalar("flag"), shared(0)
    totals, _ = scan(lambda item, total: total + item * item, y, 0.0)
    chosen, counted = ifelse(flag, [2 * x, count + 1], [totals, count])
    run = function([x, y, flag], [chosen, *grad(chosen.sum(), [x, y])], {count: counted})
    assert [v.tolist() for v in run([1], [1, 2, 3], 1)] == [[2], [2], [0, 0, 0]]
    assert [v.tolist() for v in run([1], [1, 2, 3], 0)] == [[1, 5, 14], [0], [6, 8, 6]]
    assert count.get_value() == 1


def test_second_derivatives_follow_the_branch(oracle):
    x = T.dscalar("x")
    curvature = grad(grad(ifelse(x > 0, T.log(x), x**3), x), x)
    np.testing.assert_allclose([curvature.eval({x: value}) for value in (2, 0, -1)], [-0.25, 0, -6])


def test_jacobians_and_hessians_leave_the_other_branch_alone(backend):
    x = T.vector("x")
    y = ifelse(x.shape[0] > 1, x[1] * x**2, x[:1] ** 3)
    run = function([x], [jacobian(y, x), hessian(y.sum(), x)])
    assert [v.tolist() for v in run([1, 2])] == [[[4, 1], [0, 12]], [[4, 2], [2, 12]]]
    assert [v.tolist() for v in run([2])] == [[[12]], [[12]]]


def test_a_condition_is_a_scalar_and_branches_have_one_rank():
    x = T.vector("x")
    with pytest.raises(ShapeError, match="switch"):
        ifelse(x > 0, x, x)
    with pytest.raises(ShapeError, match="1 and 0 axes"):
        ifelse(x[0], x, 0)
    with pytest.raises(ValueError, match="lists of one length"):
        ifelse(x[0], [x, x], [x])
