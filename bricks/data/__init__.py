"""Datasets, the order in which their examples are visited, and streams of batches."""

from bricks.data.batches import Batch, BucketByLength, Padding, SortMapping, Unpack
from bricks.data.datasets import Dataset, IndexableDataset, IterableDataset
from bricks.data.hdf5 import H5PYDataset
from bricks.data.images import RandomFixedSizeCrop, RandomHorizontalFlip
from bricks.data.iterables import IterableStream, as_stream
from bricks.data.iterators import DataIterator, resumable, skip
from bricks.data.prefetch import MultiProcessing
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
from bricks.data.sourcewise import Cast, FilterSources, Flatten, ForceFloatX, Merge, Rename, ScaleAndShift
from bricks.data.standard import CIFAR10, MNIST, FashionMNIST
from bricks.data.streams import AbstractDataStream, DataStream
from bricks.data.text import TextFile
from bricks.data.transformers import Filter, Mapping, SourcewiseTransformer, Transformer
from bricks.data.workers import WorkerError

__all__ = [
    "CIFAR10",
    "MNIST",
    "AbstractDataStream",
    "Batch",
    "BatchScheme",
    "BatchSizeScheme",
    "BucketByLength",
    "Cast",
    "ConstantScheme",
    "DataIterator",
    "DataStream",
    "Dataset",
    "FashionMNIST",
    "Filter",
    "FilterSources",
    "Flatten",
    "ForceFloatX",
    "H5PYDataset",
    "IndexScheme",
    "IndexableDataset",
    "IterableDataset",
    "IterableStream",
    "IterationScheme",
    "Mapping",
    "Merge",
    "MultiProcessing",
    "Padding",
    "RandomFixedSizeCrop",
    "RandomHorizontalFlip",
    "Rename",
    "ScaleAndShift",
    "SequentialExampleScheme",
    "SequentialScheme",
    "ShuffledExampleScheme",
    "ShuffledScheme",
    "SortMapping",
    "SourcewiseTransformer",
    "TextFile",
    "Transformer",
    "Unpack",
    "WorkerError",
    "as_stream",
    "resumable",
    "skip",
]
