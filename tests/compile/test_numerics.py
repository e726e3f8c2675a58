"""The runtime's own arithmetic: matrix products on every path, elementary functions, and long sums."""

import numpy as np
import pytest
import scipy.special

from bricks import config, function, scan, shared, tensor as T

# Narrow, ragged, deep, tall and empty; few rows on a wide matrix; and a sum much longer than the result is wide.
PRODUCTS = [(1, 1, 1), (5, 3, 2), (7, 17, 9), (50, 100, 784), (3, 1030, 300), (130, 70, 1100), (1100, 130, 260)]
PRODUCTS += [(13, 1100, 513), (300, 1100, 1030), (20, 30, 5000), (4, 5, 0), (0, 5, 4), (4, 0, 5)]


def check_products(dtype, threads, shapes=PRODUCTS):
    a, b, bias = T.matrix("a", dtype), T.matrix("b", dtype), T.vector("bias", dtype)
    at, bt = T.matrix("at", dtype), T.matrix("bt", dtype)
    fused = at.T @ b + bias
    packed = scan(
        lambda t, total: total + (a * (t + total.sum() * 0)) @ bt.T, T.arange(2, dtype=dtype), T.zeros_like(a @ b)
    )[0][-1]
    outputs = [a @ b, a @ bt.T, at.T @ bt.T, a[:, ::-1] @ b[::-1], (a @ b[:, ::-1])[:, ::-1], packed, fused - bias]
    with config.override(threads=threads):
        compiled = function([a, b, at, bt, bias], [*outputs, fused.sum(0)], backend="c")
    rng, tolerance = np.random.default_rng(0), 20 * np.finfo(dtype).eps
    for m, n, k in shapes:
        left, right, shift = (rng.normal(size=shape).astype(dtype) for shape in ((m, k), (k, n), (n,)))
        *products, sums = compiled(left, right, left.T, right.T, shift)
        expected = left.astype("float64") @ right
        for product in products:
            np.testing.assert_allclose(product, expected, atol=tolerance * (1 + k**0.75), err_msg=str((m, n, k)))
        np.testing.assert_allclose(sums, (expected + shift).sum(0), atol=tolerance * (1 + k**0.75) * (1 + m**0.5))


@pytest.mark.parametrize(("dtype", "threads"), [("float32", 1), ("float32", 2), ("float32", 6), ("float64", 3)])
def test_products_agree_with_numpy(dtype, threads):
    check_products(dtype, threads)


def test_batched_products_follow_the_strides_of_their_operands():
    a, b = T.tensor4("a"), T.tensor4("b")
    with config.override(threads=4):
        compiled = function([a, b], T.tanh(a.swapaxes(1, 2) @ b.dimshuffle(0, 2, 3, 1)), backend="c")
    for shape in [(1, 70, 3, 40), (5, 33, 4, 21), (2, 1, 1, 300)]:
        left, right = np.random.default_rng(1).normal(size=(2, *shape)).astype("float32") / 4
        np.testing.assert_allclose(
            compiled(left, right), np.tanh(left.swapaxes(1, 2) @ right.transpose(0, 2, 3, 1)), atol=1e-5
        )


FUNCTIONS = {
    T.exp: np.exp,
    T.expm1: np.expm1,
    T.log: np.log,
    T.log1p: np.log1p,
    T.tanh: np.tanh,
    T.sqrt: np.sqrt,
    T.sin: np.sin,
    T.cos: np.cos,
    T.erf: scipy.special.erf,
    T.sigmoid: scipy.special.expit,
    T.softplus: lambda x: np.logaddexp(0, x),
}


def check_functions(dtype):
    x = T.vector("x", dtype)
    compare_functions(function([x], [symbolic(x) for symbolic in FUNCTIONS], backend="c"), dtype)


def compare_functions(compute, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    magnitudes = np.exp(rng.uniform(np.log(limits.tiny) + 2, np.log(limits.max) - 1, 20_000))
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, limits.min, 88.7, 89, 709.7, 710, -104, -746]
    values = np.concatenate(
        [rng.uniform(-20, 20, 20_000), rng.uniform(-800, 800, 5000), magnitudes, -magnitudes, special]
    ).astype(dtype)
    for (symbolic, reference), result in zip(FUNCTIONS.items(), compute(values), strict=True):
        with np.errstate(all="ignore"):
            expected = reference(values.astype("float64")).astype(dtype)
        np.testing.assert_allclose(result, expected, 4 * limits.eps, 4 * limits.tiny, err_msg=symbolic.__name__)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementary_functions_are_within_a_few_ulp(dtype):
    check_functions(dtype)


@pytest.mark.parametrize("shape", [(2, 4_000_000), (4_000_000, 2), (2000, 4000)])
def test_long_sums_stay_accurate_along_every_axis(shape):
    x = T.matrix("x")
    results = function([x], [x.sum(), x.sum(0), x.sum(1), x.cumsum(0)[-1]], backend="c")(np.full(shape, 0.1, "float32"))
    for result, count in zip(results, [np.prod(shape), *shape, shape[0]], strict=True):
        np.testing.assert_allclose(result, 0.1 * count, rtol=1e-5)


def test_sums_over_the_rows_that_indices_pick_from_a_large_table():
    table, picks = np.random.default_rng(0).normal(size=(5000, 37)).astype("float32"), T.lmatrix("picks")
    with config.override(threads=3):
        sum_rows = function([picks], shared(table)[picks].sum(1))
    for shape in [(700, 9), (3, 0), (0, 4), (1, 1)]:
        chosen = np.random.default_rng(1).integers(-5000, 5000, shape)
        np.testing.assert_allclose(sum_rows(chosen), table[chosen].sum(1), atol=1e-5)
