"""Calling a compiled function: arguments, results, updates and errors, alike on both back ends."""

import copy
import pickle

import numpy as np
import pytest

from bricks import as_op, function, shared, tensor as T
from bricks.compile import MissingInputError, UnusedInputError
from bricks.graph import RangeError, ShapeError, UninitializedError
from bricks.graph.leaves import uninitialized


@pytest.fixture(params=["c", "numpy"])
def backend(request):
    return request.param


def test_results_come_in_the_form_of_the_outputs(backend):
    x = T.vector("x")
    assert function([x], x * 2, backend=backend)([1, 2]).tolist() == [2, 4]
    assert [y.tolist() for y in function([x], [x, x, x[::-1]], backend=backend)(x=[1, 2])] == [[1, 2], [1, 2], [2, 1]]
    assert function([x], {"total": x.sum()}, backend=backend)([1, 2]) == {"total": 3}


def test_results_share_memory_with_nothing(backend):
    x, w = T.vector("x"), shared(np.float32([1, 2]))
    compiled, given = function([x], [x, w, x + w], backend=backend), np.float32([3, 4])
    first = compiled(given)
    compiled(np.float32([0, 0]))
    for result in first:
        result += 10
    assert (given.tolist(), w.get_value().tolist(), first[2].tolist()) == ([3, 4], [1, 2], [14, 16])


def awkward_copies(value):
    unaligned = np.ndarray(value.shape, value.dtype, np.zeros(value.nbytes + 1, "uint8"), 1)
    unaligned[...] = value
    read_only = value.copy()
    read_only.flags.writeable = False
    strided = np.repeat(value, 2, axis=1)[:, ::2]
    return [
        unaligned,
        read_only,
        strided,
        np.asfortranarray(value),
        value.astype(">f4"),
        value.astype("int8"),
        value.tolist(),
    ]


def test_any_layout_of_an_argument_gives_the_same_result(backend):
    x, value = T.matrix("x"), np.arange(6, dtype="float32").reshape(2, 3)
    compiled = function([x], x @ x.T, backend=backend)
    for argument in awkward_copies(value):
        np.testing.assert_array_equal(compiled(argument), value @ value.T)
    assert compiled(np.zeros((0, 3))).shape == (0, 0)
    assert compiled(np.zeros((2, 0))).tolist() == [[0, 0], [0, 0]]


def test_an_argument_may_be_the_storage_of_a_variable_that_is_updated(backend):
    x, w = T.vector("x"), shared(np.arange(100, dtype="float32"))
    function([x], updates={w: w + x[::-1]}, backend=backend)(w.get_value(borrow=True))
    assert (w.get_value() == 99).all()


def test_updates_are_computed_from_the_old_values(backend):
    start = np.arange(9, dtype="float32").reshape(3, 3)
    a, b, c, d = (shared(start + k) for k in range(4))
    old = function(
        [], a, updates=[(a, b), (b, a.T), (c, c @ c), (d, T.inc_subtensor(d[[0, 0]], d[1:]))], backend=backend
    )()
    expected = [start + 1, start.T, (start + 2) @ (start + 2), np.vstack([(start + 3).sum(0), start[1:] + 3])]
    np.testing.assert_array_equal([old, *(x.get_value() for x in (a, b, c, d))], [start, *expected])


@as_op
def refuse_negative(x):
    if (x < 0).any():
        raise ArithmeticError("negative")
    return x


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        (([1, 2], [5], 1), RangeError, r"Index 5 is not in the range \[-2, 1\]"),
        (([1, 2, 3], [0], 1), ShapeError, r"shapes \(3,\) and \(2,\)"),
        (([1, 2], [0], -1), ShapeError, "cannot be negative"),
        (([1, -2], [0], 1), ArithmeticError, "negative"),
        (([1, 2], [0.5], 1), ValueError, "cannot hold the value 0.5"),
        (([1, 2], [0], 2**60), (MemoryError, ValueError), ""),
    ],
)
def test_a_call_that_fails_updates_nothing(backend, arguments, error, text):
    x, index, size = T.vector("x"), T.lvector("index"), T.lscalar("size")
    w, count = shared(np.float32([1, 1])), shared(0)
    # The failures depend on a new value, so no order of the updates is safe unless they all wait.
    new = x + w
    outputs = [new[index], T.ones([size]).cumsum().sum(), refuse_negative(new)]
    compiled = function([x, index, size], outputs, updates={w: new, count: count + 1}, backend=backend)
    with pytest.raises(error, match=text or None):
        compiled(*arguments)
    assert (w.get_value().tolist(), count.get_value()) == ([1, 1], 0)
    assert compiled([1, 2], [1], 3)[1] == 6
    assert (w.get_value().tolist(), count.get_value()) == ([2, 3], 1)


def test_givens_and_computed_inputs_replace_parts_of_the_graph(backend):
    x, table, row = T.vector("x"), shared(np.float32([[1, 2], [3, 4]])), T.lscalar("row")
    hidden = T.exp(x)
    assert function([row], x.sum(), givens={x: table[row]}, backend=backend)(1) == 7
    assert function([hidden], hidden * 2, backend=backend)([1, 2]).tolist() == [2, 4]


def test_mistakes_in_the_definition_are_named():
    x, y, w = T.vector("x"), T.vector("y"), shared(np.zeros(2, "float32"), "w")
    with pytest.raises(MissingInputError, match=r"'y' is needed(.|\n)*test_function.py"):
        function([x], x + y)
    with pytest.raises(UnusedInputError, match="y"):
        function([x, y], x)
    with pytest.raises(ValueError, match="w is updated twice"):
        function([], updates=[(w, w + 1), (w, w - 1)])
    with pytest.raises(TypeError, match="update of w is float64"):
        function([], updates={w: w.astype("float64")})
    with pytest.raises(ShapeError, match="w keeps its shape"):
        function([], updates={w: T.zeros([3])})


def test_mistakes_in_a_call_are_named(backend):
    x, y = T.vector("x"), T.vector("y")
    compiled = function([x, y], x + y, backend=backend)
    for arguments, named, text in [
        ([[1]], {}, "Expected 2"),
        ([[1]], {"z": [1]}, "'z' is not"),
        ([[1]], {"x": [1]}, "twice"),
    ]:
        with pytest.raises(TypeError, match=text):
            compiled(*arguments, **named)
    with pytest.raises(ShapeError, match=r"'x' has shape \(1, 1\)"):
        compiled([[1]], [1])


def test_a_parameter_is_not_read_before_it_is_set(backend):
    w = uninitialized((2,), "w")
    compiled = function([], w.sum(), backend=backend)
    with pytest.raises(UninitializedError):
        compiled()
    w.set_value([1, 2])
    assert compiled() == 3


def test_denormal_numbers_are_flushed_only_inside_the_call():
    x, tiny = T.vector("x"), np.float32([1e-30])
    halve = as_op(lambda value: value * np.float32(1e-10))
    inside, outside = function([x], [x * 1e-10, halve(x)], backend="c")(tiny)
    assert inside == 0
    assert outside == tiny * np.float32(1e-10) != 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_function_has_shared_variables_of_its_own(duplicate):
    total, x = shared(1.0), T.vector("x")
    add = function([x], {"before": total}, [(total, total + x.sum())])
    other, other_total = duplicate((add, total))
    assert [other(x=[1, 2])["before"] for _ in range(2)] == [1, 4]
    assert (other_total.get_value(), total.get_value()) == (7, 1)
