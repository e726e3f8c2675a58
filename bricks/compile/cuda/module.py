"""A schedule as CUDA source, with the calls that carry out each of its steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bricks.graph.sizes import Dim, Symbol, product

from ..ir import Block, ByRows, Kernel, Loop, Multiply, Routine, Step, View
from ..listing import summary
from ..printing.scope import C_TYPES, comment
from .kernels import TeamKernel
from .teams import Call, Sharing

COPIES = Symbol("copies")  # Of private buffers, in a step's main call.


class Calls(NamedTuple):
    main: Call
    in_order: Sequence[Call]


class Place(NamedTuple):
    """As an argument: the address at which a view starts."""

    view: View


def all_steps(block: Block) -> Iterator[Step]:
    for step in block.steps:
        yield step
        if isinstance(step, Loop | ByRows):
            yield from all_steps(step.block)


def matrix_strides(view: View) -> list[Dim]:
    """The strides by matrix, row and column of an operand of ``Multiply``."""
    batch = [stride for dim, stride in zip(view.dims[:-2], view.strides, strict=False) if dim != 1]
    return [batch[-1] if batch else 0, *view.strides[-2:]]


@dataclass
class Module:
    functions: dict[str, tuple[str, str]] = field(default_factory=dict)  # From each distinct body to a name and a note.
    entries: dict[tuple[str, int], str] = field(default_factory=dict)  # From a function and its arity to its kernel.
    persistent: dict[str, str] = field(default_factory=dict)  # From the rest of a definition to the kernel's name.
    calls: dict[Step, Calls] = field(default_factory=dict)

    def add(self, block: Block) -> None:
        outermost = set(block.steps)
        for step in all_steps(block):
            if isinstance(step, Kernel):
                self.calls[step] = self._kernel(step, step in outermost)
            elif isinstance(step, Multiply | Routine):
                call = _multiply(step) if isinstance(step, Multiply) else _routine(step)
                self.calls[step] = Calls(call, [call])
        for call in (call for calls in self.calls.values() for call in calls.in_order):
            self.entries.setdefault((call.function, len(call.arguments)), f"launch{len(self.entries)}")

    def _kernel(self, kernel: Kernel, outermost: bool) -> Calls:
        printer = TeamKernel(kernel, guards_updates=outermost)
        name, _ = self.functions.setdefault(printer.body(), (f"kernel{len(self.functions)}", comment(summary(kernel))))
        main = printer.call(name)
        before, after = [], []
        for stage in kernel.stages:
            if stage.target and stage.result:
                totals, count = stage.target.buffer, product(stage.result.dims)
                copies, span = (1, count) if totals.pitch == 0 else (COPIES.size, COPIES.size * totals.pitch)
                finish, arguments = f"finish_sum<{C_TYPES[stage.result.dtype]}>", (count, totals.pitch, copies)
                before.append(Call("clear", (totals, span), 1, span, Sharing.ANY))
                after.append(Call(finish, (stage.result, totals, *arguments), count, copies, Sharing.TEAM))
        return Calls(main, [*before, main, *after])

    def source(self) -> str:
        parts = ['#include "routines.h"\n']
        for body, (name, note) in self.functions.items():
            parts.append(f"{note}\nINLINE void {name}(const Word *arguments, const Team &team) {{\n{body}\n}}\n")
        for (function, arity), name in self.entries.items():
            body = (
                "    const Team team(blockIdx.x * BLOCK + threadIdx.x, lanes, spread, tasks);\n"
                f"    if (team.task < team.tasks) {function}(arguments, team);"
            )
            parts.append(_kernel_named(name, definition(["lanes", "spread", "tasks"], arity, body)))
        return "\n".join([*parts, *(_kernel_named(name, rest) for rest, name in self.persistent.items())])


def definition(leading: list[str], arity: int, body: str) -> str:
    """What follows a kernel's name. Every parameter is a word, and those after the leading ones are ``arguments``."""
    words = [f"a{position}" for position in range(arity)]
    parameters = ", ".join(f"Word {name}" for name in leading + words)
    return f"({parameters}) {{\n    const Word arguments[] = {{{', '.join(words) or 0}}};\n{body}\n}}\n"


def _kernel_named(name: str, rest: str) -> str:
    return f'extern "C" __global__ void __launch_bounds__(BLOCK) {name}{rest}'


def _multiply(step: Multiply) -> Call:
    (target,), batch, (m, k), n = step.writes, product(step.a.dims[:-2]), step.a.dims[-2:], step.b.dims[-1]
    operands: list[Any] = [word for view in (step.a, step.b) for word in (Place(view), *matrix_strides(view))]
    return Call(f"multiply<{C_TYPES[target.dtype]}>", (target, batch, m, n, k, *operands), batch * m, n, Sharing.ANY)


def _routine(step: Routine) -> Call:
    dims, axis = step.reads[0].dims, step.axis
    outer, length, inner = product(dims[:axis]), dims[axis], product(dims[axis + 1 :])
    sharing = Sharing.TEAM if step.name == "argsort" else Sharing.WARP if inner == 1 else Sharing.THREAD
    function = f"{step.name}<{C_TYPES[step.reads[0].dtype]}>"
    return Call(function, (*step.reads, *step.writes, outer, length, inner), outer * inner, length, sharing)
