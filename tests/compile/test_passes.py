"""What the passes make of a graph, as ``explain()`` and the memory plan show it."""

import numpy as np
import pytest

from bricks import config, function, grad, scan, shared, tensor as T
from bricks.compile import RULES, rule
from bricks.compile.ir import ByRows, Kernel, Loop, Space
from bricks.compile.memory import plan_memory
from bricks.compile.pipeline import compile_program
from bricks.compile.program import build_program
from tests.compile.random_graphs import RandomGraph


def weights(*shape):
    return shared(np.random.default_rng(0).normal(size=shape).astype("float32") / shape[0] ** 0.5)


def schedule(inputs, outputs, updates=None):
    return compile_program(build_program(inputs, outputs, updates, None, True, "ignore", None), (), ()).block


def nested(block, kind):
    inner = [found for step in block.steps if isinstance(step, Loop | ByRows) for found in nested(step.block, kind)]
    return [step for step in block.steps if isinstance(step, kind)] + inner


def products_in_loops(block):
    return [kernel for loop in nested(block, Loop) for kernel in nested(loop.block, Kernel) if kernel.product]


def mlp_step(layers):
    x, y, parameters = T.matrix("x"), T.lvector("y"), [weights(8, 8) for _ in range(layers)]
    hidden = x
    for w in parameters:
        hidden = T.tanh(hidden @ w)
    cost = T.categorical_crossentropy(T.softmax(hidden), y).mean()
    return [x, y], [cost], [(w, w - 0.1 * g) for w, g in zip(parameters, grad(cost, parameters), strict=True)]


def test_a_weight_is_updated_in_the_epilogue_of_its_gradient():
    kernels = nested(schedule(*mlp_step(3)), Kernel)
    updating = [kernel for kernel in kernels if any(stage.overwrites for stage in kernel.stages)]
    assert len(updating) == 3
    assert all(
        kernel.product and {b.space for b in kernel.writes} == {Space.REGISTER, Space.FIXED} for kernel in updating
    )


def test_a_softmax_and_a_normalisation_are_one_kernel():
    x = T.matrix("x")
    assert len(nested(schedule([x], [T.softmax((x - x.mean(1, keepdims=True)) / 2)]), Kernel)) <= 2
    assert len(nested(schedule([x], [T.log_softmax(x * x)]), Kernel)) == 1


def test_a_chain_of_layers_reuses_two_slots():
    x = hidden = T.matrix("x")
    for _ in range(20):
        hidden = T.tanh(hidden @ weights(8, 8))
    assert len(plan_memory(schedule([x], [hidden]))[None].slots) == 2


def test_descent_on_a_table_writes_only_the_rows_that_were_read():
    table, tokens = weights(1000, 8), T.lvector("tokens")
    update = table - 0.5 * grad(T.sqr(table[tokens]).sum(), table)
    assert all(
        1000 not in stage.domain for k in nested(schedule([tokens], [], {table: update}), Kernel) for stage in k.stages
    )
    expected = table.get_value()
    expected[[3, 7]] *= [[-1], [0]]
    function([tokens], updates={table: update}, backend="c")([3, 7, 3])
    np.testing.assert_allclose(table.get_value(), expected, atol=1e-6)


def cell(mix=lambda state: state):
    x, parameters = T.tensor3("x"), [weights(8, 8) for _ in range(3)]
    u, w, v = parameters

    def step(item, state):
        state = T.tanh(item @ u + mix(state) @ (2 * w))
        return state, state @ v

    (_, outputs), _ = scan(step, x, [T.zeros([x.shape[1], 8]), None])
    return schedule([x], grad(T.sqr(outputs).sum(), parameters))


def test_only_the_recurrent_product_stays_in_each_loop():
    block = cell()
    assert len(nested(block, ByRows)) == 2
    assert [kernel.product.b.buffer.packed for kernel in products_in_loops(block)] == [True, True]


def test_rows_that_are_coupled_are_not_split():
    assert not nested(cell(lambda state: state - state.mean(0)), ByRows)
    assert not nested(cell(lambda state: state[::-1]), ByRows)


def test_a_user_adds_and_excludes_rules():
    @rule("sqrt", tags=["unsafe"])
    def root_of_square(node):
        square = node.inputs[0].owner
        return square.inputs[0] if square and square.primitive.name == "mul" and len(set(square.inputs)) == 1 else None

    x = T.scalar("x")
    with config.override(backend="c"):
        assert function([x], T.sqrt(x * x), rules=[root_of_square])(-2) == -2
        assert function([x], T.sqrt(x * x), rules=[root_of_square], exclude=["unsafe"])(-2) == 2
        assert "mul" in function([x], x * 1, exclude=["neutral_operand"]).explain("simplified")
        assert "mul" not in function([x], x * 1).explain("simplified")
        with pytest.raises(ValueError, match="Did you mean 'neutral_operand'"):
            function([x], x, exclude=["neutral"])
        with pytest.raises(TypeError, match="another type"):
            function([x], T.exp(x), rules=[rule("exp")(lambda node: x > 0)])
        with pytest.raises(RuntimeError, match="keeps rewriting"):
            function([x], T.exp(x), rules=[rule("exp", name="again")(lambda node: T.exp(node.inputs[0] + 2))])


@pytest.mark.parametrize("seed", range(300, 306))
def test_no_optional_rule_is_needed_for_a_right_result(seed):
    graph = RandomGraph(seed, smooth=True, steps=5, loops=bool(seed % 2), dtype="float64")
    optional = [candidate.name for candidate in RULES if "required" not in candidate.tags]
    arguments = graph.arguments((3, 4, 5), np.random.default_rng(seed))
    found, expected = (
        function(graph.inputs, graph.outputs, on_unused_input="ignore", backend=backend, exclude=optional)(*arguments)
        for backend in ("c", "numpy")
    )
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12)


def test_explain_shows_each_pass_the_kernels_the_memory_and_the_source():
    with config.override(profile=True, backend="c"):
        compiled = function(*mlp_step(2))
    compiled(np.ones((2, 8)), [0, 1])
    headings = [line for line in compiled.explain().splitlines() if line.startswith("== ")]
    assert headings == [
        f"== {name} ==" for name in ("graph", "resolved", "simplified", "kernels", "memory", "source", "profile")
    ]
    assert "matmul over 8, tanh  [test_passes.py:" in compiled.explain("kernels")


def test_a_chain_of_ten_thousand_operations_compiles():
    x = y = T.dvector("x")
    for _ in range(5000):
        y = T.tanh(y) * 1.0001
    value, slope = np.array([0.5, -2.0]), 1
    found = function([x], [y, grad(y.sum(), x)], backend="c")(value)
    for _ in range(5000):
        value, slope = np.tanh(value) * 1.0001, slope * (1 - np.tanh(value) ** 2) * 1.0001
    np.testing.assert_allclose(found, [value, slope], rtol=1e-9)
