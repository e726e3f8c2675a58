"""Random convolutional nets hold the layout passes and the lowering of windows to the oracle."""

import numpy as np
import pytest

from bricks import config, function, grad, shared, tensor as T
from bricks.compile.ir import Kernel, Space
from bricks.compile.memory import typical
from tests.compile.test_passes import nested, schedule, weights

CHANNELS = [1, 2, 3, 5, 16, 19, 70]


def random_net(seed):
    rng = np.random.default_rng(seed)
    rank, dtype = [2, 1, 2, 3][seed % 4], "float64" if seed % 3 else "float32"
    channels, lengths = int(rng.choice(CHANNELS)), rng.integers(6, [0, 60, 20, 9][rank], rank).tolist()
    batch, parameters = int(rng.choice([1, 2, 5])), []
    declared = [batch if rng.random() < 0.3 else None, channels, *(lengths if rng.random() < 0.6 else [None] * rank)]
    x = [T.tensor3, T.tensor4, T.tensor5][rank - 1]("x", dtype=dtype, shape=declared)

    def parameter(*shape):
        parameters.append(shared((rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5).astype(dtype)))
        return parameters[-1]

    h = x
    for _ in range(2):
        size, outputs, kind = rng.integers(1, 4, rank).tolist(), int(rng.choice(CHANNELS)), rng.integers(6)
        step, dilation = int(rng.choice([1, 1, 2])), int(rng.choice([1, 1, 1, 2]))
        if kind == 0:
            h, channels = T.conv_transpose(h, parameter(channels, outputs, *size), "valid", step, dilation), outputs
        elif kind == 1:
            h = T.conv(h, parameter(channels, 1, *size), "full", step, dilation, groups=channels)
        else:
            mode = str(rng.choice(["half", "half", "full", "causal"]))
            h, channels = T.conv(h, parameter(outputs, channels, *size), mode, step, dilation), outputs
        h = T.tanh(h + parameter(channels).dimshuffle("x", 0, *"x" * rank))
        match rng.integers(5):
            case 0:
                # Ties, and values so near that rounding decides, would make the gradient differ.
                pool = T.max_pool if dtype == "float64" else T.average_pool
                h = pool(h, [int(rng.integers(2, 4))] * rank, int(rng.integers(1, 4)), padding=1)
            case 1:
                h = h - h.mean([0, *range(2, h.ndim)], keepdims=True) / 2
            case 2:
                h, channels = T.concatenate([h, h[:, :1] * h[:, -1:]], 1), channels + 1
    cost = T.sin(h.flatten(2) * 2).sum() + (h.max(1) * h.sum(1)).sum() * (dtype == "float64")
    return x, [h, *grad(cost, [x, *parameters])], rng.normal(size=(batch, declared[1], *lengths))


@pytest.mark.parametrize("seed", range(16))
def test_nets_and_their_gradients_agree_with_the_oracle(seed):
    x, outputs, images = random_net(seed)
    with config.override(threads=1 + seed % 3):
        found = function([x], outputs)(images)
    tolerance = 2e-4 if x.dtype == "float32" else 1e-9
    for got, want in zip(found, function([x], outputs, backend="numpy")(images), strict=True):
        np.testing.assert_allclose(got, want, tolerance, tolerance * max(np.abs(want).max(), 1e-2), strict=True)


def test_a_net_runs_channels_last_and_never_copies_its_windows():
    x, filters = T.tensor4("x", shape=(None, 8, 32, 32)), [weights(8, 8, 3, 3) for _ in range(3)]
    h = x
    for w in filters:
        h = T.relu(T.conv(h, w, "half"))
    block = schedule([x], grad(h.mean(), filters))
    products = [kernel.product for kernel in nested(block, Kernel) if kernel.product]
    assert len(products) == 8 and all(product.a.nested for product in products)
    images = [b for step in block.steps for b in step.writes if b.space is Space.ARENA and typical(b.elements) > 1e5]
    assert all(b.dims[-1] == 8 and typical(b.elements) <= typical(x.dims[0]) * 34 * 34 * 8 for b in images)
