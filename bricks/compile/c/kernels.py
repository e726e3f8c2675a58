"""The C dialect of the kernel printer: a task's loop over its rows, and a vector loop for each phase."""

from __future__ import annotations

from contextlib import ExitStack

from bricks.graph.dtypes import ITEMSIZE
from bricks.graph.sizes import as_symbol, product

from ..ir import TASK, Kernel, Load, Lookup, Mode, Phase, Space, Stage, depends_on, lookups, loop_index
from ..printing.expressions import Level, Value, identity
from ..printing.kernels import SHORT_SUM, KernelPrinter
from ..printing.scope import C_TYPES, FRAME
from ..shaping import position_of
from .vectors import VectorPrinter

# A sum across rows adds up this many in single precision, before they go to its total.
SUM_ROWS = 128
# Rows that indices pick from a table of this many elements or more are fetched so many rows ahead.
CACHED_ELEMENTS, ROWS_AHEAD = 1 << 17, 8


class VectorKernel(KernelPrinter, VectorPrinter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.names[TASK] = "part->task"
        self.before_loop: list[str] = []
        self.after_loop: list[str] = []
        with ExitStack() as loops:
            self._open_rows(loops)
            if kernel.product:
                kind = C_TYPES[kernel.product.dtype]
                self.write(
                    f"const {kind} *tile = ({kind} *)part->tile + (row - part->row_begin) * part->tile_stride - begin;"
                )
            if kernel.rows and not kernel.product:
                self._fetch_rows_ahead()
            for phase in kernel.phases:
                self.width = self._width(phase)
                self.phase(phase)
            for stage in kernel.stages:
                self._flush_sum(stage)
        if kernel.product and isinstance(width := kernel.phases[0].extent, int):
            # The columns of one panel always come together, so their loop has a known length.
            whole = f"{width} <= PANEL_COLUMNS({C_TYPES[kernel.product.dtype]})"
            self.declarations.append(
                f"const i64 begin = {whole} ? 0 : part->column_begin, end = {whole} ? {width} : part->column_end;"
            )
        elif kernel.product or kernel.grain is None:
            self.declarations.append("const i64 begin = part->column_begin, end = part->column_end;")
        self.declarations += self.statements[Level.KERNEL]

    def _open_rows(self, loops: ExitStack) -> None:
        """Rows over several axes take divisions to tell apart, so that is done once for each run of the last."""
        several = len(self.kernel.rows) - len(self.kernel.merged & set(range(len(self.kernel.rows)))) > 1
        opening = f"for (i64 row = part->row_begin, rows = part->row_end; row < rows;{' row++' * (not several)}) {{"
        loops.enter_context(self.nested(opening))
        axes = self.row_indices()
        if several:
            index, length = f"i{axes[-1]}", self.size(self.kernel.rows[axes[-1]])
            run = f"for (const i64 stop = smaller(rows, row + {length} - {index}); row < stop; row++, {index}++) {{"
            loops.enter_context(self.nested(run))

    def _fetch_rows_ahead(self) -> None:
        """The processor cannot guess which rows of a large table come next, but the indices say so."""
        column = loop_index(len(self.kernel.rows))
        places = (place for stage in self.kernel.stages for place in (*stage.loads, stage.target) if place)
        for table, first in dict.fromkeys((place.buffer, place.index[0]) for place in places if place.index):
            found, small = as_symbol(first), isinstance(table.elements, int) and table.elements < CACHED_ELEMENTS
            if small or not isinstance(found, Lookup) or not isinstance(index := found.value, Load):
                continue
            if index.buffer in self.written or index.buffer.space is Space.WINDOW or lookups(*index.index):
                continue
            if len(table.dims) == 2 and table.strides[1] == 1 and not depends_on(index, column):
                later = (
                    f"smaller({self.size(position_of(index))} + {ROWS_AHEAD}, {self.size(index.buffer.elements - 1)})"
                )
                start = f"{self.name(table)} + {self.name(index.buffer)}[{later}] * ({self.size(table.strides[0])})"
                bounds = "begin, end" if self.kernel.grain is None else f"0, {self.size(table.dims[1])}"
                self.write(f"fetch_row({start}, {bounds});")

    def _flush_sum(self, stage: Stage) -> None:
        if stage.run is not None and stage.target and stage.result:
            totals, due, run = stage.target.buffer, self.fresh("due"), self.size(stage.run)
            count = self.size(product(totals.dims))
            self.statements[Level.KERNEL].append(f"i64 {due} = {run};")
            part = f"{self.name(stage.result)} + row / ({run}) * ({count})"
            drain = f"drain_sum_{C_TYPES[stage.result.dtype]}({part}, {self.address(totals, totals.offset)}, {count})"
            self.write(f"if (!--{due}) {drain}, {due} = {run};")
        if stage.recent and stage.target:
            totals, due = stage.target.buffer, self.fresh("due")
            period = self.size(SUM_ROWS * product([dim for dim in totals.dims if dim != 1][:-1]))
            self.statements[Level.KERNEL].append(f"i64 {due} = {period} - part->row_begin % larger({period}, 1);")
            places = ", ".join(self.address(buffer, buffer.offset) for buffer in (totals, stage.recent))
            self.write(f"if (!--{due}) flush_sum({places}, {self.size(product(totals.dims))}), {due} = {period};")

    def _width(self, phase: Phase) -> str:
        """Half as many lanes, if any 8-byte value varies along the row or is reduced or stored along it."""
        column = loop_index(len(self.kernel.rows))
        wide = [x for stage in phase.stages for x in stage.expressions if ITEMSIZE[x.dtype] == 8]
        along_row = any(ITEMSIZE[stage.value.dtype] == 8 and stage.mode is not Mode.CHECK for stage in phase.stages)
        return "h" if along_row or any(depends_on(x, column) for x in wide) else "v"

    def loop(self, phase: Phase) -> None:
        whole = not self.kernel.product and self.kernel.grain is not None
        begin, end = ("0", self.size(phase.extent or 0)) if whole else ("begin", "end")
        if self.after_loop:
            with self.nested(f"for (i64 block = {begin}; block < {end}; block += {SHORT_SUM}) {{"):
                self._vector_loop("block", f"smaller(block + {SHORT_SUM}, {end})")
        else:
            self._vector_loop(begin, end)

    def _vector_loop(self, begin: str, end: str) -> None:
        self.flush(self.before_loop)
        with self.nested(f"for_vectors({self.width}, {begin}, {end}, {{", "});"):
            self.flush(self.statements[Level.COLUMN])
        self.flush(self.after_loop)

    def reduce(self, stage: Stage, value: Value, long_sum: bool) -> str:
        """A long sum is added up in blocks, whose totals are kept in double precision."""
        operator, dtype, kind, partial = stage.operator, value.dtype, self.type_of(value.dtype), self.fresh("partial")
        assert operator is not None
        start = identity(operator, dtype)

        def combined(a: str, b: str) -> str:
            return self.code(operator, [Value(x, dtype, Level.COLUMN) for x in (a, b)], dtype, Level.COLUMN)

        used = self.define(f"only_first({kind}, {self.width}, n, {self.vector(value)}, {start})", dtype, Level.COLUMN)
        (self.before_loop if long_sum else self.statements[Level.ROW]).append(
            f"{kind} {partial} = splat({kind}, {start});"
        )
        self.emit(f"{partial} = {combined(partial, used.text)};")
        result = f"across_lanes({kind}, {self.width}, {partial}, {combined('a', 'b')})"
        if not long_sum:
            return result
        total = self.fresh("total")
        self.statements[Level.ROW].append(f"f64 {total} = 0;")
        self.after_loop.append(f"{total} += {result};")
        return total

    def store(self, stage: Stage, target: Load, value: Value) -> None:
        target = Load(stage.recent, target.index) if stage.recent else target
        if self.column is None:
            return self.emit(self.assignment(stage, target, value.text))
        kind, vector, address = C_TYPES[value.dtype] + self.width, self.vector(value), self.contiguous_address(target)
        if address is None:
            lane = self.lane(value) + " & 1" * (value.dtype == "bool")
            return self.emit(f"for (i64 l = 0; l < n; l++) {self.assignment(stage, target, lane)}")
        if stage.mode is Mode.SUM and not stage.recent:
            return self.emit(f"add_{kind}({address}, {vector}, n);")
        # A task's own row has room for whole vectors, and a load waits much less for a whole store.
        padded = (
            target.buffer.pitch != 0
            and target.index[-1] == self.column.size
            and (target.buffer.dims[-1] == product(target.buffer.dims) if stage.recent else self._sole_writer(stage))
        )
        lanes = f"LANES_{self.width}" if padded else "n"
        if stage.recent:
            vector = f"load({kind}, {address}, {lanes}) + only_first({kind}, {self.width}, n, {vector}, 0)"
        elif stage.accumulates and stage.operator:
            vector = self.apply(stage.operator, [self.load(target), value], value.dtype).text
        vector = f"convert({vector} & 1, {kind})" if value.dtype == "bool" else vector
        self.emit(f"store({kind}, {address}, {vector}, {lanes});")

    def _sole_writer(self, stage: Stage) -> bool:
        return not stage.accumulates and sum(stage.writes[0] in other.writes for other in self.kernel.stages) == 1

    def check(self, stage: Stage, value: Value, low: str, high: str) -> str:
        frame, x = self.name(FRAME), self.lane(value)
        fail = f"{frame}->runtime->fail({frame}, {self.name(stage)}, {x}, {low}, {high})"
        report = f"if ({x} < {low} || {x} > {high}) {fail};"
        if value.level < Level.COLUMN:
            return report
        outside = f"convert(({value.text} < {low}) | ({value.text} > {high}), mask{self.width})"
        any_outside = f"across_lanes(mask{self.width}, {self.width}, {outside}, a | b)"
        return f"if (__builtin_expect({any_outside}, 0)) for (i64 l = 0; l < n; l++) {report}"
