"""What monitoring adds to a training step. Only Bricks takes part."""

from __future__ import annotations

from functools import partial
from statistics import median

from .contenders import Contender
from .models import MLP, Rule
from .timing import median_time

ALTERNATIONS = 10


def monitoring_overhead(contender: Contender, model: MLP, seconds: float) -> float:
    """The time that the cost and the gradient norm add to a step. Steps with and without are timed in turns."""
    from bricks.extensions.evaluators import Channels

    from .in_bricks.mlp import from_bricks
    from .in_bricks.training import descent

    _, loss, parameters = from_bricks(model, model.weights())
    plain, monitored = (descent(loss, parameters, Rule(model.rule)) for _ in range(2))
    Channels([loss.copy("cost"), monitored.total_gradient_norm]).add_to(monitored)
    batch = dict(zip(("features", "targets"), model.batches()[0], strict=True))

    def time(algorithm) -> float:
        return median_time(partial(algorithm.process_batch, batch), seconds / ALTERNATIONS)

    return median(time(monitored) - time(plain) for _ in range(ALTERNATIONS))
