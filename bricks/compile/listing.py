"""A compilation as text for people: the sections of ``explain()``."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence

from toolz import unique

from bricks.graph import describe
from bricks.graph.sizes import Dim, render

from .ir import Apply, Block, Buffer, ByRows, Kernel, Loop, Mode, Product, Space, Step
from .memory import plan_memory, size_in_bytes
from .pipeline import Compilation


def _shape(dims: Sequence[Dim]) -> str:
    return " x ".join(str(dim) if isinstance(dim, int) else "?" for dim in dims) or "scalar"


def summary(step: Step) -> str:
    """What a step does, on one line. It names nothing of the user's, so that it can stand in cached source."""
    if not isinstance(step, Kernel):
        return getattr(step, "name", type(step).__name__.lower())
    operations = []
    for stage in step.stages:
        if isinstance(stage.value, Product):
            operations.append(f"matmul over {_shape(stage.value.a.dims[-1:])}")
        operations += [x.primitive.name for x in reversed(stage.expressions) if isinstance(x, Apply)]
        if stage.mode is not Mode.STORE or stage.overwrites:
            operations.append("update" if stage.overwrites else stage.mode.value)
    return f"{_shape(step.stages[0].domain)}: {', '.join(unique(operations)) or 'copy'}"


def placed(step: Step) -> str:
    origin = step.origin
    place = f"{origin.brick or ''} {os.path.basename(origin.file)}:{origin.line}".strip() if origin else ""
    return summary(step) + (f"  [{place}]" if place else "")


def explain(compilation: Compilation) -> dict[str, str]:
    sections = {name: "\n".join(describe(body.outputs)) for name, body in compilation.graphs.items()}
    names: dict[Buffer, str] = {}
    return sections | {"kernels": _kernels(compilation.block, names), "memory": _memory(compilation.block, names)}


def _name(buffer: Buffer, names: dict[Buffer, str]) -> str:
    if buffer.space is Space.WINDOW:
        return _name(buffer.source[0], names)
    if buffer.space is Space.FIXED:
        return repr(buffer.source)
    return names.setdefault(
        buffer, f"b{len(names)}" if buffer.space is Space.ARENA else f"{buffer.space.value}{buffer.source}"
    )


def _kernels(block: Block, names: dict[Buffer, str]) -> str:
    lines = []
    for number, step in enumerate(block.steps):
        reads, writes = (
            [_name(b, names) for b in unique(group) if b.space is not Space.REGISTER]
            for group in (step.reads, step.writes)
        )
        lines.append(f"{number}. {placed(step)}{' (in a branch)' * bool(step.guard)}")
        lines += [f"     {', '.join(reads)} -> {', '.join(writes)}"] * bool(reads or writes)
        if isinstance(step, Loop | ByRows):
            lines.append(textwrap.indent(_kernels(step.block, names), "    "))
    return "\n".join(lines)


def _memory(block: Block, names: dict[Buffer, str]) -> str:
    slots = [tenants for region in plan_memory(block).values() for tenants in region.slots]
    lines = [
        f"slot {number}: " + ", ".join(f"{_name(b, names)} ({render(size_in_bytes(b), repr)} bytes)" for b in tenants)
        for number, tenants in enumerate(slots)
    ]
    for step in block.steps:
        if isinstance(step, Loop | ByRows):
            lines += [f"in {placed(step)}:", textwrap.indent(_memory(step.block, names), "    ")]
    return "\n".join(lines)
