"""The families of input types, the operators' other names, and the roles that the library gives."""

import operator
import subprocess
import sys

import numpy as np
import pytest

from bricks import RandomStreams, config, graph, tensor as T
from bricks.algorithms import GradientDescent, Momentum
from bricks.graph import ComputationGraph, VariableFilter
from bricks.nn import BatchNormalization

PREFIXES = {"": "float32", "b": "int8", "i": "int32", "l": "int64", "f": "float32", "d": "float64"}
RANKS = {"scalar": 0, "vector": 1, "matrix": 2, "row": 2, "col": 2, "tensor3": 3, "tensor4": 4, "tensor5": 5}


@pytest.fixture(autouse=True)
def interpreted():
    with config.override(backend="numpy"):
        yield


@pytest.mark.parametrize("kind", RANKS)
def test_an_input_has_the_type_of_its_prefix_and_the_axes_of_its_kind(kind):
    flags = {"row": (True, False), "col": (False, True)}.get(kind, (False,) * RANKS[kind])
    for prefix, dtype in PREFIXES.items():
        x = getattr(T, prefix + kind)("x")
        assert (x.name, x.dtype, x.broadcastable) == ("x", dtype, flags)


def test_as_tensor_variable_keeps_variables_and_wraps_the_rest():
    x = T.scalar("x")
    assert T.as_tensor_variable(x) is x and isinstance(x, T.TensorVariable)
    np.testing.assert_array_equal(T.as_tensor_variable(np.eye(2)).eval(), np.eye(2), strict=True)
    assert T.as_tensor([x, 2 * x]).eval({x: 3}).tolist() == [3, 6]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *((getattr(T, name), getattr(operator, name)) for name in ("lt", "gt", "ge", "mod", "pow")),
        (T.floor_div, operator.floordiv),
        (T.true_div, operator.truediv),
    ],
)
def test_an_operators_function_agrees_with_numpy(ours, theirs):
    a, b = np.array([-7.0, 2, 5]), np.array([2.0, 2, -4])
    np.testing.assert_allclose(ours(T.constant(a), T.constant(b)).eval(), theirs(a, b))


def test_nnet_softplus_agrees_with_numpy():
    x = np.array([-800.0, 0, 800])
    np.testing.assert_allclose(T.nnet.softplus(T.constant(x)).eval(), np.logaddexp(0, x))


def found(role, variables):
    return set(VariableFilter(roles=[role])(variables))


def test_batch_normalisation_labels_its_variables():
    layer = BatchNormalization(2)
    layer.initialize()
    data = np.array([[0, 1], [2, 7]], "float32")
    with graph.batch_normalization(layer):
        variables = ComputationGraph(layer.apply(T.constant(data))).variables
    statistics = [layer.population_mean, layer.population_stdev]
    assert found(graph.BATCH_NORM_SCALE_PARAMETER, variables) == {layer.scale}
    assert found(graph.BATCH_NORM_SHIFT_PARAMETER, variables) == {layer.shift}
    assert found(graph.BATCH_NORM_POPULATION_MEAN, statistics) == {layer.population_mean}
    assert found(graph.BATCH_NORM_POPULATION_STDEV, statistics) == {layer.population_stdev}
    assert found(graph.BATCH_NORM_POPULATION_STATISTICS, [layer.scale, *statistics]) == set(statistics)
    (offset,), (divisor,) = found(graph.BATCH_NORM_OFFSET, variables), found(graph.BATCH_NORM_DIVISOR, variables)
    np.testing.assert_allclose([offset.eval(), divisor.eval()], [data.mean(0), np.sqrt(data.var(0) + 1e-4)], 1e-6)
    estimates = found(graph.BATCH_NORM_MINIBATCH_ESTIMATE, variables)
    assert len(estimates) == 2
    assert found(graph.BATCH_NORM_GRAPH_VARIABLE, variables) == {offset, divisor, *estimates}
    assert found(graph.BATCH_NORM, variables) >= {layer.scale, layer.shift, offset, divisor}


def test_a_rules_state_and_a_draws_state_have_their_roles():
    w = graph.shared(1.0, name="w")
    algorithm = GradientDescent(w * RandomStreams(1).uniform(()), parameters=[w], step_rule=Momentum(0.1, 0.9))
    algorithm.initialize()
    state = algorithm.state_variables()
    keys = ["w:velocity", "learning_rate", "momentum", "examples_seen"]
    assert found(graph.ALGORITHM_STATE, state.values()) == {state[key] for key in keys}
    assert len(found(graph.RANDOM_STATE, state.values())) == 1


def test_the_packages_and_nnet_can_be_reached_as_people_expect():
    script = "import bricks; bricks.nn.Linear; from bricks.tensor.nnet import sigmoid; print(sigmoid.__name__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "sigmoid"
