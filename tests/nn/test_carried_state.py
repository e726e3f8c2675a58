"""Carrying recurrent states from one training batch to the next."""

import numpy as np
import pytest

from bricks import MainLoop, Model, function, tensor as T
from bricks.algorithms import Adam, GradientDescent
from bricks.data import IndexableDataset
from bricks.extensions import Checkpoint, DataStreamMonitoring, FinishAfter
from bricks.graph import ComputationGraph, ShapeError
from bricks.nn import (
    LSTM,
    Bidirectional,
    CarriedState,
    GatedRecurrent,
    LookupFeedback,
    Readout,
    RecurrentLayer,
    RecurrentStack,
    SequenceGenerator,
    SoftmaxEmitter,
)
from tests.nn.by_hand import close, data, lstm_step, randomized, run

X = data(6, 2, 8)


def training_function(inputs, output):
    return function(inputs, output, updates=ComputationGraph(output).updates, training=True)


def test_batches_continue_each_other_until_a_reset():
    lstm, x, carry = LSTM(2), T.tensor3("x"), CarriedState(2)
    expected = run(lstm_step, randomized(lstm), [X])[0]
    step = training_function([x], lstm.apply(x, carry=carry)[0])
    close(np.concatenate([step(X[:1]), step(X[1:4]), step(X[4:])]), expected)
    carry.reset()
    close(step(X), expected)


def test_restart_affects_only_its_rows():
    lstm, x, restart = LSTM(2), T.tensor3("x"), T.vector("restart")
    p = randomized(lstm)
    step = training_function([x, restart], lstm.apply(x, carry=CarriedState(2, restart))[0])
    step(X[:3], [0, 0])
    states = step(X[3:], [1, 0])
    close(states[:, 0], run(lstm_step, p, [X[3:]])[0, :, 0])
    close(states[:, 1], run(lstm_step, p, [X])[0, 3:, 1])


def test_inference_starts_afresh_at_any_batch_size():
    lstm, x, other = LSTM(2), T.tensor3("x"), data(3, 5, 8)
    p, (states, _) = randomized(lstm), lstm.apply(x, carry=CarriedState(2))
    training_function([x], states)(X)
    close(states.eval({x: other}), run(lstm_step, p, [other])[0])


def test_a_generator_over_a_stack_carries_its_states_and_its_last_output():
    readout = Readout(SoftmaxEmitter(), LookupFeedback(5, 3), source_names=["states#1", "feedback"], readout_dim=5)
    generator, y = SequenceGenerator(readout, RecurrentStack([LSTM(2), GatedRecurrent(3)])), T.lmatrix("y")
    randomized(generator)
    tokens = np.random.default_rng(0).integers(1, 5, (6, 2))
    step = training_function([y], generator.cost_matrix(y, carry=CarriedState(2)))
    close(np.concatenate([step(tokens[:4]), step(tokens[4:])]), generator.cost_matrix(y).eval({y: tokens}))


@pytest.mark.parametrize("rows", [1, 3])
def test_a_training_batch_of_another_size_is_an_error(rows):
    lstm, x = LSTM(2), T.tensor3("x")
    lstm.initialize()
    step = training_function([x], lstm.apply(x, carry=CarriedState(2))[0])
    with pytest.raises(ShapeError, match=rf"/lstm: The carried state has 2 rows, but .* \({rows}, 2\)"):
        step(data(4, rows, 8))


def test_a_backward_loop_cannot_carry():
    with pytest.raises(ValueError, match="backwards"):
        Bidirectional(LSTM(2)).apply(X, carry=CarriedState(2))


def train(batches, path=None, validate=False):
    layer = RecurrentLayer(LSTM(3), 2, seed=0)
    layer.initialize()
    cost = T.sqr(layer.apply(T.tensor3("x"), carry=CarriedState(2))[0] - 1).mean().copy("cost")
    extensions = [FinishAfter(after_n_batches=batches), *([Checkpoint(path, resume=True)] if path else [])]
    if validate:
        valid = IndexableDataset({"x": data(2, 4, 5, 2)}).get_example_stream()
        extensions.append(DataStreamMonitoring([cost], valid, after_batch=True))
    stream = IndexableDataset({"x": data(8, 3, 2, 2)}).get_example_stream()
    MainLoop(GradientDescent(cost=cost, step_rule=Adam(0.1)), stream, model=Model(cost), extensions=extensions).run()
    return Model(cost).get_parameter_values()


def test_validation_does_not_disturb_training():
    np.testing.assert_equal(train(6, validate=True), train(6))


def test_a_resumed_run_is_identical_and_weights_leave_the_state_out(tmp_path):
    stopped = train(3, tmp_path / "run.bricks")
    np.testing.assert_equal(train(6, tmp_path / "run.bricks"), train(6))
    assert not [path for path in stopped if ":" in path]
