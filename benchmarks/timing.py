"""The median time of a call."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median
from time import perf_counter
from timeit import Timer

MIN_SAMPLES = 3


def median_time(call: Callable[[], object], seconds: float) -> float:
    """Warm up for a fifth of ``seconds``, then sample for ``seconds``."""
    timer = Timer(call)
    call()  # This one may compile.
    # Quick calls are timed in groups, so that reading the clock does not count.
    group = max(1, round(1e-4 / min(_sample(timer, 1, seconds / 5, 1))))
    return median(_sample(timer, group, seconds, MIN_SAMPLES))


def _sample(timer: Timer, group: int, seconds: float, at_least: int) -> list[float]:
    samples, end = [], perf_counter() + seconds
    while len(samples) < at_least or perf_counter() < end:
        samples.append(timer.timeit(group) / group)
    return samples
