"""Datasets, the order in which their examples are visited, and streams of batches."""

from bricks.data.datasets import Dataset, IndexableDataset, IterableDataset
from bricks.data.iterators import DataIterator, resumable
from bricks.data.schemes import (
    BatchScheme,
    BatchSizeScheme,
    ConstantScheme,
    IndexScheme,
    IterationScheme,
    SequentialExampleScheme,
    SequentialScheme,
    ShuffledExampleScheme,
    ShuffledScheme,
)
from bricks.data.streams import AbstractDataStream, DataStream
from bricks.data.transformers import Mapping, Transformer

__all__ = [
    "AbstractDataStream",
    "BatchScheme",
    "BatchSizeScheme",
    "ConstantScheme",
    "DataIterator",
    "DataStream",
    "Dataset",
    "IndexScheme",
    "IndexableDataset",
    "IterableDataset",
    "IterationScheme",
    "Mapping",
    "SequentialExampleScheme",
    "SequentialScheme",
    "ShuffledExampleScheme",
    "ShuffledScheme",
    "Transformer",
    "resumable",
]
