"""Epochs of data: read alone, and trained on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bricks.data import FashionMNIST

from .contenders import Contender
from .jobs import _module
from .models import MLP, generator
from .timing import median_time

IMAGES, SENTENCES, BATCH = 60_000, 20_000, 50


def fashion_mnist_is_at_hand() -> bool:
    try:
        return FashionMNIST(("train",), sources=("targets",)).num_examples == IMAGES
    except FileNotFoundError:
        return False


def images(real: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Fashion-MNIST's training set, or random bytes of the same shapes."""
    if real:
        dataset = FashionMNIST(("train",))
        return dataset.features, dataset.targets
    random = generator("images")
    return random.integers(256, size=(IMAGES, 1, 28, 28), dtype="uint8"), random.integers(
        10, size=(IMAGES, 1), dtype="uint8"
    )


def sentences() -> list[np.ndarray]:
    random = generator("sentences")
    return [random.integers(1, 10_000, length) for length in random.integers(5, 60, SENTENCES)]


@dataclass(frozen=True)
class Epoch:
    """Bricks scales the pixels in the graph, or else in the stream."""

    model: MLP
    real: bool
    scale_in_graph: bool


def training(contender: Contender, epoch: Epoch, seconds: float) -> float:
    return _module(contender, "data").training_time(epoch, *images(epoch.real), seconds)


def reading(contender: Contender, pipeline: str, seconds: float) -> float:
    """An epoch of the quickest of the contender's ways to write a pipeline. Each must deliver all the data."""
    data = sentences() if pipeline.startswith("padded") else images()
    expected = sum(map(np.sum, data)) if pipeline.startswith("padded") else data[0].sum()
    times = []
    for epoch in getattr(_module(contender, "data"), pipeline)(data):
        if (found := sum(np.asarray(batch[0]).sum() for batch in epoch())) != expected:
            raise ValueError(f"The batches of {pipeline} sum to {found}, not {expected}.")
        times.append(median_time(lambda epoch=epoch: sum(1 for _ in epoch()), seconds))
    return min(times)
