"""A tiny NumPy algorithm and some extensions, for tests of the loop that need no compiler."""

import numpy as np

from bricks.data import DataStream, IndexableDataset, SequentialScheme, ShuffledScheme
from bricks.extensions import SimpleExtension, TrainingExtension
from bricks.loop import BOOKKEEPING_KEYS, MainLoop


class Averager:
    """Keeps a moving average, which depends on the order of everything that it has seen."""

    def __init__(self, rate=0.25):
        self.rate, self.mean, self.seen = rate, np.zeros(1), []

    def initialize(self):
        pass

    def process_batch(self, batch):
        self.seen.append(np.asarray(batch["x"]).tolist())
        self.mean = self.mean + self.rate * (np.mean(batch["x"]) - self.mean)


class Witness(TrainingExtension):
    unsaved_attributes = ("calls",)

    def __init__(self):
        self.calls = []

    def dispatch(self, callback_name, *args):
        status = self.main_loop.status
        self.calls.append(f"{callback_name} {status['epochs_done']} {status['iterations_done']}")


class Call(SimpleExtension):
    """Calls a function with the main loop."""

    def __init__(self, function, **triggers):
        super().__init__(**triggers)
        self.function = function

    def do(self, which_callback, *args):
        self.function(self.main_loop)


def stream(examples=6, batch_size=2, shuffled=False):
    scheme = (ShuffledScheme if shuffled else SequentialScheme)(examples, batch_size)
    return DataStream(IndexableDataset({"x": np.arange(examples)}), iteration_scheme=scheme)


def loop_of(*extensions, data=None, algorithm=None):
    return MainLoop(algorithm or Averager(), data or stream(), extensions=extensions)


def ran(*extensions, **options):
    loop = loop_of(*extensions, **options)
    loop.run()
    return loop


def records(log):
    """The log without the keys that say how the run was stopped and saved."""
    rows = {time: {k: v for k, v in row.items() if k not in BOOKKEEPING_KEYS} for time, row in log.items()}
    return {time: row for time, row in rows.items() if row}
