"""Configuring, allocating and initialising bricks."""

import copy
import pickle

import numpy as np
import pytest

from bricks import Model, tensor as T
from bricks.core import Brick, Constant, Initializable, IsotropicGaussian, application, lazy, shared_floatx_nans
from bricks.graph import PARAMETER, UninitializedError, get_brick, has_roles
from bricks.nn import MLP, Bias, Fork, Linear, LinearMaxout, Sequence, Tanh


class Pair(Initializable):
    @lazy(allocation=["dim"], initialization=["gain"])
    def __init__(self, dim, gain, **kwargs):
        super().__init__(**kwargs)
        self.dim, self.gain = dim, gain
        self.children = [Linear(name="first"), Linear(name="second")]

    def _push_allocation_config(self):
        for child in self.children:
            child.input_dim, child.output_dim = self.dim, 2 * self.dim

    def _allocate(self):
        self.parameters.append(shared_floatx_nans((), name="gain"))

    def _initialize(self):
        self.parameters[0].set_value(self.gain)

    @application
    def apply(self, x):
        return self.parameters[0] * (self.children[0].apply(x) + self.children[1].apply(x))


def weights(brick):
    brick.initialize()
    return [p.get_value() for inner in brick.walk() for p in inner.parameters if p.name == "W"]


def test_lazy_fields_can_be_set_after_construction():
    pair, x = Pair(weights_init=Constant(1)), T.matrix("x")
    pair.dim = 2
    y = pair.apply(x)
    pair.gain = 10
    pair.initialize()
    np.testing.assert_array_equal(y.eval({x: [[1, 2]]}), [[60] * 4])


def test_an_unset_field_names_the_brick_and_the_line_and_can_be_corrected():
    pair = Pair()
    with pytest.raises(ValueError, match=r"/pair: dim is not set.\n.*test_life_cycle.py:\d+: pair.allocate\(\)"):
        pair.allocate()
    pair.dim = 3
    with pytest.raises(ValueError, match="/pair: gain is not set"):
        pair.initialize()
    pair.gain = 1
    assert [w.shape for w in weights(pair)] == [(3, 6), (3, 6)]


def test_a_size_corrected_after_a_childs_error_reaches_the_child():
    mlp = MLP([Tanh(), None], [3, None, 2])
    with pytest.raises(ValueError, match="/mlp/linear_0: output_dim is not set"):
        mlp.allocate()
    mlp.dims[1] = 4
    assert [w.shape for w in weights(mlp)] == [(3, 4), (4, 2)]


def test_what_is_set_on_a_child_after_a_push_stays():
    pair = Pair(2, 1)
    pair.push_allocation_config()
    pair.children[1].output_dim = 7
    assert [w.shape for w in weights(pair)] == [(2, 4), (2, 7)]


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda: Linear(output_dim=2), [(5, 2), (2,)]),
        (Bias, [(5,)]),
        (lambda: MLP([Tanh(), None], [None, 4, 2], use_bias=False), [(5, 4), (4, 2)]),
        (lambda: LinearMaxout(output_dim=2, num_pieces=3), [(5, 6), (6,)]),
        (lambda: Fork(["a"], output_dims=[2]), [(5, 2), (2,)]),
        (lambda: Sequence([Linear(output_dim=3), Tanh(), Bias()]), [(5, 3), (3,), (3,)]),
    ],
)
def test_input_dim_comes_from_the_first_input_of_known_size(make, shapes):
    with pytest.raises(ValueError, match="dim is not set"):
        make().apply(T.matrix("x"))
    brick = make()
    brick.apply(T.matrix("x", shape=(None, 5)))
    brick.initialize()
    assert [p.get_value().shape for inner in brick.walk() for p in inner.parameters] == shapes


def test_a_parameter_that_was_never_initialised_names_its_brick():
    mlp, x = MLP([None], [2, 2]), T.matrix("x")
    y = mlp.apply(x)
    assert np.isnan(mlp.children[0].W.get_value()).all()
    with pytest.raises(UninitializedError, match="/mlp/linear_0"):
        y.eval({x: [[1, 2]]})


def test_a_parent_keeps_the_parameters_of_a_child_that_is_already_in_a_graph():
    linear = Linear(2, 2)
    before = Model(linear.apply(T.matrix("x"))).parameters
    Sequence([linear, Tanh()]).initialize()
    assert linear.parameters == before and all(p.initialized for p in before)


def test_allocating_again_replaces_the_parameters():
    linear = Linear(2, 2)
    linear.initialize()
    linear.output_dim = 3
    linear.allocate()
    assert [p.dims for p in Model(linear.apply(T.matrix("x"))).parameters] == [(2, 3), (3,)]


def test_a_childs_initialiser_wins_and_a_parents_passes_through_plain_bricks():
    inner = Sequence([Linear(1, 1, name="own", weights_init=Constant(2)), Linear(1, 1, name="inherits")])
    outer = Initializable(weights_init=Constant(7), children=[inner])
    np.testing.assert_array_equal(weights(outer), [[[2]], [[7]]])


def test_default_weights_have_glorots_variance_and_biases_are_zero():
    linear = Linear(100, 300)
    assert weights(linear)[0].var() == pytest.approx(2 / 400, rel=0.05)
    assert not linear.b.get_value().any()


def test_seeds_repeat_and_unseeded_bricks_differ_without_the_global_generator():
    state = np.random.get_state()[1:3]
    np.testing.assert_array_equal(
        weights(Linear(2, 3, weights_init=IsotropicGaussian(), seed=0))[0],
        np.random.RandomState(0).normal(size=(2, 3)).astype("float32"),
    )
    first, second = (weights(MLP([Tanh(), None], [3, 3, 3], seed=0)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert (first[0] != first[1]).all()
    assert (weights(Linear(3, 3))[0] != weights(Linear(3, 3))[0]).all()
    np.testing.assert_equal(np.random.get_state()[1:3], state)


def test_copies_of_a_seeded_prototype_differ_from_each_other_but_repeat():
    first, second = (weights(Fork(["a", "b"], 3, Linear(seed=1), output_dims=[3, 3])) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert (first[0] != first[1]).all()


def test_the_lists_of_children_and_parameters_claim_their_items():
    parent, child, other = Brick("parent"), Brick("child"), Brick("other")
    parent.children += [child]
    child.parameters.append(shared_floatx_nans(2, name="p"))
    assert child.path == "/parent/child"
    assert get_brick(child.parameters[0]) is child and has_roles(child.parameters[0], [PARAMETER])
    with pytest.raises(ValueError, match="cannot be a child of itself"):
        child.children.append(parent)
    parent.children[0] = other
    assert (child.path, other.path) == ("/child", "/parent/other")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda brick: pickle.loads(pickle.dumps(brick))])
def test_a_copied_brick_has_parameters_of_its_own(duplicate):
    mlp, x = MLP([None], [1, 1], weights_init=Constant(2)), T.matrix("x")
    mlp.initialize()
    twin = duplicate(mlp)
    twin.children[0].W.set_value([[5]])
    assert [brick.apply(x).eval({x: [[1]]}).item() for brick in (mlp, twin)] == [2, 5]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Linear(2, 2, weight_init=Constant(0)), "Linear has no argument 'weight_init'"),
        (lambda: Linear(2, 2, weights_init=0.1), "weights_init takes an initialiser"),
        (lambda: Linear(2.5, 2).allocate(), r"/linear: W cannot have the shape \(2.5, 2\)"),
        (lambda: Linear(2, 2, seed=-1), "A seed is a whole number"),
        (lambda: Brick(children=[Tanh]), "are bricks"),
        (lambda: lazy(allocation="dim"), "lists of argument names"),
    ],
)
def test_mistakes_in_configuration_are_explained(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
