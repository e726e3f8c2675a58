"""Reductions, products, views, joining and creation against NumPy."""

import numpy as np
import pytest
from scipy import special

from bricks import function, tensor as T
from tests.graph.comparisons import assert_matches_numpy, normal


def operands(n, k, p, dtype="float64"):
    shapes = {"x": (n, k), "y": (k, p), "v": (k,), "t": (n, k, p), "u": (n, p, k)}
    return {name: (3 * normal(*shape, seed=seed)).astype(dtype) for seed, (name, shape) in enumerate(shapes.items())}


def awkward(data):
    """The same operands with ties, infinities and a NaN."""
    data = {name: array.round() for name, array in data.items()}
    data["x"][0, 1], data["x"][1, 2], data["x"][2, :2] = np.nan, np.inf, -np.inf
    data["t"][1, 2, 3] = np.nan
    return data


FULL = operands(3, 4, 5)
ONES = operands(1, 1, 1)
EMPTY_BATCH = operands(0, 4, 5)
EMPTY_WIDTH = operands(3, 0, 2)

TOTALS = [
    lambda t: t.sum(),
    lambda t: t.sum(-2),
    lambda t: t.sum((2, 0), keepdims=True),
    lambda x: x.sum(()),
    lambda t: t.prod(0),
    lambda x: x.prod(),
    lambda t: t.mean((0, -1)),
    lambda x: x.mean(),
    lambda x: x.var(1, keepdims=True),
    lambda x: x.std(0, ddof=1),
    lambda x: x.var(0, ddof=4),
    lambda x: (x > 0).sum(0),
    lambda x: (x > 0).any(0),
    lambda x: x.all(-1, keepdims=True),
    lambda x: x.cumsum(),
    lambda t: t.cumsum(-2),
    lambda x: (x > 0).cumsum(0),
    lambda m, x: m.sort(x),
    lambda m, t: m.sort(t, 0),
    lambda m, x: m.sort(x, None),
    (lambda t: T.argsort(t, -2), lambda t: np.argsort(t, -2, kind="stable")),
    (lambda x: T.argsort(x > 0), lambda x: np.argsort(x > 0, kind="stable")),
    (lambda x: x.norm(2), lambda x: np.linalg.norm(x)),
    (lambda x: x.norm(1, axis=0), lambda x: np.linalg.norm(x, 1, axis=0)),
    (lambda x: x.norm(3, axis=1), lambda x: np.linalg.norm(x, 3, axis=1)),
]
EXTREMES = [
    lambda x: x.max(-1),
    lambda t: t.min((1, 2), keepdims=True),
    lambda x: (x > 0).max(1),
    lambda x: x.argmax(1),
    lambda t: t.argmin(-2, keepdims=True),
    lambda v: v.argmax(),
    lambda v: v[None].argmin(keepdims=True),
    lambda x: (x > 0).argmax(1),
    (lambda x: x.norm(np.inf, axis=1), lambda x: abs(x).max(1)),
    (lambda x: T.nnet.softmax(x), lambda x: special.softmax(x, -1)),
    (lambda t: T.softmax(t, 1), lambda t: special.softmax(t, 1)),
    (lambda t: T.log_softmax(t, -2), lambda t: special.log_softmax(t, 1)),
    (lambda x: T.logsumexp(x, 1), lambda x: special.logsumexp(x, 1)),
    (lambda y: T.logsumexp(1000 * y, keepdims=True), lambda y: special.logsumexp(1000 * y, keepdims=True)),
]
PRODUCTS = [
    lambda x, y: x.dot(y),
    lambda x, v: x.dot(v),
    lambda v, y: v @ y,
    lambda v: v @ v,
    lambda x: x.T @ x,
    lambda m, x: m.dot(x, 2),
    lambda u, y: u.dot(y),
    lambda x, t: x.dot(t),
    lambda t, u: t @ u,
    lambda v, t: v @ t,
    lambda x, t: x @ t,
    lambda t, u: t[:, None] @ u,
    lambda m, v, x: m.outer(v, x),
    lambda m, t, y: m.tensordot(t, y),
    lambda m, t, u: m.tensordot(t, u, ([0, -1], [0, 1])),
    lambda m, x, v: m.tensordot(x, v, 0),
    lambda m, t, u: m.einsum("bij,bjk->kbi", t, u),
    lambda m, x, y, u: m.einsum("ij,jk,ikl->l", x, y, u),
    lambda m, t, y: m.einsum("...jk,jk", t, y),
    lambda m, x: m.einsum("ii->i", x @ x.T),
    lambda m, t: m.einsum("kji", t),
    (lambda t, u: T.batched_dot(t, u), lambda t, u: t @ u),
    (lambda x, t: T.batched_dot(x, t), lambda x, t: np.einsum("bi,bij->bj", x, t)),
    (lambda u, x: T.batched_dot(u, x), lambda u, x: np.einsum("bij,bj->bi", u, x)),
    (lambda x: T.batched_dot(x, x), lambda x: (x * x).sum(1, dtype=x.dtype)),
]
VIEWS = [
    lambda t: t.reshape((t.shape[0] * t.shape[1], t.shape[2])),
    lambda t: t.reshape(-1, t.shape[-1]),
    lambda t: t.T.reshape(t.shape),
    lambda x: x.reshape((1, *x.shape[::-1])),
    lambda m, t: t.reshape(m.concatenate([[-1], t.shape[2:]])),
    lambda t: t.flatten(),
    lambda t: t.transpose(1, -1, 0),
    lambda m, t: m.swapaxes(t, 0, -1),
    lambda m, t: m.moveaxis(t, 0, -1),
    lambda m, x: m.expand_dims(x, (0, -1)).squeeze(0),
    lambda m, x, v: m.broadcast_to(v, x.shape),
    lambda m, x, v: m.concatenate([x, v[None], x]),
    lambda m, t: m.concatenate([t, 2 * t], axis=-1),
    lambda m, x: m.stack([x, -x], -1),
    lambda m, x: m.stack(x.shape),
    lambda m, x: m.tile(x, (2, 1, 3)),
    lambda m, x, y: m.tile(x, y.shape[1]),
    lambda m, x: m.repeat(x, 2),
    lambda m, x, y: m.repeat(x, y.shape[1], axis=0),
    lambda m, x, v: m.repeat(x, abs(v).astype("int32"), axis=-1),
    lambda m, v: m.repeat(v, [2]),
    lambda m, x: m.roll(x, -7),
    lambda m, x, y: m.roll(x, y.shape[1], axis=1),
    lambda m, x, y: m.pad(x, [(1, 0), (2, y.shape[1])]),
    lambda m, t: m.diagonal(t),
    lambda m, x: m.trace(x),
    lambda m, v: m.diag(v > 0),
    lambda m, t: m.tril(t, -1),
    lambda m, x: m.triu(x, 1),
    (lambda t: t.flatten(2), lambda t: t.reshape(len(t), t.shape[1] * t.shape[2])),
    (lambda x: x.dimshuffle(1, "x", 0), lambda x: x.T[:, None]),
    (lambda x: T.shape_padleft(T.shape_padright(x, 2)), lambda x: x[None, ..., None, None]),
    (lambda v: T.unbroadcast(v[None], 0), lambda v: v[None]),
    (lambda t: T.split(t, [1, t.shape[2] - 1], 2, axis=-1)[1], lambda t: t[..., 1:]),
    (lambda x: T.split(T.tile(x, 2), np.int64(2), axis=1)[1], lambda x: x),
]
CREATED = [
    lambda m, x: m.zeros(x.shape, "int8"),
    lambda m, x: m.ones((2, x.shape[0]), "float32"),
    lambda m, x: m.zeros_like(x),
    lambda m, x: m.ones_like(x, "bool"),
    lambda m, x: m.full_like(x, 0.1),
    lambda m, x: m.full(x.shape, 7),
    lambda m, x: m.eye(x.shape[0], x.shape[1], 1, "float64"),
    lambda m, x: m.tri(x.shape[1], dtype="int32"),
    lambda m, x: m.arange(x.shape[0]),
    lambda m, x: m.arange(2, x.shape[1] - 1),
    lambda m, x: m.arange(x.shape[1], -3, -2),
    lambda m, x: m.arange(1, 9, x.shape[0] + 1, dtype="int32"),
    lambda m, x: m.arange(0, x.shape[0], 0.1, dtype="float64"),
    (lambda x, v: T.alloc(v, 2, *x.shape), lambda x, v: np.broadcast_to(v, (2, *x.shape))),
    (lambda t: T.prod(t.shape[1:]), lambda t: np.prod(t.shape[1:])),
]
GROUPS = {"totals": TOTALS, "products": PRODUCTS, "views": VIEWS, "created": CREATED}


@pytest.mark.parametrize("group", GROUPS)
def test_one_function_matches_numpy_at_every_size(backend, group):
    special_values = [awkward(FULL)] if group in ("totals", "views") else []
    assert_matches_numpy(GROUPS[group], FULL, ONES, EMPTY_BATCH, EMPTY_WIDTH, operands(17, 33, 2), *special_values)


def test_extremes_match_numpy_with_ties_and_nans(backend):
    assert_matches_numpy(EXTREMES, FULL, awkward(FULL), ONES, EMPTY_BATCH, operands(17, 33, 2))


def test_literal_sizes_match_numpy(backend):
    assert_matches_numpy([*TOTALS, *EXTREMES, *PRODUCTS, *VIEWS, *CREATED], FULL, literal=True)


@pytest.mark.parametrize("data", [ONES, EMPTY_BATCH, EMPTY_WIDTH], ids=["ones", "no rows", "no columns"])
def test_literal_sizes_of_zero_and_one_match_numpy(oracle, data):
    assert_matches_numpy([*TOTALS, *PRODUCTS, *VIEWS, *CREATED], data, literal=True)


def test_integers_are_reduced_and_multiplied_exactly(backend):
    cases = [
        lambda x: x.sum(0),
        lambda x: x.prod(1),
        lambda x: x.cumsum(1),
        lambda x: x.min(),
        lambda x: x.argmax(),
        lambda m, x: m.sort(x),
        lambda x, y: x @ y,
        lambda t, u: t @ u,
        (lambda x: T.dot(T.tile(x > -99, 99), T.tile(x > -99, 99).T), lambda x: np.full((3, 3), 396)),
    ]
    assert_matches_numpy(cases, operands(3, 4, 5, "int32"))


def test_top_k_gives_the_largest_first_and_keeps_ties_in_order(backend):
    x, k = T.matrix("x"), T.iscalar("k")
    compiled = function([x, k], [*T.top_k(x, k), *T.top_k(x, 1, axis=0)])
    results = compiled([[1, 5, 5, -np.inf], [7, 0, 2, 7]], 3)
    expected = [[[5, 5, 1], [7, 7, 2]], [[1, 2, 0], [0, 3, 2]], [[7, 5, 5, 7]], [[1, 0, 0, 1]]]
    assert [result.tolist() for result in results] == expected
    assert compiled([[1, 2]], 0)[0].shape == (1, 0)
    for impossible in (3, -1):
        with pytest.raises(ValueError, match="top_k was asked for"):
            compiled([[1, 2]], impossible)


def test_sizes_can_come_from_data(backend):
    cases = [
        lambda x, n: x[:, : n.max()],
        lambda x, n: x.reshape(n[0], -1),
        lambda m, n: m.arange(n.sum()),
        lambda m, x, n: m.tile(x, (n[0], n[1])),
        (lambda x, n: x.reshape(n, ndim=2), lambda x, n: x.reshape(n)),
        (lambda x, n: T.split(x.flatten()[: n.sum()], n, 2)[1], lambda x, n: x.ravel()[n[0] : n.sum()]),
    ]
    assert_matches_numpy(cases, *({"x": FULL["x"], "n": np.array(n, "int32")} for n in ([2, 6], [4, 3])))


def test_cross_entropies_match_their_definitions(backend):
    cases = [
        (lambda p, i: T.nnet.categorical_crossentropy(p, i), lambda p, i: -np.log(p[np.arange(len(i)), i])),
        (lambda p, q: T.nnet.categorical_crossentropy(p, q), lambda p, q: -special.xlogy(q, p).sum(-1)),
        (
            lambda p, q: T.nnet.binary_crossentropy(p, q),
            lambda p, q: -special.xlogy(q, p) - special.xlogy(1 - q, 1 - p),
        ),
    ]
    data = {"p": np.array([[0.2, 0.8], [1, 0]]), "q": np.array([[0.5, 0.5], [1, 0]]), "i": np.array([1, 0], "uint8")}
    assert_matches_numpy(cases, data, {name: array[:0] for name, array in data.items()})
