"""Lowering matrix products: how each operand is read, without a copy wherever the back end can."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bricks.graph import Node, Variable
from bricks.graph.node import produced_by
from bricks.graph.views import dimshuffle_p, reshape_p
from bricks.graph.windows import windows_p

from . import ir
from .ir import Load, Stage, View, domain_of, loop_index
from .memory import typical
from .views import reshape_groups

if TYPE_CHECKING:
    from .lower import Lowering


def lower_product(lowering: Lowering, node: Node) -> None:
    y = lowering.reshaped.get(node.output, node.output)
    if lowering.gpu:
        a, b = (_for_library(lowering, x) for x in node.inputs)
        lowering.steps.append(ir.Multiply(node, a, b, lowering.allocate(y, contiguous=True)))
    elif node.output not in lowering.folded:
        rows, index = domain_of(y.dims[:-1])
        value = product_of(lowering, node)
        target = Load(lowering.allocate(y), (*index, loop_index(len(rows)).size))
        lowering.steps.append(Stage((*rows, y.dims[-1]), value, target, node))


def product_of(lowering: Lowering, node: Node) -> ir.Product:
    a, b = node.inputs
    return ir.Product(node.output.dtype, _windows_as_matrix(lowering, a) or lowering.view(a), lowering.view(b))


def _windows_as_matrix(lowering: Lowering, x: Variable) -> View | None:
    """Windows that were reshaped to a matrix, or its transpose, read where they lie."""
    transposed = produced_by(x, dimshuffle_p)
    if transposed and transposed.params["order"] != (1, 0):
        return None
    reshape = produced_by(transposed.inputs[0] if transposed else x, reshape_p)
    if x.ndim != 2 or not reshape or not produced_by(seen := reshape.inputs[0], windows_p):
        return None
    groups = reshape_groups(reshape.output.dims, seen.dims)
    if len(groups) != 2:
        return None
    view = lowering.view(seen)
    rows, columns = (ir.merged_axes((view.dims[axis], view.strides[axis]) for axis in old) for _, old in groups)
    rows, columns = (columns, rows) if transposed else (rows, columns)
    nested = (rows, columns) if len(rows) + len(columns) > 2 else None
    return View(view.buffer, view.offset, x.dims, (rows[-1][1], columns[-1][1]), nested)


def _for_library(lowering: Lowering, x: Variable) -> View:
    """cuBLAS reads evenly spaced matrices whose rows or columns lie along memory. Anything else is copied."""
    view = lowering.view(x)
    axes = list(zip(view.dims, view.strides, strict=True))
    if len(ir.merged_axes(axes[:-2])) == 1 and min(1 if dim == 1 else typical(step) for dim, step in axes[-2:]) == 1:
        return view
    return View(buffer := lowering.contiguous(x), 0, x.dims, buffer.strides)
