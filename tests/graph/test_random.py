"""Random numbers: their bits, their distributions and when they change."""

import itertools
import math

import numpy as np
import pytest

from bricks import RandomStreams, config, function, grad, jacobian, scan, tensor as T
from bricks.graph import RangeError, ShapeError
from bricks.graph.random import bits_p, derive_p, threefry

# Key, counter and result, from the known-answer tests that are published with Random123.
VECTORS = [
    (0x00000000, 0x00000000, 0x00000000, 0x00000000, 0x6B200159, 0x99BA4EFE),
    (0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7),
    (0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3, 0xC4923A9C, 0x483DF7A0),
]


def test_threefry_gives_the_published_answers(backend):
    words = np.array(VECTORS * 23, "uint32").T
    np.testing.assert_array_equal(threefry(*words[:4]), words[4:])
    narrow, wide = [T.vector(dtype="uint32") for _ in range(4)], [T.vector(dtype="uint64") for _ in range(2)]
    pairs = words[::2].astype("uint64") | words[1::2].astype("uint64") << 32
    first, both = function([*narrow, *wide], [bits_p(*narrow), derive_p(*wide)])(*words[:4], *pairs[:2])
    np.testing.assert_array_equal(first, words[4])
    np.testing.assert_array_equal(both, pairs[2])


PVALS = np.array([0.125, 0, 0.5, 0.375], "float32")


@pytest.fixture(scope="module")
def draws():
    """Samples of each distribution, by back end and thread count."""
    streams, n = RandomStreams(0), T.lscalar("n")
    outputs = {
        "uniform": streams.uniform((n,), -1, 3),
        "uniform64": streams.uniform((n // 4, 4), dtype="float64"),
        "normal": streams.normal((n // 10, 2, 5), 1, 2),
        "normal64": streams.normal((n,), dtype="float64"),
        "coin": streams.binomial((n,), p=0.3, dtype="float32"),
        "binomial": streams.binomial((n,), 10, 0.25),
        "trials": streams.binomial((n, 3), [0, 1, 4], [0.5, 1, 0.5]),
        "integers": streams.integers((n,), -2, 5),
        "inclusive": streams.random_integers((n,), 1, 6, dtype="int8"),
        "categorical": streams.categorical(PVALS, (n,)),
        "one_hot": streams.multinomial(pvals=T.alloc(PVALS, n, 4)),
        "multinomial": streams.multinomial((n,), 5, PVALS),
        "permutation": streams.permutation((n,), 3),
        "loop": scan(lambda: streams.uniform((n // 8,)), n_steps=8)[0],
    }
    results = {}
    for backend, threads in [("numpy", 1), ("c", 1), ("c", 3)]:
        with config.override(backend=backend, threads=threads):
            streams.seed(0)
            results[backend, threads] = function([n], outputs)(100_000)
    return results


def test_the_numbers_are_the_same_on_every_back_end_and_thread_count(draws):
    np.testing.assert_equal(draws["c", 1], draws["c", 3])
    for name, expected in draws["numpy", 1].items():
        # The bits are the same, but each back end has its own log and cos.
        tolerance = {"normal": 1e-5, "normal64": 1e-13}.get(name, 0)
        np.testing.assert_allclose(draws["c", 1][name], expected, 0, tolerance, err_msg=name, strict=True)


def assert_mean(samples, mean):
    assert np.all(abs(samples.mean(0, dtype="float64") - mean) <= 4.5 * samples.std(0) / math.sqrt(len(samples)))


@pytest.mark.parametrize(
    ("name", "dtype", "mean", "variance", "third", "fourth"),
    [
        ("uniform", "float32", 1, 4 / 3, 0, 16 / 5),
        ("uniform64", "float64", 0.5, 1 / 12, 0, 1 / 80),
        ("loop", "float32", 0.5, 1 / 12, 0, 1 / 80),
        ("normal", "float32", 1, 4, 0, 48),
        ("normal64", "float64", 0, 1, 0, 3),
        ("coin", "float32", 0.3, 0.21, 0.084, 0.0777),
        ("binomial", "int64", 2.5, 1.875, 0.9375, 10.3125),
        ("integers", "int64", 1, 4, 0, 28),
        ("inclusive", "int8", 3.5, 35 / 12, 0, 707 / 48),
    ],
)
def test_each_distribution_has_its_moments_and_independent_elements(draws, name, dtype, mean, variance, third, fourth):
    samples = draws["c", 3][name]
    assert samples.dtype == dtype
    centred = samples.ravel().astype("float64") - mean
    for power, moment in enumerate([0, variance, third, fourth], 1):
        assert_mean(centred**power, moment)
    for lag in (1, samples[0].size):
        assert_mean(centred[lag:] * centred[:-lag], 0)


def test_discrete_draws_have_their_frequencies(draws):
    found = draws["c", 3]
    assert_mean(found["categorical"][:, None] == np.arange(4), PVALS)
    assert_mean(found["trials"], [0, 1, 2])
    for name, n in [("one_hot", 1), ("multinomial", 5)]:
        assert (found[name].sum(1) == n).all()
        assert_mean(found[name], n * PVALS)
        assert_mean((found[name] - n * PVALS) ** 2, n * PVALS * (1 - PVALS))
    matches = (found["permutation"][:, None] == list(itertools.permutations(range(3)))).all(2)
    assert matches.any(1).all()
    assert_mean(matches, 1 / 6)
    assert (set(found["integers"]), set(found["inclusive"])) == (set(range(-2, 5)), set(range(1, 7)))


def test_a_draw_is_one_value_in_a_call_and_new_in_the_next_until_it_is_seeded_again(oracle):
    streams = RandomStreams(0)
    a, b = streams.uniform((4,)), streams.uniform((4,))
    run = function([], [a, a + 0, b])
    first, second = run(), run()
    assert first[0].tolist() == first[1].tolist()
    assert len({*first[0], *first[2], *second[0], *second[2]}) == 16
    frozen = function([], a, no_default_updates=True)
    assert frozen().tolist() == frozen().tolist()
    streams.seed(0)
    np.testing.assert_equal(run(), first)
    np.testing.assert_equal(RandomStreams(0).uniform((4,)).eval(), first[0])
    assert len({float(RandomStreams(seed).uniform(()).eval()) for seed in (None, None, 0, 1)}) == 4


def test_a_draw_in_a_step_is_new_in_each_step_of_each_loop_around_it(backend):
    streams = RandomStreams(0)
    once = streams.uniform((), dtype="float64")

    def outer():
        each_outer = streams.uniform((), dtype="float64")
        return scan(lambda: [once, each_outer, streams.uniform((), dtype="float64")], n_steps=3)[0]

    run = function([], scan(outer, n_steps=4)[0])
    assert [len(np.unique(pair)) for pair in zip(run(), run(), strict=True)] == [2, 8, 24]


def test_derivatives_and_checkpoints_see_the_numbers_of_the_forward_loop(oracle):
    x, results = T.dvector("x"), []
    for options in ({}, {"checkpoint_every": 2}):
        streams = RandomStreams(0)
        y, _ = scan(lambda x, streams=streams: x * streams.normal(()), x, **options)
        results.append(function([x], [y, grad(y.sum(), x), jacobian(y, x)])(np.ones(5)))
    noise = results[0][0]
    np.testing.assert_equal(results, [[noise, noise, np.diag(noise)]] * 2)


def test_parameters_give_the_shape_and_get_gradients(oracle):
    mean, scale = T.matrix("mean"), T.vector("scale")
    sample = RandomStreams(0).normal(avg=mean, std=scale)
    run = function([mean, scale], [sample, *grad(sample.sum(), [mean, scale])])
    drawn, for_mean, for_scale = run(np.zeros((3, 2)), [1, 2])
    assert len(np.unique(drawn)) == 6 and (for_mean == 1).all()
    np.testing.assert_allclose(for_scale, drawn.sum(0) / [1, 2], 1e-5)
    assert run(np.zeros((0, 2)), [1, 2])[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda r, p: r.normal((2,), avg=p), ShapeError, "avg gives the draw 2 axes"),
        (lambda r, p: r.uniform((1, 2), high=p), ShapeError, r"high gives the draw the shape \(2, 2\)"),
        (lambda r, p: r.categorical(p / p.sum(1, keepdims=True), (1,)), ShapeError, "pvals gives the draw"),
        (lambda r, p: r.binomial(p=1.5), RangeError, "p must be from 0 to 1, not 1.5"),
        (lambda r, p: r.binomial(p=-p), RangeError, "p must be from 0 to 1, not -0.25"),
        (lambda r, p: r.binomial(p=T.log(-p)), RangeError, "p is NaN"),
        (lambda r, p: r.binomial(n=2.5), TypeError, "n must be an integer"),
        (lambda r, p: r.binomial(n=200, dtype="int8"), RangeError, "n must be from 0 to 127"),
        (lambda r, p: r.multinomial(pvals=p), RangeError, "adds up to 0.5"),
        (lambda r, p: r.multinomial(pvals=T.log(-p)), RangeError, "NaN"),
        (lambda r, p: r.integers((2,), 3, 3), RangeError, "high - low"),
        (lambda r, p: r.integers((2,), 0, 300, "uint8"), RangeError, "from 0 to 255, not 299"),
        (lambda r, p: r.uniform((2,), dtype="int32"), TypeError, "floats"),
        (lambda r, p: r.seed(-1), ValueError, "A seed is"),
    ],
)
def test_parameters_that_make_no_distribution_are_errors(draw, error, message, oracle):
    p = T.matrix("p")
    with pytest.raises(error, match=message):
        draw(RandomStreams(0), p).eval({p: np.full((2, 2), 0.25)})
