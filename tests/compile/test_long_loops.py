"""The rewrites that keep long loops linear in time and small in memory change no result."""

import numpy as np
import pytest

from bricks import Model, function, grad, ifelse, nn, scan, tensor as T
from bricks.compile.passes import hoist
from bricks.compile.pipeline import compile_program
from bricks.graph import ComputationGraph, VariableFilter
from bricks.graph.sizes import symbols_of
from bricks.graph.traversal import nested_variables, sorted_nodes
from tests.nn.by_hand import close, data, mask_of, randomized

TOKENS, MASK = np.random.default_rng(0).integers(3, size=(7, 2)), mask_of(7, 4)


def over_time(run):
    """The dimensions of what a function's products and loops make for all of its steps."""
    body = compile_program(run.program, (), ()).graphs["hoisted"]
    time = symbols_of(body.inputs[0].dims[0])
    made = [y for node in sorted_nodes(body.roots) if node.primitive.name in ("matmul", "scan") for y in node.outputs]
    return [y.dims for y in made if time & symbols_of(*y.dims)]


@pytest.mark.parametrize(("cell", "reverse"), [(nn.LSTM, False), (nn.GatedRecurrent, True)])
def test_the_last_state_of_a_layer_needs_no_projection_of_the_whole_sequence(cell, reverse, monkeypatch):
    monkeypatch.setattr(hoist, "BLOCK_BYTES", 400)
    layer, x, mask = nn.RecurrentLayer(cell(4), input_dim=3), T.tensor3("x"), T.matrix("mask", dtype="bool")
    randomized(layer)
    last = layer.apply(x, mask=mask, reverse=reverse, as_list=True)[0][-1]
    run, oracle = (function([x, mask], last, backend=backend) for backend in ("c", "numpy"))
    assert over_time(run) == []
    for arguments in [(data(7, 2, 3), MASK > 0), (data(1, 5, 3), np.ones((1, 5), bool))]:
        close(run(*arguments), oracle(*arguments))


def generator(attention=None, sources=("states", "feedback")):
    readout = nn.Readout(nn.SoftmaxEmitter(2), nn.LookupFeedback(3, 5), source_names=sources, readout_dim=3)
    return nn.SequenceGenerator(readout, nn.LSTM(4), attention)


def test_the_final_state_of_a_generator_needs_nothing_for_each_step():
    randomized(brick := generator())
    tokens = T.lmatrix("tokens")
    (last,) = VariableFilter(name="states_final_value")(ComputationGraph(brick.cost(tokens)).variables)
    run = function([tokens], last, backend="c")
    assert over_time(run) == []
    close(run(TOKENS), function([tokens], last, backend="numpy")(TOKENS))


def layer_cost(brick, tokens, **options):
    return T.sqr(brick.apply(tokens, mask=MASK, as_list=True, **options)[-1]).sum()


def reader(cell):
    return nn.RecurrentLayer(cell, input_dim=3, prototype=nn.LookupTable())


COSTS = {
    "layer": (lambda: reader(nn.GatedRecurrent(4)), layer_cost),
    "stack": (lambda: reader(nn.RecurrentStack([nn.LSTM(4), nn.LSTM(2)])), layer_cost),
    "generator": (generator, lambda brick, tokens, **options: brick.cost(tokens, MASK, **options)),
    "attention": (
        lambda: generator(
            nn.SequenceContentAttention(6, state_names=["states"], attended_dim=5), ["states", "weighted_averages"]
        ),
        lambda brick, tokens, **options: brick.cost(tokens, MASK, attended=data(3, 2, 5), **options),
    ),
}


@pytest.mark.parametrize("kind", COSTS)
def test_checkpoints_take_the_projections_into_the_loop_and_give_the_same_gradients(kind):
    build, cost_of = COSTS[kind]
    randomized(brick := build())
    tokens, runs = T.lmatrix("tokens"), []
    for options, backend in [({}, "numpy"), ({"checkpoint_every": 3}, "c" if kind == "generator" else "numpy")]:
        cost = cost_of(brick, tokens, **options)
        parameters = [x for _, x in sorted(Model(cost).get_parameter_dict().items())]
        runs.append(function([tokens], [cost, *grad(cost, parameters)], backend=backend)(TOKENS))
    graph = ComputationGraph(cost)
    assert set(VariableFilter(bricks=[brick.fork])(graph.variables)) <= set(graph.scan_variables)
    for plain, checkpointed in zip(*runs, strict=True):
        close(checkpointed, plain)


def test_a_layer_around_both_directions_takes_checkpoints():
    randomized(brick := reader(nn.Bidirectional(nn.SimpleRecurrent(4))))
    close(*function([], [layer_cost(brick, TOKENS, checkpoint_every=k) for k in (3, None)], backend="numpy")())


def test_checkpoints_carry_the_same_states_between_batches():
    randomized(brick := generator())
    runs = []
    for every in (3, None):
        cost = brick.cost(TOKENS, carry=nn.CarriedState(2), checkpoint_every=every)
        step = function([], cost, ComputationGraph(cost).updates, training=True, backend="numpy")
        runs.append([step(), step()])
    assert runs[0][0] != runs[0][1]
    close(*runs)


def whole_arrays_in_steps(run):
    """The operations within a function's loops whose results are as large as its first input."""
    body = compile_program(run.program, (), ()).graphs["hoisted"]
    inner = [x for node in sorted_nodes(body.roots) for x in nested_variables(node)]
    return [x.owner.primitive.name for x in inner if x.dims == body.inputs[0].dims]


def test_the_gradient_of_a_row_that_a_branch_reads_touches_that_row_alone():
    z, n = T.dmatrix("z"), T.lscalar("n")

    def step(t, h):
        return ifelse(t >= z.shape[0], h, ifelse(t % 3 > 0, h / 2 + z[t], h))

    gradient = grad(scan(step, T.arange(n), T.zeros(z.shape[1], "float64"))[0][-1].sum(), z)
    run = function([z, n], gradient, backend="c")
    assert run(np.ones((5, 2)), 7).T.tolist() == [[0, 0.25, 0.5, 0, 1]] * 2
    assert run(np.ones((0, 2)), 7).shape == (0, 2)
    assert whole_arrays_in_steps(run) == ["scatter"]


@pytest.mark.parametrize("every", [None, 2])
def test_the_gradient_of_a_row_or_block_that_a_step_reads_touches_those_rows_alone(every):
    z = T.dmatrix("z")
    options = {"outputs_info": T.zeros(z.shape[1], "float64"), "checkpoint_every": every}
    states, _ = (
        scan(lambda row, h: h / 2 + row, z, **options)
        if every
        else scan(lambda t, h: h / 2 + z[t], T.arange(z.shape[0]), **options)
    )
    run = function([z], grad(states[-1].sum(), z), backend="c")
    assert run(np.ones((3, 2))).T.tolist() == [[0.25, 0.5, 1]] * 2
    assert whole_arrays_in_steps(run) == ["scatter"]
