import pickle

import numpy as np
import pytest

from bricks import function, grad, ifelse, scan, shared, tensor as T, until
from bricks.graph import RangeError


def lines(capsys):
    return capsys.readouterr().out.splitlines()


def test_values_appear_in_the_order_written_and_are_never_merged_or_folded(backend, capsys):
    x = T.scalar("x")
    a, b, c = T.printed(x + 1, "a"), T.printed(x + 1, "a"), T.printed(T.constant(3.0), "c")
    f = function([x], [c * 0, T.printed(b * a, "product")])
    assert lines(capsys) == []
    assert [float(y) for y in f(1)] == [0, 4]
    f(1)
    assert lines(capsys) == ["a: 2.0", "a: 2.0", "c: 3.0", "product: 4.0"] * 2


@pytest.mark.parametrize("checkpoint_every", [None, 2])
def test_a_loop_prints_once_a_step_also_under_a_gradient(backend, capsys, checkpoint_every):
    x, w = T.vector("x"), shared(2.0, name="w")
    first = T.printed(x, show=len)

    def step(item, state):
        return T.printed(T.printed(w * 1, "w") * state, "state") + item

    states, _ = scan(step, first, 1.0, checkpoint_every=checkpoint_every)
    cost = T.printed(states[-1], "last")
    value, slope = function([x], [cost, grad(cost, w)])([1, 1, 1])
    assert (value, slope) == (15, 3 * 2**2 + 2 * 2 + 1)
    steps = [line for state in (2.0, 6.0, 14.0) for line in ("w: 2.0", f"state: {state}")]
    assert lines(capsys) == ["x: 3", *steps, "last: 15.0"]


def test_nested_loops_stop_early_and_a_branch_prints_only_when_taken(backend, capsys):
    def outer(i):
        inner, _ = scan(lambda j: ifelse(j > 0, T.printed(10 * i + j, "odd"), T.printed(-i, "even")), T.arange(2))
        return inner.sum(), until(i >= 1)

    n = T.lscalar("n")
    function([n], scan(outer, T.arange(n))[0])(5)
    assert lines(capsys) == ["even: 0", "odd: 1", "even: -1", "odd: 11"]


def test_printing_probabilities_keeps_their_logarithm_stable(capsys):
    x = T.vector("x")
    loss = T.printed(-T.log(T.printed(T.softmax(x), "p"))[0], "loss")
    cost, slope = function([x], [loss, grad(loss**2, x)], backend="numpy")([0, 1000])
    assert (cost, slope.tolist()) == (1000, [-2000, 2000])
    assert lines(capsys) == ["p: [0. 1.]", "loss: 1000.0"]


def test_a_call_that_fails_has_printed(backend, capsys):
    x = T.scalar("x")
    with pytest.raises(RangeError):
        function([x], [T.check_range(x, 0, 1), T.printed(2 * x, "twice")])(2)
    assert lines(capsys) == ["twice: 4.0"]


def test_a_label_is_text_and_survives_pickling(capsys):
    x, label = T.lvector("x"), 'a"b */ {0} %s größe'
    f = pickle.loads(pickle.dumps(function([x], T.printed(x, label), backend="numpy")))
    np.testing.assert_array_equal(f([1, 2]), [1, 2])
    assert lines(capsys) == [f"{label}: [1 2]"]
    with pytest.raises(TypeError, match="a variable, a string"):
        T.printed("label", x)


def test_a_gradient_can_be_printed_and_examples_print_nothing(backend, capsys):
    def watched(h):
        return T.custom_gradient(h, [h], lambda g, y, h: [T.printed(g, "g")])

    x = T.vector("x")
    x.tag.test_value = [5, 5]
    states, _ = scan(lambda item, state: T.printed(2 * watched(state) + item, "h"), x, 0.0)
    f = function([x], grad(T.printed(states, "all")[-1], x))
    assert lines(capsys) == []
    assert f([1, 1]).tolist() == [2, 1]
    assert [line for line in lines(capsys) if line[0] in "gh"] == ["h: 1.0", "h: 3.0", "g: 2.0", "g: 4.0"]
