"""What surrounds the step: the call, the main loop and the compiler."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from bricks import MainLoop, Model, extensions, function, nn, shared, tensor as T
from bricks.algorithms import GradientDescent
from bricks.data import DataStream, IterableDataset

from ..models import MLP, Rule
from ..timing import MIN_SAMPLES, median_time
from .mlp import from_bricks
from .training import descent, trainer


def product(a: np.ndarray, b: np.ndarray) -> Callable[[], object]:
    result = shared(np.zeros_like(a))
    return function([], updates=[(result, T.dot(shared(a), shared(b)))])


def identity(value: np.ndarray) -> Callable[[], object]:
    x = T.vector("x")
    return partial(function([x], x), value)


class _Stopwatch(extensions.TrainingExtension):
    """Notes the end of each epoch, and stops training when it has enough. The first epoch is the warm-up."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds, self.ends = seconds, []

    def after_epoch(self) -> None:
        self.ends.append(perf_counter())
        if len(self.ends) > MIN_SAMPLES and self.ends[-1] - self.ends[0] > self.seconds:
            self.main_loop.log.current_row["training_finish_requested"] = True


def _algorithm(model: MLP) -> GradientDescent:
    _, loss, parameters = from_bricks(model, model.weights())
    return descent(loss.copy("loss"), parameters, Rule(model.rule))


def median_epoch(algorithm: GradientDescent, stream: DataStream, others: list, seconds: float) -> float:
    stopwatch = _Stopwatch(seconds)
    MainLoop(algorithm, stream, model=Model(algorithm.cost), extensions=[*others, stopwatch]).run()
    return float(median(np.diff(stopwatch.ends)))


def loop_overhead(model: MLP, seconds: float, batches: int = 2000) -> float:
    """An iteration on which no extension fires, less the bare step. Reading a ready batch and monitoring count."""
    batch = dict(zip(("features", "targets"), model.batches()[0], strict=True))
    bare = median_time(partial(_algorithm(model).process_batch, batch), seconds / 2)

    def stream() -> DataStream:
        return DataStream(IterableDataset({source: [value] * batches for source, value in batch.items()}))

    algorithm, never = _algorithm(model), {"after_epoch": False, "every_n_batches": 10**9}
    with TemporaryDirectory() as folder:
        idle = [
            extensions.FinishAfter(after_n_batches=10**9),
            extensions.TrainingDataMonitoring([algorithm.cost], prefix="train", **never),
            extensions.DataStreamMonitoring([algorithm.cost], stream(), prefix="valid", **never),
            extensions.Printing(**never),
            extensions.ProgressBar(),
            extensions.Checkpoint(Path(folder, "run.bricks")),
        ]
        return median_epoch(algorithm, stream(), idle, seconds) / batches - bare


def residual_compile_time(layers: int) -> float:
    """From the first brick to the end of the first step. A shallow net goes first, to build what all programs share."""
    _train_residual(1, width=48)
    start = perf_counter()
    _train_residual(layers, width=64)
    return perf_counter() - start


def _train_residual(layers: int, width: int) -> None:
    x, y = T.matrix("features"), T.lvector("targets")
    h = x
    for i in range(layers):
        layer = nn.MLP([nn.Tanh()], [width, width], name=f"layer_{i}")
        layer.initialize()
        h = h + layer.apply(h)
    loss = nn.Softmax().categorical_cross_entropy(y, h).mean()
    program = trainer([x, y], loss, Model(loss).get_parameter_dict(), Rule("sgd"))
    program.step(np.ones((8, width), "float32"), np.arange(8))
