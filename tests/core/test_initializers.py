"""The distributions that initialisers draw from."""

import numpy as np
import pytest

from bricks.core import Constant, Glorot, He, Identity, IsotropicGaussian, Orthogonal, Sparse, Uniform


def draw(initializer, *shape):
    values = initializer.generate(np.random.RandomState(0), shape)
    assert (values.shape, values.dtype) == (shape, "float32")
    return values


@pytest.mark.parametrize(
    ("initializer", "shape", "mean", "variance"),
    [
        (IsotropicGaussian(0.5, 2), (200, 100), 2, 0.25),
        (Uniform(1, width=6), (200, 100), 1, 3),
        (Uniform(std=2), (200, 100), 0, 4),
        (Glorot(), (200, 100), 0, 2 / 300),
        (Glorot(2), (60, 40, 3, 3), 0, 4 * 2 / 900),
        (He(), (200, 100), 0, 2 / 200),
        (He(), (60, 40, 3, 3), 0, 2 / 360),
    ],
)
def test_random_initialisers_have_their_mean_and_variance(initializer, shape, mean, variance):
    values = draw(initializer, *shape)
    assert values.mean() == pytest.approx(mean, abs=0.03 * variance**0.5)
    assert values.var() == pytest.approx(variance, rel=0.04)


def test_constants_broadcast_and_identities_may_be_rectangular():
    np.testing.assert_array_equal(draw(Constant([1, 2]), 2, 2), [[1, 2], [1, 2]])
    np.testing.assert_array_equal(draw(Identity(3), 2, 3), [[3, 0, 0], [0, 3, 0]])


@pytest.mark.parametrize("shape", [(5, 5), (3, 8), (8, 3)])
def test_orthogonal_matrices_have_equal_singular_values(shape):
    np.testing.assert_allclose(np.linalg.svd(draw(Orthogonal(2), *shape), compute_uv=False), 2, rtol=1e-5)


@pytest.mark.parametrize("number", [3, 0.3])
def test_sparse_sets_so_many_entries_in_each_row(number):
    values = draw(Sparse(number, Constant(1), Constant(-1)), 20, 10)
    np.testing.assert_array_equal(values.sum(1), 3 - 7)
    assert len(np.unique(values, axis=0)) > 10


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (Uniform, "either width= or std="),
        (lambda: IsotropicGaussian(-1), "std must be"),
        (lambda: draw(Orthogonal(), 3), "initialises matrices"),
        (lambda: draw(Constant([1, 2]), 3), "cannot fill"),
        (lambda: draw(Sparse(4, Constant(1)), 3, 3), "would set 4 entries in rows of 3"),
    ],
)
def test_impossible_requests_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
