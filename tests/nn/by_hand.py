"""Recurrent networks as plain NumPy loops, to compare the bricks with."""

import numpy as np

from bricks.core import Selector


def randomized(brick, seed=0):
    """Give every parameter, initial states too, random values. Returns them by their paths below the brick."""
    brick.initialize()
    rng, values = np.random.default_rng(seed), {}
    for path, parameter in Selector(brick).get_parameters().items():
        parameter.set_value(rng.uniform(-0.8, 0.8, parameter.dims))
        values[path.removeprefix(f"/{brick.name}")] = parameter.get_value().astype("float64")
    return values


def below(values, prefix):
    return {path.removeprefix(prefix): value for path, value in values.items() if path.startswith(prefix)}


def data(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def mask_of(*lengths):
    return (np.arange(max(lengths))[:, None] < lengths).astype("float32")


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def simple_step(p, x, h):
    return [np.tanh(x + h @ p[".W"])]


def gru_step(p, x, gate_x, h):
    z, r = np.split(sigmoid(gate_x + h @ p[".state_to_gates"]), 2)
    return [z * np.tanh(x + (r * h) @ p[".state_to_state"]) + (1 - z) * h]


def lstm_step(p, x, h, c):
    i, f, g, o = np.split(x + h @ p[".W_state"], 4)
    to_in, to_forget, to_out = (p.get(f".W_cell_to_{gate}", 0) for gate in ("in", "forget", "out"))
    c = sigmoid(f + to_forget * c) * c + sigmoid(i + to_in * c) * np.tanh(g)
    return [sigmoid(o + to_out * c) * np.tanh(c), c]


def run(step, p, sequences, mask=None):
    """The states at each step, computed for one example at a time."""
    initial = [p[name] for name in (".initial_state", ".initial_cells") if name in p]
    length, batch = sequences[0].shape[:2]
    results = np.zeros((len(initial), length, batch, len(initial[0])))
    for row in range(batch):
        states = initial
        for t in range(length):
            if mask is None or mask[t, row]:
                states = step(p, *(x[t, row] for x in sequences), *states)
            results[:, t, row] = states
    return results
