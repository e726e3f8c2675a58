"""The CUDA dialect of the kernel printer: a team's loop over its rows, whose lanes take the columns in turn.

Nothing is added atomically, so results are repeatable. Sums go to a copy for each team. Where rows may scatter into one
place, every task goes through all rows, and writes only the places that it owns.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from bricks.graph.arithmetic import abs_p, add_p, mul_p, neg_p, sub_p
from bricks.graph.dtypes import FLOATS, INTEGERS, ITEMSIZE
from bricks.graph.elementwise import Elementwise
from bricks.graph.sizes import Dim, ceil_divide, product

from ..ir import TASK, Kernel, Load, Mode, Phase, Stage, lookups
from ..printing.expressions import Level, Value, identity, literal
from ..printing.kernels import KernelPrinter, along_row
from ..printing.scope import C_TYPES, FRAME
from .teams import DEVICE_THREADS, Call, Sharing

# A task that sums across rows takes at least this many, and there are at most so many such tasks.
ROWS_PER_SUM, SUMMING_TASKS = 4, 512
# The same for the owners of a scatter's places.
ROWS_PER_OWNER, OWNERS = 8, 1024


def _sharing(kernel: Kernel) -> Sharing:
    rank = len(kernel.rows)
    crossing = [s for s in kernel.stages if s.accumulates and len(s.domain) > rank and not kernel.separates_columns(s)]
    if any(stage.target and lookups(*stage.target.index) and not along_row(stage, rank) for stage in crossing):
        return Sharing.THREAD
    one_row = product(kernel.rows) == 1
    waits = [stage for stage in crossing if not (one_row and stage.mode is Mode.SUM)]
    reduces = any(stage.mode is Mode.ROW for stage in kernel.stages)
    return Sharing.TEAM if len(kernel.phases) > 1 or waits or reduces else Sharing.ANY


class TeamKernel(KernelPrinter):
    def __init__(self, kernel: Kernel, guards_updates: bool) -> None:
        super().__init__(kernel)
        self.rows, self.sharing = product(kernel.rows), _sharing(kernel)
        self.colliding = [stage for stage in kernel.stages if stage.collides]
        self.names[TASK] = "team.number" if self.rows == 1 else "team.task"
        if guards_updates and any(stage.overwrites for stage in kernel.stages):
            self.write(f"if ({self.name(FRAME)}->failed) return;")
        with ExitStack() as loops:
            for opening in self._row_loops():
                loops.enter_context(self.nested(opening))
            self.row_indices()
            for phase in kernel.phases:
                self.phase(phase)
                if self.sharing is Sharing.TEAM:
                    self.write("team.sync();")
        self.declarations += self.statements[Level.KERNEL]

    def _row_loops(self) -> list[str]:
        rows, grain = self.size(self.rows), self.size(self.kernel.grain or 1)
        if self.colliding:
            return [f"for (i64 row = 0; row < {rows}; row++) {{"]
        if self.kernel.grain in (None, 1):
            return [f"for_rows(row, {rows}) {{"]
        return [
            f"for (i64 run = team.task; run * ({grain}) < {rows}; run += team.tasks) {{",
            f"for (i64 row = run * ({grain}); row < (run + 1) * ({grain}); row++) {{",
        ]

    def call(self, function: str) -> Call:
        kernel = self.kernel
        columns = kernel.phases[0].extent or 1
        pitches = [buffer.pitch for buffer in kernel.writes if buffer.pitch != 0]
        rows: Dim = self.rows
        tasks = DEVICE_THREADS
        if self.colliding:
            scatters = all(stage.target and lookups(*stage.target.index) for stage in self.colliding)
            elements = rows * columns if self.sharing is Sharing.THREAD else rows
            rows, tasks = ceil_divide(elements, ROWS_PER_OWNER), OWNERS if scatters and kernel.stages[0].domain else 1
        elif kernel.grain not in (None, 1):
            rows = ceil_divide(rows, kernel.grain or 1)
        elif rows != 1 and any(stage.mode is Mode.SUM and stage.kept == 0 for stage in kernel.stages):
            rows, tasks = ceil_divide(rows, ROWS_PER_SUM), SUMMING_TASKS
        return Call(function, self.arguments, rows, columns, self.sharing, pitches, tasks)

    def code(self, primitive: Elementwise, operands: Sequence[Value], dtype: str, level: Level) -> str:
        """Integers wrap round, as in NumPy. NVRTC promises that only of unsigned ones."""
        unsigned, x = "u64" if ITEMSIZE[dtype] == 8 else "u32", operands[0].text
        if dtype in INTEGERS and primitive is abs_p:
            return f"{x} < 0 ? 0 - ({unsigned}){x} : {x}"
        if dtype in INTEGERS and primitive in (add_p, sub_p, mul_p, neg_p):
            operands = [operand._replace(text=f"({unsigned}){operand.text}") for operand in operands]
        return super().code(primitive, operands, dtype, level)

    def cast(self, x: Value, dtype: str) -> str:
        """A GPU would make a NaN into 0, which is a valid index."""
        if x.dtype in FLOATS and dtype in ("int32", "int64"):
            return f"{x.text} == {x.text} ? {super().cast(x, dtype)} : {literal(np.iinfo(dtype).min, dtype)}"
        return super().cast(x, dtype)

    def loop(self, phase: Phase) -> None:
        with self.nested(f"for_columns(j, {self.size(phase.extent or 0)}) {{"):
            self.flush(self.statements[Level.COLUMN])

    def reduce(self, stage: Stage, value: Value, long_sum: bool) -> str:
        operator, dtype, partial = stage.operator, "float64" if long_sum else value.dtype, self.fresh("partial")
        assert operator is not None
        kind = C_TYPES[dtype]

        def combined(a: str, b: str) -> str:
            return self.code(operator, [Value(x, dtype, Level.COLUMN) for x in (a, b)], dtype, Level.COLUMN)

        self.statements[Level.ROW].append(f"{kind} {partial} = {identity(operator, dtype)};")
        self.emit(f"{partial} = {combined(partial, value.text)};")
        return f"across_lanes(team, {partial}, []({kind} a, {kind} b) -> {kind} {{ return {combined('a', 'b')}; }})"

    def store(self, stage: Stage, target: Load, value: Value) -> None:
        conditions = []
        if stage in self.colliding and (places := [i for i in target.index if lookups(i)]):
            owner = self.integer(sum(places), "int64")
            conditions.append(f"(u32){owner.text} % team.tasks == team.task")
        if self.column is None:
            conditions.append("team.lane == 0")
            if stage.overwrites:
                self.emit("team.sync();")  # The other lanes may not have read the old value yet.
        assignment = self.assignment(stage, target, value.text)
        self.emit(f"if ({' && '.join(conditions)}) {assignment}" if conditions else assignment)

    def check(self, stage: Stage, value: Value, low: str, high: str) -> str:
        x = value.text
        return f"if ({x} < {low} || {x} > {high}) fail({self.name(FRAME)}, {self.name(stage)}, {x}, {low}, {high});"
