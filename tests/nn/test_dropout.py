"""The ``Dropout`` brick in training, in inference, in loops and across a checkpoint."""

import numpy as np
import pytest

from bricks import MainLoop, Model, function, grad, scan, shared, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.data import DataStream, IndexableDataset, ShuffledScheme
from bricks.extensions import Checkpoint, FinishAfter
from bricks.graph import WEIGHT, ComputationGraph, VariableFilter, apply_noise
from bricks.nn import MLP, Dropout, Tanh


def distinct(rows):
    return len({row.tobytes() for row in rows})


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_each_application_step_and_call_has_its_own_mask_which_the_gradient_shares(backend):
    x, brick = T.tensor3("x"), Dropout(0.75, random_seed=0)
    looped, _ = scan(lambda x, h: brick.apply(x + 0 * h), x, T.zeros_like(x[0]))
    outputs = [looped, brick.apply(x), Dropout(0.75).apply(x)]
    run = function([x], [*outputs, *(grad(y.sum(), x) for y in outputs)], training=True, backend=backend)
    results = np.array([run(np.ones((20, 4, 32))) for _ in range(2)])
    assert distinct(results[:, :3].reshape(120, -1)) == 120 and set(results.flat) == {0, 4}
    assert abs(results.mean() - 1) < 0.07
    np.testing.assert_equal(results[:, 3:], results[:, :3])


@pytest.mark.parametrize("options", [{}, {"checkpoint_every": 2}])
def test_inference_holds_no_trace_of_dropout_and_leaves_its_state_alone(options):
    x, w, brick = T.matrix("x"), shared(np.eye(3, dtype="float32")), Dropout()
    y, _ = scan(lambda x, h: brick.apply(h @ w) + x, brick.apply(x), T.zeros(3), **options)
    outputs = [y, *grad(y.sum(), [x, w])]
    before = [state.get_value() for state in brick.random_streams.states]
    run = function([x], outputs, backend="numpy")
    assert [v.tolist() for v in run(np.ones((2, 3)))] == [[[1] * 3, [2] * 3], [[2] * 3, [1] * 3], [[1] * 3] * 3]
    assert [state.get_value() for state in brick.random_streams.states] == before
    assert "random" not in run.explain() and "ifelse" not in run.explain()
    assert "ifelse" not in function([x], outputs, training=True, backend="numpy").explain()


def test_one_mask_serves_the_shared_axes():
    x = T.dtensor3("x")
    outputs = [Dropout(0.5, shared_axes=axes, random_seed=0).apply(x) for axes in (0, [1, -1])]
    same_in_time, whole_steps = function([x], outputs, training=True, backend="numpy")(np.ones((30, 4, 16)))
    assert distinct(same_in_time) == 1 and distinct(same_in_time[0]) == 4
    assert set(whole_steps.mean((1, 2))) == {0, 2}


def test_a_probability_of_one_and_integer_inputs_are_errors():
    with pytest.raises(ValueError, match="less than 1"):
        Dropout(1)
    with pytest.raises(TypeError, match=r"/dropout: .* int64"):
        Dropout().apply(T.lvector())


def train(batches, path=None, *, seed):
    """Train with dropout between layers and inside a loop, and with weight noise."""
    mlp = MLP([Tanh(), Dropout(random_seed=seed), None], [3, 8, 8, 4], seed=0)
    mlp.initialize()
    inner = Dropout(random_seed=seed)
    states, _ = scan(lambda h: T.tanh(inner.apply(h)), None, mlp.apply(T.matrix("x")), n_steps=3)
    clean = T.sqr(states - 0.5).mean().copy("cost")
    graph = ComputationGraph(clean)
    (cost,) = apply_noise(graph, VariableFilter(roles=[WEIGHT])(graph), 0.1, seed=seed).outputs
    stream = DataStream(IndexableDataset({"x": np.random.default_rng(0).normal(size=(6, 3))}), ShuffledScheme(6, 2))
    algorithm = GradientDescent(cost=cost, parameters=graph.parameters, step_rule=Adam(0.05))
    extensions = [FinishAfter(after_n_batches=batches), *([Checkpoint(path, resume=True)] if path else [])]
    loop = MainLoop(algorithm, stream, Model(cost), extensions=extensions)
    loop.run()
    return loop.model.get_parameter_values()


def test_a_resumed_run_draws_the_numbers_that_an_unbroken_one_would(tmp_path):
    unbroken = train(7, seed=0)
    train(4, tmp_path / "run.bricks", seed=0)
    np.testing.assert_equal(train(7, tmp_path / "run.bricks", seed=1), unbroken)
    assert not np.allclose(train(7, seed=1)["/mlp/linear_0.W"], unbroken["/mlp/linear_0.W"])
