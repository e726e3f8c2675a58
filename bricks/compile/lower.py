"""From a graph to steps: a stage for each tensor that is not inlined, reading and writing buffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bricks.graph import Constant, Node, Primitive, Variable
from bricks.graph.body import Body
from bricks.graph.conditional import find_guards
from bricks.graph.creation import iota_p
from bricks.graph.dtypes import FLOATS
from bricks.graph.elementwise import Elementwise, cast_p
from bricks.graph.external import external_p
from bricks.graph.identities import check_range_p
from bricks.graph.indexing import argsort_p
from bricks.graph.joining import concatenate_p
from bricks.graph.node import PRIMITIVES, measure, produced_by
from bricks.graph.products import matmul_p
from bricks.graph.reductions import cumsum_p, reduce_p
from bricks.graph.sizes import Dim, substitute
from bricks.graph.slicing import gather_p, pad_p, scatter_p
from bricks.graph.traversal import sorted_nodes
from bricks.graph.views import reshape_p
from bricks.graph.windows import fold_p

from . import control, ir
from .fusion import schedule
from .inlining import choose_inlined, count_reads
from .ir import Apply, Buffer, Expr, Integer, Literal, Load, Lookup, Mode, Space, Stage, View, domain_of, loop_index
from .passes.movement import counted_axis
from .passes.resolve import require_p
from .products import lower_product
from .shaping import finish_kernels
from .views import VIEWS, Index, broadcast_index, operand_index, placed, source_order, spread_product
from .windows import lower_fold, lower_pad, unroll_reduction


def identity_of(operator: str, dtype: str) -> Any:
    """The value that a reduction starts from."""
    if operator in ("add", "mul"):
        return int(operator == "mul")
    low, high = (-np.inf, np.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if operator == "maximum" else high


def lower(
    body: Body, inputs: list[Buffer], results: list[Buffer], state: Sequence[Variable], atomic: bool, gpu: bool
) -> ir.Block:
    """A scheduled block that writes the body's first outputs to ``results``, and the rest over ``state``."""
    steps = schedule(Lowering(body, inputs, results, state, gpu).steps, atomic)
    finish_kernels(steps, gpu)
    return ir.Block(inputs, results, steps)


class Lowering:
    """Lowers one body to ``steps``, in the order of its nodes."""

    def __init__(
        self, body: Body, inputs: Sequence[Buffer], results: Sequence[Buffer], state: Sequence[Any], gpu: bool
    ) -> None:
        self.gpu = gpu
        self.steps: list[ir.Step] = []
        self.buffers: dict[Variable, Buffer] = dict(zip(body.inputs, inputs, strict=True))
        self.expressions: dict[tuple[Variable, Index], Expr] = {}
        nodes = sorted_nodes(body.roots)
        self.reads = count_reads(nodes, body.outputs)
        returned = list(zip(body.outputs, results, strict=False))
        self.destinations = dict(reversed(returned))
        self.inlined = choose_inlined(nodes, self.reads)
        self.reshaped = {node.inputs[0]: node.output for node in nodes if self._splits_rows_of_product(node)}
        self.guards = find_guards(nodes, body.roots)
        uses = Counter([*body.roots, *(x for node in nodes for x in node.inputs)])
        # These are lowered as part of the one node that uses them.
        self.padded_further = {node.inputs[0] for node in nodes if _pads_twice(node) and uses[node.inputs[0]] == 1}
        spreads = {node.inputs[0]: spread_product(node) for node in nodes if node.primitive is fold_p and not gpu}
        self.folded = {
            p.output for x, p in spreads.items() if p and uses[x] == uses[p.output] == 1 and x in self.inlined
        }
        updates = [(x, self.stored(target)) for x, target in zip(body.outputs[len(results) :], state, strict=True)]
        self.in_place = {x: buffer for x, buffer in updates if self._scatters_into(x, buffer)}

        for node in nodes:
            known = len(self.steps)
            if node.primitive in LOWERINGS:
                LOWERINGS[node.primitive](self, node)
            if (node.primitive not in LOWERINGS or node.primitive is check_range_p) and node.output not in self.inlined:
                self.memory(node.output)
            for step in self.steps[known:]:
                step.guard = ir.conditions(self.guards.get(node, ())) if step.guard is None else step.guard
        for x, buffer in returned:
            if self.buffers.get(x) is not buffer:
                self.store(x, buffer)
        for x, buffer in updates:
            if x not in self.in_place and self.buffers.get(x) is not buffer:
                self._overwrite(x, buffer)

    def nested(self, body: Body, inputs: list[Buffer], results: list[Buffer], state: Sequence[Variable]) -> ir.Block:
        return lower(body, inputs, results, state, atomic=False, gpu=self.gpu)

    def _splits_rows_of_product(self, node: Node) -> bool:
        """A product whose rows are only regrouped is computed in that shape, so that what follows can fuse with it."""
        if node.primitive is not reshape_p or not produced_by(x := node.inputs[0], matmul_p):
            return False
        return self.reads[x] == self.reads[node.output] and node.output.dims[-1:] == x.dims[-1:]

    def _scatters_into(self, x: Variable, buffer: Buffer) -> bool:
        scatter = produced_by(x, scatter_p)
        return scatter is not None and self.reads[x] == 1 and self.buffers.get(scatter.inputs[0]) is buffer

    def _overwrite(self, x: Variable, buffer: Buffer) -> None:
        """Go through a temporary, which fusion removes whenever it can, so that no order of updates is impossible."""
        domain, index = domain_of(x.dims)
        self.steps.append(Stage(domain, Load(self.private(x), index), Load(buffer, index), x.owner, overwrites=True))

    def stored(self, x: Variable) -> Buffer:
        """The buffer of a variable that has one."""
        if x.owner is None and x not in self.buffers:
            self.buffers[x] = Buffer(x.dtype, x.dims, Space.FIXED, x)
        return self.buffers[x]

    def allocate(self, x: Variable, contiguous: bool = False) -> Buffer:
        """The buffer that ``x`` is about to be written to: the caller's, if it is a result."""
        self.buffers[x] = self.destination(x, contiguous)
        return self.buffers[x]

    def destination(self, x: Variable, contiguous: bool = False) -> Buffer:
        buffer = self.destinations.get(x)
        suits = buffer is not None and (not contiguous or buffer.strides == ir.contiguous_strides(x.dims))
        return buffer if buffer and suits else Buffer(x.dtype, x.dims)

    def memory(self, x: Variable) -> Buffer:
        """``x`` in a buffer, to which it is written now if it is in none yet."""
        if x.owner is not None and x not in self.buffers:
            self.buffers[x] = self.store(x, self.destination(x))
            self.steps[-1].guard = ir.conditions(self.guards.get(x.owner, ()))
        return self.stored(x)

    def contiguous(self, x: Variable) -> Buffer:
        buffer = self.memory(x)
        return buffer if buffer.strides == ir.contiguous_strides(x.dims) else self.store(x, Buffer(x.dtype, x.dims))

    def private(self, x: Variable) -> Buffer:
        """``x`` in a buffer that no update overwrites."""
        return self.memory(x) if x.owner else self.store(x, Buffer(x.dtype, x.dims))

    def store(self, x: Variable, buffer: Buffer, where: Callable[[Index], Index] = tuple) -> Buffer:
        """A view is copied in the order of its operand where it can be, so that the copy fuses with what makes that."""
        if x.owner and x.owner.primitive in VIEWS and x not in self.buffers and (place := source_order(x.owner)):
            return self.store(x.owner.inputs[0], buffer, lambda index: where(place(index)))
        domain, index = domain_of(x.dims)
        self.steps.append(Stage(domain, self.element(x, index), Load(buffer, where(index)), x.owner))
        return buffer

    def fill(self, buffer: Buffer, value: Any, node: Node) -> None:
        domain, index = domain_of(buffer.dims)
        self.steps.append(Stage(domain, Literal(buffer.dtype, value), Load(buffer, index), node))

    def then(self, stage: Stage) -> None:
        """Add a stage that changes what the previous step wrote."""
        stage.after = [self.steps[-1]]
        self.steps.append(stage)

    def view(self, x: Variable) -> View:
        """``x`` as a strided window on some buffer, without a copy if its views allow that."""
        if (buffer := self.buffers.get(x)) and buffer.packed:
            return View(buffer, 0, x.dims, buffer.strides)
        axes = [loop_index(axis) for axis in range(x.ndim)]
        index = broadcast_index(x, tuple(axis.size for axis in axes))
        element = self.element(x, index)
        if isinstance(element, Load) and not ir.lookups(*element.index):
            position = element.buffer.position(element.index)
            strides = [stride for axis in axes if (stride := ir.stride_along(position, axis)) is not None]
            if len(strides) == x.ndim:
                return View(element.buffer, substitute(position, dict.fromkeys(axes, 0)), x.dims, tuple(strides))
        buffer = self.memory(x)
        return View(buffer, 0, x.dims, buffer.strides)

    def element(self, x: Variable, index: Index) -> Expr:
        """The expression for one element of ``x``."""
        if x.formula is not None:
            return Integer("int64", x.formula)
        if isinstance(x, Constant) and x.value.size == 1:
            return Literal(x.dtype, x.value.item())
        if x.owner is None or x in self.buffers:
            return Load(self.stored(x), broadcast_index(x, index))
        if (x, index) not in self.expressions:
            self.expressions[x, index] = self._compute(x.owner, index)
        return self.expressions[x, index]

    def _compute(self, node: Node, index: Index) -> Expr:
        x = node.inputs[0]
        if node.primitive in VIEWS:
            return self.element(x, operand_index(node, index))
        if node.primitive is iota_p:
            return Integer("int64", index[0])
        if node.primitive is check_range_p:
            return self.element(x, index)
        if node.primitive is gather_p:
            return self.element(x, self.indexed(x, node.inputs[1:], index))
        if not isinstance(node.primitive, Elementwise):
            raise NotImplementedError(node.origin.explain(f"The compiler cannot lower {node.primitive.name}."))
        operands = tuple(self.element(operand, broadcast_index(operand, index)) for operand in node.inputs)
        if node.primitive is cast_p and node.output.dtype == "int32" and isinstance(operands[0], Integer):
            return Integer("int32", operands[0].value)
        return Apply(node.output.dtype, node.primitive, operands)

    def indexed(self, x: Variable, indices: Sequence[Variable], index: Index) -> Index:
        """The element of ``x`` that a gather or a scatter pairs with ``index``."""
        rank = len(index) - (x.ndim - len(indices))
        leading: list[Dim] = []
        for positions, length in zip(indices, x.dims, strict=False):
            axis = counted_axis(positions)
            if axis is not None and positions.dims[axis] == length:
                leading.append(index[axis])
            else:
                leading.append(Lookup(self.element(positions, broadcast_index(positions, index)), length).size)
        return (*leading, *index[rank:])


def _pads_twice(node: Node) -> bool:
    inner = node.primitive is pad_p and produced_by(node.inputs[0], pad_p)
    return bool(inner and inner.params["step"] == node.params["step"] == 1)


def _reduce(lowering: Lowering, node: Node) -> None:
    (x,), y, axes, name = node.inputs, node.output, node.params["axes"], node.params["operator"]
    if (operator := _operator(name)) and unroll_reduction(lowering, node, operator):
        return
    domain, index = domain_of(x.dims)
    value = lowering.element(x, index)
    kept = tuple(i for axis, i in enumerate(index) if axis not in axes)
    reduced = [index[axis] for axis in axes if index[axis] != 0]
    if not reduced:
        lowering.steps.append(Stage(domain, value, Load(lowering.allocate(y), kept), node))
    elif len(domain) > 1 and reduced == [loop_index(len(domain) - 1).size]:
        lowering.steps.append(Stage(domain, value, Load(lowering.allocate(y), kept), node, Mode.ROW, operator))
    elif name == "add" and x.dtype in FLOATS:
        target, result = Load(Buffer("float64", y.dims), kept), lowering.allocate(y, contiguous=True)
        lowering.steps.append(Stage(domain, value, target, node, Mode.SUM, operator, result))
    else:
        lowering.fill(lowering.allocate(y), identity_of(name, x.dtype), node)
        lowering.then(Stage(domain, value, Load(lowering.stored(y), kept), node, Mode.ACCUMULATE, operator))


def _operator(name: str) -> Elementwise | None:
    primitive = PRIMITIVES.get(name)
    return primitive if isinstance(primitive, Elementwise) else None


def _concatenate(lowering: Lowering, node: Node) -> None:
    buffer, axis = lowering.allocate(node.output), node.params["axis"]
    start: Dim = 0
    for part in node.inputs:
        lowering.store(part, buffer, lambda index, start=start: placed(index, axis, start))  # type: ignore[misc]
        start += part.dims[axis]


def _scatter(lowering: Lowering, node: Node) -> None:
    base, values, *indices = node.inputs
    domain, index = domain_of(values.dims)
    operator = _operator(node.params["operator"])
    if buffer := lowering.in_place.get(node.output):
        # An update may read nothing that another update overwrites.
        copies = [Variable(x.type) for x in (values, *indices)]
        lowering.buffers.update(zip(copies, map(lowering.private, (values, *indices)), strict=True))
        target = Load(buffer, lowering.indexed(base, copies[1:], index))
        stage = Stage(
            domain, lowering.element(copies[0], index), target, node, Mode.ACCUMULATE, operator, overwrites=True
        )
        lowering.steps.append(stage)
    else:
        target = Load(lowering.store(base, lowering.allocate(node.output)), lowering.indexed(base, indices, index))
        lowering.then(Stage(domain, lowering.element(values, index), target, node, Mode.ACCUMULATE, operator))


def _check_range(lowering: Lowering, node: Node) -> None:
    x, *bounds = node.inputs
    domain, index = domain_of(x.dims)
    limits = tuple(lowering.element(bound, ()) for bound in bounds)
    lowering.steps.append(Stage(domain, lowering.element(x, index), None, node, Mode.CHECK, bounds=limits))


def _routine(lowering: Lowering, node: Node) -> None:
    source, target = lowering.contiguous(node.inputs[0]), lowering.allocate(node.output, contiguous=True)
    room = source.dims if lowering.gpu else (2, source.dims[node.params["axis"]])
    spare = Buffer("int64", room) if node.primitive is argsort_p else None
    lowering.steps.append(ir.Routine(node.primitive.name, node, source, target, spare))


def _external(lowering: Lowering, node: Node) -> None:
    operands = [lowering.contiguous(x) for x in node.inputs[: node.params["arity"]]]
    lowering.steps.append(ir.External(node, operands, [lowering.allocate(y, contiguous=True) for y in node.outputs]))


def _measure(lowering: Lowering, node: Node) -> None:
    lowering.steps.append(ir.Measure(node.params["symbol"], lowering.memory(node.inputs[0])))


LOWERINGS: dict[Primitive, Callable[[Lowering, Node], None]] = {
    **control.LOWERINGS,
    reduce_p: _reduce,
    matmul_p: lower_product,
    concatenate_p: _concatenate,
    pad_p: lower_pad,
    fold_p: lower_fold,
    scatter_p: _scatter,
    check_range_p: _check_range,
    cumsum_p: _routine,
    argsort_p: _routine,
    external_p: _external,
    measure: _measure,
    require_p: lambda lowering, node: lowering.steps.append(ir.Require(node.params["conditions"])),
}
