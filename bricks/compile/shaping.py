"""Finishing kernels: keep their private values out of memory, merge their loops, and choose how tasks share them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from toolz import unique

from bricks.graph.sizes import Dim, product

from .ir import Buffer, Integer, Kernel, Load, Mode, Space, Stage, Step, loop_index, stride_along

# A task's private copy of a buffer starts on a cache line of its own, and has room for a whole last vector.
PADDING = 128


def finish_kernels(steps: Sequence[Step], gpu: bool) -> None:
    users: dict[Buffer, set[Step]] = defaultdict(set)
    for step in steps:
        if isinstance(step, Kernel):
            step.reads = list(unique(buffer for stage in step.stages for buffer in stage.reads))
            step.writes = list(unique(buffer for stage in step.stages for buffer in stage.writes))
            step.can_fail = any(stage.can_fail for stage in step.stages)
            step.origin = next((stage.origin for stage in step.stages if stage.origin), None)
        for buffer in (*step.reads, *step.writes):
            users[buffer].add(step)
    for step in steps:
        if isinstance(step, Kernel):
            for buffer in step.writes:
                if buffer.space is Space.ARENA and len(users[buffer]) == 1:
                    _contract(buffer, step)
            if not step.folds_product:
                _merge_loops(step)
                _share_out(step)
                if not gpu:
                    _keep_sums_close(step)


def _contract(buffer: Buffer, kernel: Kernel) -> None:
    """Shrink a buffer that no other step sees to a register or, if several loops need it, to one row."""
    writes = [(phase, s) for phase in kernel.phases for s in phase.stages if buffer in s.writes]
    reads = [
        (phase, load) for phase in kernel.phases for s in phase.stages for load in s.loads if load.buffer is buffer
    ]
    if any(stage.mode not in (Mode.STORE, Mode.ROW) for _, stage in writes):
        return
    home, writer = writes[0]
    assert writer.target is not None
    index = writer.target.index
    per_row = home.extent is None or writer.mode is Mode.ROW
    if len(writes) == 1 and all(load.index == index and (per_row or phase is home) for phase, load in reads):
        buffer.space = Space.REGISTER
        return
    rows = [loop_index(axis).size for axis in range(len(kernel.rows))]
    accesses = [stage.target.index for _, stage in writes if stage.target] + [load.index for _, load in reads]
    if rows and all(list(index[: len(rows)]) == rows for index in accesses):
        buffer.strides = (0,) * len(rows) + buffer.strides[len(rows) :]
        buffer.elements = product(buffer.dims[len(rows) :])
        buffer.replicate(PADDING)


def positions(stage: Stage) -> list[Dim]:
    """Every function of the loop indices that a stage evaluates."""
    accesses = [*stage.loads, *([stage.target] if stage.target else [])]
    integers = [x.value for x in stage.expressions if isinstance(x, Integer)]
    return [position_of(load) for load in accesses if load.buffer.space is not Space.REGISTER] + integers


def position_of(load: Load) -> Dim:
    return load.buffer.position(load.index)


def _merge_loops(kernel: Kernel) -> None:
    """Fold an axis into the next wherever all accesses run straight on from one to the other."""
    extents = list(kernel.rows)
    (first, *others) = kernel.phases
    reduces_rows = any(stage.mode is Mode.ROW for stage in first.stages)
    if not others and first.extent is not None and not kernel.product and not reduces_rows:
        extents.append(first.extent)
    used = list(unique(position for stage in kernel.stages for position in positions(stage)))
    inner = len(extents) - 1
    for axis in reversed(range(inner)):
        strides = [(stride_along(p, loop_index(axis)), stride_along(p, loop_index(inner))) for p in used]
        if all(outer is not None and step is not None and outer == step * extents[inner] for outer, step in strides):
            extents[inner], extents[axis] = extents[inner] * extents[axis], 1
            kernel.merged.add(axis)
        else:
            inner = axis
    if len(extents) > len(kernel.rows):
        first.extent = extents.pop()
    kernel.rows = tuple(extents)


def _share_out(kernel: Kernel) -> None:
    """Tasks never write the same element: they take separate rows or columns, or else sum into private copies."""
    gathering = [stage for stage in kernel.stages if stage.accumulates and stage.target]
    by_columns = product(kernel.rows) == 1 and len(kernel.phases) == 1 and kernel.phases[0].extent is not None
    conflicts = [stage for stage in gathering if stage.collides]
    if conflicts:
        kernel.grain = None if all(map(kernel.separates_columns, conflicts)) else product(kernel.rows)
        return
    kernel.grain = None if by_columns else 1
    for stage in gathering:
        if stage.mode is Mode.SUM and stage.target and (stage.kept == 0 or by_columns or kernel.product):
            stage.target.buffer.replicate(PADDING // 4)
    shared = [stage.kept for stage in gathering if stage.target and stage.target.buffer.pitch == 0]
    if shared:
        kernel.grain = product(kernel.rows[min(shared) :])


def _keep_sums_close(kernel: Kernel) -> None:
    """On a CPU, the totals that each row adds to should be few, and in single precision while that is accurate."""
    rank = len(kernel.rows)
    for stage in kernel.stages:
        if stage.mode is not Mode.SUM or stage.target is None:
            continue
        totals, index = stage.target.buffer, stage.target.index
        if totals.pitch == 0:
            leading = index.index(loop_index(stage.kept - 1).size) + 1
            totals.strides = (0,) * leading + totals.strides[leading:]
            totals.dims = (1,) * leading + totals.dims[leading:]
            totals.elements, stage.run = product(totals.dims), product(kernel.rows[stage.kept :])
            totals.replicate(PADDING // 4)
        elif stage.value.dtype == "float32" and len(stage.domain) > rank and loop_index(rank).size in index:
            stage.recent = Buffer("float32", totals.dims)
            stage.recent.replicate(PADDING // 4)
            kernel.writes = [*kernel.writes, stage.recent]
