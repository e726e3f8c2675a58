"""Random graphs hold the back end that BRICKS_BACKEND names to the oracle, and gradients to finite differences."""

import numpy as np
import pytest

from bricks import config, function, grad, tensor as T
from bricks.graph import RangeError, ShapeError
from tests.compile.random_graphs import RandomGraph

SIZES = [(3, 4, 5), (1, 1, 1), (0, 3, 2), (2, 0, 0), (17, 1, 33), (7, 131, 9), (150, 6, 260)]
LOOP_SIZES = [(3, 4, 5), (1, 1, 1), (0, 3, 2), (2, 0, 3), (17, 2, 33), (24, 37, 29)]


def outcome(compiled, arguments, state):
    """What a call returns and what it leaves in the shared variables, starting from ``state``."""
    for variable, value in state.items():
        variable.set_value(value)
    try:
        results = compiled(*arguments)
    except (ShapeError, RangeError):
        results = None
    return results, [variable.get_value() for variable in state]


def with_gradients(graph):
    cost = sum(T.sin(x).sum() / (1 + x.size) for x in graph.outputs)
    floats = [x for x in graph.inputs if x.dtype == graph.dtype]
    return cost, floats, grad(cost, floats, disconnected_inputs="ignore")


def compare_with_oracle(seed, sizes=SIZES, **kind):
    """Odd seeds take a smooth graph with its gradients, and even ones a graph with kinks, integers and updates."""
    graph = RandomGraph(seed, smooth=bool(seed % 2), **kind)
    outputs = graph.outputs + (with_gradients(graph)[2] if graph.smooth else [])
    options = {"updates": graph.updates, "on_unused_input": "ignore"}
    oracle = function(graph.inputs, outputs, backend="numpy", **options)
    with config.override(threads=1 + seed // 2 % 4):
        native = function(graph.inputs, outputs, **options)
    state = {variable: variable.get_value() for variable, _ in graph.updates}
    tolerance = 1e-4 if graph.dtype == "float32" else 1e-10
    rng = np.random.default_rng(seed)
    for size in sizes:
        arguments = graph.arguments(size, rng)
        (expected, expected_state), (found, found_state) = (outcome(f, arguments, state) for f in (oracle, native))
        assert (found is None) == (expected is None), f"only one back end refuses sizes {size}"
        for want, got in zip((expected or []) + expected_state, (found or []) + found_state, strict=True):
            atol = tolerance * np.abs(want[np.isfinite(want)]).max(initial=1e-2)
            np.testing.assert_allclose(got, want, tolerance, atol, strict=True, err_msg=f"sizes {size}")


@pytest.mark.parametrize("seed", range(48))
def test_native_code_agrees_with_the_oracle(seed):
    compare_with_oracle(seed)


@pytest.mark.parametrize("seed", range(200, 240))
def test_native_loops_and_branches_agree_with_the_oracle(seed):
    compare_with_oracle(seed, LOOP_SIZES, steps=4, loops=True)


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("seed", range(100, 130))
def test_first_and_second_derivatives_agree_with_finite_differences(seed, loops):
    graph, rng = (
        RandomGraph(seed, smooth=True, steps=3 if loops else 9, dtype="float64", loops=loops),
        np.random.default_rng(seed),
    )
    cost, floats, gradients = with_gradients(graph)
    arguments = dict(zip(graph.inputs, graph.arguments((3, 4, 2), rng), strict=True))
    direction = {x: rng.normal(size=arguments[x].shape) for x in floats}

    def along_direction(vectors):
        return sum(
            (g * T.unbroadcast(T.constant(direction[x]), *range(x.ndim))).sum()
            for x, g in zip(floats, vectors, strict=True)
        )

    slope = along_direction(gradients)
    curvature = along_direction(grad(slope, floats, disconnected_inputs="ignore"))
    compute = function(graph.inputs, [cost, slope, curvature], on_unused_input="ignore", backend="numpy")
    below, at, above = (
        np.array(compute(*(value + step * direction[x] if x in direction else value for x, value in arguments.items())))
        for step in (-1e-5, 0, 1e-5)
    )
    np.testing.assert_allclose(at[1:], (above - below)[:2] / 2e-5, rtol=1e-5, atol=1e-7)
