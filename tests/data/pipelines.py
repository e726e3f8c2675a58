"""A main loop that only notes its batches, for tests of resuming a stream."""

import numpy as np

from bricks import MainLoop
from bricks.data import DataStream, IndexableDataset, SequentialScheme, ShuffledScheme
from bricks.extensions import Checkpoint, FinishAfter


def plain(item):
    """An item as nested lists, which compare with ==."""
    if isinstance(item, dict):
        return {source: plain(values) for source, values in item.items()}
    if isinstance(item, np.ndarray) and item.dtype != object:
        return item.tolist()
    return [plain(part) for part in item] if isinstance(item, list | tuple | np.ndarray) else item


def epoch(stream):
    return [plain(item) for item in stream.get_epoch_iterator()]


def numbers(count=12, batch_size=2, shuffled=True):
    scheme = (ShuffledScheme if shuffled else SequentialScheme)(count, batch_size)
    return DataStream(IndexableDataset({"x": np.arange(count)}), iteration_scheme=scheme)


class Recorder:
    unsaved_attributes = ("seen",)

    def __init__(self):
        self.seen = []

    def initialize(self):
        pass

    def process_batch(self, batch):
        self.seen.append(plain(batch))


def trained_on(stream, batches, *extensions):
    recorder = Recorder()
    MainLoop(recorder, stream, extensions=[FinishAfter(after_n_batches=batches), *extensions]).run()
    return recorder.seen


def in_pieces(make, stops, folder, extensions=list):
    """The batches of a run that is built anew and resumed after each of ``stops``."""
    path = folder / "run.bricks"
    return [b for stop in stops for b in trained_on(make(), stop, *extensions(), Checkpoint(path, resume=True))]
