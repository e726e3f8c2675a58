"""``DataLoader``, both as it is usually written and with a sampler that indexes a whole batch at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from ..data_jobs import BATCH

Epochs = list[Callable[[], Iterator]]


def shuffled(images: tuple[np.ndarray, np.ndarray], workers: int = 0) -> Epochs:
    dataset = TensorDataset(*map(torch.from_numpy, images))
    batches = BatchSampler(RandomSampler(dataset), BATCH, drop_last=False)
    return [
        DataLoader(dataset, BATCH, shuffle=True, num_workers=workers).__iter__,
        DataLoader(dataset, None, sampler=batches, num_workers=workers).__iter__,
    ]


def prefetched(images: tuple[np.ndarray, np.ndarray]) -> Epochs:
    return shuffled(images, workers=2)[1:]


def _pad(sentences: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    words = torch.nn.utils.rnn.pad_sequence(sentences, batch_first=True)
    return words, (words != 0).float()


def padded(sentences: list[np.ndarray], shuffle: bool = True) -> Epochs:
    return [DataLoader(list(map(torch.from_numpy, sentences)), BATCH, shuffle, collate_fn=_pad).__iter__]


def padded_in_order(sentences: list[np.ndarray]) -> Epochs:
    return padded(sentences, shuffle=False)
