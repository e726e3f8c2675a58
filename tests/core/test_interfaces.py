"""The base classes and helpers that a brick of one's own is made from."""

import numpy as np
import pytest

from bricks import config, tensor as T
from bricks.core import (
    Activation,
    Feedforward,
    NdarrayInitialization,
    application,
    lazy,
    shared_floatx_zeros,
)
from bricks.nn import MLP, Convolutional, ConvolutionalSequence, Linear, TrivialFeedback


@pytest.fixture(autouse=True)
def interpreted():
    with config.override(backend="numpy"):
        yield


class Cube(Activation):
    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_):
        return input_**3


class Total(Feedforward):
    @lazy(allocation=["input_dim", "output_dim"])
    def __init__(self, input_dim, output_dim, **kwargs):
        super().__init__(**kwargs)
        self.input_dim, self.output_dim = input_dim, output_dim

    @application(inputs=["input_"], outputs=["output"])
    def apply(self, input_):
        return input_ @ T.ones((self.input_dim, self.output_dim))


def test_an_mlp_sizes_a_feedforward_brick_and_applies_an_activation():
    mlp = MLP([Cube(), None], [2, 3, 1], prototype=Total())
    assert mlp.apply(T.constant([[1.0, 1.0]])).eval().tolist() == [[3 * 2**3]]
    assert [mlp.children[0].get_dim(name) for name in ("input_", "output")] == [2, 3]


def test_an_activation_passes_the_shape_of_images_on():
    sequence = ConvolutionalSequence([Convolutional((3, 3), 4), Cube()], num_channels=1, image_size=(8, 8))
    sequence.initialize()
    assert sequence.get_dim("output") == (4, 6, 6)


def test_trivial_feedback_is_the_outputs():
    brick = TrivialFeedback(2)
    assert brick.get_dim("feedback") == 2 and brick.feedback(T.constant([[3.0, 4.0]])).eval().tolist() == [[3, 4]]


def test_an_initialiser_of_ones_own_fills_the_weights():
    class Counting(NdarrayInitialization):
        def generate(self, rng, shape):
            return np.arange(np.prod(shape)).reshape(shape)

    linear = Linear(2, 3, weights_init=Counting())
    linear.initialize()
    assert linear.W.get_value().tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_shared_zeros_have_the_float_type_and_need_no_initialising(dtype):
    with config.override(floatX=dtype):
        zeros = shared_floatx_zeros((2, 3), name="total")
    assert zeros.name == "total"
    np.testing.assert_array_equal((zeros + 1).eval(), np.ones((2, 3), dtype), strict=True)
