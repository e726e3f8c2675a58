"""The memory plan: buffers whose lives do not overlap share a slot of the arena.

Sizes are symbolic, so a slot is as large as its largest tenant turns out to be, and offsets are summed at run time.
Buffers whose size depends on data form a region of their own, which is claimed once that size has been measured.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from dataclasses import dataclass, field

from toolz import unique

from bricks.graph.dtypes import ITEMSIZE
from bricks.graph.sizes import Dim, symbols_of, value_of

from .ir import THREADS, Block, Buffer, Measure, Require, Space, Step

# What an open size is taken to be when comparing buffers. It affects only how tightly they are packed.
TYPICAL_SIZE = 64


def typical(size: Dim) -> int:
    return value_of(size, dict.fromkeys(symbols_of(size), TYPICAL_SIZE) | {THREADS: 2})


def size_in_bytes(buffer: Buffer) -> Dim:
    return buffer.elements * ITEMSIZE[buffer.dtype]


@dataclass(eq=False)
class Region:
    """Memory that can be claimed at one point: slots that list their tenants, and arrays to return."""

    slots: list[list[Buffer]] = field(default_factory=list)
    outputs: list[Buffer] = field(default_factory=list)


def plan_memory(block: Block) -> dict[Measure | None, Region]:
    """The regions, by the measurement that each waits for; ``None`` stands for the start."""
    measured = {step.symbol: (time, step) for time, step in enumerate(block.steps) if isinstance(step, Measure)}

    def opener(buffer: Buffer) -> Measure | None:
        waits = [measured[symbol] for symbol in symbols_of(buffer.elements, *buffer.dims) if symbol in measured]
        return max(waits, key=lambda wait: wait[0])[1] if waits else None

    regions: dict[Measure | None, Region] = defaultdict(Region)
    for buffer in block.outputs:
        if buffer.space is Space.OUTPUT:
            regions[opener(buffer)].outputs.append(buffer)
    used = [[b for b in unique([*step.reads, *step.writes]) if b.space is Space.ARENA] for step in block.steps]
    last_use = {buffer: time for time, buffers in enumerate(used) for buffer in buffers}
    vacant: dict[Measure | None, list[tuple[int, int]]] = defaultdict(list)
    tenancy: dict[Buffer, tuple[int, int]] = {}
    for time, buffers in enumerate(used):
        for buffer in buffers:
            if buffer not in tenancy:
                tenancy[buffer] = _take_slot(buffer, regions[opener(buffer)].slots, vacant[opener(buffer)])
        for buffer in buffers:
            if last_use[buffer] == time:
                bisect.insort(vacant[opener(buffer)], tenancy[buffer])
    return dict(regions)


def in_order(steps: list[Step], regions: dict[Measure | None, Region]) -> list[Step | Region]:
    """The steps, with each region that waits for a size right after the checks of that size."""
    items: list[Step | Region] = []
    waiting: list[Region] = []
    for step in steps:
        if not isinstance(step, Require):
            items += waiting
            waiting = [regions[step]] if isinstance(step, Measure) and step in regions else []
        items.append(step)
    return items + waiting


def _take_slot(buffer: Buffer, slots: list[list[Buffer]], vacant: list[tuple[int, int]]) -> tuple[int, int]:
    """Choose the smallest vacant slot that is large enough, or else the largest. Returns its capacity and number."""
    needed = typical(size_in_bytes(buffer))
    if vacant:
        capacity, number = vacant.pop(min(bisect.bisect_left(vacant, (needed, 0)), len(vacant) - 1))
    else:
        capacity, number = 0, len(slots)
        slots.append([])
    slots[number].append(buffer)
    return max(capacity, needed), number
