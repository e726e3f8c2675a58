"""A program on the GPU. The first call with some shapes launches its kernels, the second captures them as a graph.

Steps that need a value on the host, such as a branch on data, cut the program into segments with a graph each.
"""

from __future__ import annotations

import itertools
import signal
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from bricks.config import config
from bricks.graph import Constant, SharedVariable, Variable
from bricks.graph.interpreter import bind_shapes

from ..failures import raise_for_sizes
from ..ir import Block, ByRows, External, Kernel, Loop, Measure, Multiply, Require, Space, Step
from ..listing import explain
from ..memory import Region, in_order, plan_memory
from ..passes.rules import Rule
from ..pipeline import Compilation, compile_program
from ..program import Program
from .device import Memory, Mirror, current_device
from .module import Module, all_steps
from .nvrtc import build
from .persistent import Persistent, can_persist
from .transfers import Transfers, device_array
from .walk import Walk

# The graphs that a function keeps, and the launches in all of them. Those used longest ago go first.
MAX_PLANS, MAX_LAUNCHES = 512, 200_000

_check_numbers = itertools.count(1)


def print_module(compilation: Compilation) -> tuple[Module, dict[Step, Persistent]]:
    module = Module()
    module.add(compilation.block)
    loops = [step for step in all_steps(compilation.block) if isinstance(step, Loop | ByRows) and can_persist(step)]
    # The loop within a block of rows is too much for one block of threads whenever a single row of it is.
    within_rows = {inner for step in loops if isinstance(step, ByRows) for inner in step.block.steps}
    return module, {step: Persistent(module, step) for step in loops if step not in within_rows}


@contextmanager
def _interrupt_held() -> Iterator[None]:
    """Ctrl-C between two launches would leave half of an update."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    received: list[Any] = []
    handler: Any = signal.signal(signal.SIGINT, lambda *event: received.append(event))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for event in received:
            handler(*event)


def _needs_host(step: Step | Region) -> bool:
    if isinstance(step, Loop | ByRows):
        return bool(isinstance(step, Loop) and step.stop) or any(map(_needs_host, step.block.steps))
    return isinstance(step, Measure | External)


def _order(block: Block) -> tuple[list[Region], list[Step | Region]]:
    """The memory that a block claims once, and what it does on each pass."""
    regions = plan_memory(block)
    return [regions[None]] if None in regions else [], in_order(block.steps, regions)


def _segments(block: Block) -> list[tuple[list[Step | Region], Step | Region | None]]:
    """Runs of steps that the GPU does alone, each with the step that then needs the host. Updates are in the last."""
    start, items = _order(block)
    checks = len(list(itertools.takewhile(lambda item: isinstance(item, Require), items)))
    segments: list[tuple[list[Step | Region], Step | Region | None]] = [([], None)]
    for item in [*items[:checks], *start, *items[checks:]]:
        if _needs_host(item):
            segments[-1:] = [(segments[-1][0], item), ([], None)]
        else:
            segments[-1][0].append(item)
    return segments


@dataclass
class _Plan:
    """A segment for some sizes, and where it leaves the call."""

    after: Walk
    launches: int = 0
    graph: Any = None


class Executable:
    """Runs a program on the GPU."""

    def __init__(self, program: Program, rules: Iterable[Rule], exclude: Iterable[str]) -> None:
        self.program, self.precision, self.device = program, config.matmul_precision, current_device()
        self.compilation = compile_program(program, rules, exclude, gpu=True)
        self.module, self.persistent = print_module(self.compilation)
        steps = list(all_steps(self.compilation.block))
        self.orders = {step: _order(step.block) for step in steps if isinstance(step, Loop | ByRows)}
        self.segments = _segments(self.compilation.block)
        stages = [stage for step in steps if isinstance(step, Kernel) for stage in step.stages if stage.can_fail]
        self.check_numbers = {stage: next(_check_numbers) for stage in stages}
        self.device.checks.update({number: stage for stage, number in self.check_numbers.items()})
        self.plans: OrderedDict[Hashable, _Plan] = OrderedDict()
        self.arenas: dict[Hashable, Memory] = {}
        self.running = False
        fixed = [b.source for step in steps for b in (*step.reads, *step.writes) if b.space is Space.FIXED]
        driver = self.device.driver
        cubin = build(self.module.source(), driver.architecture)
        with self.device.lock:
            self.device.enter()
            self.kernels = driver.load(cubin, [*self.module.entries.values(), *self.module.persistent.values()])
            weakref.finalize(self, self.device.garbage.append, self.kernels.clear)
            if any(isinstance(step, Multiply) for step in steps):
                driver.open_cublas()
            self.mirrors = {x: self._mirror(x) for x in dict.fromkeys([*fixed, *program.updated])}
            self.transfers = Transfers(self.device)
        self.updated = [self.mirrors[x] for x in program.updated]
        self.used = set(self.mirrors.values())
        self.dtypes = [x.dtype for x in program.inputs]

    def _mirror(self, x: Variable) -> Mirror:
        if isinstance(x, Constant):
            return Mirror(self.device, np.asarray(x.value, order="C"))
        assert isinstance(x, SharedVariable)
        return x.mirror or x.mirror_with(lambda array: Mirror(self.device, array))

    def reserve(self, user: Hashable, size: int) -> Memory:
        """Graphs hold addresses, so none outlives the growth of an arena."""
        arena = self.arenas.get(user) or self.arenas.setdefault(user, Memory(self.device))
        if size > arena.size:
            self.plans.clear()
            arena.reserve(size)
        return arena

    def call(self, *arguments: Any) -> list[np.ndarray]:
        device = self.device
        with device.lock:
            if self.running:
                raise RuntimeError("A compiled function cannot be called from one of its own operations.")
            device.enter()
            if device.failed[0]:
                device.settle()
            arrays = self._convert(arguments)
            for mirror in [mirror for mirror in device.stale if mirror in self.used] if device.stale else ():
                device.write(mirror.memory.address, mirror.array)
                device.stale.discard(mirror)
            self.running = True
            try:
                walk = self._run(arrays)
            finally:
                self.running = False
            if walk.spans:
                return self.transfers.receive(walk.spans)
            device.queued[id(self.check_numbers)] = self.check_numbers
            return []

    def _convert(self, arguments: Sequence[Any]) -> list[Any]:
        if all(isinstance(argument, np.ndarray) for argument in arguments):
            return self.program.convert(arguments)
        hosted, borrowed = list(arguments), {}
        for position, (x, argument) in enumerate(zip(self.program.inputs, arguments, strict=False)):
            if (array := device_array(self.device, argument, x)) is not None:
                borrowed[position], hosted[position] = array, np.broadcast_to(np.zeros((), x.dtype), array.shape)
        return [borrowed.get(position, array) for position, array in enumerate(self.program.convert(hosted))]

    def _run(self, arrays: Sequence[Any]) -> Walk:
        driver, shapes = self.device.driver, tuple(array.shape for array in arrays)
        walk = (self._recall(shapes) or self._remember(shapes, _Plan(self._enter(shapes, arrays)))).after
        finished = self.transfers.send(arrays, self.dtypes, walk.input_offsets, self.arenas["inputs"])
        try:
            for number, (items, host_step) in enumerate(self.segments):
                if number == len(self.segments) - 1:
                    for mirror in self.updated:
                        mirror.ahead = True
                walk = self._segment((number, shapes, *walk.measured.values()), items, walk)
                if host_step:
                    walk = walk.onward()
                    walk.run([host_step])
                    walk.flush()
        finally:
            finished.record(driver.work)
        return walk

    def _enter(self, shapes: Sequence[Sequence[int]], arrays: Sequence[Any]) -> Walk:
        inputs = self.compilation.block.inputs
        walk = Walk(self, shapes, bind_shapes(inputs, arrays))
        if tuple(map(walk.shape, inputs)) != shapes:
            raise_for_sizes(self.program, shapes, None, {})
        walk.input_offsets = walk.lay_out([[buffer] for buffer in inputs])
        base = self.reserve("inputs", walk.input_offsets[-1]).address
        walk.addresses = {buffer: base + offset for buffer, offset in zip(inputs, walk.input_offsets, strict=False)}
        return walk

    def _segment(self, key: Hashable, items: Sequence[Step | Region], before: Walk) -> Walk:
        """Launching first warms cuBLAS up, which a capture may not do, and spares shapes that never come again."""
        driver, plan = self.device.driver, self._recall(key)
        if not plan:
            walk = before.onward()
            walk.run(items)
            with _interrupt_held():
                for launch in walk.launches:
                    launch()
            return self._remember(key, _Plan(walk, len(walk.launches))).after
        if plan.launches:
            if not plan.graph:
                plan.graph = driver.capture(plan.after.launches)
                plan.after.launches.clear()
            driver.replay(plan.graph)
        return plan.after

    def _recall(self, key: Hashable) -> _Plan | None:
        if plan := self.plans.get(key):
            self.plans.move_to_end(key)
        return plan

    def _remember(self, key: Hashable, plan: _Plan) -> _Plan:
        self.plans[key] = plan
        launches = sum(kept.launches for kept in self.plans.values())
        while len(self.plans) > MAX_PLANS or launches > MAX_LAUNCHES:
            launches -= self.plans.popitem(last=False)[1].launches
        return plan

    def explain(self) -> dict[str, str]:
        return explain(self.compilation) | {"source": self.module.source()}
