"""Estimates of how long steps take, for deciding how widely to share them out."""

from __future__ import annotations

from bricks.graph.sizes import Dim, product, substitute, symbols_of

from .ir import Apply, Block, Kernel, Loop, Measure, Multiply, Stage
from .memory import TYPICAL_SIZE

# What a function costs beside an addition.
FUNCTION_COST = 12
# How many multiply-adds of a product take as long as one simple operation of a loop, with its loads and stores.
PRODUCT_SPEED = 3
# Reading a product's right operand takes as long as multiplying it by this many rows.
READING_ROWS = 4


def _cost(stage: Stage) -> int:
    calls = [x for x in stage.expressions if isinstance(x, Apply) and "({0}" in x.primitive.code.removeprefix("where(")]
    return 2 + len(stage.expressions) + FUNCTION_COST * len(calls)


def work_of(kernel: Kernel) -> Dim:
    """In multiply-adds of a product."""
    rows, columns = product(kernel.rows), kernel.phases[0].extent or 0
    per_row = sum(((phase.extent or 0) + 16) * sum(map(_cost, phase.stages)) for phase in kernel.phases)
    products = (
        (rows + READING_ROWS * (not kernel.folds_product)) * columns * kernel.product.a.dims[-1]
        if kernel.product
        else 0
    )
    return rows * PRODUCT_SPEED * per_row + products


def work_of_block(block: Block) -> Dim:
    """The work of a block, taking the sizes that it measures to be typical."""
    total: Dim = 0
    for step in block.steps:
        if isinstance(step, Kernel):
            total += work_of(step)
        elif isinstance(step, Multiply):
            total += product(step.a.dims) * step.b.dims[-1]
        elif isinstance(step, Loop):
            total += step.length * work_of_block(step.block)
    measured = {step.symbol for step in block.steps if isinstance(step, Measure)}
    return substitute(total, dict.fromkeys(measured & symbols_of(total), TYPICAL_SIZE))
