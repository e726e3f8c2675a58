"""Holding expressions to NumPy, and gradients to finite differences."""

import inspect
import warnings

import numpy as np

from bricks import function, grad, tensor as T


def normal(*shape, seed=0, dtype="float64"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def variable_for(array, name=None, literal=False):
    array = np.asarray(array)
    return T.TensorType(array.dtype.name, [False] * array.ndim)(name, shape=array.shape if literal else None)


def call(case, module, operands):
    """Apply a case to the operands that it names. ``m`` is the module: ``bricks.tensor`` or NumPy."""
    return case(*(module if name == "m" else operands[name] for name in inspect.signature(case).parameters))


def source(case):
    return inspect.getsource(case).strip()


def assert_same(found, expected, label="", check_dtype=True):
    expected = np.asarray(expected)
    assert found.shape == expected.shape, label
    assert not check_dtype or found.dtype == expected.dtype, label
    if found.dtype.kind == "f":
        rtol, atol = (1e-5, 1e-6) if found.dtype == "float32" else (1e-11, 1e-13)
        np.testing.assert_allclose(found, expected, rtol, atol, err_msg=label)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=label)


def assert_matches_numpy(cases, *datasets, literal=False):
    """Compile all cases into one function, and compare values, shapes and types on each dictionary of arrays.

    A case is a function that serves both libraries, or a pair of ours and NumPy's.
    """
    pairs = [case if isinstance(case, tuple) else (case, case) for case in cases]
    inputs = {name: variable_for(array, name, literal) for name, array in datasets[0].items()}
    outputs = [call(ours, T, inputs) for ours, _ in pairs]
    compiled = function(inputs.values(), outputs, on_unused_input="ignore")
    for arrays in datasets:
        for (ours, theirs), output, found in zip(pairs, outputs, compiled(**arrays), strict=True):
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                assert_same(found, call(theirs, np, arrays), source(ours))
            assert (output.dtype, output.ndim) == (found.dtype, found.ndim), source(ours)
            assert all(n == m for n, m in zip(output.dims, found.shape, strict=True) if isinstance(n, int))


def _weighted(y):
    """A scalar to which each element of ``y`` matters differently."""
    return (y.flatten() * T.cos(T.arange(y.size, dtype="float64") + 1)).sum()


def assert_gradients_match_differences(cases, arrays, orders=2, step=1e-6):
    """Check each case's derivatives with respect to each of its float operands, along a random direction."""
    inputs = {name: variable_for(array, name) for name, array in arrays.items()}
    floats = [name for name, array in arrays.items() if np.asarray(array).dtype.kind == "f"]
    checks = []
    for case in cases:
        names = [name for name in inspect.signature(case).parameters if name in floats]
        cost = _weighted(call(case, T, inputs))
        for order in range(orders):
            gradients = grad(cost, [inputs[n] for n in names], disconnected_inputs="ignore" if order else "raise")
            checks += [
                (f"order {order + 1}: {source(case)}", n, cost, g) for n, g in zip(names, gradients, strict=True)
            ]
            # Squaring makes even a linear operation's gradient depend on the input.
            squared = grad(cost * cost, [inputs[n] for n in names], disconnected_inputs="ignore")
            cost = sum(_weighted(g) * (1 + place) for place, g in enumerate(squared))
    costs = function(inputs.values(), [check[2] for check in checks], on_unused_input="ignore", backend="numpy")
    found = function(inputs.values(), [check[3] for check in checks], on_unused_input="ignore")(**arrays)
    for name in floats:
        direction = normal(*np.shape(arrays[name]), seed=99)
        above, below = (costs(**arrays | {name: arrays[name] + sign * step * direction}) for sign in (1, -1))
        for (label, wrt, _, _), g, high, low in zip(checks, found, above, below, strict=True):
            if wrt == name:
                assert g.shape == direction.shape, label
                slope = (high - low) / (2 * step)
                np.testing.assert_allclose((g * direction).sum(), slope, 1e-5, 1e-7, False, f"{name}, {label}")
