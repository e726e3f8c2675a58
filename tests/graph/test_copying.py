"""Printing, pickling and copying graphs, however deep or cyclic through their tags."""

import copy
import pickle

import numpy as np
import pytest

from bricks import function, grad, shared, tensor as T
from bricks.graph import WEIGHT, Annotation, ComputationGraph, add_annotation, add_role, describe

pytestmark = pytest.mark.usefixtures("oracle")
copiers = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


@pytest.fixture(scope="module")
def chain():
    """10,000 operations, with the value and slope that a Python loop gives at 0.5."""
    x = y = T.dscalar("x")
    value, slope = 0.5, 1.0
    for _ in range(5000):
        y = T.sin(y) * 1.0001
        value, slope = np.sin(value) * 1.0001, slope * np.cos(value) * 1.0001
    return x, y, value, slope


def test_a_long_chain_is_differentiated_printed_and_rewritten(chain):
    x, y, value, slope = chain
    np.testing.assert_allclose(function([x], [y, grad(y, x)])(0.5), [value, slope], rtol=1e-9)
    assert len(describe(y)) == 10_002
    assert repr(y) == "<mul float64[]>"
    assert ComputationGraph(y).replace({x: 2 * x}).outputs[0].eval({x: 0.25}) == pytest.approx(value)


@copiers
def test_a_long_chain_is_copied(chain, duplicate):
    x, y = duplicate(chain[:2])
    assert x is not chain[0]
    assert y.eval({x: 0.5}) == pytest.approx(chain[2])


@copiers
def test_a_copy_has_the_same_sizes_names_roles_and_checks_and_its_own_storage(duplicate):
    x, n, w = T.matrix("x"), T.lvector("n"), shared(np.ones(3, "float32"), "w")
    add_role(w, WEIGHT)
    y = (x * w)[: n.max()].reshape((-1,)).copy("y")
    y.tag.note = "kept"
    y.eval({x: np.ones((2, 3)), n: [1]})
    x2, n2, w2, y2 = duplicate((x, n, w, y))
    w2.set_value([1, 2, 3])
    assert describe(y2) == describe(y)
    assert (y2.name, y2.tag.note, ComputationGraph(y2).parameters) == ("y", "kept", [w2])
    assert y2.eval({x2: np.ones((2, 3)), n2: [0, 1]}).tolist() == [1, 2, 3]
    assert w.get_value().tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="Cannot combine shapes"):
        y2.eval({x2: np.ones((2, 4)), n2: [1]})


@copiers
def test_a_parameter_whose_annotation_leads_back_to_the_graph_is_copied_once(duplicate):
    w, owner = shared(np.array([3.0, 4.0]), "w"), Annotation()
    add_annotation(w, owner)
    squares = w * w
    owner.add_auxiliary_variable(T.sqrt(squares.sum()), name="norm")
    cost = squares.mean()
    graph = ComputationGraph(duplicate(cost))
    assert len(graph.variables) == len(ComputationGraph(cost).variables)
    graph.shared_variables[0].set_value([6, 8])
    assert function([], [*graph.outputs, *graph.auxiliary_variables])() == [50, 10]


@copiers
def test_a_default_update_survives_copying(duplicate):
    count = shared(0)
    count.default_update = count + 1
    tick = function([], duplicate(count.default_update))
    assert [tick(), tick(), count.get_value()] == [1, 2, 0]
