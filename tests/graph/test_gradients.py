import numpy as np
import pytest

from bricks import as_op, function, grad, shared, tensor as T
from bricks.graph import DisconnectedInputError, ShapeError
from tests.graph.comparisons import assert_gradients_match_differences, normal

DATA = {
    "x": normal(3, 4),
    "z": normal(3, 4, seed=1),
    "y": normal(4, 2),
    "v": normal(4),
    "t": normal(3, 4, 2),
    "s": np.array(0.7),
    "p": np.random.default_rng(0).uniform(0.1, 0.9, (3, 4)),
    "i": np.array([2, 0, -1]),
}
ARITHMETIC = [
    lambda x, v, s: x + v - s,
    lambda x, v: -x * v,
    lambda x, p: x / p,
    lambda x, p: x % p,
    lambda x, p: p**x,
    lambda x: x**3 + x**-2 + x**6 + x**0,
    lambda p: p**0.5 + 2**p,
    lambda p, s: p ** (s - 0.7),
    lambda x: abs(x) + T.sgn(x) + T.floor(x) + T.round(x) + x // 2,
    lambda x, v: T.maximum(x, v) + 2 * T.minimum(x, v),
    lambda x, s: T.clip(x, -s, s),
    lambda x, v: T.switch(x > 0, x, v),
    lambda x, s: T.nnet.relu(x, s) + T.nnet.relu(x),
    lambda x, z: T.arctan2(x, z),
    lambda x, z: T.scale(x, z),
    lambda p: T.polygamma(1, p) + T.arccosh(1 + p),
]
REDUCTIONS = [
    lambda t: t.sum((0, 2)),
    lambda x: x - x.mean(1, keepdims=True),
    lambda x: x.prod(0),
    lambda x: (x * [[0, 1, 1, 1], [0, 0, 1, 1], [1, 1, 1, 1]]).prod(1),
    lambda x: (x - DATA["x"] * np.tri(3, 4)).prod(1),
    lambda t: t.max(1) + t.min(),
    lambda x: x.var(0, ddof=1) + x.std(),
    lambda x: x.norm(2) + x.norm(1, 0) + x.norm(3) + x.norm(np.inf),
    lambda x: x.cumsum(0).cumsum(),
    lambda x: T.sort(x, 0),
    lambda x: T.top_k(x, 2)[0],
    lambda t: T.softmax(t, 1),
    lambda x: T.log_softmax(x, 0),
    lambda t: T.logsumexp(t, (0, 2)),
    lambda x, i: T.nnet.categorical_crossentropy(T.softmax(x), abs(i)),
    lambda x, p: T.nnet.categorical_crossentropy(T.softmax(x), p),
    lambda x, p: T.nnet.binary_crossentropy(T.sigmoid(x), p),
    lambda x, p: T.nnet.binary_crossentropy(p, T.sigmoid(x)),
]
PRODUCTS = [
    lambda x, y: x @ y,
    lambda x, v: x.dot(v) + v.dot(v),
    lambda x, t: x @ t,
    lambda x, t: x.dot(t),
    lambda x, t: T.batched_dot(x, t),
    lambda v, y: T.outer(v, y),
    lambda t, y: T.tensordot(t, y),
    lambda x, t, y: T.einsum("bi,bij,kj->kb", x, t, y),
    lambda x: T.einsum("ii", x[:, 1:]),
]
MOVEMENT = [
    lambda t: t.dimshuffle(2, "x", 0, 1).reshape((-1, 3)),
    lambda t: t.flatten(2)[:1].dimshuffle(1),
    lambda x, z: x * T.addbroadcast(z[:1], 0) + T.unbroadcast(z.sum(0, keepdims=True), 0).sum(),
    lambda v, s: T.alloc(v, 2, 4) * T.full((2, 1), s),
    lambda x, v: T.concatenate([x, v[None], x[:0]]),
    lambda x, z: T.stack([x, z], 1),
    lambda x: T.split(x, [1, 3], axis=1)[1],
    lambda x: T.tile(x, (2, 2)),
    lambda x, i: T.repeat(T.repeat(x, 2, 1), abs(i), 0),
    lambda x: T.roll(T.pad(x, [(1, 0), (0, 2)]), 1, 0),
    lambda x, v: T.tril(T.diag(v)) + T.triu(x).sum(0) + x.trace(),
    lambda t: t[-1, ::-2, None],
    lambda t, i: t[i, :, i % 2],
    lambda x: x[x > 0],
    lambda x, v: T.set_subtensor(x[1:, ::2], v[:2]),
    lambda x, z, i: T.set_subtensor(x[i], z),
    lambda x, z, i: T.set_subtensor(x[:, i], z[:, 1:]),
    lambda x, v, i: T.inc_subtensor(x[i, 1:], v[1:]),
    lambda x, s: T.inc_subtensor(x[1], s).copy(),
    lambda s: T.arange(s, 5, s),
]
GROUPS = {"arithmetic": ARITHMETIC, "reductions": REDUCTIONS, "products": PRODUCTS, "movement": MOVEMENT}
SMOOTH = """exp exp2 expm1 log log2 log10 log1p sqrt sqr inv sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
arctanh erf erfc gammaln psi sigmoid softplus""".split()  # noqa: SIM905


@pytest.mark.parametrize("group", GROUPS)
def test_first_and_second_derivatives_match_finite_differences(oracle, group):
    assert_gradients_match_differences(GROUPS[group], DATA)


@pytest.mark.parametrize("name", SMOOTH)
def test_three_derivatives_of_each_smooth_function_match_finite_differences(oracle, name):
    assert_gradients_match_differences([lambda p: getattr(T, name)(p)], {"p": DATA["p"][0]}, orders=3)


@pytest.mark.parametrize("backend", ["c"], indirect=True)
@pytest.mark.parametrize("group", GROUPS)
def test_compiled_gradients_match_finite_differences(backend, group):
    assert_gradients_match_differences(GROUPS[group], DATA, orders=1)


def test_gradients_at_ties_and_zeros(backend):
    x = T.vector("x")
    costs = [x.max(), T.maximum(x, 2), T.clip(x, 0, 2), T.relu(x), abs(x), x**0.0, x.prod(), T.sqrt(x)[1:]]
    costs.append(T.logsumexp(T.switch(x > 9, x, -np.inf)))
    found = function([x], [grad(cost.sum(), x) for cost in costs])([0, 2, 2])
    root = 0.5 / np.sqrt(2)
    expected = [[0, 0.5, 0.5], [0, 1, 1], [1, 1, 1], [0, 1, 1], [0, 1, 1], [0] * 3, [4, 0, 0], [0, root, root], [0] * 3]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.usefixtures("oracle")
class TestOptions:
    def test_a_gradient_has_the_type_and_broadcast_pattern_of_its_variable(self):
        row, x = T.frow("row"), T.dmatrix("x")
        g = grad((row * x).sum(), row)
        assert (g.dtype, g.broadcastable) == ("float32", (True, False))
        assert g.eval({row: [[0, 0]], x: [[1, 2], [3, 4]]}).tolist() == [[4, 6]]

    def test_known_gradients_start_the_chain_or_replace_a_part_of_it(self):
        x = T.vector("x")
        hidden = x * x
        alone = grad(None, x, known_grads={hidden: [1, 10]})
        with_cost = grad((100 * hidden + x).sum(), x, known_grads={hidden: [1, 10]})
        assert alone.eval({x: [1, 2]}).tolist() == [2, 40]
        assert with_cost.eval({x: [1, 2]}).tolist() == [3, 41]
        with pytest.raises(ShapeError, match="not the shape of its variable"):
            alone.eval({x: [1, 2, 3]})

    def test_nothing_flows_through_a_constant_or_a_stopped_variable(self):
        x = T.scalar("x")
        square = x * x
        assert grad(square * x, x, consider_constant=[square]).eval({x: 3}) == 9
        assert grad(square * x, square, consider_constant=[square]).eval({x: 3}) == 3
        assert grad(T.stop_gradient(square) * x, x).eval({x: 3}) == 9
        assert grad(T.stop_gradient(square), x).eval({x: 3}) == 0

    def test_the_gradient_with_respect_to_probabilities_is_not_bypassed(self):
        x = T.vector("x")
        p = T.softmax(x)
        np.testing.assert_allclose(grad(-T.log(p)[0], p).eval({x: [0, 0]}), [-2, 0])

    def test_a_disconnected_variable_is_an_error_a_warning_or_zero(self):
        x, unused = T.scalar("x"), shared(np.ones(2), "unused")
        with pytest.raises(DisconnectedInputError, match="does not depend on unused"):
            grad(x * unused.shape[0], [x, unused])
        with pytest.warns(UserWarning, match="unused"):
            assert grad(x, unused, disconnected_inputs="warn").eval().tolist() == [0, 0]
        assert grad(x, unused, disconnected_inputs="ignore").eval().tolist() == [0, 0]

    def test_comparisons_and_integers_pass_zero(self):
        x = T.vector("x")
        cost = (x > 0).sum() + x.argmax() + x.astype("int32").sum() * 0.5
        assert grad(cost, x).eval({x: [1, 2]}).tolist() == [0, 0]

    def test_a_custom_gradient_replaces_the_real_one_and_can_be_differentiated(self):
        x, w = T.scalar("x"), T.scalar("w")
        y = T.custom_gradient(T.exp(x) * w, [x, w], lambda g, y, x, w: [g * x * x, None])
        first, none = grad(2 * y, [x, w])
        assert function([x, w], [y, first, none, grad(first, x)])(0, 5) == [5, 0, 0, 0]
        assert function([x, w], [first, none, grad(first, x)], on_unused_input="ignore")(3, 5) == [18, 0, 12]


@as_op(gradient=lambda g, y, a, b: [g * a / y, g * b / y])
def hypotenuse(a, b):
    return np.hypot(a, b)


@as_op(shape=lambda x: [x[:-1], x[:-1]], dtype=["float64", "int64"], gradient=lambda g, y, x: g[0][:, None] + 0 * x)
def total_and_position(x):
    return x.sum(-1), x.argmax(-1)


def test_a_numpy_function_with_a_rule_is_differentiated_twice(backend):
    assert_gradients_match_differences([lambda x, z: hypotenuse(x, 2 * z), lambda x: total_and_position(x)[0]], DATA)


def test_a_numpy_function_gives_its_results_and_cannot_change_its_operands(backend):
    def doubled(x):
        x *= 2
        return x

    x, values = T.dmatrix("x"), DATA["x"].copy()
    total, position, twice, same = function([x], [*total_and_position(x), as_op(doubled)(x), x + 0])(values)
    np.testing.assert_allclose(total, DATA["x"].sum(1))
    np.testing.assert_array_equal(position, DATA["x"].argmax(1))
    np.testing.assert_array_equal([twice / 2, same, values], [DATA["x"]] * 3)


def test_a_numpy_function_that_fails_or_breaks_its_promise_updates_nothing(backend):
    behaviours = [lambda x: x[1:], lambda x: x + 0.5, lambda x: None, lambda x: {}["key"]]
    errors = [(ShapeError, r"shape \(1,\)"), (ValueError, "cannot hold"), (TypeError, "NoneType"), (KeyError, "key")]
    x, calls = T.lvector("x"), shared(0)
    compiled = function([x], as_op(lambda x: behaviours.pop(0)(x))(x), updates={calls: calls + 1})
    for error, text in errors:
        with pytest.raises(error, match=text):
            compiled([1, 2])
    assert calls.get_value() == 0
