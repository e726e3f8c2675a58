"""Lowering what surrounds a convolution: padding, folds, and reductions over small windows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bricks.graph import Node
from bricks.graph.arithmetic import add_p, and_p, le_p, switch_p
from bricks.graph.elementwise import Elementwise
from bricks.graph.node import produced_by
from bricks.graph.sizes import floor_divide, is_nonnegative, maximum, minimum, product
from bricks.graph.slicing import pad_p, window
from bricks.graph.windows import source_index

from .ir import Apply, Expr, Integer, Literal, Load, Mode, Stage, domain_of
from .products import product_of
from .views import Index, placed, spread_product

if TYPE_CHECKING:
    from .lower import Lowering

# Up to this many elements are combined in one expression, which fuses as elementwise work does.
MAX_TERMS = 27


def _combined(operator: Elementwise, terms: Sequence[Expr]) -> Expr:
    """Pairwise, so that no chain of dependent operations is long."""
    if len(terms) == 1:
        return terms[0]
    halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return Apply(terms[0].dtype, operator, tuple(_combined(operator, half) for half in halves))


def unroll_reduction(lowering: Lowering, node: Node, operator: Elementwise) -> bool:
    """Lower a reduction over a few elements that are not neighbours in a row, if this is one."""
    (x,), y, axes = node.inputs, node.output, node.params["axes"]
    count = product(x.dims[axis] for axis in axes)
    if not (isinstance(count, int) and 0 < count <= MAX_TERMS and y.ndim > 1):
        return False
    if x.ndim - 1 in axes:
        return False
    domain, kept = domain_of(y.dims)
    terms = []
    for places in itertools.product(*(range(x.dims[axis]) for axis in axes)):
        inside, outside = iter(places), iter(kept)
        terms.append(lowering.element(x, tuple(next(inside if axis in axes else outside) for axis in range(x.ndim))))
    lowering.steps.append(Stage(domain, _combined(operator, terms), Load(lowering.allocate(y), kept), node))
    return True


def lower_pad(lowering: Lowering, node: Node) -> None:
    """Padding along several axes is one copy, and zeros are written only around it."""
    if node.output in lowering.padded_further:
        return
    buffer, pads = lowering.allocate(node.output), [node]
    while (inner := produced_by(x := pads[-1].inputs[0], pad_p)) and x in lowering.padded_further:
        pads.append(inner)

    def within(index: Index, count: int) -> Index:
        for pad in reversed(pads[:count]):
            index = placed(index, pad.params["axis"], window(pad)[0], pad.params["step"])
        return index

    if node.params["step"] != 1:
        lowering.fill(buffer, 0, node)
        domain, index = domain_of(x.dims)
        return lowering.then(Stage(domain, lowering.element(x, index), Load(buffer, within(index, 1)), node))
    for count, pad in enumerate(pads):
        axis, (start, length), dims = pad.params["axis"], window(pad), pad.output.dims
        for first, width in ((0, start), (start + length, dims[axis] - start - length)):
            if width != 0:
                domain, index = domain_of((*dims[:axis], width, *dims[axis + 1 :]))
                target = Load(buffer, within(placed(index, axis, first), count))
                lowering.steps.append(Stage(domain, Literal(x.dtype, 0), target, node))
    lowering.store(x, buffer, lambda index: within(index, len(pads)))


def lower_fold(lowering: Lowering, node: Node) -> None:
    x, spread = node.inputs[0], spread_product(node)
    if not (spread and spread.output in lowering.folded):
        spread = None
        if _gather_fold(lowering, node):
            return
    domain, index = domain_of(x.dims)
    value = product_of(lowering, spread) if spread else lowering.element(x, index)
    buffer = lowering.allocate(node.output)
    lowering.fill(buffer, 0, node)
    stage = Stage(domain, value, Load(buffer, source_index(index, **node.params)), node, Mode.ACCUMULATE, add_p)
    lowering.then(stage)


def _gather_fold(lowering: Lowering, node: Node) -> bool:
    """Where few windows cover each element, it adds them up itself, and no two elements wait for each other."""
    x, y, axes, steps = node.inputs[0], node.output, node.params["axes"], node.params["step"]
    sizes = [x.dims[axis + len(axes)] for axis in axes]
    overlaps = [floor_divide(size + step - 1, step) for size, step in zip(sizes, steps, strict=True)]
    count = product(overlaps)
    along_row = product(y.dims[axes[-1] + 1 :]) == 1 and not lowering.gpu
    if set(node.params["dilation"]) != {1} or not isinstance(count, int) or count > MAX_TERMS or along_row:
        return False
    domain, index = domain_of(y.dims)
    terms = []
    for backs in itertools.product(*map(range, overlaps)):  # type: ignore[arg-type]
        positions, places, slacks = [], [], []
        for axis, size, step, back in zip(axes, sizes, steps, backs, strict=True):
            position = floor_divide(index[axis], step) - back
            place, last = index[axis] - position * step, x.dims[axis] - 1
            if back:
                slacks.append(position)
            if not is_nonnegative((last + back + 1) * step - y.dims[axis]):
                slacks.append(last - position)
                position = minimum(position, last)
            if not is_nonnegative(size - (back + 1) * step):
                slacks.append(size - 1 - place)
                place = minimum(place, size - 1)
            positions.append(maximum(position, 0) if back else position)
            places.append(place)
        term = lowering.element(x, (*index[: axes[0]], *positions, *places, *index[axes[-1] + 1 :]))
        tests: list[Expr] = [Apply("bool", le_p, (Literal("int64", 0), Integer("int64", slack))) for slack in slacks]
        terms.append(Apply(x.dtype, switch_p, (_combined(and_p, tests), term, Literal(x.dtype, 0))) if tests else term)
    lowering.steps.append(Stage(domain, _combined(add_p, terms), Load(lowering.allocate(y), index), node))
    return True
