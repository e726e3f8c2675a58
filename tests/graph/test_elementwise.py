import numpy as np
import pytest
from scipy import special

from bricks import config, function, shared, tensor as T
from tests.graph.comparisons import assert_matches_numpy, assert_same, normal

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 3, 1e-20, 30, -30, 200, -200]
SHARED_NAMES = """abs sign floor ceil trunc round square isnan isinf isfinite exp exp2 expm1 log log2 log10 log1p sqrt
sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh""".split()  # noqa: SIM905
UNARY = {name: getattr(np, name) for name in SHARED_NAMES} | {
    "erf": special.erf,
    "erfc": special.erfc,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "relu": lambda x: np.maximum(x, 0),
    "inv": np.reciprocal,
    "neg": np.negative,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_one_operand_match_numpy_and_scipy(backend, dtype):
    x = T.vector("x", dtype)
    compiled = function([x], {name: getattr(T, name)(x) for name in UNARY})
    for values in (np.array(SPECIAL, dtype), normal(67, dtype=dtype) * 3, np.zeros(0, dtype)):
        for name, found in compiled(values).items():
            with np.errstate(all="ignore"):
                assert_same(found, UNARY[name](values), name)


def test_gamma_functions_match_scipy(backend):
    x = T.dvector("x")
    compiled = function([x], [T.gammaln(x), T.psi(x), T.polygamma(1, x), T.polygamma(2, x)])
    values = np.array([1e-3, 0.3, 1, 2, 7.5, 40, 1e6, -0.3, -2.6, np.inf, np.nan])
    expected = [special.gammaln(values), special.psi(values), *(special.polygamma(n, values) for n in (1, 2))]
    np.testing.assert_allclose(compiled(values), expected, rtol=1e-9, atol=1e-12)
    log_gamma, *derivatives = compiled([0, -3])
    assert np.isposinf(log_gamma).all() and np.isnan(derivatives).all()


BINARY = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a // b,
    lambda a, b: a % b,
    lambda a, b: a < b,
    lambda a, b: a <= b,
    lambda a, b: a > b,
    lambda a, b: a >= b,
    lambda a: -a,
    lambda a: abs(a),
    lambda a: a**3,
    lambda a: a**0,
    lambda a: 7 // a,
    lambda a: 7 % a,
    lambda m, a: m.sign(a),
    lambda m, a, b: m.maximum(a, b),
    lambda m, a, b: m.minimum(a, b),
    lambda m, a, b: m.where(a, b, 2),
    lambda m, a: m.clip(a, 1, 2),
    lambda m, a, b: m.clip(a, None, b),
    lambda a: a.astype("bool"),
    (lambda a, b: T.eq(a, b), lambda a, b: a == b),
    (lambda a, b: T.neq(a, b), lambda a, b: a != b),
    (lambda a, b: T.add(a, b, a) - T.mul(a, 2, 3), lambda a, b: a + b + a - a * 2 * 3),
]


def all_pairs(values, dtype):
    a, b = np.meshgrid(np.array(values, dtype), np.array(values, dtype))
    return {"a": a, "b": b}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arithmetic_on_floats_matches_numpy(backend, dtype):
    cases = [
        *BINARY,
        lambda a, b: a / b,
        lambda a, b: a**b,
        lambda a: a**-2,
        lambda a: a**0.5,
        lambda a: a**5,
        lambda a: 2**a,
        lambda m, a, b: m.arctan2(a, b),
        lambda m, a, b: m.isclose(a, b),
        (lambda a: T.nnet.relu(a, 0.1), lambda a: np.where(a > 0, a, 0.1 * a)),
    ]
    assert_matches_numpy(cases, all_pairs(SPECIAL, dtype), all_pairs([], dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_arithmetic_on_integers_matches_numpy(backend, dtype):
    cases = [*BINARY, lambda a, b: a & b, lambda a, b: a | b, lambda a, b: a ^ b, lambda a: ~a]
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 7, 100, limits.max, *([-1, -7, limits.min] if limits.min else [])]
    assert_matches_numpy(cases, all_pairs(values, dtype))


def test_masks_combine_to_masks(backend):
    cases = [
        lambda a, b: a & b,
        lambda a, b: a | ~b,
        lambda a, b: a ^ b,
        lambda a, b: a * b,
        lambda a, b: a < b,
        lambda a: 1 - a,
        lambda m, a, b: m.maximum(a, b),
        lambda m, a, b: m.minimum(a, b),
        lambda m, a, b: m.where(a, b, True),
        (lambda a, b: a + b, lambda a, b: a.astype("int8") + b),
    ]
    assert_matches_numpy(cases, all_pairs([False, True], "bool"))


@pytest.mark.parametrize("literal", [False, True])
def test_inserted_kept_declared_and_constant_axes_broadcast(backend, literal):
    cases = [
        lambda x, v: x + v,
        lambda x, v: v[:, None, None] * x,
        lambda x: x / x.sum(1, keepdims=True),
        lambda x: x - np.ones((1, 1)),
        lambda x: x * x.sum(1).reshape((-1, 1)),
        lambda x: np.float32(2) * x - np.array([3.0]) / x,
        (lambda x, one: x + T.addbroadcast(one, 0), lambda x, one: x + one),
        (lambda x, one: x + T.patternbroadcast(one, [True, False]), lambda x, one: x + one),
    ]
    sizes = [(3, 4)] if literal else [(3, 4), (1, 1), (0, 2)]
    data = [{"x": normal(n, k), "v": normal(k), "one": normal(1, k)} for n, k in sizes]
    assert_matches_numpy(cases, *data, literal=literal)


@pytest.mark.parametrize("floatX", ["float32", "float64"])
def test_numbers_shapes_and_integers_never_promote_float32(floatX):
    with config.override(floatX=floatX):
        x, i = T.fvector("x"), T.lvector("i")
        others = [2, 0.1, np.float64(2), np.int64(2), np.ones(3), [0.1, 0.2], x.shape[0], x.size, i, i > 0]
        for other in others:
            results = [x + other, other * x, x / other, x**other, T.maximum(x, other), T.switch(x, x, other)]
            assert {result.dtype for result in results} == {"float32"}, other
        assert {y.dtype for y in (x.mean(), x.var(), x.norm(3), T.dot(x, i), T.concatenate([x, i]))} == {"float32"}
        assert {y.dtype for y in (i / i, i * 0.5, T.exp(i), i.mean(), T.vector(), T.zeros(2), shared(0.5))} == {floatX}


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        (lambda: T.fvector() + T.dvector(), "float64"),
        (lambda: T.fvector() + shared(np.zeros(2)), "float64"),
        (lambda: T.bvector() + 1, "int8"),
        (lambda: T.bvector() + 300, "int64"),
        (lambda: T.bvector() + T.ivector(), "int32"),
        (lambda: T.vector(dtype="uint8") + T.bvector(), "int16"),
        (lambda: T.vector(dtype="uint8").sum(), "int64"),
        (lambda: T.ivector() ** 2, "int32"),
        (lambda: T.ivector() ** T.ivector(), "float32"),
        (lambda: T.floor(T.ivector()), "int32"),
        (lambda: T.constant([1, 2]), "int64"),
        (lambda: T.constant(np.ones(2)), "float64"),
        (lambda: T.concatenate([T.scalar().shape, [3]]), "int64"),
    ],
)
def test_result_types(build, dtype):
    assert build().dtype == dtype


def test_python_floats_are_not_rounded_on_their_way_to_a_wider_type(oracle):
    x = T.constant(np.zeros(2))
    for result in (x + 0.1, x + [0.1, 0.1], T.set_subtensor(x[:], [0.1, 0.1]), T.cast([0.1, 0.1], "float64")):  # noqa: RUF005
        assert result.eval().tolist() == [0.1, 0.1]
    assert T.cast(16777217.0, "int64").eval() == 16777217
    assert T.cast([1.9, -1.9], "int32").eval().tolist() == [1, -1]


def test_input_constructors_have_the_rank_and_type_in_their_names():
    prefixes = {"": "float32", "b": "int8", "i": "int32", "l": "int64", "f": "float32", "d": "float64"}
    for ndim, name in enumerate(["scalar", "vector", "matrix", "tensor3", "tensor4", "tensor5"]):
        for prefix, dtype in prefixes.items():
            x = getattr(T, prefix + name)("x")
            assert (x.name, x.dtype, x.broadcastable) == ("x", dtype, (False,) * ndim)
    assert T.row(shape=(None, 3)).dims == (1, 3)
    assert T.col().broadcastable == (False, True)
    assert T.matrix(dtype=np.uint8, shape=(2, 1)).type[:3] == ("uint8", (2, 1), (False, False))
