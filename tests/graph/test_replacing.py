"""Queries and replacements that reach inside loops, and what becomes of auxiliary variables."""

import pickle

import numpy as np
import pytest

from bricks import function, grad, scan, shared, tensor as T
from bricks.core import Brick, application
from bricks.graph import AUXILIARY, COST, INPUT, OUTPUT, ComputationGraph, RandomStreams, VariableFilter, has_roles
from tests.graph.test_queries import annotated, everything, values

pytestmark = pytest.mark.usefixtures("oracle")


class Double(Brick):
    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_, application_call):
        application_call.add_auxiliary_variable(input_ + 100, name="extra")
        return 2 * input_


def looped(**options):
    """The states ``s = 2 * s + x`` from 1, with the brick's output inside the loop."""
    x, brick = T.vector("x"), Double()
    graph = ComputationGraph(scan(lambda x, s: brick.apply(s) + x, x, 1.0, **options)[0])
    (inner,) = VariableFilter(roles=[OUTPUT], bricks=[brick])(graph)
    return x, inner, graph


@pytest.mark.parametrize("options", [{}, {"checkpoint_every": 2}])
def test_a_variable_inside_a_loop_is_replaced_in_every_step(options, backend):
    x, inner, graph = looped(**options)
    assert inner in graph.scan_variables and graph.inputs == [x]
    gain = T.scalar("gain")
    changed = graph.replace({inner: inner * gain, x: x + 1})
    results = [*changed.outputs, *changed.auxiliary_variables, grad(changed.outputs[0][-1], gain), *graph.outputs]
    assert values(changed, results, x=[0, 1, 2], gain=2) == [[5, 22, 91], [101, 105, 122], 116, [2, 5, 12]]


def test_replacing_reaches_nested_loops_and_can_be_repeated():
    x, brick = T.matrix("x"), Double()
    totals, _ = scan(lambda row, s: scan(lambda item, t: t + brick.apply(item), row, s)[0][-1], x, 0.0)
    graph = ComputationGraph(totals)
    for expected in ([8, 24], [10, 28]):
        (inner,) = VariableFilter(roles=[OUTPUT])(graph)
        graph = graph.replace({inner: inner + 1})
        assert values(graph, x=[[1, 2], [3, 4]]) == [expected]
    assert values(graph, graph.auxiliary_variables, x=[[1, 2], [3, 4]]) == [[[101, 102], [103, 104]]]


def test_a_captured_weight_can_be_replaced_by_one_of_another_size():
    x, w = T.vector("x"), shared(np.ones(2, "float32"))
    graph = ComputationGraph(scan(lambda x, s: s + x * w, x, T.zeros_like(w))[0][-1])
    assert values(graph.replace({w: np.array([1.0, 2.0, 3.0])}), x=[1, 2]) == [[3, 6, 9]]


def test_replacing_inside_a_loop_leaves_its_random_numbers_as_they_were():
    x, brick, streams = T.vector("x"), Double(), RandomStreams(0)
    graph = ComputationGraph(scan(lambda x: brick.apply(x) + streams.uniform(()), x)[0])
    (inner,) = VariableFilter(roles=[INPUT])(graph)
    before, after = function([x], [*graph.outputs, *graph.replace({inner: -inner}).outputs])([0, 0, 0])
    assert before.tolist() == after.tolist() and len(set(after)) == 3


def test_an_auxiliary_variable_of_a_step_is_offered_once_and_stacked():
    _, _, graph = looped()
    assert VariableFilter(name="extra")(graph) == VariableFilter(roles=[AUXILIARY])(graph) == graph.auxiliary_variables
    assert values(graph, graph.auxiliary_variables, x=[0, 1]) == [[101, 102]]


def test_grad_refuses_a_variable_inside_a_loop_and_a_replacement_holds_it_constant():
    x, inner, graph = looped()
    cost = graph.outputs[0].sum()
    for arguments in ({"wrt": inner}, {"wrt": x, "consider_constant": [inner]}, {"wrt": x, "known_grads": {inner: 1}}):
        with pytest.raises(ValueError, match="inside a scan"):
            grad(cost, **arguments)
    (held,) = graph.replace({inner: T.stop_gradient(inner)}).outputs
    assert values(graph, [grad(cost, x), grad(held.sum(), x)], x=[0, 0, 0]) == [[7, 3, 1], [1, 1, 1]]


def test_an_auxiliary_variable_can_be_replaced():
    x, _, graph = annotated()
    (extra,) = graph.auxiliary_variables
    changed = graph.replace({extra: extra * 2})
    assert everything(changed) == [6, 6, 2] and everything(graph) == [6, 3, 2]
    assert has_roles(VariableFilter(name="extra")(changed)[0], [COST])
    assert everything(changed.replace({x: x + 1})) == [12, 10, 4]


def test_a_graph_over_several_versions_of_a_cost_has_the_auxiliary_variables_of_each():
    x, hidden, graph = annotated()
    shifted, scaled = (graph.replace(change).outputs[0] for change in ({x: x + 1}, {hidden: hidden * 10}))
    original = graph.outputs[0]
    for outputs, expected in [
        ([original, shifted], [3, 5]),
        ([scaled, original], [3, 21]),
        ([shifted, scaled], [5, 21]),
        ([original + shifted + scaled], [3, 5, 21]),
        ([scaled, grad(scaled, x)], [21]),
    ]:
        both = ComputationGraph(outputs)
        assert sorted(values(both, both.auxiliary_variables, x=1)) == expected


def test_a_pickled_graph_grows_in_proportion_and_keeps_its_replacements():
    def size(length):
        y = T.scalar("x")
        for _ in range(length):
            y = T.tanh(y)
        return len(pickle.dumps(ComputationGraph(y)))

    assert size(1000) < 2.2 * size(500)
    x, _, graph = annotated()
    assert everything(pickle.loads(pickle.dumps(graph.replace({x: x + 1})))) == [12, 5, 4]
