"""The script that the ranks run: ``python training.py SCENARIO ...``. Each rank leaves its results in a file."""

import os
import pickle
import signal
import sys
import time
from pathlib import Path

import numpy as np

from bricks import MainLoop, Model, config, shared, tensor as T
from bricks.algorithms import Adam, CompositeRule, GradientDescent, Momentum, RemoveNotFinite, Scale, StepClipping
from bricks.core import Constant, IsotropicGaussian
from bricks.data import DataStream, IndexableDataset, SequentialScheme, ShuffledScheme
from bricks.extensions import (
    Checkpoint,
    DataStreamMonitoring,
    EarlyStopping,
    FinishAfter,
    Load,
    MonitoredQuantity,
    ParameterAveraging,
    Printing,
    ProgressBar,
    SharedVariableModifier,
    TrainingDataMonitoring,
    TrainingExtension,
    aggregation,
)
from bricks.loop import RanksDifferError
from bricks.nn import BatchNormalization, Dropout, Linear
from bricks.serialization import save_parameters

RANK = int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)
# Seven batches, of which the last is short: the last step of an epoch has one batch, for two ranks or three.
EXAMPLES, BATCH = 27, 4


class Rows(IndexableDataset):
    unsaved_attributes = ("loaded",)

    def get_data(self, state=None, request=None):
        self.loaded += len(request)
        return super().get_data(state, request)


def stream(examples=EXAMPLES, seed=0, scheme=ShuffledScheme):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(examples, 3)).astype("float32"), random.normal(size=(examples, 2)).astype("float32")
    mask = (random.random(examples) < 0.7).astype("float32")
    dataset = Rows({"x": x, "y": y, "mask": mask, "row": np.arange(examples)})
    dataset.loaded = 0
    return DataStream(dataset, iteration_scheme=scheme(examples, BATCH))


class Median(MonitoredQuantity):
    def initialize(self):
        self.values = []

    def aggregate(self, losses):
        self.values += losses.tolist()

    def get_aggregated_value(self):
        return float(np.median(self.values))


class Seen(TrainingExtension):
    """State that differs between the ranks."""

    def __init__(self):
        self.rows = []

    def after_batch(self, batch):
        self.rows += batch["row"].tolist()


class At(TrainingExtension):
    """Does something after one batch."""

    unsaved_attributes = ("iteration", "action")

    def __init__(self, iteration, action):
        self.iteration, self.action = iteration, action

    def after_batch(self, batch):
        if self.main_loop.status["iterations_done"] == self.iteration:
            self.action(self.main_loop)


def build(*, noisy=False, accumulate=1, width=5, seed=1, data=None, valid=None, more=(), distributed=True):
    """A cost whose terms are means over tokens and over rows, and a sum, with weight decay."""
    x, y, mask, row = T.matrix("x"), T.matrix("y"), T.vector("mask"), T.lvector("row")
    start = {"weights_init": IsotropicGaussian(0.5), "biases_init": Constant(0), "seed": seed}
    first, second = Linear(3, width, name="first", **start), Linear(width, 2, name="second", **start)
    hidden = T.tanh(first.apply(x))
    for brick in (first, second):
        brick.initialize()
    if noisy:
        normalization = BatchNormalization(width)
        normalization.initialize()
        hidden = Dropout(0.5).apply(normalization.apply(hidden))
    losses = ((second.apply(hidden) - y) ** 2).sum(1)
    cost = ((losses * mask).sum() / mask.sum() + 0.1 * (hidden**2).mean() + 0.01 * (first.W**2).sum()).copy("cost")
    total = cost + 0.002 * (hidden**2).sum()
    rule = Adam(0.05) if noisy else Momentum(0.05, 0.9)
    algorithm = GradientDescent(cost=total, step_rule=CompositeRule([StepClipping(2.0), rule]), accumulate=accumulate)

    def channels():
        return [
            cost,
            aggregation.maximum(losses.max().copy("worst")),
            aggregation.take_last(row[-1].copy("last")),
            aggregation.concatenate(row.copy("rows")),
            Median([losses], "median"),
        ]

    extensions = [
        TrainingDataMonitoring([*channels(), algorithm.total_gradient_norm], prefix="train"),
        DataStreamMonitoring(channels(), valid or stream(18, 1, SequentialScheme), prefix="valid"),
        FinishAfter(after_n_epochs=2),
        Seen(),
        *([SharedVariableModifier(rule.learning_rate, lambda step, rate: rate * 0.9)] if noisy else []),
        *more,
    ]
    return MainLoop(algorithm, data or stream(), Model(cost), extensions=extensions, distributed=distributed)


def outcome(loop):
    loop.run()
    return {
        "parameters": loop.model.get_parameter_values(),
        "variables": {name: x.get_value() for name, x in loop.algorithm.state_variables().items()},
        "epochs": [dict(loop.log[time]) for time in [0, *loop.status["_epoch_ends"]]],
        "rows": loop.find_extension("Seen").rows,
        "loaded": loop.data_stream.dataset.loaded,
        "status": dict(loop.status),
        "threads": config.threads,
    }


def refusal(loop):
    try:
        loop.run()
    except RanksDifferError as error:
        return str(error)


def plain():
    """The ranks start from different weights."""
    return outcome(build(seed=1 + RANK))


def compiled():
    with config.override(backend="c"):
        return plain()


def even():
    return outcome(build(data=stream(24)))


def on_gpus():
    from bricks.compile.cuda.device import current_device

    found, driver = plain(), current_device().driver
    return found | {"gpu": driver.number, "used_nccl": hasattr(driver, "nccl")}


def accumulating():
    return outcome(build(accumulate=2))


def noisy():
    loop = build(noisy=True, more=[Printing()])
    result = outcome(loop)
    save_parameters(loop.model, "weights.safetensors")
    return result


def annealed():
    """An average, and a scale that the cost reads and the step moves."""
    w, scale, x, mask = shared(np.ones(3, "float32"), "w"), shared(1.0, "scale"), T.matrix("x"), T.vector("mask")
    cost = ((scale * x @ w - mask) ** 2).mean()
    rule = CompositeRule([RemoveNotFinite(), Scale(0.1)])
    algorithm = GradientDescent(cost=cost, parameters=[w], step_rule=rule, on_unused_sources="ignore")
    algorithm.add_updates([(scale, 0.5 * scale)])
    averaging = ParameterAveraging([w])
    extensions = [averaging, FinishAfter(after_n_minutes=60, after_n_epochs=2)]
    MainLoop(algorithm, stream(), extensions=extensions, distributed=True).run()
    return {"w": w.get_value(), "scale": scale.get_value(), "average": averaging.averages[w].get_value()}


def own_rates():
    """Extensions that a rank without a batch skips change the rate and a parameter."""

    def meddle(loop):
        loop.algorithm.step_rule.components[1].learning_rate.set_value(0.01)
        loop.model.parameters[0].set_value(0.5 * loop.model.parameters[0].get_value())

    last = -(-7 // build().ranks)
    return outcome(build(more=[At(last, meddle)]))


def best_then_more():
    """A best file, a second run() with a later limit, and a new loop that loads from it."""
    stopping = EarlyStopping("valid_cost", checkpoint_filename=f"best{RANK}.bricks", epochs=9)
    loop = build(more=[stopping, ProgressBar(), Checkpoint("weights.bricks", weights_only=True)])
    loop.run()
    loop.extensions.append(FinishAfter(after_n_epochs=3))
    found = outcome(loop)
    return found | {"loaded": outcome(build(seed=9, more=[Load("best0.bricks")]))["epochs"][0]["valid_cost"]}


def finished_by_one():
    def finish(loop):
        loop.log.current_row["training_finish_requested"] = RANK == 1

    return outcome(build(more=[At(2, finish)]))


def refusals():
    def meddle(loop):
        loop.model.parameters[0].set_value(RANK + loop.model.parameters[0].get_value())

    return {
        "model": refusal(build(width=5 + RANK)),
        "data": refusal(build(data=stream(seed=RANK))),
        "length": refusal(build(data=(batch for batch in [*stream().get_epoch_iterator(as_dict=True)][: 7 - RANK]))),
        "extensions": refusal(build(more=[Checkpoint("refused.bricks")][RANK:])),
        "parameters": refusal(build(data=stream(24), more=[At(1, meddle)])),
    }


def saving():
    """FAULT is ``validation``, or says which rank meets what after which batch: ``1:SIGTERM:5``."""

    def fault(kind):
        if kind == "raise":
            raise ValueError("a bug on this rank")
        os.kill(os.getpid(), signal.Signals[kind])

    class Slow(DataStream):
        def get_data(self, request=None):
            if os.environ.get("FAULT") == "validation" and loop.status["epochs_done"] and RANK == 1:
                fault("SIGTERM")
                time.sleep(600)
            return super().get_data(request)

    ranks, _, event = os.environ.get("FAULT", "").partition(":")
    kind, _, iteration = event.partition(":")
    at = At(int(iteration or 0) if ranks in ("all", str(RANK)) else 0, lambda loop: fault(kind))
    valid = stream(18, 1, SequentialScheme)
    checkpoint = Checkpoint("run.bricks", every_n_batches=2, on_error=True)
    loop = build(noisy=True, valid=Slow(valid.dataset, valid.iteration_scheme), more=[at, checkpoint])
    return outcome(loop)


def unaware():
    """Every rank trains alone, and writes to the same paths."""
    loop = build(seed=1 + RANK, distributed=False, more=[Checkpoint("run.bricks"), At(1, lambda loop: meet("refused"))])
    try:
        loop.run()
    except RuntimeError as error:
        Path("refused").write_text(str(error))
        meet("weights.bricks")
    try:
        save_parameters(loop.model, "weights.bricks")
    except RuntimeError as error:
        return {"error": str(error)}
    return {"parameters": loop.model.get_parameter_values()}


def meet(name):
    while not Path(name).exists():
        time.sleep(0.02)


if __name__ == "__main__":
    results = {name: globals()[name]() for name in sys.argv[1:]}
    Path(f"rank{RANK}.pickle").write_bytes(pickle.dumps(results))
