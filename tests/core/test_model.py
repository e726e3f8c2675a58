"""Parameters by path."""

import numpy as np
import pytest

from bricks import Model, tensor as T
from bricks.core import Constant, Selector, parameter_path, shared_floatx
from bricks.graph import PARAMETER, PERSISTENT, UninitializedError, add_annotation, add_role
from bricks.nn import MLP, Linear, SquaredError, Tanh


@pytest.fixture
def mlp():
    mlp = MLP([Tanh(), None], [3, 4, 2], weights_init=Constant(1), use_bias=False)
    mlp.initialize()
    return mlp


@pytest.fixture
def model(mlp):
    return Model(mlp.apply(T.matrix("x")))


GOOD = {"/mlp/linear_0.W": np.full((3, 4), 5), "/mlp/linear_1.W": np.full((4, 2), 6)}


def means(model):
    return [value.mean() for value in model.get_parameter_values().values()]


def test_values_are_loaded_by_path(model):
    model.set_parameter_values(dict(reversed(GOOD.items())))
    np.testing.assert_equal(model.get_parameter_values(), GOOD)


@pytest.mark.parametrize(
    ("values", "strict", "message"),
    [
        ({"/mlp/linear_0.W": np.zeros((3, 4))}, True, "missing: /mlp/linear_1.W"),
        (GOOD | {"/other.b": 1}, True, "not in the model: /other.b"),
        (GOOD | {"/mlp/linear_1.W": np.zeros((2, 4))}, False, r"linear_1.W is \(2, 4\) instead of \(4, 2\)"),
        (GOOD | {"/mlp/linear_1.W": np.full((4, 2), 1e300)}, True, "cannot hold"),
        ({"/other.b": 1}, False, "none was loaded"),
    ],
)
def test_values_that_do_not_fit_load_nothing(model, values, strict, message):
    with pytest.raises(ValueError, match=message):
        model.set_parameter_values(values, strict=strict)
    assert means(model) == [1, 1]


def test_a_partial_load_reports_the_rest(model):
    with pytest.warns(UserWarning, match=r"missing: /mlp/linear_1.W\n  not in the model: /head.W"):
        model.set_parameter_values({"/mlp/linear_0.W": np.zeros((3, 4)), "/head.W": 1}, strict=False)
    assert means(model) == [0, 1]


def test_persistent_state_is_saved_but_is_no_parameter(mlp):
    running, free = shared_floatx(3, "running"), shared_floatx(4, "free")
    add_role(running, PERSISTENT)
    add_annotation(running, mlp)
    add_role(free, PARAMETER)
    model = Model(mlp.apply(T.matrix("x")) * running * free * shared_floatx(5, "plain"))
    assert list(model.get_parameter_dict()) == [*GOOD, "free"]
    assert set(model.get_parameter_values()) == {*GOOD, "free", "/mlp.running"}
    assert parameter_path(free) is None


def test_two_parameters_with_one_path_are_an_error():
    with pytest.raises(ValueError, match=r"same path: /linear.W, /linear.b"):
        Model(Linear(2, 2).apply(Linear(2, 2).apply(T.matrix("x")))).get_parameter_dict()


def test_uninitialised_values_cannot_be_exported():
    with pytest.raises(UninitializedError, match="/linear"):
        Model(Linear(2, 2).apply(T.matrix("x"))).get_parameter_values()


def test_top_bricks_are_those_inside_no_other(mlp):
    error = SquaredError()
    assert set(Model(error.apply(T.matrix("y"), mlp.apply(T.matrix("x")))).get_top_bricks()) == {mlp, error}


def test_a_selector_finds_bricks_and_parameters(mlp):
    selector, last = Selector(mlp), mlp.linear_transformations[1]
    assert selector.select("/mlp/linear_1").get_parameters() == {"/linear_1.W": last.W}
    assert selector.select("/mlp/linear_1.W") == [last.W]
    assert list(selector.get_parameters("W")) == list(GOOD) and not selector.get_parameters("b")
    with pytest.raises(ValueError, match="Did you mean '/mlp/tanh'"):
        selector.select("/mlp/tan")
