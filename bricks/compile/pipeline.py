"""The compiler's passes in their fixed order, from a program to a schedule."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from bricks.graph.body import Body

from .fusion import schedule
from .ir import Block, Buffer, Space
from .lower import Lowering
from .passes import algebra, movement
from .passes.resolve import resolve
from .passes.simplify import Rule, select, simplify
from .program import Program
from .shaping import finish_kernels

RULES: tuple[Rule, ...] = (*algebra.RULES, *movement.RULES)


@dataclass(frozen=True)
class Compilation:
    """The schedule, and the graph as each pass left it."""

    graphs: dict[str, Body]
    block: Block


def compile_program(program: Program, rules: Iterable[Rule], exclude: Iterable[str]) -> Compilation:
    chosen = select([*rules, *RULES], exclude)
    graphs = {"graph": Body(tuple(program.inputs), tuple(program.results))}
    graphs["resolved"] = body = resolve(program.inputs, program.results)
    graphs["simplified"] = body = simplify(body, chosen)
    inputs = [Buffer(x.dtype, x.dims, Space.INPUT, position) for position, x in enumerate(body.inputs)]
    returned = body.outputs[: len(program.outputs)]
    outputs = [Buffer(x.dtype, x.dims, Space.OUTPUT, position) for position, x in enumerate(returned)]
    steps = schedule(Lowering(body, inputs, outputs, program.updated).steps, atomic=True)
    finish_kernels(steps)
    return Compilation(graphs, Block(inputs, outputs, steps))
