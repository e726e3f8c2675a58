"""``config.profile``: the arithmetic that a step does, and tables of the time and the speed by brick and by kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bricks.graph.dtypes import FLOATS
from bricks.graph.elementwise import cast_p
from bricks.graph.sizes import Dim, product

from .ir import Apply, Kernel, Mode, Product, Stage, Step
from .listing import placed


def _per_element(stage: Stage) -> Dim:
    if stage.mode is Mode.CHECK or stage.value.dtype not in FLOATS:
        return 0
    if isinstance(stage.value, Product):
        return 2 * stage.value.a.dims[-1]
    applied = [x for x in stage.expressions if isinstance(x, Apply) and x.dtype in FLOATS and x.primitive is not cast_p]
    return len(applied) + (stage.operator is not None)


def operations_of(step: Step) -> Dim:
    """The floating-point operations of one run of a step. A multiply-add is two, and a function such as tanh is one."""
    return sum(product(x.domain) * _per_element(x) for x in step.stages) if isinstance(step, Kernel) else 0


def profile_tables(steps: Sequence[tuple[int, Step]], counters: np.ndarray) -> str:
    """All calls so far. A step has its depth in loops, and a row of counters: seconds, then each task's operations."""
    own = np.stack([counters[:, 0], counters[:, 1:].sum(axis=1)], axis=1)
    whole = own.copy()  # A loop's own time is what its steps leave, and its whole arithmetic is theirs.
    around: list[int] = []
    for number, (depth, _) in enumerate(steps):
        del around[depth:]
        for loop in around:
            whole[loop, 1] += own[number, 1]
        if around:
            own[around[-1], 0] -= own[number, 0]
        around.append(number)
    by_brick: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for (_, step), counts in zip(steps, own.clip(0), strict=True):
        by_brick[(step.origin and step.origin.brick) or "(no brick)"] += counts
    total = own.clip(0).sum(axis=0)

    def table(title: str, rows: list[tuple[str, np.ndarray]]) -> str:
        lines = [f"{'ms':>10} {'Share':>6} {'MFLOP':>12} {'GFLOP/s':>8}  {title}"]
        for label, (seconds, operations) in rows:
            share, speed = seconds / (total[0] or 1), operations / seconds / 1e9 if seconds else 0
            lines.append(f"{1e3 * seconds:10.3f} {share:6.1%} {operations / 1e6:12.3f} {speed:8.1f}  {label}")
        return "\n".join(lines)

    bricks = [*sorted(by_brick.items(), key=lambda item: -item[1][0]), ("total", total)]
    kernels = [("  " * depth + placed(step), counts) for (depth, step), counts in zip(steps, whole, strict=True)]
    return f"{table('Brick', bricks)}\n\n{table('Kernel', kernels)}"
