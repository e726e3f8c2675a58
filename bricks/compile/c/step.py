"""Printing a whole schedule: the one function that a call runs, and the kernels that it launches."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from bricks.graph.node import Requirement
from bricks.graph.sizes import Dim, Symbol, as_symbol, product, substitute

from ..ir import (
    THREADS,
    Block,
    Buffer,
    External,
    Kernel,
    Measure,
    Require,
    Routine,
    Space,
    Stage,
    Step,
    View,
    loop_index,
    stride_along,
)
from ..listing import summary
from ..memory import Region, plan_memory, size_in_bytes
from ..shaping import position_of
from .kernels import print_kernel, work_per_row
from .scope import C_TYPES, FRAME, Scope, comment

# How many multiply-adds of a product take as long as one simple operation of a loop, with its loads and stores.
PRODUCT_SPEED = 3


@dataclass(frozen=True)
class Library:
    """A routine of the runtime that is built on first need, such as the product for one element type."""

    dtype: str


@dataclass
class Module:
    """Generated C, and the tables through which it refers to Python's objects."""

    kernels: dict[str, str] = field(default_factory=dict)  # The name of each distinct body.
    notes: dict[str, str] = field(default_factory=dict)
    step: str = ""
    pointers: list[Any] = field(default_factory=list)
    measured: list[Symbol] = field(default_factory=list)
    checks: list[Stage | Requirement | int] = field(default_factory=list)  # An integer stands for an input's shape.
    externals: list[External] = field(default_factory=list)
    timed: list[Step] = field(default_factory=list)
    arenas: int = 0

    def sources(self, parts: int = 1) -> list[str]:
        """The program as this many files, which can be compiled side by side."""
        files = ['#include "functions.h"\n#include "lines.h"\n'] * parts
        files[0] += "\n" + "".join(f"Kernel {name};\n" for name in self.kernels.values()) + self.step
        for body, name in self.kernels.items():
            shortest = min(range(parts), key=lambda part: len(files[part]))
            files[shortest] += (
                f"\n{self.notes[name]}\nvoid {name}(const Word *arguments, const Part *part) {{\n{body}\n}}\n"
            )
        return files


def print_module(block: Block, profile: bool) -> Module:
    printer = StepPrinter(Module(pointers=list(block.inputs)), profile)
    printer.bind_inputs(block.inputs)
    printer.block(block)
    printer.module.step = f"\nEXPORT STRAIGHT_LINE void step(Frame *frame) {{\n{printer.body()}\n}}\n"
    return printer.module


class StepPrinter(Scope):
    def __init__(self, module: Module, profile: bool) -> None:
        super().__init__()
        self.module, self.profile = module, profile
        self.names |= {FRAME: FRAME, THREADS: "frame->threads"}
        self.input_sizes = 0

    def name(self, thing: Any) -> str:
        if thing not in self.names and isinstance(thing, Stage):
            self.names[thing] = self.check_number(thing)
        elif thing not in self.names and isinstance(thing, Buffer):
            assert thing.space in (Space.INPUT, Space.FIXED)
            self.names[thing] = f"({C_TYPES[thing.dtype]} *){self.bound(thing)}"
        return self.names[thing]

    def bound(self, thing: Any) -> str:
        """An entry of the table of pointers that Python fills in."""
        key = ("bound", thing)
        if key not in self.names:
            if not (isinstance(thing, Buffer) and thing.space is Space.INPUT):
                self.module.pointers.append(thing)
            position = (
                thing.source
                if isinstance(thing, Buffer) and thing.space is Space.INPUT
                else len(self.module.pointers) - 1
            )
            self.names[key] = f"frame->pointers[{position}]"
        return self.names[key]

    def check_number(self, check: Stage | Requirement | int) -> str:
        self.module.checks.append(check)
        return str(len(self.module.checks) - 1)

    def fail_if(self, condition: str, check: Requirement | int) -> None:
        self.write(f"if ({condition}) return frame->runtime->fail(frame, {self.check_number(check)}, 0, 0, 0);")

    def bind_inputs(self, inputs: list[Buffer]) -> None:
        dims = [(buffer.source, dim) for buffer in inputs for dim in buffer.dims]
        self.input_sizes = len(dims)
        expected = []
        for position, (owner, dim) in enumerate(dims):
            if (symbol := as_symbol(dim)) and symbol not in self.names:
                self.names[symbol] = f"n{position}"
                self.write(f"const i64 n{position} = frame->sizes[{position}];")
            else:
                expected.append((position, owner, dim))
        for position, owner, dim in expected:
            self.fail_if(f"frame->sizes[{position}] != {self.size(dim)}", owner)

    def block(self, block: Block) -> None:
        regions = plan_memory(block)
        waiting: list[Measure | None] = [None]
        for step in [*block.steps, None]:
            # A region is claimed as soon as the sizes that it needs have been checked.
            while waiting and not isinstance(step, Require):
                self.claim(regions.get(opener := waiting.pop(), Region()))
                if opener is None and block.steps:
                    self.write("frame->runtime->detach(frame);")
            if isinstance(step, Measure):
                waiting.append(step)
            if step:
                self.timed(step)

    def claim(self, region: Region) -> None:
        if region.slots:
            number, self.module.arenas = self.module.arenas, self.module.arenas + 1
            sizes = [self.largest([size_in_bytes(buffer) for buffer in tenants]) for tenants in region.slots]
            self.write(f"char *slot{number}[{len(sizes)}];")
            arguments = f"frame, &frame->arenas[{number}], {len(sizes)}, (f64[]){{{', '.join(sizes)}}}, slot{number}"
            self.write(f"if (!frame->runtime->claim({arguments})) return;")
            for slot, tenants in enumerate(region.slots):
                self.names |= {buffer: f"({C_TYPES[buffer.dtype]} *)slot{number}[{slot}]" for buffer in tenants}
        for buffer in region.outputs:
            self.names[buffer] = name = f"output{buffer.source}"
            arguments = f"frame, {buffer.source}, {len(buffer.dims)}, {self.integers(buffer.dims)}"
            self.write(f"{C_TYPES[buffer.dtype]} *const {name} = frame->runtime->output({arguments});")
            self.write("if (frame->failed) return;")

    def largest(self, sizes: list[Dim]) -> str:
        text = str(max((size for size in sizes if isinstance(size, int)), default=0))
        for size in dict.fromkeys(size for size in sizes if not isinstance(size, int)):
            text = self.real(size) if text == "0" else f"largest({text}, {self.real(size)})"
        return text

    def integers(self, sizes: Any) -> str:
        return f"(i64[]){{{', '.join(map(self.size, sizes)) or 0}}}"

    def timed(self, step: Step) -> None:
        if not self.profile or isinstance(step, Require | Measure):
            return self.step(step)
        seconds = f"((f64 *){self.bound('seconds')})[{len(self.module.timed)}]"
        self.module.timed.append(step)
        with self.nested("{"):
            self.write("const f64 started = frame->runtime->clock();")
            self.step(step)
            self.write(f"{seconds} += frame->runtime->clock() - started;")

    def step(self, step: Step) -> None:
        match step:
            case Kernel():
                self.kernel(step)
            case Require():
                for size, requirement in step.conditions:
                    self.fail_if(f"{self.real(size)} {'!= 0' if requirement.exact else '< 0'}", requirement)
            case Measure():
                position = self.input_sizes + len(self.module.measured)
                self.module.measured.append(step.symbol)
                self.names[step.symbol] = f"n{position}"
                self.write(f"const i64 n{position} = frame->sizes[{position}] = *{self.name(step.reads[0])};")
            case Routine():
                dims, buffers = step.reads[0].dims, ", ".join(map(self.name, (*step.reads, *step.writes)))
                shape = (product(dims[: step.axis]), dims[step.axis], product(dims[step.axis + 1 :]))
                self.write(
                    f"{step.name}_{C_TYPES[step.reads[0].dtype]}({buffers}, {', '.join(map(self.size, shape))});"
                )
            case External():
                buffers = (*step.reads, *step.writes)
                words = [word for b in buffers for word in (f"POINTER({self.name(b)})", *map(self.size, b.dims))]
                call = f"frame, {len(self.module.externals)}, {len(words)}, (Word[]){{{', '.join(words)}}}"
                self.module.externals.append(step)
                self.write(f"if (!frame->runtime->call_python({call})) return;")

    def kernel(self, kernel: Kernel) -> None:
        rows, columns = product(kernel.rows), kernel.phases[0].extent or 0
        work = f"({self.real(rows * work_per_row(kernel))})"
        if kernel.product:
            work += f" + ({self.real(rows * columns * kernel.product.a.dims[-1])}) / {PRODUCT_SPEED}"
            pieces = self.size(rows * columns)
        elif kernel.grain is None:
            pieces = f"({self.size(columns)}) / 16"
        else:
            pieces = (
                self.size(rows) if kernel.grain == 1 else f"floor_divide({self.size(rows)}, {self.size(kernel.grain)})"
            )
        sums = [(stage.target.buffer, stage.result) for stage in kernel.stages if stage.target and stage.result]
        with self.nested("{ " + comment(summary(kernel))):
            self.write(f"const i64 tasks = tasks_for({work}, {pieces}, {self.name(THREADS)});")
            for totals, result in sums:
                count = self.size(result.elements) if totals.pitch == 0 else f"tasks * ({self.size(totals.pitch)})"
                self.write(f"__builtin_memset({self.name(totals)}, 0, ({count}) * sizeof(f64));")
            if kernel.product:
                self.product(kernel)
            else:
                shape = ", ".join(map(self.size, (rows, kernel.grain or 0, columns)))
                self.write(f"launch(frame, {self.call(kernel)}, {shape}, tasks);")
            for totals, result in sums:
                copies = f"{self.size(totals.pitch)}, {'1' if totals.pitch == 0 else 'tasks'}"
                self.write(
                    f"finish_sum_{C_TYPES[result.dtype]}({self.name(result)}, {self.name(totals)}, {self.size(result.elements)}, {copies});"
                )
            if kernel.can_fail:
                self.write("if (frame->failed) return;")

    def call(self, kernel: Kernel) -> str:
        """The kernel's function and its arguments."""
        printer = print_kernel(kernel)
        name = self.module.kernels.setdefault(printer.body(), f"kernel{len(self.module.kernels)}")
        self.module.notes.setdefault(name, comment(summary(kernel)))
        return f"{name}, {self.words(printer.arguments)}"

    def product(self, kernel: Kernel) -> None:
        assert kernel.product is not None
        a, b = kernel.product.a, kernel.product.b
        batch = [size for axis in zip(a.dims[:-2], a.strides, b.strides, strict=False) for size in axis]
        sizes = ", ".join(map(self.size, (a.dims[-2], b.dims[-1], a.dims[-1])))
        multiply = f"(Multiply *){self.bound(Library(kernel.product.dtype))}"
        with self.nested(f"({multiply})(frame->runtime, &(Product){{", "});"):
            self.write(
                f"{sizes}, tasks, {self.matrix(a)}, {self.matrix(b)}, 0, {len(batch) // 3}, {self.integers(batch)},"
            )
            self.write(self.plain_result(kernel) or f".epilogue = {self.call(kernel)},")

    def matrix(self, view: View) -> str:
        return f"{{{self.address(view.buffer, view.offset)}, {self.size(view.strides[-2])}, {self.size(view.strides[-1])}}}"

    def plain_result(self, kernel: Kernel) -> str | None:
        """Where a product goes if the kernel only stores it, in evenly spaced rows."""
        first, *others = kernel.stages
        axes = [loop_index(axis) for axis in range(len(kernel.rows) + 1) if axis not in kernel.merged]
        if others or first.target is None or len(axes) > 2:
            return None
        position = position_of(first.target)
        *row, column = (stride_along(position, axis) for axis in axes)
        if column != 1 or None in row:
            return None
        start = substitute(position, {loop_index(axis): 0 for axis in range(len(kernel.rows) + 1)})
        return f"{self.address(first.target.buffer, start)}, {self.size(row[0] or 0 if row else 0)},"
