"""Dropout and noise that are added to a finished graph."""

import numpy as np
import pytest

from bricks import RandomStreams, function, grad, scan, shared, tensor as T
from bricks.graph import DROPOUT, INPUT, ComputationGraph, RangeError, VariableFilter, apply_dropout, apply_noise
from bricks.nn import Identity


def distinct(rows):
    return len({row.tobytes() for row in rows})


def test_dropout_zeroes_its_share_keeps_the_mean_and_leaves_the_original(oracle):
    x, y = T.matrix("x"), T.dvector("y")
    graph = ComputationGraph([x + 0, y + 0])
    dropped = apply_dropout(graph, [x, y], 0.25, seed=0)
    assert [v.tag.replacement_of for v in VariableFilter(roles=[DROPOUT])(dropped)] == [x, y]
    a, b, clean = function([x, y], [*dropped.outputs, graph.outputs[0]])(np.ones((100, 100)), np.ones(10_000))
    assert (set(a.flat), set(b), set(clean.flat)) == ({0, np.float32(4 / 3)}, {0, 4 / 3}, {1})
    np.testing.assert_allclose([(a == 0).mean(), ((a.ravel() == 0) & (b == 0)).mean()], [0.25, 0.0625], atol=0.015)
    assert set(apply_dropout(graph, y, 0.5, custom_divisor=1).outputs[1].eval({y: np.ones(99)})) == {0, 1}


@pytest.mark.parametrize("transform", [apply_dropout, apply_noise])
def test_each_call_has_its_own_stream_unless_seeded(transform, oracle):
    x = T.vector("x")
    graph = ComputationGraph(x + 0)
    outputs = [transform(graph, [x], 0.5, seed=seed).outputs[0] for seed in (None, None, 1, 0, 0)]
    results = function([x], outputs)(np.ones(64))
    assert distinct(results) == 4 and distinct(results[3:]) == 1


def test_dropout_on_a_state_draws_a_mask_for_each_step_and_call_which_the_gradient_shares(backend):
    x = T.tensor3("x")
    states, _ = scan(lambda x, h: Identity().apply(x + 0 * h), x, T.zeros_like(x[0]))
    graph = ComputationGraph(states)
    (dropped,) = apply_dropout(graph, VariableFilter(roles=[INPUT])(graph), 0.5, rng=RandomStreams(0)).outputs
    run = function([x], [dropped, grad(dropped.sum(), x)])
    (first, first_gradient), (second, second_gradient) = (run(np.ones((20, 4, 16))) for _ in range(2))
    assert distinct([*first, *second]) == 40 and set(first.flat) == {0, 2}
    np.testing.assert_equal([first_gradient, second_gradient], [first, second])


@pytest.mark.parametrize("options", [{}, {"checkpoint_every": 2}])
@pytest.mark.parametrize("shape", [(), (1,), (3,)])
def test_noise_on_a_weight_is_drawn_once_a_sequence_and_inside_a_step_each_time(shape, options, oracle):
    w = shared(np.zeros(shape), broadcastable=[n == 1 for n in shape])
    outputs, _ = scan(lambda: scan(lambda: Identity().apply(w), n_steps=3)[0], n_steps=5, **options)
    graph = ComputationGraph(outputs)
    for variables, count in [([w], 1), (VariableFilter(roles=[INPUT])(graph), 15)]:
        (noisy,) = apply_noise(graph, variables, 1.0, seed=0).outputs
        run = function([], [noisy, grad((noisy**2).sum(), w)])
        (first, slope), (second, _) = run(), run()
        assert len(np.unique([first, second])) == 2 * count * w.get_value().size
        np.testing.assert_allclose(slope, 2 * first.sum((0, 1)))


def test_a_mask_that_is_made_outside_a_loop_serves_all_its_steps(oracle):
    x = T.matrix("x")
    graph = ComputationGraph(scan(lambda x: Identity().apply(x), x)[0])
    (inner,) = VariableFilter(roles=[INPUT])(graph)
    mask = RandomStreams(0).binomial(x.shape[1:], dtype="float32")
    masked = graph.replace({inner: inner * mask}).outputs[0].eval({x: np.ones((5, 64))})
    assert distinct(masked) == 1 and set(masked.flat) == {0, 1}


def test_the_level_and_the_probability_can_change_during_training(oracle):
    x, level = T.vector("x"), shared(0.5)
    graph = ComputationGraph(x + 0)
    run = function([x], [transform(graph, [x], level, seed=0).outputs[0] for transform in (apply_noise, apply_dropout)])
    for value in (0.5, 0.125, 0):
        level.set_value(value)
        noisy, dropped = run(np.ones(10_000))
        found = [noisy.mean(), noisy.std(), dropped.mean(), (dropped == 0).mean()]
        np.testing.assert_allclose(found, [1, value, 1, value], atol=0.03)
    level.set_value(1)
    with pytest.raises(RangeError, match="drop_prob"):
        run([1])


def test_mistaken_arguments_are_explained():
    x, labels = T.vector("x"), T.lvector("labels")
    graph = ComputationGraph(x[labels])
    for probability in (1, -0.1, float("nan"), "0.5"):
        with pytest.raises(ValueError, match="drop_prob"):
            apply_dropout(graph, [x], probability)
    with pytest.raises(ValueError, match="standard deviation"):
        apply_noise(graph, [x], -1)
    with pytest.raises(TypeError, match="labels, which is int64"):
        apply_noise(graph, [labels], 0.5)
    with pytest.raises(TypeError, match="ComputationGraph"):
        apply_dropout(graph.outputs[0], [x], 0.5)
    with pytest.raises(ValueError, match="not in this graph"):
        apply_dropout(graph, [x + 1], 0.5)
    with pytest.warns(UserWarning, match="No variables"):
        apply_dropout(graph, [], 0.5)
