"""A distributed main loop, with everything that its ranks exchange in a step."""

from __future__ import annotations

from itertools import repeat
from pathlib import Path
from time import perf_counter

from bricks import MainLoop
from bricks.extensions import FinishAfter
from bricks.graph import Variable

from ..distributed_jobs import enough
from ..models import Batch, Rule
from .training import Parameters, descent


def step_ends(
    inputs: list[Variable], loss: Variable, parameters: Parameters, rule: Rule, batch: Batch, seconds: float, _: Path
) -> list[float]:
    ends = []

    def measured(log: object) -> bool:
        ends.append(perf_counter())
        return enough(ends, seconds)

    batches = repeat({x.name: value for x, value in zip(inputs, batch, strict=True)})
    finish = FinishAfter().add_condition(["after_batch"], measured)
    MainLoop(descent(loss, parameters, rule), batches, extensions=[finish], distributed=True).run()
    return ends
