"""``@recurrent``: its options, and the errors that it gives."""

import numpy as np
import pytest

from bricks import function, grad, shared, tensor as T
from bricks.core import Constant, application
from bricks.graph import ComputationGraph, RangeError, ShapeError, VariableFilter
from bricks.nn import LSTM, BaseRecurrent, GatedRecurrent, SimpleRecurrent, recurrent
from tests.nn.by_hand import close, data, randomized

X = data(4, 3, 2)


class Decay(BaseRecurrent):
    def get_dim(self, name):
        return 2

    @recurrent(sequences=["inputs"], states=["total"], contexts=["rate"], outputs=["doubled", "total"])
    def apply(self, inputs=None, total=None, rate=1, offset=0):
        total = rate * total + offset + (0 if inputs is None else inputs)
        return 2 * total, total


def cell_with(step):
    class Cell(Decay):
        @recurrent(sequences=["inputs"], states=["memory"], outputs=["memory"])
        def apply(self, inputs, memory, application_call):
            return step(inputs, memory, application_call)

    return Cell()


def test_outputs_are_stacked_and_states_start_at_zero():
    outputs = Decay().apply(X, as_dict=True)
    assert [x.name for x in outputs.values()] == ["decay_apply_doubled", "decay_apply_total"]
    close(function([], list(outputs.values()))(), [2 * X.cumsum(0), X.cumsum(0)])


def test_a_loop_without_sequences_gets_its_contexts_and_other_keywords():
    rate, steps = T.scalar("rate"), T.lscalar("steps")
    _, totals = Decay().apply(n_steps=steps, batch_size=1, rate=rate, offset=8)
    close(totals.eval({rate: 0.5, steps: 3})[:, 0, 0], [8, 12, 14])


@pytest.mark.parametrize("initial", [np.full((3, 2), 5, "float32"), Constant(5)])
def test_a_given_initial_state_is_used_and_returned(initial):
    doubled, totals = function([], Decay().apply(X, total=initial, return_initial_states=True))()
    close(totals, 5 + np.concatenate([np.zeros((1, 3, 2)), X.cumsum(0)]))
    close(doubled, 2 * totals[1:])


def test_initial_states_may_be_computed_from_the_contexts():
    class Primed(Decay):
        @application(outputs=["total"])
        def initial_states(self, batch_size, *args, **kwargs):
            return T.alloc(kwargs["rate"], batch_size, 2)

    close(Primed().apply(X, rate=T.constant(3.0))[1].eval()[0], 9 + X[0])


def test_single_steps_add_up_to_the_loop():
    lstm, x = LSTM(2), data(3, 4, 8)
    randomized(lstm)
    states = lstm.initial_states(4)
    for item in x:
        states = lstm.apply(item, *states, iterate=False)
    close(function([], states)(), function([], [y[-1] for y in lstm.apply(x)])())


def test_an_empty_sequence_has_no_states():
    x = T.tensor3("x")
    assert Decay().apply(x)[1].eval({x: X[:0]}).shape == (0, 3, 2)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [8, 4, 2, 1]), ({"checkpoint_every": 3}, [8, 4, 2, 1]), ({"truncate_gradient": 2}, [0, 0, 2, 1])],
)
def test_gradient_options_reach_the_loop(options, expected):
    x = T.tensor3("x")
    close(grad(Decay().apply(x, rate=2, **options)[1][-1].sum(), x).eval({x: X})[:, 0, 0], expected)


def test_auxiliary_variables_of_a_step_come_out_stacked():
    def step(inputs, memory, call):
        call.add_auxiliary_variable(memory.sum(), name="before")
        return memory + inputs

    (before,) = VariableFilter(name="before")(ComputationGraph(cell_with(step).apply(X)))
    close(before.eval(), [X[:t].sum() for t in range(4)])


def test_updates_of_a_step_apply_once_for_each_step():
    seen = shared(0.0)

    def step(inputs, memory, call):
        call.updates[seen] = seen + inputs.sum()
        return memory

    function([], updates=ComputationGraph(cell_with(step).apply(X)).updates)()
    close(seen.get_value(), X.sum())


def assert_explains(error, *parts):
    for part in (*parts, "test_recurrence.py:", ".apply("):
        assert part in str(error.value)


def test_sequences_of_unequal_length_are_named():
    gru, x, gates = GatedRecurrent(2), T.tensor3("x"), T.tensor3("gates")
    gru.initialize()
    states = gru.apply(x, gates)
    with pytest.raises(ShapeError) as error:
        states.eval({x: X, gates: data(5, 3, 4)})
    assert_explains(error, "/gatedrecurrent:", "'gate_inputs'", "(5, 3, 4)", "4 steps")


@pytest.mark.parametrize("shape", [(3, 4), (4, 1), (5, 3)])
def test_a_mask_of_the_wrong_shape_is_named(shape):
    cell, x, mask = SimpleRecurrent(2), T.tensor3("x"), T.matrix("m")
    cell.initialize()
    states = cell.apply(x, mask=mask)
    with pytest.raises(ShapeError) as error:
        states.eval({x: X, mask: np.ones(shape)})
    assert_explains(error, "/simplerecurrent:", f"'mask' has shape {shape}", "(4, 3)")


@pytest.mark.parametrize("make", [T.vector, T.tensor3])
def test_a_mask_with_the_wrong_axes_is_refused_at_once(make):
    with pytest.raises(ShapeError) as error:
        SimpleRecurrent(2).apply(X, mask=make("m"))
    assert_explains(error, "/simplerecurrent:", "'mask'", "(time, batch)")


def test_a_mask_that_holds_tokens_is_an_error():
    cell, mask = SimpleRecurrent(2), T.lmatrix("m")
    cell.initialize()
    states = cell.apply(X, mask=mask)
    with pytest.raises(RangeError) as error:
        states.eval({mask: np.full((4, 3), 7)})
    assert_explains(error, "/simplerecurrent:", "'mask' holds 7")


@pytest.mark.parametrize(
    ("step", "kind", "detail"),
    [
        (lambda x, memory, _: memory.astype("float64"), TypeError, "float64"),
        (lambda x, memory, _: memory.sum(axis=1), ShapeError, "a step gives it 1"),
        (lambda x, memory, _: T.concatenate([memory, x], axis=1), ShapeError, "(3, 4)"),
    ],
)
def test_a_state_that_changes_its_type_is_named(step, kind, detail):
    x = T.tensor3("x")
    with pytest.raises(kind) as error:
        cell_with(step).apply(x).eval({x: X})
    assert_explains(error, "/cell:", "'memory'", detail)


def test_inputs_that_were_not_projected_are_named():
    lstm, x = LSTM(2), T.tensor3("x")
    lstm.initialize()
    states, _ = lstm.apply(x)
    with pytest.raises(ShapeError) as error:
        states.eval({x: X})
    assert_explains(error, "/lstm:", "'inputs' has shape (3, 2)", "(3, 8)", "RecurrentLayer")


def test_an_initial_state_for_another_batch_size_is_named():
    cell, x, start = SimpleRecurrent(2), T.tensor3("x"), T.matrix("start")
    cell.initialize()
    states = cell.apply(x, states=start)
    with pytest.raises(ShapeError) as error:
        states.eval({x: X, start: data(1, 2)})
    assert_explains(error, "/simplerecurrent:", "'states' has shape (1, 2)", "(3, 2)")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": X, "msk": X[..., 0]}, "Did you mean 'mask'?"),
        ({"mask": X[..., 0]}, "'inputs' is missing"),
        ({"inputs": X[0], "iterate": False}, "'states' is missing"),
        ({"inputs": X[0], "states": X[0], "iterate": False, "reverse": True}, "reverse has no meaning"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(TypeError) as error:
        SimpleRecurrent(2).apply(**arguments)
    assert_explains(error, "/simplerecurrent:", message)


@pytest.mark.parametrize(("arguments", "message"), [({}, "n_steps="), ({"n_steps": 3}, "batch_size=")])
def test_a_loop_without_sequences_needs_its_sizes(arguments, message):
    with pytest.raises(TypeError, match=message):
        Decay().apply(**arguments)


def test_a_step_must_return_each_output():
    with pytest.raises(ValueError, match=r"returned 2 values, but its outputs are \['memory'\]"):
        cell_with(lambda x, memory, _: (memory, x)).apply(X)
