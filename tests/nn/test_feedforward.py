"""The feed-forward bricks against NumPy, and the paths of their parameters."""

import numpy as np
import pytest
from scipy import special

from bricks import Model, function, nn, tensor as T
from bricks.core import Brick, IsotropicGaussian, application
from bricks.graph import BIAS, OUTPUT, WEIGHT, ComputationGraph, ShapeError, VariableFilter

X = np.random.default_rng(0).normal(size=(2, 5, 4)).astype("float32")
RANDOM = {"weights_init": IsotropicGaussian(), "biases_init": IsotropicGaussian(), "seed": 0}


def run(brick, *arrays):
    """The brick's outputs as a list, and its parameters by path."""
    brick.initialize()
    inputs = [T.TensorType("float32", [False] * array.ndim)() for array in arrays]
    outputs = brick.apply(*inputs, as_list=True)
    return function(inputs, outputs)(*arrays), Model(outputs).get_parameter_values()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("brick", "inputs", "expected"),
    [
        (
            nn.MLP([nn.Tanh(), None], [3, 4, 2]),
            1,
            {"/mlp/linear_0.W": (3, 4), "/mlp/linear_0.b": (4,), "/mlp/linear_1.W": (4, 2), "/mlp/linear_1.b": (2,)},
        ),
        (nn.Bias(3), 1, {"/bias.b": (3,)}),
        (nn.LinearMaxout(3, 4, 2), 1, {"/linearmaxout/linear.W": (3, 8), "/linearmaxout/linear.b": (8,)}),
        (
            nn.Fork(["a", "b"], 3, output_dims=[4, 5]),
            1,
            {"/fork/fork_a.W": (3, 4), "/fork/fork_a.b": (4,), "/fork/fork_b.W": (3, 5), "/fork/fork_b.b": (5,)},
        ),
        (nn.Merge(["a", "b"], [4, 5], 3), 2, {"/merge/transform_a.W": (4, 3), "/merge/transform_b.W": (5, 3)}),
        (
            nn.Parallel(["a"], [3], [4], nn.Linear()),
            1,
            {"/parallel/transform_a.W": (3, 4), "/parallel/transform_a.b": (4,)},
        ),
        (nn.Distribute(["a"], "s", [4], 3), 2, {"/distribute/fork_a.W": (3, 4)}),
    ],
)
def test_parameters_have_the_paths_of_existing_weight_files(brick, inputs, expected):
    model = Model(brick.apply(*(T.matrix() for _ in range(inputs))))
    assert {path: p.get_value().shape for path, p in model.get_parameter_dict().items()} == expected


@pytest.mark.parametrize(
    ("brick", "expected"),
    [
        (nn.Identity(), X),
        (nn.Tanh(), np.tanh(X)),
        (nn.Logistic(), special.expit(X)),
        (nn.Softplus(), np.logaddexp(0, X)),
        (nn.Rectifier(), np.maximum(X, 0)),
        (nn.LeakyRectifier(0.2), np.maximum(X, 0.2 * X)),
        (nn.Softmax(), special.softmax(X, -1)),
        (nn.Maxout(2), np.maximum(X[..., ::2], X[..., 1::2])),
        (nn.Sequence([nn.Tanh().apply, T.exp, nn.Logistic()]), special.expit(np.exp(np.tanh(X)))),
    ],
)
def test_bricks_without_parameters_match_numpy(brick, expected):
    assert_close(run(brick, X)[0][0], expected)


def test_an_mlp_matches_numpy():
    (y,), p = run(nn.MLP([nn.Tanh(), None], [4, 3, 2], **RANDOM), X)
    hidden = np.tanh(X @ p["/mlp/linear_0.W"] + p["/mlp/linear_0.b"])
    assert_close(y, hidden @ p["/mlp/linear_1.W"] + p["/mlp/linear_1.b"])


def test_bias_and_linear_maxout_match_numpy():
    (y,), p = run(nn.Bias(4, **RANDOM), X)
    assert_close(y, X + p["/bias.b"])
    (y,), p = run(nn.LinearMaxout(4, 2, 3, name="m", **RANDOM), X)
    assert_close(y, (X @ p["/m/linear.W"] + p["/m/linear.b"]).reshape(2, 5, 2, 3).max(-1))


def test_side_by_side_bricks_match_numpy():
    a, b = X[0], X[1, :, :3]
    (_, second), p = run(nn.Parallel(["a", "b"], [4, 3], [2, 2], nn.Linear(), name="p", **RANDOM), a, b)
    assert_close(second, b @ p["/p/transform_b.W"] + p["/p/transform_b.b"])
    (_, second), p = run(nn.Fork(["a", "b"], 4, output_dims=[1, 2], **RANDOM), a)
    assert_close(second, a @ p["/fork/fork_b.W"] + p["/fork/fork_b.b"])
    (merged,), p = run(nn.Merge(["a", "b"], [4, 3], 2, **RANDOM), a, b)
    assert_close(merged, a @ p["/merge/transform_a.W"] + b @ p["/merge/transform_b.W"])
    (target,), p = run(nn.Distribute(["t"], "s", [3], 4, **RANDOM), a, b)
    assert_close(target, b + a @ p["/distribute/fork_t.W"])


def test_named_inputs_are_routed_by_name():
    parallel = nn.Parallel(["a", "b"], [1, 2], [3, 4], nn.Linear())
    a, b = T.matrix(shape=(7, 1)), T.matrix(shape=(8, 2))
    assert {name: y.dims for name, y in parallel.apply(b=b, a=a, as_dict=True).items()} == {"a": (7, 3), "b": (8, 4)}
    with pytest.raises(TypeError, match=r"/parallel: Expected the inputs \['a', 'b'\]"):
        parallel.apply(a=a, c=b)


def test_a_parent_can_set_the_outer_sizes_of_a_sequence():
    layers = [nn.Tanh(), nn.Linear(output_dim=3, name="a"), nn.Linear(3, name="b"), nn.Tanh()]
    for brick in (nn.FeedforwardSequence(layers), nn.MLP([None, None], [None, 3, None])):
        brick.input_dim, brick.output_dim = 4, 2
        graph = ComputationGraph(brick.apply(T.matrix()))
        assert [w.dims for w in VariableFilter([WEIGHT])(graph)] == [(4, 3), (3, 2)]
        assert [b.dims for b in VariableFilter([BIAS])(graph)] == [(3,), (2,)]
        assert brick.get_dims(["input_", "output"]) == [4, 2]


def test_extra_axes_are_merged_for_a_brick_that_knows_only_matrices():
    class RowSums(Brick):
        decorators = (nn.WithExtraDims(),)

        @application(outputs=["sums"])
        def apply(self, x):
            return x.sum(axis=1)

    x = T.tensor3("x")
    y = RowSums().apply(x, extra_ndim=1)
    assert_close(y.eval({x: X}), X.sum(2))
    assert [v.name for v in VariableFilter([OUTPUT])(ComputationGraph(y))] == ["rowsums_apply_sums"]


def test_softmax_costs_over_extra_axes_match_numpy_and_check_those_axes():
    x, y, softmax = T.tensor3("x"), T.lmatrix("y"), nn.NDimensionalSoftmax()
    outputs = [softmax.log_probabilities(x, extra_ndim=1), softmax.categorical_cross_entropy(y, x, extra_ndim=1)]
    compute, labels, expected = function([x, y], outputs), np.arange(10).reshape(2, 5) % 4, special.log_softmax(X, -1)
    logs, costs = compute(X, labels)
    assert_close(logs, expected)
    assert_close(costs, -np.take_along_axis(expected, labels[..., None], -1)[..., 0])
    with pytest.raises(ShapeError, match="/ndimensionalsoftmax"):
        compute(X, labels.T)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.MLP([nn.Tanh], [2, 2]), r"Write Tanh\(\)"),
        (lambda: nn.MLP([nn.Tanh()], [2, 2, 2]).allocate(), "/mlp: 1 activations call for 2 dims"),
        (lambda: nn.MLP([nn.Tanh()]).allocate(), "/mlp: dims is not set"),
        (lambda: nn.Fork("ab", 3), "a list of different names"),
        (lambda: nn.Fork(["a"], 3).allocate(), "/fork: output_dims is not set"),
        (lambda: nn.Distribute(["a"], "s", [3]).allocate(), "/distribute: source_dim is not set"),
        (lambda: nn.Merge(["a", "b"], [3], 2).allocate(), "/merge: Expected one size for each"),
        (lambda: nn.Maxout(2).apply(T.matrix("x", shape=(1, 3))), "/maxout: Expected a multiple of 2"),
        (lambda: nn.Bias(2).apply(T.matrix("x", shape=(4, 1))), r"/bias: Expected 2 .* 'x' has shape \(4, 1\)"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
