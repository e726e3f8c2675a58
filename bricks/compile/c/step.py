"""Printing a schedule: the one function that a call runs, and a function for each loop within it."""

from __future__ import annotations

from contextlib import nullcontext

from bricks.graph.node import Requirement
from bricks.graph.sizes import Dim, as_symbol, product, substitute, symbols_of

from ..ir import (
    THREADS,
    WORKER,
    Block,
    ByRows,
    External,
    Kernel,
    Loop,
    Measure,
    Pack,
    Require,
    Routine,
    Step,
    contiguous_strides,
)
from ..memory import Region, in_order, plan_memory, size_in_bytes, typical
from ..printing.scope import C_TYPES, FRAME
from ..profiling import operations_of
from ..work import work_of, work_of_block
from .launches import LaunchPrinter
from .module import Module

# About what a core's own cache holds.
CACHED_BYTES = 1 << 19


def print_module(block: Block, profile: bool) -> Module:
    module = Module(profile, pointers={buffer: position for position, buffer in enumerate(block.inputs)})
    printer = BlockPrinter(module, 0)
    printer.entry(block)
    module.step = f"\nEXPORT STRAIGHT_LINE void step(Frame *frame) {{\n{printer.body()}\n}}\n"
    return module


class BlockPrinter(LaunchPrinter):
    def __init__(self, module: Module, level: int) -> None:
        super().__init__(module)
        self.level = level
        if level:
            self.name(FRAME)

    def entry(self, block: Block) -> None:
        self.names |= {FRAME: FRAME, THREADS: "frame->threads", WORKER: "0"}
        dims = [dim for buffer in block.inputs for dim in buffer.dims]
        self.module.input_sizes = len(dims)
        expected = []
        for position, dim in enumerate(dims):
            if (symbol := as_symbol(dim)) and symbol not in self.names:
                self.names[symbol] = f"size{position}"
                self.write(f"const i64 size{position} = frame->sizes[{position}];")
                self.settle(symbol)
            else:
                expected.append((position, dim))
        for position, dim in expected:
            self.fail_if(f"frame->sizes[{position}] != {self.size(dim)}", None)
        regions = plan_memory(block)
        checks = next((i for i, step in enumerate(block.steps) if not isinstance(step, Require)), len(block.steps))
        self.steps(block.steps[:checks], regions)
        self.claim(regions.get(None))
        if block.steps[checks:]:
            self.write("frame->runtime->detach(frame);")
        self.steps(block.steps[checks:], regions)

    def fail_if(self, condition: str, check: Requirement | None) -> None:
        self.write(f"if ({condition}) return frame->runtime->fail(frame, {len(self.module.checks)}, 0, 0, 0);")
        self.module.checks.append(check)

    def steps(self, steps: list[Step], regions: dict[Measure | None, Region]) -> None:
        for step in in_order(steps, regions):
            if isinstance(step, Region):
                self.claim(step)
                continue
            if isinstance(step, Measure):
                self.names[step.symbol] = name = f"size{self.module.input_sizes + len(self.module.measured)}"
                self.module.measured.append(step.symbol)
                self.write(f"i64 {name} = 0;")
            with self.nested(f"if ({self.condition(step.guard)}) {{") if step.guard else nullcontext():
                self.timed(step)
            if isinstance(step, Measure):
                self.settle(step.symbol)

    def claim(self, region: Region | None) -> None:
        if region and region.slots:
            number, self.module.arenas = self.module.arenas, self.module.arenas + 1
            sizes = [self.largest([size_in_bytes(buffer) for buffer in tenants]) for tenants in region.slots]
            arena = f"&frame->arenas[{number} * frame->threads + {self.name(WORKER)}]"
            self.write(f"char *slot{number}[{len(sizes)}];")
            self.write(f"const f64 bytes{number}[] = {{{', '.join(sizes)}}};")
            self.write(
                f"if (!frame->runtime->claim(frame, {arena}, {len(sizes)}, bytes{number}, slot{number})) return;"
            )
            for slot, tenants in enumerate(region.slots):
                self.names |= {buffer: f"({C_TYPES[buffer.dtype]} *)slot{number}[{slot}]" for buffer in tenants}
        for buffer in region.outputs if region else ():
            self.names[buffer] = name = f"output{buffer.source}"
            arguments = f"frame, {buffer.source}, {len(buffer.dims)}, {self.integers(buffer.dims)}"
            self.write(f"{C_TYPES[buffer.dtype]} *const {name} = frame->runtime->output({arguments});")
            self.write("if (frame->failed) return;")

    def largest(self, sizes: list[Dim]) -> str:
        text = str(max((size for size in sizes if isinstance(size, int)), default=0))
        for size in dict.fromkeys(size for size in sizes if not isinstance(size, int)):
            text = self.real(size) if text == "0" else f"largest({text}, {self.real(size)})"
        return text

    def timed(self, step: Step) -> None:
        if not self.module.profile or isinstance(step, Require | Measure):
            return self.step(step)
        counters = f"((f64 *){self.bound('counters')} + {len(self.module.timed)} * (1 + frame->threads))"
        self.module.timed.append((self.level, step))
        with self.nested("{"):
            self.write("const f64 started = frame->runtime->clock();")
            self.step(step)
            self.write(f"if ({self.name(WORKER)} == 0) {counters}[0] += frame->runtime->clock() - started;")
            self.write(f"{counters}[1 + {self.name(WORKER)}] += {self.real(operations_of(step))};")

    def step(self, step: Step) -> None:
        match step:
            case Kernel():
                self.kernel(step)
            case Pack():
                self.pack(step)
            case Loop():
                self.loop(step)
            case ByRows():
                self.by_rows(step)
            case Require():
                for size, requirement in step.conditions:
                    self.fail_if(f"{self.real(size)} {'!= 0' if requirement.exact else '< 0'}", requirement)
            case Measure():
                name = self.name(step.symbol)
                self.write(f"{name} = frame->sizes[{name.removeprefix('size')}] = *{self.name(step.reads[0])};")
            case Routine():
                dims, places = step.reads[0].dims, ", ".join(map(self.name, (*step.reads, *step.writes)))
                shape = (product(dims[: step.axis]), dims[step.axis], product(dims[step.axis + 1 :]))
                self.write(f"{step.name}_{C_TYPES[step.reads[0].dtype]}({places}, {', '.join(map(self.size, shape))});")
            case External():
                buffers = (*step.reads, *step.writes)
                words = [word for b in buffers for word in (f"POINTER({self.name(b)})", *map(self.size, b.dims))]
                call = f"frame, {len(self.module.externals)}, {len(words)}, (Word[]){{{', '.join(words)}}}"
                self.module.externals.append(step)
                self.write(f"if (!frame->runtime->call_python({call})) return;")

    def loop(self, loop: Loop) -> None:
        inner, regions = BlockPrinter(self.module, self.level + 1), plan_memory(loop.block)
        inner.claim(regions.get(None))
        inner.names[loop.step] = "t"
        length = inner.size(loop.length)
        inner.fetch_next_step(loop)
        inner.write("i64 done = 0;")
        with inner.nested(f"while (done < {length}) {{"):
            inner.write(f"const i64 t = {f'{length} - ++done' if loop.reverse else 'done++'};")
            inner.steps(loop.block.steps, regions)
            if loop.stop:
                inner.write(f"if (*{inner.name(loop.stop)}) break;")
        if loop.steps:
            inner.write(f"*{inner.name(loop.steps)} = done;")
        function = self.module.define("loop", "/* scan */", inner.body())
        self.write(f"{function}((Word[]){self.words(inner.arguments)}, 0);")
        self.write("if (frame->failed) return;")

    def fetch_next_step(self, loop: Loop) -> None:
        """Have the step's largest product fetch the next step's slices, if the sequences are too long to be cached."""
        products = [step for step in loop.block.steps if isinstance(step, Kernel) and step.product]
        windows = [b for b in (*loop.block.inputs, *loop.block.outputs) if loop.step in symbols_of(b.source[1])]
        slices = [b for b in windows if b.strides == contiguous_strides(b.dims) and typical(size_in_bytes(b)) >= 1024]
        if products and slices:
            following = {loop.step: loop.step.size + (-1 if loop.reverse else 1)}
            starts = [self.address(b.source[0], substitute(b.source[1], following)) for b in slices]
            ranges = ", ".join(
                f"{{{start}, {self.size(size_in_bytes(b))}}}" for start, b in zip(starts, slices, strict=True)
            )
            count = f"{self.real(loop.length * sum(map(size_in_bytes, slices)))} > {CACHED_BYTES} ? {len(slices)} : 0"
            largest = max(products, key=lambda kernel: typical(work_of(kernel)))
            self.upcoming[largest] = f".upcoming_count = {count}, .upcoming = (Range[]){{{ranges}}},"

    def by_rows(self, step: ByRows) -> None:
        """A task that has all the rows keeps all the threads, for its kernels to use."""
        inner, regions = BlockPrinter(self.module, self.level + 1), plan_memory(step.block)
        threads = inner.name(THREADS)
        inner.names |= {step.first: "part->row_begin", step.count: "rows", WORKER: "part->task", THREADS: "threads"}
        inner.write("const i64 rows = part->row_end - part->row_begin;")
        inner.write(f"const i64 threads = rows == {inner.name(step.rows)} ? {threads} : 1;")
        inner.claim(regions.get(None))
        inner.steps(step.block.steps, regions)
        function, rows = self.module.define("rows", "/* some rows of a scan */", inner.body()), self.name(step.rows)
        with self.nested("{"):
            self.tasks(substitute(work_of_block(step.block), {step.count: step.rows.size}), rows)
            arguments = f"(Word[]){self.words(inner.arguments)}"
            self.write(f"frame->runtime->launch({function}, {arguments}, {rows}, 1, 0, tasks);")
            self.write("if (frame->failed) return;")
