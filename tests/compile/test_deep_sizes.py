"""Sizes that pass through many slices or branches, where a formula that repeats itself would never finish."""

import itertools

import numpy as np
import pytest

from bricks import function, grad, ifelse, scan, tensor as T
from bricks.graph.sizes import Symbol, slice_extent, value_of

DEPTH = 24
LAYERS = {
    "dilated": lambda h, k, choose: h[3:] + h[:-3],
    "cropped": lambda h, k, choose: h[1:-1] + h[2:],
    "from data": lambda h, k, choose: h[k:],
    "up to data": lambda h, k, choose: h[: -k - 1],
    "skipped": lambda h, k, choose: choose(k > 0, 2 * h[1:], h),
}


def through(layer, h, bounds, choose):
    for depth in range(DEPTH):
        h = LAYERS[layer](h, bounds[depth], choose) / 2
    return h


@pytest.mark.parametrize("layer", LAYERS)
def test_deep_stacks_of_slices_and_branches_compile_and_agree_with_numpy(layer):
    x, bounds = T.dvector("x"), T.lvector("bounds")
    y = through(layer, x, bounds, ifelse)
    run = function([x, bounds], [y, grad(y.sum(), x)], on_unused_input="ignore", backend="c")
    rng = np.random.default_rng(0)
    for length in (100, 5):
        items, given = rng.normal(size=length), rng.integers(3, size=DEPTH)
        matrix = through(layer, np.eye(length), given, lambda taken, a, b: a if taken else b)
        for found, expected in zip(run(items, given), [matrix @ items, matrix.sum(axis=0)], strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-12)
    assert len(run.explain("graph", "simplified", "memory")) < 1_000_000


def test_nested_formulas_of_sizes_that_a_step_measures_are_worked_out_in_each_step():
    x, rows = T.dvector("x"), T.lmatrix("rows")

    def step(row, h):
        return h[row[0] :][::2][: row[1]][1:].sum()

    given, items = np.array([[1, 3], [-7, -1], [20, 2], [0, 9]]), np.arange(10.0)
    found = function([x, rows], scan(step, rows, non_sequences=x)[0], backend="c")(items, given)
    assert found.tolist() == [step(row, items) for row in given]


def test_extents_of_slices_of_an_open_length_are_those_of_python():
    n, bounds = Symbol("n"), [None, *range(-4, 5)]
    for start, stop, step in itertools.product(bounds, bounds, [-2, -1, 1, 3]):
        first, count = slice_extent(n.size, start, stop, step)
        for length in range(7):
            expected = range(length)[start:stop:step]
            assert (value_of(first, {n: length}), value_of(count, {n: length})) == (expected.start, len(expected))
