"""Going through a schedule with every size known, and listing the launches that do its work."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bricks.graph.dtypes import ITEMSIZE
from bricks.graph.external import call_external
from bricks.graph.sizes import Dim, Size, Symbol, value_of

from ..failures import raise_for_sizes
from ..ir import THREADS, WORKER, Buffer, ByRows, External, Loop, Measure, Multiply, Require, Space, Stage, Step
from ..memory import Region, size_in_bytes
from ..printing.scope import FRAME
from .device import aligned, room_for
from .driver import Matrix
from .module import COPIES, Place
from .persistent import MAX_WORK, WARPS, Offset, Persistent
from .teams import BLOCK, DEVICE_THREADS, copies_of, form_teams
from .transfers import Output, Span

if TYPE_CHECKING:
    from .executable import Executable

MAX_BLOCKS = 1024  # Of a persistent kernel.
SHARED_BYTES = 47 << 10  # What any block may ask for, beside the kernel's own.
# A product with no more multiply-adds, in sums no longer, is not worth a call of cuBLAS.
SMALL_PRODUCT, SHORT_PRODUCT = 1 << 18, 256


class Walk:
    """The sizes and addresses that are known at one point of a call."""

    def __init__(self, owner: Executable, shapes: Sequence[Sequence[int]], sizes: dict[Symbol, Dim]) -> None:
        self.owner, self.driver, self.shapes = owner, owner.device.driver, shapes
        self.sizes = sizes | {WORKER: 0}
        self.measured: dict[Symbol, Dim] = {}
        self.addresses: dict[Any, int] = {}
        self.spans: list[Span] = []
        self.input_offsets: list[int] = []
        self.launches: list[Callable[[], None]] = []

    def onward(self) -> Walk:
        """A copy to go on with, which leaves this point as it is."""
        other = copy.copy(self)
        other.sizes, other.measured, other.addresses = dict(self.sizes), dict(self.measured), dict(self.addresses)
        other.spans, other.launches = list(self.spans), []
        return other

    def value(self, size: Dim) -> int:
        return value_of(size, self.sizes)

    def shape(self, buffer: Buffer) -> tuple[int, ...]:
        return tuple(map(self.value, buffer.dims))

    def address(self, buffer: Buffer, offset: Dim = 0) -> int:
        if buffer.space is Space.WINDOW:
            start = self.address(*buffer.source)
        elif buffer.space is Space.FIXED:
            start = self.owner.mirrors[buffer.source].memory.address
        else:
            start = self.addresses[buffer]
        return start + self.value(offset) * ITEMSIZE[buffer.dtype]

    def word(self, thing: Any) -> int:
        match thing:
            case Buffer():
                return self.address(thing)
            case Place(view):
                return self.address(view.buffer, view.offset)
            case Offset():
                return self.addresses[thing]
            case Stage():
                return self.owner.check_numbers[thing]
            case int() | Size():
                return self.value(thing)
        return self.owner.device.frame.address if thing == FRAME else self.value(thing.size)

    def run(self, items: Iterable[Step | Region]) -> None:
        for item in items:
            if isinstance(item, Region):
                self.claim(item)
                continue
            if isinstance(item, Measure):
                self.measured[item.symbol] = self.sizes[item.symbol] = 0
            if all(bool(self.value(size)) == side for size, side in item.guard or ()):
                self.step(item)

    def lay_out(self, slots: Sequence[Sequence[Buffer]], copies: int | None = None) -> list[int]:
        """Where each slot starts, and then where the last ends."""

        def size(buffer: Buffer) -> int:
            if buffer.pitch != 0:
                self.sizes[THREADS] = copies or copies_of(self.value(buffer.pitch))
                return self.value(size_in_bytes(buffer))
            self.sizes[THREADS] = MAX_BLOCKS
            return max(self.value(size_in_bytes(buffer)), room_for(self.shape(buffer), ITEMSIZE[buffer.dtype]))

        return list(itertools.accumulate((aligned(max(0, *map(size, tenants))) for tenants in slots), initial=0))

    def claim(self, region: Region) -> None:
        slots = [*([buffer] for buffer in region.outputs), *region.slots]
        offsets = self.lay_out(slots)
        base = self.owner.reserve(region, offsets[-1]).address
        self.addresses |= {b: base + offset for tenants, offset in zip(slots, offsets, strict=False) for b in tenants}
        if outputs := [Output(b.source, self.addresses[b] - base, self.shape(b), b.dtype) for b in region.outputs]:
            self.spans.append(Span(base, offsets[len(outputs)], outputs))

    def flush(self) -> None:
        for launch in self.launches:
            launch()
        self.launches.clear()

    def write(self, buffer: Buffer, value: Any) -> None:
        self.flush()
        self.owner.device.write(self.address(buffer), np.asarray(value, buffer.dtype, order="C"))

    def read(self, buffer: Buffer) -> np.ndarray:
        self.flush()
        array = np.empty(self.shape(buffer), buffer.dtype)
        self.owner.device.read(array, self.address(buffer))
        return array

    def step(self, step: Step) -> None:
        match step:
            case Require():
                for size, requirement in step.conditions:
                    if self.value(size) != 0 if requirement.exact else self.value(size) < 0:
                        raise_for_sizes(self.owner.program, self.shapes, requirement, self.measured)
            case Measure():
                self.measured[step.symbol] = self.sizes[step.symbol] = int(self.read(step.reads[0]))
            case External():
                results = call_external(step.node, [*map(self.read, step.reads)], [*map(self.shape, step.writes)])
                for buffer, result in zip(step.writes, results, strict=True):
                    self.write(buffer, result)
            case Loop() | ByRows():
                self.repeat(step)
            case Multiply() if self.multiply(step):
                pass
            case _:
                main, calls = self.owner.module.calls[step]
                self.sizes[COPIES] = form_teams(main, self.value, DEVICE_THREADS, copies_of).copies
                for call in calls:
                    lanes, spread, tasks, _ = form_teams(call, self.value, DEVICE_THREADS, copies_of)
                    entry = self.owner.module.entries[call.function, len(call.arguments)]
                    words = [lanes, spread, tasks, *map(self.word, call.arguments)]
                    self.launch(entry, -(-lanes * spread * tasks // BLOCK), words)

    def launch(self, entry: str, blocks: int, words: Sequence[int], shared_bytes: int = 0) -> None:
        if blocks > 0:
            self.launches.append(
                partial(self.driver.launch, self.owner.kernels[entry], blocks, BLOCK, words, shared_bytes)
            )

    def multiply(self, step: Multiply) -> bool:
        """Hand a product to cuBLAS, if it is large enough and its operands lie as cuBLAS needs."""
        c, batch, m, n, k, *operands = map(self.word, self.owner.module.calls[step].main.arguments)
        a, b = _matrix(m, k, *operands[:4]), _matrix(k, n, *operands[4:])
        if not (a and b and batch * m * n * k) or (batch * m * n * k <= SMALL_PRODUCT and k <= SHORT_PRODUCT):
            return False
        sizes, dtype = (batch, m, n, k), step.writes[0].dtype
        self.launches.append(partial(self.driver.multiply, a, b, c, sizes, dtype, self.owner.precision))
        return True

    def repeat(self, step: Loop | ByRows) -> None:
        kernel = self.owner.persistent.get(step)
        rows = self.value(step.rows.size) if isinstance(step, ByRows) else 1
        if kernel and rows and self.value(kernel.work) <= MAX_WORK:
            return self.persist(kernel, min(rows, MAX_BLOCKS))
        start, items = self.owner.orders[step]
        if isinstance(step, ByRows):
            self.sizes |= {step.first: 0, step.count: rows}
            return self.run([*start, *items])
        self.run(start)
        length, done = self.value(step.length), 0
        while done < length:
            done += 1
            self.sizes[step.step] = length - done if step.reverse else done - 1
            self.run(items)
            if step.stop and self.read(step.stop):
                break
        if step.steps:
            self.write(step.steps, done)

    def persist(self, kernel: Persistent, blocks: int) -> None:
        """A block's own buffers lie in its shared memory if they fit."""
        self.sizes |= kernel.one_row
        *offsets, size = self.lay_out(kernel.slots, WARPS)
        self.addresses |= {Offset(slot): offset for slot, offset in enumerate(offsets)}
        spill = self.owner.reserve(kernel, blocks * size).address if size > SHARED_BYTES else 0
        self.launch(kernel.entry, blocks, [spill, size, *map(self.word, kernel.arguments)], 0 if spill else size)


def _matrix(rows: int, columns: int, address: int, batch: int, row: int, column: int) -> Matrix | None:
    for transposed, (count, length, leading, step) in enumerate(
        [(rows, columns, row, column), (columns, rows, column, row)]
    ):
        if batch >= 0 and (step == 1 or length == 1) and (leading >= length or count == 1):
            return Matrix(address, bool(transposed), max(leading, length), batch)
    return None
