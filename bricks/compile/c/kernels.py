"""Printing a kernel: the loop over its rows, and a vector loop for each phase."""

from __future__ import annotations

from bricks.graph.dtypes import FLOATS, ITEMSIZE
from bricks.graph.sizes import Dim, product, symbols_of

from ..ir import TASK, Apply, Kernel, Load, Mode, Phase, Space, Stage, depends_on, lookups, loop_index
from ..lower import identity_of
from .expressions import ExpressionPrinter, Level, Value, literal
from .scope import C_TYPES, FRAME

# A longer sum is added up in blocks of this many elements, whose totals are kept in double precision.
SUM_BLOCK = 4096
# The same for a sum across rows.
SUM_ROWS = 128
# What an operation costs beside an addition, for deciding how many threads a kernel is worth.
FUNCTION_COST = 12


def print_kernel(kernel: Kernel) -> KernelPrinter:
    printer = KernelPrinter(kernel)
    printer.print()
    return printer


def work_per_row(kernel: Kernel) -> Dim:
    """Roughly the time that a row takes, counted in additions of single elements within a vector."""

    def cost(stage: Stage) -> int:
        calls = [
            x for x in stage.expressions if isinstance(x, Apply) and "({0}" in x.primitive.code.removeprefix("where(")
        ]
        return 2 + len(stage.expressions) + FUNCTION_COST * len(calls)

    return sum(
        (16 if phase.extent is None else phase.extent + 16) * sum(map(cost, phase.stages)) for phase in kernel.phases
    )


class KernelPrinter(ExpressionPrinter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.written = set(kernel.writes)
        self.names[TASK] = "part->task"
        self.before_loop: list[str] = []
        self.after_loop: list[str] = []
        self.blocked = False

    def print(self) -> None:
        kernel = self.kernel
        with self.nested("for (i64 row = part->row_begin, rows = part->row_end; row < rows; row++) {"):
            self._row_indices()
            if kernel.product:
                kind = C_TYPES[kernel.product.dtype]
                self.write(
                    f"const {kind} *tile = ({kind} *)part->tile + (row - part->row_begin) * part->tile_stride - begin;"
                )
            for phase in kernel.phases:
                self._phase(phase)
            for stage in kernel.stages:
                self._flush_sum(stage)
        if kernel.product or kernel.grain is None:
            self.declarations.append("const i64 begin = part->column_begin, end = part->column_end;")
        self.declarations += self.statements[Level.KERNEL]

    def _row_indices(self) -> None:
        axes = [axis for axis in range(len(self.kernel.rows)) if axis not in self.kernel.merged]
        self.names |= {loop_index(axis): "0" for axis in self.kernel.merged}
        rest = "row"
        for axis in reversed(axes):
            self.names[loop_index(axis)] = name = f"i{axis}"
            extent = f"({self.size(self.kernel.rows[axis])})"
            self.write(f"const i64 {name} = {rest}{f' % {extent}' * (axis != axes[0])};")
            rest += f" / {extent}"

    def _flush_sum(self, stage: Stage) -> None:
        if stage.recent and stage.target:
            totals, due = stage.target.buffer, self.fresh("due")
            period = self.size(SUM_ROWS * product([dim for dim in totals.dims if dim != 1][:-1]))
            self.statements[Level.KERNEL].append(f"i64 {due} = {period} - part->row_begin % larger({period}, 1);")
            places = ", ".join(self.address(buffer, buffer.offset) for buffer in (totals, stage.recent))
            self.write(f"if (!--{due}) flush_sum({places}, {self.size(product(totals.dims))}), {due} = {period};")

    def _flush(self, lines: list[str]) -> None:
        for line in lines:
            self.write(line)
        lines.clear()

    def _phase(self, phase: Phase) -> None:
        column = None if phase.extent is None else loop_index(len(self.kernel.rows))
        self.begin_phase(column, self._width(phase))
        short = isinstance(phase.extent, int) and phase.extent <= SUM_BLOCK
        self.blocked = not short and any(self._sums_along_row(stage) for stage in phase.stages)
        results = [(stage, self._stage(stage)) for stage in phase.stages]
        self._flush(self.statements[Level.ROW])
        if phase.extent is None:
            return
        whole = not self.kernel.product and self.kernel.grain is not None
        begin, end = ("0", self.size(phase.extent)) if whole else ("begin", "end")
        if self.blocked:
            with self.nested(f"for (i64 block = {begin}; block < {end}; block += {SUM_BLOCK}) {{"):
                self._loop("block", f"smaller(block + {SUM_BLOCK}, {end})")
        else:
            self._loop(begin, end)
        self.begin_phase(None, self.width)
        for stage, result in results:
            if result and stage.target:
                self._write(stage, stage.target, self.define(result, stage.target.dtype, Level.ROW))
        self._flush(self.statements[Level.ROW])

    def _loop(self, begin: str, end: str) -> None:
        self._flush(self.before_loop)
        with self.nested(f"for_vectors({self.width}, {begin}, {end}, {{", "});"):
            self._flush(self.statements[Level.VECTOR])
        self._flush(self.after_loop)

    def _width(self, phase: Phase) -> str:
        """Half as many lanes, if any 8-byte value varies along the row or is reduced or stored along it."""
        column = loop_index(len(self.kernel.rows))
        wide = [x for stage in phase.stages for x in stage.expressions if ITEMSIZE[x.dtype] == 8]
        along_row = any(ITEMSIZE[stage.value.dtype] == 8 and stage.mode is not Mode.CHECK for stage in phase.stages)
        return "h" if along_row or any(depends_on(x, column) for x in wide) else "v"

    def _along_row(self, stage: Stage) -> bool:
        """Whether all the elements of a row go to the same place."""
        if self.column is None or stage.target is None or stage.operator is None:
            return False
        indices = [lookup.value for lookup in lookups(*stage.target.index)]
        return self.column not in symbols_of(*stage.target.index) and not any(
            depends_on(x, self.column) for x in indices
        )

    def _sums_along_row(self, stage: Stage) -> bool:
        return self._along_row(stage) and stage.value.dtype in FLOATS and getattr(stage.operator, "name", "") == "add"

    def _stage(self, stage: Stage) -> str | None:
        """Print a stage. One that reduces along the row returns its result, to be written after the loop."""
        value = self.value(stage.value)
        if stage.target is None:
            self._check(stage, value)
        elif self._along_row(stage):
            return self._reduce(stage, value)
        else:
            self._write(stage, stage.target, value)
        return None

    def _reduce(self, stage: Stage, value: Value) -> str:
        assert stage.operator is not None
        dtype, kind, partial = value.dtype, self.type_of(value.dtype), self.fresh("partial")
        identity = literal(identity_of(stage.operator.name, dtype), dtype)

        def combined(a: str, b: str) -> str:
            assert stage.operator is not None
            return self.code(stage.operator, [Value(x, dtype, Level.VECTOR) for x in (a, b)], dtype, Level.VECTOR)

        used = self.define(
            f"only_first({kind}, {self.width}, n, {self.vector(value)}, {identity})", dtype, Level.VECTOR
        )
        self.before_loop.append(f"{kind} {partial} = splat({kind}, {identity});")
        self.statements[Level.VECTOR].append(f"{partial} = {combined(partial, used.text)};")
        result = f"across_lanes({kind}, {self.width}, {partial}, {combined('a', 'b')})"
        if not self.blocked:
            return result
        if not self._sums_along_row(stage):
            self.statements[Level.ROW].append(self.before_loop.pop())
            return result
        total = self.fresh("total")
        self.statements[Level.ROW].append(f"f64 {total} = 0;")
        self.after_loop.append(f"{total} += {result};")
        return total

    def _write(self, stage: Stage, target: Load, value: Value) -> None:
        accumulates = stage.mode in (Mode.SUM, Mode.ACCUMULATE)
        target = Load(stage.recent, target.index) if stage.recent else target
        if not accumulates and not stage.overwrites:
            self.stored[target.buffer] = (target.index, value)
        if target.buffer.space is Space.REGISTER:
            return
        operator = stage.operator if accumulates else None

        def assignment(text: str) -> str:
            place = self.element(target)
            operands = [Value(x, target.dtype, Level.ROW) for x in (place, text)]
            return f"{place} = {self.code(operator, operands, target.dtype, Level.ROW) if operator else text};"

        if self.column is None:
            self.statements[Level.ROW].append(assignment(value.text))
            return
        kind, vector, address = C_TYPES[value.dtype] + self.width, self.vector(value), self.contiguous_address(target)
        if address is None:
            lane = self.lane(value) + " & 1" * (value.dtype == "bool")
            line = f"for (i64 l = 0; l < n; l++) {assignment(lane)}"
        elif stage.mode is Mode.SUM and not stage.recent:
            line = f"add_{kind}({address}, {vector}, n);"
        else:
            if operator:
                vector = self.apply(operator, [self.load(target), value], value.dtype).text
            # A task's own row has room for whole vectors, and a load waits much less for a whole store.
            padded = (
                not accumulates
                and target.buffer.pitch != 0
                and target.index[-1] == self.column.size
                and self._sole_writer(target)
            )
            vector = f"convert({vector} & 1, {kind})" if value.dtype == "bool" else vector
            line = f"store({kind}, {address}, {vector}, {f'LANES_{self.width}' if padded else 'n'});"
        self.statements[Level.VECTOR].append(line)

    def _sole_writer(self, target: Load) -> bool:
        return sum(target.buffer in stage.writes for stage in self.kernel.stages) == 1

    def _check(self, stage: Stage, value: Value) -> None:
        low, high = (self.value(bound).text for bound in stage.bounds)
        frame, x = self.name(FRAME), self.lane(value)
        report = (
            f"if ({x} < {low} || {x} > {high}) {frame}->runtime->fail({frame}, {self.name(stage)}, {x}, {low}, {high});"
        )
        if value.level is Level.VECTOR:
            outside = f"convert(({value.text} < {low}) | ({value.text} > {high}), mask{self.width})"
            any_outside = f"across_lanes(mask{self.width}, {self.width}, {outside}, a | b)"
            report = f"if (__builtin_expect({any_outside}, 0)) for (i64 l = 0; l < n; l++) {report}"
        self.statements[Level.ROW if self.column is None else Level.VECTOR].append(report)
