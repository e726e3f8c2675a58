"""A small recurrence as one kernel: a block takes one row of the batch through every step, with no launch between."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from bricks.graph.sizes import Dim, Size, substitute, symbols_of, value_of

from ..ir import WORKER, Buffer, ByRows, Kernel, Loop, Multiply, Routine, Space, Step
from ..memory import plan_memory
from ..printing.scope import C_TYPES, Scope
from ..work import work_of_block
from .module import COPIES, Module, Place, all_steps, definition
from .teams import BLOCK, WARP, Call, Teams, form_teams

WARPS = BLOCK // WARP
# Beyond this many multiply-adds a step for one block, launching each step across the device is taken to be quicker.
MAX_WORK = 1 << 18
# Teams are formed when the kernel is printed, as if each open size were this.
OPEN_SIZE = 1024


@dataclass(frozen=True)
class Offset:
    """As an argument: where a slot starts in a block's own memory."""

    slot: int


def can_persist(step: Step) -> bool:
    """Whether this is a loop that never needs the host."""
    return isinstance(step, Loop | ByRows) and all(
        isinstance(inner, Kernel | Multiply | Routine | Loop) for inner in all_steps(step.block)
    )


class Persistent(Scope):
    """The kernel for a loop. Its inner buffers lie in ``slots``, at offsets that are among its ``arguments``."""

    def __init__(self, module: Module, step: Loop | ByRows) -> None:
        super().__init__()
        self.module = module
        self.slots: list[list[Buffer]] = []
        self.one_row: dict[Any, Dim] = {step.count: 1} if isinstance(step, ByRows) else {}
        self.slot_of: dict[Buffer, int] = {}
        loops = [step] if isinstance(step, Loop) else [x for x in step.block.steps if isinstance(x, Loop)]
        self.work = substitute(sum(work_of_block(loop.block) for loop in loops), self.one_row)
        self.write("DYNAMIC_SHARED(Word, on_chip);")
        self.write("char *const local = spill ? (char *)spill + blockIdx.x * local_bytes : (char *)on_chip;")
        if isinstance(step, ByRows):
            self.names |= {step.first: "first", step.count: "1", WORKER: "(i64)blockIdx.x"}
            with self.nested(f"for (i64 first = blockIdx.x; first < {self.name(step.rows)}; first += gridDim.x) {{"):
                self._block(step)
        else:
            self._loop(step)
        rest = definition(["spill", "local_bytes"], len(self.arguments), self.body())
        self.entry = module.persistent.setdefault(rest, f"persistent{len(module.persistent)}")

    def name(self, thing: Any) -> str:
        if isinstance(thing, Place):
            return f"({self.address(thing.view.buffer, thing.view.offset)})"
        if isinstance(thing, int | Size):
            return self.size(thing)
        if isinstance(thing, Buffer) and thing.space is Space.WINDOW:
            return f"({self.address(*thing.source)})"
        if isinstance(thing, Buffer) and thing in self.slot_of:
            return f"(({C_TYPES[thing.dtype]} *)(local + {super().name(Offset(self.slot_of[thing]))}))"
        return super().name(thing)

    def is_pointer(self, thing: Any) -> bool:
        return isinstance(thing, Place) or super().is_pointer(thing)

    def _block(self, owner: Loop | ByRows) -> None:
        for region in plan_memory(owner.block).values():
            for tenants in region.slots:
                self.slot_of |= dict.fromkeys(tenants, len(self.slots))
                self.slots.append(tenants)
        for step in owner.block.steps:
            with self.nested(f"if ({self.condition(step.guard)}) {{") if step.guard else nullcontext():
                if isinstance(step, Loop):
                    self._loop(step)
                else:
                    main, calls = self.module.calls[step]
                    copies = self._teams(main, 1).copies
                    self.names[COPIES] = str(copies)
                    for call in calls:
                        self._call(call, copies)

    def _loop(self, loop: Loop) -> None:
        done, length = f"done{len(self.lines)}", self.size(loop.length)
        self.names[loop.step] = f"({length} - {done})" if loop.reverse else f"({done} - 1)"
        self.write(f"i64 {done} = 0;")
        with self.nested(f"while ({done} < {length}) {{"):
            self.write(f"{done}++;")
            self._block(loop)
            if loop.stop:
                self.write(f"if (__syncthreads_or(*{self.name(loop.stop)})) break;")
        if loop.steps:
            self.write(f"if (threadIdx.x == 0) *{self.name(loop.steps)} = {done};")
            self.write("__syncthreads();")

    def _teams(self, call: Call, copies: int) -> Teams:
        def value(size: Dim) -> int:
            return value_of(size, dict.fromkeys(symbols_of(size), OPEN_SIZE) | self.one_row | {COPIES: copies})

        return form_teams(call, value, BLOCK, lambda pitch: WARPS)

    def _call(self, call: Call, copies: int) -> None:
        lanes, spread, tasks, _ = self._teams(call, copies)
        with self.nested("{"):
            self.write(f"const Word words[] = {self.words(call.arguments)};")
            self.write(f"const Team team(threadIdx.x, {lanes}, {spread}, {max(tasks, 1)});")
            self.write(f"if (team.task < team.tasks) {call.function}(words, team);")
            self.write("__syncthreads();")
