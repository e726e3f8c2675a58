"""The compiler's passes in their fixed order, from a program to a schedule."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from bricks.graph.body import Body
from bricks.graph.loop import scan_p
from bricks.graph.traversal import sorted_nodes

from .ir import Block, Buffer, Space
from .lower import lower
from .passes import algebra, movement
from .passes.hoist import hoist
from .passes.layout import choose_layouts
from .passes.prune import prune
from .passes.resolve import resolve
from .passes.rows import pack_weights, split_rows
from .passes.rules import Rule, select
from .passes.simplify import simplify
from .passes.sparse import scatter_in_place
from .passes.transposed import convolve_transposed
from .program import Program

RULES: tuple[Rule, ...] = (*algebra.RULES, *movement.RULES)


@dataclass(frozen=True)
class Compilation:
    """The schedule, and the graph as each pass left it."""

    graphs: dict[str, Body]
    block: Block


def compile_program(program: Program, rules: Iterable[Rule], exclude: Iterable[str], gpu: bool = False) -> Compilation:
    chosen = select([*rules, *RULES], exclude)
    graphs = {"graph": Body(tuple(program.inputs), tuple(program.results))}
    graphs["resolved"] = body = resolve(program.inputs, program.results)
    graphs["simplified"] = body = scatter_in_place(simplify(body, chosen))
    if (laid_out := choose_layouts(body)) is not body:
        graphs["laid out"] = body = simplify(laid_out, chosen)
    if (convolved := convolve_transposed(body)) is not body:
        graphs["convolved"] = body = simplify(convolved, chosen)
    if any(node.primitive is scan_p for node in sorted_nodes(body.roots)):
        graphs["hoisted"] = body = scatter_in_place(prune(simplify(hoist(prune(body)), chosen)))
        graphs["split"] = body = split_rows(pack_weights(body))
    inputs = [Buffer(x.dtype, x.dims, Space.INPUT, position) for position, x in enumerate(body.inputs)]
    returned = body.outputs[: len(program.outputs)]
    outputs = [Buffer(x.dtype, x.dims, Space.OUTPUT, position) for position, x in enumerate(returned)]
    return Compilation(graphs, lower(body, inputs, outputs, program.updated, atomic=True, gpu=gpu))
