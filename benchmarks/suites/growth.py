"""Building a graph, differentiating it and compiling it, at a usual size and at ten times that."""

from ..cases import Case
from ..growth_jobs import PHASES, Growth, phase_time
from ..targets import within

LAYERS = 40


def _pair(phase: str, tied: bool) -> list[Case]:
    name = f"growth-{'tied-' * tied}{phase}"
    linear = within(12, f"{name}-1x")  # A fifth is left for noise.
    return [
        Case(f"{name}-{times}x", phase_time, Growth(phase, times * LAYERS, tied), target, process="cold")
        for times, target in ((1, None), (10, linear))
    ]


CASES = [case for tied in (False, True) for phase in PHASES for case in _pair(phase, tied)]
