"""A script for two ranks, in which one of them lacks a batch, has a bad one, or does something else."""

import pickle
import sys
from pathlib import Path

import numpy as np

from bricks import MainLoop, shared, tensor as T
from bricks.algorithms import CompositeRule, GradientDescent, RemoveNotFinite, Scale
from bricks.extensions import Checkpoint, DataStreamMonitoring, FinishAfter, TrainingDataMonitoring, TrainingExtension
from tests.distributed.training import RANK, At, refusal

ROWS = np.arange(1, 9, dtype="float32").reshape(4, 2)


class Batches:
    def __init__(self, rows):
        self.rows = lambda: rows

    def __iter__(self):
        return ({"x": row} for row in self.rows())


def build(rows=ROWS[:3], accumulate=1):
    """Each step takes w half of the way to the mean of its batches, plus the shift."""
    w, shift = shared(np.float32(0), "w"), shared(np.float32(0), "shift")
    cost, rule = ((w - T.vector("x") - shift) ** 2).mean(), CompositeRule([RemoveNotFinite(), Scale(0.25)])
    algorithm = GradientDescent(cost=cost, parameters=[w], step_rule=rule, accumulate=accumulate)
    return MainLoop(algorithm, Batches(rows), extensions=[FinishAfter(after_n_epochs=1)], distributed=True), w, shift


def with_extensions(*extensions, **options):
    loop = build(**options)[0]
    loop.extensions += extensions
    return loop


def validation(rows=ROWS, **triggers):
    return DataStreamMonitoring([T.vector("x").mean().copy("mean")], Batches(rows), **triggers)


def updates():
    loop, w, _ = build()
    total, last, before = (shared(np.float32(0), name) for name in ("total", "last", "before"))
    loop.algorithm.add_updates([(total, total + w + 1), (last, T.vector("x")[0]), (before, last)])
    loop.run()
    return float(total.get_value()), float(before.get_value())


def bad_batch(accumulate=1):
    loop, w, _ = build(np.where(ROWS == 3, np.float32("nan"), ROWS), accumulate)
    loop.extensions.append(TrainingDataMonitoring([loop.algorithm.not_finite]))
    loop.run()
    return float(w.get_value()), float(loop.log.current_row["not_finite"])


def shifted(per_rank):
    loop, _, shift = build()
    shift.set_value(1 + RANK)
    shift.tag.per_rank = per_rank
    loop.extensions.append(At(2, lambda loop: shift.set_value(10 * shift.get_value())))
    loop.run()
    return float(shift.get_value())


def clipped():
    loop, w, _ = build()
    monitor = DataStreamMonitoring([(w + T.vector("x")).mean().copy("sum")], Batches(ROWS), after_batch=True)
    loop.extensions += [At(2, lambda loop: w.set_value(0)), monitor.set_conditions(after_batch=True)]
    loop.run()
    return float(loop.log[2]["sum"])


def refusals():
    drift = At(1, lambda loop: loop.algorithm.parameters[0].set_value(RANK))
    lone = validation()
    lone.first_rank_only = True
    return {
        "shuffle": refusal(build(np.roll(ROWS, RANK, 0))[0]),
        "shard": refusal(with_extensions(validation(ROWS[RANK::2]))),
        "length": refusal(with_extensions(validation(ROWS[: 3 + RANK]))),
        "triggers": refusal(with_extensions(validation(after_batch=RANK == 0))),
        "lone": refusal(with_extensions(lone)),
        "drift": refusal(with_extensions(drift)),
        "save": refusal(with_extensions(drift, Checkpoint("drifted.bricks", after_batch=True), rows=ROWS)),
    }


class Plot(TrainingExtension):
    first_rank_only = True

    def after_training(self):
        raise ValueError("no display")


if __name__ == "__main__":
    if sys.argv[1:] == ["final"]:
        with_extensions(Plot(), validation(after_training=True), Checkpoint("run.bricks")).run()
    else:
        results = {
            "updates": updates(),
            "bad": [bad_batch(), bad_batch(accumulate=2)],
            "shifts": [shifted(False), shifted(True)],
            "clipped": clipped(),
            "refusals": refusals(),
        }
        Path(f"rank{RANK}.pickle").write_bytes(pickle.dumps(results))
