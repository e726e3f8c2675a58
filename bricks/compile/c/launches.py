"""Printing the code that starts a kernel: how many tasks it is worth, its arguments, and its product."""

from __future__ import annotations

from toolz import unique

from bricks.graph.dtypes import ITEMSIZE
from bricks.graph.sizes import Dim, product, substitute

from ..ir import (
    THREADS,
    Axes,
    Buffer,
    Kernel,
    Load,
    Pack,
    Space,
    Stage,
    View,
    lookups,
    loop_index,
    merged_axes,
    stride_along,
)
from ..listing import summary
from ..memory import size_in_bytes
from ..printing.scope import C_TYPES, FRAME, Scope, comment
from ..shaping import position_of
from ..work import PRODUCT_SPEED, work_of
from .kernels import VectorKernel
from .module import Library, Module


def _in_rows(place: Load, kernel: Kernel) -> tuple[Dim, Dim] | None:
    """Where an access starts and how far apart its rows are, if it runs over a product's rows and columns."""
    axes = [loop_index(axis) for axis in range(len(kernel.rows) + 1) if axis not in kernel.merged]
    position = position_of(place)
    *row, column = (stride_along(position, axis) for axis in axes)
    if column != 1 or len(row) > 1 or None in row or lookups(position) or place.buffer.space is Space.REGISTER:
        return None
    start = substitute(position, {loop_index(axis): 0 for axis in range(len(kernel.rows) + 1)})
    return start, (row[0] or 0 if row else 0)


class LaunchPrinter(Scope):
    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module = module
        self.upcoming: dict[Kernel, str] = {}

    def name(self, thing: object) -> str:
        if thing not in self.names:
            if isinstance(thing, Stage):
                self.module.checks.append(thing)
                self.names[thing] = str(len(self.module.checks) - 1)
            elif isinstance(thing, Buffer) and thing.space in (Space.INPUT, Space.FIXED):
                self.names[thing] = f"({C_TYPES[thing.dtype]} *){self.bound(thing)}"
            elif isinstance(thing, Buffer) and thing.space is Space.WINDOW:
                self.names[thing] = f"({self.address(*thing.source)})"
        return super().name(thing)

    def bound(self, thing: object) -> str:
        """An entry of the table of pointers that Python fills in."""
        return f"{self.name(FRAME)}->pointers[{self.module.pointers.setdefault(thing, len(self.module.pointers))}]"

    def integers(self, sizes: list[Dim] | tuple[Dim, ...]) -> str:
        return f"(i64[]){{{', '.join(map(self.size, sizes)) or 0}}}"

    def tasks(self, work: Dim, pieces: str) -> None:
        self.write(
            f"const i64 tasks = tasks_for(({self.real(work)}) / {PRODUCT_SPEED}, {pieces}, {self.name(THREADS)});"
        )

    def kernel(self, kernel: Kernel) -> None:
        rows, columns = product(kernel.rows), kernel.phases[0].extent or 0
        if kernel.product:
            pieces = self.size(rows * columns)
        elif kernel.grain is None:
            pieces = f"({self.size(columns)}) / 16"
        else:
            pieces = (
                self.size(rows) if kernel.grain == 1 else f"floor_divide({self.size(rows)}, {self.size(kernel.grain)})"
            )
        sums = [
            (stage.target.buffer, stage.recent, stage.result)
            for stage in kernel.stages
            if stage.target and stage.result
        ]
        drained = {stage.writes[0] for stage in kernel.stages if stage.run is not None}
        with self.nested("{ " + comment(summary(kernel))):
            self.tasks(work_of(kernel), pieces)
            for buffer in (buffer for totals, recent, _ in sums for buffer in (totals, recent) if buffer):
                count = f"tasks * ({self.size(buffer.pitch)})"
                self.write(f"__builtin_memset({self.name(buffer)}, 0, ({count}) * {ITEMSIZE[buffer.dtype]});")
            if kernel.product:
                self.product(kernel)
            else:
                shape = ", ".join(map(self.size, (rows, kernel.grain or 0, columns)))
                self.write(f"launch({self.name(FRAME)}, {self.call(kernel)}, {shape}, tasks);")
            for stage in kernel.stages:
                if stage.run is not None and stage.result:
                    size = self.size(size_in_bytes(stage.result))
                    self.write(f"if (!({self.size(rows)})) __builtin_memset({self.name(stage.result)}, 0, {size});")
            for totals, recent, result in (entry for entry in sums if entry[0] not in drained):
                places = ", ".join(self.name(buffer) if buffer else "0" for buffer in (result, totals, recent))
                sizes = f"{self.size(product(result.dims))}, {self.size(totals.pitch)}"
                self.write(f"finish_sum_{C_TYPES[result.dtype]}({places}, {sizes}, tasks);")
            if kernel.can_fail:
                self.write("if (frame->failed) return;")

    def call(self, kernel: Kernel) -> str:
        """The kernel's function and its arguments."""
        printer = VectorKernel(kernel)
        function = self.module.define("kernel", comment(summary(kernel)), printer.body())
        return f"{function}, (Word[]){self.words(printer.arguments)}"

    def routine(self, name: str, dtype: str, nested: bool = False) -> str:
        return f"((Multiply *){self.bound(Library(name, dtype, nested))})(frame->runtime, &(Product){{"

    def product(self, kernel: Kernel) -> None:
        assert kernel.product is not None
        a, b = kernel.product.a, kernel.product.b
        batch = [size for axis in zip(a.dims[:-2], a.strides, b.strides, strict=False) for size in axis]
        sizes = ", ".join(map(self.size, (a.dims[-2], b.dims[-1], a.dims[-1])))
        with self.nested(self.routine("multiply", kernel.product.dtype, bool(a.nested)), "});"):
            self.write(f"{sizes}, tasks, {self.matrix(a)}, {self.matrix(b)}, {int(b.buffer.packed)},")
            self.write(f"{len(batch) // 3}, {self.integers(batch)},")
            first, *others = kernel.stages
            if kernel.folds_product:
                self.fold(first, a.dims[-2])
            elif not others and first.target and (plain := _in_rows(first.target, kernel)):
                self.write(f"{self.address(first.target.buffer, plain[0])}, {self.size(plain[1])},")
            else:
                self.write(f".epilogue = {self.call(kernel)},")
            if a.nested:
                self.write(f".a_rows = {self.axes(a.nested[0])}, .a_columns = {self.axes(a.nested[1])},")
            if not kernel.folds_product and (operands := self.operands(kernel)):
                self.write(f".operand_count = {len(operands)}, .operands = (Operand[]){{{', '.join(operands)}}},")
            if upcoming := self.upcoming.get(kernel):
                self.write(upcoming)
            if b.buffer.packed:
                self.write(".backwards = done % 2,")

    def axes(self, axes: Axes) -> str:
        return f"{{{len(axes)}, {self.integers([size for axis in axes for size in axis])}}}"

    def fold(self, stage: Stage, rows: Dim) -> None:
        assert stage.target is not None
        indices, position = [loop_index(axis) for axis in range(len(stage.domain))], position_of(stage.target)
        axes = [(length, stride_along(position, i) or 0) for length, i in zip(stage.domain, indices, strict=True)]
        split = next(count for count in range(len(axes) + 1) if product(stage.domain[:count]) == rows)
        start = self.address(stage.target.buffer, substitute(position, dict.fromkeys(indices, 0)))
        self.write(f"{start}, .grain = {self.size(product(stage.domain[min(stage.kept, split) : split]))},")
        self.write(f".c_rows = {self.axes(merged_axes(axes[:split]))},")
        self.write(f".c_columns = {self.axes(merged_axes(axes[split:]))},")

    def operands(self, kernel: Kernel) -> list[str]:
        places = [
            place
            for stage in kernel.stages
            for place in (*stage.loads, stage.target)
            if place and not place.buffer.pitch
        ]
        found = ((place.buffer, *rows) for place in places if (rows := _in_rows(place, kernel)) and rows[1] != 0)
        return [
            f"{{{self.address(b, start)}, {self.size(stride)}, {ITEMSIZE[b.dtype]}}}"
            for b, start, stride in unique(found)
        ]

    def pack(self, step: Pack) -> None:
        depth, width = step.source.dims
        with self.nested("{ /* pack */"):
            self.tasks(depth * width * 4 * PRODUCT_SPEED, f"({self.size(width)}) / 64")
            with self.nested(self.routine("pack", step.source.buffer.dtype), "});"):
                self.write(f".n = {self.size(width)}, .k = {self.size(depth)}, .tasks = tasks,")
                self.write(f".b = {self.matrix(step.source)}, .c = {self.name(step.writes[0])}")

    def matrix(self, view: View) -> str:
        strides = ", ".join(map(self.size, view.strides[-2:]))
        return f"{{{self.address(view.buffer, view.offset)}, {strides}}}"
