"""Bricks that draw random numbers."""

import numpy as np
import pytest

from bricks import function
from bricks.core import Random, replicate


def sampler(brick):
    return function([], brick.random_streams.uniform((8,)), backend="numpy")


def test_unseeded_bricks_draw_different_numbers():
    assert not np.array_equal(sampler(Random())(), sampler(Random())())


def test_a_seed_repeats_the_draws_under_either_name():
    np.testing.assert_array_equal(sampler(Random(random_seed=0))(), sampler(Random(theano_seed=0))())


def test_setting_the_seed_restarts_a_compiled_function():
    brick = Random(3)
    draw = sampler(brick)
    first, second = draw(), draw()
    brick.theano_seed = 3
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(draw(), first)


@pytest.mark.parametrize("seed", [None, 1])
def test_copies_of_a_prototype_draw_different_numbers(seed):
    prototype = Random(seed)
    sampler(prototype)
    assert not np.array_equal(sampler(replicate(prototype, "a"))(), sampler(replicate(prototype, "b"))())


def test_a_negative_seed_is_refused():
    with pytest.raises(ValueError, match="whole number"):
        Random(-1)
