"""Ordinary mistakes give an error that says what was wrong."""

import math

import numpy as np
import pytest

from bricks import as_op, function, grad, shared, tensor as T
from bricks.graph import (
    WEIGHT,
    Annotation,
    RangeError,
    ShapeError,
    VariableFilter,
    add_annotation,
    add_role,
    has_roles,
)

x, v, i, n = T.matrix("x"), T.vector("v"), T.lvector("i"), T.lscalar("n")
fixed = T.matrix("fixed", shape=(2, 3))

WHILE_BUILDING = [
    (lambda: T.matrix((2, 3)), TypeError, "Sizes go in shape="),
    (lambda: T.matrix("x", shape=3), ShapeError, "for its 2 axes"),
    (lambda: T.matrix("x", "float16"), TypeError, "cannot hold float16"),
    (lambda: T.zeros(2, 3), TypeError, "3 is not an element type"),
    (lambda: T.zeros((None, 3)), TypeError, "one integer, not None"),
    (lambda: T.zeros(x.shape[0] / 2), TypeError, "must be one integer"),
    (lambda: T.zeros((2, -1)), ShapeError, "cannot be negative"),
    (lambda: T.zeros(i), TypeError, "length of i is not known"),
    (lambda: x + None, TypeError, "needs numbers, but was given NoneType"),
    (lambda: x * "2", TypeError, "was given str"),
    (lambda: x + 1e300, ValueError, "cannot hold the value 1e"),
    (lambda: i + 2**70, ValueError, "more than 64 bits"),
    (lambda: T.vector(dtype="uint64") + -1, TypeError, "uint64 and signed"),
    (lambda: T.constant([[1], [2, 3]]), ValueError, "rectangular"),
    (lambda: T.constant(np.ma.masked_all(2)), TypeError, "masked array"),
    (lambda: x & x, TypeError, "booleans or integers"),
    (lambda: bool(x > 0), TypeError, "Use tensor.switch"),
    (lambda: max(x, x), TypeError, "Use tensor.switch"),
    (lambda: list(x), TypeError, "Cannot iterate"),
    (lambda: range(x.shape[0]), TypeError, "is symbolic"),
    (lambda: math.sqrt(n), TypeError, "n is symbolic"),
    (lambda: np.asarray(x), TypeError, "NumPy cannot read it"),
    (lambda: x.__setitem__(0, 1), TypeError, "set_subtensor"),
    (lambda: x.shape[2], IndexError, "no axis 2"),
    (lambda: x.sum(2), ShapeError, "no axis 2"),
    (lambda: x.sum((0, -2)), ShapeError, "one axis twice"),
    (lambda: x.sum(n), TypeError, "Python integer, not n"),
    (lambda: x.max(True), TypeError, "Python integer, not True"),
    (lambda: x.argmax((0, 1)), TypeError, "one Python integer"),
    (lambda: fixed + fixed.T, ShapeError, r"\(2, 3\) and \(3, 2\)"),
    (lambda: fixed @ fixed, ShapeError, r"multiply matrices of shapes \(2, 3\) and \(2, 3\)"),
    (lambda: fixed.dot(np.ones(2)), ShapeError, r"of size 2, but 'fixed' has shape \(2, 3\)"),
    (lambda: T.batched_dot(x, 2), ShapeError, "no batch axis"),
    (lambda: T.einsum("ij,jk->il", x, x), ShapeError, "do not suit"),
    (lambda: T.einsum("ii", fixed.sum(0, keepdims=True)), ShapeError, "Expected shape"),
    (lambda: fixed.reshape((4, -1)), ShapeError, r"from \(2, 3\) to \(4, -1\)"),
    (lambda: x.reshape((-1, -1)), ShapeError, "Only one size"),
    (lambda: x.reshape((2, 3), ndim=3), ShapeError, "2 sizes, but ndim=3"),
    (lambda: fixed.dimshuffle(1), ShapeError, "Cannot drop axis 0"),
    (lambda: T.concatenate([x, v]), ShapeError, r"\[1, 2\] axes"),
    (lambda: T.concatenate(x, x), TypeError, "a list of at least one"),
    (lambda: T.split(fixed, 2, axis=1), ShapeError, "add up to 2"),
    (lambda: T.pad(v, [(-3, 5)]), ShapeError, "cannot be negative"),
    (lambda: T.pad(x, 1), ShapeError, "pair of widths"),
    (lambda: T.roll(v, [1, 2]), TypeError, "one integer"),
    (lambda: T.repeat(v, v), TypeError, "vector of integers"),
    (lambda: T.arange(0, 1, 0), ValueError, "cannot be zero"),
    (lambda: T.arange(v), TypeError, "must be scalars"),
    (lambda: T.diag(T.tensor3()), ShapeError, "vector or a matrix"),
    (lambda: T.polygamma(0.5, x), ValueError, "integer from 0 up"),
    (lambda: T.check_range(i, 0, np.inf), TypeError, "integers for a tensor of integers"),
    (lambda: x[0, 0, 0], IndexError, "Too many indices"),
    (lambda: x[..., ...], IndexError, "one ellipsis"),
    (lambda: x[v], TypeError, "must be an integer"),
    (lambda: x[:, "x"], TypeError, "Insert an axis with None"),
    (lambda: x[:1.5], TypeError, "one integer"),
    (lambda: x[::n], TypeError, "cannot be symbolic"),
    (lambda: fixed[2], RangeError, "Index 2 is out of range"),
    (lambda: v.take(v > 0), TypeError, "For a mask"),
    (lambda: T.set_subtensor(x, 0), TypeError, "indexed variable"),
    (lambda: T.inc_subtensor(np.ones(3)[1:], 0), TypeError, "indexed variable"),
    (lambda: T.set_subtensor(i[0], 0.5), TypeError, "Cannot write floats"),
    (lambda: T.set_subtensor(T.bvector()[0], 300), ValueError, "cannot hold the value 300"),
    (lambda: T.set_subtensor(fixed[0], [1, 2]), ShapeError, r"Expected shape \(3\b"),
    (lambda: T.nnet.categorical_crossentropy(x, v), TypeError, "not integers"),
    (lambda: T.nnet.categorical_crossentropy(i, x), TypeError, "order of the arguments"),
    (lambda: T.nnet.binary_crossentropy(x, v), ShapeError, "costs do not broadcast"),
    (lambda: shared(np.ones(2)).set_value(np.ones(3)), ShapeError, "keeps it"),
    (lambda: shared(0).set_value(0.5), ValueError, "cannot hold the value 0.5"),
    (lambda: grad(x, x), ShapeError, "must be a scalar"),
    (lambda: grad(as_op(np.sort)(v).sum(), v), NotImplementedError, "Give as_op a gradient="),
    (lambda: grad(T.custom_gradient(v, [v, x], lambda g, *_: g).sum(), v), ValueError, "Expected 2 gradients"),
    (lambda: grad(T.custom_gradient(v, [v], lambda *_: None).sum(), v), ValueError, "returned nothing"),
    (lambda: as_op(np.sort, shape=(3,)), TypeError, "functions for shape="),
    (lambda: as_op(np.sort, shape=lambda x: [x], dtype=["int8", "int8"])(v), ShapeError, "Expected 2 shapes"),
    (lambda: as_op(np.sort)(), TypeError, "needs a shape="),
    (lambda: add_role(x, "WEIGHT"), TypeError, "Expected a role"),
    (lambda: add_role(np.ones(2), WEIGHT), TypeError, "Only symbolic variables"),
    (lambda: has_roles(x, ["WEIGHT"]), TypeError, "Expected a role"),
    (lambda: add_annotation(x, "note"), TypeError, "an Annotation"),
    (lambda: add_annotation(Annotation().add_auxiliary_variable(x), Annotation()), ValueError, "already has"),
    (lambda: VariableFilter(bricks="linear"), TypeError, "'linear' is not one"),
    (lambda: VariableFilter(roles=[WEIGHT])(fixed), TypeError, r"Pass ComputationGraph\(fixed\)"),
]


@pytest.mark.parametrize(("mistake", "error", "text"), WHILE_BUILDING, ids=[case[2] for case in WHILE_BUILDING])
def test_a_mistake_that_shows_in_the_graph_is_refused_at_once(mistake, error, text):
    with pytest.raises(error, match=text):
        mistake()


WHILE_RUNNING = [
    (lambda: x.dot(x), r"\(2, 3\) and \(2, 3\)"),
    (lambda: x.reshape((n, -1)), "Cannot reshape 'x'"),
    (lambda: x.reshape(i, ndim=2), "Expected 2 sizes"),
    (lambda: T.concatenate([x, x.T]), "Cannot join"),
    (lambda: x[:0].max(), "is empty"),
    (lambda: x[i > 0], "Expected shape"),
    (lambda: T.addbroadcast(x, 0), "declared to broadcast"),
    (lambda: T.pad(x[0, :1], [(n + 1, 5)]), "cannot be negative"),
    (lambda: T.repeat(x, i, axis=1), "Cannot repeat an element -1 times"),
    (lambda: T.arange(0, 5, n + 4), "cannot be zero"),
]


@pytest.mark.parametrize(("mistake", "text"), WHILE_RUNNING, ids=[case[1] for case in WHILE_RUNNING])
def test_a_mistake_that_depends_on_data_names_the_line_that_wrote_it(backend, mistake, text):
    with pytest.raises(ValueError, match=rf"(?s){text}.*test_mistakes.py:{mistake.__code__.co_firstlineno}:"):
        function([x, i, n], mistake(), on_unused_input="ignore")(np.ones((2, 3)), [2, 3, -1], -4)


def test_data_is_converted_only_where_its_value_survives(backend):
    small = T.bvector("small")
    both = function([v, small], [v, small])
    assert [a.tolist() for a in both(np.array([1, 2]), np.array([3.0, -128]))] == [[1, 2], [3, -128]]
    for floats, integers in [([0], [0.5]), ([0], [128]), ([0], [np.nan]), ([1e300], [0])]:
        with pytest.raises(ValueError, match="cannot hold the value"):
            both(floats, integers)
