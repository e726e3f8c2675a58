"""Data pipelines, and an epoch through the main loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from bricks import data, tensor as T

from ..data_jobs import BATCH, Epoch
from ..models import Rule
from .mlp import from_bricks
from .overheads import median_epoch
from .training import descent

Epochs = list[Callable[[], Iterator]]


def _shuffled(sources: dict, batch: int = BATCH) -> data.DataStream:
    dataset = data.IndexableDataset(sources)
    return data.DataStream(dataset, iteration_scheme=data.ShuffledScheme(dataset.num_examples, batch))


def shuffled(images: tuple[np.ndarray, np.ndarray]) -> Epochs:
    return [_shuffled({"features": images[0], "targets": images[1]}).get_epoch_iterator]


def prefetched(images: tuple[np.ndarray, np.ndarray]) -> Epochs:
    stream = _shuffled({"features": images[0], "targets": images[1]})
    return [data.MultiProcessing(stream, max_store=4, workers=2).get_epoch_iterator]


def padded(sentences: list[np.ndarray]) -> Epochs:
    return [data.Padding(_shuffled({"words": sentences})).get_epoch_iterator]


def padded_in_order(sentences: list[np.ndarray]) -> Epochs:
    examples = data.IterableDataset({"words": sentences}).get_example_stream()
    return [data.Padding(data.Batch(examples, data.ConstantScheme(BATCH))).get_epoch_iterator]


def training_time(epoch: Epoch, features: np.ndarray, targets: np.ndarray, seconds: float) -> float:
    model = epoch.model
    stream = _shuffled({"features": features, "targets": targets}, model.batch)
    if epoch.scale_in_graph:
        x = T.tensor4("features", dtype="uint8") / 255
    else:  # What DataStream.default_stream makes of the dataset.
        x, stream = T.tensor4("features"), data.ScaleAndShift(stream, 1 / 255, 0, which_sources=("features",))
    inputs = x.flatten(2), T.matrix("targets", dtype="uint8").flatten()
    _, loss, parameters = from_bricks(model, model.weights(), inputs)
    return median_epoch(descent(loss.copy("loss"), parameters, Rule(model.rule)), stream, [], seconds)
