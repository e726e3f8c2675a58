"""The recurrent cells and the bricks around them, against NumPy loops."""

import numpy as np
import pytest

from bricks import Model, function, grad, tensor as T
from bricks.core import Constant, Orthogonal, Selector
from bricks.graph import INITIAL_STATE, WEIGHT, RangeError, VariableFilter
from bricks.nn import (
    LSTM,
    Bidirectional,
    GatedRecurrent,
    LookupTable,
    RecurrentLayer,
    RecurrentStack,
    SimpleRecurrent,
    Tanh,
)
from tests.nn.by_hand import below, close, data, gru_step, lstm_step, mask_of, randomized, run, simple_step

CELLS = {
    "simple": (lambda: SimpleRecurrent(3, Tanh()), simple_step, [3]),
    "gru": (lambda: GatedRecurrent(3), gru_step, [3, 6]),
    "lstm": (lambda: LSTM(3), lstm_step, [12]),
    "plain lstm": (lambda: LSTM(3, peepholes=False), lstm_step, [12]),
}
MASK = mask_of(5, 2, 0, 4)


def applied(brick, arrays, mask=MASK, **options):
    inputs, m = [T.tensor3(f"x{i}") for i in range(len(arrays))], T.matrix("mask", dtype=mask.dtype)
    return function([*inputs, m], brick.apply(*inputs, mask=m, as_list=True, **options))(*arrays, mask)


@pytest.mark.parametrize("kind", CELLS)
def test_a_cell_and_its_gradients_match_a_numpy_loop(kind):
    make, step, widths = CELLS[kind]
    cell, arrays = make(), [data(5, 4, width, seed=width) for width in widths]
    p, inputs = randomized(cell), [T.tensor3(f"x{width}") for width in widths]
    outputs = cell.apply(*inputs, mask=MASK, as_list=True)
    gradients = grad(sum(T.sin(y).sum() for y in outputs), list(cell.parameters))
    results = function(inputs, [*outputs, *gradients])(*arrays)
    close(results[: len(outputs)], run(step, p, arrays, MASK))
    for parameter, gradient in zip(cell.parameters, results[len(outputs) :], strict=True):
        name, direction = f".{parameter.name}", data(*parameter.dims).astype("float64")
        up, down = (np.sin(run(step, p | {name: p[name] + h * direction}, arrays, MASK)).sum() for h in (1e-6, -1e-6))
        assert (gradient * direction).sum() == pytest.approx((up - down) / 2e-6, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "bool"])
def test_nothing_in_the_padding_reaches_the_states(dtype):
    cell, x = LSTM(3), data(5, 4, 12)
    expected = run(lstm_step, randomized(cell), [x], MASK)
    x[MASK == 0] = np.nan
    close(applied(cell, [x], MASK.astype(dtype)), expected)


def test_a_fractional_mask_mixes_the_old_state_and_the_new():
    cell, x = SimpleRecurrent(3), data(1, 1, 3)
    p = randomized(cell)
    expected = 0.25 * run(simple_step, p, [x]) + 0.75 * p[".initial_state"]
    close(applied(cell, [x], np.float32([[0.25]])), expected)


def test_reverse_leaves_the_outputs_reversed():
    cell, x = SimpleRecurrent(3), data(5, 4, 3)
    p = randomized(cell)
    close(applied(cell, [x], reverse=True), run(simple_step, p, [x[::-1]], MASK[::-1]))


def test_bidirectional_layers_have_their_own_projections_and_stay_aligned():
    both, x = Bidirectional(RecurrentLayer(SimpleRecurrent(3), 2)), data(5, 4, 2)
    p, halves = randomized(both), []
    for name, order in (("/forward", 1), ("/backward", -1)):
        projected = x @ p[f"{name}/fork/fork_inputs.W"] + p[f"{name}/fork/fork_inputs.b"]
        states = run(simple_step, below(p, f"{name}/simplerecurrent"), [projected[::order]], MASK[::order])
        halves.append(states[:, ::order])
    close(applied(both, [x]), np.concatenate(halves, axis=-1))
    assert both.get_dim("states") == 6


def test_a_layer_takes_its_input_size_from_its_input():
    layer = RecurrentLayer(LSTM(3))
    states, _ = layer.apply(T.tensor3("x", shape=(None, None, 7)))
    assert Model(states).get_parameter_dict()["/recurrentlayer/fork/fork_inputs.W"].dims == (7, 12)


def test_a_layer_can_look_tokens_up():
    layer, tokens = RecurrentLayer(GatedRecurrent(3), 9, LookupTable()), np.array([[8, 0], [3, 3], [1, 5]])
    p = randomized(layer)
    rows = [p[f"/fork/fork_{name}.W"][tokens] for name in ("inputs", "gate_inputs")]
    close(layer.apply(T.constant(tokens)).eval(), run(gru_step, below(p, "/gatedrecurrent"), rows)[0])


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"low_memory": True}, {"reverse": True}, {"checkpoint_every": 2}, {"return_initial_states": True}]
)
def test_a_stack_feeds_each_layer_from_the_one_below(options, skip):
    stack = RecurrentStack([LSTM(2), GatedRecurrent(3)], skip_connections=skip)
    p, arrays = randomized(stack), [data(5, 4, width, seed=width) for width in ([8, 3, 6] if skip else [8])]
    order = -1 if "reverse" in options else 1
    x, *skipping = (array[::order] for array in arrays)
    lower = run(lstm_step, below(p, "/lstm#0"), [x], MASK[::order])
    forks = [below(p, f"/fork_1/fork_{name}") for name in ("inputs", "gate_inputs")]
    inputs = [lower[0] @ fork[".W"] + (skipping[i] if skip else fork[".b"]) for i, fork in enumerate(forks)]
    upper = run(gru_step, below(p, "/gatedrecurrent#1"), inputs, MASK[::order])
    for actual, expected in zip(applied(stack, arrays, **options), [*lower, *upper], strict=True):
        close(actual["return_initial_states" in options :], expected)


def test_a_stack_takes_the_states_of_upper_layers_by_name():
    stack = RecurrentStack([SimpleRecurrent(2), SimpleRecurrent(3)])
    stack.initialize()
    _, upper = stack.apply(data(1, 4, 2), return_initial_states=True, **{"states#1": data(4, 3)})
    close(upper.eval()[0], data(4, 3))
    with pytest.raises(TypeError, match="no argument 'inputs#1'"):
        stack.apply(data(1, 4, 2), **{"inputs#1": data(1, 4, 3)})


def test_one_cell_cannot_be_two_layers():
    with pytest.raises(ValueError, match="brick of its own"):
        RecurrentStack([LSTM(2)] * 2)


def test_parameters_have_their_established_paths_and_shapes():
    bricks = [
        LSTM(3),
        LookupTable(9, 5),
        Bidirectional(SimpleRecurrent(3, Tanh())),
        RecurrentStack([SimpleRecurrent(3, Tanh()), GatedRecurrent(4)], skip_connections=True),
    ]
    for brick in bricks:
        brick.allocate()
    assert {path: x.dims for path, x in Selector(bricks).get_parameters().items()} == {
        "/lstm.W_state": (3, 12),
        **{f"/lstm.W_cell_to_{gate}": (3,) for gate in ("in", "forget", "out")},
        "/lstm.initial_state": (3,),
        "/lstm.initial_cells": (3,),
        "/lookuptable.W": (9, 5),
        **{f"/bidirectional/{way}.W": (3, 3) for way in ("forward", "backward")},
        **{f"/bidirectional/{way}.initial_state": (3,) for way in ("forward", "backward")},
        "/recurrentstack/simplerecurrent#0.W": (3, 3),
        "/recurrentstack/simplerecurrent#0.initial_state": (3,),
        "/recurrentstack/gatedrecurrent#1.state_to_state": (4, 4),
        "/recurrentstack/gatedrecurrent#1.state_to_gates": (4, 8),
        "/recurrentstack/gatedrecurrent#1.initial_state": (4,),
        "/recurrentstack/fork_1/fork_inputs.W": (3, 4),
        "/recurrentstack/fork_1/fork_gate_inputs.W": (3, 8),
    }


def test_initialisers_fill_the_weights_and_leave_the_initial_states_at_zero():
    lstm = LSTM(2, weights_init=Constant(2))
    lstm.initialize()
    model = Model(lstm.apply(T.tensor3("x")))
    for role, count, value in ((WEIGHT, 4, 2), (INITIAL_STATE, 2, 0)):
        assert [np.unique(x.get_value()).tolist() for x in VariableFilter(roles=[role])(model)] == [[value]] * count


def test_orthogonal_initialisation_suits_the_gated_cells():
    lstm, gru = LSTM(4, weights_init=Orthogonal()), GatedRecurrent(4, weights_init=Orthogonal())
    lstm.initialize()
    gru.initialize()
    for matrix in (lstm.W_state.get_value(), *np.hsplit(gru.state_to_gates.get_value(), 2)):
        close(matrix @ matrix.T, np.eye(4))
    assert not lstm.W_cell_to_out.get_value().any()


def test_a_lookup_gives_rows_and_sums_the_gradients_of_repeated_tokens():
    table, tokens = LookupTable(4, 2), T.imatrix("tokens")
    weights, rows = randomized(table)[".W"], table.apply(tokens)
    actual, gradient = function([tokens], [rows, grad(rows.sum(), table.W)])([[3, 0, 3]])
    close(actual, weights[None, [3, 0, 3]])
    close(gradient[:, 0], [1, 0, 0, 2])


@pytest.mark.parametrize("token", [-1, 4])
def test_a_token_outside_the_table_is_an_error_and_changes_nothing(token):
    table, tokens = LookupTable(4, 2), T.lvector("tokens")
    before = randomized(table)[".W"]
    step = function([tokens], updates=[(table.W, table.W - grad(table.apply(tokens).sum(), table.W))])
    with pytest.raises(RangeError, match=rf"(?s)/lookuptable: The token {token} .* 0 to 3.*test_cells\.py"):
        step([0, token])
    np.testing.assert_array_equal(table.W.get_value(), before)


def test_tokens_must_be_integers():
    with pytest.raises(TypeError, match="not integers"):
        LookupTable(4, 2).apply(T.vector("tokens"))
