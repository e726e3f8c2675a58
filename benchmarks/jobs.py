"""What a contender's process can be asked. A measurement takes ``(contender, subject, seconds)``; lower is better."""

from __future__ import annotations

import resource
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter
from types import ModuleType
from typing import NamedTuple

import numpy as np

from .contenders import Contender
from .models import MLP, Batch, Model, Program, Rule, Weights
from .timing import median_time

CHECKED_STEPS = 3


class Trial(NamedTuple):
    """The first step's result, and how far a few steps moved each weight."""

    first: np.ndarray
    moves: Weights
    tolerance: float


def _module(contender: Contender, name: str) -> ModuleType:
    return import_module(f"benchmarks.in_{contender.framework}.{name}")


def _build(contender: Contender, model: Model, weights: Weights, rule: Rule) -> tuple[Program, list[Batch]]:
    program = getattr(_module(contender, model.family), contender.builder or model.builder)(model, weights, rule)
    # Each framework gets the integers that it needs no conversion for.
    batches = [[x.astype(program.index_dtype) if x.dtype.kind == "i" else x for x in b] for b in model.batches()]
    return program, [tuple(batch) for batch in batches]


def trial(contender: Contender, model: Model) -> Trial:
    weights, rule = model.check_start()
    program, batches = _build(contender, model, {name: value.copy() for name, value in weights.items()}, rule)
    results = [np.array(program.step(*batch)) for batch in (batches * CHECKED_STEPS)[:CHECKED_STEPS]]
    moves = {name: value - weights[name] for name, value in program.weights().items()}
    return Trial(results[0], moves, model.move_tolerance)


def step(contender: Contender, model: Model, seconds: float) -> float:
    program, batches = _build(contender, model, model.weights(), Rule(model.rule))
    if len(batches) == 1:
        return median_time(partial(program.step, *batches[0]), seconds)
    return median_time(lambda: [program.step(*batch) for batch in batches], seconds) / len(batches)


def first_step(contender: Contender, model: Model, seconds: float) -> float:
    """From before the import of NumPy and the framework, in a new process."""
    program, batches = _build(contender, model, model.weights(), Rule(model.rule))
    program.step(*batches[0])
    return perf_counter() - sys.modules["__main__"].STARTED


def peak_memory(contender: Contender, model: Model, seconds: float) -> float:
    """The most bytes that a new process has had resident by the end of some training."""
    step(contender, model, seconds)
    return peak_resident()


def peak_resident() -> int:
    if sys.platform == "linux":  # Here getrusage would include the peak of the parent process.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def product(contender: Contender, size: int, seconds: float) -> float:
    """One product of two square float32 matrices."""
    a, b = np.random.default_rng(0).random((2, size, size), "float32")
    return median_time(_module(contender, "overheads").product(a, b), seconds)


def empty_call(contender: Contender, subject: None, seconds: float) -> float:
    """A compiled function that returns its argument, an array of one number."""
    return median_time(_module(contender, "overheads").identity(np.zeros(1, "float32")), seconds)


def loop_overhead(contender: Contender, model: MLP, seconds: float) -> float:
    return _module(contender, "overheads").loop_overhead(model, seconds)


def residual_compile(contender: Contender, layers: int, seconds: float) -> float:
    return _module(contender, "overheads").residual_compile_time(layers)


def import_time(contender: Contender, module: str, seconds: float) -> float:
    script = f"from time import perf_counter as now; start = now(); import {module}; print(now() - start)"
    _, *warm = (float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(6))
    return median(warm)
