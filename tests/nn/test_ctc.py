"""The CTC cost, against a sum over all alignments and against PyTorch."""

import functools
import itertools

import numpy as np
import pytest

from bricks import function, grad, tensor as T
from bricks.graph import RangeError, ShapeError
from bricks.nn import CTC, NDimensionalSoftmax
from tests.graph.comparisons import normal

BACKENDS = pytest.mark.parametrize("backend", ["numpy", "c"])
# Labels and their number of frames: plain, repeated, empty, just fitting, and impossible in three ways.
EXAMPLES = [
    ([1, 2], 5),
    ([2, 2], 5),
    ([], 4),
    ([], 0),
    ([1, 1, 1], 5),
    ([1, 2, 1], 3),
    ([2, 2], 2),
    ([1, 2], 1),
    ([1], 0),
]


@functools.cache
def compiled(backend):
    """The cost of each sequence and the gradient of their sum, from logits, labels and both lengths."""
    z, y, frames, lengths = T.dtensor3("z"), T.lmatrix("y"), T.lvector("frames"), T.lvector("lengths")
    costs = CTC().costs(y, NDimensionalSoftmax().apply(z, extra_ndim=1), y_lengths=lengths, y_hat_lengths=frames)
    return function([z, y, frames, lengths], [costs, grad(costs.sum(), z)], backend=backend)


def batch_of(examples):
    lengths = [len(labels) for labels, _ in examples]
    padded = np.array([labels + [-1] * (max(lengths) - len(labels)) for labels, _ in examples], "int64").T
    return padded, np.array([frames for _, frames in examples]), np.array(lengths)


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


def brute_force(z, labels, blank=0):
    """The cost and its gradient for one sequence of logits, from every path through them."""
    p, total, visits = softmax(z), 0.0, np.zeros_like(z)
    for path in itertools.product(range(z.shape[1]), repeat=len(z)):
        if [c for c, _ in itertools.groupby(path) if c != blank] == labels:
            places = np.arange(len(z)), np.array(path, int)
            total += p[places].prod()
            visits[places] += p[places].prod()
    return (-np.log(total), p - visits / total) if total else (np.inf, visits)


@BACKENDS
@pytest.mark.parametrize(
    "examples", [EXAMPLES, [([], 2)], [([], 0), ([1], 0)]], ids=["mixed", "no labels", "no frames"]
)
def test_cost_and_gradient_are_those_of_the_sum_over_alignments(backend, examples):
    y, frames, lengths = batch_of(examples)
    z = normal(frames.max(), len(examples), 3)
    costs, gradient = compiled(backend)(z, y, frames, lengths)
    for row, (labels, n) in enumerate(examples):
        cost, slope = brute_force(z[:n, row], labels)
        np.testing.assert_allclose(costs[row], cost, 1e-12)
        np.testing.assert_allclose(gradient[:n, row], slope, atol=1e-12)
        assert not gradient[n:, row].any()


@BACKENDS
def test_cost_and_gradient_are_pytorchs_even_for_extreme_logits(backend):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    y, frames, lengths = batch_of(EXAMPLES + [(rng.integers(1, 6, n).tolist(), 60 - n) for n in (1, 7, 20, 25, 40)])
    for scale in (1, 500):
        z = torch.tensor(scale * normal(60, len(frames), 6), requires_grad=True)
        arguments = z.log_softmax(2), *map(torch.tensor, (y.T.clip(0), frames, lengths))
        # Without zero_infinity, PyTorch's gradient for an impossible alignment is NaN.
        torch.nn.functional.ctc_loss(*arguments, reduction="sum", zero_infinity=True).backward()
        costs, gradient = compiled(backend)(z.detach().numpy(), y, frames, lengths)
        np.testing.assert_allclose(costs, torch.nn.functional.ctc_loss(*arguments, reduction="none").detach(), 1e-10)
        np.testing.assert_allclose(gradient, z.grad, atol=1e-9)


def test_masks_a_last_blank_and_zero_infinity_in_single_precision():
    p, y, p_mask, y_mask = T.tensor3("p"), T.imatrix("y"), T.matrix("p_mask"), T.matrix("y_mask")
    cost = CTC(blank=-1, zero_infinity=True).apply(y, p, y_mask, p_mask)
    run = function([y, p, y_mask, p_mask], [cost, grad(cost, p)], backend="numpy")
    z, kept = normal(4, 3, 3), np.array([[1, 1, 1], [1, 0, 1], [1, 1, 0], [1, 1, 0]])
    padded = np.where(kept[..., None], softmax(z), [0, np.nan, 0])
    found, gradient = run([[0, 1, 0], [0, 9, 0]], padded, [[1, 1, 1], [1, 0, 1]], kept)
    expected = brute_force(z[:, 0], [0, 0], 2)[0] + brute_force(z[[0, 2, 3], 1], [1], 2)[0]
    np.testing.assert_allclose(found, np.float32(expected / 3), 1e-6, strict=True)
    assert np.isfinite(gradient).all() and not gradient[kept == 0].any() and not gradient[:, 2].any()
    with pytest.raises(RangeError, match="'y_mask' has a gap"):
        run(np.ones((2, 3)), padded, [[1, 0, 1], [1, 1, 1]], kept)
    with pytest.raises(ShapeError, match=r"'y_hat_mask' has shape \(3, 4\)"):
        run(np.ones((2, 3)), padded, np.ones((2, 3)), kept.T)
    with pytest.raises(RangeError, match="not logits"):
        run(np.ones((2, 3)), z, np.ones((2, 3)), kept)


@BACKENDS
@pytest.mark.parametrize(
    ("y", "frames", "lengths", "message"),
    [
        ([[1], [0]], [4], [2], "holds the blank"),
        ([[1], [3]], [4], [2], "label 3 is out of range"),
        ([[1], [2]], [5], [2], "'y_hat_lengths' holds 5, but 'y_hat' has 4 steps"),
        ([[1], [2]], [4], [3], "'y_lengths' holds 3"),
        ([[1, 2]], [4], [1], r"'y' has shape \(1, 2\)"),
    ],
)
def test_labels_and_lengths_that_do_not_fit_are_errors(backend, y, frames, lengths, message):
    with pytest.raises((RangeError, ShapeError), match=message):
        compiled(backend)(normal(4, 1, 3), y, frames, lengths)


def test_swapped_or_doubled_arguments_are_errors():
    p, y = T.tensor3("p"), T.lmatrix("y")
    with pytest.raises(TypeError, match="pass them first"):
        CTC().apply(p, y)
    with pytest.raises(TypeError, match="not both"):
        CTC().apply(y, p, T.matrix(), y_lengths=T.lvector())
