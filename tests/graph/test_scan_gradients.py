"""Derivatives through loops, against finite differences and worked values."""

import numpy as np
import pytest

from bricks import Lop, Rop, function, grad, hessian, ifelse, jacobian, scan, shared, tensor as T, until
from tests.graph.comparisons import assert_gradients_match_differences, assert_same, normal

ARRAYS = {"x": normal(5, 2, 3), "h": normal(2, 3), "w": normal(3, 3) / 2, "v": normal(6), "a": np.float64(0.7)}


def recurrence(x, h, w, **options):
    return scan(lambda x, h: T.tanh(h @ w + x), x, h, **options)[0]


def plain(x, h, w):
    return recurrence(x, h, w)


def last_of_backwards(x, h, w):
    return recurrence(x, h, w, go_backwards=True, n_steps=3)[-1]


def with_taps(v, a):
    sequence, state = {"input": v, "taps": [-1, 1]}, {"initial": v[:3], "taps": [-3, -1]}
    return scan(lambda p, q, old, last: T.sin(a * old + last * p) + q, sequence, state)[0]


def stopped(v, a):
    return scan(lambda x, s: (s * (1 + a) + T.tanh(x) / 10, until(s > 1.5)), v, a)[0]


def nested(v, a):
    def outer(x, s):
        return scan(lambda y, t: T.tanh(t * x + a * y), v[:3], s)[0].mean()

    return scan(outer, v, a)[0]


def with_updates(v, a):
    total = shared(np.float64(0.5))
    seen, updates = scan(lambda x: (total * x, {total: T.tanh(total * a + x)}), v)
    return seen + updates[total]


def with_an_integer_state_and_unused_outputs(v, a):
    return scan(lambda i, s, t: [i + 2, s * v[i] + T.exp(a), t + s], None, [0, a, a], n_steps=3)[0][1]


def swapping(v, a):
    return T.stack(scan(lambda x, p, q: [q, p * x, a, x], v, [a, a * a, None, None])[0])


def branching(v, a):
    return scan(lambda x, s: ifelse(x > 0, T.log(x) * s, T.sqrt(-x) + a * s), v, a)[0]


def descending(v, a):
    return scan(lambda s: s - 0.1 * grad(T.sin(s * v).sum(), s), None, a, n_steps=3)[0]


def in_blocks(x, h, w):
    return recurrence(x, h, w, checkpoint_every=2)


SCALAR_LOOPS = [with_taps, stopped, nested, with_updates, with_an_integer_state_and_unused_outputs, swapping, branching]
CASES = [plain, last_of_backwards, in_blocks, descending, *SCALAR_LOOPS]


def test_gradients_match_differences(backend):
    assert_gradients_match_differences(CASES, ARRAYS, orders=1)


def test_second_derivatives_match_differences(backend):
    assert_gradients_match_differences(CASES if backend == "numpy" else [plain, stopped], ARRAYS, orders=2)


def test_checkpoints_truncation_and_zero_steps_give_the_gradients_of_the_plain_loop(backend):
    x, h, w = inputs = [T.dtensor3("x"), T.dmatrix("h"), T.dmatrix("w")]
    options = [{}, {"checkpoint_every": 3}, {"truncate_gradient": 2}]
    costs = [T.sin(recurrence(x, h, w, **chosen)).sum() for chosen in options]
    run = function(inputs, [g for cost in costs for g in grad(cost, inputs)])
    for length in (0, 1, 2, 3, 7, 9):
        items, start, weights = normal(length, 2, 3), ARRAYS["h"], ARRAYS["w"]
        found = run(items, start, weights)
        states = [start]
        for item in items:
            states.append(np.tanh(states[-1] @ weights + item))
        for first, gradients in [(0, found[:3]), (0, found[3:6]), (max(length - 2, 0), found[6:])]:
            for_x, for_h, for_w = np.zeros_like(items), np.zeros_like(start), np.zeros_like(weights)
            for t in reversed(range(first, length)):
                for_x[t] = (for_h + np.cos(states[t + 1])) * (1 - states[t + 1] ** 2)
                for_h, for_w = for_x[t] @ weights.T, for_w + states[t].T @ for_x[t]
            for g, expected in zip(gradients, [for_x, for_h * (first == 0), for_w], strict=True):
                assert_same(g, expected)


def test_truncation_counts_back_from_where_until_stopped(oracle):
    x = T.dvector("x")
    totals, _ = scan(lambda x, s: (2 * s + x, until(x > 2)), x, np.float64(0), truncate_gradient=2)
    assert grad(totals[-1], x).eval({x: [1, 2, 3, 4]}).tolist() == [0, 2, 1, 0]


def differences(f, point, step=1e-6):
    """The Jacobian of a NumPy function of a vector, with the result's axes first."""
    return np.stack([(f(point + step * e) - f(point - step * e)) / (2 * step) for e in np.eye(len(point))], -1)


def test_jacobians_hessians_and_their_products_go_through_a_loop(backend):
    x, w, u, v = T.dmatrix("x"), T.dvector("w"), T.dmatrix("u"), T.dvector("v")
    y, _ = scan(lambda x, h: T.tanh(h * w + x), x, T.sin(w))
    cost = (y[-1].sum() - 1) ** 2
    outputs = [jacobian(y, w), Rop(y, w, v), Lop(y, w, u), hessian(cost, w), Rop(grad(cost, w), w, v)]
    items, point, left, right = normal(4, 3), normal(3), normal(4, 3, seed=1), normal(3, seed=1)
    found = function([x, w, u, v], outputs)(items, point, left, right)

    def states(w):
        history = [np.sin(w)]
        for item in items:
            history.append(np.tanh(history[-1] * w + item))
        return np.array(history[1:])

    first = differences(states, point)
    second = differences(lambda p: differences(lambda w: (states(w)[-1].sum() - 1) ** 2, p, 1e-4), point, 1e-4)
    expected = [first, first @ right, np.tensordot(left, first), second, second @ right]
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-5, 1e-6, strict=True)


def test_derivatives_take_lists_scalars_and_constants(oracle):
    x, a = T.dvector("x"), T.dscalar("a")
    square = x * x
    outputs = [
        *jacobian(a * square, [x, a]),
        jacobian(a**3, a),
        *hessian((a * a * square).sum(), (x, a)),
        hessian((square * square * x).sum(), x, consider_constant=square),
        *Rop([a * x, a], [x, a], [np.array([1.0, 0.0]), 10]),
        Lop([a * x, x], x, [x, x]),
        jacobian(scan(lambda x, s: (s * x, until(x > 0)), x, a)[0], x),
    ]
    assert [v.tolist() for v in function([x, a], outputs)([1, 2], 3)] == [
        *([[6, 0], [0, 12]], [1, 4], 27),
        *([[18, 0], [0, 18]], 10, [[0, 0], [0, 0]]),
        *([13, 20], 10, [4, 8], [[3, 0]]),
    ]
    with pytest.raises(ValueError, match="Expected 2 eval_points"):
        Rop(a * x, [x, a], [x])


def test_one_variable_can_be_considered_constant_without_a_list(oracle):
    s = shared(np.ones(2, "float32"))
    square = s * s
    assert grad((square * s).sum(), s, consider_constant=square).eval().tolist() == [1, 1]


def test_there_is_no_gradient_with_respect_to_integers():
    i = T.lvector("i")
    with pytest.raises(TypeError, match="with respect to i, which is int64"):
        grad((i * 0.5).sum(), i)
