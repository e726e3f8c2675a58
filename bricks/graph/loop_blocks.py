"""Running a loop a block of steps at a time, so that what is kept for each step is kept for one block only."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .arithmetic import minimum
from .creation import arange
from .loop import OpenLoop
from .node import Node, measure
from .sizes import Symbol
from .slicing import gather_p, slice_axis
from .variable import Variable
from .views import patternbroadcast, reshape, specify_shape


def rows_of(x: Variable, start: Variable, steps: Variable) -> Variable:
    """One block of a sequence."""
    return specify_shape(gather_p(x, start + arange(steps)), [steps, *[None] * (x.ndim - 1)])


def in_blocks(
    node: Node,
    every: Variable,
    blocks: Variable,
    symbol: Symbol | None = None,
    rewrite: Callable[[Node], Sequence[Variable]] = lambda inner: inner.outputs,
    block: Callable[[Variable, Variable, Variable], Variable] = rows_of,
) -> list[Variable]:
    """The outputs of a scan node, computed by an outer loop that runs it on ``every`` steps at a time.

    The compiler names the ``symbol`` for the length of a block, and may ``rewrite`` the inner loop and
    compute each ``block`` of a sequence in its own way.
    """
    count, fixed = node.params["sequences"], node.params["sequences"] + node.params["carries"]
    length, starts = node.inputs[-1], arange(blocks) * every
    outer = OpenLoop(blocks, reverse=node.params["reverse"])
    start = outer.sequence(starts)
    steps = measure(minimum(length - start, every), symbol=symbol)
    outer.effects = [steps] if symbol else []
    parts = [block(x, start, steps) for x in node.inputs[:count]]
    carries = [outer.carry(x) for x in node.inputs[count:fixed]]
    inner = rewrite(node.copied([*parts, *carries, *node.inputs[fixed:-1], steps]))
    outer.following = dict(zip(carries, inner, strict=False))
    # A short last block is filled up with its last row, which is cut off again below.
    outer.results = [gather_p(y, minimum(arange(every), steps - 1)) for y in inner[len(carries) :]]
    outputs = outer.close(lambda n: n.output not in outer.outside).outputs
    stacks = [reshape(y, [y.shape[0] * y.shape[1], *y.shape[2:]]) for y in outputs[len(carries) :]]
    stacks = [specify_shape(slice_axis(y, 0, None, length), [length, *[None] * (y.ndim - 1)]) for y in stacks]
    old = node.outputs[len(carries) :]
    return [*outputs[: len(carries)], *(patternbroadcast(y, x.broadcastable) for y, x in zip(stacks, old, strict=True))]
