"""Lowering loops and conditionals. An inner block sees its operands through windows on the outer buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from bricks.graph import Node, Primitive, Variable
from bricks.graph.body import Body
from bricks.graph.conditional import guard_of_use, ifelse_p, when_p
from bricks.graph.loop import scan_p
from bricks.graph.sizes import Dim, Symbol, ceil_divide

from . import ir
from .ir import Buffer, Space, View
from .passes.rows import by_rows_p, pack_p, row_axis

if TYPE_CHECKING:
    from .lower import Lowering

# A packed row is padded to whole vectors of at most this many elements.
PACKED_WIDTH = 16


def _window(view: View, x: Variable, shift: Dim = 0) -> Buffer:
    """A buffer for ``x`` on the trailing axes of a view, ``shift`` elements further on."""
    buffer = Buffer(x.dtype, x.dims, Space.WINDOW, (view.buffer, view.offset + shift))
    buffer.strides, buffer.packed = view.strides[len(view.strides) - x.ndim :], view.buffer.packed
    return buffer


def _whole(buffer: Buffer) -> View:
    return View(buffer, 0, buffer.dims, buffer.strides)


def _operand(lowering: Lowering, x: Variable) -> View:
    """A size needs no memory, as the inner block knows its formula."""
    return lowering.view(x) if x.formula is None else _whole(Buffer(x.dtype, (), Space.REGISTER))


def _scan(lowering: Lowering, node: Node) -> None:
    body, first, count = node.params["body"], node.params["sequences"], node.params["carries"]
    step = Symbol("step")
    states = [
        lowering.store(x, Buffer(y.dtype, y.dims))
        for x, y in zip(node.inputs[first:], node.outputs[:count], strict=False)
    ]
    lowering.buffers.update(zip(node.outputs, states, strict=False))
    sequences = [lowering.view(x) for x in node.inputs[:first]]
    others = [*map(_whole, states), *(_operand(lowering, x) for x in node.inputs[first + count : -1])]
    stacks = [lowering.allocate(y) for y in node.outputs[count : len(node.outputs) - node.params["until"]]]
    stop, steps = (Buffer("bool", ()), lowering.allocate(node.outputs[-1])) if node.params["until"] else (None, None)

    def by_step(views: Sequence[View], variables: Sequence[Variable]) -> list[Buffer]:
        return [_window(view, x, step.size * view.strides[0]) for view, x in zip(views, variables, strict=False)]

    inputs = by_step(sequences, body.inputs) + [
        _window(view, x) for view, x in zip(others, body.inputs[first:], strict=True)
    ]
    results = by_step([*map(_whole, stacks)], body.outputs[count:]) + (
        [_window(_whole(stop), body.outputs[-1])] if stop else []
    )
    reordered = Body(body.inputs, body.outputs[count:] + body.outputs[:count], body.effects)
    block = lowering.nested(reordered, inputs, results, body.inputs[first : first + count])
    loop = ir.Loop(block, step, node.inputs[-1].formula or 0, node.params["reverse"], stop, steps)
    loop.reads, loop.writes = (
        [view.buffer for view in sequences + others],
        [*states, *stacks, *filter(None, (stop, steps))],
    )
    loop.origin = node.origin
    lowering.steps.append(loop)


def _by_rows(lowering: Lowering, node: Node) -> None:
    body, rows, first = node.params["body"], node.params["rows"], node.params["first"]

    def shift(view: View, x: Variable) -> Dim:
        axis = row_axis(x, rows)
        return 0 if axis is None else first.size * view.strides[axis]

    views = [_operand(lowering, x) for x in node.inputs]
    inputs = [
        _window(view, inner, shift(view, x)) for view, x, inner in zip(views, node.inputs, body.inputs, strict=True)
    ]
    targets, results = [], []
    for y, inner in zip(node.outputs, body.outputs, strict=True):
        if row_axis(y, rows) is None:
            # Every task computes the same value, each into a copy of its own. Readers see the first.
            lowering.buffers[y] = buffer = Buffer(y.dtype, y.dims)
            results.append(_window(_whole(buffer), inner, ir.WORKER.size * buffer.elements))
            buffer.elements *= ir.THREADS.size
        else:
            buffer = lowering.allocate(y)
            results.append(_window(_whole(buffer), inner, shift(_whole(buffer), y)))
        targets.append(buffer)
    step = ir.ByRows(lowering.nested(body, inputs, results, ()), rows, first, node.params["count"])
    step.reads, step.writes, step.origin = [view.buffer for view in views], targets, node.origin
    lowering.steps.append(step)


def _pack(lowering: Lowering, node: Node) -> None:
    if lowering.gpu:
        lowering.buffers[node.output] = lowering.contiguous(node.inputs[0])
        return
    source, (depth, width) = lowering.view(node.inputs[0]), node.output.dims
    lowering.buffers[node.output] = target = Buffer(node.output.dtype, node.output.dims)
    target.packed, target.elements = True, depth * ceil_divide(width, PACKED_WIDTH) * PACKED_WIDTH
    lowering.steps.append(ir.Pack(node, source, target))


def _ifelse(lowering: Lowering, node: Node) -> None:
    buffer = lowering.allocate(node.output)
    for position in (1, 2):
        lowering.store(node.inputs[position], buffer)
        lowering.steps[-1].guard = ir.conditions(guard_of_use(node, position, lowering.guards.get(node, ())))


LOWERINGS: dict[Primitive, Callable[[Lowering, Node], None]] = {
    scan_p: _scan,
    by_rows_p: _by_rows,
    pack_p: _pack,
    ifelse_p: _ifelse,
    when_p: lambda lowering, node: None,
}
