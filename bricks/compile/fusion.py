"""Scheduling and fusion, in one sweep.

The next ready step opens a kernel, which then takes in every ready stage that shares data with it and needs nothing
from another row. A stage joins only when all that it waits for has run, so fusing can never create a cycle.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

from toolz import unique

from bricks.graph.sizes import product

from .ir import Barrier, Buffer, Kernel, Load, Measure, Mode, Phase, Product, Require, Stage, Step, loop_index

# Bounds the C compiler's time on one function, and the streams of memory that one loop touches.
MAX_EXPRESSIONS = 400
MAX_BUFFERS = 40
MAX_NEIGHBOURS = 16

Dependencies = dict[Step, list[Step]]


def dependencies(steps: Sequence[Step], atomic: bool) -> Dependencies:
    """What each step waits for. If ``atomic``, state is overwritten only after everything that can fail."""
    writers, readers = defaultdict(list), defaultdict(list)
    for step in steps:
        for buffer in step.reads:
            readers[buffer].append(step)
        for buffer in () if _overwrites(step) else step.writes:
            writers[buffer].append(step)
    # A measured size is checked before anything that follows it runs, as any later step may rely on the check.
    measured: list[Step] = []
    barrier = Barrier()
    waits: Dependencies = {barrier: [step for step in steps if step.can_fail and atomic]}
    for step in steps:
        found = [*measured, *step.after, *(writer for buffer in step.reads for writer in writers[buffer])]
        if isinstance(step, Measure):
            measured = [step]
        if _overwrites(step):
            found += [barrier, *readers[step.writes[0]]]
        waits[step] = [other for other in unique(found) if other is not step]
    return waits


def _overwrites(step: Step) -> bool:
    return isinstance(step, Stage) and step.overwrites


def _priorities(waits: Dependencies) -> dict[Step, int]:
    """A depth-first order, which keeps a value close to its readers and a gradient close to the update it feeds.

    A stage that leads to an update goes after the other readers of the updated state, so that the two can fuse.
    """
    depth: dict[Step, int] = {}
    for step, before in waits.items():
        depth[step] = 1 + max((depth.get(other, 0) for other in before), default=0)
    preferred: Dependencies = defaultdict(list)
    for step in reversed(waits):
        if isinstance(step, Stage):
            wishes = waits[step] if step.overwrites else preferred[step]
            for other in waits[step]:
                if isinstance(other, Stage) and other.domain == step.domain and set(other.writes) & set(step.reads):
                    preferred[other] = list(unique(preferred[other] + wishes))[:MAX_NEIGHBOURS]

    def needs(step: Step) -> Iterator[Step]:
        first = preferred[step] if isinstance(step, Stage) and isinstance(step.value, Product) else []
        return iter([*first, *sorted(waits[step], key=lambda other: -depth[other])])

    order: dict[Step, int] = {}
    seen: set[Step] = set()
    awaited = {other for before in waits.values() for other in before}
    ends = sorted((step for step in waits if step not in awaited), key=lambda step: (_overwrites(step), depth[step]))
    stack: list[tuple[Step | None, Iterator[Step]]] = [(None, iter(ends))]
    while stack:
        current, remaining = stack[-1]
        if unseen := next((other for other in remaining if other not in seen), None):
            seen.add(unseen)
            stack.append((unseen, needs(unseen)))
        else:
            stack.pop()
            if current:
                order[current] = len(order)
    return order


def _urgencies(waits: Dependencies, followers: Dependencies) -> dict[Step, int]:
    """Checks of sizes guard all that follows them. Small stages are made early, so that no larger one waits for them.

    Those are scalars, and vectors that depend on nothing larger, such as a normalisation's factors at inference.
    """
    urgency: dict[Step, int] = {}
    for step, before in waits.items():
        small = isinstance(step, Stage) and len(step.domain) <= 1 and isinstance(product(step.domain), int)
        if isinstance(step, Require | Barrier):
            urgency[step] = 0
        elif isinstance(step, Measure) or (isinstance(step, Stage) and not step.domain):
            urgency[step] = 1
        else:
            early = small and not _overwrites(step) and all(urgency.get(other, 2) < 2 for other in before)
            urgency[step] = 1 if early and not any(map(_overwrites, followers[step])) else 2
    return urgency


def schedule(steps: Sequence[Step], atomic: bool) -> list[Step]:
    """Order the steps, with the stages grouped into kernels."""
    return _Scheduler(dependencies(steps, atomic)).run()


class _Scheduler:
    def __init__(self, waits: Dependencies) -> None:
        self.waits, self.priority = waits, _priorities(waits)
        self.missing = {step: len(before) for step, before in waits.items()}
        self.followers: Dependencies = defaultdict(list)
        self.touching: dict[Buffer, dict[Stage, None]] = defaultdict(dict)
        self.queue: list[tuple[int, int, Step]] = []
        self.done: set[Step] = set()
        for step, before in waits.items():
            for other in before:
                self.followers[other].append(step)
        self.urgency = _urgencies(waits, self.followers)
        for step, before in waits.items():
            if not before:
                self.release(step)

    def release(self, step: Step) -> None:
        heapq.heappush(self.queue, (self.urgency[step], self.priority[step], step))
        if isinstance(step, Stage):
            for buffer in (*step.reads, *step.writes):
                self.touching[buffer][step] = None

    def finish(self, step: Step) -> list[Step]:
        self.done.add(step)
        for buffer in (*step.reads, *step.writes):
            self.touching[buffer].pop(step, None)  # type: ignore[call-overload]
        released = []
        for follower in self.followers[step]:
            self.missing[follower] -= 1
            if not self.missing[follower]:
                self.release(follower)
                released.append(follower)
        return released

    def upcoming(self) -> Step | None:
        while self.queue and self.queue[0][-1] in self.done:
            heapq.heappop(self.queue)
        return self.queue[0][-1] if self.queue else None

    def run(self) -> list[Step]:
        result: list[Step] = []
        while step := self.upcoming():
            if isinstance(step, Stage):
                result.append(self.grow(step))
            else:
                self.finish(step)
                result += [] if isinstance(step, Barrier) else [step]
        assert len(self.done) == len(self.waits), "the steps wait for each other"
        return result

    def grow(self, seed: Stage) -> Kernel:
        group = _Group(seed)
        candidates = [*self.finish(seed), *self.neighbours(seed)]
        while True:
            step = candidates.pop(0) if candidates else self.upcoming()
            if isinstance(step, Stage) and step not in self.done and group.add(step, self.waits[step]):
                candidates += [*self.finish(step), *self.neighbours(step)]
            elif not candidates and (step is self.upcoming()):
                return group.kernel

    def neighbours(self, stage: Stage) -> list[Step]:
        """Ready stages that pass over the same data, or that a reader of this stage's result also waits for."""
        whole = [buffer for buffer in (*stage.reads, *stage.writes) if len(buffer.dims) >= len(stage.domain)]
        sharing = [
            other for buffer in whole for other, _ in zip(self.touching[buffer], range(MAX_NEIGHBOURS), strict=False)
        ]
        readers = [step for step in self.followers[stage][:MAX_NEIGHBOURS] if isinstance(step, Stage)]
        partners = [other for step in readers for other in self.waits[step][:MAX_NEIGHBOURS] if not self.missing[other]]
        return list(unique([*sharing, *partners]))


class _Group:
    """A kernel that is being formed."""

    def __init__(self, seed: Stage) -> None:
        self.kernel = Kernel(seed.domain[:-1], [Phase(seed.domain[-1] if seed.domain else None, [seed])])
        self.kernel.guard = seed.guard or ()
        self.phase_of = {seed: 0}
        self.size = len(seed.expressions)
        self.buffers = {*seed.reads, *seed.writes}
        # Without rows to share out, tasks take columns, and no second loop could wait for the first.
        self.single_loop = not self.kernel.rows or self.kernel.product is not None
        self.closed = _needs_own_kernel(seed)

    def add(self, stage: Stage, waits: Sequence[Step]) -> bool:
        """Take the stage into the earliest phase that suits it, if there can be one."""
        rows, phases = self.kernel.rows, self.kernel.phases
        per_row = stage.domain == rows
        extent = None if per_row or not stage.domain else stage.domain[-1]
        if (
            self.closed
            or (stage.guard or ()) != self.kernel.guard
            or _needs_own_kernel(stage)
            or isinstance(stage.value, Product)
            or not (per_row or stage.domain[:-1] == rows)
            or (not stage.domain and rows)
            or (per_row and stage.mode is Mode.ROW)
            or (self.kernel.product and stage.mode in (Mode.ROW, Mode.ACCUMULATE))
            or self.size + len(stage.expressions) > MAX_EXPRESSIONS
            or len(self.buffers.union(stage.reads)) > MAX_BUFFERS + len(self.phase_of)
        ):
            return False
        earliest = 0
        for other in waits:
            if isinstance(other, Stage) and other in self.phase_of:
                if (gap := _gap(other, stage, len(rows))) is None:
                    return False
                earliest = max(earliest, self.phase_of[other] + gap)
        place = next((p for p in range(earliest, len(phases)) if phases[p].extent == extent), len(phases))
        if place == len(phases):
            if self.single_loop:
                return False
            phases.append(Phase(extent, []))
        phases[place].stages.append(stage)
        self.phase_of[stage] = place
        self.size += len(stage.expressions)
        self.buffers.update(stage.reads, stage.writes)
        return True


def _needs_own_kernel(stage: Stage) -> bool:
    """Rows that accumulate into the same place cannot be shared out, and should not hold other stages back."""
    folds_product = stage.mode is Mode.ACCUMULATE and isinstance(stage.value, Product)
    return folds_product or (stage.collides and bool(stage.domain))


def _gap(first: Stage, second: Stage, rank: int) -> int | None:
    """How many phases after ``first`` a stage that waits for it can run, or ``None`` if not in the same kernel."""
    pairs: list[tuple[Load, Load]] = []
    if first.target and not set(first.writes).isdisjoint((*second.reads, *second.writes)):
        if first.mode not in (Mode.STORE, Mode.ROW):
            return None
        accesses = [*second.loads, *([second.target] if second.target else [])]
        pairs += [(first.target, load) for load in accesses if load.buffer is first.target.buffer]
    if second.target and second.overwrites:
        if isinstance(first.value, Product) and second.target.buffer in first.reads:
            return None
        pairs += [(load, second.target) for load in first.loads if load.buffer is second.target.buffer]
    gap = 0
    for a, b in pairs:
        same_row = all(
            (i, i) in zip(a.index, b.index, strict=True) for i in (loop_index(axis).size for axis in range(rank))
        )
        if not same_row:
            return None
        same_element = a.index == b.index and first.domain == second.domain and first.mode is not Mode.ROW
        gap = max(gap, not same_element)
    return gap
