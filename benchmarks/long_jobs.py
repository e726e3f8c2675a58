"""Jobs on long sequences and long runs, which only Bricks takes part in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from .contenders import Contender
from .jobs import peak_resident
from .timing import median_time

WIDTH, BATCH, FEATURES, SYMBOLS = 64, 16, 8, 50


@dataclass(frozen=True)
class Sequences:
    """An LSTM's last state, the gradient of a cost on all its states, or the gradient of a generator's cost."""

    task: Literal["last-state", "layer", "generator"]
    length: int
    checkpoint_every: int | None = None


def _call(subject: Sequences) -> Callable[[], object]:
    from bricks import Model, function, grad, nn, tensor as T

    rng, options = np.random.default_rng(0), {"checkpoint_every": subject.checkpoint_every}
    if subject.task == "generator":
        feedback = nn.LookupFeedback(SYMBOLS, FEATURES)
        readout = nn.Readout(nn.SoftmaxEmitter(), feedback, source_names=["states"], readout_dim=SYMBOLS)
        brick, x = nn.SequenceGenerator(readout, nn.LSTM(WIDTH)), T.lmatrix("x")
        result, data = brick.cost(x, **options), rng.integers(SYMBOLS, size=(subject.length, BATCH))
    else:
        brick, x = nn.RecurrentLayer(nn.LSTM(WIDTH), input_dim=FEATURES), T.tensor3("x")
        states, data = brick.apply(x, **options)[0], rng.random((subject.length, BATCH, FEATURES), "float32")
        result = states[-1] if subject.task == "last-state" else T.sqr(states).mean()
    brick.initialize()
    return partial(function([x], grad(result, Model(result).parameters) if result.ndim == 0 else result), data)


def time(contender: Contender, subject: Sequences, seconds: float) -> float:
    return median_time(_call(subject), seconds)


def memory(contender: Contender, subject: Sequences, seconds: float) -> float:
    """How far a first call raises a new process's peak."""
    call = _call(subject)
    before = peak_resident()
    call()
    return peak_resident() - before


def memory_after_steps(contender: Contender, steps: int, seconds: float) -> float:
    """The peak of a new process that takes this many training steps of next to nothing."""
    from bricks import nn, tensor as T
    from bricks.algorithms import GradientDescent, Scale

    layer, batch = nn.Linear(2, 2), {"x": np.ones((1, 2), "float32")}
    layer.initialize()
    algorithm = GradientDescent(cost=T.sqr(layer.apply(T.matrix("x"))).sum(), step_rule=Scale(1e-6))
    for _ in range(steps if seconds else 1):  # With no time, the job only fills the compile cache.
        algorithm.process_batch(batch)
    return peak_resident()
