"""Roles, annotations, and finding and replacing variables."""

import numpy as np
import pytest

from bricks import function, grad, shared, tensor as T
from bricks.graph import (
    AUXILIARY,
    BIAS,
    COST,
    FILTER,
    INPUT,
    OUTPUT,
    PARAMETER,
    PERSISTENT,
    WEIGHT,
    Annotation,
    ComputationGraph,
    Role,
    ShapeError,
    VariableFilter,
    add_annotation,
    add_role,
    get_application_call,
    get_brick,
    has_roles,
)
from bricks.nn import MLP, Linear, Tanh

pytestmark = pytest.mark.usefixtures("oracle")


def values(graph, variables=None, **inputs):
    outputs = graph.outputs if variables is None else variables
    return [value.tolist() for value in function(graph.inputs, outputs, on_unused_input="ignore")(**inputs)]


def test_a_role_implies_its_ancestors_and_displaces_them():
    x = T.vector()
    for role in (PARAMETER, FILTER, WEIGHT, COST):
        add_role(x, role)
    assert x.tag.roles == [FILTER, COST]
    assert has_roles(x, [PERSISTENT, WEIGHT, COST], match_all=True)
    assert has_roles(x, [BIAS, WEIGHT]) and has_roles(x, WEIGHT)
    assert not has_roles(x, [BIAS, WEIGHT], match_all=True)
    assert not has_roles(x.copy(), [COST])


def test_a_role_of_ones_own_joins_the_hierarchy():
    x = T.vector()
    add_role(x, Role("GATE", parents=(OUTPUT,)))
    assert VariableFilter(roles=[OUTPUT])([T.vector(), x]) == [x]


def test_a_graph_sorts_its_variables_into_kinds():
    x, y, w, rate = T.vector("x"), T.vector("y"), shared(np.ones(2, "float32"), "w"), shared(0.1, "rate")
    add_role(w, WEIGHT)
    scaled = w * rate
    cost = (x * scaled - y).sum()
    graph = ComputationGraph(cost)
    assert (graph.inputs, graph.parameters, graph.shared_variables) == ([x, y], [w], [w, rate])
    assert graph.dict_of_inputs() == {"x": x, "y": y}
    assert scaled in graph.intermediary_variables and cost not in graph.intermediary_variables
    assert graph.has_inputs(cost) and not graph.has_inputs(scaled)
    place = {variable: index for index, variable in enumerate(graph)}
    assert all(place[operand] < place[v] for v in graph if v.owner for operand in v.owner.inputs)


def annotated():
    """``cost = 3 * hidden`` with ``hidden = 2 * x``, an auxiliary ``hidden + 1`` and an update that adds ``hidden``."""
    x, total, note = T.scalar("x"), shared(0.0, "total"), Annotation()
    hidden = (2 * x).copy("hidden")
    add_annotation(hidden, note)
    note.add_auxiliary_variable(hidden + 1, roles=[COST], name="extra")
    note.updates[total] = total + hidden
    return x, hidden, ComputationGraph(3 * hidden)


def everything(graph):
    return values(graph, [*graph.outputs, *graph.auxiliary_variables, *graph.updates.values()], x=1)


def test_annotations_bring_their_auxiliary_variables_and_updates():
    _, _, graph = annotated()
    assert everything(graph) == [6, 3, 2]
    assert VariableFilter(roles=[AUXILIARY, COST], each_role=True, name="extra")(graph) == graph.auxiliary_variables


def test_an_input_that_is_attached_as_auxiliary_keeps_its_name():
    x, note = T.vector("x"), Annotation()
    attached = note.add_auxiliary_variable(x, name="raw")
    assert (x.name, attached.name, has_roles(x, [AUXILIARY])) == ("x", "raw", False)


def test_filters_find_variables_by_role_brick_application_name_and_call():
    mlp = MLP([Tanh(), None], [3, 4, 2])
    first, last = mlp.linear_transformations
    x = T.matrix("x")
    a, b = mlp.apply(x, call_id="a"), mlp.apply(2 * x, call_id="b")
    graph = ComputationGraph([a, b])
    assert VariableFilter(roles=[WEIGHT])(graph) == [first.W, last.W]
    assert VariableFilter(roles=[PARAMETER], bricks=[last])(graph) == [last.W, last.b]
    assert VariableFilter(roles=[BIAS], bricks=[Linear])(graph) == [first.b, last.b]
    assert VariableFilter(applications=[mlp.apply], name="output")(graph) == [a, b]
    assert VariableFilter(roles=[OUTPUT], call_id="b")(graph) == [b]
    assert VariableFilter(theano_name="mlp_apply_output")(graph) == [a, b]
    assert VariableFilter(roles=[PARAMETER], name_regex="W$")(graph) == [first.W, last.W]
    inputs = VariableFilter(roles=[INPUT], full_name_regex=r"linear_\d")(graph)
    assert [get_brick(variable) for variable in inputs] == [first, last] * 2
    assert get_application_call(a).application is mlp.apply
    assert get_brick(x) is None and get_application_call(first.W) is None


def test_replacing_leaves_the_original_graph_as_it_was():
    x, hidden, graph = annotated()
    graph.replace({x: x + 1, hidden: hidden * 10})
    assert everything(graph) == [6, 3, 2]
    assert everything(ComputationGraph(graph.outputs)) == [6, 3, 2]


@pytest.mark.parametrize("order", [1, -1])
def test_replacements_on_one_path_all_apply_in_either_order(order):
    x = T.scalar("x")
    a = x + 1
    b = a * 2
    graph = ComputationGraph([b + 3, a]).replace([(a, a * 10), (b, b + a), (x, -x)][::order])
    assert values(graph, x=2) == [-27, -10]


def test_inputs_and_branches_can_be_swapped():
    x, y = T.scalar("x"), T.scalar("y")
    a, b = x * 2, y * 3
    graph = ComputationGraph(a - b)
    assert values(graph.replace({x: y, y: x}), x=1, y=10) == [17]
    assert values(graph.replace({a: b, b: a}), x=1, y=10) == [28]


def test_a_replacement_can_be_a_number_a_new_input_or_another_size():
    x, z, w = T.vector("x"), T.vector("z"), shared(np.ones(2, "float32"))
    graph = ComputationGraph((x * w).mean())
    assert values(graph.replace({x: np.array([1.0, 3.0])})) == [2]
    assert graph.replace({x: z}).inputs == [z]
    assert values(graph.replace({w: shared(np.ones(3, "float32"))}), x=[1, 2, 6]) == [3]


def test_auxiliary_variables_and_updates_follow_a_replacement():
    x, hidden, graph = annotated()
    for replacements, expected in [({x: x + 1}, [12, 5, 4]), ({hidden: hidden * 10}, [60, 21, 20])]:
        changed = graph.replace(replacements)
        assert everything(changed) == expected
        assert everything(ComputationGraph(changed.outputs[0] + 0)) == expected


def test_a_replaced_graph_can_be_queried_and_replaced_again():
    x, hidden, graph = annotated()
    once = graph.replace({x: x + 1})
    (rebuilt,) = VariableFilter(name="hidden")(once)
    twice = once.replace({rebuilt: rebuilt * 10})
    assert everything(twice) == everything(ComputationGraph(twice.outputs)) == [120, 41, 40]
    assert everything(twice.replace({x: 2 * x})) == [180, 61, 60]
    assert everything(once) == [12, 5, 4]
    with pytest.raises(ValueError, match="look variables up again"):
        once.replace({hidden: hidden * 10})


def test_noise_on_a_parameter_keeps_it_a_parameter_with_a_gradient():
    x, w = T.scalar("x"), shared(2.0, "w")
    add_role(w, WEIGHT)
    noisy = ComputationGraph(x * w * w).replace({w: w + 1})
    assert noisy.parameters == [w]
    assert values(noisy, [grad(noisy.outputs[0], w)], x=1) == [6]


def test_a_replacement_of_another_type_or_rank_is_an_error():
    x = T.vector("x")
    graph = ComputationGraph(x.sum())
    with pytest.raises(TypeError, match="float64"):
        graph.replace({x: T.dvector()})
    with pytest.raises(ShapeError, match="with 2"):
        graph.replace({x: T.matrix()})
