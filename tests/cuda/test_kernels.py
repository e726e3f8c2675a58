"""Each way of sharing a kernel among threads, at sizes that need several blocks, against NumPy."""

import numpy as np
import pytest

from bricks import RandomStreams, as_op, config, function, grad, ifelse, scan, shared, tensor as T, until
from bricks.graph import RangeError

pytestmark = pytest.mark.usefixtures("finding_races")
RNG = np.random.default_rng(0)


def agree(inputs, outputs, *argument_lists, rtol=2e-5):
    """Three calls each: launched, captured and replayed. The emulator turns the order of threads round each time."""
    compiled, oracle = function(inputs, outputs), function(inputs, outputs, backend="numpy")
    for arguments in argument_lists:
        first = compiled(*arguments)
        for found, expected in zip(first, oracle(*arguments), strict=True):
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0) * (expected.dtype.kind == "f")
            np.testing.assert_allclose(found, expected, rtol, rtol * scale, strict=True)
        for _ in range(2):
            np.testing.assert_equal(compiled(*arguments), first)
    return compiled


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


def test_reductions_along_every_axis():
    x = T.tensor3("x")
    outputs = [reduce(axes) for reduce in (x.sum, x.max) for axes in (0, 1, 2, (0, 2), (1, 2), None)]
    shapes = [(3, 5, 700), (300, 7, 3), (2, 1, 1), (1, 40, 33)]
    agree([x], [*outputs, T.softmax(x), x.argmax(1)], *([normal(*shape)] for shape in shapes))


def test_a_long_sum_keeps_its_accuracy():
    x = T.matrix("x")
    total, by_row = function([x], [x.sum(), x.sum(1)])(np.full((2, 5_000_000), 0.1, "float32"))
    np.testing.assert_allclose([total, *by_row], [1e6, 5e5, 5e5], 1e-6)


def test_scatters_with_repeated_indices_add_up_in_a_fixed_order():
    x, i, j = T.matrix("x"), T.lvector("i"), T.lmatrix("j")
    outputs = [
        T.inc_subtensor(T.zeros((9, x.shape[1]))[i], x),
        T.inc_subtensor(T.zeros(9)[j], x),
        T.inc_subtensor(T.zeros((9, x.shape[1]))[j, T.arange(x.shape[1])], x),
        T.inc_subtensor(T.zeros((x.shape[0], 9))[T.arange(x.shape[0])[:, None], j], x),
        T.set_subtensor(T.zeros((9, x.shape[1]))[i], x),
    ]
    cases = [
        (normal(m, n), RNG.integers(-9, 9, m), RNG.integers(-9, 9, (m, n))) for m, n in [(70, 45), (3, 300), (0, 2)]
    ]
    agree([x, i, j], outputs, *cases)


def test_integers_wrap_round_and_a_nan_is_no_index():
    i, x = T.ivector("i"), T.vector("x")
    agree([i], [i * i < 0, i + 1 > i, abs(i) < 0, -i < 0], [[50000, 2**31 - 1, -(2**31)]])
    with pytest.raises(RangeError):
        function([x], x[x.astype("int32")])([np.nan])


def test_sorting_is_stable_with_nan_last_and_cumulative_sums_carry_across_a_warp():
    x = T.matrix("x")
    cases = [
        [np.where(a > 2, np.nan, a.round(1))] for a in (normal(3, 700), normal(70, 5), normal(1, 1), normal(2, 64))
    ]
    outputs = [T.argsort(x, axis) for axis in (0, 1)] + [T.cumsum(T.switch(T.isnan(x), 0, x), axis) for axis in (0, 1)]
    agree([x], outputs, *cases)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_products_of_every_layout(dtype):
    a, b = T.tensor3("a", dtype=dtype), T.tensor3("b", dtype=dtype)
    outputs = [a @ b, a[0] @ b[0], b[1].T @ a[1].T, a[0, ::2, 1:] @ b[0, 1:, ::-1], a[0].T @ a[1], a[0, :1] @ b[0]]
    outputs.append(T.einsum("imk,jkn->ijmn", a, b))
    agree([a, b], outputs, [normal(2, 70, 300), normal(2, 300, 50)], [normal(2, 3, 4), normal(2, 4, 5)])


def test_lower_precisions_are_used_only_when_asked_for():
    a, values = T.matrix("a"), normal(256, 256)
    errors = []
    for precision in ("float32", "tf32", "bfloat16"):
        with config.override(matmul_precision=precision):
            errors.append(np.abs(function([a], a @ a)(values) - values.astype("float64") @ values).max())
    assert errors[0] < 1e-3 < errors[1] < 0.2 and 1e-3 < errors[2] < 2


def test_random_numbers_are_those_of_the_other_back_ends():
    def draws(backend):
        random = RandomStreams(3)
        draw = function([], [random.uniform((40, 30)), random.permutation(50)], backend=backend)
        return [draw() for _ in range(3)]

    np.testing.assert_equal(draws("cuda"), draws("numpy"))


@pytest.mark.parametrize(("width", "couples_rows"), [(20, False), (20, True), (600, False)])
def test_recurrences_and_their_gradients_in_one_kernel_or_step_by_step(width, couples_rows):
    x, w = T.tensor3("x"), shared(normal(width, width) / width**0.5)

    def step(x_t, h):
        h = T.softmax(T.tanh(x_t + h @ w)) * 3
        return h - h.mean(0, keepdims=True) if couples_rows else h

    states, _ = scan(step, x, T.zeros((x.shape[1], width)))
    agree([x], [states, *grad((states * x).sum(), [x, w])], [normal(5, 3, width)], [normal(2, 1, width)], rtol=2e-4)


def test_a_recurrence_whose_state_does_not_fit_in_shared_memory():
    x = T.tensor3("x")
    states, _ = scan(lambda x_t, h: h * 0.5 + x_t / h.max(1, keepdims=True), x, T.ones(x.shape[1:]))
    agree([x], [states], [normal(3, 2, 13000) ** 2])


def test_branches_early_stops_and_numpy_functions():
    x = T.vector("x")
    doubled, _ = scan(lambda h: (2 * h, until(abs(h).max() > 20)), None, x, n_steps=50)
    flipped = as_op(np.flip)
    outputs = [doubled, ifelse(x[0] > 0, T.exp(x), flipped(x + 1)), x[: (x > 0).sum()]]
    agree([x], outputs, [[1, -2, 3]], [[-0.1, 0.2, 0.3]], [[1, -2, 3]], [[5, 4]])
