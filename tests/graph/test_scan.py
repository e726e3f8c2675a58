"""What ``scan`` computes, against loops written in NumPy."""

import copy
import pickle

import numpy as np
import pytest

from bricks import as_op, function, grad, ifelse, scan, shared, tensor as T, until
from bricks.compile import MissingInputError
from bricks.graph import Annotation, ComputationGraph, ShapeError, add_annotation, describe
from tests.graph.comparisons import assert_same, normal


def accumulate(step, items, state):
    """The states after each item, with the right shape even if there are none."""
    states = np.empty((len(items), *np.shape(state)))
    for t, item in enumerate(items):
        states[t] = state = step(item, state)
    return states


def test_one_compile_of_a_recurrence_serves_every_length_and_batch_size(backend):
    x, h, w = T.dtensor3("x"), T.dmatrix("h"), T.dmatrix("w")
    forwards, _ = scan(lambda x, h, w: T.tanh(h @ w + x), x, h, w)
    backwards, _ = scan(lambda x, h: T.tanh(h @ w + x), x, h, go_backwards=True)
    run = function([x, h, w], [forwards, backwards, forwards[-1:]])
    weights = normal(3, 3)
    for length, batch in [(4, 2), (1, 1), (0, 2), (3, 0), (200, 17)]:
        items, start = normal(length, batch, 3), normal(batch, 3)
        expected = [accumulate(lambda x, h: np.tanh(h @ weights / 4 + x), v, start) for v in (items, items[::-1])]
        for found, wanted in zip(run(items, start, weights / 4), [*expected, expected[0][-1:]], strict=True):
            assert_same(found, wanted)


def test_taps_read_around_each_item_and_behind_each_output(backend):
    x, y, start = T.dvector("x"), T.dvector("y"), T.dvector("start")

    def step(before, after, ahead, old, last):
        return [before - 2 * after + ahead + old / 2 - last / 4, before * last]

    arguments = [{"input": x, "taps": [-2, 1]}, {"input": y, "taps": [3]}], [{"initial": start, "taps": [-3, -1]}, None]
    run = function([x, y, start], [*scan(step, *arguments)[0], *scan(step, *arguments, go_backwards=True)[0]])
    for length in (9, 4, 3, 1):
        a, b, first = normal(length), normal(length, seed=1), normal(3)
        expected = []
        for times in (range(length - 3), range(length - 3)[::-1]):
            history, products = list(first), []
            for t in times:
                state, product = step(a[t], a[t + 3], b[t + 3], history[-3], history[-1])
                history, products = [*history, state], [*products, product]
            expected += [history[3:], products]
        for found, wanted in zip(run(a, b, first), expected, strict=True):
            assert_same(found, wanted)


def test_n_steps_and_until_decide_how_long_a_loop_runs(backend):
    x, n = T.lvector("x"), T.lscalar("n")
    fibonacci, _ = scan(lambda a, b: a + b, None, {"initial": [0, 1], "taps": [-2, -1]}, n_steps=n)
    first, _ = scan(lambda x: 2 * x, x, n_steps=n)
    last, _ = scan(lambda x: 2 * x, x, n_steps=n, go_backwards=True)
    (totals, seen), _ = scan(lambda x, total: ([total + x, x], until(total + x > 5)), x, [0, None], n_steps=n)
    run = function([x, n], [fibonacci, first, last, totals, seen, totals[-1:]])
    items = [1, 2, 3, 4, 5]
    assert [v.tolist() for v in run(items, 4)] == [[1, 2, 3, 5], [2, 4, 6, 8], [10, 8, 6, 4], [1, 3, 6], [1, 2, 3], [6]]
    assert [v.tolist() for v in run(items, 2)] == [[1, 2], [2, 4], [10, 8], [1, 3], [1, 2], [3]]
    assert [v.tolist() for v in run(items, 0)] == [[]] * 6
    with pytest.raises(ShapeError, match=r"n_steps is 6, but the sequence 'x' .* has only shape \(5,\)"):
        run(items, 6)
    with pytest.raises(ShapeError, match="-1"):
        run(items, -1)


def test_each_step_sees_the_updates_of_the_one_before_and_only_a_function_stores_them(backend):
    x, total, count, flag = T.dvector("x"), shared(np.float64(1)), shared(0), shared(np.float32(0))
    doubled = 2 * total

    def step(x):
        return total + doubled, {total: total * x, count: count + 1, flag: 1}, until(x > 3)

    seen, updates = scan(step, x)
    nothing, counting = scan(lambda: [(count, count + 10)], n_steps=3)
    assert nothing is None
    run = function([x], [seen, counting[count]], updates)
    assert [v.tolist() for v in run([])] == [[], 30]
    assert [v.get_value() for v in (total, count, flag)] == [1, 0, 0]
    assert [v.tolist() for v in run([2, 3, 4, 5])] == [[3, 4, 8], 30]
    assert [v.get_value() for v in (total, count, flag)] == [24, 3, 1]


def test_loops_nest_even_if_the_inner_length_changes_with_each_step(backend):
    x, lengths = T.dmatrix("x"), T.lvector("lengths")

    def outer(row, length, state):
        inner, _ = scan(lambda item, total: total * state + item, row[:length], state)
        grown, _ = scan(lambda s: (2 * s, until(2 * s > 10)), None, abs(row[0]), n_steps=30)
        return T.tanh(inner.sum()), grown.shape[0]

    run = function([x, lengths], scan(outer, [x, lengths], [np.float64(0.5), None])[0])
    rows, state, expected = normal(4, 3), 0.5, []
    for row, length in zip(rows, [2, 0, 3, 1], strict=True):
        state = np.tanh(accumulate(lambda item, total, s=state: total * s + item, row[:length], state).sum())
        expected.append(state)
    states, doublings = run(rows, [2, 0, 3, 1])
    assert_same(states, expected)
    assert doublings.tolist() == np.ceil(np.log2(10 / abs(rows[:, 0]))).tolist()


def test_a_numpy_function_runs_once_in_each_step_that_is_taken(backend):
    calls = []

    @as_op(gradient=lambda g, y, x: [3 * g * x * x])
    def cube(x):
        calls.append(float(x))
        return x**3

    x = T.dvector("x")
    totals, _ = scan(lambda x, total: (total + cube(x), until(x > 1)), x, np.float64(0))
    found = function([x], [totals, grad((totals**2).sum(), x)])([1, 2, 3])
    assert [v.tolist() for v in found] == [[1, 9], [60, 216, 0]]
    assert calls == [1, 2] * (2 if backend == "numpy" else 1)  # Only the compiler merges the gradient's forward loop.


def test_the_log_of_a_softmax_is_stable_inside_a_scan_and_after_it(backend):
    z = T.matrix("z")
    inside, _ = scan(lambda z: T.log(T.softmax(z).reshape((1, 2)))[0], z)
    returned, _ = scan(lambda z: T.softmax(z), z)
    carried, _ = scan(lambda z, p: T.softmax(z + 0 * p), z, T.zeros_like(z[0]))
    blocked, _ = scan(lambda z: T.softmax(z), z, checkpoint_every=2)
    logs = [inside[-1], T.log(returned.reshape((-1, 2)))[-1], T.log(carried[-1]), T.log(blocked)[-1]]
    found = function([z], [*logs, *(grad(-y[0], z)[-1] for y in logs)])([[1, 2], [3, 4], [0, 1000]])
    assert [v.tolist() for v in found] == [[-1000, 0]] * 4 + [[-1, 1]] * 4


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_copied_graph_with_loops_computes_and_differentiates_the_same(clone, oracle):
    x, w = T.dmatrix("x"), shared(normal(3))

    def step(row, state):
        inner, _ = scan(lambda item, s: (T.tanh(s * w + item), until(item > 0)), row, state)
        return inner[-1]

    cost = scan(step, x, w, checkpoint_every=2)[0].sum()
    slope = grad(cost, w)
    new_x, new_w, new_cost, new_slope = clone((x, w, cost, slope))
    assert describe(new_cost) == describe(cost)
    expected = function([x], [cost, slope, slope])(normal(5, 4))
    w.set_value(np.zeros(3))
    np.testing.assert_equal(function([new_x], [new_cost, new_slope, grad(new_cost, new_w)])(normal(5, 4)), expected)


def test_mistakes_that_depend_on_the_data_name_the_argument(backend):
    x, mask, start, extra = T.matrix("x"), T.vector("m"), T.vector("start"), T.vector("extra")
    calls = shared(0)
    states, _ = scan(lambda item, mask, state: T.concatenate([item * mask + state, extra]), [x, mask], start)
    run = function([x, mask, start, extra], states, {calls: calls + 1})
    with pytest.raises(ShapeError, match=r"'mask' \(sequences\[1\]\) has shape \(3,\), but 'item' .* has 4 steps"):
        run(np.ones((4, 2)), np.ones(3), np.ones(2), [])
    with pytest.raises(ShapeError, match=r"'state' \(outputs_info\[0\]\) has shape \(2,\), but a step .* to \(3,\)"):
        run(np.ones((4, 2)), np.ones(4), np.ones(2), [1])
    assert calls.get_value() == 0
    assert run(np.ones((2, 1)), [1, 2], [1], []).tolist() == [[2], [4]]


X, V, S = T.matrix("x"), T.vector("v"), shared(0.0, "s")


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: scan(lambda x, total: total + x, V, 0), TypeError, "'total' .* starts as int64, but .* float32"),
        (lambda: scan(lambda x, total: total + x, X, 0.0), ShapeError, "'total' .* starts with 0 axes, but .* 1"),
        (lambda: scan(lambda h: h[1:], None, T.ones(3), n_steps=2), ShapeError, r"'h' .* \(3,\), but .* \(2,\)"),
        (lambda: scan(lambda a, b: a, [T.ones(2), T.ones(3)]), ShapeError, r"'b' .* \(3,\), but 'a' .* 2 steps"),
        (lambda: scan(T.add, [{"input": T.ones(3), "taps": [-1]}, T.ones(3)]), ShapeError, "less 1 steps for its taps"),
        (lambda: scan(lambda n: V[:n], T.lvector()), ShapeError, "changes from step to step"),
        (lambda: scan(lambda x: {S: x}, X), ShapeError, "shared variable s starts with 0 axes"),
        (lambda: scan(lambda x: {V: x}, X), TypeError, "Only shared variables"),
        (lambda: scan(lambda x: [(S, x), (S, x)], V), ValueError, "updates s twice"),
        (lambda: scan(lambda x: (x, until(x > 0)), X), ShapeError, "must be a scalar"),
        (lambda: scan(lambda x: (x, until(x > 0), until(x < 1)), V), ValueError, "two untils"),
        (lambda: scan(lambda x, h: (h, x), V, 0.0), ValueError, "returns 2 outputs, but outputs_info has 1"),
        (lambda: scan(lambda rate: rate, S), ShapeError, "'rate' .* is a scalar"),
        (lambda: scan(lambda x, mask: x, [V, None]), TypeError, r"sequences\[1\] is None"),
        (lambda: scan(lambda h: h, None, V), ValueError, "sequences or n_steps"),
        (lambda: scan(lambda h: h, None, V, n_steps=2.5), TypeError, "integer"),
        (lambda: scan(lambda h: h, None, {"input": V}, n_steps=2), ValueError, "needs the keys 'initial'"),
        (lambda: scan(lambda h: h, None, {"initial": V, "taps": [0]}, n_steps=2), ValueError, "negative taps"),
        (lambda: scan(lambda h: h, None, {"initial": T.ones(3), "taps": [-2]}, n_steps=2), ShapeError, "2 initial"),
        (lambda: scan(lambda x: x, {"input": V, "taps": [0.5]}), TypeError, "taps of sequences"),
        (lambda: scan(lambda x: x, V, truncate_gradient=0), ValueError, "truncate_gradient must be"),
        (lambda: scan(lambda x: x, V, checkpoint_every=True), ValueError, "checkpoint_every must be"),
        (lambda: scan(lambda x: (x, until(x > 0)), V, checkpoint_every=2), ValueError, "cannot be combined"),
    ],
)
def test_mistakes_in_building_a_loop_are_explained_at_the_users_line(build, error, message):
    with pytest.raises(error, match=message) as caught:
        build()
    assert "test_scan.py" in str(caught.value)


def test_an_updated_shared_variable_is_fresh_as_a_size_or_condition_however_it_was_used_before(backend):
    k, v = shared(0), T.constant([1.0, 2.0, 3.0])

    def uses():
        return [v[k:].sum(), T.ones(k).sum(), ifelse(k, 1.0, 5.0)]

    before = uses()
    loops = [scan(lambda: (uses(), {k: k + 1}), n_steps=3)[0] for _ in range(2)]
    found = [y.tolist() for y in function([], [*before, *loops[0], *loops[1], *uses()])()]
    assert found == [6, 0, 5, *[[6, 5, 3], [0, 1, 2], [5, 1, 1]] * 2, 6, 0, 5]


def updating(x, target, value):
    """``x``, with an annotation that updates ``target``."""
    annotation = Annotation()
    annotation.updates[target] = value
    add_annotation(x := T.copy(x), annotation)
    return x


def test_updates_of_annotations_in_a_step_are_made_at_every_step(backend):
    x, total, calls, once = T.matrix("x"), shared(1.0), shared(0), shared(0)
    scale = updating(x.sum(), once, once + 1)

    def step(item):
        return updating(item * scale, total, updating(2 * total + item, calls, calls + 1))

    y, returned = scan(lambda row: scan(step, row)[0], x)
    assert not returned
    assert_same(function([x], y, ComputationGraph(y).updates)([[1, 2], [3, 4]]), np.float32([[10, 20], [30, 40]]))
    assert [v.get_value() for v in (total, calls, once)] == [(((1 * 2 + 1) * 2 + 2) * 2 + 3) * 2 + 4, 4, 1]


def test_two_annotations_may_not_update_one_variable_in_a_step():
    n = shared(0.0)
    with pytest.raises(ValueError, match=r"updates .* twice"):
        scan(lambda a: updating(a, n, n + 1) + updating(a, n, n + a), T.vector())


def test_a_step_with_the_wrong_arguments_is_told_what_scan_passes():
    with pytest.raises(TypeError, match=r"(?s)'h'.*1 from sequences, then 2 from outputs_info, then 1 from non_seq"):
        scan(lambda a, b, c, d, h: a, T.vector(), [None, {"initial": [0.0, 0.0], "taps": [-2, -1]}], 3)
    with pytest.raises(TypeError, match=r"^object of type 'int' has no len"):
        scan(lambda a: len(3), T.vector())


def test_a_variable_that_leaks_from_a_step_is_explained():
    x, kept = T.vector("x"), []
    scan(lambda a: kept.append(2 * a) or a, x)
    with pytest.raises(MissingInputError, match=r"(?s)'x\[t\]' within a scan's step.*Return it from the step"):
        function([x], kept[0])


def test_until_with_more_steps_than_memory_holds_names_n_steps():
    powers, _ = scan(lambda p: (2 * p, until(p > 3)), outputs_info=1, n_steps=10**15)
    with pytest.raises(MemoryError, match=r"(?s)all of its n_steps.*test_scan.py"):
        function([], powers, backend="c")()


def test_logarithms_of_probabilities_that_enter_a_loop_or_leave_a_branch_come_from_the_logits(backend):
    z = T.vector("z")
    p = T.softmax(z)
    logs = [
        scan(lambda t: T.log(p[t]), T.arange(2))[0],
        scan(T.log, p)[0],
        scan(lambda: scan(lambda t: T.log(p[t]), T.arange(2))[0], n_steps=1)[0][0],
        T.log(ifelse(z[0] > -1, p, T.softmax(2 * z))),
    ]
    found = function([z], [*logs, *(grad(y[0], z) for y in logs)])([0, 1000])
    assert [y.tolist() for y in found] == [[-1000, 0]] * 4 + [[1, -1]] * 4


def test_the_gradient_for_probabilities_that_enter_a_loop_is_not_bypassed(oracle):
    z = T.vector("z")
    p = T.softmax(z)
    assert grad(scan(T.log, p)[0].sum(), p).eval({z: [0, 0]}).tolist() == [2, 2]
