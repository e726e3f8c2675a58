"""Printing a kernel's stages. A dialect supplies the loops over rows and columns, and reductions across lanes."""

from __future__ import annotations

from bricks.graph.dtypes import FLOATS
from bricks.graph.sizes import symbols_of

from ..ir import Kernel, Load, Phase, Space, Stage, depends_on, lookups, loop_index
from .expressions import ExpressionPrinter, Level, Value

# A longer sum along a row is kept in double precision.
SHORT_SUM = 4096


def along_row(stage: Stage, rank: int) -> bool:
    """Whether a stage combines all the elements of a row into one place, in a kernel with ``rank`` axes of rows."""
    if stage.target is None or stage.operator is None or len(stage.domain) <= rank:
        return False
    column, index = loop_index(rank), stage.target.index
    return column not in symbols_of(*index) and not any(depends_on(x.value, column) for x in lookups(*index))


class KernelPrinter(ExpressionPrinter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.written = set(kernel.writes)

    def loop(self, phase: Phase) -> None:
        """Write the loop along the row, around the statements of its level."""
        raise NotImplementedError

    def reduce(self, stage: Stage, value: Value, long_sum: bool) -> str:
        """Combine ``value`` along the row. Returns the result's expression, for use after the loop."""
        raise NotImplementedError

    def store(self, stage: Stage, target: Load, value: Value) -> None:
        """Add the statement that puts ``value`` into memory."""
        raise NotImplementedError

    def check(self, stage: Stage, value: Value, low: str, high: str) -> str:
        """The statement that reports a value outside its bounds."""
        raise NotImplementedError

    def row_indices(self) -> list[int]:
        """Work out the indices of ``row``, and return the axes that have one."""
        axes = [axis for axis in range(len(self.kernel.rows)) if axis not in self.kernel.merged]
        self.names |= {loop_index(axis): "0" for axis in self.kernel.merged}
        rest = "row"
        for axis in reversed(axes):
            self.names[loop_index(axis)] = name = f"i{axis}"
            extent = f"({self.size(self.kernel.rows[axis])})"
            self.write(f"i64 {name} = {rest}{f' % {extent}' * (axis != axes[0])};")
            rest += f" / {extent}"
        return axes

    def flush(self, lines: list[str]) -> None:
        for line in lines:
            self.write(line)
        lines.clear()

    def emit(self, statement: str) -> None:
        """Add a statement to the innermost loop of this phase."""
        self.statements[Level.ROW if self.column is None else Level.COLUMN].append(statement)

    def is_long_sum(self, stage: Stage, phase: Phase) -> bool:
        short = isinstance(phase.extent, int) and phase.extent <= SHORT_SUM
        adds = stage.value.dtype in FLOATS and getattr(stage.operator, "name", "") == "add"
        return adds and not short and along_row(stage, len(self.kernel.rows))

    def phase(self, phase: Phase) -> None:
        rank = len(self.kernel.rows)
        self.begin_phase(None if phase.extent is None else loop_index(rank))
        reduced = []
        for stage in phase.stages:
            value = self.value(stage.value)
            if stage.target is None:
                self.emit(self.check(stage, value, *(self.value(bound).text for bound in stage.bounds)))
            elif along_row(stage, rank):
                reduced.append((stage, stage.target, self.reduce(stage, value, self.is_long_sum(stage, phase))))
            else:
                self._write(stage, stage.target, value)
        self.flush(self.statements[Level.ROW])
        if phase.extent is not None:
            self.loop(phase)
            self.begin_phase(None)
            for stage, target, result in reduced:
                self._write(stage, target, self.define(result, target.dtype, Level.ROW))
            self.flush(self.statements[Level.ROW])

    def _write(self, stage: Stage, target: Load, value: Value) -> None:
        if not stage.accumulates and not stage.overwrites:
            self.stored[target.buffer] = (target.index, value)
        if target.buffer.space is not Space.REGISTER:
            self.store(stage, target, value)

    def assignment(self, stage: Stage, target: Load, text: str) -> str:
        """The statement that stores one element, or combines it with what is there."""
        place = self.element(target)
        if stage.accumulates and stage.operator:
            operands = [Value(x, target.dtype, Level.ROW) for x in (place, text)]
            text = self.code(stage.operator, operands, target.dtype, Level.ROW)
        return f"{place} = {text};"
