"""Convolution and pooling with random options, against plain loops, finite differences and PyTorch."""

import pickle
from functools import partial

import numpy as np
import pytest

from bricks import config, function, grad, scan, tensor as T
from bricks.graph import ShapeError
from tests.graph.comparisons import assert_gradients_match_differences, normal, variable_for

NUMPY_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def random_convolution(seed):
    """Images, filters and options."""
    random = np.random.default_rng(seed)
    rank, groups = seed % 3 + 1, int(random.choice([1, 1, 2, 3]))
    size, step, dilation = (tuple(random.integers(1, top, rank).tolist()) for top in (4, 4, 3))
    widths = [tuple(random.integers(0, 3, 2).tolist()) for _ in range(rank)]
    lengths = [(k - 1) * d + 3 + random.integers(3) for k, d in zip(size, dilation, strict=True)]
    inputs, outputs = random.integers(1, 4, 2)
    options = {"border_mode": widths, "step": step, "dilation": dilation, "groups": groups}
    options |= {"filter_flip": bool(random.integers(2))}
    return normal(2, inputs * groups, *lengths, seed=seed), normal(outputs * groups, inputs, *size, seed=seed), options


def convolved_by_loops(x, w, border_mode, step, dilation, groups, filter_flip, padding_mode="zeros"):
    x = np.pad(x, [(0, 0), (0, 0), *border_mode], NUMPY_MODES[padding_mode])
    w = np.flip(w, tuple(range(2, w.ndim))) if filter_flip else w
    spans = (np.array(w.shape[2:]) - 1) * dilation + 1
    y = np.zeros((len(x), len(w), *((x.shape[2:] - spans) // step + 1)))
    for n, f, *place in np.ndindex(y.shape):
        first = f // (len(w) // groups) * w.shape[1]
        key = [slice(i * s, i * s + span, d) for i, s, span, d in zip(place, step, spans, dilation, strict=True)]
        y[n, f, *place] = (x[n, first : first + w.shape[1], *key] * w[f]).sum()
    return y


def random_pooling(seed):
    """Images with many ties, and options."""
    random = np.random.default_rng(seed)
    rank = seed % 3 + 1
    size, step = (tuple(random.integers(1, 5, rank).tolist()) for _ in range(2))
    options = {"size": size, "step": step, "padding": tuple(int(random.integers(k // 2 + 1)) for k in size)}
    x = random.integers(-4, 0, (2, 3, *random.integers(4, 8, rank))).astype("float64")
    return x, options | {"ignore_border": bool(random.integers(2))}


def pooled_by_loops(x, reduce, size, step, padding, ignore_border):
    """``reduce`` gets the data in a window, and how many places the window has in the padded image."""
    ranges = []
    for length, k, s, p in zip(x.shape[2:], size, step, padding, strict=True):
        starts = range(-p, length + p - k + 1, s)
        if not ignore_border and starts[-1] + k < length + p and starts[-1] + s < length:
            starts = [*starts, starts[-1] + s]
        ranges.append([(slice(max(i, 0), i + k), min(i + k, length + p) - i) for i in starts])
    y = np.zeros((*x.shape[:2], *map(len, ranges)))
    for n, c, *place in np.ndindex(y.shape):
        key, extents = zip(*(axis[i] for axis, i in zip(ranges, place, strict=True)), strict=True)
        y[n, c, *place] = reduce(x[n, c, *key], np.prod(extents))
    return y


def with_gradients(operation, arrays, literal=False, backend="numpy"):
    """The result, and the gradients of the sum of its sines."""
    inputs = [variable_for(array, literal=literal) for array in arrays]
    y = operation(*inputs)
    return function(inputs, [y, *grad(T.sin(y).sum(), inputs)], backend=backend)(*arrays)


def assert_all_close(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert a.shape == tuple(b.shape)
        np.testing.assert_allclose(a, b, 1e-9, 1e-10)


@pytest.mark.parametrize("seed", range(40))
def test_convolution_matches_loops_and_its_transpose_is_its_adjoint(seed):
    x, w, options = random_convolution(seed)
    padded = options | {"padding_mode": list(NUMPY_MODES)[seed % 4]}
    y = with_gradients(partial(T.conv, **padded), [x, w], literal=seed % 5 > 0)[0]
    assert_all_close([y], [convolved_by_loops(x, w, **padded)])

    spans = (np.array(w.shape[2:]) - 1) * options["dilation"] + 1
    edge = (x.shape[2:] + np.sum(options["border_mode"], 1) - spans) % options["step"]
    back = with_gradients(partial(T.conv_transpose, **options, unused_edge=edge), [y, w], literal=seed % 5 > 0)[0]
    assert back.shape == x.shape
    np.testing.assert_allclose((back * x).sum(), (y * convolved_by_loops(x, w, **options)).sum())


@pytest.mark.parametrize("seed", range(30))
def test_pooling_matches_loops(seed):
    x, options = random_pooling(seed)
    for pool, reduce in [
        (T.max_pool, lambda window, area: window.max()),
        (T.average_pool, lambda window, area: window.mean()),
        (partial(T.average_pool, include_padding=True), lambda window, area: window.sum() / area),
    ]:
        y = with_gradients(partial(pool, **options), [x], literal=seed % 2)[0]
        assert_all_close([y], [pooled_by_loops(x, reduce, **options)])


@pytest.mark.parametrize("seed", [1, 3, 7])
def test_compiled_code_matches_the_interpreter(seed):
    x, w, options = random_convolution(seed)
    pooling = random_pooling(seed)[1]

    def network(x, w):
        there_and_back = T.conv_transpose(T.conv(x, w, **options), w, **options | {"border_mode": "valid"})
        padded = T.pad(there_and_back, [(0, 0)] * 2 + [(2, 1)] * (x.ndim - 2))
        return T.max_pool(padded, **pooling) + T.average_pool(padded, **pooling)

    expected = with_gradients(network, [x, w], literal=seed % 2)
    assert_all_close(with_gradients(network, [x, w], literal=seed % 2, backend="c"), expected)


def test_threads_do_not_add_into_one_element_of_a_single_image():
    x, w = normal(1, 24, 90, 90), normal(24, 1, 3, 3)

    def network(x, w):
        return T.conv_transpose(T.average_pool(x, 5, step=1), w, groups=24)

    with config.override(threads=4):
        assert_all_close(with_gradients(network, [x, w], True, "c"), with_gradients(network, [x, w], True))


def test_derivatives_of_the_first_three_orders_match_differences(oracle):
    cases = [
        lambda x, w: T.conv(x, w, "half", step=(2, 1), groups=2, padding_mode="reflect"),
        lambda x, w: T.conv_transpose(x, w, 1, step=2, dilation=(1, 2), groups=2, unused_edge=1),
        lambda x: T.max_pool(x, 3, step=2, padding=1) * T.average_pool(x, 3, step=2, padding=1),
    ]
    arrays = {"x": normal(2, 4, 4, 3) / 4, "w": normal(4, 2, 2, 3) / 4}
    assert_gradients_match_differences(cases, arrays, orders=3, step=1e-7)


def test_one_compile_serves_every_size_and_an_empty_batch():
    x, w = T.dtensor4("x"), normal(3, 2, 3, 3)
    y = T.max_pool(T.conv(x, w, "half", step=2), 2)
    outputs = [y, grad(T.sin(y).sum(), x)]
    compiled, interpreted = function([x], outputs), function([x], outputs, backend="numpy")
    for shape in [(1, 2, 3, 3), (3, 2, 8, 13), (2, 2, 21, 4), (0, 2, 5, 5)]:
        assert_all_close(compiled(normal(*shape)), interpreted(normal(*shape)))


def test_convolution_serves_as_the_step_of_a_loop():
    frames, w = T.dtensor5("frames", shape=(None, None, 2, None, None)), T.dtensor4("w", shape=(2, 2, 3, 3))
    states, _ = scan(lambda x, h: T.tanh(x + T.conv(h, w, "same")), frames, T.zeros_like(frames[0]))
    outputs = [states, *grad(T.sin(T.max_pool(states[-1], 2)).sum(), [frames, w])]
    arrays = normal(3, 9, 2, 4, 5), normal(2, 2, 3, 3)
    assert_all_close(function([frames, w], outputs)(*arrays), function([frames, w], outputs, backend="numpy")(*arrays))


@pytest.mark.parametrize(
    ("mode", "widths"), [("valid", (0, 0)), ("full", (3, 3)), ("half", (2, 2)), ("same", (1, 2)), ("causal", (3, 0))]
)
def test_named_borders(mode, widths, oracle):
    x, w = normal(1, 1, 6), normal(1, 1, 4)
    expected = np.convolve(np.pad(x[0, 0], widths), w[0, 0], "valid")
    np.testing.assert_allclose(T.conv1d(x, w, border_mode=mode).eval()[0, 0], expected)


def test_the_first_of_tied_maxima_gets_the_gradient_and_nan_survives(backend):
    x = T.tensor4("x")
    y = T.max_pool(x, 2)
    x, y, g = pickle.loads(pickle.dumps([x, y, grad(y.sum(), x)]))
    values, gradient = function([x], [y, g])([[[[0, 5, 1, 2], [5, 5, np.nan, 3]]]])
    np.testing.assert_array_equal(values, [[[[5, np.nan]]]])
    np.testing.assert_array_equal(gradient, [[[[0, 1, 0, 0], [0, 0, 1, 0]]]])


def test_images_that_do_not_suit_the_filters_are_errors_with_both_sizes(backend):
    x = T.tensor4("images")
    convolve = function([x], T.nnet.conv2d(x, np.ones((4, 3, 5, 5), "float32")))
    with pytest.raises(ShapeError, match=r"Expected 3 input channels, but 'images' has shape \(2, 8, 8, 3\)"):
        convolve(np.ones((2, 8, 8, 3)))
    with pytest.raises(ShapeError, match=r"(?s)5 × 5 is larger than the images, which are \(2, 4, 9, 3\).*test_conv"):
        convolve(np.ones((2, 3, 4, 9)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, w: T.conv(x[0], w), "Expected the 4 axes"),
        (lambda x, w: T.conv(x, w[0, 0]), "these have 2 in all"),
        (lambda x, w: T.conv(x, w, step=0), "step must be a whole number from 1"),
        (lambda x, w: T.conv(x, w, dilation=(1, 1, 1)), "or 2 of them"),
        (lambda x, w: T.conv(x, w, "SAME"), "border_mode is 'valid'"),
        (lambda x, w: T.conv(x, w, -1), "from 0 up"),
        (lambda x, w: T.conv(x, w, "same", step=2), "Frameworks disagree"),
        (lambda x, w: T.conv(x, w, padding_mode="mirror"), "padding_mode is one of"),
        (lambda x, w: T.conv(x, w, groups=2), "do not divide into 2 groups"),
        (lambda x, w: T.conv_transpose(x, w, unused_edge=1), "less than step"),
        (lambda x, w: T.conv_transpose(x, w, 4), "border is wider"),
        (lambda x, w: T.max_pool(x, 2, padding=2), "nothing but padding"),
    ],
)
def test_mistaken_options_are_refused(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(T.tensor4("x", shape=(None, 3, 4, 4)), T.tensor4("w", shape=(3, 3, 2, 2)))


def in_torch(torch, operation, arrays):
    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = operation(*inputs)
    return [y.detach().numpy(), *(g.numpy() for g in torch.autograd.grad(y.sin().sum(), inputs))]


@pytest.mark.parametrize("seed", range(18))
def test_results_and_gradients_are_pytorchs(seed):
    torch = pytest.importorskip("torch")
    x, w, options = random_convolution(seed)
    rank, padding = x.ndim - 2, [before for before, _ in options["border_mode"]]
    options |= {"border_mode": padding, "filter_flip": False}
    theirs = {"stride": options["step"], "dilation": options["dilation"], "groups": options["groups"]}

    def functional(name, **keywords):
        return partial(getattr(torch.nn.functional, f"{name}{rank}d"), **keywords)

    def check(ours, other, *arrays):
        assert_all_close(with_gradients(ours, arrays, literal=True), in_torch(torch, other, arrays))

    mode = list(NUMPY_MODES)[seed % 4]
    widths, fill = [p for p in padding[::-1] for _ in range(2)], mode.replace("zeros", "constant")
    check(
        partial(T.conv, **options, padding_mode=mode),
        lambda x, w: functional("conv", **theirs)(torch.nn.functional.pad(x, widths, fill), w),
        x,
        w,
    )
    edge = [s - 1 for s in options["step"]]
    check(
        partial(T.conv_transpose, **options, unused_edge=edge),
        functional("conv_transpose", **theirs, padding=padding, output_padding=edge),
        normal(2, len(w), *[5] * rank),
        w,
    )

    x, options = random_pooling(seed)
    theirs = {"kernel_size": options["size"], "stride": options["step"], "padding": options["padding"]}
    theirs["ceil_mode"] = not options["ignore_border"]
    check(partial(T.max_pool, **options), functional("max_pool", **theirs), x)
    for included in (False, True):
        ours = partial(T.average_pool, **options, include_padding=included)
        check(ours, functional("avg_pool", **theirs, count_include_pad=included), x)
